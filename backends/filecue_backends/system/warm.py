"""The inside of a warm interpreter, which forks for each command. `forks.py` is the other end.

For each command it is sent descriptors: a channel, the output pipe, and any that the command is to inherit. The fork
says its pid on the channel, and then reads its orders there, so that the warm interpreter never holds a command's
variables. When the fork has ended, the warm interpreter says its exit code on the channel.

A fork pays for each page of memory that it touches, so this module imports little and does little.
"""

import _signal  # type: ignore[import-not-found]  # The enums of `signal` would cost a fork a tenth more.
import _thread
import atexit
import ctypes
import gc
import marshal
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader

# Every process of an attempt inherits this variable, with a value that no other attempt has.
MARK = b"FILECUE_OUTPUT"
ROOM_FOR_MARK = 4096

NEWS = struct.Struct("ii")  # One of the following, and a number.
STARTED, ENDED = 1, 2
LENGTH = struct.Struct("I")  # Of the orders, which follow: the argv, the cwd, and the variables to set.

_MOST_DESCRIPTORS = 8
_LOOKS_FOR_AGENT_EVERY = 1000  # In ms. A fork of the agent may keep the socket open, so its end is not enough.
# A signal to all the agent's processes must not take the exit codes of the commands that may still finish.
_HELD_OFF = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Server:
    """Its requests come on standard input."""

    def __init__(self, agent: int) -> None:
        self._agent = agent
        self._requests = socket.socket(fileno=os.dup(0))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._channels: dict[int, int] = {}  # By pid.
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD_OFF)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        # Other processes see the environment that a program was started with, and not what it has set since.
        # So a fork writes its mark over the value that the warm interpreter was started with.
        libc = ctypes.PyDLL(None)
        getenv, self._exit = libc.getenv, libc.exit
        getenv.restype = ctypes.POINTER(ctypes.c_char * ROOM_FOR_MARK)
        self._mark = getenv(MARK).contents
        self._preloaded: frozenset[str] = frozenset()
        self._filler: list[bytes] = []

    def serve(self, between_forks: Callable[[], bool]) -> list[str]:
        """Returns only in a fork, with the argv that it stands in for. `between_forks` says if it has imported more."""
        poll, is_open = select.poll(), True
        poll.register(self._woken, select.POLLIN)
        poll.register(self._requests, select.POLLIN)
        self._freeze()
        while is_open or self._channels:
            ready = poll.poll(_LOOKS_FOR_AGENT_EVERY)
            if os.getppid() != self._agent:
                break
            for fd, _ in ready:
                if fd == self._woken:
                    self._reap()
                    if between_forks():
                        self._freeze()
                elif not (fds := socket.recv_fds(self._requests, 1, _MOST_DESCRIPTORS)[1]):
                    poll.unregister(fd)
                    is_open = False
                elif self._fork(fds):
                    return self._become_command(fds[0], fds[1])
        os._exit(0)

    def exit_if_tidy(self) -> None:
        """End a fork whose work is done without taking the interpreter apart, unless that could have any effect."""
        if _thread._count():
            return
        atexit._run_exitfuncs()
        if _has_finalizers():
            gc.collect()
            if _has_finalizers():
                return
        for name in reversed(sys.modules):  # Code in C may have its own things to do at exit.
            if name in self._preloaded:
                break
            if isinstance(getattr(sys.modules[name], "__loader__", None), ExtensionFileLoader):
                return
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except Exception:
            return
        self._exit(0)  # Not `os._exit`: what was written through ctypes may still be in the C library's buffers.

    def _freeze(self) -> None:
        """The collector then leaves alone, and so does not copy, what the forks share."""
        self._preloaded = frozenset(sys.modules)
        gc.collect()
        self._filler += _fill_gaps()
        gc.freeze()

    def _fork(self, fds: list[int]) -> bool:
        """True in the fork."""
        try:
            if not (pid := os.fork()):
                return True
            self._channels[pid] = fds.pop(0)
        except OSError:
            _say(fds[0], ENDED, 0)
        for fd in fds:
            os.close(fd)
        return False

    def _reap(self) -> None:
        os.read(self._woken, 4096)
        while self._channels:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if (channel := self._channels.pop(pid, None)) is not None:
                _say(channel, ENDED, os.waitstatus_to_exitcode(status))
                os.close(channel)

    def _become_command(self, channel: int, output: int) -> list[str]:
        os.setsid()
        signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self._mask)
        _say(channel, STARTED, os.getpid())
        os.dup2(output, 1)
        os.dup2(output, 2)
        for fd in (output, self._requests.detach(), self._woken, self._wake, *self._channels.values()):
            os.close(fd)
        argv, cwd, env = marshal.loads(_read(channel, *LENGTH.unpack(_read(channel, LENGTH.size))))
        os.close(channel)
        self._mark.value = env[MARK]
        for name, value in env.items():
            os.environb[name] = value
        if b"TZ" in env:
            time.tzset()
        os.chdir(cwd)
        return list(argv)


def _fill_gaps() -> list[bytes]:
    """Objects of each small size, to use up the gaps in the heap. A fork's own objects then lie on fewer pages."""
    empty = sys.getsizeof(b"")
    return [bytes(size - empty) for size in range(48, 513, 16) for _ in range(40_000 // size)]


def _say(channel: int, kind: int, number: int) -> None:
    try:
        os.write(channel, NEWS.pack(kind, number))
    except OSError:
        return  # The agent no longer listens.


def _read(channel: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := os.read(channel, size - len(data))):
            os._exit(1)  # The agent has gone, or has stopped waiting for this fork.
        data += more
    return data


def _has_finalizers() -> bool:
    """Whether an object that was made since the fork, such as an open file, has something to do as it goes."""
    return any(hasattr(kind, "__del__") for kind in set(map(type, gc.get_objects())))
