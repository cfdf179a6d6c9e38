"""`expect`, `schedule` and the board, on a real state file and a clock that the test turns."""

import contextlib
import itertools
import math
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filecue.config.load import from_tables
from filecue.model.deadlines import ReadyFile
from filecue.model.errors import ConfigError
from filecue.model.runs import RunFile
from filecue.ops import board, problems
from filecue.runs import lifecycle, queue
from filecue.sources import verdicts
from filecue.sources.expectations import EXPECTATIONS
from filecue.sources.schedules import SCHEDULES
from filecue.store import controls, deadlines, history, opening, run_files, runs

BERLIN = ZoneInfo("Europe/Berlin")
DATED = "PAY_{date:%m%d}.csv"


def at(*fields):
    return datetime(2027, *fields, tzinfo=BERLIN).timestamp()


class Agent(contextlib.closing):
    """With the monitor m, whose deadlines start the chain page."""

    def __init__(self, path=":memory:", page=None, **expect):
        super().__init__(db := opening.connect(str(path), bool))
        self.db = db
        self.configure(page, **expect)

    def __enter__(self):
        return self

    def configure(self, page=None, **expect):
        expect = {"timezone": "Europe/Berlin", "chain": "page", **expect} if expect else None
        page = {"steps": [{"name": "s", "shell": ":"}], "timezone": "Europe/Berlin", **(page or {})}
        tables = {"monitors": {"m": {"path": "in", "shell": ":", "expect": expect}}, "chains": {"page": page}}
        self.config = from_tables(tables | {"calendars": {"bank": {"holidays": "ECB"}}}, "x")
        self._upcoming = {duty: dict.fromkeys(duty.plans(self.config), 0) for duty in (EXPECTATIONS, SCHEDULES)}

    def look(self, now):
        """The parameters of the runs that it starts."""
        started = []
        for duty, upcoming in self._upcoming.items():
            duty.put_on_record(self.db, self.config, now)
            served = duty.serve(self.db, self.config, {name: due for name, due in upcoming.items() if due <= now}, now)
            upcoming.update(served.upcoming)
            started += (params for _, params in served.started)
        return started

    def land(self, now, name, size=10, landed=math.inf):
        """Returns its run, which is queued."""
        path = f"/in/{name}"
        queue.enqueue(self.db, "m", [queue.Arrival(RunFile(path, "create", None), "m", None)], None, None)
        self.db.execute("UPDATE runs SET created = ? WHERE seq = (SELECT max(seq) FROM runs)", (now,))
        verdicts.note_arrivals(self.db, self.config, "m", [ReadyFile(now, [name], path, size, landed=landed)])
        return runs.get(self.db, run_files.queued_for(self.db, "m", path)[0])

    def finish(self, run, now, status="succeeded"):
        lifecycle.start(run, now), lifecycle.end(run, status, now)
        runs.save(self.db, run)

    def board(self, now, first=None, last=None):
        return board.read(self.db, self.config, first and date(2027, *first), last and date(2027, *last), None, now)

    def states(self, now, first=(1, 4)):
        return [row.state for row in self.board(now, first)]

    def amiss(self, now):
        return [one.problem for one in problems.of_deadlines(self.db, self.config, "m", now)]


@settings(max_examples=60)
@given(st.sampled_from([(3, 27), (10, 30)]), st.sampled_from([1, 2, 3]), st.lists(st.integers(1, 9000), max_size=60))
def test_a_daily_deadline_and_a_schedule_fire_once_a_day_across_both_clock_changes(eve, hour, pauses):
    moments = [at(*eve, 22) + sum(pauses[:index]) for index in range(len(pauses))]
    end, day = at(*eve, 22) + 14 * 3600, f"2027-{eve[0]:02}-{eve[1] + 1}"
    with Agent(page={"schedule": f"30 {hour} * * *"}, by=f"30 {hour} * * *") as agent:
        alarm, start = (one for now in (at(*eve, 22), *(m for m in moments if m < end), end) for one in agent.look(now))
    assert (alarm["deadline"][:10], alarm["missed"], start["scheduled"][:10], start["times"]) == (day, "1", day, "1")


