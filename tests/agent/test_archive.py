"""`archive` and `quarantine`."""

import itertools
import os

import pytest

from crashes import Crash, crashing_before
from filecue_backends.filesystem import Confined, Move, Version
from filecue_backends.local import moves
from filecue_backends.local.stats import stat_of
from filecue_backends.paths import Excluded
from filecue_backends.system import linux

from harness import until
from namespaces import Share, tmpfs

MONITOR = """
[monitors.m]
path = "in/**/*"
settle = 0.05
events = ["create", "modify", "delete"]
archive = "in/done"
quarantine = "failed"
"""


def test_it_keeps_subfolders_never_overwrites_and_is_no_delete(site):
    site.write("in/eu/a.csv", "monday")
    site.agent(MONITOR + "run = ['true']")
    site.wait_for_ends(1)
    site.write("in/eu/a.csv", "tuesday")
    second = site.ended(2)[1]["id"]
    site.write("in/last")
    assert [run["files"][0]["event"] for run in site.ended(3)] == ["create"] * 3
    assert (site.lines("in/done/eu/a.csv"), site.lines(f"in/done/eu/a.{second}.csv")) == (["monday"], ["tuesday"])


def test_only_the_version_that_the_run_was_given_is_moved(site):
    site.agent(MONITOR + """shell = 'cat in/a >> seen; grep -q new in/a || { echo new > b; mv b in/a; }'""")
    site.write("in/a", "old\n")
    site.wait_for_ends(2)
    assert site.lines("seen") == ["old", "new"]
    assert (site.files("in"), site.lines("in/done/a")) == (["done/a"], ["new"])


def test_retry_brings_a_quarantined_file_and_its_marker_back(site):
    site.agent(MONITOR + "marker = '{name}.ok'\nshell = '[ -e mended ] && [ -e $FILECUE_PATH ]'")
    site.write("in/a"), site.write("in/a.ok")
    (failed,) = site.ended(1)
    assert (site.files("in"), site.files("failed")) == ([], ["a", "a.ok"])
    site.write("mended")
    site.cli("retry", "--failed")
    site.write("in/z"), site.write("in/z.ok")
    runs = site.ended(2)
    assert (runs[0]["id"], runs[0]["status"], len(runs)) == (failed["id"], "succeeded", 2)
    assert site.files("failed") == [] and {"done/a", "done/a.ok"} <= set(site.files("in"))


def test_replay_runs_an_archived_file_again(site):
    site.agent(MONITOR + "shell = 'cat in/a >> seen'")
    site.write("in/a", "data\n")
    site.wait_for_ends(1)
    site.cli("replay", "in/done/a")
    assert [run["cause"] for run in site.ended(2)] == ["change", "replay"]
    assert (site.lines("seen"), site.files("in")) == (["data", "data"], ["done/a"])


@pytest.mark.private
def test_a_full_archive_on_another_disk_leaves_the_file_and_retry_only_moves_it(site):
    filler = tmpfs(site / "in/done", "1m") / "filler"
    filler.write_bytes(bytes(900_000))
    site.agent(MONITOR + "shell = 'echo >> ran'")
    os.utime(site.write("a", data := os.urandom(500_000)), (1000, 1000))
    (site / "a").rename(site / "in/a")
    (run,) = site.ended(1)
    assert "no space left" in run["error"] and site.files("in") == ["a", "done/filler"]
    filler.unlink()
    site.cli("retry", run["id"])
    assert [run["status"] for run in site.ended(1)] == ["succeeded"] and len(site.lines("ran")) == 1
    assert (site / "in/done/a").read_bytes() == data and (site / "in/done/a").stat().st_mtime == 1000


@pytest.mark.private
@pytest.mark.parametrize("on_linux", [True, False])
def test_a_move_cut_short_at_any_call_is_finished_by_a_repeat(site, monkeypatch, on_linux):
    monkeypatch.setattr(linux, "AVAILABLE", on_linux)
    tmpfs(site / "far")
    for archive in ("near", "far"):
        for fatal in itertools.count():
            source, target = site.write("in/a", "data"), site.write(f"{archive}/{fatal}/a", "older")
            ends = (Confined(str(end), str(end.parent), (str(end.parent),)) for end in (source, target))
            move = Move(*ends, Version(stat_of(source.stat())), "tag")
            with crashing_before(fatal, "rename", "link", "unlink", "fsync", "utime", "mkdir"):
                try:
                    list(moves.move([move], Excluded()))
                    break
                except Crash:
                    pass
            assert [moved.target for moved in list(moves.move([move], Excluded()))[-1]] == [f"{target}.tag"]
            assert site.files("in") == []
            assert {path.name: path.read_text() for path in target.parent.iterdir()} == {"a": "older", "a.tag": "data"}
        assert fatal >= 3


def test_a_waiting_replay_does_not_swallow_a_new_file_of_that_name(site):
    site.agent(MONITOR + "shell = 'cat in/a >> seen'")
    site.write("in/a", "monday\n")
    site.wait_for_ends(1)
    site.cli("pause", "m"), site.cli("replay", "in/done/a")
    site.write("in/a", "tuesday\n")
    site.monitor("m", lambda m: m["queued"] == 2)
    site.cli("resume", "m")
    assert "another file has its name" in site.ended(3)[1]["error"]
    assert site.lines("seen") == ["monday", "tuesday"] and site.lines("in/done/a") == ["monday"]


