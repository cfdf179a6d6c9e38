"""A file in memory, for notes that must outlive `kill -9` and cost no system call."""

import mmap
import os

from filecue_backends.local import mounts

# Others, such as Btrfs, ZFS and APFS, find new room for each change. If there is none, a store kills the process.
_WRITE_IN_PLACE = frozenset({"ext2", "ext3", "ext4", "tmpfs", "xfs"})


def map_anew(path: str, content: bytes) -> mmap.mmap | None:
    """Write a private file, and map it unless its file system makes that unsafe. Blocks, and raises OSError."""
    with open(path, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)  # Every byte, since a hole too needs new room.
        file.flush()
        _, kind = mounts.place_of(os.path.realpath(path))
        return mmap.mmap(file.fileno(), len(content)) if kind in _WRITE_IN_PLACE else None
