"""Running a step's action between its hooks."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from filecue.actions.commands import run_command
from filecue.config.routes import ERROR_STATE
from filecue.config.schema import STEADY
from filecue.detect.waiting.steady import still_changing
from filecue.model import values
from filecue.model.errors import FilecueError, PathMissingError
from filecue.model.text import duration, show
from filecue.runs.attempt import StepError, Trial
from filecue.runs.rules.progress import SUCCESS, Postponed, Result, failure
from filecue_backends.blocking.disk import Disk

T = TypeVar("T")


async def run_with_hooks(trial: Trial, action: Callable[[Trial], Awaitable[Result]]) -> Result:
    hooks = trial.config.hooks_for(trial.run.chain, trial.step)
    result = None
    for name, hook in hooks:
        if name == STEADY or hook.before:
            verdict = await _guarded(run_command(trial, hook.before) if hook.before else _steady(trial))
            if verdict.status != "succeeded":
                result = verdict._replace(note=f"the hook {name} {verdict.note or 'asked for that'}")
                break
    if result is None:
        began = time.monotonic()
        result = await _guarded(action(trial))
        trial.seconds = time.monotonic() - began
    for name, hook in reversed(hooks):
        if hook.after:
            trial.result = result
            try:
                verdict = await _guarded(run_command(trial, hook.after))
            except Postponed as reason:  # Too late for that: the action must not be repeated for its sake.
                verdict = failure(str(reason))
            if verdict.status == "failed" and result.status != "failed":
                result = verdict._replace(note=f"the hook {name} {verdict.note}")
    return result


async def _guarded(work: Awaitable[Result]) -> Result:
    try:
        return await work
    except FilecueError as error:
        return failure(str(error), error.exit_code if isinstance(error, PathMissingError) else None)


async def _steady(trial: Trial) -> Result:
    """The built-in hook: `filecue steady`, with its flags taken from parameters."""

    def parameter(name: str, read: Callable[[object], T], default: str | None = None) -> T:
        key = f"monitor_file_change_{name}"
        if (value := trial.params.get(key) or default) is None:
            raise StepError(f"needs the parameter {key}")
        try:
            return read(value)
        except ValueError as error:
            raise StepError(f"cannot use {key} = {show(value)}: {error}") from None

    timeout, interval = parameter("timeout", values.duration), parameter("interval", values.interval, "1")
    exit_code = parameter("exit_code", values.whole(0, 255), "1")
    paths = [file.path for file in trial.journal.files if file.event != "delete"]
    if trial.params.get("monitor_file_change_location") or not trial.journal.files:
        paths = [trial.config.absolute(parameter("location", values.path))]
    try:
        restless = await still_changing(Disk(trial.site.engine.traffic), paths, timeout, interval)
    except PathMissingError as error:
        raise PathMissingError(f"found that {error}") from None
    if not restless:
        return SUCCESS
    note = f"found {show(restless[0])} still changing after {duration(timeout)}"
    return failure(note, exit_code)._replace(error_step=trial.params.get(ERROR_STATE))
