"""An imported `<run_time>` starts its chain at just the same times, or not at all."""

import random
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from live_folder import converted, fails, imported_by_the_command, job, job_chain, params

from filecue.importers.draft import checked

SCRIPT = '<script language="shell">true</script>'
AT_SIX = '<period single_start="06:00"/>'
DAILY = f"<run_time>{AT_SIX}</run_time>"


def alone(site, run_time, attributes="", name="c"):
    site.write(f"live/{name}.job.xml", f"<job {attributes}>{SCRIPT}{run_time}</job>")


def ordered(site, run_time, attributes="", of_the_job=""):
    site.write("live/task.job.xml", f'<job order="yes">{SCRIPT}{of_the_job}</job>')
    job_chain(site, "s task")
    site.write("live/c,a.order.xml", f"<order {attributes}>{run_time}</order>")


def configured(site, inside, attributes=""):
    site.write("live/scheduler.xml", f"<spooler><config {attributes}>{inside}</config></spooler>")


def days(kind, numbers, inside=AT_SIX):
    return f'<{kind}><day day="{numbers}">{inside}</day></{kind}>'


def holidays(*dates, inside=""):
    return "<holidays>" + "".join(f'<holiday date="{day}"/>' for day in dates) + f"{inside}</holidays>"


def starts(tables, first, count=1, form="%d %H:%M", chain="c"):
    """In UTC, over that many days."""
    timetable = checked(tables).schedules[chain]
    timetable = timetable._replace(timezone=timetable.timezone or "UTC")
    begin = datetime.fromisoformat(first).replace(tzinfo=UTC).timestamp()
    moments = timetable.between(begin - 1, begin + count * 86400 - 1)
    return [datetime.fromtimestamp(moment, UTC).strftime(form) for moment in moments]


def first_week(tables, chain="c"):
    """The days of the month, from Monday 1 March 2027."""
    return "".join(day[1] for day in starts(tables, "2027-03-01", 7, "%d", chain))


@pytest.mark.parametrize("write", [alone, ordered])
@pytest.mark.parametrize(
    ("attributes", "inside", "schedule"),
    [
        ('single_start="6:30" let_run="no" once="no"', "", "30 6 * * *"),
        ('single_start="06:30:15" repeat="5" begin="09:00"', "", "15 30 6 * * *"),
        ('single_start="01:00"', AT_SIX + '<period single_start="18:00"/>', "0 6,18 * * *"),
        ("", AT_SIX + '<period single_start="18:30"/>', ["0 6 * * *", "30 18 * * *"]),
        ('absolute_repeat="00:15" begin="08:00" end="18:00"', "", "*/15 8-17 * * *"),
        ('absolute_repeat="10"', "", "*/10 * * * * *"),
        ('absolute_repeat="3600" begin="08:00"', '<period end="03:00"/>', "0 0-2 * * *"),
        ("", '<period absolute_repeat="01:30" begin="08:00" end="12:30"/>', ["0 8,11 * * *", "30 9 * * *"]),
        ("", days("weekdays", "1 2 3 4 5"), "0 6 * * 1-5"),
        ("", days("weekdays", "7 Saturday mi"), "0 6 * * 0,3,6"),
        ("", AT_SIX + days("weekdays", "1", ""), "0 6 * * 1"),
        ('single_start="07:00"', days("monthdays", "01 15", ""), "0 7 1,15 * *"),
        ("", days("monthdays", "15") + days("ultimos", "0"), "0 6 15,L * *"),
        ("", days("monthdays", "13") + days("weekdays", "5"), ["0 6 13 * *", "0 6 * * 5"]),
        ("", f'<month month="january 7">{days("monthdays", "2")}</month>', "0 6 2 1,7 *"),
        ("", f'<month month="2">{days("monthdays", "28 30")}</month>', "0 6 28 2 *"),
    ],
)
def test_the_lines(site, write, attributes, inside, schedule):
    write(site, f"<run_time {attributes}>{inside}</run_time>")
    tables, notes = converted(site)
    chain = tables["chains"]["c"]
    assert (chain["schedule"], chain["max_runs"], notes) == (schedule, 1, "")
    assert "calendars" not in tables and "timezone" not in chain


