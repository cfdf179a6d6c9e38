"""`filecue submit`, `skip`, `unskip` and `show`."""

import sys

import click

from filecue.cli import common
from filecue.cli.operating import at_desk, confirm, mention_if_down
from filecue.config.load import load
from filecue.config.schema import ALL_CHAINS
from filecue.ops import drawing, repair, submission
from filecue.ops import views as records
from filecue.ops.operations import Desk
from filecue.store import controls

_exclude_option = click.option("--exclude", multiple=True, metavar="CHAIN", help="Leave this one out; repeatable.")


@click.command()
@click.argument("chain")
@click.option("--param", "-p", "pairs", multiple=True, metavar="KEY=VALUE", help="A run parameter; repeatable.")
@click.option("--wait", is_flag=True, help="Wait for its end, and exit 0 only if it succeeded.")
@common.config_option
@common.json_option
def submit(chain: str, pairs: tuple[str, ...], wait: bool, config_path: str, as_json: bool) -> None:
    """Start a chain by hand, and print the run's id."""
    if not all("=" in pair for pair in pairs):
        raise click.UsageError("write --param as KEY=VALUE")

    async def work(desk: Desk) -> bool:
        params = submission.checked(desk.config, chain, dict(pair.split("=", 1) for pair in pairs))
        run = await desk.db.write(submission.submit, chain, params)
        if not as_json:
            click.echo(run.id)
        mention_if_down(desk)
        if wait:
            run = await repair.outcome(desk, run)
            common.say(f"run {run.id} {run.status}" + (f": {run.cursor.error}" if run.cursor.error else ""))
        if as_json:
            common.print_json(await desk.db.read(records.describe, run))
        return not wait or run.status == "succeeded"

    sys.exit(0 if at_desk(config_path, work, changes=True) else 1)


@click.command()
@click.argument("chains", metavar="[CHAIN]...", nargs=-1)
@_exclude_option
@click.option("--only-critical", is_flag=True, help="Skip every step that is not marked critical.")
@common.config_option
@common.json_option
def skip(
    chains: tuple[str, ...], exclude: tuple[str, ...], only_critical: bool, config_path: str, as_json: bool
) -> None:
    """Make chains skip their optional steps, until unskip.

    With no CHAIN it applies to all. It reaches runs that have started, and survives restarts.
    """

    async def work(desk: Desk) -> None:
        for name in (*chains, *exclude):
            submission.require_chain(desk.config, name)
        names = desk.config.chains_named(chains or [ALL_CHAINS], exclude)
        await desk.db.write(controls.skip, names, only_critical)
        steps = "all but the critical steps" if only_critical else "the optional steps"
        fields = {"chains": names, "only_critical": only_critical}
        confirm(as_json, fields, f"Skipping {steps} of: {', '.join(names) or 'no chain'}")

    at_desk(config_path, work, changes=True)


@click.command()
@click.argument("chains", metavar="[CHAIN]...", nargs=-1)
@_exclude_option
@common.config_option
@common.json_option
def unskip(chains: tuple[str, ...], exclude: tuple[str, ...], config_path: str, as_json: bool) -> None:
    """Let chains run all their steps again."""

    async def work(desk: Desk) -> None:
        skipping = await desk.db.read(controls.skips)
        for name in {*chains, *exclude} - skipping.keys():
            submission.require_chain(desk.config, name)
        names = [name for name in chains or skipping if name not in exclude]
        await desk.db.write(controls.unskip, names)
        confirm(as_json, {"chains": names}, f"Running all steps of: {', '.join(names) or 'every chain'}")

    at_desk(config_path, work)


@click.command()
@click.argument("chain")
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart, for documents.")
@common.config_option
@common.json_option
def show(chain: str, mermaid: bool, config_path: str, as_json: bool) -> None:
    """Draw a chain's steps, routes, marks and hooks."""
    config = load(config_path)
    submission.require_chain(config, chain)
    if as_json:
        common.print_json({"name": chain, "steps": list(drawing.as_data(config, chain))})
    else:
        click.echo("\n".join((drawing.as_mermaid if mermaid else drawing.as_text)(config, chain)))
