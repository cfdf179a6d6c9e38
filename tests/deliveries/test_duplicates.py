"""A file that has had its job gets no second one."""

import pytest

from delivery_tables import ALARM, JOB, fates, held, land, monitor, runs
from harness import until

GUARDED = "duplicates = 'content'\narchive = 'done'\nquarantine = 'failed'\n"


def test_the_same_content_under_any_name_is_quarantined_until_it_is_replayed(site):
    site.configure(ALARM + monitor(GUARDED))
    assert land(site, a="same") == ["a=same"] and land(site, b="same", c="other") == ["c=other"]
    original, (duplicate,) = runs(site)[0], runs(site, status="duplicate")
    assert (
        duplicate["duplicate_of"] == original["id"] and duplicate["steps"] == [] and site.files("failed") == ["b.csv"]
    )
    assert site.lines("paged") == [f"duplicate b.csv: {duplicate['error']}"] and "a.csv" in duplicate["error"]
    site.cli("retry", duplicate["id"], code=4), site.cli("replay", "failed/b.csv")
    assert land(site) == ["b=same"] and site.files("done") == ["a.csv", "b.csv", "c.csv"]


@pytest.mark.parametrize("keys", ["", "batch = { max_wait = 0 }"])
def test_of_two_that_land_together_one_runs(site, keys):
    site.configure(monitor(f"duplicates = 'content'\nexisting = true\n{keys}"))
    assert land(site, a="same", b="same") == ["a=same"] and sorted(fates(site)) == ["duplicate", "succeeded"]
    assert land(site) == [] and site.files("in") == ["a.csv", "b.csv"]


def test_a_queued_run_is_an_original_only_while_its_file_is_there(site):
    site.configure(monitor("duplicates = 'content'\nexisting = true")), site.cli("pause", "m")
    land(site, a="same"), land(site, b="same"), (site / "in/a.csv").rename(site / "in/c.csv"), land(site)
    assert "is queued for" in runs(site, status="duplicate")[0]["error"] and site.cli("resume", "m")
    assert land(site) == ["c=same"] and fates(site) == ["vanished", "duplicate", "succeeded"]


def test_by_name(site):
    site.configure(monitor("duplicates = 'name'\narchive = 'done'"))
    assert len(land(site, a="1", b="1")) == 2 and land(site, a="22") == [] and fates(site)[-1] == "duplicate"


def test_a_failed_run_is_no_original_and_is_not_retried_after_its_resend(site):
    site.configure(monitor(GUARDED)), site.write("fails/a.csv")
    assert land(site, a="same") == ["a=same"] and land(site, b="same") == ["b=same"]
    assert "has had its file since" in site.cli("retry", runs(site)[0]["id"], code=4).stderr


def test_a_replay_that_succeeds_is_an_original(site):
    site.configure(monitor(GUARDED)), site.write("fails/a.csv"), land(site, a="same")
    (site / "fails/a.csv").unlink(), site.cli("replay", "failed/a.csv")
    assert land(site) == ["a=same"] and land(site, b="same") == []


def test_a_run_whose_move_alone_has_failed_is_an_original(site):
    site.configure(monitor(GUARDED)), site.write("done")
    assert land(site, a="same") and land(site, b="same") == [] and fates(site) == ["failed", "duplicate"]


def test_an_original_counts_for_as_long_as_the_history(site):
    site.configure("[agent]\nhistory = 0.01\n" + monitor(GUARDED))
    assert land(site, a="same") and land(site, b="same") == ["b=same"]


@pytest.mark.parametrize("kind", ["name", "content"])
def test_a_newer_version_of_a_queued_file_is_none(site, kind):
    site.configure(monitor(f"duplicates = '{kind}'\nexisting = true")), site.cli("pause", "m")
    land(site, a="same"), land(site, a="same"), site.cli("resume", "m")
    assert land(site) == ["a=same"] and fates(site) == ["succeeded"]


@pytest.mark.parametrize(("steps", "ends"), [(1, ["succeeded", "duplicate"]), (2, ["superseded", "succeeded"])])
def test_a_resend_during_its_own_run_is_judged_once_that_has_ended(site, steps, ends):
    first = "[[chains.c.steps]]\nname = 'first'\nshell = ': > began; until [ -e go ]; do sleep 0.02; done'\n"
    site.agent(monitor(GUARDED, job=f"chain = 'c'\n{first}" + f"[[chains.c.steps]]\nname = 'two'\n{JOB}" * (steps - 1)))
    site.write("in/a.csv", "same"), until((site / "began").exists), site.write("in/a.csv", "same")
    assert "is a duplicate if run" in held(site, "a.csv")
    site.write("go"), site.wait_for_ends(2)
    assert fates(site) == ends


def test_comparing_by_content_guards_the_archive(site):
    site.configure(monitor("compare = 'content'\narchive = 'done'"))
    assert land(site, a="same") and land(site, a="same", b="same") == ["b=same"]
    assert runs(site, status="duplicate")[0]["paths"] == [str(site / "in/a.csv")]
    assert land(site, a="other") == ["a=other"]


def test_a_set_is_one_only_as_a_whole(site):
    site.configure(monitor(GUARDED + "set = { members = ['A_{n}.csv', 'B_{n}.csv'] }"))
    assert land(site, A_1="a", B_1="b") and land(site, A_2="a", B_2="other") and land(site, A_3="a", B_3="b") == []
    assert site.files("failed") == ["A_3.csv", "B_3.csv"]
