"""Routes and the critical path, on generated chains."""

import itertools
from datetime import UTC, datetime, time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filecue.config.routes import Routes
from filecue.config.schema import END, Chain, Step
from filecue.model.runs import Cursor
from filecue.runs.rules import critical
from filecue.runs.rules import cursor as progress

MOMENTS = st.integers(1_700_000_000, 1_900_000_000)


@st.composite
def chains(draw):
    names = [f"s{number}" for number in range(draw(st.integers(1, 7)))]
    steps = []
    for index, name in enumerate(names):
        later = st.none() | st.sampled_from([*names[index + 1 :], END])
        mark = draw(st.sampled_from([True, False, None]))
        steps.append(Step(name=name, run=("true",), critical=mark, next=draw(later), on_error=draw(later)))
    late, finish_by = draw(st.none() | st.tuples(st.times(), st.times())), draw(st.none() | st.times())
    return Chain(steps=tuple(steps), late=late, finish_by=finish_by, timezone="Europe/Berlin")


def durations_for(steps):
    return st.fixed_dictionaries({step.name: st.lists(st.integers(0, 30_000), max_size=3) for step in steps})


@given(chains(), st.sampled_from([None, False, True]), MOMENTS, st.integers(0, 90_000), st.data())
def test_no_mode_skips_a_critical_step_or_an_error_route(chain, only_critical, started, elapsed, data):
    routes, durations = Routes(chain), data.draw(durations_for(chain.steps))
    for step in chain.steps:
        reason = critical.why_skip(
            step,
            chain,
            routes,
            only_critical=only_critical,
            durations=durations,
            started=started,
            now=started + elapsed,
        )
        is_left_alone = only_critical and not any(other.critical for other in chain.steps)
        is_spared = step.critical is None and (is_left_alone or not only_critical)
        if step.critical or step.name in routes.error_route or is_spared:
            assert reason is None
        elif only_critical is not None and not is_left_alone:
            assert reason


@given(chains(), st.integers(-1000, 100_000), st.data())
def test_finish_by_drops_the_fewest_steps_that_make_the_rest_fit(chain, time_left, data):
    needs = {step.name: data.draw(st.integers(0, 30_000)) for step in chain.steps}
    optional = [step.name for step in chain.steps if step.critical is False]
    dropped = critical.must_drop(chain.steps, {name: [seconds] for name, seconds in needs.items()}, time_left)

    def fits(without):
        return sum(seconds for name, seconds in needs.items() if name not in without) <= time_left

    assert fits(dropped) if fits(optional) else dropped == set(optional)
    assert not (dropped and any(map(fits, itertools.combinations(optional, len(dropped) - 1))))


def walk(chain, failing, cursor, kills=()):
    """The steps that ran. After each one in `kills`, only what was stored is left."""
    routes, ran = Routes(chain), []
    while cursor.step != END:
        step = routes.steps[cursor.step or routes.first]
        ran.append(step.name)
        progress.advance(cursor, routes, step, progress.failure("no") if step.name in failing else progress.SUCCESS)
        if step.name in kills:
            cursor, routes = msgspec.json.decode(msgspec.json.encode(cursor), type=Cursor), Routes(chain)
    return ran, cursor


@given(chains(), st.data())
def test_a_kill_between_any_two_steps_repeats_none_and_retry_resumes_at_the_failure(chain, data):
    failing, kills = (data.draw(st.sets(st.sampled_from([step.name for step in chain.steps]))) for _ in range(2))
    ran, cursor = walk(chain, failing, Cursor(), kills)
    assert ran == walk(chain, failing, Cursor())[0] == list(dict.fromkeys(ran))
    assert cursor.failed_step == next((name for name in ran if name in failing), None)
    if cursor.failed_step:
        before = ran[: ran.index(cursor.failed_step)]
        assert before + walk(chain, (), progress.rewind(cursor))[0] == walk(chain, (), Cursor())[0]


def test_the_main_line_passes_over_error_routes():
    written = [("load", {"on_error": "alert"}), ("alert", {"next": "tidy"}), ("tidy", {}), ("report", {})]
    routes = Routes(Chain(steps=tuple(Step(name=name, run=("true",), **keys) for name, keys in written)))
    assert routes.error_route == {"alert", "tidy"}
    assert [routes.after(name) for name, _ in written] == ["report", "tidy", END, END]


@pytest.mark.parametrize(("hour", "day"), [(8, 1), (15, 1), (16, 2), (23, 2)])
def test_finish_by_is_the_next_one_unless_the_last_passed_under_six_hours_ago(hour, day):
    line = critical.finish_line(time(9, 30), UTC, datetime(2027, 1, 1, hour, tzinfo=UTC).timestamp())
    assert line == datetime(2027, 1, day, 9, 30, tzinfo=UTC).timestamp()


def test_with_no_past_durations_nothing_is_dropped_until_the_time_has_passed():
    ahead = [Step(name="index", run=("true",), critical=False)]
    assert (critical.must_drop(ahead, {}, 1), critical.must_drop(ahead, {}, -1)) == (set(), {"index"})


def test_a_late_window_can_span_midnight():
    assert [critical.is_within((time(22), time(2)), time(hour)) for hour in (21, 22, 1, 2)] == [
        False,
        True,
        True,
        False,
    ]


def test_retry_delays_double_up_to_an_hour():
    step = Step(name="s", retries=12, retry_delay=5)
    delays = [progress.retry_delay(Cursor(failures=n), step, progress.failure("no")) for n in (0, 1, 2, 11, 12)]
    assert delays == [5, 10, 20, 3600, None]
