"""`expect`, on a real state file and a clock that the test turns."""

import contextlib
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filecue.config.load import from_tables
from filecue.sources.expectations import judge, put_on_record
from filecue.store import deadlines, opening

BERLIN = ZoneInfo("Europe/Berlin")


def at(*fields):
    return datetime(2027, *fields, tzinfo=BERLIN).timestamp()


@contextlib.contextmanager
def expecting(path=":memory:", **expect):
    monitor = {"path": "in", "expect": {"timezone": "Europe/Berlin", "chain": "page", **expect}}
    config = from_tables(
        {"monitors": {"m": monitor}, "chains": {"page": {"steps": [{"name": "s", "shell": ":"}]}}}, "x"
    )
    with contextlib.closing(opening.connect(str(path), bool)) as db:
        upcoming = {"m": 0}

        def look(now):
            put_on_record(db, config, now)
            verdicts = judge(db, config, upcoming, now)
            upcoming.update(verdicts.upcoming)
            return [params for _, params in verdicts.alarms]

        yield db, look


@settings(max_examples=60)
@given(st.sampled_from([(3, 27), (10, 30)]), st.sampled_from([1, 2, 3]), st.lists(st.integers(1, 9000), max_size=60))
def test_a_daily_deadline_fires_once_a_day_across_both_clock_changes(eve, hour, pauses):
    moments = [at(*eve, 22) + sum(pauses[:index]) for index in range(len(pauses))]
    end = at(*eve, 22) + 14 * 3600
    with expecting(by=f"30 {hour} * * *") as (_, look):
        fired = [alarm for now in (at(*eve, 22), *(m for m in moments if m < end), end) for alarm in look(now)]
    assert [(alarm["deadline"][:10], alarm["missed"]) for alarm in fired] == [(f"2027-{eve[0]:02}-{eve[1] + 1}", "1")]


def test_downtime_over_deadlines_fires_once_and_a_restart_does_not_repeat_it(tmp_path):
    fired = []
    for now in (at(1, 4, 4), at(1, 6, 12), at(1, 6, 13)):
        with expecting(tmp_path / "state.db", by="0 5 * * 1-5") as (_, look):
            fired += look(now)
    assert [(alarm["deadline"], alarm["missed"]) for alarm in fired] == [("2027-01-06T05:00:00+01:00", "3")]


@pytest.mark.parametrize(
    ("came", "name", "fires"),
    [
        (at(1, 4, 4), "PAY_20270104.csv", False),
        (at(1, 4, 4), "PAY_20270103.csv", True),
        (at(1, 3, 16), "PAY_20270104.csv", True),
        (at(1, 4, 5, 1), "PAY_20270104.csv", True),
    ],
    ids=["in time", "yesterday's", "too early", "too late"],
)
def test_only_the_file_due_within_its_span_counts(came, name, fires):
    with expecting(by="0 5 * * *", within="12h", match="PAY_{date:%Y%m%d}.csv") as (db, look):
        look(at(1, 3, 12))
        deadlines.add_arrivals(db, "m", came, [name])
        assert [alarm["expected"] for alarm in look(at(1, 4, 6))] == ["PAY_20270104.csv"] * fires


def test_without_a_span_a_file_counts_for_the_next_deadline_alone():
    with expecting(by="0 5 * * *") as (db, look):
        look(at(1, 3, 12))
        for came in (at(1, 4, 4), at(1, 4, 5, 30)):
            deadlines.add_arrivals(db, "m", came, ["a"])
        assert [len(look(at(1, day, 6))) for day in (4, 5, 6)] == [0, 0, 1]
        assert not deadlines.with_arrivals(db, ["m"])
