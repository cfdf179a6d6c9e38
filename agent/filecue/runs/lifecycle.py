"""The states of a run, and the only place that changes them. Plain functions: the caller saves the run.

queued ⇄ running → succeeded
   └───────┴─────→ failed, cancelled        (`retry` queues these again)
   └───────┴─────→ duplicate
   └─────────────→ vanished, superseded
failed → cancelled
"""

from filecue.config.schema import END
from filecue.model.runs import IN_LINE, Cursor, Run, Status, lock_names

FOLLOWERS: dict[Status, frozenset[Status]] = {
    "queued": frozenset({"queued", "running", "failed", "cancelled", "vanished", "superseded", "duplicate"}),
    "running": frozenset({"queued", "succeeded", "failed", "cancelled", "duplicate"}),
    "failed": frozenset({"queued", "cancelled"}),
    "cancelled": frozenset({"queued"}),
    "succeeded": frozenset(),
    "vanished": frozenset(),
    "superseded": frozenset(),
    "duplicate": frozenset(),
}


class WrongStateError(Exception):
    """A fault in filecue: the run cannot go there from where it is."""


def start(run: Run, now: float) -> None:
    _become(run, "running")
    run.started, run.room = run.started or now, 0


def wait(run: Run, why: str | None = None, delay: float = 0, queue_time: float = 0) -> None:
    """Put a run back in the queue, or keep it there. A delay counts from `queue_time`."""
    if run.finished is not None:
        raise WrongStateError(f"run {run.id} has ended")
    _become(run, "queued")
    run.due, run.delay, run.waiting, run.room = queue_time + delay if delay else 0, delay, why, 0


def wait_for_locks(run: Run, locks: str) -> None:
    """A run that has done nothing yet counts as not started, and so takes no place under `max_runs`."""
    names, cursor = lock_names(locks), run.cursor
    wait(run, f"for the lock{'s' * (len(names) > 1)} {', '.join(names)}")
    run.locks = locks
    if not (cursor.passed or cursor.attempt):
        run.started = None


def wait_in_line(run: Run, why: str) -> None:
    wait(run, why)
    run.due, run.cursor.postponed = IN_LINE, 0


def unstart(run: Run) -> None:
    """Take back a start after which nothing at all has run."""
    wait(run)
    run.started, run.cursor.is_bound = None, False


def end(run: Run, status: Status, now: float, error: str | None = None) -> None:
    if status in ("queued", "running"):
        raise WrongStateError(f"{status} is no end")
    _become(run, status)
    run.finished, run.room = run.finished or max(now, run.started or now), 0  # The clock may have been set back.
    run.cursor.error = error or run.cursor.error


def revive(run: Run, cursor: Cursor) -> None:
    """Queue a run that has ended, to go on from that cursor."""
    if run.finished is None:
        raise WrongStateError(f"run {run.id} has not ended")
    _become(run, "queued")
    run.started, run.finished, run.cancel, run.cursor = None, None, False, cursor


def may_be_retried(run: Run) -> bool:
    return run.finished is not None and "queued" in FOLLOWERS[run.status]


def is_plain_start(run: Run) -> bool:
    """Whether a queued run comes straight from a change, and has never waited, been replayed or been retried."""
    return run.cause != "replay" and run.cursor.step is None and not run.cursor.postponed


def is_half_done(cursor: Cursor) -> bool:
    """Whether work may have been done that will now not be completed."""
    return cursor.has_finished_a_step or cursor.interrupted


def has_done_its_job(run: Run) -> bool:
    """Its move may still be to come, or have failed."""
    return run.cursor.step == END and not (run.cursor.failed_step or run.cursor.duplicate_of)


def gives_way(run: Run) -> bool:
    """Whether a newer version of its file takes its place, since its job is neither done nor under way."""
    is_at_a_step = run.cursor.step != END and not run.cursor.failed_step
    has_failed = run.status == "failed" and not has_done_its_job(run)
    return has_failed or run.status == "superseded" or (run.status == "queued" and is_at_a_step)


def is_a_problem(run: Run) -> bool:
    """Whether the way in which it has ended needs a person."""
    return run.status in ("failed", "vanished", "duplicate") or (
        run.status == "superseded" and is_half_done(run.cursor)
    )


def _become(run: Run, status: Status) -> None:
    if status not in FOLLOWERS[run.status]:
        raise WrongStateError(f"run {run.id} cannot go from {run.status} to {status}")
    run.status, run.due, run.delay, run.waiting, run.locks = status, 0, 0, None, ""
