"""What the operating commands share: opening the state, and tables."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

import click

from filecue.cli import common
from filecue.config.load import from_tables
from filecue.model import text
from filecue.model.options import Settings
from filecue.ops.configuration import load_as_the_agent_did
from filecue.ops.operations import Operations
from filecue.ops.views import RunView

T = TypeVar("T")

_COLOURS = {"succeeded": "green", "failed": "red", "running": "cyan"}
_COLOURS |= dict.fromkeys(("skipped", "cancelled", "vanished", "superseded"), "yellow")


def operate(
    config_path: str | None,
    work: Callable[[Operations], Awaitable[T]],
    *,
    creates: bool = False,
    state: str | None = None,
) -> T:
    """`creates` makes the state file if there is none yet. With no configuration, the state is that of waits."""
    if config_path is None:
        config = from_tables({}, "--state")
        config.settings = common.flag_place().require(Settings, {"state": state}).starting_at(config.base)
    else:
        config = load_as_the_agent_did(config_path)

    async def opened() -> T:
        async with Operations.open(config, creates=creates, for_waits=config_path is None) as operations:
            return await work(operations)

    return common.run_until_signal(opened)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal, long cells fold. In a pipe, each row stays on one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold", no_wrap=title in ("RUN", "STATUS"))
    for row in rows:
        cells = ("-" if cell is None else text.one_line(str(cell)) for cell in row)
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    with console.capture() as drawn:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def local_time(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None


def took(seconds: float | None) -> str | None:
    return None if seconds is None else text.duration(seconds)


def print_runs(runs: Iterable[RunView]) -> None:
    def row(run: RunView) -> Sequence[object]:
        named = (
            text.show(run.paths[0]) + (f" and {len(run.paths) - 1:,} more" if run.paths[1:] else "")
            if run.paths
            else None
        )
        job = run.chain if run.monitor in (None, run.chain) else f"{run.monitor}/{run.chain}"
        last = (run.steps[-1].pid, run.steps[-1].exit_code) if run.steps else (None, None)
        return run.id, local_time(run.started or run.created), job, run.status, took(run.duration), *last, named

    print_table(("RUN", "STARTED", "JOB", "STATUS", "TOOK", "PID", "EXIT", "FILE"), map(row, runs))


def confirm(as_json: bool, fields: dict[str, Any], sentence: str) -> None:
    if as_json:
        common.print_json(fields)
    else:
        click.echo(text.one_line(sentence))


async def mention_if_down(operations: Operations) -> None:
    if not await operations.agent_is_up():
        common.say("no agent is running; this waits in the queue until one starts")
