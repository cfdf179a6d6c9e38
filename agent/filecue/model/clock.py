"""Times of day, time zones and cron lines, as they are written in a configuration."""

import functools
import re
import zoneinfo
from datetime import UTC, datetime, time, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from filecue.model import values
from filecue.model.text import suggestion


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
    return zoneinfo.ZoneInfo(name) if name else _HostZone()


def cron(value: object) -> str:
    line = values.text(value).strip()
    if re.fullmatch(r"\d?\d:\d\d", line):
        daily = time_of_day(line)
        return f"{daily.minute} {daily.hour} * * *"
    try:
        next(CronSim(line, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f'not a cron line, as in "0 5 * * 1-5" ({str(error).lower() or "it never comes"})') from None
    return line