def test_downtime_fires_once_and_a_restart_does_not_repeat_it(tmp_path):
    fired, page = [], {"schedule": "02:00", "calendar": "bank"}
    for now in (at(3, 24, 1), at(3, 30, 12), at(3, 30, 13)):  # Over Easter.
        with Agent(tmp_path / "state.db", page, by="05:00", calendar="bank", match="P{date-1:%m%d}") as agent:
            fired += agent.look(now)
    alarm, start = fired
    assert (alarm["deadline"], alarm["expected"], alarm["missed"]) == ("2027-03-30T05:00:00+02:00", "P0325", "3")
    assert start == {"scheduled": "2027-03-30T02:00:00+02:00", "times": "3", "previous_day": "2027-03-25"}


def test_a_paused_schedule_makes_up_its_times_with_one_run_and_an_edited_one_with_none():
    with Agent(page={"schedule": "02:00"}) as agent:
        agent.look(at(1, 4, 1)), controls.pause(agent.db, ["page"], None)
        assert agent.look(at(1, 5, 3)) == []
        controls.resume(agent.db, ["page"]), agent.configure({"schedule": "02:00"})
        assert [start["times"] for start in agent.look(at(1, 5, 4))] == ["2"]
        agent.configure({"schedule": "05:00"})
        assert agent.look(at(1, 5, 6)) == agent.look(at(1, 4, 1)) == agent.look(at(1, 5, 7)) == []


@pytest.mark.parametrize(
    ("came", "name", "state"),
    [
        (at(1, 4, 4), "PAY_0104.csv", "arrived"),
        (at(1, 4, 5), "PAY_0104.csv", "arrived"),
        (at(1, 4, 4), "PAY_0103.csv", "missing"),
        (at(1, 3, 16), "PAY_0104.csv", "missing"),
        (at(1, 4, 5, 1), "PAY_0104.csv", "late"),
    ],
    ids=["in time", "on the dot", "yesterday's", "too early", "too late"],
)
def test_only_the_file_due_within_its_span_counts(came, name, state):
    with Agent(by="0 5 * * *", within="12h", match=DATED) as agent:
        agent.look(at(1, 3, 12)), agent.land(came, name)
        assert agent.states(at(1, 4, 6)) == [state]  # As with no agent up.
        assert [alarm["expected"] for alarm in agent.look(at(1, 4, 6))] == ["PAY_0104.csv"] * (state != "arrived")
        assert (agent.states(at(1, 4, 6)), agent.amiss(at(1, 4, 6))) == ([state], ["missing"] * (state == "missing"))


@pytest.mark.parametrize(
    ("match", "landings", "states"),
    [
        (None, [(at(1, 4, 4), "a"), (at(1, 4, 5, 30), "a")], "arrived arrived missing"),
        (None, [(at(1, 4, 16, 59), "a")], "late missing missing"),
        (None, [(at(1, 4, 6), "a"), (at(1, 4, 7), "b")], "late missing missing"),
        (None, [(at(1, 4, 17, 1), "a")], "missing arrived missing"),
        ("PAY*", [(at(1, 4, 6), "PAY")], "late missing missing"),
        (DATED, [(at(1, 4, 6), "PAY_0105.csv")], "missing arrived missing"),
        (DATED, [(at(1, 5, 4), "PAY_0104.csv")], "late missing missing"),
        (DATED, [(at(1, 6, 5, 30), "PAY_0104.csv")], "late missing missing"),
    ],
)
@pytest.mark.parametrize("is_judged_first", [True, False])
def test_a_late_file_hides_no_later_miss(match, landings, states, is_judged_first):
    with Agent(by="05:00", match=match) as agent:
        alarms = agent.look(at(1, 3, 12))
        for came, name in landings:
            alarms += agent.look(came) if is_judged_first else []
            agent.land(came, name)
        alarms += agent.look(at(1, 6, 6))
        assert agent.states(at(1, 6, 6)) == states.split()
        assert sum(int(alarm["missed"]) for alarm in alarms) == 3 - states.count("arrived")


