"""An inbox that takes trigger files from a folder."""

import contextlib
import time
from collections.abc import Hashable

import anyio

from filecue.config.config import TRIGGER_NAMES, Config
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.detect.spec import Spec
from filecue.model import messages, patterns
from filecue.model.options import MonitorOptions
from filecue.model.runs import Run, new_run_id
from filecue.model.text import show
from filecue.runtime.tasks import task_group
from filecue.sources.base import Surroundings, log
from filecue.sources.inbox import Accepted, InboxSource, is_dealt_with
from filecue.store import triggers
from filecue.store.database import Db
from filecue_backends.filesystem import PASSING_ERRORS, Confined, Move, Moved, Stat, Unreachable, Version, describe
from filecue_backends.paths import Excluded, fit_name, join, split

ASIDE = "failed"
# Ours appear whole. This is for a trigger that someone copies in.
_SETTLE = 0.25


class TriggerInbox(InboxSource):
    """A trigger file stays until its run has ended, and is on record from the commit that queues that run."""

    def __init__(self, around: Surroundings, name: str) -> None:
        super().__init__(around, name)
        config = around.config.current
        self._folder, self._fs = config.absolute(config.inboxes[name].triggers or ""), around.engine.files()
        self._clearing = anyio.Lock()
        self._stuck: set[str] = set()  # Those that could not be set aside, so that the log says it once.

    @classmethod
    def identity_in(cls, config: Config, name: str) -> Hashable:
        table = config.inboxes[name]
        folder = patterns.quote(config.absolute(table.triggers or ""))
        options = MonitorOptions(
            path=tuple(f"{folder}/{name}" for name in TRIGGER_NAMES),
            existing=True,
            default_ignores=False,
            settle=_SETTLE,
            poll=table.poll,
        )
        return Spec(options=options, base=config.base, owner="agent", name=name)

    async def serve(self) -> None:
        assert isinstance(self.identity, Spec)
        async with Monitor.running(self._around.engine, self.identity) as monitor, task_group() as group:
            self._monitor = monitor
            self._opened()
            group.start_soon(self._take_triggers, monitor)
            await monitor.armed()
            self._became_ready()
            while True:
                await self.clear_up()
                await self._runs_ended.wait(time.monotonic() + 2)
                await anyio.sleep(0.05)

    async def _take_triggers(self, monitor: Monitor) -> None:
        while True:
            await monitor.progress.wait_for(lambda: monitor.has_ready and self._takes_more)
            accepted = {}
            for entry in monitor.take_unconfirmed(200):
                if found := await self._read(monitor, entry):
                    accepted[entry] = found
            await self._queue(monitor, accepted)

    async def _queue(self, monitor: Monitor, accepted: dict[Entry, Accepted]) -> None:
        def store(db: Db, entries: list[Entry]) -> list[tuple[Accepted, Run, bool]]:
            stored = [(accepted[entry], *accepted[entry].store(db)) for entry in entries]
            for entry, (_, run, _) in zip(entries, stored, strict=True):
                assert entry.stat
                triggers.remember(db, run.seq, entry.path, entry.stat)
            return stored

        for one in await monitor.acknowledge(list(accepted), store):
            self._announce(*one)

    async def _read(self, monitor: Monitor, entry: Entry) -> Accepted | None:
        assert entry.stat
        try:
            if entry.stat.size > messages.LIMIT:
                raise ValueError(f"it is larger than the limit of {messages.LIMIT:,} bytes")
            data, problem = await self._fs.read(entry.path, entry.stat, messages.LIMIT)
            if data is not None:
                return self._accept(messages.Message.decode(data), leased=False)
        except Unreachable as error:
            problem = str(error)
        except ValueError as error:
            moved = await self._set_aside(entry.path, entry.stat, new_run_id(), str(error))
            if not moved.problem:
                await monitor.acknowledge([entry], lambda *_: None)
                return None
            problem = f"{error}, and it cannot be set aside: {moved.problem}"
        monitor.give_back(entry, 5 if problem else 0, f"cannot use it: {problem}" if problem else "settling")
        return None

    async def clear_up(self) -> None:
        async with self._clearing:
            cleared = True
            while cleared and (spent := await self._db.read(triggers.spent, self.name)):
                done = [(one, await self._clear(one)) for one in spent]
                await self._db.write(_record_clearing, done)
                cleared = not any(moved.problem for _, moved in done)

    async def _clear(self, spent: triggers.Spent) -> Moved:
        """With a problem it has to be tried again. Otherwise it has been set aside, or is gone."""
        run, path, version, _ = spent
        if not is_dealt_with(run):
            return await self._set_aside(path, version, run.id, f"run {run.id}: {run.cursor.error or run.status}")
        try:
            await self._fs.remove(self._confined(path), Version(version), await self._denied())
            if spent.is_aside:
                await self._fs.remove(self._confined(_reason_file(path)), None, await self._denied())
        except Unreachable as error:
            return Moved(None, problem=str(error))
        except OSError as error:
            if error.errno in PASSING_ERRORS:
                return Moved(None, problem=describe(error))
            log.warning("%s: cannot delete %s: %s", self.name, show(path), describe(error))
        return Moved(None)

    async def _set_aside(self, path: str, version: Stat, tag: str, reason: str) -> Moved:
        folder, name = split(path)
        move = Move(self._confined(path), self._confined(join(join(folder, ASIDE), name)), Version(version), tag)
        try:
            (moved,) = await self._fs.move([move], await self._denied())
        except Unreachable as error:
            return Moved(None, problem=str(error))
        if moved.target:
            with contextlib.suppress(OSError, Unreachable):
                await self._fs.create(
                    self._confined(_reason_file(moved.target)), reason.encode() + b"\n", await self._denied()
                )
            log.warning("%s: set %s aside: %s", self.name, show(path), reason)
            self._stuck.discard(path)
        elif moved.problem and path not in self._stuck:
            log.warning("%s: cannot set %s aside: %s", self.name, show(path), moved.problem)
            self._stuck.add(path)
        return moved

    def _confined(self, path: str) -> Confined:
        return Confined(path, self._folder, (self._folder,))

    async def _denied(self) -> Excluded:
        return (await self.home()).denied


def _reason_file(trigger: str) -> str:
    folder, name = split(trigger)
    return join(folder, fit_name(name, ".reason"))


def _record_clearing(db: Db, done: list[tuple[triggers.Spent, Moved]]) -> None:
    for spent, moved in done:
        if not moved.problem:
            triggers.forget(db, spent.run.seq, spent.path)
        if moved.target and moved.landed and moved.landed.stat:  # It is deleted after all if a retry succeeds.
            triggers.remember(db, spent.run.seq, moved.target, moved.landed.stat, is_aside=True)
