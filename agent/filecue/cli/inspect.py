"""`filecue status` and `explain`."""

import sys
import time
from collections.abc import Iterator
from datetime import datetime

import click

from filecue.cli import common
from filecue.cli.operating import Target, local_time, operate, print_runs, print_table, target_options, until_when
from filecue.model import text
from filecue.ops.operations import Operations
from filecue.ops.problems import Problem
from filecue.ops.status import AgentStatus, MonitorStatus, QueueStatus, WatchStatus
from filecue.ops.views import RunView

_LISTED = 10
_ONLY_NAMED = "a watch or wait shows here only if it has a name (name= or --name)"


@click.command()
@click.option("--problems", is_flag=True, help="Show only what needs a person, and exit 1 if anything does.")
@target_options
@common.json_option
def status(problems: bool, target: Target, as_json: bool) -> None:
    """Show each monitor and watch: its mode, files, held changes and queue."""
    found = operate(target, Operations.status, needs_agent=False)
    if problems:
        common.print_json(found.problems) if as_json else _print_problems(found.problems)
        sys.stdout.flush()
        sys.exit(1 if found.problems else 0)
    if as_json:
        common.print_json(found)
        return
    if has_agent := found.running or found.monitors or found.schedules or found.skipping or _has_runs(found.submitted):
        _print_agent(found)
    else:
        click.echo(f"State: {text.show(found.state)}")
    if found.watches:
        click.echo()
        _print_watches(found.watches)
    elif not has_agent:
        click.echo(f"\nNo agent is running. There are no monitors, and {_ONLY_NAMED}.")


def _print_problems(problems: list[Problem]) -> None:
    if problems:
        print_table(("PROBLEM", "MONITOR", "DETAIL"), ((one.problem, one.monitor, one.detail) for one in problems))
    else:
        click.echo("No problems.")


def _print_agent(found: AgentStatus) -> None:
    agent = "The agent is running" if found.running else "The agent is not running; this is what it last saw"
    click.echo(f"{agent}. State: {text.show(found.state)}\n")
    rows = [
        (
            m.name,
            m.mode + ", paused" * m.paused,
            _ago(m.last_good_scan),
            f"{m.files:,}",
            f"{m.held_count:,}",
            *_counts(m),
        )
        for m in found.monitors
    ]
    if _has_runs(submitted := found.submitted):
        rows.append(("(no monitor)", "-", "-", "-", "-", *_counts(submitted)))
    print_table(("MONITOR", "MODE", "LAST GOOD SCAN", "FILES", "HELD", "QUEUED", "RUNNING", "FAILED 24H"), rows)
    notes = [f"{monitor.name}: {note}" for monitor in found.monitors for note in _notes(monitor)]
    if submitted.waiting:
        notes.append(f"(no monitor): a run waits: {submitted.waiting}")
    for chain, steps in found.skipping.items():
        end = until_when(found.skipping_until.get(chain)) or " until `filecue unskip`"
        notes.append(f"{chain}: {steps} steps are skipped,{end}")
    for one in found.schedules:
        when = f"its next start is at {local_time(one.next)}" if one.next else "its schedule has no further time"
        notes.append(
            f"{one.chain}: " + (f"its schedule is paused{until_when(one.paused_until)}" if one.paused else when)
        )
    notes += [problem.detail for problem in found.problems if problem.problem == "unsent"]
    _print_notes(notes)


def _print_watches(watches: list[WatchStatus]) -> None:
    rows = (
        (
            text.show(w.name),
            "yes" if w.active else "no",
            w.mode,
            _ago(w.last_good_scan),
            f"{w.files:,}",
            f"{w.held_count:,}",
        )
        for w in watches
    )
    print_table(("WATCH", "ACTIVE", "MODE", "LAST GOOD SCAN", "FILES", "HELD"), rows)
    notes = []
    for watch in watches:
        name = text.show(watch.name)
        notes += [
            f"{name}{'' if watch.active else ', when last active'}: {note}"
            for note in _notes(watch, tells_mode=watch.active)
        ]
        notes += [f"{name}: its snapshot is forgotten when it is next started"] * watch.reset
    _print_notes(notes)


