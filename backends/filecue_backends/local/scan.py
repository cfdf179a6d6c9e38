"""Listing folders: the stat-polling backend, and the sweeps behind the event backend.

Like every operation that `disk.Disk` runs, these are generators that yield the folder they are working on,
as a plain string, whenever they make progress.
"""

import functools
import hashlib
import heapq
import os
import re
import stat
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from filecue_backends.local import mounts
from filecue_backends.local.stats import ABSENT, Stat, describe, open_folder, status
from filecue_backends.paths import Excluded, join

_PAGE = 2048
_CHUNK = 8192
_pack = struct.Struct("4q").pack
_stamp_of = attrgetter("st_dev", "st_ino", "st_mtime_ns", "st_ctime_ns")
_UNREADABLE_LINK = Stat(-1, 0, 0, 0)


class Names(NamedTuple):
    """Regular expressions for the file names wanted: one to match, and one more to be found in the name."""

    match: str
    search: str | None = None

    def filter(self, names: Iterable[str]) -> Iterable[str]:
        names = filter(_compile(self.match).match, names)
        return filter(_compile(self.search).search, names) if self.search else names


_compile = functools.lru_cache(maxsize=4096)(re.compile)


class Visit(NamedTuple):
    folder: str
    names: Names
    descend: bool
    recorded_mount: mounts.Recorded | None


class Stamp(NamedTuple):
    """A folder's own stat. It moves when a name in it is made, removed or renamed."""

    device: int
    inode: int
    mtime: int
    ctime: int


class Listed(NamedTuple):
    """The folder is there. Its pages follow."""

    folder: str
    real: str
    mount: mounts.Mount
    stamp: Stamp
    subfolders: dict[str, bool]  # name: whether it is a symbolic link
    files: int
    all_utf8: bool


class Missing(NamedTuple):
    folder: str


class LeftOut(NamedTuple):
    folder: str


class Unavailable(NamedTuple):
    folder: str
    reason: str


class Page(NamedTuple):
    """The wanted files with `after` < name <= `upto`, packed so that an unchanged page is never unpacked."""

    folder: str
    after: bytes
    upto: bytes | None  # None on a folder's last page
    digest: bytes
    names: bytes
    numbers: bytes

    @classmethod
    def of(cls, folder: str, after: bytes, upto: bytes | None, names: list[bytes], numbers: list[bytes]) -> "Page":
        joined, packed = b"/".join(names), b"".join(numbers)
        digest = hashlib.sha256(b"\0".join((after, upto or b"", joined, packed))).digest()[:16]
        return cls(folder, after, upto, digest, joined, packed)

    @classmethod
    def empty(cls, folder: str) -> "Page":
        return cls.of(folder, b"", None, [], [])

    def columns(self) -> tuple[list[bytes], "array[int]", "array[int]", "array[int]", "array[int]"]:
        """Names, sizes, mtimes, ctimes and inodes. A link that could not be followed has the size -1."""
        numbers = array("q", self.numbers)
        return self.names.split(b"/") if self.names else [], numbers[::4], numbers[1::4], numbers[2::4], numbers[3::4]


Finding = Listed | Page | Missing | LeftOut | Unavailable


def survey(visits: list[Visit], excluded: Excluded) -> Iterator[Finding | str]:
    for visit in visits:
        yield visit.folder
        try:
            fd, real = open_folder(visit.folder)
        except OSError as error:
            if mounts.is_lost(visit.recorded_mount, None):
                yield Unavailable(visit.folder, lost_mount(visit.recorded_mount))
            else:
                yield Missing(visit.folder) if error.errno in ABSENT else Unavailable(visit.folder, describe(error))
            continue
        try:
            if excluded.excludes(real):
                yield LeftOut(visit.folder)
            else:
                yield from _list(fd, real, visit, excluded)
        except OSError as error:
            yield Unavailable(visit.folder, describe(error))
        finally:
            os.close(fd)


class Expected(NamedTuple):
    visit: Visit
    excluded: Excluded
    stamp: Stamp | None
    digests: tuple[bytes, ...]


def are_unchanged(folders: list[Expected]) -> Iterator[list[bool] | str]:
    answers = []
    for visit, excluded, stamp, digests in folders:
        seen: list[object] = []
        for finding in survey([visit], excluded):
            if isinstance(finding, str):
                yield finding
            else:
                seen.append(getattr(finding, "digest", None) or getattr(finding, "stamp", "lost"))
        answers.append(seen == [stamp, *digests])
    yield answers


def lost_mount(recorded: mounts.Recorded | None) -> str:
    return f"its mount, {recorded and recorded.point}, is gone (if for good, see `filecue reset`)"


