"""A monitor in the agent: it acknowledges a change in the transaction that queues its run."""

import io
import json
import math
import sys
import time
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import anyio
import msgspec

from filecue.config.config import Config
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry, with_others
from filecue.detect.settle.inspector import Inspector
from filecue.detect.spec import Spec, spec_for
from filecue.model.deadlines import ReadyFile
from filecue.model.holds import HoldKind
from filecue.model.records import as_json
from filecue.model.reports import Report
from filecue.model.runs import Run, RunFile, is_a_set
from filecue.model.text import show
from filecue.runs import queue
from filecue.runs.observer import StatusChange
from filecue.runs.rules.versions import Finding
from filecue.runs.source import Home
from filecue.runtime.tasks import Chore
from filecue.sources import loops, verdicts
from filecue.sources.base import SupervisedSource, Surroundings, log
from filecue.sources.intake import needs_intake
from filecue.sources.line import Line
from filecue.sources.monitor_runs import MonitorRuns
from filecue.sources.queueing import Queued, Queueing, in_order
from filecue.store.database import Db
from filecue_backends.filesystem import Observation

_PER_COMMIT = 2000
_LOOP_SHOWN_FOR = 3600.0
_FILES_WATCHED_FOR_LOOPS = 8  # Of each run and each commit.


class _Identity(NamedTuple):
    spec: Spec
    order: str | None
    sequence: str | None


