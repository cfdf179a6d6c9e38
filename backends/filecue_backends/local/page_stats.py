"""The stats of the files on a page of a listing, packed as `Page.numbers` has them."""

import contextlib
import os
import stat
import struct
from collections.abc import Generator
from itertools import repeat

from filecue_backends.filesystem import Stat
from filecue_backends.listing import Visit
from filecue_backends.local import trees
from filecue_backends.local.stats import ABSENT, status
from filecue_backends.paths import Excluded, join
from filecue_backends.system import bulk_statx

_pack, _WIDTH = struct.Struct("4q").pack, 32
_NEEDS_A_LOOK = Stat(-1, 0, 0, 0)
_WORTH_BULK = 32


def of_plain_files(fd: int, names: list[bytes]) -> bytes | None:
    """None unless all are regular files. A big scan spends its time here."""
    if len(names) >= _WORTH_BULK and (numbers := bulk_statx.of_regular_files(fd, names)):
        return numbers
    lstat, is_regular, pack = os.lstat, stat.S_ISREG, _pack
    try:
        packed = [
            pack(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
            for name in names
            if is_regular((found := lstat(name, dir_fd=fd)).st_mode)
        ]
    except (FileNotFoundError, struct.error):
        return None
    return b"".join(packed) if len(packed) == len(names) else None


def of_those_recorded(fd: int, names: list[bytes], recorded: frozenset[bytes]) -> bytes | None:
    """As `of_plain_files`, for names that are known to be of regular files. The others are left to a look."""
    asked = [*{*recorded.intersection(names), *names[:1]}]  # One more shows whether the folder can be looked into.
    if (numbers := of_plain_files(fd, asked)) is None:
        return None
    found = {name: numbers[at * _WIDTH : (at + 1) * _WIDTH] for at, name in enumerate(asked)}
    return b"".join(map(found.get, names, repeat(_pack(*_NEEDS_A_LOOK.as_tuple()))))


def of_each(
    fd: int, real: str, names: list[bytes], excluded: Excluded, progress: str, *, fresh: bool
) -> Generator[str, None, dict[bytes, bytes]]:
    """The packed stats of those that are regular files, or links to one."""
    packed = {}
    for name in names:
        if found := _carefully(fd, real, name, excluded, fresh=fresh):
            packed[name] = _pack(*found.as_tuple())
        yield progress
    return packed


def of_trees(
    fd: int, real: str, names: list[bytes], visit: Visit, excluded: Excluded
) -> Generator[str, None, tuple[list[bytes], bytes]]:
    """Those that are folders, and the packed stats of their trees. One that cannot be read is left to a look."""
    assert visit.whole
    packed = {}
    for raw in names:
        its_real, found = join(real, name := os.fsdecode(raw)), _NEEDS_A_LOOK
        if excluded.has_any_in(its_real):
            continue
        if visit.recorded is None or raw in visit.recorded:
            with contextlib.suppress(OSError):
                if (tree := (yield from trees.status_of(fd, name, its_real, visit.whole, visit.folder))) is None:
                    continue
                found = tree.stat
        packed[raw] = _pack(*found.as_tuple())
    return list(packed), b"".join(packed.values())


def _carefully(fd: int, real: str, name: bytes, excluded: Excluded, *, fresh: bool) -> Stat | None:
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
            return _NEEDS_A_LOOK
        raise
    return found.stat if stat.S_ISREG(found.mode) else None
