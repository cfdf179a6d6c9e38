"""An inbox that takes trigger files from a folder."""

import contextlib
import time
from collections.abc import Hashable

import anyio

from filecue.detect.context import Spec
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.model import messages, patterns
from filecue.model.options import MonitorOptions
from filecue.model.runs import Run, new_run_id
from filecue.model.text import show
from filecue.runs.site import Site
from filecue.runtime.tasks import Pulse, task_group
from filecue.sources.base import log
from filecue.sources.inbox import Accepted, InboxFeed
from filecue.store import triggers
from filecue.store.database import Db
from filecue_backends.blocking.disk import Stalled
from filecue_backends.local import content, moves
from filecue_backends.local.stats import Stat
from filecue_backends.paths import fit_name, join, split

ASIDE = "failed"
# Ours appear whole. This is for a trigger that someone copies in.
_SETTLE = 0.25


class TriggerInbox(InboxFeed):
    def __init__(self, site: Site, name: str, changed: Pulse) -> None:
        super().__init__(site, name, changed)
        self._clearing = anyio.Lock()

    @classmethod
    def identity_in(cls, site: Site, name: str) -> Hashable:
        table = site.config.inboxes[name]
        folder = patterns.quote(site.config.absolute(table.triggers or ""))
        options = MonitorOptions(
            path=(f"{folder}/*.trigger", f"{folder}/.*.trigger"),
            existing=True,
            default_ignores=False,
            settle=_SETTLE,
            poll=table.poll,
        )
        return Spec(options=options, base=site.config.base, owner="agent", name=name)

    async def serve(self) -> None:
        assert isinstance(self.identity, Spec)
        self.monitor = monitor = Monitor(self.site.engine, self.identity)
        async with monitor.running(), task_group() as group:
            self.opened()
            group.start_soon(self._take_triggers, monitor)
            await monitor.armed()
            self.became_ready()
            while True:
                await self.clear_up()
                await self.runs_ended.wait(time.monotonic() + 2)  # An operator can end a run too.
                await anyio.sleep(0.05)

    async def _take_triggers(self, monitor: Monitor) -> None:
        while True:
            await monitor.pending.progress.wait_for(lambda: monitor.pending.ready and self.takes_more)
            accepted = {}
            for entry in monitor.pending.take(200):
                if found := await self._read(monitor, entry):
                    accepted[entry] = found
            await self._queue(monitor, accepted)

    async def _queue(self, monitor: Monitor, accepted: dict[Entry, Accepted]) -> None:
        stored: dict[Entry, tuple[Run, bool]] = {}

        def store(db: Db) -> None:
            for entry, found in accepted.items():
                assert entry.stat
                stored[entry] = found.store(db)
                triggers.remember(db, stored[entry][0].seq, entry.path, entry.stat)

        await monitor.acknowledge(list(accepted), store)
        for entry, found in accepted.items():
            self.announce(found, *stored[entry])

    async def _read(self, monitor: Monitor, entry: Entry) -> Accepted | None:
        assert entry.stat
        try:
            if entry.stat.size > messages.LIMIT:
                raise ValueError(f"it is larger than the limit of {messages.LIMIT:,} bytes")
            data, problem = await self.disk.call(content.read, entry.path, entry.stat, messages.LIMIT)
            if data is not None:
                return self.accept(messages.Message.decode(data), leased=False)
        except Stalled as error:
            problem = str(error)
        except ValueError as error:
            problem = f"{error}, and it cannot be set aside"
            if await self._set_aside(entry.path, entry.stat, new_run_id(), str(error)):
                await monitor.acknowledge([entry])
                return None
        monitor.pending.give_back(entry, 5 if problem else 0, f"cannot use it: {problem}" if problem else "settling")
        return None

    async def clear_up(self) -> None:
        async with self._clearing:
            cleared = True
            while cleared and (spent := await self.site.db.read(triggers.spent, self.name)):
                done = [(one, await self._clear(one)) for one in spent]
                await self.site.db.write(_record_clearing, done)
                cleared = all(aside is not False for _, aside in done)

    async def _clear(self, spent: triggers.Spent) -> str | bool:
        """Where it was set aside, True if it is gone, and False if that has to be tried again."""
        run, path, version, _ = spent
        try:
            if self.disk.is_stuck(split(path)[0]):
                return False
            if run.status != "succeeded":
                return await self._set_aside(path, version, run.id, f"run {run.id}: {run.cursor.error or run.status}")
            await self.disk.call(moves.remove, path, version)
            if spent.is_aside:
                await self.disk.call(moves.remove, _reason_file(path), None)
        except (OSError, Stalled) as error:
            log.warning("%s: cannot delete %s: %s", self.name, show(path), getattr(error, "strerror", error))
        return True

    async def _set_aside(self, path: str, version: Stat, tag: str, reason: str) -> str | bool:
        folder, name = split(path)
        try:
            (moved,) = await self.disk.call(
                moves.move, [moves.Move(path, join(join(folder, ASIDE), name), version, tag)]
            )
        except Stalled:
            return False
        if moved.target is None:
            return not moved.problem
        with contextlib.suppress(OSError, Stalled):
            await self.disk.call(moves.publish, _reason_file(moved.target), reason.encode() + b"\n")
        log.warning("%s: set %s aside: %s", self.name, show(path), reason)
        return moved.target


def _reason_file(trigger: str) -> str:
    folder, name = split(trigger)
    return join(folder, fit_name(name, ".reason"))


def _record_clearing(db: Db, done: list[tuple[triggers.Spent, str | bool]]) -> None:
    for spent, aside in done:
        if aside:
            triggers.forget(db, spent.run.seq, spent.path)
        if isinstance(aside, str):  # It is deleted after all if a retry succeeds.
            triggers.remember(db, spent.run.seq, aside, spent.version, is_aside=True)
