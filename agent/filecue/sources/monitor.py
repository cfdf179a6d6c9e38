"""A monitor in the agent: it acknowledges a change in the transaction that queues its run."""

import io
import json
import math
import sys
import time
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import msgspec

from filecue.config.config import Config
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.detect.settle.inspector import Inspector
from filecue.detect.spec import Spec, spec_for
from filecue.model.records import Mark, as_json
from filecue.model.reports import Report
from filecue.model.runs import Run, RunFile, lock_key
from filecue.model.text import show
from filecue.runs import queue
from filecue.runs.observer import StatusChange
from filecue.runs.queue import Arrival
from filecue.runs.rules.cursor import MOST_ROUNDS
from filecue.runs.rules.versions import Finding
from filecue.runs.source import Home
from filecue.runtime.tasks import Chore
from filecue.sources import loops
from filecue.sources.base import SupervisedSource, Surroundings, log
from filecue.sources.monitor_runs import MonitorRuns
from filecue.sources.snapshot import SnapshotWriter
from filecue.store import deadlines
from filecue.store.database import Db
from filecue_backends.filesystem import Observation

_PER_COMMIT = 2000
_LOOP_SHOWN_FOR = 3600.0
_FILES_WATCHED_FOR_LOOPS = 8  # Of each run and each commit.


