"""The Linux-only system calls. Each has an "unknown" answer, which is all that it gives elsewhere."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import re
import signal
import struct
import sys

from filecue_backends.filesystem import Stat
from filecue_backends.value import Value

AVAILABLE = sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)
# Calls through this keep the GIL. They wait for no disk, and beside a busy loop, getting it back takes far longer.
_quick = ctypes.PyDLL(None, use_errno=True)
_statx, _quick_statx = getattr(_libc, "statx", None), getattr(_quick, "statx", None)
_fcntl, _close = _quick.fcntl, _quick.close

_AT_SYMLINK_NOFOLLOW = 0x100
AT_EMPTY_PATH = 0x1000
_AT_STATX_FORCE_SYNC, _AT_STATX_DONT_SYNC = 0x2000, 0x4000
_STATX_BTIME = 0x800
_STATX_WANTED = 0x7FF | _STATX_BTIME
# mask, uid, mode, inode, size, then seconds and nanoseconds of btime, ctime and mtime
_STATX = struct.Struct("=I16xI4xH2xQQ32xqI4xqI4xqI")
_StatxBuffer = ctypes.c_char * 256
_RENAME_NOREPLACE = 1
_OPENAT2, _AT_FDCWD = ctypes.c_long(437), ctypes.c_long(-100)
_O_PATH, _RESOLVE_CACHED = getattr(os, "O_PATH", 0), 0x20
_HOW_FROM_MEMORY = struct.pack("=QQQ", _O_PATH | os.O_CLOEXEC, 0, _RESOLVE_CACHED)
_HOW_SIZE = ctypes.c_size_t(len(_HOW_FROM_MEMORY))
_F_SETSIG, _SIGURG = 10, int(signal.SIGURG)
_F_SETLEASE = 1024
_F_SETPIPE_SZ = 1031
_CAP_LEASE = 28
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_IS_SET, _PR_CAP_AMBIENT_LOWER = 47, 1, 3
_M_ARENA_MAX = -8

_is_alone = False


class Status(Value, frozen=True):
    mode: int
    owner: int
    stat: Stat
    birth: int | None
    raw: bytes = b""  # As the kernel gave it.


def statx(folder_fd: int, name: bytes, follow: bool, fresh: bool, earlier: Status | None = None) -> Status | None:
    """A stat with the birth time. `fresh` makes a network file system ask its server.

    If nothing differs from an `earlier` answer, that very one is returned.
    """
    if not AVAILABLE or _statx is None:
        return None
    flags = (0 if follow else _AT_SYMLINK_NOFOLLOW) | (_AT_STATX_FORCE_SYNC if fresh else 0)
    buffer = _StatxBuffer()
    if _statx(folder_fd, name, flags, _STATX_WANTED, buffer):
        code = ctypes.get_errno()
        if code in (errno.ENOSYS, errno.EPERM):  # Old container runtimes filter the call with EPERM.
            return None
        raise OSError(code, os.strerror(code))
    return _unpacked(buffer.raw, earlier)


def statx_of_open(fd: int, earlier: Status | None) -> Status | None:
    """As `statx`, for a file on a local disk, from what the kernel has in memory."""
    buffer = _StatxBuffer()
    if _quick_statx is None or _quick_statx(fd, b"", AT_EMPTY_PATH | _AT_STATX_DONT_SYNC, _STATX_WANTED, buffer):
        return None
    return _unpacked(buffer.raw, earlier)


def stat_from_memory(path: str) -> Stat | None:
    """None unless the kernel can follow the path from its caches alone. So this waits for no disk and no server."""
    if not (AVAILABLE and _resolves_from_memory()):
        return None
    if (fd := _quick.syscall(_OPENAT2, _AT_FDCWD, os.fsencode(path), _HOW_FROM_MEMORY, _HOW_SIZE)) < 0:
        return None
    try:
        found = statx_of_open(fd, None)
    finally:
        _close(fd)
    return found.stat if found else None


@functools.cache
def _resolves_from_memory() -> bool:
    """An older system is not even asked, since its filter of system calls may kill for one that it does not know."""
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 12]


def _unpacked(raw: bytes, earlier: Status | None) -> Status:
    if earlier is not None and raw == earlier.raw:
        return earlier
    mask, owner, mode, inode, size, born, born_ns, changed, changed_ns, written, written_ns = _STATX.unpack_from(raw)
    stat = Stat.fitted(size, written * 10**9 + written_ns, changed * 10**9 + changed_ns, inode)
    return Status(mode, owner, stat, born * 10**9 + born_ns if mask & _STATX_BTIME and born else None, raw)


def path_of(fd: int) -> str | None:
    """The real path of an open file, in one call where `realpath` needs one a component."""
    if AVAILABLE:
        with contextlib.suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{fd}")
            if path.startswith("/") and not path.endswith(" (deleted)"):
                return path
    return None


def may_lease(owner: int) -> bool:
    return AVAILABLE and (_has_cap_lease() or owner == os.geteuid())


@functools.cache
def _has_cap_lease() -> bool:
    """Only the host's own counts. Root of a rootless container has it too, in a user namespace that maps few ids."""
    with contextlib.suppress(OSError), open("/proc/self/uid_map", "rb") as ids:
        if ids.read().split() != [b"0", b"0", b"4294967295"]:
            return False
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as lines:
        return any(line.startswith(b"CapEff:") and int(line.split()[1], 16) >> _CAP_LEASE & 1 for line in lines)
    return False


