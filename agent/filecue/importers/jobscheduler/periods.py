"""The periods of a `<run_time>` or a `<schedule>`, and the days on which each applies."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from filecue.importers.jobscheduler.tags import Tag, Unfit

DAY = 24 * 3600
MONTHS = range(1, 13)
_ELEMENT_LIMIT = 1000
_DAY_SETS = ("weekdays", "monthdays", "ultimos")
_WEEKDAY_NAMES = (
    ("0", "7", "sun", "sunday", "so", "sonntag"),
    ("1", "mon", "monday", "mo", "montag"),
    ("2", "tue", "tuesday", "di", "dienstag"),
    ("3", "wed", "wednesday", "mi", "mittwoch"),
    ("4", "thu", "thursday", "do", "donnerstag"),
    ("5", "fri", "friday", "fr", "freitag"),
    ("6", "sat", "saturday", "sa", "samstag"),
)
_MONTH_NAMES = "january february march april may june july august september october november december"
_WEEKDAYS = {name: number for number, names in enumerate(_WEEKDAY_NAMES) for name in names}
_MONTHS = {word: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for word in (name, str(number))}
_MONTHDAYS = {str(number): number for number in range(1, 32)}
_ULTIMOS = {str(number): number for number in range(31)}


class Period(NamedTuple):
    """In seconds from midnight, without its end. One that starts nothing only says when a job may run."""

    begin: int = 0
    end: int = DAY
    is_single: bool = False
    absolute_repeat: int = 0
    repeat: int = 0
    when_holiday: str = "suppress"

    @property
    def interval(self) -> int:
        return self.repeat or self.absolute_repeat

    @property
    def starts(self) -> bool:
        return self.is_single or bool(self.interval)


class Day(NamedTuple):
    """Weekdays count from Sunday, which is 0. Two days of one kind never fall on the same date."""

    kind: Literal["weekday", "nth weekday", "last weekday", "monthday", "last day"]
    number: int = 0
    which: int = 0


Days = dict[Day, frozenset[Period]]
Plan = dict[int, Days]
"""For each month."""

EVERY_WEEKDAY = tuple(Day("weekday", number) for number in range(7))
ALWAYS: Plan = dict.fromkeys(MONTHS, dict.fromkeys(EVERY_WEEKDAY, frozenset([Period()])))


def read(top: Tag) -> Plan:
    """Raises Unfit. A `<month>` replaces all else in its months, and inherits nothing."""
    if top.switch("once"):
        raise Unfit("it has once, which starts it whenever JobScheduler starts")
    if top.peek("at") or top.peek("date"):
        raise Unfit("it names single dates, and a cron line has no year")
    reader = _Reader()
    plan = dict.fromkeys(MONTHS, usual := reader.days(top))
    for tag in top.children("month"):
        days = reader.days(tag)
        for month in _numbers(tag, "month", _MONTHS):
            if plan[month] is not usual:
                raise Unfit(f"it has the month {month} twice")
            plan[month] = days
    return plan


def weekdays(tag: Tag) -> set[int]:
    return _numbers(tag, "day", _WEEKDAYS)


class _Reader:
    def __init__(self) -> None:
        self._count = 0

    def days(self, top: Tag) -> Days:
        """A day without periods takes those that stand before it, or else the one that `top` itself describes."""
        inherited, found = self._period(top, Period()), defaultdict[Day, set[Period]](set)
        listed: set[Period] = set()
        for child in top.children("period", *_DAY_SETS):
            if child.name == "period":
                listed.add(self._period(child, inherited))
                continue
            for tag in child.children("day", "weekday") if child.name == "monthdays" else child.children("day"):
                self._count_one()
                own = {self._period(period, inherited) for period in tag.children("period")}
                for day in _days_of(tag, child.name):
                    found[day] |= own or listed or {inherited}
        if not any(top.peek(name) for name in (*_DAY_SETS, "month")):
            return dict.fromkeys(EVERY_WEEKDAY, frozenset(listed or {inherited}))
        return {day: frozenset(periods) for day, periods in found.items()}

    def _count_one(self) -> None:
        self._count += 1
        if self._count > _ELEMENT_LIMIT:
            raise Unfit(f"it has more than the limit of {_ELEMENT_LIMIT:,} periods and days")

    def _period(self, tag: Tag, inherited: Period) -> Period:
        """Its begin and end are never inherited."""
        self._count_one()
        tag.ignore("let_run", "begin", "end", "repeat", "absolute_repeat")  # Beside single_start they do not count.
        when_holiday = tag.get("when_holiday") or inherited.when_holiday
        if tag.get("single_start"):
            start = _time(tag, "single_start", latest=DAY - 1)
            return Period(start, start + 1, is_single=True, when_holiday=when_holiday)
        if inherited.is_single:
            raise Unfit("it has a single_start, and inside it a <period> without one")
        begin, end = _time(tag, "begin") if tag.get("begin") else 0, _time(tag, "end") if tag.get("end") else DAY
        if begin > end:
            raise Unfit(f"a period begins at {tag.get('begin')}, after its end")
        period = inherited._replace(begin=begin, end=end, when_holiday=when_holiday)
        if tag.get("absolute_repeat"):
            if not (interval := _interval(tag, "absolute_repeat")):
                raise Unfit("its absolute_repeat is 0")
            return period._replace(absolute_repeat=interval, repeat=0)
        return period._replace(repeat=_interval(tag, "repeat")) if tag.get("repeat") else period


def _days_of(tag: Tag, day_set: str) -> Iterator[Day]:
    if day_set == "weekdays":
        yield from (Day("weekday", number) for number in weekdays(tag))
    elif day_set == "ultimos":
        if _numbers(tag, "day", _ULTIMOS) != {0}:
            raise Unfit("it counts days back from the end of the month, and a cron line knows only the last")
        yield Day("last day")
    elif tag.name == "day":
        yield from (Day("monthday", number) for number in _numbers(tag, "day", _MONTHDAYS))
    elif (which := tag.get("which")) == "-1":
        yield from (Day("last weekday", number) for number in weekdays(tag))
    elif re.fullmatch("[1-5]", which):
        yield from (Day("nth weekday", number, int(which)) for number in weekdays(tag))
    else:
        raise Unfit(f'it has which="{which[:60]}", and a cron line knows only 1 to 5, and -1')


def _numbers(tag: Tag, attribute: str, known: dict[str, int]) -> set[int]:
    words = {word.lstrip("0") or "0" for word in tag.get(attribute).lower().split()}
    if not words or words - known.keys():
        raise _not_understood(tag, attribute)
    return {known[word] for word in words}


def _time(tag: Tag, attribute: str, latest: int = DAY) -> int:
    match = re.fullmatch(r"(\d?\d):([0-5]\d)(?::([0-5]\d))?", tag.get(attribute), re.ASCII)
    if not match or (seconds := int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)) > latest:
        raise _not_understood(tag, attribute)
    return seconds


def _interval(tag: Tag, attribute: str) -> int:
    is_in_seconds = re.fullmatch(r"\d{1,9}", tag.get(attribute), re.ASCII)
    return int(tag.get(attribute)) if is_in_seconds else _time(tag, attribute)


def _not_understood(tag: Tag, attribute: str) -> Unfit:
    return Unfit(f'{attribute}="{tag.get(attribute)[:60]}" in <{tag.name}> is not understood')
