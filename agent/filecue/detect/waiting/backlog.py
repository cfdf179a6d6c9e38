"""Finding the first of very many changes without looking at them all."""

import heapq
import itertools
import os
from collections.abc import Container, Iterator

from filecue.detect.settle.pending import PendingChanges
from filecue.detect.tree import Folder
from filecue_backends.paths import join

_ENOUGH = 500


class Backlog:
    """It keeps back what the first scan finds beyond a few hundred names, until it is told to let them in.

    Looks and a scan at the same time would only fight over the GIL. What it never lets in stays on the disk and out of
    the snapshot, so the next wait finds it again.
    """

    def __init__(self, pending: PendingChanges) -> None:
        self._pending = pending
        self._found: list[tuple[Folder, list[bytes]]] = []
        self._count = 0
        pending.ration = self._ration

    @property
    def is_long(self) -> bool:
        return self._count > _ENOUGH

    def _ration(self, folder: Folder, names: list[bytes]) -> list[bytes]:
        room = max(_ENOUGH - self._count, 0)
        self._found.append((folder, names))
        self._count += len(names)
        return names[:room]

    def let_in_the_first(self, but_for: Container[str]) -> bytes:
        """By path. Returns the last of them: up to that one, nothing is kept back that is not in `but_for`."""
        in_order = heapq.merge(*itertools.starmap(_by_path, self._found), key=lambda one: one[0])
        last = b""
        for last, folder, name in itertools.islice((x for x in in_order if os.fsdecode(x[0]) not in but_for), _ENOUGH):
            if os.fsdecode(last) not in self._pending:
                self._pending.hint(folder, os.fsdecode(name))
        return last

    def let_in_all(self) -> None:
        self._pending.ration = None
        for folder, names in self._found if self.is_long else ():
            self._pending.hint_from_listing(folder, names)
        self._found, self._count = [], 0


def _by_path(folder: Folder, names: list[bytes]) -> Iterator[tuple[bytes, Folder, bytes]]:
    prefix = os.fsencode(join(folder.path, ""))
    return ((prefix + name, folder, name) for name in sorted(names))
