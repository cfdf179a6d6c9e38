"""Reading what is in a file."""

import hashlib
import os
import stat
from collections.abc import Generator, Iterator
from typing import BinaryIO

from filecue_backends.filesystem import Content, Stat, describe
from filecue_backends.local.stats import stat_of, status_of
from filecue_backends.paths import split


def digest(path: str, expected: Stat, algorithm: str) -> Iterator[Content | str]:
    yield (yield from hashed(path, expected, algorithm))


def hashed(path: str, expected: Stat, algorithm: str) -> Generator[str, None, Content]:
    folder = split(path)[0]
    yield folder
    so_far = hashlib.new(algorithm, usedforsecurity=False)
    try:
        with _open(path) as file:
            while _is(file, expected) and (block := file.read(1 << 20)):
                so_far.update(block)
                yield folder
            return Content(so_far.digest() if _is(file, expected) else None)
    except OSError as error:
        return Content(None, describe(error))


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
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY))


def _is(file: BinaryIO, expected: Stat) -> bool:
    found = os.fstat(file.fileno())
    return stat.S_ISREG(found.st_mode) and stat_of(status_of(found)) == expected
