"""`filecue status` and `explain`."""

import os
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from filecue.cli import common
from filecue.cli.operating import at_desk, print_runs, print_table, shown_path
from filecue.model import text, values
from filecue.ops.explain import explain as explain_path
from filecue.ops.status import status as read_status

_LISTED = 10


@click.command()
@common.config_option
@common.json_option
def status(config_path: str, as_json: bool) -> None:
    """Show each monitor: its mode, files, held changes and queue."""
    found = at_desk(config_path, read_status)
    if as_json:
        common.print_json(found)
        return
    agent = "The agent is running" if found["running"] else "The agent is not running; this is what it last saw"
    click.echo(f"{agent}. State: {text.show(found['state'])}\n")
    counts = ("files", "held_count", "queued", "running", "failed_today")
    rows = [
        (m["name"], m["mode"] + ", paused" * m["paused"], _ago(m["last_good_scan"]), *(f"{m[key]:,}" for key in counts))
        for m in found["monitors"]
    ]
    if any(found["submitted"].values()):
        rows.append(("(no monitor)", "-", "-", "-", "-", *(f"{found['submitted'][key]:,}" for key in counts[2:])))
    print_table(("MONITOR", "MODE", "LAST GOOD SCAN", "FILES", "HELD", "QUEUED", "RUNNING", "FAILED 24H"), rows)
    notes = [f"{monitor['name']}: {note}" for monitor in found["monitors"] for note in _notes(monitor)]
    if waiting := found["submitted"]["waiting"]:
        notes.append(f"(no monitor): a run waits: {waiting}")
    notes += [
        f"{chain}: {steps} steps are skipped, until `filecue unskip`" for chain, steps in found["skipping"].items()
    ]
    if notes:
        click.echo("\n" + "\n".join(map(text.one_line, notes)))


def _ago(instant: str | None) -> str:
    if instant is None:
        return "never"
    return text.duration(max(round(time.time() - datetime.fromisoformat(instant).timestamp()), 0)) + " ago"


def _notes(monitor: dict[str, Any]) -> Iterator[str]:
    if monitor["failure"]:
        yield f"failed: {monitor['failure']}"
    elif monitor["why"]:
        yield f"{monitor['mode']}: {monitor['why']}"
    if monitor["loop"]:
        yield monitor["loop"]
    for folder in monitor["unavailable"][:_LISTED]:
        yield f"{shown_path(folder)} is unavailable: {folder['reason']}"
    for held in monitor["held"][:_LISTED]:
        yield f"{shown_path(held)} is held: {held['reason']}"
    if monitor["held_count"] > _LISTED:
        yield f"{monitor['held_count'] - _LISTED:,} more are held"
    if monitor["waiting"]:
        yield f"a run waits: {monitor['waiting']}"


@click.command()
@click.argument("path", type=common.PATH)
@common.config_option
@common.json_option
def explain(path: str, config_path: str, as_json: bool) -> None:
    """Say why a file did or did not fire, and list its runs.

    PATH is the file where it landed, even if it has gone since, or where it was archived.
    """
    absolute = values.absolute(path, os.getcwd())
    found = at_desk(config_path, lambda desk: explain_path(desk, absolute))
    if as_json:
        common.print_json(found)
        return
    click.echo(shown_path(found))
    telling = [one for one in found["monitors"] if not one["reason"].startswith("it does not match /")]
    for one in telling or found["monitors"][:_LISTED]:
        click.echo(text.one_line(f"  {one['monitor']}: {one['state']}: {one['reason']}"))
    if not found["monitors"]:
        click.echo("  no match: there are no monitors")
    if found["runs"]:
        click.echo()
        print_runs(found["runs"])
        click.echo()
    for run in found["runs"]:
        its_own = (file for file in run["files"] if found["path"] in (file["path"], file["moved_to"]))
        moved = [f"moved to {text.show(file['moved_to'])}" for file in its_own if file["moved_to"]]
        for note in filter(None, (run["waiting"] and f"waits: {run['waiting']}", run["error"], *moved)):
            click.echo(text.one_line(f"{run['id']}: {note}"))
