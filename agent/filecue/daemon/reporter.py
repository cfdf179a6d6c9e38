"""Telling the world how the monitors are: in the state for `status`, in the log, and through `on_problem`."""

import json
import logging
import time
from collections.abc import Hashable, Mapping

from filecue.detect.monitor import Report
from filecue.detect.settle.entries import Stage
from filecue.detect.settle.pending import is_held
from filecue.model.records import as_json
from filecue.model.text import show
from filecue.runs import queue
from filecue.runs.journal import problem_params
from filecue.runs.site import Site
from filecue.sources.base import Feed
from filecue.store import controls
from filecue.store.database import Db

log = logging.getLogger("filecue")

LONG_HOLD = 3600.0
_Problem = tuple[str, str]  # kind and path


class Reporter:
    def __init__(self, site: Site, feeds: Mapping[str, Feed]) -> None:
        self._site, self._feeds = site, feeds
        self.reports: dict[str, Report] = {}
        self._activity: dict[str, Hashable] = {}
        self._scans: dict[str, float | None] = {}
        self._alarmed: dict[str, set[_Problem]] = {}

    async def load(self) -> None:
        """Call at the start, and after the set of feeds has changed."""
        await self._site.db.write(controls.forget_sources_but, set(self._feeds))
        self.reports = {name: report for name, report in self.reports.items() if name in self._feeds}
        self._activity, self._scans, self._alarmed = {}, {}, {}
        for source, kind, path in await self._site.db.read(controls.problems):
            self._alarmed.setdefault(source, set()).add((kind, path))

    async def publish(self) -> None:
        changed, scans = [], []
        for name, feed in list(self._feeds.items()):
            activity, scan = feed.activity(), feed.last_good_scan()
            if activity != self._activity.get(name):
                self._activity[name] = activity
                before, report = self.reports.get(name), feed.report()
                if report != before:
                    self.reports[name] = report
                    changed.append((name, json.dumps(as_json(report))))
                    _log_changes(name, before or Report(), report)
                await self._raise_alarms(feed, report)
            if scan and scan != self._scans.get(name):
                self._scans[name] = scan
                scans.append((scan, name))
        if changed or scans:
            await self._site.db.write_unsynced(lambda db: controls.save_reports(db, changed, scans))

    async def _raise_alarms(self, feed: Feed, report: Report) -> None:
        site, name = self._site, feed.name
        problems: dict[_Problem, str] = {("unavailable", str(held.path)): held.reason for held in report.unavailable}
        if report.failure:
            problems["unavailable", ""] = report.failure
        alarmed = self._alarmed.get(name, set())
        long_ago = time.monotonic() - LONG_HOLD
        for entry in feed.monitor.pending.entries.values() if feed.monitor and report.held_count else ():
            is_old = entry.first_seen <= long_ago and (
                entry.stage is Stage.HELD or entry.quiet_since > entry.first_seen
            )
            if is_held(entry) and (is_old or ("held", entry.path) in alarmed):  # A restart does not end a hold.
                problems["held", entry.path] = entry.reason
        new = {problem: detail for problem, detail in problems.items() if problem not in alarmed}
        over = alarmed - problems.keys() if feed.is_ready else set()
        if new or over:
            chain = site.config.settings.on_problem
            await site.db.write(_record, name, new, over, chain)
            self._alarmed[name] = (alarmed | new.keys()) - over
            for (kind, path), detail in new.items():
                if kind == "held":
                    log.warning("%s: %s has been held for an hour: %s", name, show(path), detail)
            if new and chain:
                site.on_queued("", chain, 0)


def _record(db: Db, source: str, new: dict[_Problem, str], over: set[_Problem], chain: str | None) -> None:
    for kind, path in over:
        controls.drop_problem(db, source, kind, path)
    for (kind, path), detail in new.items():
        controls.add_problem(db, source, kind, path)
        if chain:
            queue.start_chain(db, chain, "problem", problem_params(kind, source, path, detail), time.time())


def _log_changes(name: str, before: Report, now: Report) -> None:
    lost, was_lost = ({held.path: held.reason for held in report.unavailable} for report in (now, before))
    for path in lost.keys() - was_lost.keys():
        log.warning("%s: %s is unavailable: %s", name, show(path), lost[path])
    for path in was_lost.keys() - lost.keys() if not now.failure else ():
        log.info("%s: %s is back", name, show(path))
    is_usual_start = before.mode == "starting" and now.mode == "events"
    if now.mode != before.mode and now.mode.endswith(("events", "polling")) and not is_usual_start:
        log.info("%s: detecting by %s%s", name, now.mode, f", because {now.why}" if now.why else "")
