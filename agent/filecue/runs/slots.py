"""What the dispatcher lends to a run."""

from collections.abc import Callable

from filecue.runs.convoy import Convoy
from filecue.runs.pace import Pace


class Slot:
    """One of the `concurrency` places in which actions run, and the locks that were taken for the run's next step."""

    __slots__ = ("_on_given_up", "_on_unlock", "convoy", "is_held", "locks", "pace")

    def __init__(self, pace: Pace, locks: str, on_given_up: Callable[[], None], on_unlock: Callable[[], None]) -> None:
        self.pace, self.locks, self.is_held = pace, locks, True
        self.convoy: Convoy | None = None  # The runs that share it.
        self._on_given_up, self._on_unlock = on_given_up, on_unlock

    def give_up(self) -> None:
        if self.is_held:
            self.is_held = False
            self._on_given_up()

    def unlock(self) -> None:
        if self.locks:
            self.locks = ""
            self._on_unlock()