def stamps(folders: list[str]) -> Iterator[list[Stamp | None] | str]:
    found: list[Stamp | None] = []
    for folder in folders:
        yield folder
        try:
            found.append(Stamp._make(_stamp_of(os.stat(folder))))
        except OSError:
            found.append(None)
    yield found


def moved_stamps(folders: list[str], expected: list[Stamp | None]) -> Iterator[list[int] | str]:
    """The indexes of the folders whose stamp is another now. An idle agent spends much of its time here."""
    moved = []
    for index, folder in enumerate(folders):
        yield folder
        try:
            if _stamp_of(os.stat(folder)) != expected[index]:
                moved.append(index)
        except OSError:
            moved.append(index)
    yield moved


def sample(folder: str, limit: int) -> Iterator[list[str] | str]:
    """Some of the names of the files in a folder, wanted or not."""
    yield folder
    try:
        with os.scandir(folder) as listing:
            yield [entry.name for entry in islice(listing, limit) if not entry.is_dir(follow_symlinks=False)]
    except OSError:
        yield []


def _list(fd: int, real: str, visit: Visit, excluded: Excluded) -> Iterator[Finding | str]:
    mount = mounts.table().holding(real)
    if mount.remote:
        status(fd, b".", fresh=True)  # Drops the client's cached listing if the server's is newer.
    stamp = Stamp._make(_stamp_of(os.fstat(fd)))
    hidden = excluded.names_in(real)
    subfolders: dict[str, bool] = {}
    runs: list[list[bytes]] = []
    all_utf8 = _is_utf8(real)
    with os.scandir(fd) as listing:
        while entries := list(islice(listing, 256 if mount.remote else _CHUNK)):
            names = [entry.name for entry in entries]
            all_utf8 = all_utf8 and _is_utf8("".join(names))
            if visit.descend:
                others = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
                subfolders.update((entry.name, entry.is_symlink()) for entry in others if _is_folder(entry))
            if wanted := "/".join(visit.names.filter(set(names) - hidden if hidden else names)):
                runs.append(sorted(os.fsencode(wanted).split(b"/")))
            yield visit.folder
    # Checked after the listing: a share that went meanwhile has left an empty folder behind.
    if mounts.is_lost(visit.recorded_mount, real):
        yield Unavailable(visit.folder, lost_mount(visit.recorded_mount))
        return
    yield Listed(visit.folder, real, mount, stamp, subfolders, sum(map(len, runs)), all_utf8)
    for after, upto, page in _paginate(runs):
        numbers = None if mount.remote else _stat_plain_files(fd, page)
        if numbers is None:
            kept, numbers = [], []
            for name in page:
                if found := _stat_carefully(fd, real, name, excluded, fresh=mount.remote):
                    kept.append(name)
                    numbers.append(_pack(*found))
                yield visit.folder
            page = kept
        yield Page.of(visit.folder, after, upto, page, numbers)


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _paginate(runs: list[list[bytes]]) -> Iterator[tuple[bytes, bytes | None, list[bytes]]]:
    """Cut sorted names into pages at names that their own hash picks, so that a new file disturbs one page."""
    if sum(map(len, runs)) <= _PAGE:
        yield b"", None, runs[0] if len(runs) == 1 else sorted(chain.from_iterable(runs))
        return
    after = b""
    page: list[bytes] = []
    # One sort of a huge folder would hold the GIL for as long as it takes; a merge lets go between names.
    for name in heapq.merge(*runs):
        page.append(name)
        if zlib.crc32(name) % (_PAGE // 2) == 0 or len(page) == _CHUNK:
            yield after, name, page
            after, page = name, []
    yield after, None, page


def _stat_plain_files(fd: int, names: list[bytes]) -> list[bytes] | None:
    """The packed stats of names that are all regular files, or None. A big scan spends its time here."""
    lstat, is_regular, pack = os.lstat, stat.S_ISREG, _pack
    try:
        packed = [
            pack(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
            for name in names
            if is_regular((found := lstat(name, dir_fd=fd)).st_mode)
        ]
    except (FileNotFoundError, struct.error):
        return None
    return packed if len(packed) == len(names) else None


def _stat_carefully(fd: int, real: str, name: bytes, excluded: Excluded, *, fresh: bool) -> Stat | None:
    is_link = False
    try:
        found = status(fd, name, fresh=fresh)
        if is_link := stat.S_ISLNK(found.mode):
            if excluded.excludes(os.path.realpath(join(real, os.fsdecode(name)))):
                return None
            found = status(fd, name, follow=True, fresh=fresh)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        if is_link:
            return _UNREADABLE_LINK
        raise
    return Stat.of(found) if stat.S_ISREG(found.mode) else None
