"""Taking a monitor's ready changes for a watch, with one last look for as many as its consumer is about to ask for."""

import math
import time
from collections import deque

from filecue.detect.monitor import FRESH_FOR, Monitor
from filecue.detect.settle.entries import Entry

_MOST_AHEAD = 500


class Supply:
    """No change leaves it whose last look is stale, or that has had a hint since then."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._ready = monitor, monitor.pending.ready
        self._ahead: deque[Entry] = deque()  # Taken from the monitor, and not yet asked for.
        self._hinted: set[Entry] = set()  # Those of them that had a hint before their last look.
        self._asked, self._since = 0, -math.inf

    def __len__(self) -> int:
        return len(self._ahead) + len(self._ready)

    def due_at(self, enough: int, max_wait: float) -> float:
        """When a batch should go: once it is full, or its oldest change has waited that long for others."""
        if not (number := len(self)):
            return math.inf
        if number >= enough or self._monitor.pending.is_backed_up:
            return -math.inf
        return (self._ahead[0] if self._ahead else next(iter(self._ready))).due + max_wait

    async def take(self, limit: int) -> list[Entry]:
        """Nothing, if a last look shows that they have all changed or gone."""
        ahead, now, is_hinted = self._ahead, time.monotonic(), self._monitor.pending.is_hinted
        taken, stale = self._next(limit), now - FRESH_FOR
        for entry in taken:
            if entry.due <= stale or entry.hinted or (is_hinted(entry) and entry not in self._hinted):
                standing = await self._look_at(taken + self._next(self._pace(now) - len(taken)))
                taken = standing[:limit]
                ahead.extendleft(reversed(standing[limit:]))
                self._monitor.progress.fire()  # Another receiver may have found nothing meanwhile.
                break
        self._asked += len(taken)
        if self._hinted:
            for entry in self._hinted.intersection(taken):
                self._hinted.remove(entry)
                entry.hinted = True
        return taken

    def _next(self, number: int) -> list[Entry]:
        taken = [self._ahead.popleft() for _ in range(min(number, len(self._ahead)))] if self._ahead else []
        return taken + self._monitor.take_unconfirmed(number - len(taken)) if len(taken) < number else taken

    def _pace(self, now: float) -> int:
        """How many the consumer will have asked for well before a look goes stale."""
        rate = self._asked / max(now - self._since, 1e-6)
        self._asked, self._since = 0, now
        return min(int(rate * FRESH_FOR / 2), _MOST_AHEAD)

    async def _look_at(self, entries: list[Entry]) -> list[Entry]:
        # The hints so far are put aside, so that one which comes after this look can be told from them.
        hinted = {entry for entry in entries if self._monitor.pending.is_hinted(entry) or entry in self._hinted}
        self._hinted -= hinted
        for entry in entries:
            entry.hinted = False
        standing = await self._monitor.confirm(entries, force=True)
        self._hinted |= hinted.intersection(standing)
        return standing
