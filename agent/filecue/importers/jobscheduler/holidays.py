"""`<holidays>`, with the files that it includes."""

from typing import NamedTuple

from filecue.importers.draft import Table
from filecue.importers.jobscheduler import periods
from filecue.importers.jobscheduler.includes import Includes
from filecue.importers.jobscheduler.live import Item
from filecue.importers.jobscheduler.params import INCLUDE_LIMIT
from filecue.importers.jobscheduler.tags import Tag, Unfit
from filecue.model import clock
from filecue.model.calendars import WEEKDAYS

_DATE_LIMIT = 5000


class Holidays(NamedTuple):
    dates: frozenset[str] = frozenset()
    weekdays: frozenset[int] = frozenset()  # Sunday is 0.

    @property
    def are_none(self) -> bool:
        return not (self.dates or self.weekdays)

    def joined(self, other: "Holidays") -> "Holidays":
        if len(dates := self.dates | other.dates) > _DATE_LIMIT:
            raise Unfit(f"it has more than the limit of {_DATE_LIMIT:,} holidays")
        return Holidays(dates, self.weekdays | other.weekdays)

    def are_among(self, other: "Holidays") -> bool:
        return self.dates <= other.dates and self.weekdays <= other.weekdays

    def as_calendar(self) -> Table:
        """The weekend is written even if it is empty, as a calendar has one unless it says so."""
        weekend = [name for number, name in enumerate(WEEKDAYS, 1) if number % 7 in self.weekdays]
        return {"weekend": weekend, "closed": sorted(self.dates) or None}


class HolidayReader:
    def __init__(self, includes: Includes) -> None:
        self._includes = includes
        self._files: dict[Tag, tuple[Holidays, list[Tag]] | str] = {}  # Many objects include the same one.

    def read(self, tags: list[Tag], owner: Item) -> Holidays:
        """All that these `<holidays>` and `<holiday>` name. Raises Unfit."""
        found, waiting = _named_in(tags)
        for number, include in enumerate(waiting):  # It grows, as an included file may include others.
            if number == INCLUDE_LIMIT:
                raise Unfit(f"its holidays include themselves, or more than the limit of {INCLUDE_LIMIT} files")
            more, further = self._of_file(self._includes.document(include, owner))
            found = found.joined(more)
            waiting += further[:INCLUDE_LIMIT]
        return found

    def _of_file(self, top: Tag) -> tuple[Holidays, list[Tag]]:
        if top not in self._files:
            try:
                if top.name not in ("holidays", "holiday"):
                    raise Unfit(f"its holidays include a file that holds <{top.name}>")
                self._files[top] = _named_in([top])
            except Unfit as reason:
                self._files[top] = str(reason)
        if isinstance(found := self._files[top], str):
            raise Unfit(found)
        return found


def _named_in(tags: list[Tag]) -> tuple[Holidays, list[Tag]]:
    """With the includes among them."""
    entries = [entry for tag in tags for entry in (tag.children() if tag.name == "holidays" else [tag])]
    dates, weekdays, includes = set(), set[int](), []
    for entry in entries:
        if entry.name == "holiday":
            dates.add(_date(entry))
        elif entry.name == "weekdays":
            weekdays.update(*map(periods.weekdays, entry.children("day")))
        elif entry.name == "include":
            includes.append(entry)
        else:
            raise Unfit(f"its holidays have <{entry.name}>")
    for tag in tags:  # JobScheduler reads nothing else in them.
        tag.settle()
    return Holidays().joined(Holidays(frozenset(dates), frozenset(weekdays))), includes


def _date(holiday: Tag) -> str:
    try:
        return clock.day(holiday.get("date")).isoformat()
    except ValueError:
        raise Unfit(f'its holiday "{holiday.get("date")[:60]}" is not a date') from None
