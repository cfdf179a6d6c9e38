"""Starting a command through glibc's `posix_spawn`, which costs half of what `subprocess.Popen` does.

`os.posix_spawn` will not do: it cannot change the folder, and it holds the GIL while a hung disk holds the program.
"""

import ctypes
import functools
import os
import signal
from collections.abc import Mapping, Sequence

from filecue_backends.system import linux

_SETSIGDEF, _SETSID = 0x04, 0x80
_STATUS_LOST = 255
_GLIBCS_OWN_SIGNALS = (32, 33)  # Its `posix_spawn` would leave them ignored.
_Opaque = ctypes.c_uint64 * 64  # Larger than any of glibc's records that are used here.
# Calls through the first keep the GIL. They cannot block, and getting the GIL back would take far longer.
_quick, _blocking = ctypes.PyDLL(None), ctypes.CDLL(None)


class Child:
    """A process to wait for. `subprocess.Popen` takes an exit status that is lost for a success, and this does not."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self.is_status_lost = False

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None:
            try:
                pid, status = os.waitpid(self.pid, options)
            except ChildProcessError:  # The application ignores SIGCHLD, or has reaped it.
                self.returncode, self.is_status_lost = _STATUS_LOST, True
            else:
                self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode


def start(
    program: str, argv: Sequence[str], cwd: str, env: Mapping[bytes, bytes], stdin: int, output: int
) -> Child | None:
    """In a session of its own, and with no other descriptors. Raises OSError. None leaves it to `Popen`."""
    if (attributes := _attributes()) is None or min(stdin, output) < 3:
        return None
    path, folder, *arguments = map(os.fsencode, (program, cwd, *argv))
    variables = [*map(b"=".join, env.items())]
    if b"\0" in b"".join([path, folder, *arguments, *variables]) or b"=" in b"".join(env):
        return None
    actions, pid = _Opaque(), ctypes.c_int()
    _quick.posix_spawn_file_actions_init(actions)
    try:
        code = (
            _quick.posix_spawn_file_actions_adddup2(actions, stdin, 0)
            or _quick.posix_spawn_file_actions_adddup2(actions, output, 1)
            or _quick.posix_spawn_file_actions_adddup2(actions, output, 2)
            or _quick.posix_spawn_file_actions_addchdir_np(actions, folder)
            or _quick.posix_spawn_file_actions_addclosefrom_np(actions, 3)
            or _blocking.posix_spawn(ctypes.byref(pid), path, actions, attributes, _array(arguments), _array(variables))
        )
    finally:
        _quick.posix_spawn_file_actions_destroy(actions)
    if code:
        raise OSError(code, os.strerror(code), program)
    return Child(pid.value)


def close_pipe(fd: int) -> None:
    """Or another descriptor whose closing cannot block."""
    _quick.close(fd)


def _array(strings: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    size = 1 << len(strings).bit_length()  # With room for a null. Each size is a type, which is slow to make.
    array = _array_type(size)()
    array[: len(strings)] = strings  # type: ignore[assignment]
    return array


@functools.cache
def _array_type(size: int) -> "type[ctypes.Array[ctypes.c_char_p]]":
    return ctypes.c_char_p * size


@functools.cache
def _attributes() -> "ctypes.Array[ctypes.c_uint64] | None":
    """None before glibc 2.34, and on other systems."""
    if not (linux.AVAILABLE and hasattr(_quick, "posix_spawn_file_actions_addclosefrom_np")):
        return None
    attributes, restored, bits = _Opaque(), (ctypes.c_ulong * 32)(), 8 * ctypes.sizeof(ctypes.c_ulong)
    _quick.posix_spawnattr_init(attributes)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *_GLIBCS_OWN_SIGNALS):  # `sigaddset` refuses the latter.
        restored[(number - 1) // bits] |= 1 << (number - 1) % bits
    _quick.posix_spawnattr_setsigdefault(attributes, restored)
    _quick.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSID)
    return attributes
