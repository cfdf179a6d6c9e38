"""How far the attempts in shared slots have come, noted in a way that outlives `kill -9` and costs no system call.

It is a ring in a mapped file, and is never synced. A note that is lost only lets its job count as cut short.
"""

import contextlib
import itertools
import mmap
import os

_WIDTH = 32  # A mark, and the name of an attempt.
_KEPT = 16_384  # Far more than await their commit at any time.
_HEADER = 64  # It names the boot in which the ring was made.
_WAITING, _UNKNOWN, _SUCCEEDED = b"?! "


class MappedReceipts:
    """`Receipts` has the contract. Making one blocks, and raises OSError."""

    def __init__(self, path: str) -> None:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600), "r+b") as file:
            # Every byte is written, so that a disk that fills up later has room for it already.
            file.write(_this_boot().ljust(_HEADER + _KEPT * _WIDTH))
            file.flush()
            self._ring = mmap.mmap(file.fileno(), 0)
        self._count = itertools.count()

    def waits(self, attempt: str) -> int:
        return self._add(attempt, _WAITING)

    def waits_no_more(self, place: int) -> None:
        self._ring[place] = _UNKNOWN

    def has_succeeded(self, attempt: str) -> None:
        self._add(attempt, _SUCCEEDED)  # While it ran, its earlier place may have gone to another.

    def _add(self, attempt: str, mark: int) -> int:
        ring, place = self._ring, _HEADER + next(self._count) % _KEPT * _WIDTH
        ring[place] = _UNKNOWN  # Or a kill could leave the new name with the old mark.
        ring[place + 1 : place + _WIDTH] = attempt.encode().ljust(_WIDTH - 1)
        ring[place] = mark
        return place

    def close(self) -> None:
        self._ring.close()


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
