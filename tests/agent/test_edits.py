"""Runs that were queued under one configuration, and start under another."""

import pytest

from chain_tables import chain, step

MONITOR = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\nexisting = true\n"
RECORD = "echo $FILECUE_PARAM_DB ${FILECUE_PATH##*/} >> ran"


def queue_then_edit(site, before, after):
    site.configure(before)
    site.write("in/a"), site.write("in/b")
    site.cli("pause", "m"), site.cli("run", "--once"), site.cli("resume", "m")
    site.configure(after)


def route(match, action):
    return f"{MONITOR}params = {{ db = 'prod' }}\n[[monitors.m.routes]]\nmatch = '{match}'\n{action}\n" + step(
        "s", shell=RECORD
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (route("?", "chain = 'c'"), route("*", "chain = 'c'")),
        (route("?", "chain = 'c'"), route("x", "chain = 'c'")),
        (route("?", "run = ['false']"), route("*", f"shell = '{RECORD}'")),
        (route("*", "run = ['false']"), route("*", "chain = 'c'")),
        (MONITOR + "batch = {}\nrun = ['false']", MONITOR + f"params = {{ db = 'prod' }}\nshell = '{RECORD}'"),
        (
            MONITOR + "batch = {}\nrun = ['false']",
            route("a", "chain = 'c'") + "[[monitors.m.routes]]\nmatch = 'b'\nchain = 'c'",
        ),
    ],
    ids=[
        "match",
        "no match any more",
        "match of a bare action",
        "action to chain",
        "no more batches",
        "batch to routes",
    ],
)
def test_they_take_the_job_that_their_file_has_now(site, before, after):
    queue_then_edit(site, before, after)
    site.cli("run", "--once")
    assert sorted(site.lines("ran")) == ["prod a", "prod b"]


def test_a_failed_action_is_retried_as_the_chain_that_has_replaced_it(site):
    site.configure(route("*", "run = ['false']")), site.write("in/a")
    site.cli("run", "--once", code=1)
    site.configure(route("*", "chain = 'c'"))
    site.cli("retry", "--failed"), site.cli("run", "--once")
    assert site.lines("ran") == ["prod a"]


def test_a_file_that_no_longer_matches_and_has_changed_still_gets_its_run(site):
    job = "run = ['true']"
    queue_then_edit(site, MONITOR + job, MONITOR.replace("in/*", "in/*.csv") + job)
    site.write("in/a", "changed")
    site.agent()
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2


def test_max_runs_holds_for_the_chain_that_they_now_take(site):
    after = step("s", shell="mkdir busy && sleep 0.3 && rmdir busy")
    queue_then_edit(site, MONITOR + "run = ['false']", MONITOR + "chain = 'c'\n" + chain("max_runs = 1") + after)
    site.cli("run", "--once")
    assert [(run["chain"], run["status"]) for run in site.json("history")] == [("c", "succeeded")] * 2


def test_splitting_a_batch_repeats_nothing_that_must_not_repeat(site):
    job = "on_interrupt = 'fail'\nshell = 'echo >> ran; kill -9 $PPID'"
    site.configure(MONITOR + "batch = {}\n" + job), site.write("in/a"), site.write("in/b")
    site.start("run", "--once").end()
    site.configure(MONITOR + job)
    site.cli("run", "--once", code=1)
    assert [run["status"] for run in site.json("history")] == ["failed"] * 2 and len(site.lines("ran")) == 1
