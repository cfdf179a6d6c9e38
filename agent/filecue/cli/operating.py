"""What the operating commands share: opening the state, and tables."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

import click

from filecue.cli import common
from filecue.config.load import from_tables, load
from filecue.model import text
from filecue.model.records import path_from_json
from filecue.ops.operations import Desk, open_desk

T = TypeVar("T")

_COLOURS = {"succeeded": "green", "failed": "red", "running": "cyan", "skipped": "yellow", "cancelled": "yellow"}


def at_desk(
    config_path: str | None, work: Callable[[Desk], Awaitable[T]], *, changes: bool = False, state: str | None = None
) -> T:
    """`changes` makes the state file if there is none yet."""
    config = from_tables({"agent": {"state": state}}, "--state") if config_path is None else load(config_path)

    async def opened() -> T:
        async with open_desk(config, changes=changes) as desk:
            return await work(desk)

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


def local_time(instant: str | None) -> str | None:
    return instant and datetime.fromisoformat(instant).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def took(described: dict[str, Any]) -> str | None:
    return None if described["duration"] is None else text.duration(described["duration"])


def shown_path(described: dict[str, Any]) -> str:
    return text.show(path_from_json(described))


def print_runs(runs: Iterable[dict[str, Any]]) -> None:
    def row(run: dict[str, Any]) -> Sequence[object]:
        files, last = run["files"], run["steps"][-1] if run["steps"] else {}
        named = shown_path(files[0]) + (f" and {len(files) - 1:,} more" if files[1:] else "") if files else None
        job = run["chain"] if run["monitor"] in (None, run["chain"]) else f"{run['monitor']}/{run['chain']}"
        when = local_time(run["started"] or run["created"])
        return run["id"], when, job, run["status"], took(run), last.get("pid"), last.get("exit_code"), named

    print_table(("RUN", "STARTED", "JOB", "STATUS", "TOOK", "PID", "EXIT", "FILE"), map(row, runs))


def confirm(as_json: bool, fields: dict[str, Any], sentence: str) -> None:
    if as_json:
        common.print_json(fields)
    else:
        click.echo(text.one_line(sentence))


def mention_if_down(desk: Desk) -> None:
    if not desk.agent_is_up():
        common.say("no agent is running; this waits in the queue until one starts")
