"""How the agent, its monitors and named watches are doing. The fields are those of `status --json`."""

import math
import time
from datetime import datetime
from typing import Literal

import msgspec

from filecue.config.config import Config
from filecue.model.holds import HoldKind
from filecue.model.reports import HeldFile, Report
from filecue.ops import passed_over, problems
from filecue.ops.problems import Problem
from filecue.ops.views import moment
from filecue.ops.watches import NamedWatch
from filecue.store import controls, history, runs
from filecue.store.database import Db


class QueueStatus(msgspec.Struct, frozen=True, kw_only=True):
    queued: int
    running: int
    failed_today: int
    oldest_queued: datetime | None
    waiting: str | None


class MonitorStatus(Report, frozen=True, kw_only=True):
    name: str
    last_good_scan: datetime | None
    too_small: int
    no_route: int
    paused: bool
    paused_until: datetime | None
    missing: str | None  # What its last deadline still lacks,
    overdue: str | None  # and what is still not done after `done_by`.
    queued: int
    running: int
    failed_today: int
    oldest_queued: datetime | None
    waiting: str | None


class WatchStatus(Report, frozen=True, kw_only=True):
    """A named watch or wait. If it is not active, the report is the last that it gave."""

    name: str
    patterns: list[str]
    active: bool
    too_small: int
    last_good_scan: datetime | None
    reset: bool  # It starts afresh when it is next started.


class ScheduleStatus(msgspec.Struct, frozen=True):
    chain: str
    next: datetime | None
    paused: bool
    paused_until: datetime | None


class AgentStatus(msgspec.Struct, frozen=True):
    """With no agent running, the monitors' part is what the last one saw."""

    running: bool
    state: str
    monitors: list[MonitorStatus]
    submitted: QueueStatus  # The runs that have no monitor.
    skipping: dict[str, Literal["all but critical", "optional"]]
    skipping_until: dict[str, datetime]
    schedules: list[ScheduleStatus]
    watches: list[WatchStatus]
    problems: list[Problem]


def read(db: Db, config: Config, state: str, named: list[NamedWatch], *, is_up: bool, is_wanted: bool) -> AgentStatus:
    """An agent `is_wanted` unless the state is only that of watches."""
    reports, depths, paused = controls.reports(db), history.depths(db), controls.paused(db)
    failures, capped = history.failures(db, (now := time.time()) - 86400), _at_max_runs(db, config)
    found = [problems.STOPPED] if is_wanted and not is_up else []
    found += [Problem("configuration", None, config.unread)] if config.unread else []

    def queue(name: str) -> QueueStatus:
        queued, running, oldest, waiting = depths.get(name, history.Depth())
        return QueueStatus(
            queued=queued,
            running=running,
            failed_today=failures.get(name, 0),
            oldest_queued=_moment(oldest),
            waiting=waiting or capped.get(name),
        )

    monitors = []
    names = dict.fromkeys((*config.sources, *(reports if config.unread else ())))
    for name in [*names, *sorted(depths.keys() - names.keys() - {""})]:
        scan, stored = reports.get(name, (None, ""))
        report = Report.loads(stored) if stored else Report("starting" if is_up else "not started")
        if name not in names:
            report = Report("not configured", "its runs wait until it is configured again, or are cancelled")
        fields = msgspec.structs.asdict(report) | msgspec.structs.asdict(queue(name))
        fields |= passed_over.count(db, "agent", name, config)._asdict()
        expects = name in config.monitors and config.monitors[name].expect
        found += (amiss := [*problems.of_deadlines(db, config, name, now)] if expects else [])
        fields |= {"missing": None, "overdue": None} | {one.problem: one.detail for one in amiss}
        fields |= {"paused": name in paused, "paused_until": _moment(paused.get(name))}
        monitors.append(MonitorStatus(**fields, name=name, last_good_scan=_moment(scan)))
    skips, watches = controls.skips(db).items(), [_of_watch(db, watch) for watch in named]
    reporting: list[MonitorStatus | WatchStatus] = [*monitors, *(watch for watch in watches if watch.active)]
    for one in reporting:
        found += problems.of_report(one.name, one)
    return AgentStatus(
        is_up,
        state,
        monitors,
        queue(""),
        {chain: "all but critical" if skip.only_critical else "optional" for chain, skip in skips},
        {chain: moment(skip.until) for chain, skip in skips if skip.until},
        [
            ScheduleStatus(chain, _moment(times.after(now)), chain in paused, _moment(paused.get(chain)))
            for chain, times in config.schedules.items()
        ],
        watches,
        [*found, *problems.on_record(db, {one.name: one for one in monitors}, now - config.settings.held_alarm)],
    )


def _moment(seconds: float | None) -> datetime | None:
    return moment(seconds) if seconds and seconds < math.inf else None


def _of_watch(db: Db, watch: NamedWatch) -> WatchStatus:
    def with_its_retry(held: HeldFile) -> HeldFile:
        retry = watch.retry_of(str(held.path)) if held.kind is HoldKind.CONSUMER else None
        return msgspec.structs.replace(held, reason=retry or held.reason)

    scan, report = watch.record.last_good_scan, watch.record.report
    return WatchStatus(
        **msgspec.structs.asdict(msgspec.structs.replace(report, held=[*map(with_its_retry, report.held)])),
        name=watch.spec.snapshot_name(),
        patterns=[str(pattern) for pattern in watch.spec.criteria().patterns],
        active=watch.is_active,
        too_small=passed_over.count(db, "wait", watch.spec.snapshot_name()).too_small,
        last_good_scan=_moment(scan),
        reset=watch.is_reset,
    )


def _at_max_runs(db: Db, config: Config) -> dict[str, str]:
    """The reason, for each source that has runs queued behind a chain's `max_runs`."""
    limits = {name: chain.max_runs for name, chain in config.chains.items() if chain.max_runs}
    return {
        source: f"for its turn in the chain {chain}, which has max_runs = {limits[chain]}"
        for source, chain, _ in runs.lanes(db, only_unbegun=True)
        if chain in limits and len(runs.under_way(db, chain)) >= limits[chain]
    }
