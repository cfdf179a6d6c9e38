"""What the operating commands share: opening the state, and tables."""

import functools
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import click
from click.core import ParameterSource

from filecue.cli import common
from filecue.config.config import Config
from filecue.model import clock, text
from filecue.model.errors import ConfigError
from filecue.model.secrets import masked
from filecue.model.settings import Settings
from filecue.ops import configuration
from filecue.ops.operations import Operations
from filecue.ops.views import RunView
from filecue.store import location
from filecue.store.audit import NOBODY, Actor
from filecue_backends.system import accounts

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_LONGEST_REASON = 1000
_MOST_FOLDED = 500  # Rows. Folding takes a second for every 2,500.
_COLOURS = {"succeeded": "green", "failed": "red", "running": "cyan", "arrived": "green", "missing": "red"}
_COLOURS |= dict.fromkeys(("skipped", "cancelled", "vanished", "superseded", "duplicate", "late"), "yellow")


class Target(NamedTuple):
    """What a command is about, as its flags say."""

    config_path: str | None  # None if neither a flag nor FILECUE_CONFIG names one.
    state: str | None
    actor: Actor = NOBODY

    def config(self, *, or_state: bool = False) -> Config:
        """With `or_state`, a missing agent.toml is no error, whatever the state has."""
        if self.state is not None:
            state = location.find(common.flag_place().require(Settings, {"state": self.state}).state)
            if location.identity(state) is None:
                raise ConfigError(f"there is no state file {text.show(state)}")
            return configuration.on_record(state, common.say)
        if self.config_path is None and not os.path.lexists(common.DEFAULT_CONFIG):
            if or_state or configuration.needs_no_file(location.find(None)):
                return configuration.on_record(location.find(None), common.say)
            raise ConfigError(f"cannot read {common.DEFAULT_CONFIG}: there is none here; give --config or --state")
        return configuration.load_as_the_agent_did(self.config_path or common.DEFAULT_CONFIG)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--config` and `--state`, which reach the command together, as its `target`."""

    @common.config_option
    @click.option("--state", type=common.PATH, help="In place of --config: the state of an application or a watch.")
    @functools.wraps(command)
    def with_target(config_path: str, state: str | None, **others: Any) -> None:
        source = click.get_current_context().get_parameter_source("config_path")
        command(target=Target(None if source is ParameterSource.DEFAULT else config_path, state), **others)

    return with_target


def changing_options(command: Callable[..., None]) -> Callable[..., None]:
    """As `target_options`, with `--reason`, for a command that goes on the audit trail."""

    @click.option("--reason", type=common.Read(_reason, "text"), help="Why, for the audit trail.")
    @target_options
    @functools.wraps(command)
    def with_actor(target: Target, reason: str | None, **others: Any) -> None:
        command(target=target._replace(actor=Actor(accounts.who_asks(), reason or None)), **others)

    return with_actor


def _reason(value: object) -> str:
    if len(typed := str(value).strip()) > _LONGEST_REASON:
        raise ValueError(f"longer than the limit of {_LONGEST_REASON:,} characters")
    return masked(typed)


def _end(value: object) -> float:
    if (moment := clock.moment(value, now := time.time(), is_ahead=True)) <= now:
        raise ValueError("has passed already; a date alone stands for the start of that day")
    return moment


until_option = click.option(
    "--until", type=common.Read(_end, "when"), help='End it by itself, as in 2h, 06:00 or "2027-01-31 06:00".'
)


def _earlier(value: object, ends_day: bool) -> float:
    return clock.moment(value, time.time(), is_ahead=False, ends_day=ends_day)


def span_options(command: F) -> F:
    """Adds `--since` and `--until`, for looking back."""
    for flag, about in (
        ("--until", "Only up to then. A date counts whole."),
        ("--since", "Only since 12h, 7d, 2027-01-31 and so on."),
    ):
        read = functools.partial(_earlier, ends_day=flag == "--until")
        command = click.option(flag, type=common.Read(read, "when"), help=about)(command)
    return command


def operate(
    target: Target,
    work: Callable[[Operations], Awaitable[T]],
    *,
    creates: bool = False,
    needs_agent: bool = True,
    or_state: bool = False,
) -> T:
    """`creates` makes the state file if there is none yet. Without `needs_agent`, it applies to watches too."""
    config = target.config(or_state=or_state)

    async def opened() -> T:
        async with Operations.open(config, creates=creates, actor=target.actor) as operations:
            if needs_agent:
                await operations.require_agent()
            return await work(operations)

    return common.run_until_signal(opened)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal, long cells fold. In a pipe, each row stays on one line."""
    texts = [["-" if cell is None else text.one_line(str(cell)) for cell in row] for row in rows]
    draw = _folded if sys.stdout.isatty() and len(texts) <= _MOST_FOLDED else _aligned
    click.echo("\n".join(line.rstrip() for line in draw(header, texts)))


def _aligned(header: Sequence[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def _folded(header: Sequence[str], rows: list[list[str]]) -> Iterator[str]:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold", no_wrap=title in ("RUN", "STATUS"))
    for row in rows:
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in row))
    console = Console()
    with console.capture() as drawn:
        console.print(table)
    yield from drawn.get().splitlines()


def local_time(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None


def until_when(until: datetime | float | None) -> str:
    """The end of a sentence."""
    moment = datetime.fromtimestamp(until) if isinstance(until, float) else until
    return f" until {local_time(moment)}" if moment else ""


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