class MonitorSource(SupervisedSource):
    """No change leaves the snapshot behind without its run being queued, or its line being printed whole."""

    def __init__(self, around: Surroundings, name: str) -> None:
        super().__init__(around, name)
        assert isinstance(self.identity, Spec)
        self._spec = self.identity
        self._latest: Monitor | None = None  # Runs go on using it after it has stopped.
        self._for_runs: MonitorRuns | None = None
        self._taking: Chore | None = None
        self._recent = loops.RecentRuns()
        self._loop: tuple[str, float] | None = None
        self._was_asked = self._is_mid_line = self._has_scanned = False
        self._has_news = True

    @classmethod
    def identity_in(cls, config: Config, name: str) -> Hashable:
        return spec_for(config, name)

    async def serve(self) -> None:
        engine, since = self._around.engine, self._around.wanted_since.get(self.name)
        self._monitor = self._latest = await Monitor.start(engine, self._spec, self._crew, wanted_since=since)
        self._around.wanted_since.pop(self.name, None)
        self._for_runs, self._has_scanned = None, False
        self._taking = Chore(self._crew, self._take)
        self._monitor.progress.listener = self._on_progress
        self._opened()

    def _on_progress(self) -> None:
        self._has_news = True
        if not (monitor := self._monitor) or self._crew.is_cancelled:
            return
        if monitor.has_scanned and not self._has_scanned:
            self._has_scanned = True
            self._around.changed.fire()
        if monitor.is_armed and not self.is_ready:
            if notice := monitor.baseline_notice("existing = true"):
                log.info("%s: %s", self.name, notice)
            self._became_ready()
        if self._taking and self._may_take(monitor):
            self._taking.wake()

    async def _take(self) -> float:
        while (monitor := self._monitor) and self._may_take(monitor):
            if self._around.config.current.monitors[self.name].actions():
                await self._queue(monitor, monitor.take_unconfirmed(_PER_COMMIT))
            else:
                await self._print(monitor, await monitor.take(_PER_COMMIT))
        return math.inf

    def _may_take(self, monitor: Monitor) -> bool:
        table = self._around.config.current.monitors.get(self.name)
        if not (monitor.has_ready and table and self._takes_more):
            return False
        return bool(table.actions()) or not self.is_paused

    async def _print(self, monitor: Monitor, entries: list[Entry]) -> None:
        lines = "".join(json.dumps({"monitor": self.name, **as_json(entry.change())}) + "\n" for entry in entries)
        # The rest of a line that was cut off must not swallow the first one now.
        lines, self._is_mid_line = "\n" * self._is_mid_line + lines, True
        await self._around.engine.threads.submit(lambda: _write_all(lines), lasting=True)
        self._is_mid_line = False
        await monitor.acknowledge(entries, self._note_arrivals)
        self._around.counters.count_changes(self.name, (entry.event for entry in entries))

    async def _queue(self, monitor: Monitor, entries: list[Entry]) -> None:
        config, run_queue = self._around.config.current, self._around.queue
        batch, on_problem = config.monitors[self.name].batch, config.settings.on_problem
        entries.sort(key=lambda entry: (entry.stat.ctime if entry.stat else 0, entry.path))
        offered = {entry: arrival for entry in entries if (arrival := self._arrival(config, entry))}

        def enqueue(db: Db, current: list[Entry]) -> _Queued:
            self._note_arrivals(db, current)
            arrivals = [self._with_rounds(db, entry, offered[entry]) for entry in current if entry in offered]
            looping = [one.file for one in arrivals if one.file.rounds >= MOST_ROUNDS]
            for file in looping:
                assert file.version
                SnapshotWriter(db, monitor.context.snapshot).set(file.path, file.version, Mark.LOOPING)
            going = [one for one in arrivals if one.file.rounds < MOST_ROUNDS]
            for entry in current:
                if entry.row and entry.stat and entry in offered and not self._spec.options.takes_changing_files:
                    queue.end_pointless_delay(db, self.name, entry.path)
            return _Queued(going, looping, queue.enqueue(db, self.name, going, batch, on_problem), current)

        # A run's start is synced, and this with it. If a power cut comes before that, the changes are found again.
        queued = await monitor.acknowledge(entries, enqueue, synced=False)
        for chain, locks in {(arrival.chain, arrival.locks) for arrival in queued.arrivals}:
            run_queue.queued(self.name, chain, queue.queue_time() if batch else 0, locks)
        for change in queued.vanished:
            run_queue.announce(change.run, change.files)
        self._around.counters.count_changes(self.name, (entry.event for entry in queued.changes))
        monitor.look_again(file.path for file in queued.looping)
        for file in queued.looping:
            log.error(
                "%s: holds %s, which its job has written %d times in a row", self.name, show(file.path), file.rounds
            )
        if not self._spec.options.takes_changing_files:
            self._watch_for_loops([arrival.file for arrival in queued.arrivals[-_FILES_WATCHED_FOR_LOOPS:]])

    def _arrival(self, config: Config, entry: Entry) -> Arrival | None:
        if (way := config.route_for(self.name, entry.name)) is None:
            log.warning("%s: no route matches %s", self.name, show(entry.path))
            return None
        options, rounds = self._spec.options, 0
        if entry.stat and not options.takes_changing_files:  # A log changes during every run.
            rounds = self._recent.rounds_by_deriving(entry.path, entry.stat.ctime)
        digest = entry.digest if options.compare == "content" else None
        return Arrival(
            RunFile(entry.path, entry.event, entry.stat, digest, rounds), *way, _first_locks(config, self.name, *way)
        )

    def _with_rounds(self, db: Db, entry: Entry, arrival: Arrival) -> Arrival:
        if not (entry.row and entry.stat) or self._spec.options.takes_changing_files:
            return arrival
        sources = [self.name, *self._around.config.current.editors]
        rounds = loops.rounds_by_rewriting(db, sources, entry.path, entry.stat.ctime)
        return arrival.replace(file=arrival.file.replace(rounds=max(rounds, arrival.file.rounds)))

    def _note_arrivals(self, db: Db, entries: list[Entry]) -> None:
        table = self._around.config.current.monitors.get(self.name)
        if table and table.expect:
            deadlines.add_arrivals(db, self.name, time.time(), (entry.name for entry in entries if entry.stat))

    def _watch_for_loops(self, files: list[RunFile]) -> None:
        for file in filter(self._recent.looks_like_a_loop, files):
            notice = f"its job seems to trigger it again and again, in a loop, by writing {show(file.path)}"
            if self._loop is None or time.monotonic() > self._loop[1]:
                log.warning("%s: %s; write elsewhere, add that to ignore, or set edits_file", self.name, notice)
            self._loop = (notice, time.monotonic() + _LOOP_SHOWN_FOR)

    def take_news(self) -> bool:
        had_news, self._has_news = self._has_news, False
        return had_news or not self.is_ready

    def report(self) -> Report:
        notice = self._loop[0] if self._loop and time.monotonic() < self._loop[1] else None
        return msgspec.structs.replace(super().report(), loop=notice)

    async def catch_up(self) -> None:
        self._was_asked = False
        await super().catch_up()

    @property
    def has_work_for_a_run(self) -> bool:
        return self._was_asked

    # For its runs

    @property
    def _runs(self) -> MonitorRuns:
        assert self._latest, "no run starts before its source has opened"
        self._for_runs = self._for_runs or MonitorRuns(self._latest)
        return self._for_runs

    @property
    def is_direct(self) -> bool:
        return self._runs.inspector.fs.traits.is_direct

    async def inspector(self) -> Inspector:
        return self._runs.inspector

    async def home(self) -> Home:
        return self._runs.home(self._around.folders, self._around.config.current)

    async def check(self, run: Run, files: list[RunFile]) -> dict[str, Finding]:
        return await self._runs.check(run, files)

    def weigh(self, db: Db, run: Run, finding: Finding) -> Finding:
        return self._runs.weigh(db, run, finding)

    def record_edits(self, db: Db, run: Run, files: list[RunFile], looked: Mapping[str, Observation]) -> None:
        self._runs.record_edits(db, run, files, looked)

    def look_again(self, paths: Iterable[str]) -> None:
        if self._monitor and (paths := list(paths)):
            self._was_asked = True
            self._monitor.look_again(paths)

    def on_status(self, change: StatusChange) -> None:
        now, self._has_news = time.time(), True
        for file in change.files[-_FILES_WATCHED_FOR_LOOPS:]:
            if change.run.status == "running":
                self._recent.began(file, now)
            else:
                self._recent.ended(file.path, now)
        if self._for_runs and change.run.status != "queued":
            self._for_runs.inspector.forget(file.path for file in change.files)


class _Queued(NamedTuple):
    arrivals: list[Arrival]
    looping: list[RunFile]
    vanished: list[StatusChange]
    changes: list[Entry]


def _first_locks(config: Config, monitor: str, chain: str, route: str | None) -> str:
    """A run that stands in line for them from the start is admitted only once. A chain may skip its first step."""
    job = config.job(monitor, route, chain)
    if not (job and job.steps[0].locks) or config.monitors[monitor].batch or not config.is_bare(monitor, route, chain):
        return ""
    return lock_key(job.steps[0].locks)


def _write_all(lines: str) -> None:
    """Or raise. Unbuffered, as with PYTHONUNBUFFERED, `sys.stdout` drops what a short write leaves over."""
    try:
        descriptor = sys.stdout.fileno()
    except (AttributeError, io.UnsupportedOperation):  # An application has put an object of its own there.
        print(lines, end="", flush=True)
        return
    sys.stdout.flush()
    with open(descriptor, "w", closefd=False) as stdout:
        stdout.write(lines)
