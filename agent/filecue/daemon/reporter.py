"""Telling the world how the monitors are: in the state for `status`, in the log, and through `on_problem`."""

import logging
import time
from collections.abc import Hashable, Iterable, Mapping

from filecue.model.reports import Report
from filecue.model.text import duration, show
from filecue.runs import problems
from filecue.sources.base import SupervisedSource, Surroundings
from filecue.store import controls, runs
from filecue.store.database import Db

log = logging.getLogger("filecue")

_QUIET_ONES_AT_ONCE = 200
_Problem = tuple[str, str]  # kind and path


class Reporter:
    """A lasting problem is on record from the commit that starts its alarm until it is over, so it has one alarm."""

    def __init__(self, around: Surroundings, sources: Mapping[str, SupervisedSource]) -> None:
        self._around, self._db, self._sources = around, around.engine.db, sources
        self.reports: dict[str, Report] = {}
        self._activity: dict[str, Hashable] = {}
        self._scans: dict[str, float | None] = {}
        self._alarmed: dict[str, set[_Problem]] = {}
        self._turn, self._stuck_period = 0, 0.0

    async def load(self) -> None:
        """Call at the start, and after the set of sources has changed."""
        await self._db.write(controls.forget_sources_but, {*self._sources, problems.OF_THE_QUEUE})
        self.reports = {name: report for name, report in self.reports.items() if name in self._sources}
        self._activity, self._scans, self._alarmed = {}, {}, {}
        for source, kind, path, _ in await self._db.read(controls.problems):
            self._alarmed.setdefault(source, set()).add((kind, path))

    async def publish(self) -> None:
        await self._publish(list(self._sources.values()))

    async def publish_news(self) -> None:
        """Of the sources that have news, and of a few others in turn. So many quiet ones cost no more than a few."""
        sources = list(self._sources.values())
        first = self._turn if self._turn < len(sources) else 0
        self._turn = first + _QUIET_ONES_AT_ONCE
        await self._publish([*(source for source in sources if source.take_news()), *sources[first : self._turn]])

    async def look_for_stuck_runs(self) -> None:
        """Now and then, however often it is called. A monitor has one alarm for all of its own."""
        settings = self._around.config.current.settings
        if (period := time.monotonic() // min(settings.held_alarm / 4, 60)) == self._stuck_period:
            return
        self._stuck_period = period
        if await self._db.read(problems.stuck_have_changed, time.time() - settings.held_alarm):
            await self._db.write(problems.record_stuck, time.time() - settings.held_alarm, settings.on_problem)
            self._around.queue.problem_raised()

    async def publish_one(self, name: str) -> None:
        """Call after that source alone has been added or removed."""
        if source := self._sources.get(name):
            await self._publish([source])
            return
        for known in (self.reports, self._activity, self._scans, self._alarmed):
            known.pop(name, None)
        await self._db.write(controls.forget_source, name)

    async def _publish(self, sources: Iterable[SupervisedSource]) -> None:
        changed, scans = [], []
        # A hold can become too long while nothing else happens.
        period = time.monotonic() // (self._around.config.current.settings.held_alarm / 4)
        for source in sources:
            name = source.name
            activity, scan = (source.activity(), period), source.last_good_scan()
            if activity != self._activity.get(name):
                self._activity[name] = activity
                before, report = self.reports.get(name), source.report()
                if report != before:
                    self.reports[name] = report
                    changed.append((name, report.dumps()))
                    _log_changes(name, before or Report(), report)
                await self._raise_alarms(source, report)
            if scan and scan != self._scans.get(name):
                self._scans[name] = scan
                scans.append((scan, name))
        if changed or scans:
            await self._db.write_unsynced(lambda db: controls.save_reports(db, changed, scans))

    async def _raise_alarms(self, source: SupervisedSource, report: Report) -> None:
        name = source.name
        present: dict[_Problem, str] = {("unavailable", str(held.path)): held.reason for held in report.unavailable}
        if report.failure:
            present["unavailable", ""] = report.failure
        alarmed = self._alarmed.get(name, set())
        settings = self._around.config.current.settings
        long_ago = time.monotonic() - settings.held_alarm
        known = [path for kind, path in alarmed if kind == "held"]  # A restart does not end a hold.
        for path, hold in source.long_held(long_ago, known) if report.held_count else ():
            present["held", path] = hold.detail
        for path, hold in source.overdue_sets({path for kind, path in alarmed if kind == "incomplete"}):
            present["incomplete", path] = hold.detail
        new = {problem: detail for problem, detail in present.items() if problem not in alarmed}
        over = alarmed - present.keys() if source.is_ready else set()
        if new or over:
            await self._db.write(_record, name, new, over, settings.on_problem)
            self._alarmed[name] = (alarmed | new.keys()) - over
            for (kind, path), detail in new.items():
                if kind == "held":
                    log.warning(
                        "%s: %s has been held for %s: %s", name, show(path), duration(settings.held_alarm), detail
                    )
                elif kind == "incomplete":
                    log.warning("%s: the set of %s is overdue: %s", name, show(path), detail)
            self._around.queue.problem_raised()


def _record(db: Db, source: str, new: dict[_Problem, str], over: set[_Problem], chain: str | None) -> None:
    for kind, path in over:
        controls.drop_problem(db, source, kind, path)
    for (kind, path), detail in new.items():
        controls.add_problem(db, source, kind, path, detail)
        if chain:
            runs.start_chain(db, chain, "problem", problems.params(kind, source, path, detail), time.time())


def _log_changes(name: str, before: Report, now: Report) -> None:
    lost, was_lost = ({held.path: held.reason for held in report.unavailable} for report in (now, before))
    for path in lost.keys() - was_lost.keys():
        log.warning("%s: %s is unavailable: %s", name, show(path), lost[path])
    for path in was_lost.keys() - lost.keys() if not now.failure else ():
        log.info("%s: %s is back", name, show(path))
    is_usual_start = before.mode == "starting" and now.mode == "events"
    if now.mode != before.mode and now.mode in ("events", "polling", "events and polling") and not is_usual_start:
        log.info("%s: detecting by %s%s", name, now.mode, f", because {now.why}" if now.why else "")
