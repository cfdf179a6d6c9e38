"""`filecue.watch`."""

import asyncio
import logging
import math
import os
from collections.abc import Coroutine
from types import TracebackType
from typing import Any, Self, Unpack

import anyio

from filecue.api import keywords
from filecue.api.keywords import Duration, MonitorKeywords, PathLike
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.detect.spec import Spec
from filecue.model import values
from filecue.model.errors import ConfigError, FilecueError
from filecue.model.options import MonitorOptions, Settings
from filecue.model.records import Change, Held
from filecue.model.text import show
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Apart, Pulse
from filecue.store import location, snapshots

log = logging.getLogger("filecue")

_Task = asyncio.Task[Any]
_PAUSE_AFTER_FAILURE = 1.0  # Or a worker that is started again would meet the same change at full speed.


def watch(*patterns: PathLike | list[PathLike], auto_ack: bool = True, **options: Unpack[MonitorKeywords]) -> "Watch":
    """Changes as an async iterator. Use it as `async with filecue.watch(...) as changes:`."""
    name = options.pop("name", None)
    chosen, settings = keywords.read(MonitorOptions, patterns, options)
    return Watch(Spec(options=chosen, base=os.getcwd(), name=None if name is None else str(name)), settings, auto_ack)


class Watch:
    """A change is acknowledged when its receiver asks for the next, or ends the block normally.

    The receiver is the task that asked for it. What another task still works on is not acknowledged, and what a task
    had when it raised or was cancelled comes again. A task that has returned has done its work.
    """

    def __init__(self, spec: Spec, settings: Settings, auto_ack: bool) -> None:
        self._spec, self._settings, self._auto_ack = spec, settings, auto_ack
        self._apart: Apart[None] | None = None
        self._monitor: Monitor | None = None
        self._is_entered = False
        self._pulse = Pulse()
        self._given: dict[Change, tuple[Change, Entry]] = {}
        self._in_hand: dict[_Task, list[Change]] = {}  # By receiver, until that task ends.
        self._done_with: list[Change] = []  # Their receivers have returned.

    @property
    def active(self) -> bool:
        """False while it stands by, because another watcher has the same name."""
        return self._monitor is not None

    @property
    def pending(self) -> list[Held]:
        """The changes that are held back, and why."""
        return self._monitor.held() if self._monitor else []

    @property
    def unavailable(self) -> list[Held]:
        """The folders that cannot be looked at, and why."""
        return self._monitor.unavailable() if self._monitor else []

    async def __aenter__(self) -> Self:
        if self._apart:
            raise RuntimeError("a watch can be entered only once")
        self._apart = Apart(self._run)
        self._apart.task.add_done_callback(self._on_end)
        try:
            await self._pulse.wait_for(lambda: self._is_entered or self._has_ended())
        except BaseException:
            await self._apart.stop()
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._apart
        try:
            if kind is None and not self._has_ended() and self._auto_ack:
                await self.ack(*self._finished_with(asyncio.current_task()))
        finally:
            for task in self._in_hand:
                task.remove_done_callback(self._on_receiver_end)
            await self._apart.stop()

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Change]:
        # Not a coroutine function: `wait_for` runs the result in a task of its own, and that is not the receiver.
        receiver = asyncio.current_task()
        return self._next(receiver, self._finished_with(receiver))

    async def _next(self, receiver: _Task | None, finished: list[Change]) -> Change:
        if self._apart is None:
            raise RuntimeError("use `async with filecue.watch(...) as changes:`")
        await self.ack(*self._unanswered(finished))
        while not self._has_ended():
            if self._monitor is None:
                await self._pulse.wait()
            elif not self._monitor.has_ready:
                await self._monitor.progress.wait()
            elif taken := await self._monitor.take(1):
                change = taken[0].change()
                self._given[change] = (change, taken[0])
                if self._auto_ack:
                    self._hand_to(receiver or asyncio.current_task(), change)
                return change
        raise StopAsyncIteration

    def _hand_to(self, receiver: _Task | None, change: Change) -> None:
        assert receiver
        if receiver.done():  # It has left its request behind in another task, so nobody may ever see the result.
            self._give_back(change, _PAUSE_AFTER_FAILURE, "the task that asked for it has ended")
            return
        if receiver not in self._in_hand:
            receiver.add_done_callback(self._on_receiver_end)
        self._in_hand[receiver] = [*self._unanswered(self._in_hand.get(receiver, [])), change]

    def _finished_with(self, asker: _Task | None) -> list[Change]:
        """What is acknowledged when this task asks for more, or leaves the block."""
        for task in [task for task in self._in_hand if task.done()]:  # Its callback may not have had its turn.
            self._on_receiver_end(task)
        self._done_with = self._unanswered(self._done_with)
        return [*self._done_with, *self._unanswered(self._in_hand.get(asker, []) if asker else [])]

    def _unanswered(self, changes: list[Change]) -> list[Change]:
        """By identity: a change that was given back and has come again is equal, but is another receiver's."""
        return [change for change in changes if self._given.get(change, (None,))[0] is change]

    def _on_receiver_end(self, task: _Task) -> None:
        changes = self._unanswered(self._in_hand.pop(task, []))
        # A task that catches its cancellation and returns has not finished its work either.
        if changes and not (task.cancelled() or task.cancelling() or task.exception()):
            self._done_with += changes
            return
        if changes and not task.cancelled() and (error := task.exception()):
            # Asking for the error has kept asyncio from logging it, should nobody else ask.
            log.warning("the task that had %s has raised, so it comes again", show(changes[0].path), exc_info=error)
        for change in changes:
            self._give_back(
                change, 0 if task.cancelled() else _PAUSE_AFTER_FAILURE, "the task that had it did not finish"
            )

    def _give_back(self, change: Change, after: float, reason: str) -> None:
        if self._monitor and (given := self._given.pop(change, None)):
            self._monitor.give_back(given[1], after, reason)

    async def ack(self, *changes: Change) -> None:
        """Mark changes as handled, so that they do not come again. A second call for one does nothing."""
        entries = [self._given.pop(change)[1] for change in changes if change in self._given]
        if entries:
            if self._monitor is None or self._has_ended():
                raise FilecueError("the watch has ended; the change will come again")
            await self._monitor.acknowledge(entries, lambda *_: None)

    async def retry(self, change: Change, *, after: Duration = 0) -> None:
        """Leave a change unacknowledged, and have it come again after that long. Others go on meanwhile."""
        try:
            delay = values.duration(after)
        except ValueError as error:
            raise ConfigError(f"after={after!r}: {error}") from None
        self._give_back(change, delay, "waiting for its retry")

    def _has_ended(self) -> bool:
        """Raises whatever ended it."""
        assert self._apart
        task = self._apart.task
        if task.done() and not task.cancelled():
            task.result()
        return task.done()

    def _on_end(self, _: object) -> None:
        self._pulse.fire()
        if self._monitor:
            self._monitor.progress.fire()

    def _let_in(self) -> None:
        self._is_entered = True
        self._pulse.fire()

    async def _run(self) -> None:
        async with Engine.open(self._settings) as engine:
            lock = location.turn_lock(engine.db.path, self._spec.snapshot_name())
            for until in (0, math.inf):
                async with engine.holding(lock, until) as has_turn:
                    if has_turn:
                        await self._serve(engine)
                log.info("standing by: another watcher has the name %r", self._spec.snapshot_name())
                self._let_in()

    async def _serve(self, engine: Engine) -> None:
        async with Monitor.running(engine, self._spec) as monitor:
            await monitor.armed()
            if notice := monitor.baseline_notice("existing=True"):
                log.info(notice)
            self._monitor = monitor
            self._let_in()
            while True:
                await anyio.sleep(3600)
                await engine.db.write(snapshots.touch, [monitor.context.snapshot])
