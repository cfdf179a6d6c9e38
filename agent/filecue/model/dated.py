"""Names and folders with a date in them, such as `PAY_{date:%Y%m%d}.csv` and `done/{date:%Y/%m}`."""

import re
from collections.abc import Callable
from datetime import date, datetime

from filecue.model import values

DATE = re.compile(r"\{date(?::([^{}]*))?\}")
_USUAL = "%Y-%m-%d"
# What each directive gives. A monitor has to know its own folders of any date, so there can be no others in those.
_GIVES = dict.fromkeys("YG", r"(?:19|20)\d\d") | {"F": r"(?:19|20)\d\d-[01]\d-[0-3]\d", "y": r"\d\d"}
_GIVES |= {"m": "(?:0[1-9]|1[0-2])", "d": r"[0-3]\d", "j": r"[0-3]\d\d", "u": "[1-7]", "w": "[0-6]", "H": r"[0-2]\d"}
_GIVES |= dict.fromkeys("MSVUW", r"[0-5]\d")
_NAMES = "aAbB"


def fill(template: str, day: date) -> str:
    return DATE.sub(lambda found: day.strftime(found[1] or _USUAL), template)


def fill_name(template: str, moment: datetime, shift: Callable[[date, int], date]) -> str:
    """In a name, `{date-1}` is an earlier day and `{date+1}` a later one, which `shift` finds."""

    def text(found: re.Match[str]) -> str:
        day = shift(moment.date(), int(found[1] or 0))
        return datetime.combine(day, moment.timetz()).strftime(found[2] or _USUAL)

    filled = re.sub(r"\{date([-+]\d{1,3})?(?::([^{}]*))?\}", text, template)
    if unknown := re.search(r"\{(?:\w+|date[^{}:,]*)(:[^{}]*)?\}", filled):
        raise ValueError(f"{unknown[0]} is not known; write a date as in {{date:%Y%m%d}} or {{date-1:%Y%m%d}}")
    if "/" in filled:
        raise ValueError("is matched against the file's name, so it cannot have a /")
    return filled


def folder(value: object) -> str:
    """A reader of values."""
    template = values.location(value)
    for found in DATE.finditer(template):
        directives = re.findall(r"%(.?)", found[1] or _USUAL)
        if not directives or not {*_GIVES, *_NAMES} >= {*directives}:
            raise ValueError(f"{found[0]} needs some of %{' %'.join([*_GIVES, *_NAMES])}, and takes no other %")
    if (first := DATE.search(template)) and ".." in fill(template[first.start() :], date.today()).split("/"):
        raise ValueError('".." cannot follow a date')
    return template


def fixed_part(template: str) -> str:
    """The folder that the folders of all dates lie below."""
    return _split(template)[0] if DATE.search(template) else template


def first_name(template: str) -> str:
    """A regular expression for the names that a template with a date can give in its `fixed_part`."""
    pieces = re.split(r"%(.)", _split(template)[1].partition("/")[0])
    return "".join(_what_it_gives(piece) if at % 2 else re.escape(piece) for at, piece in enumerate(pieces))


def starts_a_name(template: str) -> bool:
    return _split(template)[1].startswith("%")


def _what_it_gives(directive: str) -> str:
    if directive not in _NAMES:
        return _GIVES.get(directive, "%")
    days = (date(2001, month, day) for month in range(1, 13) for day in range(1, 8))
    return f"(?:{'|'.join(sorted({re.escape(day.strftime('%' + directive)) for day in days}))})"


def _split(template: str) -> tuple[str, str]:
    """The fixed part, and the rest as a format for `strftime`."""
    first = DATE.search(template)
    assert first
    above, slash, start = template[: first.start()].rpartition("/")
    pieces = DATE.split(start + template[first.start() :])
    rest = "".join(piece or _USUAL if at % 2 else piece.replace("%", "%%") for at, piece in enumerate(pieces))
    return above or slash or ".", rest
