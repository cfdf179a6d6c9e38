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

from filecue.actions import outputs
from filecue.model.job import Job
from filecue.model.records import Change
from filecue.model.secrets import masked
from filecue.model.text import describe_exit, duration
from filecue.runs.context import StepContext
from filecue.runs.rules.cursor import SUCCESS, Result, failure
from filecue.runtime.tasks import Pulse

log = logging.getLogger("filecue.handlers")

_CANCEL_AGAIN_AFTER = 3.0  # As long as a command has between SIGTERM and SIGKILL.
_LONGEST_NOTE = 300
_MOST_PARAMS = 200  # A larger mapping is the handler's data, and would fill the history.
_NAMED = 10


async def run_handler(context: StepContext) -> Result:
    if context.needs_copies:
        from filecue.actions.fetching import local_copies

        async with local_copies(context, None):
            return await _edit_or_attempt(context)
    return await _edit_or_attempt(context)


async def _edit_or_attempt(context: StepContext) -> Result:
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
    call, timeout = _Call(context), context.step.timeout
    try:
        is_in_time = await call.ends_within(timeout)
    finally:
        if not call.task.done():
            await call.end()
    if not is_in_time:
        if call.error is not None:
            _note_traceback(context, call.error)
        return failure(f"timed out after {duration(timeout or 0)}")
    if call.task.cancelled():
        return _failed(context, asyncio.CancelledError())
    call.task.result()
    return SUCCESS if call.error is None else _failed(context, call.error)


class _Call:
    """The handler has a task of its own, so that what it does to its cancellation or its context stays with it."""

    __slots__ = ("_began", "_context", "_ended", "_is_given_up", "error", "task")

    def __init__(self, context: StepContext) -> None:
        self._context, self._began, self._is_given_up, self._ended = context, math.inf, False, Pulse()
        self.error: BaseException | None = None  # What the handler has raised.
        self.task = asyncio.create_task(self._run(), name=f"filecue {context.step.name} {context.run.id}")
        self.task.add_done_callback(self._on_end)

    async def _run(self) -> None:
        """The file is checked and the turn passed on here, so that nothing else in the loop comes between."""
        context, task = self._context, asyncio.current_task()
        assert context.step.handler and task
        await context.begin_turn()
        self._began = time.monotonic()
        local = context.local
        job = context.job([Change.of(one.event, one.path, one.stat, 1, local.get(one.path)) for one in context.files])
        returned, self.error = await _outcome(context.step.handler.function, job)
        if isinstance(returned, Mapping) and not self._is_given_up:
            _take_params(context, returned)
        context.end_turn(has_succeeded=self.error is None and not (self._is_given_up or task.cancelling()))

    def _on_end(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled():
            task.exception()  # Nobody asks one that was given up, and asyncio would log a turn that it has missed.
        self._ended.fire()

    async def ends_within(self, timeout: float | None) -> bool:
        """From its own start, which a loop that others block can put off."""
        limit = timeout or math.inf
        while not self.task.done() and (now := time.monotonic()) < self._began + limit:
            await self._ended.wait(min(self._began, now) + limit)
        return self.task.done()

    async def end(self) -> None:
        """However long that takes: its file must not be moved, or given to a retry, while it is still at work."""
        self._is_given_up, task, run, step = True, self.task, self._context.run, self._context.step
        with anyio.CancelScope(shield=True):
            while task.cancel():
                await asyncio.wait([task], timeout=_CANCEL_AGAIN_AFTER)
                if not task.done() and task.cancelling() == 1:
                    notice = "run %s: %s goes on after it was cancelled, and keeps its slot until it ends"
                    log.warning(notice, run.id, step.name)


async def _outcome(function: Callable[[Job], Awaitable[object]], job: Job) -> tuple[object, BaseException | None]:
    """What it returned, or what it raised."""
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
        return None, None if isinstance(error, SystemExit) and error.code in (None, 0) else error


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
