"""A small file of records that survive their process from the moment that they are appended, with no system call.

It is mapped into memory, so the kernel has each record at once, and the disk has it when the kernel likes. It has two
halves: one takes records while its owner puts those of the other somewhere lasting.
"""

import contextlib
import mmap
import os
import struct
from collections.abc import Iterator
from zlib import crc32

_HALF = 1 << 18
# The round, the length, and a checksum that starts from the round. No round has the number 0.
_HEAD = struct.Struct("<III")


class Journal:
    def __init__(self, path: str) -> None:
        """Makes the file anew. Blocks."""
        try:
            with open(path, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                # Written out, because a store into a hole that a full disk cannot fill would kill the process.
                file.write(bytes(2 * _HALF))
                file.flush()
                self._memory = mmap.mmap(file.fileno(), 2 * _HALF)
        except OSError:
            remove(path)
            raise
        self._round, self._start, self._end = 1, 0, 0

    def append(self, record: bytes) -> bool:
        """False if there is no room for it."""
        end = self._end + _HEAD.size + len(record)
        if end > self._start + _HALF:
            return False
        self._memory[self._end : end] = _HEAD.pack(self._round, len(record), crc32(record, self._round)) + record
        self._end = end
        return True

    def turn(self) -> None:
        """Go on in the other half, which must have been forgotten."""
        self._round = self._round % 0xFFFFFFFF + 1
        self._start = self._end = _HALF - self._start

    def forget_earlier(self) -> None:
        """Drop the records from before the last `turn`."""
        _HEAD.pack_into(self._memory, _HALF - self._start, 0, 0, 0)

    def close(self) -> None:
        """Blocks."""
        self._memory.close()


def read(path: str) -> list[bytes] | None:
    """The whole records, oldest first, or None if there is no such file. Blocks."""
    try:
        with open(path, "rb") as file:
            halves = [list(_records(file.read(_HALF))) for _ in range(2)]
    except FileNotFoundError:
        return None
    return [record for half in sorted(halves, key=lambda half: half[:1]) for _, record in half]


def _records(half: bytes) -> Iterator[tuple[int, bytes]]:
    """They end at one that is torn, or is left over from an earlier round."""
    start, first = 0, None
    while start + _HEAD.size <= len(half):
        round_, length, checksum = _HEAD.unpack_from(half, start)
        first = first or round_
        start += _HEAD.size + length
        record = half[start - length : start]
        if not (length and round_ == first and crc32(record, round_) == checksum):
            return
        yield round_, record


def remove(path: str) -> None:
    """Blocks."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
