"""Named locks, which keep the steps that share one from running together."""

from collections import Counter
from collections.abc import Iterable

from filecue.config.config import LiveConfig
from filecue.model.runs import lock_names


class Locks:
    """A run takes all the locks of a step at once, as it leaves the queue, so no two runs can wait for each other.

    They are held in memory alone. After a crash, recovery ends the holders' processes before anything starts.
    """

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._holders: Counter[str] = Counter()
        self._held_by: dict[int, Iterable[str]] = {}

    def have_room(self, locks: str) -> bool:
        limits = self._config.current.locks
        return all(self._holders[name] < limits.get(name, 1) for name in lock_names(locks))

    def take(self, seq: int, locks: str) -> None:
        self._held_by[seq] = lock_names(locks)
        self._holders.update(self._held_by[seq])

    def release(self, seq: int) -> bool:
        """Returns whether the run held any."""
        names = self._held_by.pop(seq, ())
        self._holders.subtract(names)
        return bool(names)
