"""Reading what is in a file."""

import hashlib
import os
import stat
from collections.abc import Generator, Iterator
from typing import BinaryIO

from filecue_backends.filesystem import Content, Stat, describe
from filecue_backends.local import mounts
from filecue_backends.local.stats import stat_of, status_of
from filecue_backends.paths import split
from filecue_backends.system import linux


def digest(path: str, expected: Stat, algorithm: str) -> Iterator[Content | str]:
    try:
        yield Content((yield from hashed(path, expected, algorithm)))
    except OSError as error:
        yield Content(None, describe(error))


def hashed(path: str, expected: Stat, algorithm: str) -> Generator[str, None, bytes | None]:
    """None if the file is not that version, or does not stay so."""
    folder = split(path)[0]
    yield folder
    so_far = hashlib.new(algorithm, usedforsecurity=False)
    with _open(path) as file:
        while _is(file, expected) and (block := file.read(1 << 20)):
            so_far.update(block)
            yield folder
        return so_far.digest() if _is(file, expected) else None


def read(path: str, expected: Stat, limit: int) -> Iterator[Content | str]:
    yield split(path)[0]
    if expected.size > limit:
        yield Content(None, f"it is larger than the limit of {limit:,} bytes")
        return
    try:
        with _open(path) as file:
            data = file.read(limit) if _is(file, expected) else b""
            yield Content(data if _is(file, expected) else None)
    except OSError as error:
        yield Content(None, describe(error))


def _open(path: str) -> BinaryIO:
    # Without O_NONBLOCK, a FIFO put in the file's place would block the open for ever.
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if mounts.holding(linux.path_of(fd) or path).remote:
        linux.drop_cached(fd)  # The client trusts its cache for as long as the stat stands, which proves nothing.
    return open(path, "rb", opener=lambda *_: fd)


def _is(file: BinaryIO, expected: Stat) -> bool:
    found = os.fstat(file.fileno())
    return stat.S_ISREG(found.st_mode) and stat_of(status_of(found)) == expected