class MonitorSource(SupervisedSource):
    """No change leaves the snapshot behind without its run being queued, or its line being printed whole."""

    def __init__(self, around: Surroundings, name: str) -> None:
        super().__init__(around, name)
        assert isinstance(self.identity, _Identity)
        self._spec = self.identity.spec
        self._line: Line | None = None
        self._taking_turns: anyio.Lock | None = None  # The line moves between two batches, and never during one.
        self._latest: Monitor | None = None  # Runs go on using it after it has stopped.
        self._for_runs: MonitorRuns | None = None
        self._taking: Chore | None = None
        self._recent = loops.RecentRuns()
        self._loop: tuple[str, float] | None = None
        self._was_asked = self._is_mid_line = self._has_scanned = False
        self._has_news = True
        self._may_decline = False

    @classmethod
    def identity_in(cls, config: Config, name: str) -> Hashable:
        table = config.monitors[name]
        return _Identity(spec_for(config, name), table.order, table.sequence)

    async def serve(self) -> None:
        engine, since = self._around.engine, self._around.wanted_since.get(self.name)
        table = self._around.config.current.monitors.get(self.name)
        bounded = not self._spec.options.is_ordered  # Any file of a backlog may be the first in an order.
        self._monitor = await Monitor.start(engine, self._spec, self._crew, bounded=bounded, wanted_since=since)
        self._latest = self._monitor
        if table and table.is_ordered:
            self._line, self._taking_turns = Line(self._around, self.name, table, self._monitor), anyio.Lock()
            await self._line.open()
        self._around.wanted_since.pop(self.name, None)
        self._for_runs, self._has_scanned = None, False
        self._taking = Chore(self._crew, self._take)
        self._monitor.progress.listener = self._on_progress
        self._opened()
        if self._line:  # The monitor has been at work meanwhile.
            self._on_progress()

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
        if self._taking and (self._may_take(monitor) or (self._line and self._line.may_move)):
            self._taking.wake()

    async def _take(self) -> float:
        while (monitor := self._monitor) and self._may_take(monitor):
            table = self._around.config.current.monitors[self.name]
            if not table.actions():
                await self._print(monitor, await monitor.take(_PER_COMMIT))
            elif self._taking_turns:
                await monitor.pending.all_hints_served()  # A sequence starts at the lowest of them all.
                async with self._taking_turns:
                    entries = in_order(table, monitor.take_unconfirmed(len(monitor.pending.ready)))
                    for start in range(0, len(entries), _PER_COMMIT):
                        await self._queue(monitor, entries[start : start + _PER_COMMIT])
            else:
                await self._queue(monitor, in_order(table, monitor.take_unconfirmed(_PER_COMMIT)))
        await self.pass_the_turn()
        return math.inf

    async def pass_the_turn(self) -> None:
        if self._line and self._taking_turns and self.is_open:
            async with self._taking_turns:
                await self._line.move()

    @property
    def _takes_none(self) -> bool:
        """A pause holds runs, so only a monitor that prints has to leave its changes."""
        table = self._around.config.current.monitors.get(self.name)
        return table is None or (self.is_paused and not table.actions())

    def _may_take(self, monitor: Monitor) -> bool:
        is_too_early = self._line is not None and not monitor.has_scanned
        return monitor.has_ready and self._takes_more and not (is_too_early or self._takes_none)

    async def _print(self, monitor: Monitor, entries: list[Entry]) -> None:
        reported = [one for entry in entries for one in entry.reported()]
        lines = "".join(json.dumps({"monitor": self.name, **as_json(entry.change())}) + "\n" for entry in reported)
        # The rest of a line that was cut off must not swallow the first one now.
        lines, self._is_mid_line = "\n" * self._is_mid_line + lines, True
        await self._around.engine.threads.submit(lambda: _write_all(lines), lasting=True)
        self._is_mid_line = False
        await monitor.acknowledge(entries, self._note_arrivals)
        self._around.counters.count_changes(self.name, (entry.event for entry in reported))

    async def _queue(self, monitor: Monitor, entries: list[Entry]) -> None:
        config, run_queue, line = self._around.config.current, self._around.queue, self._line
        if self.name not in config.monitors:  # A reload is about to stop it.
            return
        self._may_decline |= needs_intake(config.monitors[self.name])
        lowest = line.lowest_number() if line else None
        queueing = Queueing(config, self.name, monitor, entries, self._recent.rounds_by_deriving, lowest)
        for entry in entries if len(queueing.offered) < len(entries) else ():
            if entry not in queueing.offered:
                log.warning("%s: no route matches %s", self.name, show(entry.path))
        if config.monitors[self.name].duplicates:
            await queueing.check_originals(self._runs.inspector)
        members = {entry: with_others([entry]) for entry in queueing.numbers}

        def enqueue(db: Db, current: list[Entry]) -> Queued:
            queued = queueing.store(db, current)
            self._note_arrivals(db, queued.changes)
            return queued

        # A run's start is synced, and this with it. If a power cut comes before that, the changes are found again.
        queued = await monitor.acknowledge(entries, enqueue, synced=False, declined=lambda queued: queued.declined)
        due = queue.queue_time() if config.monitors[self.name].batch else 0
        for chain, locks in {(arrival.chain, arrival.locks) for arrival in queued.arrivals}:
            run_queue.queued(self.name, chain, due, locks)
            if locks:  # A duplicate waits for none.
                run_queue.queued(self.name, chain)
        for change in queued.ended:
            run_queue.announce(change.run, change.files)
        if line:
            for entry in queued.declined.keys() & members.keys():
                line.note_out_of_turn(members[entry], queueing.numbers[entry])
            line.reached(queued.position)
            line.stir()
        self._around.counters.count_changes(self.name, (entry.event for entry in queued.changes))
        monitor.look_again(file.path for file in queued.looping)
        for file in queued.looping:
            log.error(
                "%s: holds %s, which its job has written %d times in a row", self.name, show(file.path), file.rounds
            )
        if not self._spec.options.takes_changing_files:
            self._watch_for_loops([arrival.file for arrival in queued.arrivals[-_FILES_WATCHED_FOR_LOOPS:]])

    def _note_arrivals(self, db: Db, entries: list[Entry]) -> None:
        config = self._around.config.current
        if (table := config.monitors.get(self.name)) and table.expect:
            now, deliveries = time.time(), (entry.reported() for entry in entries if entry.stat)
            files = [ReadyFile.of({one.path: one.stat for one in members}, now) for members in deliveries]
            verdicts.note_arrivals(db, config, self.name, files)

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
        return self._runs.inspector.fs.traits.is_direct and not self._spec.options.urls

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
        if (self._may_decline or self._line) and change.run.status != "running" and (monitor := self._monitor):
            self._follow_up(monitor, change)

    def _follow_up(self, monitor: Monitor, change: StatusChange) -> None:
        """What a run's new status means for the files that are held."""
        run, paths = change.run, [file.path for file in change.files]
        if run.status == "superseded" and is_a_set(change.files):
            self.look_again(paths)
        declined = [entry for entry in map(monitor.pending.entries.get, paths) if entry and _is_declined(entry)]
        if declined:
            self._was_asked = True
            monitor.pending.wake(declined)
        self.on_orders()

    def on_orders(self) -> None:
        if self._line and self._taking and self.is_open:
            self._line.stir()
            self._taking.wake()


def _is_declined(entry: Entry) -> bool:
    return entry.hold is not None and entry.hold.kind in (HoldKind.CONSUMER, HoldKind.SEQUENCE)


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
