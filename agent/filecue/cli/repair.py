"""`filecue retry`, `replay`, `cancel`, `pause`, `resume` and `reset`."""

import os
import sys

import click

from filecue.cli import common
from filecue.cli.operating import at_desk, confirm, mention_if_down
from filecue.model import text, values
from filecue.model.errors import FilecueError
from filecue.ops import repair
from filecue.ops.operations import Desk
from filecue.store import controls, history


@click.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option("--failed", is_flag=True, help="Retry every failed run.")
@click.option("--monitor", help="With --failed: only this monitor's or inbox's.")
@common.config_option
@common.json_option
def retry(run_ids: tuple[str, ...], failed: bool, monitor: str | None, config_path: str, as_json: bool) -> None:
    """Run a failed run again, from the step that failed.

    It keeps its id. A quarantined file is brought back first.
    """
    if bool(run_ids) == failed:
        raise click.UsageError("give a RUN, or --failed")

    async def work(desk: Desk) -> bool:
        if monitor:
            desk.require_source(monitor)
        chosen = [await desk.run(given) for given in run_ids]
        chosen = chosen or await desk.db.read(history.find, history.Filter(monitor, status="failed"), -1)
        queued, refused = [], 0
        for run in chosen:
            if failed and (later := await desk.db.read(repair.taken_over_by, run)):
                common.say(f"run {run.id} is left as it is: run {later.id} has its file since")
                continue
            try:
                await repair.retry(desk, run)
                queued.append(run.id)
            except FilecueError as error:
                common.say(str(error))
                refused += 1
        confirm(as_json, {"queued": queued}, f"Queued {text.count(len(queued), 'run')} again.")
        if queued:
            mention_if_down(desk)
        return not refused

    sys.exit(0 if at_desk(config_path, work) else FilecueError.exit_code)


@click.command()
@click.argument("path", type=common.PATH)
@click.option("--monitor", help="Only for this monitor.")
@common.config_option
@common.json_option
def replay(path: str, monitor: str | None, config_path: str, as_json: bool) -> None:
    """Start a new run for a file, as if it had just landed.

    An archived or quarantined file is brought back for it.
    """

    async def work(desk: Desk) -> None:
        if monitor:
            desk.require_source(monitor)
        ids = [run.id for run in await repair.replay(desk, values.absolute(path, os.getcwd()), monitor)]
        confirm(as_json, {"queued": ids}, f"Queued {', '.join(ids)}.")
        mention_if_down(desk)

    at_desk(config_path, work, changes=True)


@click.command()
@click.argument("run_id", metavar="RUN")
@common.config_option
@common.json_option
def cancel(run_id: str, config_path: str, as_json: bool) -> None:
    """End a queued or running run.

    Its process group is ended, and its file stays where it is.
    """

    async def work(desk: Desk) -> None:
        run = await repair.cancel(desk, await desk.run(run_id))
        confirm(as_json, {"id": run.id, "status": run.status}, f"Run {run.id} is {run.status}.")

    at_desk(config_path, work)


def _set_paused(name: str, config_path: str, as_json: bool, *, is_paused: bool) -> None:
    async def work(desk: Desk) -> None:
        desk.require_source(name)
        await desk.db.write(controls.set_paused, name, is_paused)
        confirm(as_json, {"monitor": name, "paused": is_paused}, f"{'Paused' if is_paused else 'Resumed'} {name}.")

    at_desk(config_path, work, changes=True)


@click.command()
@click.argument("name")
@common.config_option
@common.json_option
def pause(name: str, config_path: str, as_json: bool) -> None:
    """Hold a monitor's runs. Its changes are still queued."""
    _set_paused(name, config_path, as_json, is_paused=True)


@click.command()
@click.argument("name")
@common.config_option
@common.json_option
def resume(name: str, config_path: str, as_json: bool) -> None:
    """Let a paused monitor's runs start again."""
    _set_paused(name, config_path, as_json, is_paused=False)


@click.command()
@click.argument("name")
@click.option("--state", type=common.PATH, help="The state file of a `wait --name`; needs no configuration.")
@common.config_option
@common.json_option
def reset(name: str, state: str | None, config_path: str, as_json: bool) -> None:
    """Forget a snapshot, so that its next scan is a first run.

    NAME is a monitor, or the --name of a wait. Queued runs and history stay.
    """

    async def work(desk: Desk) -> None:
        await repair.reset(desk, name)
        confirm(as_json, {"reset": text.show(name)}, f"Forgot the snapshot of {text.show(name)}.")

    is_default = click.get_current_context().get_parameter_source("config_path") is click.core.ParameterSource.DEFAULT
    needs_no_config = state is not None or (is_default and not os.path.exists(config_path))
    at_desk(None if needs_no_config else config_path, work, state=state)
