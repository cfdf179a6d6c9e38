"""Hearing of what happens to runs."""

from typing import Protocol

from filecue.model.runs import Run, RunFile
from filecue_backends.value import Value


class StatusChange(Value, frozen=True):
    """A run as it was committed, in a copy that nobody changes."""

    run: Run
    files: tuple[RunFile, ...]
    pid: int | None = None  # Of its latest command.


class RunObserver(Protocol):
    def on_status(self, change: StatusChange) -> None:
        """Called on the loop, after the commit, whenever a run starts, goes back into the queue or ends."""
