"""`filecue submit`, `skip`, `unskip` and `show`."""

import sys

import click

from filecue.cli import common
from filecue.cli.operating import (
    Target,
    changing_options,
    confirm,
    mention_if_down,
    operate,
    target_options,
    until_option,
    until_when,
)
from filecue.model import text
from filecue.ops import drawing
from filecue.ops.operations import Operations

_exclude_option = click.option("--exclude", multiple=True, metavar="CHAIN", help="Leave this one out; repeatable.")


@click.command()
@click.argument("chain")
@click.option("--param", "-p", "pairs", multiple=True, metavar="KEY=VALUE", help="A run parameter; repeatable.")
@click.option("--wait", is_flag=True, help="Wait for its end, and exit 0 only if it succeeded.")
@changing_options
@common.json_option
def submit(chain: str, pairs: tuple[str, ...], wait: bool, target: Target, as_json: bool) -> None:
    """Start a chain by hand, and print the run's id."""
    if not all("=" in pair for pair in pairs):
        raise click.UsageError("write --param as KEY=VALUE")

    async def work(operations: Operations) -> bool:
        run_id = await operations.submit(chain, dict(pair.split("=", 1) for pair in pairs))
        if not as_json:
            click.echo(run_id)
        await mention_if_down(operations)
        run = await (operations.outcome if wait else operations.run)(run_id)
        if wait:
            common.say(f"run {run.id} {run.status}" + (f": {run.error}" if run.error else ""))
        if as_json:
            common.print_json(run)
        return not wait or run.status == "succeeded"

    sys.exit(0 if operate(target, work, creates=True) else 1)


@click.command()
@click.argument("chains", metavar="[CHAIN]...", nargs=-1)
@_exclude_option
@click.option("--only-critical", is_flag=True, help="Skip every step that is not marked critical.")
@until_option
@changing_options
@common.json_option
def skip(
    chains: tuple[str, ...],
    exclude: tuple[str, ...],
    only_critical: bool,
    until: float | None,
    target: Target,
    as_json: bool,
) -> None:
    """Make chains skip their optional steps, until unskip.

    With no CHAIN it applies to all. It reaches runs that have started, and survives restarts.
    """
    done = operate(
        target, lambda ops: ops.skip(chains, exclude, only_critical=only_critical, until=until), creates=True
    )
    if done.left_alone:
        common.say(f"left alone, since no step of theirs is marked critical: {', '.join(done.left_alone)}")
    steps = "all but the critical steps" if only_critical else "the optional steps"
    fields = {"chains": done.chains, "only_critical": only_critical, "left_alone": done.left_alone}
    said = f"Skipping {steps}{until_when(until)} of: {', '.join(done.chains)}" if done.chains else "Skipping nothing."
    confirm(as_json, fields | {"until": until and text.instant(until)}, said)


@click.command()
@click.argument("chains", metavar="[CHAIN]...", nargs=-1)
@_exclude_option
@changing_options
@common.json_option
def unskip(chains: tuple[str, ...], exclude: tuple[str, ...], target: Target, as_json: bool) -> None:
    """Let chains run all their steps again."""
    names = operate(target, lambda operations: operations.unskip(chains, exclude))
    confirm(as_json, {"chains": names}, f"Running all steps of: {', '.join(names) or 'every chain'}")


@click.command()
@click.argument("chain")
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart, for documents.")
@target_options
@common.json_option
def show(chain: str, mermaid: bool, target: Target, as_json: bool) -> None:
    """Draw a chain's steps, routes, marks and hooks."""
    config = target.config()
    config.require_chain(chain)
    if as_json:
        common.print_json({"name": chain, "steps": list(drawing.as_data(config, chain))})
    else:
        click.echo("\n".join((drawing.as_mermaid if mermaid else drawing.as_text)(config, chain)))
