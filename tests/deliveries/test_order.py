"""Runs that go one at a time, by arrival, by name or by number."""

import signal
import sys
import time

import pytest

from delivery_tables import JOB, fates, held, land, monitor, runs
from harness import until

SEQUENCE = r"sequence = 'P_(\d+)\D'" + "\n"
BY_NAME = "order = 'name'\nexisting = true\n"


def one_by_one(site, *names):
    for name in names:
        site.write(f"in/{name}.csv", name)
        time.sleep(0.02)  # A file's times go in ticks.


def waiting(site):
    return site.json("status")["monitors"][0]["waiting"]


@pytest.mark.parametrize(("order", "ran"), [("arrival", "cab"), ("name", "abc")])
def test_runs_go_one_at_a_time_in_their_order(site, order, ran):
    job = "shell = 'mkdir busy && cat $FILECUE_PATH >> ran && sleep 0.05 && rmdir busy'"
    site.configure(monitor(f"order = '{order}'\nexisting = true", job=job)), site.cli("pause", "m")
    one_by_one(site, "c"), land(site), one_by_one(site, "a", "b"), land(site), site.cli("resume", "m")
    assert land(site) == [ran] and fates(site) == ["succeeded"] * 3


def test_nothing_overtakes_a_file_that_is_held_also_across_a_restart(site):
    agent = site.agent(monitor("order = 'arrival'"))
    with (site / "in/z.csv").open("w") as writer:
        held(site, "z.csv"), one_by_one(site, "a")
        until(lambda: "z.csv: open for writing" in (waiting(site) or ""), pause=0.3)
        agent.end(signal.SIGKILL), writer.write("z"), writer.flush(), (site / "in/z.csv").chmod(0o600)
    assert land(site) == ["z=z", "a=a"]


@pytest.mark.parametrize("frees", ["release", "cancel"])
def test_release_or_cancel_of_a_held_path_frees_the_line(site, frees):
    site.agent(monitor(BY_NAME + "marker = '{name}.ok'"))
    one_by_one(site, "a", "b"), site.write("in/b.csv.ok")
    until(lambda: "a.csv: waiting for the marker" in (waiting(site) or ""), pause=0.3)
    site.cli(frees, "in/a.csv"), site.wait_for_ends(2)
    assert site.lines("ran") == ["a.csv=a"] * (frees == "release") + ["b.csv=b"]
    (own,) = runs(site, cause=frees)
    assert own["released"] == ("waiting for the marker a.csv.ok" if frees == "release" else None)
    if frees == "cancel":  # Neither gets round the gate.
        site.cli("retry", own["id"], code=4), site.cli("replay", "in/a.csv", code=4)


@pytest.mark.parametrize("frees", ["retry", "cancel", "resend", "mend"])
def test_nothing_overtakes_a_run_that_backs_off_or_has_failed(site, frees):
    site.configure(monitor(SEQUENCE + "retries = 1\nretry_delay = 0.1\nquarantine = 'failed'"))
    flag = site.write("fails/P_1.csv")
    assert land(site, P_1="a", P_2="b") == ["P_1=a"] * 2 and land(site, P_3="c") == []
    failed = runs(site, status="failed")[0]["id"]
    assert f"behind run {failed}, which has failed" in waiting(site)
    flag.unlink()
    if frees == "resend":
        site.write("in/P_1.csv", "new")
    else:
        frees == "mend" and site.write("failed/P_1.csv", "new")
        site.cli("cancel" if frees == "cancel" else "retry", failed)
    first = {"retry": ["P_1=a"], "cancel": []}.get(frees, ["P_1=new"])
    assert land(site) == [*first, "P_2=b", "P_3=c"]


@pytest.mark.parametrize("keys", ["order = 'arrival'\nexisting = true", SEQUENCE])
def test_a_successor_keeps_the_place_of_its_superseded_run(site, keys):
    resend = "[[chains.c.steps]]\nname = 'first'\nshell = '[ -e did ] || { : > did; echo new > in/P_1.csv; }'"
    site.configure(monitor(keys, job=f"chain = 'c'\n{resend}\n[[chains.c.steps]]\nname = 'two'\n{JOB}"))
    one_by_one(site, "P_1", "P_2")
    assert land(site) == ["P_1=new", "P_2=P_2"] and sorted(fates(site)) == ["succeeded", "succeeded", "superseded"]


def test_a_vanished_run_blocks_nothing(site):
    site.configure(monitor(SEQUENCE)), site.cli("pause", "m"), land(site, P_1="a", P_2="b", P_3="c")
    (site / "in/P_2.csv").unlink(), site.cli("resume", "m")
    assert land(site) == ["P_1=a", "P_3=c"] and fates(site) == ["succeeded", "vanished", "succeeded"]


