"""What needs a person. The fields are those of `status --problems --json`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from filecue.config.config import Config
from filecue.model.records import as_path
from filecue.model.reports import Report
from filecue.model.text import count, show
from filecue.runs.problems import why_stuck
from filecue.runs.rules.deadlines import Deadlines
from filecue.sources import verdicts
from filecue.store import controls, history, outbox, run_files
from filecue.store.database import Db

Kind = Literal[
    "stopped",
    "configuration",
    "missing",
    "overdue",
    "failed",
    "unavailable",
    "held",
    "incomplete",
    "loop",
    "stuck",
    "unconfigured",
    "unsent",
]


class Problem(msgspec.Struct, frozen=True):
    problem: Kind
    monitor: str | None
    detail: str
    path: Path | None = None
    run: str | None = None


STOPPED = Problem("stopped", None, "the agent is not running")


def of_deadlines(db: Db, config: Config, name: str, now: float) -> Iterator[Problem]:
    rule = Deadlines.of(config, name)
    missing, overdue = verdicts.standing(db, rule, now)
    if missing:
        yield Problem(
            "missing",
            name,
            f"due by {rule.times.shown(missing.deadline)}: {verdicts.lack(db, rule, missing)}",
        )
    if overdue:
        verdict, (why, path, run) = overdue
        detail = f"not done by {rule.times.shown(verdict.done_by or now)}: {why}"
        yield Problem("overdue", name, detail, as_path(path) if path else None, run.id if run else None)


def of_report(name: str, report: Report) -> Iterator[Problem]:
    if report.failure:
        yield Problem("unavailable", name, f"it has failed: {report.failure}")
    for folder in report.unavailable:
        yield Problem("unavailable", name, f"{show(folder.path)} is unavailable: {folder.reason}", folder.path)
    if report.loop:
        yield Problem("loop", name, report.loop)
    if report.mode == "not configured":
        yield Problem("unconfigured", name, report.why)


def on_record(db: Db, reports: Mapping[str, Report], long_ago: float) -> Iterator[Problem]:
    """Runs that have failed or are stuck, by monitor; long holds; and messages that cannot be sent."""
    for number, run in history.unmended(db):
        paths = [file.path for file in run_files.of_run(db, run.seq)[:1]]
        which = f"{number:,} runs have failed, the latest being {run.id}" if number > 1 else f"run {run.id} has failed"
        detail = ": ".join(filter(None, (which, *map(show, paths or [run.chain]), run.cursor.error)))
        yield Problem("failed", run.source or None, detail, as_path(paths[0]) if paths else None, run.id)
    for number, run in history.stuck(db, long_ago):
        yield Problem("stuck", run.source or None, why_stuck(number, run), None, run.id)
    now_held = {(name, str(held.path)): held.reason for name, report in reports.items() for held in report.held}
    for name, kind, path, then in controls.problems(db):
        if kind in ("held", "incomplete") and name in reports:
            detail = f"{show(path)} is still held: {now_held.get((name, path), then)}"
            yield Problem("held" if kind == "held" else "incomplete", name, detail, as_path(path))
    for notifier, (number, error) in outbox.stuck(db).items():
        yield Problem("unsent", None, f"{count(number, 'message')} cannot be sent to {notifier}: {error}")
