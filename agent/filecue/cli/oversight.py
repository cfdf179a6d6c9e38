"""`filecue due` and `audit`."""

from collections.abc import Sequence
from datetime import date, datetime

import click

from filecue.cli import common
from filecue.cli.operating import Target, local_time, operate, print_table, span_options, target_options
from filecue.model import clock, text
from filecue.ops.board import Due

_DAY = common.Read(lambda typed: clock.day_as_typed(typed, date.today()), "date")
_FOR_PEOPLE = 50


@click.command()
@click.option("--from", "first", type=_DAY, help="The first day, as in 2027-01-31. Default: today.")
@click.option("--to", "last", type=_DAY, help="The last day. Default: today.")
@click.option("--monitor", help="Only this monitor's deadlines.")
@target_options
@common.json_option
def due(first: date | None, last: date | None, monitor: str | None, target: Target, as_json: bool) -> None:
    """Show the files that are due today, and which have come."""
    if first and last and last < first:
        raise click.UsageError(f"--to {last} is before --from {first}")
    rows = operate(target, lambda operations: operations.due(first, last, monitor))
    if as_json:
        common.print_json(rows)
    elif rows:
        print_table(
            ("DEADLINE", "MONITOR", "EXPECTED", "STATE", "CAME", "USUALLY", "SIZE", "USUAL SIZE", "RUN"),
            map(_row, rows),
        )
    else:
        click.echo("Nothing is due then." if first or last else "Nothing is due today.")


def _row(row: Due) -> Sequence[object]:
    def time_of(moment: str | None) -> str | None:
        """With its date only if that is not the deadline's."""
        return moment and moment[11 if moment[:10] == row.deadline[:10] else 5 : 16].replace("T", " ")

    deadline = datetime.fromisoformat(row.deadline)
    expected = text.show(row.expected) + f" ({row.files:,} of {row.count:,})" * (row.count > 1)
    return (
        deadline.isoformat(" ", "seconds" if deadline.second else "minutes"),
        row.monitor,
        expected,
        row.state + ", overdue" * row.overdue + " (not watched)" * (not row.watched),
        time_of(row.arrival),
        time_of(row.usual_arrival),
        *(None if size is None else text.rough_size(size) for size in (row.size, row.usual_size)),
        row.run and f"{row.run} {row.run_status}",
    )


@click.command()
@span_options
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), help="Only the latest N. Default: 50; all with --json.")
@target_options
@common.json_option
def audit(since: float | None, until: float | None, limit: int | None, target: Target, as_json: bool) -> None:
    """List who has changed what, when and why."""
    limit = limit or (None if as_json else _FOR_PEOPLE)
    entries = operate(target, lambda operations: operations.audit(since, until, limit), needs_agent=False)
    if as_json:
        common.print_json(entries)
    elif entries:
        rows = ((local_time(one.time), one.who, one.action, one.target, one.detail, one.reason) for one in entries)
        print_table(("TIME", "WHO", "ACTION", "TARGET", "DETAIL", "REASON"), rows)
    else:
        click.echo("No commands.")
