"""Running a step's action between its hooks."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from filecue.actions.commands import run_command
from filecue.config.routes import ERROR_STATE
from filecue.config.schema import STEADY, Command, Hook
from filecue.detect.waiting.steady import still_changing
from filecue.model import values
from filecue.model.errors import FilecueError, PathMissingError
from filecue.model.text import duration, show
from filecue.runs.context import Action, StepContext, StepError
from filecue.runs.rules.cursor import SUCCESS, Postponed, Result, failure
from filecue.runtime.engine import Engine
from filecue_backends.urls import is_url

T = TypeVar("T")

_STARTS_OVER = Result("skipped", "its file changed while its before hooks ran", starts_over=True)


async def run_with_hooks(engine: Engine, action: Action, context: StepContext) -> Result:
    hooks = context.config.hooks_for(context.run.chain, context.step)
    result = None
    for name, hook in hooks:
        if name == STEADY or hook.before:
            verdict = await _guarded(_run_part(context, hook, hook.before) if hook.before else _steady(engine, context))
            if verdict.status != "succeeded":
                result = verdict._replace(note=f"the hook {name} {verdict.note or 'asked for that'}")
                break
    if hooks and result is None and context.config.has_before_hooks(context.run.chain, context.step):
        result = await _look_after_hooks(context)
    if result is None:
        await context.bind()
        began = time.monotonic()
        result = await _guarded(action(context))
        context.seconds = time.monotonic() - began
    for name, hook in reversed(hooks):
        if hook.after:
            context.result = result
            try:
                verdict = await _guarded(_run_part(context, hook, hook.after))
            except Postponed as reason:  # Too late for that: the action must not be repeated for its sake.
                verdict = failure(str(reason))
            if verdict.status == "failed" and result.status != "failed" and not result.starts_over:
                result = verdict._replace(note=f"the hook {name} {verdict.note}")
    return result


async def _look_after_hooks(context: StepContext) -> Result | None:
    """What a hook has checked or worked out holds only for the version that it saw, so a newer one starts over."""
    if context.run.cursor.failed_step:
        return None
    await context.custody.take_edits()
    if not await context.custody.files_stand(after_hooks=True):
        return _STARTS_OVER
    return await context.custody.trouble_with_found_files()


async def _run_part(context: StepContext, hook: Hook, command: Command) -> Result:
    edits = hook.edits_file if command.edits_file is None else command.edits_file
    return await run_command(context, command, edits=edits)


async def _guarded(work: Awaitable[Result]) -> Result:
    try:
        return await work
    except FilecueError as error:
        return failure(str(error), error.exit_code if isinstance(error, PathMissingError) else None)


async def _steady(engine: Engine, context: StepContext) -> Result:
    """The built-in hook: `filecue steady`, with its flags taken from parameters."""

    def parameter(name: str, read: Callable[[object], T], default: str | None = None) -> T:
        key = f"monitor_file_change_{name}"
        if (value := context.params.get(key) or default) is None:
            raise StepError(f"needs the parameter {key}")
        try:
            return read(value)
        except ValueError as error:
            raise StepError(f"cannot use {key} = {show(value)}: {error}") from None

    timeout, interval = parameter("timeout", values.duration), parameter("interval", values.interval, "1")
    exit_code = parameter("exit_code", values.whole(0, 255), "1")
    paths = [file.path for file in context.files if file.event != "delete"]
    if context.params.get("monitor_file_change_location") or not context.files:
        paths = [values.absolute(parameter("location", values.path), context.config.base_of(context.step))]
    try:
        restless = await still_changing(engine.files(), paths, timeout, interval)
    except PathMissingError as error:
        raise PathMissingError(f"found that {error}") from None
    except FilecueError as error:
        raise (Postponed(str(error)) if any(map(is_url, paths)) else error) from None
    if not restless:
        return SUCCESS
    note = f"found {show(restless[0])} still changing after {duration(timeout)}"
    return failure(note, exit_code)._replace(error_step=context.params.get(ERROR_STATE))
