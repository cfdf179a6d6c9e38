"""`filecue.watch`."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from types import TracebackType
from typing import Any, NamedTuple, Self, Unpack

from filecue.api import keywords
from filecue.api.keywords import Duration, MonitorKeywords, Patterns
from filecue.api.open_sets import OpenSets
from filecue.api.receivers import Given, Receivers, Task
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.detect.spec import Spec
from filecue.detect.waiting import turns
from filecue.detect.waiting.ledger import Ledger
from filecue.detect.waiting.supply import Supply
from filecue.model import values
from filecue.model.errors import FilecueError
from filecue.model.options import MonitorOptions
from filecue.model.records import Change, Held
from filecue.model.settings import Settings
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Apart, Pulse, task_group

log = logging.getLogger("filecue")

_FOR_ITS_RETRY = "waiting for its retry"
_KEEPS_THE_LOOP_FOR = 0.001  # A backlog needs no waiting, and the application's other tasks must have their turns.


@keywords.listed(MonitorKeywords)
def watch(*patterns: Patterns, auto_ack: bool = True, **options: Unpack[MonitorKeywords]) -> "Watch":
    """Changes as an async iterator. Use it as `async with filecue.watch(...) as changes:`.

    Without `auto_ack`, a change is acknowledged only by `await changes.ack(change)`.
    """
    name, fetch, base = options.pop("name", None), options.pop("fetch", None), os.getcwd()
    chosen, settings = keywords.read(MonitorOptions, patterns, options, MonitorKeywords)
    folder = None if fetch is None else values.absolute(keywords.one("fetch", fetch, values.path), base)
    return Watch(Spec(options=chosen, base=base, name=None if name is None else str(name)), settings, auto_ack, folder)


class _Turn(NamedTuple):
    monitor: Monitor
    supply: Supply
    ledger: Ledger


class Watch:
    """A change is acknowledged when its receiver asks for the next, or ends the block normally.

    The receiver is the task that asked for it. What another task still works on is not acknowledged, and what a task
    had when it raised or was cancelled comes again. A task that has returned has done its work.

    An error or a timeout that is caught within the block cannot be told from `break`, so the change in hand counts as
    done. Catch those outside the block, or call `retry`.
    """

    def __init__(self, spec: Spec, settings: Settings, auto_ack: bool, fetches_to: str | None) -> None:
        self._spec, self._settings, self._auto_ack, self._fetches_to = spec, settings, auto_ack, fetches_to
        self._apart: Apart[None] | None = None
        self._turn: _Turn | None = None
        self._is_entered = False
        self._pid = 0
        self._pulse = Pulse()
        self._receivers = Receivers(self._give_back)
        self._sets = OpenSets() if spec.options.set else None
        self._must_yield_at = 0.0

    @property
    def active(self) -> bool:
        """False while it stands by, because another watcher has the same name, and after its end."""
        return self._turn is not None and self._turn.ledger.is_open and os.getpid() == self._pid

    @property
    def pending(self) -> list[Held]:
        """The changes that are held back, and why."""
        return self._turn.monitor.held() if self._turn else []

    @property
    def unavailable(self) -> list[Held]:
        """The folders that cannot be looked at, and why."""
        return self._turn.monitor.unavailable() if self._turn else []

    async def __aenter__(self) -> Self:
        if self._apart:
            raise RuntimeError("a watch can be entered only once")
        self._apart, self._pid = Apart(self._run), os.getpid()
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
        if os.getpid() != self._pid:  # A forked child is on its way out. All of this is its parent's.
            return
        try:
            if kind is None and self.active:
                await self._acknowledge(self._receivers.finished_with(asyncio.current_task()))
        finally:
            self._receivers.close()
            await self._apart.stop()
        if kind is None:
            self._has_ended()

    # Asking is no coroutine function: `wait_for` runs the result in a task of its own, and that is not the receiver.

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Change]:
        return self._next_one(*self._request())

    def batches(self, *, max_files: int = 500, max_wait: Duration = 1.0) -> AsyncIterator[list[Change]]:
        """The changes in lists, each of which is acknowledged as one change is, and all at once.

        A list comes when it has `max_files`, or when its first change has waited `max_wait` for others.
        With `set`, each list is one set, and comes at once.
        """
        limit = keywords.one("max_files", max_files, values.whole(1, 1_000_000))
        patience = keywords.one("max_wait", max_wait, values.duration)
        return _Batches(lambda: self._next(*self._request(), 0 if self._sets else limit, patience))

    async def ack(self, *changes: Change | Iterable[Change]) -> None:
        """Mark changes or batches as handled, so that they do not come again. A second call for one does nothing."""
        self._require_own_process()
        await self._acknowledge(self._receivers.find(changes))

    async def retry(self, change: Change | Iterable[Change], *, after: Duration = 0) -> None:
        """Have a change or a batch come again after that long, a restart or not. Others go on meanwhile."""
        delay = keywords.one("after", after, values.duration)
        self._require_own_process()
        if self._turn and self.active:
            ledger = self._turn.ledger
            for entry in self._receivers.answer(self._receivers.find([change])):
                if first := self._with_its_set(entry):
                    ledger.put_off(first, delay)
                    self._turn.monitor.give_back(first, delay, _FOR_ITS_RETRY)
            await self._made_safe(ledger)

    def _request(self) -> tuple[Task | None, list[Given]]:
        """Who asks, and what that shows to be finished."""
        self._require_own_process()
        receiver = asyncio.current_task()
        return receiver, self._receivers.finished_with(receiver)

    async def _next_one(self, receiver: Task | None, finished: list[Given]) -> Change:
        return (await self._next(receiver, finished, 1, 0))[0]

    async def _next(self, receiver: Task | None, finished: list[Given], limit: int, max_wait: float) -> list[Change]:
        """A `limit` of 0 asks for a whole set."""
        await self._acknowledge(finished)
        while not self._has_ended():
            turn, now = self._turn, time.monotonic()
            if turn is None or not turn.ledger.is_open:
                await self._pulse.wait()
            elif not (self._sets and self._sets.ahead) and (due := turn.supply.due_at(limit, max_wait)) > now:
                await turn.monitor.progress.wait(due)
                self._must_yield_at = time.monotonic() + _KEEPS_THE_LOOP_FOR
            elif now > self._must_yield_at:
                await asyncio.sleep(0)
                self._must_yield_at = time.monotonic() + _KEEPS_THE_LOOP_FOR
            elif given := await (
                self._take_members(turn, self._sets, limit) if self._sets else self._take(turn, limit)
            ):
                self._receivers.hand_on(given, (receiver or asyncio.current_task()) if self._auto_ack else None)
                return [change for change, _ in given]
        raise StopAsyncIteration

    async def _take_members(self, turn: _Turn, sets: OpenSets, limit: int) -> list[Given]:
        if is_fresh := not sets.ahead:
            for change, first in await self._take(turn, 1):
                sets.open(first, change.attempt)
        given = [sets.ahead.popleft() for _ in range(min(limit or len(sets.ahead), len(sets.ahead)))]
        members, is_standing = [entry for _, entry in given], is_fresh
        try:
            is_standing = is_fresh or await turn.monitor.stand(members)
        finally:
            for entry in () if is_standing else members:
                self._give_back(entry, 0, "a member of its set has changed")
        return given if is_standing and all(map(sets.has, members)) else []

    async def _take(self, turn: _Turn, limit: int) -> list[Given]:
        ledger, entries = turn.ledger, []
        await ledger.get_ready()
        for entry in await turn.supply.take(limit):
            if delay := ledger.delay_of(entry):
                turn.monitor.give_back(entry, delay, _FOR_ITS_RETRY)
            else:
                entries.append(entry)
        if entries and self._fetches_to:
            from filecue.detect.waiting.fetching import Fetcher

            entries = await Fetcher(turn.monitor, self._fetches_to).fetch(entries)
        if not (entries and ledger.is_open):
            return []
        numbers = dict(zip(entries, ledger.count(entries), strict=True))
        if not ledger.is_safe:
            entries = await self._standing_after_commit(turn, entries)
        return [(one.change(numbers[one]), one) for one in entries]

    async def _standing_after_commit(self, turn: _Turn, entries: list[Entry]) -> list[Entry]:
        """The commit of their count can take long enough for their last look to go stale."""
        standing: list[Entry] = []
        try:
            await self._made_safe(turn.ledger)
            standing = await turn.monitor.confirm(entries)
        except asyncio.CancelledError:
            for entry in entries:
                turn.monitor.give_back(entry, 0, "the task that asked for it was cancelled")
            raise
        finally:
            if turn.ledger.is_open and (fallen := set(entries).difference(standing)):
                turn.ledger.uncount(list(fallen))
        return standing

    async def _acknowledge(self, given: list[Given]) -> None:
        entries = self._receivers.answer(given)
        if self._turn and (entries := self._sets.completed_by(entries) if self._sets else entries):
            ledger = self._turn.ledger
            if not ledger.is_open:
                await self._fail()
            ledger.acknowledge(entries)
            if not ledger.is_safe:
                await self._made_safe(ledger)

    async def _made_safe(self, ledger: Ledger) -> None:
        if not await ledger.commit():
            await self._fail()

    async def _fail(self) -> None:
        """With the error that has ended it, if one has."""
        await self._pulse.wait_for(self._has_ended)
        raise FilecueError("the watch has ended; the change will come again")

    def _give_back(self, entry: Entry, after: float, reason: str) -> None:
        if self._turn and self.active and (first := self._with_its_set(entry)):
            self._turn.monitor.give_back(first, after, reason)

    def _with_its_set(self, entry: Entry) -> Entry | None:
        """What to give back for a change that was handed on. None if that has been done for another of its set."""
        if self._sets is None:
            return entry
        first, unacknowledged = self._sets.close(entry) or (None, [])
        self._receivers.answer(unacknowledged)
        return first

    def _require_own_process(self) -> None:
        if self._apart is None:
            raise RuntimeError("use `async with filecue.watch(...) as changes:`")
        if os.getpid() != self._pid:
            raise FilecueError("this watch belongs to the process that this one was forked from; open another here")

    def _has_ended(self) -> bool:
        """Raises whatever ended it."""
        assert self._apart
        task = self._apart.task
        if not task.done():
            return False
        if not task.cancelled():
            task.result()
        return True

    def _on_end(self, _: object) -> None:
        self._pulse.fire()
        if self._turn:
            self._turn.monitor.progress.fire()

    def _let_in(self) -> None:
        self._is_entered = True
        self._pulse.fire()

    async def _run(self) -> None:
        async with (
            Engine.open(self._settings) as engine,
            turns.taking(engine, self._spec, math.inf, self._stand_by, may_part=True) as spec,
        ):
            assert spec
            await self._serve(engine, spec)

    def _stand_by(self) -> None:
        log.info("standing by: another watcher has the name %r", self._spec.snapshot_name())
        self._let_in()

    async def _serve(self, engine: Engine, spec: Spec) -> None:
        async with Monitor.running(engine, spec) as monitor, task_group(cancel_on_exit=True) as group:
            group.start_soon(turns.record_if_named, engine, self._spec, monitor)
            ledger = await Ledger.load(monitor, spec.snapshot_name())
            await monitor.armed()
            if notice := monitor.baseline_notice("existing=True"):
                log.info(notice)
            self._turn = _Turn(monitor, Supply(monitor), ledger)
            self._let_in()
            await ledger.run()


class _Batches:
    def __init__(self, ask: Callable[[], Coroutine[Any, Any, list[Change]]]) -> None:
        self._ask = ask

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, list[Change]]:
        return self._ask()
