"""Which mount a path is on, and whether a mount is still there."""

import functools
import os
import time
from collections.abc import Iterator

import psutil

from filecue_backends.filesystem import Mount
from filecue_backends.paths import split, within
from filecue_backends.system import linux

_REMOTE_TYPES = frozenset(
    {"9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "gfs2", "glusterfs", "gpfs", "lustre", "macfuse", "nfs", "nfs4"}
    | {"ocfs2", "osxfuse", "panfs", "smb3", "smbfs", "vboxsf", "virtiofs", "webdav", "wekafs"}
)


class _Table(dict[str, str]):
    """The type of the file system at each mount point."""

    def point_of(self, real: str) -> str:
        while real not in self and real != "/":
            real = split(real)[0]
        return real


def holding(real: str) -> Mount:
    table = _table()
    point = table.point_of(real)
    return Mount(point, _is_remote(table.get(point, "")))


def type_at(real: str) -> str:
    table = _table()
    return table.get(table.point_of(real), "")


def is_lost(last: Mount, real: str | None) -> bool:
    """Whether the mount that a folder was last on has gone from under it. `real` is None for a missing folder.

    A folder that now resolves to another place, through a link that was pointed elsewhere, has not been lost.
    """
    if last.point == "/" or not within(real or last.point, last.point):
        return False
    now = _table().get(last.point)
    return now is None or (last.remote and not _is_remote(now))  # A share can have lain on top of a local mount.


def under(folder: str, known: list[Mount]) -> Iterator[tuple[Mount, Mount | None] | str]:
    yield folder
    real = os.path.realpath(folder)
    yield holding(real), next((mount for mount in known if is_lost(mount, real)), None)


def _is_remote(kind: str) -> bool:
    return kind in _REMOTE_TYPES or kind.startswith("fuse")


def _table() -> _Table:
    generation = linux.mount_generation()
    return _read(time.monotonic() if generation is None else generation)


@functools.lru_cache(maxsize=1)
def _read(_version: float) -> _Table:
    # An automounter's own entry stays when the share that it stands for is gone.
    return _Table((m.mountpoint, m.fstype) for m in psutil.disk_partitions(all=True) if m.fstype != "autofs")
