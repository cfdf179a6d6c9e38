"""`filecue retry`, `replay`, `release`, `cancel`, `pause`, `resume` and `reset`."""

import os
import sys

import click

from filecue.cli import common
from filecue.cli.operating import Target, changing_options, confirm, mention_if_down, operate, until_option, until_when
from filecue.model import text
from filecue.model.errors import ConfigError, FilecueError
from filecue.ops.operations import Operations
from filecue.ops.views import RunView


@click.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option("--failed", is_flag=True, help="Retry every failed run.")
@click.option("--monitor", help="With --failed: only this monitor's or inbox's.")
@changing_options
@common.json_option
def retry(run_ids: tuple[str, ...], failed: bool, monitor: str | None, target: Target, as_json: bool) -> None:
    """Run a failed run again, from the step that failed.

    It keeps its id. A quarantined file is brought back first. A file that was mended by hand gets a new run instead,
    if no step had finished on it.
    """
    if bool(run_ids) == failed:
        raise click.UsageError("give a RUN, or --failed")

    async def work(operations: Operations) -> bool:
        done = await (operations.retry_failed(monitor) if failed else operations.retry(run_ids))
        for run_id, later in done.taken_over.items():
            common.say(f"run {run_id} is left as it is: run {later} has its file since")
        for run_id, new in done.started_anew.items():
            common.say(f"the file of run {run_id} has changed, so it starts anew, once it is ready: {', '.join(new)}")
        for error in done.refused:
            common.say(str(error))
        confirm(as_json, {"queued": done.queued}, f"Queued {text.count(len(done.queued), 'run')} again.")
        if done.queued:
            await mention_if_down(operations)
        return not done.refused

    sys.exit(0 if operate(target, work) else FilecueError.exit_code)


@click.command()
@click.argument("path", type=common.PATH)
@click.option("--monitor", help="Only for this monitor.")
@changing_options
@common.json_option
def replay(path: str, monitor: str | None, target: Target, as_json: bool) -> None:
    """Start a new run for a file, as if it had just landed.

    An archived or quarantined file is brought back for it. One that a gate holds is refused.
    """

    async def work(operations: Operations) -> None:
        ids = await operations.replay(common.located(path), monitor)
        confirm(as_json, {"queued": ids}, f"Queued {', '.join(ids)}.")
        await mention_if_down(operations)

    operate(target, work, creates=True)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=common.PATH)
@click.option("--monitor", help="Only for this monitor.")
@changing_options
@common.json_option
def release(paths: tuple[str, ...], monitor: str | None, target: Target, as_json: bool) -> None:
    """Run a file that a gate, a gap or an incomplete set holds.

    It counts for this version only, and the run records it. An open writer, an outside link and deny still hold.
    """

    async def work(operations: Operations) -> None:
        runs = await operations.release([common.located(path) for path in paths], monitor)
        confirm(as_json, {"queued": [run.id for run in runs]}, " ".join(map(_say_released, runs)))
        await mention_if_down(operations)

    operate(target, work)


@click.command()
@click.argument("given", metavar="RUN|PATH", type=common.PATH)
@click.option("--monitor", help="With a PATH: only for this monitor.")
@changing_options
@common.json_option
def cancel(given: str, monitor: str | None, target: Target, as_json: bool) -> None:
    """End a queued, running or failed run, or give up a held file.

    A run's process group is ended. The file stays where it is, and holds up no line any more.
    """
    is_path = "/" in given or "." in given or os.path.lexists(given)

    async def work(operations: Operations) -> list[RunView]:
        if is_path and await operations.is_a_run(given):
            raise ConfigError(f"{given} names both a run and a file; write more of the id, or ./{given}")
        if is_path:
            return await operations.cancel_path(common.located(given), monitor)
        return [await operations.cancel(given)]

    runs = operate(target, work)
    said = " ".join(f"Run {run.id} is {run.status}." for run in runs)
    confirm(as_json, {"id": runs[-1].id, "status": runs[-1].status}, said)


def _say_released(run: RunView) -> str:
    return f"Run {run.id} is {run.error}." if run.duplicate_of else f"Queued {run.id}, which was held: {run.released}."


@click.command()
@click.argument("name", required=False)
@click.option("--all", "is_all", is_flag=True, help="Every monitor, inbox and schedule.")
@until_option
@changing_options
@common.json_option
def pause(name: str | None, is_all: bool, until: float | None, target: Target, as_json: bool) -> None:
    """Hold a monitor's runs, or a chain's schedule. Changes are still queued."""
    _require_one(name, is_all)
    names = operate(target, lambda operations: operations.pause(name, until), creates=True)
    fields = {"monitor": name, "names": names, "paused": True, "until": until and text.instant(until)}
    confirm(as_json, fields, f"Paused {name or f'all {len(names):,}'}{until_when(until)}.")


@click.command()
@click.argument("name", required=False)
@click.option("--all", "is_all", is_flag=True, help="All that are paused.")
@changing_options
@common.json_option
def resume(name: str | None, is_all: bool, target: Target, as_json: bool) -> None:
    """Let a paused monitor's runs, or a schedule, start again."""
    _require_one(name, is_all)
    names = operate(target, lambda operations: operations.resume(name), creates=True)
    confirm(as_json, {"monitor": name, "names": names, "paused": False}, f"Resumed {name or f'all {len(names):,}'}.")


def _require_one(name: str | None, is_all: bool) -> None:
    if bool(name) == is_all:
        raise click.UsageError("give a NAME, or --all")


@click.command()
@click.argument("name")
@click.option("--sequence", is_flag=True, help="Only forget how far its sequence has come.")
@changing_options
@common.json_option
def reset(name: str, sequence: bool, target: Target, as_json: bool) -> None:
    """Forget a snapshot, so that its next scan is a first run.

    NAME is a monitor, or the name of a watch or wait. Queued runs and history stay. With `existing`, the files that
    are still there are reported again.
    """
    if sequence:
        operate(target, lambda operations: operations.reset_sequence(name))
        confirm(as_json, {"reset": text.show(name), "at_next_start": False}, f"The sequence of {name} starts anew.")
        return
    is_done = operate(target, lambda operations: operations.reset(name), needs_agent=False, or_state=True)
    shown = text.show(name)
    later = f"{shown} is active, and goes on as it is. Its snapshot is forgotten when it is next started."
    confirm(
        as_json,
        {"reset": shown, "at_next_start": not is_done},
        f"Forgot the snapshot of {shown}." if is_done else later,
    )
