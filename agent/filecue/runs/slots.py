"""What the dispatcher lends to a run."""

from typing import Protocol

from filecue.model.runs import Run
from filecue.runs.convoy import Convoy
from filecue.runs.pace import Pace


class Lender(Protocol):
    def on_slot_given_up(self, run: Run) -> None: ...

    def on_unlocked(self, run: Run) -> None: ...


class Slot:
    """One of the `concurrency` places in which actions run, and the locks that were taken for the run's next step."""

    __slots__ = ("_lender", "_run", "convoy", "is_held", "locks", "pace")

    def __init__(self, lender: Lender, run: Run, pace: Pace, locks: str) -> None:
        self._lender, self._run = lender, run
        self.pace, self.locks, self.is_held = pace, locks, True
        self.convoy: Convoy | None = None  # The runs that share it.

    def give_up(self) -> None:
        if self.is_held:
            self.is_held = False
            self._lender.on_slot_given_up(self._run)

    def unlock(self) -> None:
        if self.locks:
            self.locks = ""
            self._lender.on_unlocked(self._run)
