"""Starting Python programs as forks of a warm interpreter, which takes a small part of the time of a new one.

`warm.py` is the other end. Whenever there is no fork to be had, the caller starts the program in the usual way.
"""

import contextlib
import marshal
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence

from filecue_backends.executor import Forkable
from filecue_backends.system.warm import ENDED, LENGTH, MARK, NEWS, ROOM_FOR_MARK, STARTED

# The beginnings of the names of variables that are read as an interpreter starts, and so would be lost on a fork.
_READ_AT_START = (b"PYTHON", b"LD_", b"DYLD_", b"LANG", b"LC_", b"LOCPATH", b"MALLOC_", b"GLIBC_", b"OPENSSL_")
_ANSWERS_WITHIN = 10.0


class Fork:
    """As much of `Popen` as `Process` needs. That closes `exit_fd`, which becomes readable when the fork ends."""

    def __init__(self, pid: int, channel: int) -> None:
        self.pid, self.exit_fd = pid, channel
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None and _is_readable(self.exit_fd, 0):
            self._take_code(_hear(self.exit_fd, ENDED))
        return self.returncode

    def wait(self) -> None:
        """Call once the fork has been ended."""
        if self.returncode is None:
            self._take_code(_hear(self.exit_fd, ENDED) if _is_readable(self.exit_fd, _ANSWERS_WITHIN) else None)

    def _take_code(self, code: int | None) -> None:
        if code is None:  # The warm interpreter has died, and nobody else can learn how its fork ends.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self.returncode = -signal.SIGKILL if code is None else code


class Forks:
    """Keeps a warm interpreter from the first time that one is needed. Every method blocks, in any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._interpreters: list[_Interpreter] = []  # All but the last are retired, and end with their last fork.

    @property
    def were_used(self) -> bool:
        return bool(self._interpreters)

    def start(self, argv: Forkable, cwd: str, env: Mapping[bytes, bytes], fds: Sequence[int]) -> Fork | None:
        """`fds` are the output pipe, and those to inherit. After None, nothing has run."""
        changed = {name: value for name, value in env.items() if argv.warm_env.get(name) != value}
        if not all(_can_be_set_late(name, value) for name, value in changed.items()):
            return None
        orders = marshal.dumps((list(argv), cwd, changed))
        return self._interpreter_for(argv).fork(LENGTH.pack(len(orders)) + orders, fds)

    def close(self) -> None:
        with self._lock:
            while self._interpreters:
                self._interpreters.pop().close()

    def _interpreter_for(self, argv: Forkable) -> "_Interpreter":
        # A reload can withhold more variables, and an embedding program can change its sys.path or give up root.
        makeup = (argv.warm_argv, argv.warm_env, os.geteuid(), os.getegid())
        with self._lock:
            if not self._interpreters or self._interpreters[-1].makeup != makeup:
                for old in list(self._interpreters):
                    old.retire()
                    if old.has_ended():
                        self._interpreters.remove(old)
                        old.close()
                self._interpreters.append(_Interpreter(argv, makeup))
            return self._interpreters[-1]


class _Interpreter:
    def __init__(self, argv: Forkable, makeup: object) -> None:
        self.makeup = makeup  # None once it is retired.
        self._lock = threading.Lock()  # So that no thread sends on a descriptor that another has closed.
        self._requests, its_end = socket.socketpair()
        self._requests.settimeout(_ANSWERS_WITHIN)
        try:
            # Its output is a pipe because that of its forks will be, and Python remembers whether a stream can seek.
            self._process = subprocess.Popen(
                argv.warm_argv,
                stdin=its_end.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd="/",
                env={**argv.warm_env, MARK: b"-" * ROOM_FOR_MARK},
                start_new_session=True,
            )
        except BaseException:
            self._requests.close()
            raise
        finally:
            its_end.close()

    def fork(self, orders: bytes, fds: Sequence[int]) -> Fork | None:
        channel, its_end = socket.socketpair()
        # Its end stays open here until the answer, because macOS can lose a descriptor that is closed on its way.
        with channel, its_end, contextlib.suppress(OSError):
            channel.setblocking(True)  # Whatever default timeout an embedding program has set.
            its_end.setblocking(True)
            with self._lock:
                if self.makeup is None:
                    return None
                socket.send_fds(self._requests, [b"!"], [its_end.fileno(), *fds])
            if self._answers(channel.fileno()) and (pid := _hear(channel.fileno(), STARTED)):
                its_end.close()
                channel.sendall(orders)
                return Fork(pid, channel.detach())
        self.retire()
        return None

    def _answers(self, channel: int) -> bool:
        give_up = time.monotonic() + _ANSWERS_WITHIN
        while not _is_readable(channel, 0.1):
            if self.has_ended() or time.monotonic() > give_up:
                return False
        return True

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def retire(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.makeup = None
            self._requests.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.retire()
        self._requests.close()
        with self._process, contextlib.suppress(PermissionError):
            self._process.kill()


def _can_be_set_late(name: bytes, value: bytes) -> bool:
    """What no environment can hold is left to `Popen` to refuse."""
    return bool(name) and not (name.startswith(_READ_AT_START) or b"=" in name or b"\0" in name + value)


def _is_readable(fd: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _hear(channel: int, kind: int) -> int | None:
    """The number in the next news, if there is any and it is of this kind."""
    with contextlib.suppress(ConnectionError):
        if news := os.read(channel, NEWS.size):
            heard, number = NEWS.unpack(news)
            return int(number) if heard == kind else None
    return None
