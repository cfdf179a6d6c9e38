"""Which task has which of a watch's changes."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

from filecue.detect.settle.entries import Entry
from filecue.model.records import Change
from filecue.model.text import show

log = logging.getLogger("filecue")

Task = asyncio.Task[Any]
Given = tuple[Change, Entry]
PAUSE_AFTER_FAILURE = 1.0  # Or a worker that is started again would meet the same change at full speed.


class Receivers:
    """A change is open from when it is handed on until it is answered: acknowledged, or given back."""

    def __init__(self, give_back: Callable[[Entry, float, str], None]) -> None:
        self._give_back = give_back
        self._open: dict[str, Given] = {}  # By path.
        self._in_hand: dict[Task, list[Given]] = {}  # By receiver, until that task ends.
        self._done_with: list[Given] = []  # Their receivers have returned.

    def hand_on(self, given: list[Given], receiver: Task | None) -> None:
        """With no `receiver`, they stay open until they are answered by hand."""
        if receiver and receiver.done():  # It has left its request behind in another task, which nobody may look at.
            for _, entry in given:
                self._give_back(entry, PAUSE_AFTER_FAILURE, "the task that asked for it has ended")
            return
        for one in given:
            self._open[one[1].path] = one
        if receiver:
            if (earlier := self._in_hand.get(receiver)) is None:
                receiver.add_done_callback(self._on_end)
            self._in_hand[receiver] = self._still_open(earlier) + given if earlier else given

    def finished_with(self, asker: Task | None) -> list[Given]:
        """What is to be acknowledged when this task asks for more, or leaves the block. Some may have been already."""
        own = self._in_hand.get(asker, []) if asker else []
        if len(self._in_hand) > bool(own):
            for task in [task for task in self._in_hand if task.done()]:  # Its callback may not have had its turn.
                self._on_end(task)
        if self._done_with:
            self._done_with = self._still_open(self._done_with)
        return self._done_with + own

    def find(self, named: Iterable[Change | Iterable[Change]]) -> list[Given]:
        """By equality, since a change may have been to another process and back."""
        changes = [change for one in named for change in ([one] if isinstance(one, Change) else one)]
        if not all(isinstance(change, Change) for change in changes):
            raise TypeError("give a Change, or a list of them")
        found = ((change, self._open.get(os.fspath(change.path))) for change in changes)
        return [given for change, given in found if given and (given[0] is change or given[0] == change)]

    def answer(self, given: list[Given]) -> list[Entry]:
        """Those of these that were still open, and are so no longer."""
        open_ = self._open
        return [open_.pop(one[1].path)[1] for one in given if open_.get(one[1].path) is one]

    def close(self) -> None:
        for task in self._in_hand:
            task.remove_done_callback(self._on_end)

    def _still_open(self, given: list[Given]) -> list[Given]:
        """By identity: a change that was given back and has come again is equal, but is another receiver's."""
        return [one for one in given if self._open.get(one[1].path) is one]

    def _on_end(self, task: Task) -> None:
        given = self._still_open(self._in_hand.pop(task, []))
        # A task that catches its cancellation and returns has not finished its work either.
        if given and not (task.cancelled() or task.cancelling() or task.exception()):
            self._done_with += given
            return
        if given and not task.cancelled() and (error := task.exception()):
            # Asking for the error has kept asyncio from logging it, should nobody else ask.
            log.warning("the task that had %s has raised, so it comes again", show(given[0][0].path), exc_info=error)
        for entry in self.answer(given):
            self._give_back(
                entry, 0 if task.cancelled() else PAUSE_AFTER_FAILURE, "the task that had it did not finish"
            )