@functools.cache
def _has_ambient_cap_lease() -> bool:
    """As the first thread to start a program finds it."""
    return bool(_libc.prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_IS_SET, _CAP_LEASE, 0, 0))) == 1)


def passes_cap_lease_on() -> bool:
    """Whether a process that we start is sure to have it if we do."""
    return not (AVAILABLE and _has_ambient_cap_lease())


def keep_cap_lease_to_ourselves() -> None:
    """Programs that this thread starts from now on do not inherit it. The thread itself still has it."""
    if AVAILABLE and _has_ambient_cap_lease():
        _libc.prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_LOWER, _CAP_LEASE, 0, 0)))


def drop_cached(fd: int) -> None:
    """Make the next read of this file or folder go to its server."""
    if sys.platform == "linux" and AVAILABLE:
        with contextlib.suppress(OSError):
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def take_lease(fd: int) -> bool | None:
    """For a file that is open for reading. It is refused while any local process has that open or mapped for writing.

    None means that it can have no lease. One that is granted keeps writers out, so `end_lease` must follow at once.
    """
    # A writer that opens during the lease signals us, and the default, SIGIO, is fatal.
    if not AVAILABLE or (not _is_alone and _fcntl(fd, _F_SETSIG, _SIGURG)):
        return None
    if _fcntl(fd, _F_SETLEASE, fcntl.F_RDLCK):
        return False if ctypes.get_errno() == errno.EAGAIN else None
    return True


def end_lease(fd: int) -> None:
    """Call just before closing. That alone is not enough where a forked child may have a copy of the descriptor."""
    if not _is_alone:
        _fcntl(fd, _F_SETLEASE, fcntl.F_UNLCK)


def have_the_process_alone() -> None:
    """For one that never forks, and whose signals are ours to set. Each lease then takes two calls less."""
    global _is_alone
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    _is_alone = True


def rename_unless_taken(source_fd: int, source: str, target_fd: int, target: str) -> bool:
    """Rename, or raise FileExistsError. False means that this system or file system cannot promise that."""
    if not AVAILABLE or not hasattr(_libc, "renameat2"):
        return False
    if not _libc.renameat2(source_fd, os.fsencode(source), target_fd, os.fsencode(target), _RENAME_NOREPLACE):
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(code, os.strerror(code), source)


def exit_fd(pid: int) -> int | None:
    """A descriptor that becomes readable when the child ends."""
    if sys.platform == "linux" and AVAILABLE and hasattr(os, "pidfd_open"):
        with contextlib.suppress(OSError):
            return os.pidfd_open(pid)
    return None


def widen_pipe(fd: int) -> None:
    if AVAILABLE:
        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, _F_SETPIPE_SZ, 1 << 20)


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, and what one of them has freed is of no use to the others."""
    if AVAILABLE and hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)
