"""Taking a run out of the queue: it starts, waits on, or ends, by what the look at its files has found.

This is the one place where a run loses a file or ends for a file's sake. A runner that finds anything amiss between two
steps puts its run back, so that it comes here. All of it runs inside one transaction.
"""

import time
from collections.abc import Mapping

from filecue.model.runs import Run, RunFile, is_a_set
from filecue.model.text import show
from filecue.runs import lifecycle, problems, queue, turns
from filecue.runs.context import new_record
from filecue.runs.rules import versions
from filecue.runs.rules.cursor import count_attempt, postponement
from filecue.runs.rules.versions import Decision, Finding
from filecue.runs.source import Source
from filecue.store import history, lines, run_files, runs
from filecue.store.database import Db
from filecue_backends.value import Value


class Look(Value, frozen=True):
    source: Source
    findings: Mapping[str, Finding]


class Request(Value, frozen=True):
    seq: int
    look: Look | None
    max_runs: int | None
    on_problem: str | None
    sure_step: str | None  # An attempt at this step begins in the same commit, which saves a trip to the disk.
    needs_a_turn: bool = False


class Admission(Value, frozen=True):
    """`run.status` says what became of it."""

    run: Run
    files: list[RunFile]
    doubted: list[str] = []  # The source should look at these again.
    left: list[str] = []  # One sentence for each file that has left a batch which goes on.


def admit(db: Db, requests: list[Request]) -> list[Admission | None]:
    """For each, None if it may not start now, and was left as it was."""
    free = {run.seq: run for run in runs.those_free(db, [request.seq for request in requests])}
    files = run_files.of_runs(db, list(free))
    paths = [file.path for its in files.values() for file in its]
    if len(requests) > 1 and (len(set(paths)) < len(paths) or any(request.max_runs for request in requests)):
        # What becomes of one may depend on those before it.
        return [admit(db, [request])[0] for request in requests]
    admissions = [_decide(db, free[one.seq], files[one.seq], one) if one.seq in free else None for one in requests]
    started, attempts = [], []
    for request, admission in zip(requests, admissions, strict=True):
        if admission and (run := admission.run).status == "running":
            started.append(run)
            if step := request.sure_step:
                made = 0 if run.cursor.step is None else history.last_attempt_number(db, run.seq, step)
                count_attempt(run.cursor, step, made, binds=True)
                attempts.append(history.Record(run.seq, new_record(run)))
    if started:
        run_files.activate(db, [run.seq for run in started])
        history.save_attempts(db, *attempts)
        runs.save(db, *started)
    return admissions


def _decide(db: Db, run: Run, files: list[RunFile], request: Request) -> Admission | None:
    """A run that it starts has yet to be saved."""
    look, max_runs, on_problem = request.look, request.max_runs, request.on_problem
    if run.cancel and run.cursor.phase == "steps":
        return Admission(run, list(queue.end(db, run, "cancelled", on_problem).files))
    if request.needs_a_turn and not lines.has_turn(db, run.seq):
        turns.stand_in_line(db, run, files[0].path, None)
        return Admission(run, files)
    if max_runs is not None and run.started is None and len(runs.under_way(db, run.chain)) >= max_runs:
        return None
    if look:
        return _screen(db, run, files, look, on_problem)
    lifecycle.start(run, time.time())
    return Admission(run, files)


