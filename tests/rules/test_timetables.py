"""Calendars and timetables, against a model that goes through the days one by one."""

import itertools
import math
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import holidays
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filecue.config.tables import Place
from filecue.model import clock, dated
from filecue.model.calendars import EVERY_DAY, WEEKDAYS, Calendar
from filecue.model.errors import ConfigError
from filecue.model.timetable import Timetable

ZONES = ["Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "UTC"]
# Christmas, Easter, and the days before the clocks change in those zones.
EVES = [date(2027, *day) for day in ((12, 22), (3, 12), (3, 25), (4, 2), (9, 3), (10, 1), (10, 29), (11, 5))]


def calendar(**keys):
    return Place().require(Calendar, keys)


@st.composite
def weeks(draw):
    """A first day, a calendar, and the working days of the fortnight around it."""
    first, code = draw(st.sampled_from(EVES)), draw(st.sampled_from(["ECB", "DE-BY", "US"]))
    days = [first + timedelta(n) for n in range(-7, 8)]
    named = draw(st.dictionaries(st.sampled_from(days), st.booleans(), max_size=3))
    weekend = draw(st.sampled_from([["sat", "sun"], ["fri", "sat"], []]))
    off = holidays.country_holidays(*code.split("-"))
    working = [day for day in days if named.get(day, WEEKDAYS[day.weekday()] not in weekend and day not in off)]
    lists = {key: [day for day in named if named[day] is (key == "open")] for key in ("open", "closed")}
    return first, calendar(holidays=code, weekend=weekend, **lists), working


def first_moment_at_or_after(day, hour, zone):
    """By the wall clock, minute by minute."""
    wanted = datetime.combine(day, time(hour, 15))
    moments = itertools.count(wanted.replace(tzinfo=zone).timestamp() - 3 * 3600, 900)
    return next(moment for moment in moments if datetime.fromtimestamp(moment, zone).replace(tzinfo=None) >= wanted)


@settings(max_examples=150)
@given(weeks(), st.sampled_from(ZONES), st.sampled_from([0, 1, 2, 3, 23]), st.sampled_from([0, 20]), st.data())
def test_a_daily_time_comes_once_on_each_working_day_however_long_the_pauses(week, name, hour, second, data):
    (first, days, working), zone = week, ZoneInfo(name)
    times = Timetable((clock.cron(f"{hour}:15:{second:02}"),), name, days)
    start, end = (datetime.combine(first + timedelta(n), time(12), zone).timestamp() for n in (0, 6))
    all_times = [first_moment_at_or_after(day, hour, zone) + second for day in working]
    wanted = [moment for moment in all_times if start < moment <= end]
    near = st.builds(lambda at, off: at + off, st.sampled_from(wanted or [start]), st.integers(-4000, 4000))
    looks = data.draw(st.lists(near | st.floats(start, end), max_size=12))
    looks = sorted({start, end, *(look for look in looks if start < look < end)})
    assert [one for span in itertools.pairwise(looks) for one in times.passed(*span)] == wanted
    for earlier, later in itertools.pairwise(all_times):
        assert (times.after(earlier), times.before(later), times.before(earlier + 0.5)) == (later, earlier, earlier)


@settings(max_examples=60)
@given(weeks(), st.integers(-2, 2).filter(bool))
def test_a_date_in_a_name_counts_in_working_days(week, count):
    first, days, working = week
    beyond = [day for day in working if day > first] if count > 0 else [day for day in working[::-1] if day < first]
    if len(beyond) >= abs(count):
        name = dated.fill_name(f"{{date{count:+}:%m%d}}_{{date:%d_%H}}", datetime.combine(first, time(5)), days.shift)
        assert name == f"{beyond[abs(count) - 1]:%m%d}_{first:%d}_05"


@pytest.mark.parametrize(("day", "hours"), [(date(2027, 3, 28), 23), (date(2027, 10, 31), 25)])
def test_an_hourly_time_comes_every_hour_of_a_short_or_long_day(day, hours):
    zone = ZoneInfo("Europe/Berlin")
    span = (datetime.combine(day + timedelta(n), time(), zone).timestamp() for n in (0, 1))
    found = [*Timetable(("30 * * * *", "0 30 * * * *"), "Europe/Berlin").between(*span)]
    assert [later - earlier for earlier, later in itertools.pairwise(found)] == [3600] * (hours - 1)


def test_crons_own_nicknames_and_a_time_with_seconds():
    assert [*map(clock.cron, ("@Daily", "5:00", time(5, 0, 30)))] == ["0 0 * * *", "0 5 * * *", "30 0 5 * * *"]


def test_after_a_long_downtime_only_the_latest_times_are_listed():
    assert Timetable(("* * * * * *",), "UTC").passed(1e9, 2e9) == [2e9 - n for n in range(9999, -1, -1)]


def test_a_time_that_never_falls_on_a_working_day_never_comes():
    times = Timetable(("0 5 * * sat",), "UTC", calendar())
    assert (times.after(1.8e9), times.before(1.8e9)) == (math.inf, -math.inf)


@pytest.mark.parametrize(
    ("keys", "day", "is_open"),
    [
        ({"holidays": "ecb"}, date(2027, 3, 26), False),
        ({"holidays": "DE"}, date(2027, 1, 6), True),
        ({"holidays": "de-by"}, date(2027, 1, 6), False),
        ({"holidays": ["ECB", "XNYS"]}, date(2027, 7, 5), False),
        ({"holidays": "ECB", "open": "2027-03-26"}, date(2027, 3, 26), True),
        ({"weekend": ["Friday", "SAT"]}, date(2027, 1, 8), False),
        ({"weekend": ["Friday", "SAT"]}, date(2027, 1, 10), True),
    ],
)
def test_calendars_as_people_type_them(keys, day, is_open):
    assert (calendar(**keys).is_open(day), EVERY_DAY.is_open(day)) == (is_open, True)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"holidays": "EZB"}, 'as in "ECB"'),
        ({"holidays": "utils"}, "not the code of a market or country"),
        ({"holidays": "DE-XX"}, "DE has no such region; choose from BB"),
        ({"closed": ["24.12.2027"]}, "not a date"),
        ({"closed": ["2027-12-24"], "open": [date(2027, 12, 24)]}, "2027-12-24 is both open and closed"),
        ({"weekend": WEEKDAYS}, "has no working day"),
    ],
)
def test_mistakes_in_a_calendar(keys, said):
    with pytest.raises(ConfigError, match=said):
        calendar(**keys)


@pytest.mark.parametrize(
    ("typed", "way", "meant"),
    [
        ("2h", {"is_ahead": True}, (7, 14)),
        ("06:00", {"is_ahead": True}, (8, 6)),
        ("18:00", {"is_ahead": True}, (7, 18)),
        ("18:00", {"is_ahead": False}, (6, 18)),
        ("20270105", {"is_ahead": False}, (5, 0)),
        ("2027-01-05", {"is_ahead": False, "ends_day": True}, (6, 0)),
        ("2027-01-05 06:00", {"is_ahead": False, "ends_day": True}, (5, 6)),
    ],
)
def test_a_moment_as_people_type_it(typed, way, meant):
    assert clock.moment(typed, datetime(2027, 1, 7, 12).timestamp(), **way) == datetime(2027, 1, *meant).timestamp()