def test_any_interval_gives_just_its_times(site):
    chance = random.Random(1)
    for interval in (1, 7, 45, 90, 420, 1000, 2700, 5400, 25_200, 100_000):
        begin = chance.randrange(80_000)
        end = min(86_399, begin + chance.randrange(1, 80 * interval))
        first, last = (time.strftime("%H:%M:%S", time.gmtime(moment)) for moment in (begin, end))
        alone(site, f'<run_time begin="{first}" end="{last}" absolute_repeat="{interval}"/>')
        expected = [time.strftime("%H:%M:%S", time.gmtime(moment)) for moment in range(begin, end, interval)]
        assert starts(converted(site)[0], "2027-03-01", form="%H:%M:%S") == expected


def test_counted_weekdays_and_the_last_day(site):
    counted = f'<weekday day="monday" which="2">{AT_SIX}</weekday><weekday day="5 7" which="-1">{AT_SIX}</weekday>'
    alone(site, f"<run_time><monthdays>{counted}</monthdays>{days('ultimos', '0')}</run_time>")
    found = starts(converted(site)[0], "2028-02-01", 60, "%m-%d")
    assert found == ["02-14", "02-25", "02-27", "02-29", "03-13", "03-26", "03-31"]


def test_a_month_replaces_the_usual_days(site):
    august = '<month month="august"><period single_start="09:00"/></month>'
    alone(site, f"<run_time>{days('weekdays', '5')}{august}</run_time>")
    tables = converted(site)[0]
    assert starts(tables, "2027-07-29", 5) == ["30 06:00", "01 09:00", "02 09:00"]
    assert starts(tables, "2027-08-06") == ["06 09:00"]


def test_its_own_zone_beats_that_of_the_configuration(site):
    configured(site, "", 'time_zone="Europe/Berlin"')
    alone(site, DAILY), alone(site, '<run_time single_start="06:00" time_zone="Asia/Tokyo"/>', name="far")
    tables, notes = converted(site)
    assert starts(tables, "2027-03-27", 2) == ["27 05:00", "28 04:00"] and notes == ""
    assert starts(tables, "2027-03-27", chain="far") == ["27 21:00"]


def test_holidays_close_no_weekend_unless_they_name_it(site):
    ordered(site, f"<run_time>{AT_SIX}{holidays('2027-03-02')}</run_time>")
    site.write("live/days.xml", holidays("2027-03-03", inside='<include live_file="rest.xml"/>'))
    site.write("live/rest.xml", holidays(inside=days("weekdays", "7 monday", "")))
    included = holidays(inside='<include live_file="days.xml"/>')
    for name in ("one", "two"):
        alone(site, f"<run_time>{AT_SIX}{included}</run_time>", name=name)
    assert imported_by_the_command(site).stderr == ""
    tables = converted(site)[0]
    assert (first_week(tables), first_week(tables, "one"), first_week(tables, "two")) == ("134567", "2456", "2456")
    assert list(tables["calendars"]) == ["c-holidays", "one-holidays"]


@pytest.mark.parametrize(
    ("attributes", "inside", "week"),
    [
        ("", "", "234567"),
        ("", holidays("2027-03-02"), "134567"),
        ("", "<holidays/>", "1234567"),
        ("", '<holiday date="2027-03-02"/>', "34567"),
        ('when_holiday="ignore_holiday"', "", "1234567"),
        ('when_holiday="next_non_holiday"', "<holidays/>", "1234567"),
    ],
)
def test_the_holidays_of_the_configuration(site, attributes, inside, week):
    configured(site, holidays("2027-03-01"))
    alone(site, f"<run_time {attributes}>{AT_SIX}{inside}</run_time>")
    tables, notes = converted(site)
    assert first_week(tables) == week and "its holidays apply to schedules only" in notes


