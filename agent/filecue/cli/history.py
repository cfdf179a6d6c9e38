"""`filecue history` and `logs`."""

import json
import os
import sys
import time
from typing import Any

import click

from filecue.cli import common
from filecue.cli.operating import at_desk, local_time, print_runs, print_table, shown_path, took
from filecue.model import text, values
from filecue.model.runs import STATUSES
from filecue.ops import submission
from filecue.ops import views as records
from filecue.ops.operations import Desk
from filecue.store.history import Filter, find

_FOR_PEOPLE = 50


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--monitor", help="Only this monitor's or inbox's runs.")
@click.option("--chain", help="Only this chain's runs.")
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only runs with this status.")
@click.option("--path", type=common.PATH, help="Only the runs of this file.")
@click.option("--since", type=common.DURATION, help="Only runs of the last 12h, 7d and so on.")
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), help="Only the latest N. Default: 50; all with --json.")
@common.config_option
@common.json_option
def history(
    run_id: str | None,
    monitor: str | None,
    chain: str | None,
    status: str | None,
    path: str | None,
    since: float | None,
    limit: int | None,
    config_path: str,
    as_json: bool,
) -> None:
    """List runs, or show one step by step.

    RUN is an id, or enough of its beginning.
    """
    monitor, chain = (name and text.one_line(name) for name in (monitor, chain))
    wanted = Filter(monitor, chain, status, path and values.absolute(path, os.getcwd()), since and time.time() - since)

    async def work(desk: Desk) -> None:
        await _refuse_unknown_names(desk, wanted)
        if run_id is not None:
            described = await desk.db.read(records.describe, await desk.run(run_id))
            common.print_json([described]) if as_json else _print_run(described)
        elif as_json:
            separator = "["
            async for described in records.listing(desk, wanted, limit):
                sys.stdout.write(separator + json.dumps(described))
                separator = ",\n"
            sys.stdout.write("[]\n" if separator == "[" else "]\n")
        elif found := [described async for described in records.listing(desk, wanted, limit or _FOR_PEOPLE)]:
            print_runs(found)
        else:
            click.echo("No runs.")

    at_desk(config_path, work)


async def _refuse_unknown_names(desk: Desk, wanted: Filter) -> None:
    """A name that has left the configuration is still known for as long as it has runs."""
    if wanted.source and not await desk.db.read(find, Filter(source=wanted.source), 1):
        desk.require_source(wanted.source)
    is_bare_job = wanted.chain in desk.config.sources
    if wanted.chain and not is_bare_job and not await desk.db.read(find, Filter(chain=wanted.chain), 1):
        submission.require_chain(desk.config, wanted.chain)


def _print_run(run: dict[str, Any]) -> None:
    sender = run["sender"]
    facts = [
        ("run", f"{run['id']} {run['status']}" + (f" in {took(run)}" if took(run) else "")),
        ("monitor", run["monitor"]),
        ("chain", run["chain"]),
        ("queued", f"{local_time(run['created'])}, by {run['cause']}"),
        ("sender", sender and f"{sender['host']}, run {sender['run_id']}, step {sender['step']}"),
        *(
            (file["event"], shown_path(file) + (f" -> {text.show(file['moved_to'])}" if file["moved_to"] else ""))
            for file in run["files"]
        ),
        *(("param", f"{name}={value}") for name, value in run["params"].items()),
        ("waits", run["waiting"]),
        ("error", run["error"]),
    ]
    for label, value in facts:
        if value:
            click.echo(text.one_line(f"{label:8} {value}"))
    attempts = sorted(
        ((s["name"], a) for s in run["steps"] for a in s["attempts"]), key=lambda pair: pair[1]["started"]
    )
    if attempts:
        click.echo()
        rows = (
            (
                name,
                a["attempt"],
                a["status"],
                local_time(a["started"]),
                took(a),
                a["pid"],
                a["exit_code"],
                a["note"] or "",
            )
            for name, a in attempts
        )
        print_table(("STEP", "TRY", "STATUS", "STARTED", "TOOK", "PID", "EXIT", "NOTE"), rows)


@click.command()
@click.argument("run_id", metavar="RUN")
@common.config_option
@common.json_option
def logs(run_id: str, config_path: str, as_json: bool) -> None:
    """Print what a run's commands wrote, attempt by attempt."""

    async def work(desk: Desk) -> Any:
        return await desk.db.read(records.outputs, await desk.run(run_id))

    found = [(attempt, output.decode(errors="replace")) for attempt, output in at_desk(config_path, work)]
    if as_json:
        common.print_json(
            [{"step": a.step, "attempt": a.attempt, "status": a.status, "output": out} for a, out in found]
        )
        return
    for attempt, output in found:
        note = f": {attempt.note}" if attempt.note else ""
        click.echo(text.one_line(f"==> {attempt.step}, attempt {attempt.attempt}, {attempt.status}{note}"))
        # A job prints the names of files, and those must not steer the terminal.
        for line in output.replace("\r\n", "\n").removesuffix("\n").split("\n") if output else ():
            click.echo("\t".join(map(text.one_line, line.split("\t"))))
