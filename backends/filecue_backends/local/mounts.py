"""Which mount a path is on, what that means for its files, and whether a mount is still there."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from filecue_backends.filesystem import Mount, WritesShow, lost_mount
from filecue_backends.paths import split, within
from filecue_backends.system import procfs
from filecue_backends.system.procfs import MountEntry

_NFS = frozenset({"nfs", "nfs4"})
_SMB = frozenset({"cifs", "smb3", "smbfs"})
# A virtual machine's way to its host's folders. The host may be Windows.
_OF_A_HOST = frozenset({"9p", "drvfs", "fuse.prl_fsd", "fuse.vmhgfs-fuse", "prl_fs", "vboxsf", "virtiofs", "vmhgfs"})
_OTHER_REMOTE = frozenset(
    {"acfs", "afpfs", "afs", "beegfs", "ceph", "coda", "cvfs", "davfs", "fhgfs", "gfs", "gfs2", "glusterfs", "gpfs"}
    | {"ibrix", "lustre", "macfuse", "ncpfs", "ocfs2", "orangefs", "osxfuse", "panfs", "pvfs2", "snfs", "vxfs"}
    | {"webdav", "wekafs"}
)
_REMOTE = _NFS | _SMB | _OF_A_HOST | _OTHER_REMOTE
# These move a folder's ctime with every name that comes or goes. An overlay does not: a folder that is merged from
# several layers has the times of the topmost, whatever happens in the others.
_KEEP_FOLDER_TIMES = frozenset({"btrfs", "ext3", "ext4", "f2fs", "tmpfs", "xfs", "zfs"})
# An automounter's own entry stays when the share that it stands for is not mounted.
_AUTOMOUNTER = "autofs"
NOT_MOUNTED = "the automounter cannot mount it"


class Place(NamedTuple):
    """What a path's mount means for its files."""

    mount: Mount
    type: str

    @property
    def is_smb(self) -> bool:
        return self.type in _SMB

    @property
    def lists_stats(self) -> bool:
        """Whether a folder's listing brings the stats of its files along, into the client's cache."""
        return self.type in _NFS or self.type in _SMB

    @property
    def is_overlay(self) -> bool:
        return self.type == "overlay"

    @property
    def is_unmounted(self) -> bool:
        return self.type == _AUTOMOUNTER


class _Table:
    """The topmost mount at each point."""

    def __init__(self, entries: tuple[MountEntry, ...]) -> None:
        self.entries = entries
        self.at = {entry.point: entry for entry in entries}
        self.with_mounts_in_them = {split(point)[0] for point in self.at if point != "/"}

    def holding(self, real: str) -> MountEntry:
        while real not in self.at and real:
            real = real.rpartition("/")[0]
        return self.at.get(real or "/") or MountEntry("/", "")

    def on_its_device(self, real: str) -> str:
        """A name for a path that is the same through every bind mount."""
        entry = self.holding(real)
        return entry.device + entry.root.rstrip("/") + real.rstrip("/").removeprefix(entry.point.rstrip("/"))


_latest = _Table(())


def _table() -> _Table:
    global _latest
    entries = procfs.mount_entries() or _portable_entries()
    if (table := _latest).entries is not entries:
        table = _latest = _Table(entries)
    return table


def _portable_entries() -> tuple[MountEntry, ...]:
    import psutil

    return tuple(MountEntry(one.mountpoint, one.fstype) for one in psutil.disk_partitions(all=True))


def place_of(real: str) -> Place:
    table = _table()
    top = entry = table.holding(real)
    while entry.type == _AUTOMOUNTER and entry.point != "/":  # It holds no files, so it is no mount to be lost.
        entry = table.holding(split(entry.point)[0])
    return Place(Mount(entry.point, _is_remote(entry.type)), top.type)


def holding(real: str) -> Mount:
    return place_of(real).mount


def vouching_for(real: str, device: int) -> str | None:
    """The point of a folder's mount, if no name in the folder can come, go or become another file unstamped.

    A mount on one of the names would do that. The device shows whether the table's entry lies hidden under another
    mount; on Btrfs each subvolume has its own.
    """
    table = _table()
    entry = table.holding(real)
    if entry.type not in _KEEP_FOLDER_TIMES or real in table.with_mounts_in_them:
        return None
    return entry.point if entry.type == "btrfs" or entry.device == f"{os.major(device)}:{os.minor(device)}" else None


def writes_show(real: str, place: Place) -> WritesShow:
    if place.is_smb or place.type in _OF_A_HOST:
        return "on close"
    return "late" if place.type in _NFS or _is_exported(real) else "at once"


def _is_exported(real: str) -> bool:
    table = _table()
    if not (exports := _exports(table, int(time.monotonic()))):
        return False
    place = table.on_its_device(real)
    return any(within(place, export) for export in exports)


@functools.lru_cache(maxsize=1)
def _exports(table: _Table, _second: int) -> set[str]:
    """With the mounts below them, which clients can often enter too."""
    folders = procfs.writable_exports()
    below = (point for folder in folders for point in table.at if within(point, folder))
    return {table.on_its_device(folder) for folder in (*folders, *below)}


def is_lost(last: Mount, real: str | None) -> bool:
    """Whether the mount that a folder was last on has gone from under it. `real` is None for a missing folder.

    A folder that now resolves to another place, through a link that was pointed elsewhere, has not been lost.
    """
    if last.point == "/" or not within(real or last.point, last.point):
        return False
    now = _table().at.get(last.point)
    if now is None or now.type == _AUTOMOUNTER:
        return True
    return last.remote and not _is_remote(now.type)  # A share can have lain on top of a local mount.


def woken(path: str) -> str:
    """The real path, with any automount on it mounted. `realpath` alone leaves one at the path's very end asleep."""
    with contextlib.suppress(OSError):
        os.stat(path + "/")
    return os.path.realpath(path)


def blamed_for(path: str, otherwise: str) -> str:
    """What a hang on the way to `path` is put down to: all of its share, if its name says that it is on one."""
    mount = holding(path)
    return mount.point + "/" if mount.remote else otherwise


def under(folder: str, known: list[Mount]) -> Iterator[tuple[Mount, str | None] | str]:
    yield blamed_for(folder, folder)
    place = place_of(real := woken(folder))
    lost = next((lost_mount(mount) for mount in known if is_lost(mount, real)), None)
    yield place.mount, NOT_MOUNTED if place.is_unmounted else lost


def _is_remote(kind: str) -> bool:
    return kind in _REMOTE or kind.startswith("fuse")