@settings(max_examples=40)
@given(st.lists(st.none() | st.integers(-600, 600).filter(bool), min_size=8, max_size=8), st.booleans(), st.data())
def test_the_board_and_the_alarms_tell_each_day_as_it_was_whenever_the_agent_looks(delays, is_dated, data):
    """Over Easter and the start of summer time. A delay is in minutes after the deadline."""
    days = [date(2027, 3, 22) + timedelta(n) for n in (0, 1, 2, 3, 8, 9, 10, 11)]
    came = {day: at(day.month, day.day, 5) + 60 * delay for day, delay in zip(days, delays, strict=True) if delay}
    start, end = at(3, 21, 12), at(4, 2, 16)
    looks = data.draw(st.lists(st.floats(start, end), max_size=10))
    events = sorted(
        [*((now, "") for now in (*looks, end)), *((now, f"PAY_{day:%m%d}.csv") for day, now in came.items())]
    )
    with Agent(by="05:00", calendar="bank", match=DATED if is_dated else None) as agent:
        alarms = agent.look(start)
        for now, name in events:
            agent.land(now, name) if name else alarms.extend(agent.look(now))
        wanted = ["missing" if delay is None else "late" if delay > 0 else "arrived" for delay in delays]
        assert agent.states(end, (3, 22)) == wanted
    assert sum(int(alarm["missed"]) for alarm in alarms) == len(wanted) - wanted.count("arrived")


def test_a_file_that_downtime_has_kept_belongs_to_the_deadline_that_it_landed_for():
    with Agent(by="05:00") as agent:
        agent.look(at(1, 3, 12))
        for day in (4, 5):
            agent.land(at(1, 5, 20), str(day), landed=at(1, day, 4))
        agent.look(at(1, 6, 6))
        assert agent.states(at(1, 6, 6)) == ["late", "late", "missing"]


def test_count_asks_for_that_many_different_files():
    with Agent(by="05:00", count=3) as agent:
        agent.look(at(1, 3, 12))
        for minute, name in enumerate("aba"):
            agent.land(at(1, 4, 4, minute), name)
        assert "fewer than 3 files were ready" in agent.look(at(1, 4, 5))[0]["detail"]
        agent.land(at(1, 4, 6), "b")
        assert [(row.state, row.files) for row in agent.board(at(1, 4, 7))] == [("missing", 2)]
        agent.land(at(1, 4, 8), "c")
        (row,) = agent.board(at(1, 4, 9))
        assert (row.state, row.files, row.size, row.arrival) == ("late", 3, 30, "2027-01-04T08:00:00+01:00")


@pytest.mark.parametrize(
    ("story", "why"),
    [
        ([(4, "succeeded")], None),
        ([(6, "succeeded")], None),
        ([(4, "failed"), (6, "succeeded")], None),
        ([(4, "failed")], "has failed"),
        ([(4, "cancelled")], "is cancelled"),
        ([(4, None)], "is queued"),
        ([], "no file is ready"),
    ],
)
def test_done_by_asks_for_a_success_whatever_has_kept_it(story, why):
    with Agent(by="05:00", done_by="09:30") as agent:
        agent.look(at(1, 3, 12))
        for hour, status in story:
            run = agent.land(at(1, 4, hour), "a")
            status and agent.finish(run, at(1, 4, hour, 30), status)
        agent.look(at(1, 4, 9, 29))
        assert ("overdue" in agent.amiss(at(1, 4, 9, 30))) == agent.board(at(1, 4, 9, 30))[0].overdue == bool(why)
        alarms = agent.look(at(1, 4, 9, 30)) + agent.look(at(1, 4, 10))
        assert [(alarm["problem"], why in alarm["detail"]) for alarm in alarms] == [("overdue", True)] * bool(why)
        agent.finish(agent.land(at(1, 4, 11), "a"), at(1, 4, 11))
        assert (agent.amiss(at(1, 4, 12)), agent.board(at(1, 4, 12))[0].overdue) == ([], bool(why))


