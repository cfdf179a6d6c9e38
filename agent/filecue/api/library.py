"""`filecue.wait` and `filecue.watch`."""

import asyncio
import contextlib
import logging
import math
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from types import TracebackType
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack

import anyio

from filecue.config.tables import Place
from filecue.detect.context import Spec
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.detect.waiting.output import deliver
from filecue.detect.waiting.wait import Wait
from filecue.model import values
from filecue.model.errors import ConfigError, FilecueError
from filecue.model.options import MonitorOptions, Settings, Table, WaitOptions
from filecue.model.records import Change, Event, Held, WaitResult
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Apart, Pulse
from filecue.store import files, location, snapshots

log = logging.getLogger("filecue")

T = TypeVar("T", bound=Table)
PathLike = str | os.PathLike[str]
Duration = float | str | timedelta


class MonitorKeywords(TypedDict, total=False):
    events: Event | Sequence[Event]
    min_size: int | str
    settle: Duration | None
    max_settle: Duration | None
    allow_open: bool
    poll: Duration | None
    existing: bool | None
    compare: Literal["stat", "content"]
    ignore: str | list[str]
    default_ignores: bool
    ignore_case: bool
    regex: str | None
    outside_links: bool
    marker: str | None
    checksum: str | None
    requires: str | list[str]
    user: str | None
    password_env: str | None
    password_file: PathLike | None
    name: str | None
    state: PathLike | None
    deny: list[PathLike]


class WaitKeywords(MonitorKeywords, total=False):
    timeout: Duration | None
    batch: bool
    batch_only_backlog: bool
    settle_past_timeout: bool
    periodic: bool
    require_path: bool
    output_file: PathLike | None
    null: bool
    exec: str | list[str]


def _read(table: type[T], patterns: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[T, Settings]:
    place = Place(spell=lambda key, shown: key if shown is None else f"{key}={shown}")
    rest = dict(keywords)
    settings = place.read(Settings, {key: rest.pop(key, None) for key in ("state", "deny")})
    flat = [one for pattern in patterns for one in (pattern if isinstance(pattern, list | tuple) else [pattern])]
    options = place.require(table, {"path": flat, **rest})
    assert settings
    return options, settings


def _engine(settings: Settings, base: str) -> contextlib.AbstractAsyncContextManager[Engine]:
    return Engine.open(settings.starting_at(base))


async def wait(*patterns: PathLike | list[PathLike], **options: Unpack[WaitKeywords]) -> WaitResult:
    """Wait for a change, as `filecue wait` does. What it returns counts as delivered; if it is cancelled, nothing does.

    A timeout is no error: the result's `status` is then "timeout".
    """
    chosen, settings = _read(WaitOptions, patterns, options)
    base = os.getcwd()
    acknowledged: list[Wait] = []

    async def work() -> WaitResult:
        async with _engine(settings, base) as engine:
            waiter = Wait(engine, chosen, base, tell=log.info)
            async with waiter.outcome() as result:
                if result.changes:
                    await deliver(engine, waiter, chosen, lambda process, argv: process.run(argv, cwd=base))
                    await waiter.acknowledge()
                    acknowledged.append(waiter)
            return result

    async def take_back() -> None:
        async with _engine(settings, base) as engine:
            updates = [update.reversed() for update in acknowledged[0].updates]
            snapshot = acknowledged[0].monitor.context.snapshot
            await engine.db.write(files.advance, snapshot, updates, only_if_unchanged=True)

    apart = Apart(work)
    try:
        result = await asyncio.shield(apart.task)
    except asyncio.CancelledError:
        try:
            await apart.stop()
        finally:
            if acknowledged:  # In the last moment, but the caller will never see the result.
                await Apart(take_back).join()
        raise
    assert result is not None
    return result


def watch(*patterns: PathLike | list[PathLike], auto_ack: bool = True, **options: Unpack[MonitorKeywords]) -> "Watch":
    """Changes as an async iterator. Use it as `async with filecue.watch(...) as changes:`."""
    name = options.pop("name", None)
    chosen, settings = _read(MonitorOptions, patterns, options)
    return Watch(Spec(options=chosen, base=os.getcwd(), name=None if name is None else str(name)), settings, auto_ack)


class Watch:
    """A change is acknowledged when the next is asked for, or the block ends normally. Until then it can come again."""

    def __init__(self, spec: Spec, settings: Settings, auto_ack: bool) -> None:
        self._spec, self._settings, self._auto_ack = spec, settings, auto_ack
        self._apart: Apart[None] | None = None
        self._monitor: Monitor | None = None
        self._is_entered = False
        self._pulse = Pulse()
        self._given: dict[Change, Entry] = {}

    @property
    def active(self) -> bool:
        """False while it stands by, because another watcher has the same name."""
        return self._monitor is not None

    @property
    def pending(self) -> list[Held]:
        """The changes that are held back, and why."""
        return self._monitor.pending.held()[1] if self._monitor else []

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
                await self.ack(*self._given)
        finally:
            await self._apart.stop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        if self._apart is None:
            raise RuntimeError("use `async with filecue.watch(...) as changes:`")
        if self._auto_ack:
            await self.ack(*self._given)
        while not self._has_ended():
            if self._monitor is None:
                await self._pulse.wait()
            elif not self._monitor.pending.ready:
                await self._monitor.pending.progress.wait()
            elif taken := await self._monitor.take(1):
                self._given[change := taken[0].change()] = taken[0]
                return change
        raise StopAsyncIteration

    async def ack(self, *changes: Change) -> None:
        """Mark changes as handled, so that they do not come again. A second call for one does nothing."""
        entries = [self._given.pop(change) for change in changes if change in self._given]
        if entries:
            if self._monitor is None or self._has_ended():
                raise FilecueError("the watch has ended; the change will come again")
            await self._monitor.acknowledge(entries)

    async def retry(self, change: Change, *, after: Duration = 0) -> None:
        """Leave a change unacknowledged, and have it come again after that long. Others go on meanwhile."""
        try:
            delay = values.duration(after)
        except ValueError as error:
            raise ConfigError(f"after={after!r}: {error}") from None
        if self._monitor and (entry := self._given.pop(change, None)):
            self._monitor.pending.give_back(entry, delay, "waiting for its retry")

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
            self._monitor.pending.progress.fire()

    def _let_in(self) -> None:
        self._is_entered = True
        self._pulse.fire()

    async def _run(self) -> None:
        async with _engine(self._settings, self._spec.base) as engine:
            lock = location.turn_lock(engine.db.path, self._spec.snapshot_name())
            for until in (0, math.inf):
                async with engine.holding(lock, until) as has_turn:
                    if has_turn:
                        await self._serve(engine)
                log.info("standing by: another watcher has the name %r", self._spec.snapshot_name())
                self._let_in()

    async def _serve(self, engine: Engine) -> None:
        async with Monitor(engine, self._spec).running() as monitor:
            await monitor.armed()
            if notice := monitor.baseline_notice("existing=True"):
                log.info(notice)
            self._monitor = monitor
            self._let_in()
            while True:
                await anyio.sleep(3600)
                await engine.db.write(snapshots.touch, [monitor.context.snapshot])
