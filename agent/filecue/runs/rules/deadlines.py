"""Which files are due when, and which deadline a file belongs to. Plain functions that are handed the time."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from filecue.config.config import Config
from filecue.config.schema import Expect
from filecue.model import dated, patterns
from filecue.model.deadlines import ReadyFile, Verdict
from filecue.model.text import composed
from filecue.model.timetable import Timetable


class Deadlines(NamedTuple):
    """Those of one monitor."""

    monitor: str
    expect: Expect
    times: Timetable
    ignore_case: bool

    @classmethod
    def of(cls, config: Config, monitor: str) -> Self:
        table = config.monitors[monitor]
        assert table.expect
        return cls(monitor, table.expect, config.deadlines_of(table.expect), table.options.ignore_case)

    def blank(self, deadline: float, previous: float | None = None) -> Verdict:
        """Before any file has been counted. Whoever knows the `previous` deadline spares the search for it."""
        expect = self.expect
        # Without `within`, a file counts for a deadline if it came after the one before.
        since = deadline - expect.within if expect.within else previous or self.times.before(deadline)
        name = _name_due(expect.match, self.times, deadline) if expect.match else "*"
        return Verdict(self.monitor, deadline, since, name, expect.count, done_by=self.done_by(deadline))

    def blanks(self, deadlines: Iterable[float]) -> Iterator[Verdict]:
        """For deadlines that follow each other."""
        previous = None
        for deadline in deadlines:
            yield self.blank(deadline, previous)
            previous = deadline

    def done_by(self, deadline: float) -> float | None:
        """Its first time at or after the deadline, on whatever day."""
        line = self.expect.done_by
        return Timetable((line,), self.expect.timezone).after(deadline - 0.5) if line else None

    def is_named(self, verdict: Verdict, names: Iterable[str]) -> bool:
        return any(map(_matcher(verdict.expected, self.ignore_case).match, map(composed, names)))

    def counted(self, verdict: Verdict, files: Iterable[ReadyFile]) -> Verdict:
        """With the first of these that it asks for. A file that is sent again is still one file."""
        sizes: dict[str, int] = {}
        for file in files:
            if file.path not in sizes and self.is_named(verdict, file.names):
                sizes[file.path], last = file.size or 0, file
                if len(sizes) == verdict.wanted:
                    break
        if not sizes:
            return verdict
        size = None if last.size is None else sum(sizes.values())
        return verdict.replace(files=len(sizes), size=size, ready=last.ready, path=last.path, run=last.run)

    def late_for(self, file: ReadyFile, passed: Sequence[Verdict]) -> Verdict | None:
        """The missed deadline whose late file this is. `passed` has the latest ones on record, newest first."""
        previous = self.times.before(math.ceil(file.ready))
        following = self.times.after(previous if previous > -math.inf else file.ready)
        next_one = self.blank(following) if following < math.inf else None
        is_named_for_next = next_one is not None and self.is_named(next_one, file.names)
        serves_next = next_one is not None and is_named_for_next and file.ready > next_one.since
        if not passed:  # Nobody was watching at the last one, so it gets only what the next has no use for.
            passed = [self.blank(previous)] if previous > -math.inf and not serves_next else []
        # Downtime or a gate may have kept it for long, and that does not make it the file of a later deadline.
        landed = min(file.landed, file.ready)
        for one in itertools.takewhile(lambda one: one.deadline >= landed, passed):
            if one.since < landed and not one.was_in_time and self.is_named(one, file.names):
                return one
        # Only a name with a date in it can point further back than the last deadline.
        its = next((one for one in passed[: 1 if is_named_for_next else None] if self.is_named(one, file.names)), None)
        if its is None or its.was_in_time or its.deadline >= file.ready:
            return None
        is_in_first_half = self.expect.within is None and landed <= (its.deadline + following) / 2
        return its if is_in_first_half or not serves_next else None

    def runs_until(self, verdict: Verdict) -> float:
        """Up to when a further run of one of its files is for this deadline. With a date in the name, any is."""
        following = self.times.after(verdict.deadline)
        if following == math.inf or self.blank(following, verdict.deadline).expected != verdict.expected:
            return math.inf
        return max((verdict.deadline + following) / 2, verdict.done_by or 0)


def all_of(config: Config) -> dict[str, Deadlines]:
    return {name: Deadlines.of(config, name) for name, table in config.monitors.items() if table.expect}


@functools.lru_cache(maxsize=256)
def _name_due(match: str, times: Timetable, deadline: float) -> str:
    return dated.fill_name(match, times.local(deadline), times.calendar.shift)


@functools.lru_cache(maxsize=256)
def _matcher(expected: str, ignore_case: bool) -> re.Pattern[str]:
    return re.compile(patterns.segment_regex(expected, dot_names=True), re.IGNORECASE if ignore_case else 0)