def test_an_order_has_those_holidays_only_through_a_named_schedule(site):
    configured(site, holidays("2027-03-01"))
    site.write("live/early.schedule.xml", f'<schedule title="T">{AT_SIX}</schedule>')
    ordered(site, '<run_time schedule="early" single_start="09:00"/>')
    site.write("live/c,b.order.xml", f"<order>{DAILY}</order>")
    tables, notes = converted(site)
    assert starts(tables, "2027-03-01", 2, chain="c.a") == ["02 06:00"]
    assert "c.b has no schedule: it waits out the holidays of the job task" in notes
    assert [name for name, chain in tables["chains"].items() if "schedule" in chain] == ["c.a"]


def refusal(site):
    tables, notes = converted(site)
    assert not {"schedule", "calendar", "timezone"} & tables["chains"]["c"].keys() and "calendars" not in tables
    assert "is not imported, so c has no schedule: " in notes
    return tables, notes


@pytest.mark.parametrize(
    ("attributes", "inside", "reason"),
    [
        ('repeat="00:05"', "", 'more often; the nearest is schedule = "*/5 * * * *"'),
        ('once="yes"', AT_SIX, "it has once"),
        ("", AT_SIX + '<at at="2027-03-01 06:00"/>', "single dates"),
        ("", f'<date date="2027-03-01">{AT_SIX}</date>', "single dates"),
        ('start_time_function="sunrise"', AT_SIX, "it has start_time_function"),
        ("", AT_SIX + "<novel/>", "it has <novel>"),
        ("", days("ultimos", "0 1"), "knows only the last"),
        ("", f'<monthdays><weekday day="1" which="-2">{AT_SIX}</weekday></monthdays>', 'which="-2"'),
        ("", days("weekdays", "1 8"), 'day="1 8" in <day> is not understood'),
        ("", f'<month month="2">{days("monthdays", "30")}</month>', "ever comes"),
        ("", f'<month month="2">{AT_SIX}</month>' * 2, "the month 2 twice"),
        ('single_start="24:00"', "", "is not understood"),
        ('absolute_repeat="0"', "", "absolute_repeat is 0"),
        ('absolute_repeat="60" begin="22:00" end="02:00"', "", "after its end"),
        ('single_start="06:00"', '<period begin="08:00"/>', "a <period> without one"),
        ("", AT_SIX + '<period absolute_repeat="07:00"/>', "can overlap"),
        ("", AT_SIX + '<period begin="06:00"/>', "can overlap"),
        ('absolute_repeat="61"', "", "limit of 100 cron lines"),
        ('time_zone="Mars/Olympus"', AT_SIX, "not a known time zone"),
        ('schedule="gone"', "", "gone, is not among the files"),
        ('when_holiday="previous_non_holiday"', AT_SIX + holidays("2027-03-01"), "never moves a start"),
        ("", AT_SIX + '<period single_start="07:00" when_holiday="ignore_holiday"/>' + holidays("2027-03-01"), "some"),
        ("", AT_SIX + holidays("2027-02-30"), "is not a date"),
        ("", days("monthdays", "1") + holidays(inside=days("weekdays", "1 2 3 4 5 6 7", "")), "every day is a"),
        ("", AT_SIX + holidays(inside='<include file="../outside.xml"/>'), "no file inside the folder"),
        ("", AT_SIX + holidays(inside='<include live_file="loop.xml"/>'), "include themselves"),
        ("", AT_SIX + holidays(inside='<include live_file="c.job.xml"/>'), "a file that holds <job>"),
    ],
)
def test_what_cannot_be_said_exactly_gets_no_schedule(site, attributes, inside, reason):
    site.write("outside.xml", holidays("2027-03-01"))
    site.write("live/loop.xml", holidays(inside='<include live_file="loop.xml"/>' * 50))
    alone(site, f"<run_time {attributes}>{inside}</run_time>")
    tables, notes = refusal(site)
    assert reason in notes and not fails(tables, "c")


