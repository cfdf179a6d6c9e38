"""A monitor in the agent: it acknowledges a change in the transaction that queues its run."""

import json
import logging
import sys
import time
from collections.abc import Hashable

import msgspec

from filecue.config.config import Config
from filecue.detect.context import Spec
from filecue.detect.monitor import Monitor, Report
from filecue.detect.settle import gates
from filecue.detect.settle.entries import Entry
from filecue.model.records import Mark, Row, as_json
from filecue.model.runs import Run, RunFile
from filecue.model.text import show
from filecue.runs import queue
from filecue.runs.journal import ended
from filecue.runs.queue import Arrival, Seen
from filecue.runs.site import Site
from filecue.runtime.tasks import Pulse
from filecue.sources.base import Feed
from filecue.sources.loops import Loops
from filecue.store import controls, files, runs
from filecue.store.database import Db
from filecue_backends.local.look import Observation
from filecue_backends.local.stats import Stat
from filecue_backends.paths import join, split

log = logging.getLogger("filecue")

_PER_COMMIT = 2000
_LOOP_SHOWN_FOR = 3600.0


def spec_for(config: Config, name: str) -> Spec:
    table = config.monitors[name]
    return Spec(
        options=table.options,
        base=config.base,
        owner="agent",
        name=name,
        own_folders=config.own_folders(name),
        expects_files=bool(table.archive),
    )


