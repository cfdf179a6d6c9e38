from datetime import UTC, datetime, timedelta

import pytest

from chain_tables import HELD, chain, step, submit
from harness import steps

MARKED = step("must", "critical = true") + step("optional", "critical = false") + step("unmarked")


def from_now(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).strftime("%H:%M:%S")


def ran(run):
    return [name for name, status in steps(run) if status == "succeeded"]


def test_planned_skipping_in_both_modes_survives_a_restart_until_unskip(site):
    agent = site.agent(MARKED + step("optional", "critical = false", of="spared"))
    site.cli("skip", "--exclude", "spared")
    agent.stop()
    site.agent()
    run = submit(site)
    assert ran(run) == ["must", "unmarked"] and "until `filecue unskip`" in run["steps"][1]["note"]
    assert ran(submit(site, of="spared")) == ["optional"]
    site.cli("skip", "c", "--only-critical")
    assert ran(submit(site)) == ["must"] and site.json("status")["skipping"] == {"c": "all but critical"}
    site.cli("unskip")
    assert ran(submit(site)) == ["must", "optional", "unmarked"]


def test_skip_reaches_a_run_that_has_started(site):
    site.agent(step("first", shell=HELD) + MARKED)
    site.cli("submit", "c")
    site.has_lines("held", 1)
    site.cli("skip")
    site.write("go")
    assert ran(site.ended(1)[0]) == ["first", "must", "unmarked"]


def test_dynamic_skipping_by_steps_when_the_file_is_late(site):
    unless_late = 'grep -q late "$FILECUE_PATH" || echo filecue.skip=true > "$FILECUE_OUTPUT"'
    site.agent(
        "[monitors.m]\npath = 'in/*'\nsettle = 0.05\nchain = 'c'\n"
        + f"[hooks.if_late]\nbefore = {{ shell = '{unless_late}' }}\n"
        + step("activate", "skip = ['c']\nonly_critical = true\nhooks = ['if_late']", None)
        + MARKED
        + step("deactivate", "unskip = ['c']", None)
    )
    site.write("in/a", "late")
    assert ran(site.ended(1)[0]) == ["activate", "must", "deactivate"]
    site.write("in/b", "on time")
    assert ran(site.ended(2)[1]) == ["must", "optional", "unmarked", "deactivate"]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (lambda: f"late = '{from_now(hours=-1)}-{from_now(hours=1)}'", "started late"),
        (lambda: f"late = '{from_now(hours=1)}-{from_now(hours=2)}'", None),
        (lambda: f"finish_by = '{from_now(hours=-1)}'", "overdue"),
        (lambda: f"finish_by = '{from_now(hours=-7)}'", None),
    ],
    ids=["late", "not late", "overdue", "tomorrow's"],
)
def test_the_clock_decides(site, keys, reason):
    site.agent(chain(keys() + "\ntimezone = 'UTC'") + MARKED)
    optional = submit(site)["steps"][1]
    assert reason in optional["note"] if reason else optional["status"] == "succeeded"


def test_finish_by_skips_only_what_past_durations_leave_no_time_for(site):
    optional = step("slow", "critical = false") + step("quick", "critical = false")
    site.agent(chain(f"finish_by = '{from_now(minutes=30)}'\ntimezone = 'UTC'") + optional)
    assert ran(submit(site)) == ["slow", "quick"]
    site.execute("UPDATE durations SET seconds = '[3600]' WHERE step = 'slow'")
    run = submit(site)
    assert ran(run) == ["quick"] and "no time for it" in run["steps"][0]["note"]


def test_skipping_everything_unmarked_silences_no_alarm(site):
    site.agent("[agent]\non_problem = 'page'\n" + step("must", "critical = true", "false") + step("page", of="page"))
    site.cli("skip", "--only-critical")
    submit(site, code=1)
    assert ran(site.ended(2)[1]) == ["page"]


def test_skip_reaches_an_optional_step_that_waits_for_its_retry(site):
    site.agent(
        step("optional", "critical = false\nretries = 1000\nretry_delay = 0.2", "echo >> tried; false") + step("last")
    )
    site.cli("submit", "c")
    site.has_lines("tried", 1)
    site.cli("skip")
    assert steps(site.ended(1)[0]) == [("optional", "skipped"), ("last", "succeeded")]
