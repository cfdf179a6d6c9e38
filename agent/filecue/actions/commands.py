"""The actions `run`, `shell` and `call`, and the commands of hooks."""

import errno
import functools
import os
import re
import sys

from filecue.actions import outputs
from filecue.config import placeholders
from filecue.config.config import Config
from filecue.config.schema import Command
from filecue.model.text import describe_exit, duration, show
from filecue.runs.context import StepContext, StepError
from filecue.runs.rules.cursor import SUCCESS, Result, failure
from filecue_backends.executor import Forkable
from filecue_backends.filesystem import describe
from filecue_backends.urls import is_url

# An agent that was started by another's job must not pass that job's values on.
_OF_A_RUN = re.compile(rb"FILECUE_(PARAM_.*|PATH|URL|EVENT|MONITOR|STEP_STATUS|EXIT_CODE|DURATION)")
_FOR_ANY_USER = (b"LANG", b"LC_ALL", b"LC_CTYPE", b"TZ")  # Without these, names and dates would read otherwise.


async def run_own_command(context: StepContext) -> Result:
    return await run_command(context, context.step, edits=context.step.edits)


async def run_command(context: StepContext, command: Command, *, edits: bool) -> Result:
    """Run a step's own command or a hook's. A result of `skipped` means that it asked for the step to be skipped."""
    if not context.needs_copies:
        return await _run(context, command, edits)
    from filecue.actions.fetching import local_copies

    async with local_copies(context, context.user_of(command)):
        return await _run(context, command, edits)


async def _run(context: StepContext, command: Command, edits: bool) -> Result:
    argv, timeout, is_own = (
        arguments(context, command),
        command.timeout or context.step.timeout,
        command is context.step,
    )
    try:
        async with context.custody.editing(edits) as is_editing:
            ended = await context.launch(command, argv, environment(context, command), timeout, edits=is_editing)
    except OSError as error:
        is_from_a_parameter = bool(command.run) and "{params." in command.run[0]  # Which may be a secret.
        return _not_started(error, command.run[0] if is_from_a_parameter else argv[0], context.user_of(command))
    if ended.timed_out:
        return failure(f"timed out after {duration(timeout or 0)}", ended.code)
    try:
        params = outputs.parse(ended.written) if ended.written else {}
        asks_skip = params.pop(outputs.SKIP, "").strip().lower() == "true"
        context.add_params(params)
    except ValueError as error:
        return failure(describe_exit(ended.code) if ended.code else str(error), ended.code)
    if ended.code:
        return failure(describe_exit(ended.code), ended.code)
    return Result("skipped") if asks_skip and not is_own else SUCCESS


def _not_started(error: OSError, program: str, user: str | None) -> Result:
    advice = {
        errno.E2BIG: "; lower max_files, or read the paths from FILECUE_RUN_FILE",
        errno.ENOEXEC: "; a script needs a #! line",
        errno.ENOENT: " (or its #! line names no program, as happens with CRLF line ends)",
    }.get(error.errno or 0, "")
    what = show(program) + (f" as {show(user)}" if user else "")
    return failure(f"cannot start {what}: {describe(error)}{advice}", 127 if error.errno == errno.ENOENT else 126)


def arguments(context: StepContext, command: Command) -> list[str]:
    if command.shell:
        return ["/bin/sh", "-c", command.shell]
    if command.call:
        # A process of its own is the only place where a timeout can stop any Python function.
        search = [os.path.abspath(path) for path in sys.path]
        return Forkable(
            _python("main", command.call, [context.config.base_of(command), *search]),
            _python("serve", str(os.getpid()), search),
            _inherited(context.config),
        )
    argv: list[str] = []
    for argument in command.run:
        if argument == "{paths}":
            argv += map(context.path_of, context.files)
        else:
            context.refuse_to_climb(argument)
            argv.append(placeholders.fill(argument, context.value_of))
    if not argv:
        raise StepError("the command is empty")
    return argv


def _python(function: str, argument: str, search: list[str]) -> list[str]:
    # `warm` comes first, which tells the package to leave the library unloaded.
    imports = "import filecue_backends.system.warm; from filecue.actions import call"
    boot = f"import sys; sys.path[:] = sys.argv[2:]; {imports}; call.{function}(sys.argv[1])"
    return [sys.executable, "-u", "-c", boot, argument, *search]


def environment(context: StepContext, command: Command) -> dict[bytes, bytes]:
    run, step, files, params = context.run, context.step, context.files, context.params
    ours = {
        b"FILECUE_RUN_ID": run.id,
        b"FILECUE_ATTEMPT": str(context.record.attempt),
        b"FILECUE_CHAIN": run.chain,
        b"FILECUE_STEP": step.name,
    }
    if run.source:
        ours[b"FILECUE_MONITOR"] = run.source
    if result := context.result:
        ours |= {b"FILECUE_STEP_STATUS": result.status, b"FILECUE_DURATION": f"{context.seconds:.3f}"}
        ours |= {} if result.exit_code is None else {b"FILECUE_EXIT_CODE": str(result.exit_code)}
    monitor = context.config.monitors.get(run.source)
    if len(files) == 1 and not (monitor and monitor.has_several_files):
        ours[b"FILECUE_PATH"], ours[b"FILECUE_EVENT"] = context.path_of(files[0]), files[0].event
        if is_url(files[0].path):
            ours[b"FILECUE_URL"] = files[0].path
    # Names such as `dir` and `DIR` share a variable. It gets the value of the highest layer, and there of the latest.
    for name in (*params, *step.params, *run.params):
        ours[b"FILECUE_PARAM_" + re.sub(r"\W", "_", name).upper().encode()] = params[name]
    for name, value in command.env.items():
        context.refuse_to_climb(value)
        ours[name.encode()] = placeholders.fill(value, context.value_of)
    inherited = _inherited(context.config)
    if context.user_of(command):
        inherited = {name: inherited[name] for name in _FOR_ANY_USER if name in inherited}
    return inherited | {name: os.fsencode(value) for name, value in ours.items()}


@functools.lru_cache(maxsize=4)
def _inherited(config: Config) -> dict[bytes, bytes]:
    withheld = {b"NOTIFY_SOCKET", *map(os.fsencode, config.secret_variables)}
    return {
        name: value for name, value in os.environb.items() if name not in withheld and not _OF_A_RUN.fullmatch(name)
    }
