"""`filecue history` and `logs`."""

import json
import os
import sys

import click

from filecue.cli import common
from filecue.cli.operating import (
    Target,
    local_time,
    mention_if_down,
    operate,
    print_runs,
    print_table,
    span_options,
    target_options,
    took,
)
from filecue.model import patterns, records, text
from filecue.model.runs import STATUSES
from filecue.ops.operations import Operations
from filecue.ops.views import AttemptOutput, RunView
from filecue.store.history import Filter

_FOR_PEOPLE = 50


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--monitor", help="Only this monitor's or inbox's runs.")
@click.option("--chain", help="Only this chain's runs.")
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only runs with this status.")
@click.option("--path", type=common.PATH, help="Only the runs of this file, or of a pattern such as 'PAY_*'.")
@span_options
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), help="Only the latest N. Default: 50; all with --json.")
@target_options
@common.json_option
def history(
    run_id: str | None,
    monitor: str | None,
    chain: str | None,
    status: str | None,
    path: str | None,
    since: float | None,
    until: float | None,
    limit: int | None,
    target: Target,
    as_json: bool,
) -> None:
    """List runs, or show one step by step.

    RUN is an id, or enough of its beginning.
    """
    monitor, chain = (name and text.one_line(name) for name in (monitor, chain))

    async def work(operations: Operations) -> None:
        wanted = await _with_path(operations, Filter(monitor, chain, status, since=since, until=until), path)
        if run_id is not None:
            run = await operations.run(run_id)
            common.print_json([run]) if as_json else _print_run(run)
        elif as_json:
            separator = "["
            async for run in operations.history(wanted, limit):
                sys.stdout.write(separator + json.dumps(records.as_json(run)))
                separator = ",\n"
            sys.stdout.write("[]\n" if separator == "[" else "]\n")
        elif found := [run async for run in operations.history(wanted, limit or _FOR_PEOPLE)]:
            print_runs(found)
        else:
            click.echo("No runs.")

    operate(target, work)


async def _with_path(operations: Operations, wanted: Filter, typed: str | None) -> Filter:
    """Brackets and braces are common in plain names, so a pattern also finds the path that it spells."""
    if not typed:
        return wanted
    plain = common.located(typed)
    is_plain = not typed.endswith("/") and not any(map(patterns.has_wildcards, typed.split("/")))
    if is_plain and ("/" in typed or [run async for run in operations.history(Filter(path=plain), 1)]):
        return wanted._replace(path=plain)
    try:
        matches = patterns.path_matcher(typed, os.getcwd())
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--path") from None
    return wanted._replace(path_is_wanted=lambda path: path == plain or matches(path))


def _print_run(run: RunView) -> None:
    facts = [
        ("run", f"{run.id} {run.status}" + (f" in {took(run.duration)}" if took(run.duration) else "")),
        ("monitor", run.monitor),
        ("chain", run.chain),
        ("queued", f"{local_time(run.created)}, by {run.cause}"),
        ("sender", run.sender and f"{run.sender.host}, run {run.sender.run_id}, step {run.sender.step}"),
        *((f.event, text.show(f.path) + (f" -> {text.show(f.moved_to)}" if f.moved_to else "")) for f in run.files),
        *(("param", f"{name}={value}") for name, value in run.params.items()),
        ("released", run.released),
        ("waits", run.waiting),
        ("error", run.error),
    ]
    for label, value in facts:
        if value:
            click.echo(text.one_line(f"{label:8} {value}"))
    attempts = [(step.name, attempt) for step in run.steps for attempt in step.attempts]
    if attempts:
        click.echo()
        rows = (
            (name, a.attempt, a.status, local_time(a.started), took(a.duration), a.pid, a.exit_code, a.note or "")
            for name, a in sorted(attempts, key=lambda pair: pair[1].started or run.created)
        )
        print_table(("STEP", "TRY", "STATUS", "STARTED", "TOOK", "PID", "EXIT", "NOTE"), rows)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the run has ended.")
@target_options
@common.json_option
def logs(run_id: str, follow: bool, target: Target, as_json: bool) -> None:
    """Print what a run's commands wrote, or its handler's traceback."""
    printer = _Printer()

    async def work(operations: Operations) -> None:
        if follow:
            if (await operations.run(run_id)).finished is None:
                await mention_if_down(operations)
            async for piece in operations.follow(run_id):
                common.print_json(piece) if as_json else printer.add(piece)
        elif as_json:
            common.print_json(await operations.outputs(run_id))
        else:
            for attempt in await operations.outputs(run_id):
                printer.add(attempt)

    try:
        operate(target, work)
    finally:
        printer.end_line()


class _Printer:
    """It prints whole lines, and an attempt's heading whenever that has changed."""

    def __init__(self) -> None:
        self._heading = self._rest = ""
        self._attempt = ("", 0)

    def add(self, piece: AttemptOutput) -> None:
        heading = f"==> {piece.step}, attempt {piece.attempt}, {piece.status}" + (
            f": {piece.note}" if piece.note else ""
        )
        if self._attempt != (piece.step, piece.attempt):
            self._attempt = piece.step, piece.attempt
            self._head(heading)
        *lines, self._rest = (self._rest + piece.output).replace("\r\n", "\n").split("\n")
        for line in lines:
            _print_line(line)
        if heading != self._heading:
            self._head(heading)

    def end_line(self) -> None:
        if self._rest:
            _print_line(self._rest)
        self._rest = ""

    def _head(self, heading: str) -> None:
        self.end_line()
        click.echo(text.one_line(heading))
        self._heading = heading


def _print_line(line: str) -> None:
    """A job prints the names of files, and those must not steer the terminal."""
    click.echo("\t".join(map(text.one_line, line.split("\t"))))