def _screen(db: Db, run: Run, files: list[RunFile], look: Look, on_problem: str | None) -> Admission:
    cursor = run.cursor
    if not cursor.is_bound and run.origin is None and (run.started or cursor.step) and not is_a_set(files):
        files = queue.take_over_twins(db, run, files)
    findings = {
        file.path: look.source.weigh(db, run, versions.bring_up_to_date(file, look.findings.get(file.path)))
        for file in files
    }
    decision = versions.decide(cursor, findings)
    is_plain = lifecycle.is_plain_start(run)
    doubted = [path for path, finding in findings.items() if finding.kind != "go" or not is_plain]
    if decision.outcome in ("vanished", "superseded", "refused"):
        _end(db, run, decision, findings, on_problem)
        if is_a_set(files) and decision.outcome != "refused":  # Its other members have yet to serve a set.
            for finding in findings.values():
                if finding.kind in ("go", "wait"):
                    look.source.weigh(db, run, finding.replace(kind="other", version=finding.checked.version))
            doubted = list(findings)
        return Admission(run, files, doubted)
    left = [_why_superseded(db, run, findings[path]) for path in decision.superseded]
    for path, why in zip(decision.superseded, left, strict=True):
        if lifecycle.is_half_done(cursor):
            problems.raise_for(db, run, "superseded", path, why, on_problem)
    for path in decision.dropped:
        left.append(f"{show(path)} has gone")
        problems.raise_for(db, run, "vanished", path, left[-1], on_problem)
    for path in (*decision.superseded, *decision.dropped):
        run_files.remove(db, run.seq, path)
        del findings[path]
    if decision.outcome == "wait":
        _postpone(run, findings[decision.held[0]])
        runs.save(db, run)
        return Admission(run, [finding.checked for finding in findings.values()], doubted, left)
    if decision.held:
        _leave_behind(db, run, [findings.pop(path) for path in decision.held])
    going = []
    for finding in findings.values():
        going.append(file := finding.checked.at(finding.version) if finding.version else finding.checked)
        if file != finding.checked:
            run_files.update(db, run.seq, file)
    lifecycle.start(run, time.time())
    return Admission(run, going, doubted, left)


def _end(db: Db, run: Run, decision: Decision, findings: Mapping[str, Finding], on_problem: str | None) -> None:
    cursor = run.cursor
    if decision.outcome == "refused":
        hold = findings[decision.held[0]].hold
        queue.end(db, run, "failed", on_problem, hold and hold.detail)
    elif decision.outcome == "superseded":
        queue.end(db, run, "superseded", on_problem, _why_superseded(db, run, findings[decision.superseded[0]]))
    else:
        how = "was cut short" if cursor.interrupted else "failed" if cursor.failures else None
        gone = show(decision.dropped[0]) if len(decision.dropped) < len(findings) else "its file"
        why = (
            f"{cursor.step}: {how}, and {gone} has gone" if how else None if gone == "its file" else f"{gone} has gone"
        )
        queue.end(db, run, "vanished", on_problem, why)


def _why_superseded(db: Db, run: Run, finding: Finding) -> str:
    path = show(finding.checked.path)
    if finding.kind == "taken" and finding.hold:
        return f"{path}: {finding.hold.detail}"
    why = f"another version of {path} has come"
    if finding.hold and finding.hold.forbids_the_path:
        return f"{why}: {finding.hold.detail}"
    attempts = [attempt for attempt in history.attempts(db, run.seq) if attempt.finished]
    if finding.version and attempts:
        changed = finding.version.stat.ctime / 1e9
        if during := next((attempt for attempt in attempts if changed <= (attempt.finished or 0)), None):
            return f"{path} changed during {during.step}; if that step or its hook rewrites it, set edits_file = true"
    return why


def _postpone(run: Run, finding: Finding) -> None:
    reason = finding.hold.detail if finding.hold else "it has changed, and is not ready yet"
    delay = finding.delay or postponement(run.cursor)
    lifecycle.wait(run, f"{show(finding.checked.path)}: {reason}", delay, queue.queue_time())
    run.cursor.postponed += 1


def _leave_behind(db: Db, run: Run, held: list[Finding]) -> None:
    """The rest of a batch does not wait for these."""
    rest = Run(source=run.source, chain=run.chain, route=run.route, cause=run.cause, created=run.created)
    _postpone(rest, held[0])
    rest.seq = runs.insert(db, rest)
    for finding in held:
        run_files.hand_over(db, run.seq, finding.checked.path, to=rest.seq)