class MonitorFeed(Feed):
    def __init__(self, site: Site, name: str, changed: Pulse) -> None:
        super().__init__(site, name, changed)
        assert isinstance(self.identity, Spec)
        self._spec = self.identity
        self._latest: Monitor  # Runs under way go on using it after it has stopped.
        self._loops = Loops()
        self._loop: tuple[str, float] | None = None
        self.allows_open = self._spec.options.allow_open

    @classmethod
    def identity_in(cls, site: Site, name: str) -> Hashable:
        return spec_for(site.config, name)

    async def serve(self) -> None:
        self.monitor = monitor = Monitor(self.site.engine, self._spec)
        monitor.on_armed = self._on_armed
        async with monitor.running():
            self._latest, self.disk = monitor, monitor.disk
            self.opened()
            await self._take_changes(monitor)

    def _on_armed(self) -> None:
        if notice := self._latest.baseline_notice("existing = true"):
            log.info("%s: %s", self.name, notice)
        self.became_ready()

    async def _take_changes(self, monitor: Monitor) -> None:
        pending = monitor.pending
        while True:
            await pending.progress.wait_for(lambda: self._may_take(monitor))
            if self.site.config.monitors[self.name].actions():
                await self._queue(monitor, pending.take(_PER_COMMIT))
            else:
                await self._print(monitor, await monitor.take(_PER_COMMIT))

    def _may_take(self, monitor: Monitor) -> bool:
        table = self.site.config.monitors.get(self.name)
        if not (monitor.pending.ready and table and self.takes_more):
            return False
        return bool(table.actions()) or not self.is_paused

    async def _print(self, monitor: Monitor, entries: list[Entry]) -> None:
        lines = "".join(json.dumps({"monitor": self.name, **as_json(entry.change())}) + "\n" for entry in entries)
        await self.site.engine.threads.submit(lambda: (sys.stdout.write(lines), sys.stdout.flush()), lasting=True)
        await monitor.acknowledge(entries, lambda db: self._note_arrivals(db, entries))
        self.site.counters.count_changes(self.name, (entry.event for entry in entries))

    async def _queue(self, monitor: Monitor, entries: list[Entry]) -> None:
        site, config, now = self.site, self.site.config, time.time()
        batch = config.monitors[self.name].batch
        arrivals = {}
        for entry in sorted(entries, key=lambda entry: (entry.stat.ctime if entry.stat else 0, entry.path)):
            if way := config.route_for(self.name, entry.name):
                arrivals[entry] = Arrival(RunFile(entry.path, entry.event, entry.stat), *way)
            else:
                log.warning("%s: no route matches %s", self.name, show(entry.path))
        emptied: list[tuple[Run, list[RunFile]]] = []

        def enqueue(db: Db) -> None:
            self._note_arrivals(db, entries)
            rows = files.rows(db, monitor.context.snapshot, (entry.path for entry in arrivals))
            fresh = [arrival for entry, arrival in arrivals.items() if not _is_taken(entry, rows.get(entry.path))]
            emptied[:] = [(run, runs.files(db, run.seq)) for run in queue.enqueue(db, self.name, fresh, batch, now)]

        # A run's start is synced, and this with it. If a power cut comes before that, the changes are found again.
        await monitor.acknowledge(entries, enqueue, synced=False)
        for chain in {arrival.chain for arrival in arrivals.values()}:
            site.on_queued(self.name, chain, now + batch.max_wait if batch else 0)
        for run, its_files in emptied:
            ended(site, run, its_files)
        site.counters.count_changes(self.name, (entry.event for entry in entries))
        self._watch_for_loops(entries[-8:])

    def _note_arrivals(self, db: Db, entries: list[Entry]) -> None:
        table = self.site.config.monitors.get(self.name)
        if table and table.expect:
            controls.add_arrivals(db, self.name, time.time(), (entry.name for entry in entries if entry.stat))

    def _watch_for_loops(self, entries: list[Entry]) -> None:
        for entry in entries if not self._spec.options.max_settle else ():  # A log changes during every run.
            if entry.stat and self._loops.is_loop(entry.path, entry.stat.ctime / 1e9):
                notice = f"its job seems to trigger it again and again, in a loop, by writing {show(entry.path)}"
                if self._loop is None or time.monotonic() > self._loop[1]:
                    log.warning("%s: %s; write elsewhere, or add that to ignore", self.name, notice)
                self._loop = (notice, time.monotonic() + _LOOP_SHOWN_FOR)

    def report(self) -> Report:
        is_current = self._loop is not None and time.monotonic() < self._loop[1]
        return msgspec.structs.replace(super().report(), loop=self._loop[0] if self._loop and is_current else None)

    def on_run_begin(self, files: list[RunFile]) -> None:
        for file in files[-8:]:
            self._loops.run_begins(file.path, time.time())

    def on_run_end(self, run: Run, files: list[RunFile]) -> None:
        for file in files[-8:]:
            self._loops.run_ends(file.path, time.time())

    async def look(self, files: list[RunFile]) -> dict[str, Seen]:
        observations = await self._latest.look([file.path for file in files])
        return {file.path: self._judge(file, observations[file.path]) for file in files}

    def _judge(self, file: RunFile, seen: Observation) -> Seen:
        options = self._spec.options
        if seen.kind == "unknown":
            return Seen("wait", reason=f"unavailable: {seen.reason}", is_outage=True)
        if seen.stat is None:
            return Seen("gone")
        if seen.outside and not options.outside_links:
            return Seen("wait", reason=gates.OUTSIDE)
        if seen.open_for_writing and not options.allow_open:
            return Seen("wait", reason=gates.OPEN)
        if seen.stat.size < options.min_size:
            return Seen("wait", reason="it has shrunk below min_size", may_last=True)
        if seen.stat != file.stat and not self._latest.context.selection.matches(file.path):
            # Since an edit, the monitor does not follow this file, so it has to settle here.
            return Seen("wait", seen.stat, "it has changed", options.settle_for(seen.writers_visible))
        return Seen("go" if options.max_settle else "settled?", seen.stat)

    async def companions(self, versions: dict[str, Stat]) -> dict[str, Stat]:
        """Only those that released this very version: newer ones are for the next, which would wait for ever."""
        monitor, names = self._latest, gates.Gates(self._spec.options).signal_names
        signals = {path: [join(split(path)[0], name) for name in names(split(path)[1])] for path in versions}
        if not any(signals.values()):
            return {}
        observations = await monitor.look([*signals, *(sibling for named in signals.values() for sibling in named)])
        spent = await self.site.db.read(files.markers, monitor.context.snapshot, list(signals))
        return {
            sibling: stat
            for path, named in signals.items()
            if (now := observations[path].stat) and now[:2] == versions[path][:2]
            for sibling in named
            if (stat := observations[sibling].stat)
            and gates.version_of(observations[sibling]) in spent.get(path, "").split()
            and not monitor.pending.is_awaited(sibling)
        }

    def base_of(self, path: str) -> str:
        return self._latest.context.selection.base_of(path)


def _is_taken(entry: Entry, row: Row | None) -> bool:
    """Whether a run took this version while it settled, as `retry` and `replay` do."""
    return row is not None and row != entry.row and (row.stat, row.mark) == (entry.stat, Mark.KNOWN)
