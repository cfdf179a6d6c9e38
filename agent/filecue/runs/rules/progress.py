"""How a run's cursor moves when a step ends. Plain functions."""

from typing import NamedTuple

from filecue.config.routes import Routes
from filecue.config.schema import END, Step
from filecue.model.runs import Cursor, StepStatus
from filecue.model.text import one_line

_RETRY_DELAY = 5.0
_LONGEST_DELAY = 3600.0


class Result(NamedTuple):
    status: StepStatus
    note: str | None = None
    exit_code: int | None = None
    error_step: str | None = None  # Where the steady hook sends the run, in place of `on_error`.
    is_final: bool = False  # No retry may follow.


SUCCESS = Result("succeeded", exit_code=0)


class Postponed(Exception):
    """The step cannot be done now, through no fault of its own. The run waits in the queue, and no attempt is spent."""


def failure(note: str, exit_code: int | None = None) -> Result:
    return Result("failed", one_line(note), exit_code)


def retry_delay(cursor: Cursor, step: Step, result: Result) -> float | None:
    """Seconds until the step is tried again, or None if this result stands."""
    if result.status != "failed" or result.is_final or cursor.failures >= (step.retries or 0):
        return None
    first = _RETRY_DELAY if step.retry_delay is None else step.retry_delay
    return min(first * 2.0**cursor.failures, max(first, _LONGEST_DELAY))


def advance(cursor: Cursor, routes: Routes, step: Step, result: Result) -> None:
    """Move on from a step whose result stands."""
    cursor.passed = [*cursor.passed, step.name]
    following = routes.after(step.name)
    if result.status == "failed":
        following = result.error_step or step.on_error or END
        if following in cursor.passed or following not in routes.steps:  # Parameters can name any step.
            following = step.on_error or END
        if cursor.failed_step is None:
            cursor.failed_step, cursor.error = step.name, f"{step.name}: {result.note}"
    if following in cursor.passed:  # `check` refuses cycles, but an edit under way can make one.
        following = END
    cursor.step = following
    cursor.attempt = cursor.failures = cursor.postponed = 0
    cursor.interrupted = cursor.delivered = False


def rewind(cursor: Cursor) -> Cursor:
    """The cursor with which `retry` goes on: at the step that failed or was cut short."""
    step = cursor.failed_step or cursor.step
    passed = cursor.passed[: cursor.passed.index(step)] if step in cursor.passed else cursor.passed
    return Cursor(step=step, passed=passed, retried=True)


def postponement(cursor: Cursor) -> float:
    return min(0.25 * 2.0 ** min(cursor.postponed, 10), 5.0)
