"""Reading what is in a file."""

import hashlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from filecue_backends.local.stats import Stat, describe, status_of
from filecue_backends.paths import split


class Content(NamedTuple):
    """`data` is None if it could not be had; `problem` is then empty if the file merely changed meanwhile."""

    data: bytes | None
    problem: str = ""


def digest(path: str, expected: Stat, algorithm: str) -> Iterator[Content | str]:
    folder = split(path)[0]
    yield folder
    hashed = hashlib.new(algorithm, usedforsecurity=False)
    try:
        with _open(path) as file:
            while _is(file, expected) and (block := file.read(1 << 20)):
                hashed.update(block)
                yield folder
            yield Content(hashed.digest() if _is(file, expected) else None)
    except OSError as error:
        yield Content(None, describe(error))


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
    return stat.S_ISREG(found.st_mode) and Stat.of(status_of(found)) == expected
