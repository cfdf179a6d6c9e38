"""When deadlines and starts fall. Plain functions that are handed the time, in seconds since 1970."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from filecue.model import clock
from filecue.model.calendars import EVERY_DAY, LONGEST_CLOSURE, Calendar

# The clocks go back by at most this. Inside the repeated hour, local time alone does not say what comes next.
_FOLD = 2 * 3600
_HORIZON = LONGEST_CLOSURE.total_seconds()
_MOST_PASSED = 10_000


class Timetable(NamedTuple):
    """The times of some cron lines, on working days.

    As in cron, a fixed time that the clocks skip comes at once after the jump, and a repeated one comes once.
    """

    lines: tuple[str, ...]
    timezone: str | None = None
    calendar: Calendar = EVERY_DAY

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, clock.zone(self.timezone))

    def shown(self, moment: float) -> str:
        """In ISO 8601, with its offset."""
        return _shown(self.timezone, moment)

    def between(self, after: float, upto: float) -> Iterator[float]:
        """In order, and each once."""
        merged = heapq.merge(*(self._times_of(line, after, upto) for line in self.lines))
        return (moment for moment, _ in itertools.groupby(merged))

    def passed(self, after: float, now: float) -> list[float]:
        """As `between`, for the few since the last call. Of very many, it gives only the latest."""
        if (first := self.after(after)) > now:
            return []
        if self.after(first) > now:
            return [first]
        if len(found := [*itertools.islice(self.between(after, now), _MOST_PASSED + 1)]) > _MOST_PASSED:
            found = [*self.between(max(after, _reach_back(self, now, _MOST_PASSED)), now)]
        return found[-_MOST_PASSED:]

    def after(self, moment: float) -> float:
        """Infinity if there is none."""
        return _after(self, moment)

    def before(self, moment: float) -> float:
        """Minus infinity if there is none."""
        return _before(self, moment)

    def _times_of(self, line: str, after: float, upto: float) -> Iterator[float]:
        from cronsim import CronSim

        minutes, seconds = _split(line)
        start = self.local(after - 60)
        dues, last = CronSim(minutes, self.local(after - _FOLD) if start.fold else start), -math.inf
        while (due := next(dues, None)) and (minute := due.timestamp()) <= upto:
            if not self.calendar.is_open(due.date()):
                dues = CronSim(minutes, due.replace(hour=23, minute=59, fold=1))
            elif minute > last:  # Several times that the clocks skip come to the same.
                last = minute
                yield from (moment for second in seconds if after < (moment := minute + second) <= upto)


@functools.lru_cache(maxsize=256)
def _split(line: str) -> tuple[str, list[int]]:
    """The line without its seconds, and those. cronsim minds daylight saving only in a line of five fields."""
    from cronsim import CronSim

    return " ".join(line.split()[-5:]), sorted(CronSim(line, datetime.min).seconds)


# Many monitors share a timetable, and are judged at the same moment.
@functools.lru_cache(maxsize=256)
def _after(timetable: Timetable, moment: float) -> float:
    return next(timetable.between(moment, moment + _HORIZON), math.inf)


@functools.lru_cache(maxsize=256)
def _shown(timezone: str | None, moment: float) -> str:
    return datetime.fromtimestamp(moment, clock.zone(timezone)).isoformat(timespec="seconds")


@functools.lru_cache(maxsize=256)
def _before(timetable: Timetable, moment: float) -> float:
    upto = math.ceil(moment) - 1  # Every time is a whole second.
    return max(timetable.between(_reach_back(timetable, upto, 1), upto), default=-math.inf)


def _reach_back(timetable: Timetable, upto: float, count: int) -> float:
    """A moment since which there have been that many times, if there have ever been, and not vastly more.

    Every search goes forwards, so that all agree where the clocks change.
    """
    reach = 4.0 * count
    while reach < _HORIZON and len([*itertools.islice(timetable.between(upto - reach, upto), count)]) < count:
        reach *= 4
    return upto - min(reach, _HORIZON)
