"""The action that awaits an application's function in the application's own loop."""

import asyncio
import inspect
import itertools
import json
import logging
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping

import anyio
import msgspec

from filecue.actions import outputs
from filecue.model.job import Job
from filecue.model.records import Change
from filecue.model.secrets import masked
from filecue.model.text import describe_exit, duration
from filecue.runs.context import StepContext
from filecue.runs.rules.cursor import SUCCESS, Result, failure

log = logging.getLogger("filecue.handlers")

_CANCEL_AGAIN_AFTER = 3.0  # As long as a command has between SIGTERM and SIGKILL.
_LONGEST_NOTE = 300
_MOST_PARAMS = 200  # A larger mapping is the handler's data, and would fill the history.
_NAMED = 10


async def run_handler(context: StepContext) -> Result:
    if not context.step.edits:
        return await _attempt(context)
    try:
        async with context.custody.editing(True):
            return await _attempt(context)
    except asyncio.CancelledError:
        # A command leaves word of when it ended. Without that, the next start would take the edit for a resend.
        with anyio.CancelScope(shield=True):
            await context.journal.commit()
        raise


async def _attempt(context: StepContext) -> Result:
    """The handler has a task of its own, so that what it does to its cancellation or its context stays with it."""
    step, loop = context.step, asyncio.get_running_loop()
    assert step.handler
    files = [Change.of(file.event, file.path, file.stat) for file in context.files]
    job = msgspec.structs.replace(context.job(), files=files)
    function, began = step.handler.function, math.inf

    async def start() -> _Outcome:
        nonlocal began
        await context.make_sure_of_files()  # Only here can nothing else in the loop come between.
        began = time.monotonic()
        return await _outcome(function, job)

    task = loop.create_task(start(), name=f"filecue {step.name} {job.id}")
    try:
        is_in_time = await _ends_within(task, step.timeout, lambda: max(time.monotonic() - began, 0))
    finally:
        if not task.done():
            await _end(task, job)
    if not is_in_time:
        _note_where_it_was(context, task)
        return failure(f"timed out after {duration(step.timeout or 0)}")
    returned, error = (None, asyncio.CancelledError()) if task.cancelled() else task.result()
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return SUCCESS
    if error is not None:
        return _failed(context, error)
    if isinstance(returned, Mapping):
        _take_params(context, returned)
    return SUCCESS


async def _ends_within(task: "asyncio.Task[_Outcome]", timeout: float | None, elapsed: Callable[[], float]) -> bool:
    await asyncio.sleep(0)  # A handler that never has to wait has run by then, and needs no timer.
    while not task.done() and (timeout is None or elapsed() < timeout):
        await asyncio.wait([task], timeout=timeout and timeout - elapsed())
    return task.done()


_Outcome = tuple[object, BaseException | None]  # What it returned, or what it raised.


async def _outcome(function: Callable[[Job], Awaitable[object]], job: Job) -> _Outcome:
    try:
        if not inspect.isawaitable(work := function(job)):
            raise TypeError("a handler must return something to await")
        returned = await work
        # After `return load(job)`, the work is still to be done. Other awaitables, such as an ORM's rows, are results.
        while inspect.iscoroutine(returned) or asyncio.isfuture(returned):
            returned = await returned
        return returned, None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A SystemExit that left the task would stop the application's loop.
        return None, error


async def _end(task: asyncio.Task[_Outcome], job: Job) -> None:
    """However long that takes: its file must not be moved, or given to a retry, while it is still at work."""
    with anyio.CancelScope(shield=True):
        while task.cancel():
            await asyncio.wait([task], timeout=_CANCEL_AGAIN_AFTER)
            if not task.done() and task.cancelling() == 1:
                log.warning(
                    "run %s: %s goes on after it was cancelled, and keeps its slot until it ends", job.id, job.step
                )


def _note_where_it_was(context: StepContext, task: asyncio.Task[_Outcome]) -> None:
    if not task.cancelled() and (error := task.result()[1]):
        _note_traceback(context, error)


def _note_traceback(context: StepContext, error: BaseException) -> None:
    below_ours = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, below_ours))
    context.output.add(masked(text).encode(errors="backslashreplace"))


def _failed(context: StepContext, error: BaseException) -> Result:
    log.warning("run %s: %s has raised", context.run.id, context.step.name, exc_info=error)
    _note_traceback(context, error)
    if isinstance(error, SystemExit) and isinstance(error.code, int) and 0 < error.code < 256:
        return failure(describe_exit(error.code), error.code)
    try:
        message = masked(str(error).strip().partition("\n")[0][: 10 * _LONGEST_NOTE])
    except Exception:
        message = ""
    note = f"raised {type(error).__name__}" + (f": {message}" if message else "")
    return failure(note if len(note) <= _LONGEST_NOTE else note[: _LONGEST_NOTE - 3] + "...")


def _take_params(context: StepContext, returned: Mapping[object, object]) -> None:
    """The work is done, so what cannot be a parameter is no reason to fail, and to do it again."""
    left_out = []
    for key, value in itertools.islice(returned.items(), _MOST_PARAMS):
        try:
            if key != outputs.SKIP:
                context.add_params(outputs.parse(json.dumps({key: value}, default=str).encode()))
        except Exception:  # Also one from the application's own `__str__`.
            left_out.append(repr(key)[:60])
    if more := len(left_out[_NAMED:]) + max(len(returned) - _MOST_PARAMS, 0):
        left_out[_NAMED:] = [f"{more:,} more"]
    if left_out:
        rule = "a parameter has a name of letters, digits, _, . and -, and a short plain value"
        context.say(f"left out of what it returned: {', '.join(left_out)}; {rule}")
