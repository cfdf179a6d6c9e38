"""Holding what has come, and what has been done with it, against deadlines. All of it runs inside a transaction.

A deadline gets its verdict on record once it has passed. Whoever asks sooner, as with no agent up, works it out here.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from filecue.config.config import Config
from filecue.model.deadlines import ReadyFile, Verdict
from filecue.model.reports import Report
from filecue.model.runs import Run
from filecue.model.text import show
from filecue.runs.rules.deadlines import Deadlines
from filecue.store import controls, run_files, runs
from filecue.store import deadlines as stored
from filecue.store.database import Db
from filecue.store.marks import DEADLINES

_REACHED_BY_LATE_FILES = 64  # Deadlines.


def note_arrivals(db: Db, config: Config, monitor: str, files: list[ReadyFile]) -> None:
    """Call once their runs are queued. They have become ready at one time."""
    if not (table := config.monitors[monitor]).expect:
        return
    rule = Deadlines.of(config, monitor)
    queued = run_files.queued_for_each(db, monitor, [file.path for file in files]) if table.actions() else {}
    # One that has a job and no run is a duplicate, and so not the file that was due.
    files = [f for f in files if f.path in queued or not (table.actions() and config.route_for(monitor, f.names[0]))]
    if not files:
        return
    stored.add(db, unjudged(db, rule, math.nextafter(files[0].ready, 0)))  # On the dot is in time.
    passed, touched = stored.latest(db, monitor, _REACHED_BY_LATE_FILES), {}
    for at, file in enumerate(files):
        if (missed := rule.late_for(file, passed)) and not missed.is_met:
            touched[missed.deadline] = missed if passed else missed.replace(done_by=None)
        run = queued[file.path][0] if file.path in queued else None
        files[at] = file.replace(run=run, late_for=missed and missed.deadline)
    stored.add_arrivals(db, monitor, files)
    stored.save(db, [rule.counted(verdict, stored.arrivals(db, verdict)) for verdict in touched.values()])


def weigh(db: Db, rule: Deadlines, deadlines: Iterable[float], last_arrival: float | None) -> list[Verdict]:
    """For deadlines that follow each other."""
    return [
        rule.counted(one, stored.arrivals(db, one)) if last_arrival and last_arrival > one.since else one
        for one in rule.blanks(deadlines)
    ]


def unjudged(db: Db, rule: Deadlines, now: float) -> list[Verdict]:
    """For the deadlines that have passed since the agent last looked."""
    passed = rule.times.passed(DEADLINES.of(db, [rule.monitor]).get(rule.monitor, now), now)
    return weigh(db, rule, passed, math.inf)


def run_of(db: Db, rule: Deadlines, verdict: Verdict, file: ReadyFile | Verdict) -> Run | None:
    """The first run of that file which has succeeded, or else the latest. A resend or a replay has its own."""
    if not (file.path and file.run and file.ready):
        return None
    latest, until = None, rule.runs_until(verdict)
    for run in run_files.runs_from(db, rule.monitor, file.path, file.run):
        if run.seq > file.run and run.created > until:
            break
        # An earlier run that had yet to begin may have taken this version, and then its own run was dropped.
        if run.status != "duplicate" and (run.seq >= file.run or (run.finished or math.inf) >= file.ready):
            latest = run
            if run.status == "succeeded":
                break
    return latest


class Undone(NamedTuple):
    why: str
    path: str = ""
    run: Run | None = None


def undone(db: Db, rule: Deadlines, verdict: Verdict, by: float) -> Undone | None:
    """None if as many of its files as it wants had succeeded by then, and no other was under way or had failed."""
    newest = {file.path: file for file in stored.arrivals(db, verdict) if rule.is_named(verdict, file.names)}
    succeeded, given_up = 0, None
    for path, file in newest.items():
        run = run_of(db, rule, verdict, file)
        # One that has left the history has ended long ago, and had its own alarm if it failed.
        is_forgotten = run is None and file.run and runs.get(db, file.run) is None
        if is_forgotten or (run and run.status == "succeeded" and (run.finished or 0) <= by):
            succeeded += 1
        elif run and run.status in ("queued", "running", "failed", "succeeded"):
            return Undone(_how_far(db, run, path), path, run)
        else:
            given_up = Undone(_how_far(db, run, path) if run else f"{show(path)} has no run", path, run)
    if succeeded >= verdict.wanted:
        return None
    return given_up or Undone(lack(db, rule, verdict.replace(files=len(newest))))


def lack(db: Db, rule: Deadlines, verdict: Verdict) -> str:
    what = "" if verdict.expected == "*" else f" {show(verdict.expected)}"
    few = f"only {verdict.files:,} of {verdict.wanted:,} files{what} are" if verdict.files else f"no file{what} is"
    return f"{few} ready{what_is_held(db, rule, verdict)}"


def what_is_held(db: Db, rule: Deadlines, verdict: Verdict) -> str:
    """The end of a sentence, so that nobody rings the sender for a file that has come."""
    report = controls.report(db, rule.monitor, with_held=True)
    held = (one for one in (Report.loads(report).held if report else ()) if rule.is_named(verdict, [one.path.name]))
    return next((f"; {show(one.path)} is held: {one.reason}" for one in held), "")


def _how_far(db: Db, run: Run, path: str) -> str:
    is_paused = run.status == "queued" and run.source in controls.paused(db)
    why = "its monitor is paused" if is_paused else run.waiting or run.cursor.error
    status = {"succeeded": "succeeded only later", "failed": "has failed"}.get(run.status, f"is {run.status}")
    return f"run {run.id} of {show(path)} {status}" + (f": {why}" if why else "")


class Standing(NamedTuple):
    """What is amiss now. Each lasts until it is made good, or until the next such time has passed."""

    missing: Verdict | None
    overdue: tuple[Verdict, Undone] | None


def standing(db: Db, rule: Deadlines, now: float) -> Standing:
    fresh = unjudged(db, rule, now)
    missing = next((one for one in fresh[-1:] or stored.latest(db, rule.monitor, 1) if not one.is_met), None)
    if not rule.expect.done_by:
        return Standing(missing, None)
    to_be_done = [one for one in fresh if (one.done_by or 0) <= now]
    for one in to_be_done[-1:] or stored.latest_to_be_done(db, rule.monitor, now):
        if one.is_overdue in (None, True) and (left := undone(db, rule, one, now)):
            return Standing(missing, (one, left))
    return Standing(missing, None)
