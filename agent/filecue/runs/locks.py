"""Named locks, which keep the steps that share one from running together."""

import itertools
from collections import Counter
from collections.abc import Iterable

from filecue.config.config import LiveConfig
from filecue.model.runs import Lane, lock_names


class Locks:
    """A run takes all the locks of a step at once, as it leaves the queue, so no two runs can wait for each other.

    They are held in memory alone. After a crash, recovery ends the holders' processes before anything starts.
    """

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._holders: Counter[str] = Counter()
        self._held_by: dict[int, Iterable[str]] = {}
        self._turns = itertools.count(1)
        self._last_turn: dict[tuple[str, str], int] = {}  # By source and lock.

    def have_room(self, locks: str) -> bool:
        limits = self._config.current.locks
        return all(self._holders[name] < limits.get(name, 1) for name in lock_names(locks))

    def next_in_turn(self, lane: Lane, oldest_first: Iterable[Lane]) -> Lane:
        """Of those that want one of this lane's locks, the one whose source has gone longest without having had it."""
        wanted = set(lock_names(lane.locks))
        rivals = {other: names for other in oldest_first if (names := wanted.intersection(lock_names(other.locks)))}
        return min(
            rivals, key=lambda other: max(self._last_turn.get((other.source, name), 0) for name in rivals[other])
        )

    def take(self, seq: int, lane: Lane) -> None:
        self._held_by[seq] = names = lock_names(lane.locks)
        self._holders.update(names)
        self._last_turn |= dict.fromkeys(((lane.source, name) for name in names), next(self._turns))

    def release(self, seq: int) -> bool:
        """Returns whether the run held any."""
        names = self._held_by.pop(seq, ())
        self._holders.subtract(names)
        return bool(names)
