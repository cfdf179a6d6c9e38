"""`filecue history` and `logs`."""

import json
import os
import sys
import time

import click

from filecue.cli import common
from filecue.cli.operating import Target, local_time, operate, print_runs, print_table, target_options, took
from filecue.model import records, text, values
from filecue.model.runs import STATUSES
from filecue.ops.operations import Operations
from filecue.ops.views import RunView
from filecue.store.history import Filter

_FOR_PEOPLE = 50


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--monitor", help="Only this monitor's or inbox's runs.")
@click.option("--chain", help="Only this chain's runs.")
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only runs with this status.")
@click.option("--path", type=common.PATH, help="Only the runs of this file.")
@click.option("--since", type=common.DURATION, help="Only runs of the last 12h, 7d and so on.")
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
    limit: int | None,
    target: Target,
    as_json: bool,
) -> None:
    """List runs, or show one step by step.

    RUN is an id, or enough of its beginning.
    """
    monitor, chain = (name and text.one_line(name) for name in (monitor, chain))
    wanted = Filter(monitor, chain, status, path and values.absolute(path, os.getcwd()), since and time.time() - since)

    async def work(operations: Operations) -> None:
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
@target_options
@common.json_option
def logs(run_id: str, target: Target, as_json: bool) -> None:
    """Print what a run's commands wrote, or its handler's traceback."""
    found = operate(target, lambda operations: operations.outputs(run_id))
    if as_json:
        common.print_json(found)
        return
    for attempt in found:
        note = f": {attempt.note}" if attempt.note else ""
        click.echo(text.one_line(f"==> {attempt.step}, attempt {attempt.attempt}, {attempt.status}{note}"))
        # A job prints the names of files, and those must not steer the terminal.
        for line in attempt.output.replace("\r\n", "\n").removesuffix("\n").split("\n") if attempt.output else ():
            click.echo("\t".join(map(text.one_line, line.split("\t"))))
