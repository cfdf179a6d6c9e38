"""The starts in a plan of periods, as cron lines that give just those."""

import calendar
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

from filecue.importers.jobscheduler.periods import MONTHS, Day, Days, Period, Plan
from filecue.importers.jobscheduler.tags import Unfit

LINE_LIMIT = 100
_TOO_MANY = f"it would take more than the limit of {LINE_LIMIT} cron lines"
_LEAP_YEAR = 2000

K = TypeVar("K")
V = TypeVar("V", bound=Hashable)


def lines_of(plan: Plan, closed_weekdays: Collection[int]) -> list[str]:
    """Raises Unfit. What can fall only on a closed weekday is left out, so that no search for it goes on for years."""
    months_of: dict[tuple[str, Day], list[int]] = defaultdict(list)
    times_of = functools.cache(_times)
    for month, days in plan.items():
        _refuse_overlaps(days)
        for day, periods in days.items():
            if not (day.kind.endswith("weekday") and day.number in closed_weekdays):
                for times in times_of(periods):
                    months_of[times, day].append(month)
            if times_of.cache_info().currsize > LINE_LIMIT:
                raise Unfit(_TOO_MANY)
    # Days of the month and of the week get lines of their own, as cron's way of joining the two has exceptions.
    alike = _by_value({key: (key[0], key[1].kind.endswith("weekday"), *months) for key, months in months_of.items()})
    lines = [
        f"{keys[0][0]} {dates}"
        for keys in alike.values()
        if (dates := _dates(sorted(day for _, day in keys), months_of[keys[0]]))
    ]
    if len(lines) > LINE_LIMIT:
        raise Unfit(_TOO_MANY)
    return lines


def _refuse_overlaps(days: Days) -> None:
    """JobScheduler keeps one of two periods that begin together, and follows one that repeats to its end."""
    groups = set(days.values())
    if len({day.kind for day in days}) > 1:
        groups = {frozenset[Period]().union(*groups)}
    for periods in groups:
        begin, latest_end, latest_repeating_end = -1, 0, 0
        for period in sorted(periods):
            if period.begin == begin or period.begin < (latest_end if period.interval else latest_repeating_end):
                raise Unfit("two of its periods can overlap, and JobScheduler then follows only one")
            begin, latest_end = period.begin, max(latest_end, period.end)
            latest_repeating_end = period.end if period.interval else latest_repeating_end


def _times(periods: frozenset[Period]) -> list[str]:
    """The fields up to the hour, of each line that one day needs."""
    seconds_of: dict[int, tuple[int, ...]] = defaultdict(tuple)  # By the minute of the day.
    for period in sorted(periods):
        start, step = period.begin, period.interval or 1
        while period.starts and start < period.end:
            minute, second = divmod(start, 60)
            seconds = range(second, min(60, period.end - minute * 60), step)
            seconds_of[minute] += tuple(seconds)
            start += len(seconds) * step
    found = []
    for shared, of_the_day in _by_value(seconds_of).items():
        by_hour = itertools.groupby(of_the_day, lambda minute: minute // 60)
        minutes_of = {hour: tuple(minute % 60 for minute in minutes) for hour, minutes in by_hour}
        ahead = "" if shared == (0,) else f"{_clock_field(shared, 60)} "
        for minutes, hours in _by_value(minutes_of).items():
            found.append(f"{ahead}{_clock_field(minutes, 60)} {_clock_field(hours, 24)}")
    if len(found) > LINE_LIMIT:
        raise Unfit(_TOO_MANY)
    return found


def _dates(days: list[Day], months: list[int]) -> str | None:
    """The last three fields. None for a day that never comes, such as 30 February."""
    in_months = _field(months, len(MONTHS))
    if days[0].kind.endswith("weekday"):
        plain = [day.number for day in days if day.kind == "weekday"]
        counted = [f"{day.number}#{day.which}" if day.which else f"{day.number}L" for day in days]
        terms = [term for day, term in zip(days, counted, strict=True) if day.number not in plain]
        return f"* {in_months} {','.join(filter(None, [_field(plain, 7), *terms]))}"
    longest = max(calendar.monthrange(_LEAP_YEAR, month)[1] for month in months)
    plain = [day.number for day in days if day.kind == "monthday" and day.number <= longest]
    terms = [_field(plain, 31), "L" * (Day("last day") in days)]
    return f"{','.join(filter(None, terms))} {in_months} *" if any(terms) else None


def _clock_field(numbers: Collection[int], size: int) -> str:
    step = sorted(numbers)[1] if len(numbers) > 2 else 1
    return f"*/{step}" if step > 1 and sorted(numbers) == [*range(0, size, step)] else _field(numbers, size)


def _field(numbers: Collection[int], size: int) -> str:
    return "*" if len(numbers) == size else ",".join(_spans(numbers))


def _spans(numbers: Iterable[int]) -> Iterable[str]:
    for _, pairs in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        span = [number for _, number in pairs]
        yield f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span))


def _by_value(mapping: dict[K, V]) -> dict[V, list[K]]:
    keys_of = defaultdict(list)
    for key, value in mapping.items():
        keys_of[value].append(key)
    return keys_of
