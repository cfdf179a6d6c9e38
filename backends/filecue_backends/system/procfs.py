"""What Linux tells of its mounts and of other processes. Elsewhere each answer is "unknown"."""

import contextlib
import os
import re
import select
import stat
import threading
from collections.abc import Iterator
from typing import NamedTuple

from filecue_backends.system import linux

# The first is the NFS server's own list. The kernel's has only the exports that clients have used lately.
_EXPORT_LISTS = ("/var/lib/nfs/etab", "/proc/fs/nfs/exports")
_WRITABLE_MAPPING = re.compile(rb"^\S+ .w.s \S+ \S+ \S+ +(/.*)$", re.MULTILINE)


class MountEntry(NamedTuple):
    point: str
    type: str
    device: str = ""
    root: str = "/"  # The folder of that device which shows at the point. It is another for a bind mount.


def paths_open_for_writing(only_ours: bool = False) -> frozenset[str] | None:
    """What the processes that we may inspect have open for writing."""
    if not linux.AVAILABLE or not os.path.isdir("/proc/self/fd"):
        return None
    paths = set()
    for pid in ["self"] if only_ours else _pids():
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
            for link in links:
                # The link's own mode is the open mode. Following it could hang on a dead mount.
                with contextlib.suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        paths.add(os.readlink(link.path))
    return frozenset(paths)


def paths_mapped_for_writing() -> tuple[frozenset[str], bool]:
    """What processes write through `mmap`, and whether every process could be inspected."""
    paths, is_complete = set[bytes](), os.path.isdir("/proc/self")
    for pid in _pids() if is_complete else ():
        try:
            with open(f"/proc/{pid}/maps", "rb") as file:
                maps = file.read()
        except OSError as error:
            is_complete &= isinstance(error, FileNotFoundError | ProcessLookupError)
        else:
            paths.update(_WRITABLE_MAPPING.findall(maps) if b"w-s " in maps or b"wxs " in maps else ())
    return frozenset(os.fsdecode(path.replace(b"\\012", b"\n")) for path in paths), is_complete


def _pids() -> Iterator[str]:
    return filter(str.isdigit, os.listdir("/proc"))


def writable_exports() -> set[str]:
    """The folders that this host's NFS server lets clients write to. Raises OSError if descriptors have run out."""
    folders = set()
    for listing in _EXPORT_LISTS if linux.AVAILABLE else ():
        with contextlib.suppress(FileNotFoundError, PermissionError), open(listing, "rb") as file:
            folders.update(re.findall(rb"(?m)^(/\S*)\s.*[(,]rw[,)]", file.read()))
    return set(map(_unescaped, folders))


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), field))


class _Mounts:
    """The kernel's own table: /etc/mtab may be a plain file, which still lists a share that has gone.

    The file stays open. It signals POLLPRI once for each change, and can be read when descriptors have run out.
    """

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        """A forked child must not consume its parent's signal."""
        self._lock, self._fd = threading.Lock(), -1
        self._entries: tuple[MountEntry, ...] = ()

    def entries(self) -> tuple[MountEntry, ...]:
        with self._lock:
            if self._fd < 0:
                self._fd = os.open("/proc/self/mountinfo", os.O_RDONLY)
                self._poll = select.poll()
                self._poll.register(self._fd, select.POLLPRI)
            if self._poll.poll(0) or not self._entries:
                with open(self._fd, "rb", closefd=False) as lines:
                    lines.seek(0)
                    self._entries = tuple(map(_mount_entry, lines))
            return self._entries


def _mount_entry(line: bytes) -> MountEntry:
    own, _, of_its_type = line.partition(b" - ")
    device, root, point = map(_unescaped, own.split(b" ")[2:5])
    return MountEntry(point, _unescaped(of_its_type.split(b" ")[0]), device, root)


_mounts = _Mounts()


def mount_entries() -> tuple[MountEntry, ...] | None:
    """In the order of mounting. It is the same object for as long as nothing has changed."""
    try:
        return _mounts.entries() if linux.AVAILABLE else None
    except FileNotFoundError:
        return None
