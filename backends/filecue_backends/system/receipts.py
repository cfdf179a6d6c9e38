"""How far the attempts in shared slots have come, noted in a way that outlives `kill -9`.

It is a ring in one file, and is never synced. A note that is lost only lets its job count as cut short. Where the file
cannot be mapped, only successes are noted.
"""

import contextlib
import itertools
import mmap
import os

from filecue_backends.system.mapping import map_anew

_WIDTH = 32  # A mark, and the name of an attempt.
_KEPT = 16_384  # Far more than await their commit at any time.
_HEADER = 64  # It names the boot in which the ring was made.
_WAITING, _UNKNOWN, _SUCCEEDED = b"?! "


class Ring:
    """`Receipts` has the contract. Making one blocks, and raises OSError."""

    def __init__(self, path: str) -> None:
        self._path, self._count = path, itertools.count()
        self._memory = map_anew(path, _this_boot().ljust(_HEADER + _KEPT * _WIDTH))
        self.may_block = self._memory is None

    def waits(self, attempt: str) -> int:
        return self._store(self._memory, attempt, _WAITING) if self._memory is not None else 0

    def waits_no_more(self, place: int) -> None:
        if self._memory is not None:
            self._memory[place] = _UNKNOWN

    def has_succeeded(self, attempt: str) -> None:
        """In a new place: while it ran, its earlier one may have gone to another."""
        if self._memory is not None:
            self._store(self._memory, attempt, _SUCCEEDED)
            return
        with contextlib.suppress(OSError), open(self._path, "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), bytes([_SUCCEEDED]) + _padded(attempt), self._next_place())

    def close(self) -> None:
        if self._memory is not None:
            self._memory.close()

    def _store(self, memory: mmap.mmap, attempt: str, mark: int) -> int:
        place = self._next_place()
        memory[place] = _UNKNOWN  # Or a kill could leave the new name with the old mark.
        memory[place + 1 : place + _WIDTH] = _padded(attempt)
        memory[place] = mark
        return place

    def _next_place(self) -> int:
        return _HEADER + next(self._count) % _KEPT * _WIDTH


def _padded(attempt: str) -> bytes:
    return attempt.encode().ljust(_WIDTH - 1)


def take(path: str) -> tuple[set[str], set[str]]:
    """The attempts that succeeded, and those that are sure never to have begun. Blocks.

    The latter are told only once, since they may then begin. After a restart of the host none is sure.
    """
    with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
        ring, boot = file.read(), _this_boot()
        names = set(ring.decode("latin-1").replace("\0", " ").split())
        if not (boot and ring.startswith(boot)):
            return names, set()
        with contextlib.suppress(OSError):
            os.pwrite(file.fileno(), b" " * _HEADER, 0)
            return names, {name[1:] for name in names if ord(name[0]) == _WAITING}
        return names, set()
    return set(), set()


def _this_boot() -> bytes:
    """Empty where the system does not tell."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read().strip()
    return b""
