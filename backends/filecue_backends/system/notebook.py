"""A small file of notes that survive their process from the moment that they are made, with no system call.

It is mapped into memory, so the kernel has each note at once, and the disk has it when the kernel likes. Notes come in
numbered rounds. The rounds take turns in its two halves, so that one goes on while its owner stores the one before.
"""

import contextlib
import mmap
import os
import struct
from collections.abc import Iterator
from zlib import crc32

from filecue_backends.system import inheritance, mapping

_HALF = 1 << 18
_HEAD = struct.Struct("<QII")  # The round, the length, and a checksum that starts from the round.


class Notebook:
    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._round = self._end = self._limit = 0
        inheritance.withheld.add(self)

    @classmethod
    def make(cls, path: str) -> "Notebook | None":
        """None if there is no room for one, or it would not be safe on that file system. Blocks."""
        with contextlib.suppress(OSError):
            if memory := mapping.map_anew(path, bytes(2 * _HALF)):
                return cls(memory)
        with contextlib.suppress(OSError):
            remove(path)
        return None

    def append(self, round_: int, note: bytes) -> bool:
        """False if there is no room for it. A round writes over the last but one."""
        if round_ != self._round:
            self._round, self._end = round_, round_ % 2 * _HALF
            self._limit = self._end + _HALF
        end = self._end + _HEAD.size + len(note)
        if end > self._limit:
            return False
        self._memory[self._end : end] = _HEAD.pack(round_, len(note), _checksum(round_, note)) + note
        self._end = end
        return True

    def close(self) -> None:
        """Blocks."""
        self._memory.close()

    def drop_in_child(self, *, was_at_rest: bool) -> None:
        self.close()


def read(path: str) -> list[tuple[int, bytes]] | None:
    """The whole notes with their rounds, oldest first, or None if there is no such file. Blocks."""
    try:
        with open(path, "rb") as file:
            notes = [note for _ in range(2) for note in _notes_in(file.read(_HALF))]
    except FileNotFoundError:
        return None
    return sorted(notes, key=lambda note: note[0])


def _notes_in(half: bytes) -> Iterator[tuple[int, bytes]]:
    """They end at one that is torn, or is left over from an earlier round."""
    start, first = 0, None
    while start + _HEAD.size <= len(half):
        round_, length, checksum = _HEAD.unpack_from(half, start)
        first = first or round_
        start += _HEAD.size + length
        note = half[start - length : start]
        if not (length and round_ == first and _checksum(round_, note) == checksum):
            return
        yield round_, note


def _checksum(round_: int, note: bytes) -> int:
    return crc32(note, round_ & 0xFFFFFFFF)


def remove(path: str) -> None:
    """Blocks."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