def test_two_quarantined_versions_of_one_name_each_get_their_retry(site):
    site.agent(MONITOR + "shell = '[ -e mended ] && cat in/a >> seen'")
    for count, day in enumerate(("monday\n", "tuesday\n"), 1):
        site.write("in/a", day)
        site.wait_for_ends(count)
    site.write("mended")
    site.cli("pause", "m"), site.cli("retry", "--failed"), site.cli("resume", "m")
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2
    assert site.lines("seen") == ["monday", "tuesday"] and site.files("failed") == []


@pytest.mark.parametrize(
    ("link", "to", "archive", "refusal"),
    [
        ("done/sub", "../elsewhere", "done", "a link leads out"),
        ("done", "private", "done", "denied folder"),
        ("in/done", "../elsewhere", "in/done", "a link leads out"),
        ("done", "elsewhere", "done", None),
    ],
    ids=["below the archive", "into deny", "an archive that uploaders can swap", "the operator's own"],
)
def test_archiving_follows_no_link_that_leads_out(site, link, to, archive, refusal):
    for folder in ("elsewhere", "private", os.path.dirname(link)):
        (site / folder).mkdir(exist_ok=True)
    (site / link).symlink_to(to), site.write("in/sub/a")
    site.configure(f"[agent]\ndeny = 'private'\n{MONITOR.replace('in/done', archive)}run = ['true']")
    site.cli("run", "--once", code=1 if refusal else 0)
    assert site.files("elsewhere") + site.files("private") == ([] if refusal else ["sub/a"])
    assert not refusal or (refusal in site.json("history")[0]["error"] and site.files("in/sub") == ["a"])


def test_a_link_that_was_put_into_the_quarantine_brings_no_content_back(site):
    site.configure(MONITOR + "run = ['false']"), site.write("in/a")
    site.cli("run", "--once", code=1)
    (site / "failed/a").unlink(), (site / "failed/a").symlink_to(site.write("secret", "secret"))
    site.cli("retry", "--failed")
    assert "a link leads out" in site.cli("run", "--once", code=1).stderr and site.files("in") == []


def test_folders_in_the_archive_are_no_more_open_than_their_sources(site):
    site.write("in/team/own/a"), site.configure(MONITOR.replace("in/done", "done") + "run = ['true']")
    modes = {"": 0o755, "team": 0o750, "team/own": 0o700}
    for folder, mode in modes.items():
        (site / "in" / folder).chmod(mode)
    site.cli("run", "--once", umask=0)
    assert {folder: (site / "done" / folder).stat().st_mode & 0o777 for folder in modes} == modes


@pytest.mark.private
@pytest.mark.needs("bindfs")
def test_a_share_that_refuses_times_and_owners_takes_the_file_and_gives_it_back(site):
    Share(site, flags=["--chown-deny", "--chgrp-deny", "--chmod-deny", "--force-user=1"])
    site.configure(MONITOR.replace('"failed"', '"share/failed"') + "run = ['test', '-e', 'mended']")
    os.utime(site.write("in/a"), (1000, 1000))
    refusing = "import os, filecue.cli.main as m\ndef no(*a, **k): raise OSError(95, 'no')\nos.utime = no; m.main()"
    assert site.spawn("python", "-c", refusing, "run", "--once").end() == 1 and site.files("server") == ["failed/a"]
    site.write("mended"), site.cli("retry", "--failed"), site.cli("run", "--once")
    assert [run["status"] for run in site.json("history")] == ["succeeded"] and site.files("in") == ["done/a"]


def test_a_move_that_fails_after_the_name_was_sent_again_fires_nothing_twice(site, far):
    site.configure(MONITOR.replace("in/done", str(far)) + "shell = 'cat in/a >> seen'"), site.write("in/a", "old\n")
    failing_once = """
import os, pathlib, filecue.cli.main
def fsync(fd, real=os.fsync):
    if os.readlink(f"/proc/self/fd/{fd}").endswith(".part") and not os.path.exists("did"):
        pathlib.Path("did").touch(), pathlib.Path("in/a").write_text("new\\n")
        raise OSError(28, "No space left on device")
    real(fd)
os.fsync = fsync
filecue.cli.main.main()
"""
    site.spawn("python", "-c", failing_once, "run")
    assert "it waits as" in site.ended(2)[0]["error"]
    site.cli("retry", "--failed")
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2 and site.lines("seen") == ["old", "new"]
    assert site.files("in") == [] and sorted(path.read_text() for path in far.iterdir()) == ["new\n", "old\n"]


@pytest.mark.parametrize("appended", ["", "more"])
def test_a_move_waits_for_as_long_as_the_unchanged_file_is_open_for_writing(site, appended):
    site.configure(MONITOR + "shell = 'cat in/a >> seen; until [ -e go ]; do sleep 0.02; done'")
    site.write("in/a", "first\n"), site.agent(), site.has_lines("seen", 1)
    with (site / "in/a").open("a") as writer:
        site.write("go")
        until(lambda: site.query("SELECT json_extract(cursor, '$.postponed') > 5 OR finished FROM runs"), pause=0.2)
        (run,) = site.json("history")
        assert run["status"] != "succeeded" and site.files("in") == ["a"]
        site.monitor("m", lambda m: "open for writing" in (m["waiting"] or ""))
        writer.write(appended)
    assert {run["status"] for run in site.ended(1 + bool(appended))} == {"succeeded"}
    assert site.files("in") == ["done/a"] and (site / "in/done/a").read_text() == "first\n" + appended
