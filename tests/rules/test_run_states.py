"""A run's life cycle, and what it does about the files that it finds."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filecue.model.runs import STATUSES, Cursor, Run, RunFile
from filecue.runs import lifecycle
from filecue.runs.rules import versions
from filecue.runs.rules.cursor import Result, limit_restarts, rewind
from filecue.runs.rules.versions import Finding
from filecue_backends.filesystem import Stat, Version

from harness import PROJECT

ENDS = [status for status in STATUSES if status not in ("queued", "running")]
MOVES = {
    "start": lambda run, now: lifecycle.start(run, now),
    "wait": lambda run, now: lifecycle.wait(run, "why", 5, now),
    "revive": lambda run, _: lifecycle.revive(run, rewind(run.cursor)),
    **{status: lambda run, now, status=status: lifecycle.end(run, status, now) for status in ENDS},
}
OLD, NEW = (RunFile("/a", "create", Stat(size, size, size, 1)) for size in (1, 2))


@given(st.lists(st.tuples(st.sampled_from(sorted(MOVES)), st.integers(1, 100)), max_size=12))
def test_a_run_is_always_in_a_sound_state_however_the_clock_goes(moves):
    run = Run(chain="c", cause="change", created=50)
    for name, now in moves:
        before = run.status
        try:
            MOVES[name](run, now)
        except lifecycle.WrongStateError:
            assert run.status == before
        else:
            assert before not in ("succeeded", "vanished", "superseded")
            assert before == "running" or run.status != "succeeded"
            assert (before in ENDS) == (name == "revive")
        assert (run.finished is not None) == (run.status in ENDS)
        assert run.status == "queued" or (run.due, run.waiting) == (0, None)
        assert not (run.started and run.finished) or run.started <= run.finished


def test_nothing_else_sets_the_status_of_a_run():
    sets_it = re.compile(r"(run|stored|current)\.status(, [\w.]+)* = |replace\(run, [^)]*status=")
    found = [path.name for path in (PROJECT / "agent").rglob("*.py") if sets_it.search(path.read_text())]
    assert found == ["lifecycle.py"]


@pytest.mark.parametrize(
    ("status", "cursor", "is_a_problem"),
    [
        ("failed", Cursor(), True),
        ("vanished", Cursor(), True),
        ("cancelled", Cursor(passed=["a"]), False),
        ("superseded", Cursor(failures=2), False),
        ("superseded", Cursor(passed=["a"], skipped=["a"]), False),
        ("superseded", Cursor(passed=["a"]), True),
        ("superseded", Cursor(interrupted=True), True),
    ],
)
def test_which_ends_need_a_person(status, cursor, is_a_problem):
    assert (
        lifecycle.is_a_problem(Run(chain="c", cause="change", created=0, status=status, cursor=cursor)) is is_a_problem
    )


def findings(kinds):
    return {f"/{number}": Finding(kind, OLD) for number, kind in enumerate(kinds)}


@pytest.mark.parametrize(
    ("kinds", "unbound", "bound", "past_a_step"),
    [
        (["go"], "go", "go", "go"),
        (["wait"], "wait", "wait", "wait"),
        (["other"], "wait", "superseded", "superseded"),
        (["taken"], "superseded", "superseded", "superseded"),
        (["gone"], "vanished", "vanished", "go"),
        (["refused"], "refused", "refused", "refused"),
        (["go", "wait"], "go", "wait", "wait"),
        (["go", "other"], "go", "go", "go"),
        (["gone", "other"], "wait", "superseded", "go"),
    ],
)
def test_what_a_run_does_about_its_files(kinds, unbound, bound, past_a_step):
    cursors = (Cursor(), Cursor(is_bound=True), Cursor(is_bound=True, passed=["a"]))
    assert [versions.decide(cursor, findings(kinds)).outcome for cursor in cursors] == [unbound, bound, past_a_step]


@given(st.lists(st.sampled_from(["go", "wait", "other", "taken", "gone"]), max_size=4), st.booleans(), st.booleans())
def test_no_action_gets_a_file_that_is_held_or_is_another_version(kinds, is_bound, has_passed):
    found = findings(kinds)
    decision = versions.decide(Cursor(is_bound=is_bound, passed=["a"] * has_passed), found)
    if decision.outcome == "go":
        kept = found.keys() - {*decision.superseded, *decision.dropped, *decision.held}
        assert {found[path].kind for path in kept} <= {"go", "gone"}
        assert not (is_bound and decision.held), "a file of a bound run would go on under another id"


@pytest.mark.parametrize(
    ("finding", "kind"),
    [
        (Finding("other", OLD, Version(NEW.stat)), "go"),
        (Finding("go", OLD, Version(OLD.stat)), "wait"),
        (Finding("gone", OLD), "wait"),
        (None, "wait"),
    ],
)
def test_a_look_that_the_monitor_has_overtaken_counts_only_if_it_saw_the_newer_version(finding, kind):
    assert versions.bring_up_to_date(NEW, finding).kind == kind


def test_a_step_starts_over_ten_times_and_then_fails():
    cursor, again = Cursor(), Result("skipped", starts_over=True)
    assert [limit_restarts(cursor, again).status for _ in range(11)] == ["skipped"] * 10 + ["failed"]