@pytest.mark.parametrize(
    ("write", "keywords", "reason"),
    [
        (alone, {"attributes": 'enabled="no"'}, "the job is disabled"),
        (alone, {"attributes": 'order="yes"'}, "a job for orders"),
        (ordered, {"attributes": 'suspended="yes"'}, "the order is suspended"),
        (ordered, {"attributes": 'end_state="s"'}, "its chain did not carry over"),
        (ordered, {"of_the_job": '<run_time begin="08:00"/>'}, "it waits for the job task"),
        (ordered, {"of_the_job": '<run_time schedule="gone"/>'}, "may have to wait for the job task"),
    ],
)
def test_what_would_not_have_started_gets_no_schedule(site, write, keywords, reason):
    write(site, DAILY, **keywords)
    assert reason in refusal(site)[1]


@pytest.mark.parametrize("write", [alone, ordered])
def test_a_schedule_never_replaces_a_parameter(site, write):
    write(site, params(Times=3) + DAILY)
    assert "would set its parameter times" in refusal(site)[1]


def test_a_chain_that_needs_a_file_gets_no_schedule(site):
    ordered(site, DAILY)
    nodes = '<job_chain_node state="s" job="task"/><file_order_sink state="e" remove="yes"/>'
    site.write("live/c.job_chain.xml", f"<job_chain>{nodes}</job_chain>")
    tables, notes = refusal(site)
    assert "has no file" in notes and not fails(tables, "c")


@pytest.mark.parametrize(
    ("file", "xml", "reason"),
    [
        ("summer.schedule", '<schedule substitute="early" valid_from="2027-07-01 00:00"/>', "summer stands in for"),
        ("early.schedule", "<schedule>", "early, is not among the files"),
        ("scheduler", f"<config>{holidays('soon')}</config>", 'scheduler.xml: its holiday "soon" is not a date'),
    ],
)
def test_another_file_can_take_the_schedule_away(site, file, xml, reason):
    site.write("live/early.schedule.xml", f"<schedule>{AT_SIX}</schedule>")
    alone(site, '<run_time schedule="early"/>')
    site.write(f"live/{file}.xml", xml)
    assert reason in refusal(site)[1]


def test_what_only_limits_the_times_is_named(site):
    window = f"<run_time>{days('weekdays', '1 2', '')}</run_time>"
    site.write("live/task.job.xml", f'<job order="yes">{SCRIPT}{window}</job>')
    job(site, "free"), job_chain(site, "s task", "t free", inside='<file_order_source directory="in"/>')
    alone(site, '<start_when_directory_changed directory="other"/>' + DAILY, name="both")
    site.write("live/spare.schedule.xml", f"<schedule>{AT_SIX}</schedule>")
    tables, notes = converted(site)
    assert "schedule" not in tables["chains"]["c"] and tables["chains"]["both"]["schedule"] == "0 6 * * *"
    assert "task: its <run_time> only limits when it may run" in notes and "free" not in notes
    assert "both: a new file starts it at any time" in notes and "schedule spare: it is not imported" in notes


def test_huge_ones_are_quick(site):
    dates = [date.today() + timedelta(days=number) for number in range(6000)]
    every_second = "".join(
        f'<day day="{n}"><period absolute_repeat="1" begin="00:00:{n:02}"/></day>' for n in range(1, 32)
    )
    huge = {
        "periods": AT_SIX * 20_000,
        "seconds": "".join(f'<month month="{n}"><monthdays>{every_second}</monthdays></month>' for n in range(1, 13)),
        "dates": AT_SIX + holidays(*dates),
        "search": '<period absolute_repeat="420"/>' + holidays(*dates[:4000]),
    }
    for name, inside in huge.items():
        alone(site, f"<run_time>{inside}</run_time>", name=name)
    began = time.process_time()
    tables, notes = converted(site)
    assert time.process_time() - began < 5 and notes.count("the limit of") == 3
    assert [name for name, chain in tables["chains"].items() if "schedule" in chain] == ["seconds"]
