"""Which days are working days."""

import functools
from collections.abc import Container, Iterator
from datetime import date, timedelta
from typing import Annotated

from filecue.model import clock, values
from filecue.model.options import Key, Table
from filecue.model.text import suggestion

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
LONGEST_CLOSURE = timedelta(days=10 * 366)  # No search for a working day goes further.


@functools.cache
def _holidays_of(code: str) -> Container[date]:
    """Raises ValueError."""
    import holidays
    from holidays.registry import EntityLoader

    name, _, region = code.upper().partition("-")
    markets, countries = [*EntityLoader.get_financial_codes()], [*EntityLoader.get_country_codes()]
    if name not in (*markets, *countries):
        raise ValueError('not the code of a market or country in the holidays package, as in "ECB", "DE" or "DE-BY"')
    of = holidays.financial_holidays if name in markets else holidays.country_holidays
    regions = {one.upper(): one for one in of(name).subdivisions}
    if "-" in code and region not in regions:
        raise ValueError(f"{name} has no such region" + suggestion("", regions.values()))
    return of(name, subdiv=regions.get(region))


def _code(value: object) -> str:
    _holidays_of(code := values.text(value).strip())
    return code


def _day(value: object) -> str:
    return clock.day(value).isoformat()


def _weekday(value: object) -> str:
    return values.choice(*WEEKDAYS)(str(value).strip()[:3] if str(value).strip().lower() in _FULL_NAMES else value)


class Calendar(Table, frozen=True, kw_only=True):
    """A day that is named beats the weekend and the holidays."""

    holidays: Annotated[tuple[str, ...], Key(values.several(_code))] = ()
    closed: Annotated[tuple[str, ...], Key(values.several(_day))] = ()
    open: Annotated[tuple[str, ...], Key(values.several(_day))] = ()
    weekend: Annotated[tuple[str, ...], Key(values.several(_weekday))] = ("sat", "sun")

    def conflicts(self) -> Iterator[str]:
        if both := {*self.open} & {*self.closed}:
            yield f"{min(both)} is both open and closed"
        if len({*self.weekend}) == len(WEEKDAYS) and not self.open:
            yield "has no working day"

    def is_open(self, day: date) -> bool:
        if (named := day.isoformat()) in self.open:
            return True
        if named in self.closed or WEEKDAYS[day.weekday()] in self.weekend:
            return False
        return not any(day in _holidays_of(code) for code in self.holidays)

    def shift(self, day: date, count: int) -> date:
        """That many working days later, or earlier if it is negative."""
        step, last_open = timedelta(days=1 if count > 0 else -1), day
        while count and abs(day - last_open) < LONGEST_CLOSURE:
            if self.is_open(day := day + step):
                count, last_open = count - step.days, day
        return last_open


EVERY_DAY = Calendar(weekend=())
