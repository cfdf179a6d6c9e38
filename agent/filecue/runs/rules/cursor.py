"""How a run's cursor moves when a step ends. Plain functions."""

from typing import NamedTuple

from filecue.config.routes import Routes
from filecue.config.schema import END, Step
from filecue.model.holds import Hold, HoldKind
from filecue.model.runs import Cursor, StepStatus
from filecue.model.text import one_line, show

_RETRY_DELAY = 5.0
_LONGEST_DELAY = 3600.0
MOST_ROUNDS = 10  # Of a job that keeps changing its own file.


class Result(NamedTuple):
    status: StepStatus
    note: str | None = None
    exit_code: int | None = None
    error_step: str | None = None  # Where the steady hook sends the run, in place of `on_error`.
    is_final: bool = False  # No retry may follow.
    blames: str | None = None  # The earlier step at which `retry` is to go on.
    starts_over: bool = False  # Its files changed after the look, and before its command could start.


SUCCESS = Result("succeeded", exit_code=0)


class Postponed(Exception):
    """The step cannot be done now, through no fault of its own. The run waits in the queue, and no attempt is spent."""

    is_outage = True  # What has stopped it is likely to stop the next run as well.

    @classmethod
    def by_hold(cls, path: str, hold: Hold) -> "Postponed":
        reason = cls(f"{show(path)}: {hold.detail}")
        reason.is_outage = hold.kind is HoldKind.UNAVAILABLE
        return reason


def failure(note: str, exit_code: int | None = None) -> Result:
    return Result("failed", one_line(note), exit_code)


def count_attempt(cursor: Cursor, step: str, made: int, *, binds: bool) -> None:
    """`made` is the number of the step's latest attempt on record. It `binds` if its action starts at once."""
    cursor.step, cursor.attempt, cursor.interrupted = step, max(cursor.attempt, made) + 1, False
    cursor.is_bound |= binds


def limit_restarts(cursor: Cursor, result: Result) -> Result:
    """A hook that changes the file each time would have its step start over for ever."""
    cursor.restarts += result.starts_over
    if not result.starts_over or cursor.restarts <= MOST_ROUNDS:
        return result
    note = "its file changes whenever its before hooks run; if one of them rewrites it, set edits_file = true"
    return failure(note)._replace(is_final=True)


def retry_delay(cursor: Cursor, step: Step, result: Result) -> float | None:
    """Seconds until the step is tried again, or None if this result stands."""
    if result.status != "failed" or result.is_final or cursor.failures >= (step.retries or 0):
        return None
    first = _RETRY_DELAY if step.retry_delay is None else step.retry_delay
    return min(first * 2.0**cursor.failures, max(first, _LONGEST_DELAY))


def advance(cursor: Cursor, routes: Routes, step: Step, result: Result) -> None:
    """Move on from a step whose result stands."""
    cursor.passed = [*cursor.passed, step.name]
    if result.status == "skipped":
        cursor.skipped = [*cursor.skipped, step.name]
    following = routes.after(step.name)
    if result.status == "failed":
        following = result.error_step or step.on_error or END
        if following in cursor.passed or following not in routes.steps:  # Parameters can name any step.
            following = step.on_error or END
        if cursor.failed_step is None:
            cursor.failed_step, cursor.error = result.blames or step.name, f"{step.name}: {result.note}"
    if following in cursor.passed:  # `check` refuses cycles, but an edit under way can make one.
        following = END
    cursor.step = following
    cursor.attempt = cursor.failures = cursor.postponed = cursor.restarts = 0
    cursor.interrupted = cursor.delivered = False


def rewind(cursor: Cursor, to: str | None = None) -> Cursor:
    """The cursor with which `retry` goes on: at the step that failed or was cut short, or at an earlier one."""
    step = to or cursor.failed_step or cursor.step
    passed = cursor.passed[: cursor.passed.index(step)] if step in cursor.passed else cursor.passed
    skipped = [name for name in cursor.skipped if name in passed]
    return Cursor(
        step=step,
        passed=passed,
        skipped=skipped,
        is_bound=cursor.is_bound,
        sent=cursor.sent,
        sent_at=cursor.sent_at,
        released=cursor.released,
        duplicate_of=cursor.duplicate_of,
    )


def postponement(cursor: Cursor) -> float:
    return min(0.25 * 2.0 ** min(cursor.postponed, 10), 5.0)
