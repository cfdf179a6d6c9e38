"""Reading what is in a file."""

import hashlib
import os
import stat
from collections.abc import Callable, Generator, Iterator

from filecue_backends.filesystem import Content, Stat, describe
from filecue_backends.listing import Whole
from filecue_backends.local import mounts
from filecue_backends.local.stats import TO_READ, stat_of, status
from filecue_backends.local.trees import Survey
from filecue_backends.paths import split
from filecue_backends.system import linux

_BLOCK = 1 << 20


def digest_all(files: list[tuple[str, Stat, str]], whole: Whole | None) -> Iterator[Content | str]:
    for file in files:
        yield from digest(*file, whole)


def read_all(files: list[tuple[str, Stat]], limit: int) -> Iterator[Content | str]:
    for file in files:
        yield from read(*file, limit)


def digest(path: str, expected: Stat, algorithm: str, whole: Whole | None = None) -> Iterator[Content | str]:
    try:
        yield Content((yield from hashed(path, expected, algorithm, whole)))
    except OSError as error:
        yield Content(None, describe(error))


def hashed(path: str, expected: Stat, algorithm: str, whole: Whole | None = None) -> Generator[str, None, bytes | None]:
    """None if the file is not that version, or does not stay so."""
    if whole:
        return (yield from _hashed_tree(path, expected, algorithm, whole))
    so_far = hashlib.new(algorithm, usedforsecurity=False)
    return so_far.digest() if (yield from _pass_on(path, expected, so_far.update)) else None


def _hashed_tree(path: str, expected: Stat, algorithm: str, whole: Whole) -> Generator[str, None, bytes | None]:
    """Of the names and contents of all files."""
    so_far, survey = hashlib.new(algorithm, usedforsecurity=False), Survey(os.path.realpath(path), whole, path)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if (yield from survey.take(fd)).stat != expected:
            return None
        for below in (level.prefix + name for level in survey.levels for name in level.names):
            digest = yield from hashed(f"{path}/{below}", status(fd, os.fsencode(below)).stat, algorithm)
            if digest is None:
                return None
            so_far.update(os.fsencode(below) + b"\0" + digest)
        stands = (yield from Survey(survey.real, whole, path).take(fd)).stat == expected
    finally:
        os.close(fd)
    return so_far.digest() if stands else None


def read(path: str, expected: Stat, limit: int) -> Iterator[Content | str]:
    if expected.size > limit:
        yield Content(None, f"it is larger than the limit of {limit:,} bytes")
        return
    blocks: list[bytes] = []
    try:
        yield Content(b"".join(blocks) if (yield from _pass_on(path, expected, blocks.append)) else None)
    except OSError as error:
        yield Content(None, describe(error))


def _pass_on(path: str, expected: Stat, take: Callable[[bytes], None]) -> Generator[str, None, bool]:
    """Give `take` the file's content block by block. Returns whether it was that version from beginning to end."""
    yield (folder := split(path)[0])
    fd = os.open(path, TO_READ)
    try:
        if not (found := _if_it_is(fd, expected)):
            return False
        if _is_remote(fd, path, found.st_dev):
            linux.drop_cached(fd)  # The client trusts its cache for as long as the stat stands, which proves nothing.
        left = expected.size
        while left > 0 and (block := os.read(fd, min(left, _BLOCK))):
            take(block)
            left -= len(block)
            if not _if_it_is(fd, expected):
                return False
            if left:
                yield folder
        return left == 0 or bool(_if_it_is(fd, expected))
    finally:
        os.close(fd)


def _is_remote(fd: int, path: str, device: int) -> bool:
    """A device with a major number is a disk, whose cache is never behind. Only others need their mount looked up."""
    return (not linux.AVAILABLE or not os.major(device)) and mounts.holding(linux.path_of(fd) or path).remote


def _if_it_is(fd: int, expected: Stat) -> os.stat_result | None:
    found = os.fstat(fd)
    return found if stat_of(found) == expected and stat.S_ISREG(found.st_mode) else None
