"""Which mount a path is on, and whether a mount is still there."""

import functools
import time
from typing import NamedTuple

import psutil

from filecue_backends.paths import split, within
from filecue_backends.system import linux

_REMOTE_TYPES = frozenset(
    {"9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "gfs2", "glusterfs", "gpfs", "lustre", "macfuse", "nfs", "nfs4"}
    | {"ocfs2", "osxfuse", "panfs", "smb3", "smbfs", "vboxsf", "virtiofs", "webdav", "wekafs"}
)


class Mount(NamedTuple):
    point: str
    type: str

    @property
    def remote(self) -> bool:
        """Whether files can change without this kernel knowing: no events, and no writer to be seen."""
        return self.type in _REMOTE_TYPES or self.type.startswith("fuse")


class Table(dict[str, Mount]):
    def holding(self, real: str) -> Mount:
        while real not in self and real != "/":
            real = split(real)[0]
        return self.get(real) or Mount("/", "")


class Recorded(NamedTuple):
    """The mount that a folder was last seen on."""

    point: str
    remote: bool


def is_lost(recorded: Recorded | None, real: str | None) -> bool:
    """Whether the mount that a folder was recorded on has gone from under it. `real` is None for a missing folder.

    A folder that now resolves to another place, through a link that was pointed elsewhere, has not been lost.
    """
    if recorded is None or recorded.point == "/" or not within(real or recorded.point, recorded.point):
        return False
    now = table().get(recorded.point)
    return now is None or (recorded.remote and not now.remote)  # A share can have lain on top of a local mount.


def table() -> Table:
    generation = linux.mount_generation()
    return _read(time.monotonic() if generation is None else generation)


@functools.lru_cache(maxsize=1)
def _read(_version: float) -> Table:
    # An automounter's own entry stays when the share that it stands for is gone.
    mounts = psutil.disk_partitions(all=True)
    return Table((m.mountpoint, Mount(m.mountpoint, m.fstype)) for m in mounts if m.fstype != "autofs")