def _print_notes(notes: list[str]) -> None:
    if notes:
        click.echo("\n" + "\n".join(map(text.one_line, notes)))


def _has_runs(queue: QueueStatus) -> bool:
    return bool(queue.queued or queue.running or queue.failed_today)


def _counts(queue: QueueStatus | MonitorStatus) -> tuple[str, ...]:
    return f"{queue.queued:,}", f"{queue.running:,}", f"{queue.failed_today:,}"


def _ago(moment: datetime | None) -> str:
    return text.duration(max(round(time.time() - moment.timestamp()), 0)) + " ago" if moment else "never"


def _passed_over(too_small: int, no_route: int) -> Iterator[str]:
    if too_small:
        yield f"{text.count(too_small, 'file')} {'is' if too_small == 1 else 'are'} too small"
    if no_route:
        yield f"{text.count(no_route, 'file')} {'has' if no_route == 1 else 'have'} no route"


def _notes(monitor: MonitorStatus | WatchStatus, *, tells_mode: bool = True) -> Iterator[str]:
    if monitor.failure:
        yield f"failed: {monitor.failure}"
    elif monitor.why and tells_mode:
        yield f"{monitor.mode}: {monitor.why}"
    if monitor.loop:
        yield monitor.loop
    for folder in monitor.unavailable[:_LISTED]:
        yield f"{text.show(folder.path)} is unavailable: {folder.reason}"
    for held in monitor.held[:_LISTED]:
        yield f"{text.show(held.path)} is held: {held.reason}"
    if monitor.held_count > _LISTED:
        yield f"{monitor.held_count - _LISTED:,} more are held"
    yield from _passed_over(monitor.too_small, monitor.no_route if isinstance(monitor, MonitorStatus) else 0)
    if isinstance(monitor, MonitorStatus):
        labelled = {"a run waits": monitor.waiting, "missing": monitor.missing, "overdue": monitor.overdue}
        yield from (f"{label}: {detail}" for label, detail in labelled.items() if detail)
        yield from [f"paused{until_when(monitor.paused_until)}"] if monitor.paused_until else ()


@click.command()
@click.argument("path", type=common.PATH)
@target_options
@common.json_option
def explain(path: str, target: Target, as_json: bool) -> None:
    """Say why a file did or did not fire, and list its runs.

    PATH is the file where it landed, even if it has gone since, or where it was archived.
    """
    absolute = common.located(path)
    found = operate(target, lambda operations: operations.explain(absolute), needs_agent=False)
    if as_json:
        common.print_json(found)
        return
    click.echo(text.show(found.path))
    for one in [one for one in found.monitors if one.is_related] or found.monitors[:_LISTED]:
        click.echo(text.one_line(f"  {one.monitor}: {one.state}: {one.reason}"))
        for note in _passed_over(one.too_small, one.no_route):
            click.echo(text.one_line(f"  {one.monitor}: in all, {note}"))
    if not found.monitors and found.runs:
        click.echo("  no monitor is configured now; a queued run waits until its own is there again")
    elif not found.monitors:
        click.echo(f"  no match: there are no monitors, and {_ONLY_NAMED}")
    if found.runs:
        click.echo()
        print_runs(found.runs)
        click.echo()
    for run in found.runs:
        for note in _story(run, absolute):
            click.echo(text.one_line(f"{run.id}: {note}"))


def _story(run: RunView, path: str) -> Iterator[str]:
    if run.waiting:
        yield f"waits: {run.waiting}"
    yield from (f"skipped {step.name}: {step.note}" for step in run.steps if step.status == "skipped")
    if run.released:
        yield f"was released while held: {run.released}"
    if run.error:
        yield run.error
    for file in run.files:
        if file.moved_to and path in (str(file.path), file.moved_to):
            yield f"moved to {text.show(file.moved_to)}"
