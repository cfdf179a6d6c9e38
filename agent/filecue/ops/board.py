"""The board of what is due. The fields are those of `due --json`."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from pathlib import Path

import msgspec

from filecue.config.config import Config
from filecue.model import clock
from filecue.model.deadlines import State, Verdict
from filecue.model.errors import ConfigError
from filecue.model.records import as_path
from filecue.model.runs import Status
from filecue.runs.rules import deadlines
from filecue.runs.rules.deadlines import Deadlines
from filecue.sources import verdicts
from filecue.store import deadlines as stored
from filecue.store.database import Db
from filecue.store.marks import DEADLINES

MOST_ROWS = 200_000
_USUAL_OF = 20  # Earlier deadlines.


class Due(msgspec.Struct, frozen=True, kw_only=True):
    """Times are ISO 8601, in the zone of the deadline."""

    monitor: str
    deadline: str
    expected: str
    state: State
    watched: bool  # False for a deadline of the past that is not on record.
    count: int
    files: int  # How many of those have come.
    arrival: str | None  # This, `path` and `run` are of the last of them.
    path: Path | None
    size: int | None
    usual_arrival: str | None
    usual_size: int | None
    run: str | None
    run_status: Status | None
    done_by: str | None
    overdue: bool


def read(db: Db, config: Config, first: date | None, last: date | None, only: str | None, now: float) -> list[Due]:
    """A day is that of each monitor's own zone. An end that is not given is today, unless the other lies beyond."""
    rows: list[tuple[float, Due]] = []
    for rule in (rule for rule in deadlines.all_of(config).values() if only in (None, rule.monitor)):
        today, zone = rule.times.local(now).date(), clock.zone(rule.times.timezone)
        days = first or min(today, last or today), (last or max(today, first or today)) + timedelta(days=1)
        after, upto = (datetime.combine(day, time(), zone).timestamp() - 0.5 for day in days)
        rows += _rows(db, rule, after, upto, MOST_ROWS - len(rows), now)
    return [row for _, row in sorted(rows, key=lambda pair: pair[0])]


def _verdicts(db: Db, rule: Deadlines, after: float, upto: float, room: int, now: float) -> list[tuple[Verdict, bool]]:
    """Each with whether it was watched. Where there is a record, it stands, whatever the timetable has become."""
    name = rule.monitor
    mark = DEADLINES.of(db, [name]).get(name, now)
    record_begins = next((one.deadline for one in stored.between(db, name, -math.inf, mark, 1)), math.inf)
    unwatched, ahead = (
        [*itertools.islice(rule.times.between(*span), room + 1)]
        for span in ((after, min(upto, mark, record_begins - 0.5)), (max(after, mark), upto))
    )
    recorded = stored.between(db, name, after, min(upto, mark), room + 1)
    if len(unwatched) + len(recorded) + len(ahead) > room:
        raise ConfigError(f"more than the limit of {MOST_ROWS:,} deadlines; ask for fewer days, or for one --monitor")
    watched = recorded + verdicts.weigh(db, rule, ahead, stored.last_arrivals(db, [name]).get(name))
    return [(one, False) for one in rule.blanks(unwatched)] + [(one, True) for one in watched]


def _rows(db: Db, rule: Deadlines, after: float, upto: float, room: int, now: float) -> Iterator[tuple[float, Due]]:
    def shown(moment: float | None) -> str | None:
        return None if moment is None else rule.times.shown(moment)

    earlier = deque(reversed(stored.latest_met(db, rule.monitor, after, _USUAL_OF)), _USUAL_OF)
    lead, size = _usual(earlier)
    for one, is_watched in _verdicts(db, rule, after, upto, room, now):
        run, is_overdue = verdicts.run_of(db, rule, one, one), one.is_overdue
        if is_overdue is None and is_watched and one.done_by and one.done_by <= now:
            is_overdue = verdicts.undone(db, rule, one, one.done_by) is not None
        row = Due(
            monitor=rule.monitor,
            deadline=rule.times.shown(one.deadline),
            expected=one.expected,
            state=one.state(now),
            watched=is_watched,
            count=one.wanted,
            files=one.files,
            arrival=shown(one.ready),
            path=as_path(one.path) if one.path else None,
            size=one.size,
            usual_arrival=None if lead is None else shown(one.deadline - lead),
            usual_size=size,
            run=run.id if run else None,
            run_status=run.status if run else None,
            done_by=shown(one.done_by),
            overdue=bool(is_overdue),
        )
        yield one.deadline, row
        if one.is_met:
            earlier.append(one)
            lead, size = _usual(earlier)


def _usual(met: deque[Verdict]) -> tuple[float | None, int | None]:
    """How long before its deadline a delivery comes, and its size. Medians, which one bad night does not move."""
    leads = [one.deadline - one.ready for one in met if one.ready]
    sizes = [one.size for one in met if one.size is not None]
    return statistics.median_low(leads) if leads else None, statistics.median_low(sizes) if sizes else None