def test_done_by_knows_a_run_that_has_taken_over_and_one_that_has_left_the_history():
    with Agent(by="05:00", done_by="09:30", count=2) as agent:
        agent.look(at(1, 3, 12))
        agent.finish(pruned := agent.land(at(1, 3, 13), "a"), at(1, 3, 14))
        earlier = agent.land(at(1, 4, 3), "b")
        run_files.activate(agent.db, [earlier.seq])
        for run in (pruned, agent.land(at(1, 4, 4), "b")):
            runs.delete(agent.db, run.seq)
        assert agent.amiss(at(1, 4, 10)) == ["overdue"]
        agent.finish(earlier, at(1, 4, 6))
        assert agent.look(at(1, 4, 10)) == []


def test_a_file_that_has_left_its_batch_is_not_done():
    with Agent(by="05:00", done_by="09:30") as agent:
        agent.look(at(1, 3, 12))
        run_files.remove(agent.db, (batch := agent.land(at(1, 4, 4), "a")).seq, "/in/a")
        agent.finish(batch, at(1, 4, 5))
        assert [alarm["detail"][-16:] for alarm in agent.look(at(1, 4, 10))] == ["/in/a has no run"]


def test_a_failure_needs_a_person_until_its_path_has_had_a_later_success():
    with Agent() as agent:
        for name, status in zip("aabbc", ["failed", "succeeded", "succeeded", "failed", "failed"], strict=True):
            agent.finish(last := agent.land(1, name), 2, status)
        assert [(number, run.id) for number, run in history.unmended(agent.db)] == [(2, last.id)]


def test_an_edit_of_done_by_counts_today_and_one_of_by_leaves_the_past_as_it_was():
    with Agent(by="05:00", done_by="09:30") as agent:
        agent.look(at(1, 3, 12)), agent.land(at(1, 4, 4), "a"), agent.look(at(1, 4, 6))
        agent.configure(by="05:30", done_by="11:00")
        assert [len(agent.look(at(1, 4, hour))) for hour in (7, 10, 11)] == [0, 0, 1]
        rows = [(row.deadline[5:16], row.state, row.watched) for row in agent.board(at(1, 4, 12), (1, 3), (1, 5))]
    assert rows == [("01-03T05:30", "missing", False), ("01-04T05:00", "arrived", True), ("01-05T05:30", "due", True)]


def test_the_board_has_the_usual_time_and_size_and_outlasts_the_history():
    with Agent(by="05:00", match=DATED) as agent:
        agent.look(at(1, 3, 12))
        for day, hour, size in zip(itertools.count(4), (3, 2, 20, 3, 4), (100, 90, 5, 110, 120)):
            agent.finish(run := agent.land(at(1, day, hour), f"PAY_01{day:02}.csv", size), at(1, day, 21))
            agent.look(at(1, day, 22))
        before = agent.board(at(1, 8, 23), (1, 4), (1, 9))
        deadlines.prune(agent.db, at(1, 8, 23), 0)
        assert agent.board(at(1, 8, 23), (1, 4), (1, 9)) == before
        assert agent.db.execute("SELECT count(*) FROM arrivals").fetchone() == (1,)
    first, *_, today, tomorrow = before
    assert (first.usual_arrival, today.size, today.run, today.run_status) == (None, 120, run.id, "succeeded")
    assert (tomorrow.state, tomorrow.usual_arrival, tomorrow.usual_size) == ("due", "2027-01-09T03:00:00+01:00", 100)


def test_a_board_of_too_many_deadlines_is_refused():
    with Agent(by="* * * * * *") as agent, pytest.raises(ConfigError, match="limit of 200,000 deadlines"):
        agent.board(at(1, 4, 12), (1, 1), (12, 31))
