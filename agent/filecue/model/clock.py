"""Days, times of day, time zones and cron lines, as they are written in a configuration or a flag."""

import contextlib
import functools
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from filecue.model import values
from filecue.model.text import suggestion

_NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def day(value: object) -> date:
    with contextlib.suppress(ValueError):
        if 1970 < (found := date.fromisoformat(str(value).strip())).year < 3000:
            return found
    raise ValueError('not a date, as in "2027-12-24"')


def time_of_day(value: object) -> time:
    if isinstance(value, time):
        return value
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", values.text(value).strip())
    if not match:
        raise ValueError('not a time of day, as in "09:30"')
    return time(int(match[1]), int(match[2]), int(match[3] or 0))


def window(value: object) -> tuple[time, time]:
    try:
        start, end = (part.strip() for part in re.split("[-\u2013]", values.text(value)))
        return time_of_day(start), time.max if end == "24:00" else time_of_day(end)
    except ValueError:
        raise ValueError('not a span of the day, as in "05:00-18:00"') from None


def zone_name(value: object) -> str:
    import zoneinfo

    name = values.text(value)
    try:
        zone(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("not a known time zone" + suggestion(name, zoneinfo.available_timezones())) from None
    return name


class _HostZone(tzinfo):
    """The zone that the C library goes by, which knows every form of TZ. `astimezone()` gives only today's offset."""

    def utcoffset(self, moment: datetime | None) -> timedelta | None:
        if moment is None:
            return None
        return timedelta(
            seconds=round(moment.replace(tzinfo=UTC).timestamp() - moment.replace(tzinfo=None).timestamp())
        )

    def dst(self, moment: datetime | None) -> None:
        return None

    def tzname(self, moment: datetime | None) -> str | None:
        return moment.replace(tzinfo=None).astimezone().tzname() if moment else None

    def fromutc(self, moment: datetime) -> datetime:
        return datetime.fromtimestamp(moment.replace(tzinfo=UTC).timestamp()).replace(tzinfo=self)


@functools.cache
def zone(name: str | None) -> tzinfo:
    import zoneinfo

    return zoneinfo.ZoneInfo(name) if name else _HostZone()


def cron(value: object) -> str:
    from cronsim import CronSim, CronSimError

    line = str(value) if isinstance(value, time) else values.text(value).strip()
    line = _NICKNAMES.get(line.lower(), line)
    if re.fullmatch(r"\d?\d(:\d\d){1,2}", line):
        daily = time_of_day(line)
        return f"{daily.second} {daily.minute} {daily.hour} * * *".removeprefix("0 ")
    try:
        next(CronSim(line, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f'not a cron line, as in "0 5 * * 1-5", or a time of day ({str(error).lower() or "it never comes"})'
        ) from None
    return line


def day_as_typed(value: object, today: date) -> date:
    """In a flag, where it may be a word too."""
    offset = {"yesterday": -1, "today": 0, "tomorrow": 1}.get(str(value).strip().lower())
    return day(value) if offset is None else today + timedelta(days=offset)


def moment(value: object, now: float, *, is_ahead: bool, ends_day: bool = False) -> float:
    """A date, a time of day or both, on the host's clock. A duration counts from now, back unless it `is_ahead`.

    A date stands for its beginning, or with `ends_day` for its end. A time of day is the nearest in that direction.
    """
    typed, way, today = values.text(value).strip(), 1 if is_ahead else -1, date.fromtimestamp(now)
    its_day, _, its_time = typed.partition(" ")
    with contextlib.suppress(ValueError):
        return datetime.combine(day_as_typed(typed, today) + timedelta(days=ends_day), time()).timestamp()
    with contextlib.suppress(ValueError):
        return datetime.combine(day_as_typed(its_day, today), time_of_day(its_time)).timestamp()
    with contextlib.suppress(ValueError):
        if day(typed[:10]):
            return datetime.fromisoformat(typed.upper()).timestamp()
    with contextlib.suppress(ValueError):
        same_day = datetime.combine(today, time_of_day(typed))
        return (same_day if (same_day.timestamp() > now) == is_ahead else same_day + timedelta(days=way)).timestamp()
    with contextlib.suppress(ValueError):
        if typed[-1:].isalpha() or not is_ahead:  # 18.00 and 1800 are meant as times of day, and not as seconds.
            return now + way * values.duration(typed)
    raise ValueError('not a date, time or duration, as in 2027-01-31, "2027-01-31 06:00", 06:00 or 2h')