def test_a_sequence_starts_at_its_lowest_number_and_holds_what_is_out_of_turn(site):
    site.configure(monitor(SEQUENCE + "archive = 'done'"))
    assert land(site, P_10="", P_9="", P_13="", P_x="") == ["P_9=", "P_10="]
    assert site.explain("in/P_13.csv")["state"] == "sequence"
    assert "waiting for number 11" in site.cli("replay", "in/P_13.csv", code=4).stderr
    assert land(site, P_8="", P_11="") == ["P_11="] and "has passed number 8" in site.explain("in/P_8.csv")["reason"]
    site.agent()
    assert held(site, "P_13.csv") == "waiting for number 12 of the sequence" and "no number" in held(site, "P_x.csv")
    site.write("in/P_12.csv"), site.wait_for_ends(5), site.cli("release", "in/P_8.csv"), site.wait_for_ends(6)
    site.write("in/P_16.csv"), site.write("in/P_15.csv"), held(site, "P_16.csv"), site.cli("release", "in/P_15.csv")
    assert [line.split(".")[0] for line in site.has_lines("ran", 8)[3:]] == ["P_12", "P_13", "P_8", "P_15", "P_16"]
    assert runs(site, cause="release")[1]["released"] == "waiting for number 14 of the sequence"


def test_a_sender_may_start_counting_anew(site):
    site.configure(monitor(SEQUENCE)), land(site, P_98="", P_99=""), site.agent()
    site.write("in/P_2.csv"), site.write("in/P_1.csv"), held(site, "P_1.csv"), site.cli("reset", "m", "--sequence")
    assert site.has_lines("ran", 4)[2:] == ["P_1.csv=x", "P_2.csv=x"] and len(runs(site)) == 4


def test_duplicates_are_judged_before_order_and_fill_their_numbers(site):
    site.configure(monitor(SEQUENCE + "duplicates = 'content'\narchive = 'done'\nquarantine = 'failed'"))
    assert land(site, P_1="a") and land(site, P_1="a", P_3="c", P_4="a", P_5="e") == []
    assert land(site, P_2="a") == ["P_3=c", "P_5=e"] and site.files("failed") == ["P_1.csv", "P_2.csv", "P_4.csv"]


def test_sets_go_in_sequence_too(site):
    site.configure(monitor(SEQUENCE + "set = { members = ['P_{n}.csv', 'Q_{n}.csv'] }"))
    assert land(site, Q_1="", P_2="", Q_2="", P_3="", Q_3="") == []
    assert land(site, P_1="") == [f"P_{n}= Q_{n}=" for n in (1, 2, 3)]


def test_an_order_can_be_added_and_taken_away_while_runs_are_queued(site):
    site.configure(monitor("existing = true")), site.cli("pause", "m"), land(site, c="c"), land(site, b="b", a="a")
    site.configure(monitor(BY_NAME)), site.cli("resume", "m"), site.write("fails/b.csv")
    assert land(site) == ["a=a", "b=b"]
    site.configure(monitor("existing = true"))
    assert land(site) == ["c=c"]


def test_a_failed_run_that_holds_up_the_line_outlasts_the_history(site):
    site.configure("[agent]\nhistory = 0.01\n" + monitor(BY_NAME)), site.write("fails/b.csv")
    assert land(site, a="", b="", c="") == ["a=", "b="]
    site.agent(), until(lambda: fates(site) == ["failed", "queued"], pause=0.3)


def test_a_backlog_larger_than_the_usual_bound_starts_at_its_lowest_number(site):
    small = "import filecue.detect.monitor as d, filecue.cli.main as m; d.BACKLOG = 5; m.main()"
    site.configure(monitor(SEQUENCE)), [site.write(f"in/P_{number}.csv", "") for number in range(90, 130)]
    assert site.spawn(sys.executable, "-c", small, "run", "--once").end() == 0
    assert site.lines("ran") == [f"P_{number}.csv=" for number in range(90, 130)]


def test_a_sequence_waits_for_a_placeholder_and_not_for_a_file_with_no_route(site):
    site.configure(monitor(SEQUENCE + "min_size = 1", job=f"[[monitors.m.routes]]\nmatch = 'P*'\n{JOB}"))
    assert land(site, P_1="", P_2="b", xP_3="c", P_4="d") == []
    assert land(site, P_1="a") == ["P_1=a", "P_2=b", "P_4=d"]


def test_a_release_that_gives_a_duplicate_frees_the_line_too(site):
    site.agent(monitor(BY_NAME + "unless = '{name}.lock'\nduplicates = 'content'"))
    site.write("in/a.csv", "same"), site.wait_for_ends(1), site.write("in/b.csv.lock"), site.write("in/b.csv", "same")
    site.write("in/c.csv", "c"), held(site, "b.csv")
    assert "a duplicate of" in site.cli("release", "in/b.csv").stdout
    assert site.has_lines("ran", 2) == ["a.csv=same", "c.csv=c"]


def test_a_run_once_queues_a_whole_backlog_although_it_is_paused(site):
    site.configure(monitor(SEQUENCE)), site.cli("pause", "m")
    land(site, **{f"P_{number}": "" for number in range(1500)})
    assert site.query("SELECT count(*) FROM runs") == 1500
