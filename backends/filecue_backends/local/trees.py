"""Folders that are taken whole: one stat and one hash for all that is below one.

Each level is opened through the one above it, and no link is followed, since a sender can swap a subfolder for one.
"""

import contextlib
import errno
import hashlib
import os
import stat
import time
from array import array
from collections.abc import Generator, Iterator
from itertools import islice
from typing import NamedTuple

from filecue_backends.filesystem import Stat
from filecue_backends.listing import Whole
from filecue_backends.local import mounts
from filecue_backends.local.stats import ABSENT, refresh_listing, status
from filecue_backends.system import bulk_statx, linux

DEEPEST = 100
_CHUNK = 8192
_SECOND = 10**9


class Entries(NamedTuple):
    """The names in one folder, sorted."""

    files: list[str]
    folders: list[str]
    others: list[str]  # Links, FIFOs, sockets and devices.


class Level(NamedTuple):
    """The regular files of one folder in a tree."""

    prefix: str  # Empty, or the way from the top, with a slash at its end.
    names: list[str]
    numbers: "array[int]"  # Size, mtime, ctime and birth time of each.
    ctime: int  # The folder's own.


def open_below(fd: int, name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)


def entries_of(fd: int, blamed: str, depth: int) -> Generator[str, None, Entries]:
    if depth > DEEPEST:
        raise OSError(errno.EMLINK, f"it has folders deeper than the limit of {DEEPEST} levels")
    found = Entries([], [], [])
    with os.scandir(fd) as listing:
        while some := list(islice(listing, _CHUNK)):
            found.files.extend(files := [entry.name for entry in some if entry.is_file(follow_symlinks=False)])
            for entry in some if len(files) < len(some) else ():
                if not entry.is_file(follow_symlinks=False):
                    (found.folders if entry.is_dir(follow_symlinks=False) else found.others).append(entry.name)
            yield blamed
    for names in found:
        names.sort()
    return found


class Survey:
    """One pass over a tree. What `whole` leaves out is not in it.

    The size of its `stat` is that of all files, and the ctime is the latest. The mtime has the second of the latest
    file's. Its fraction is from a hash of all names, sizes and times, so that it differs whenever anything below does.
    """

    def __init__(self, real: str, whole: Whole, blamed: str) -> None:
        self.real, self.place, self.began = real, mounts.place_of(real), time.monotonic()
        self._whole, self._blamed, self._hash = whole, blamed, hashlib.sha256()
        self.levels: list[Level] = []
        self.links: list[str] = []
        self.in_flight = ""
        self.stat = Stat(0, 0, 0, 0)

    @property
    def files(self) -> int:
        return sum(len(level.names) for level in self.levels)

    def take(self, fd: int) -> Generator[str, None, linux.Status]:
        """Returns the status of the top folder, with the stat of the tree."""
        top = status(fd, b".", fresh=self.place.mount.remote)
        yield from self._add(fd, "")
        size = sum(sum(level.numbers[0::4]) for level in self.levels)
        mtime = max((max(level.numbers[1::4]) for level in self.levels if level.names), default=0)
        ctime = max(max(level.ctime, max(level.numbers[2::4], default=0)) for level in self.levels)
        fraction = int.from_bytes(self._hash.digest()[:8]) % _SECOND
        self.stat = Stat.fitted(size, mtime - mtime % _SECOND + fraction, ctime, top.stat.inode)
        return linux.Status(top.mode, top.owner, self.stat, top.birth)

    def _add(self, fd: int, prefix: str) -> Iterator[str]:
        refresh_listing(fd, self.place)
        ctime = os.fstat(fd).st_ctime_ns
        files, folders, others = map(self._counted, (yield from entries_of(fd, self._blamed, prefix.count("/"))))
        if not self.in_flight and (name := self._first_in_flight(files + folders + others)):
            self.in_flight = prefix + name
        level = Level(prefix, [], array("q"), ctime)
        for start in range(0, len(files), _CHUNK):
            yield from self._add_files(fd, files[start : start + _CHUNK], level)
        self.levels.append(level)
        self._hash.update(os.fsencode("\0".join((prefix, "/".join(level.names), "/".join(others), ""))))
        for column in (0, 1, 3):  # Not the ctime, since a chmod is no change.
            self._hash.update(level.numbers[column::4])
        for name in others:
            with _unless_gone():
                if stat.S_ISLNK(os.lstat(name, dir_fd=fd).st_mode):
                    self._hash.update(os.fsencode(os.readlink(name, dir_fd=fd)) + b"\0")
                    self.links.append(prefix + name)
        for name in folders:
            with _unless_gone():
                below = open_below(fd, name)
                try:
                    yield from self._add(below, f"{prefix}{name}/")
                finally:
                    os.close(below)

    def _add_files(self, fd: int, names: list[str], level: Level) -> Iterator[str]:
        """The birth time tells a file from another with its size and mtime. A share's may come and go with a mount."""
        raws, is_remote = os.fsencode("/".join(names)).split(b"/"), self.place.mount.remote
        if not is_remote and (packed := bulk_statx.of_regular_files(fd, raws, births=True)):
            level.names.extend(names)
            level.numbers.frombytes(packed)
            yield self._blamed
            return
        for name, raw in zip(names, raws, strict=True):
            with _unless_gone():
                found = status(fd, raw, fresh=is_remote and not self.place.lists_stats)
                level.names.append(name)
                level.numbers.extend((*found.stat.as_tuple()[:3], 0 if is_remote else found.birth or 0))
            yield self._blamed

    def _counted(self, names: list[str]) -> list[str]:
        left_out = set(self._whole.left_out.filter(names))
        return [name for name in names if name not in left_out] if left_out else names

    def _first_in_flight(self, names: list[str]) -> str | None:
        return next(iter(self._whole.in_flight.filter(names)), None)

    def counts(self, below: str) -> bool:
        """Whether a path from the top is part of the tree."""
        return not any(self._whole.left_out.filter(below.split("/")))


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """What goes during a survey has moved its folder's ctime, so the next survey differs."""
    try:
        yield
    except OSError as error:
        if error.errno not in ABSENT:
            raise


def status_of(fd: int, name: str, real: str, whole: Whole, blamed: str) -> Generator[str, None, linux.Status | None]:
    """None unless the name, whose real path is `real`, is that of a folder."""
    with _unless_gone():
        top = open_below(fd, name)
        try:
            return (yield from Survey(real, whole, blamed).take(top))
        finally:
            os.close(top)
    return None
