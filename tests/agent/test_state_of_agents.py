"""Whose state is whose, and what outlasts an upgrade, a rename and a wrong clock."""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import tarfile

import pytest

from filecue_backends.system.locks import Lock

from chain_tables import HELD, step
from harness import PROJECT

JOB = "settle = 0\nshell = 'echo $FILECUE_MONITOR ${FILECUE_PATH##*/} >> ran'\n"


def unpack_released_state(site):
    """As format 2 has it, with the paths, inodes and ctimes that the files have here in place of those they had."""
    with tarfile.open(PROJECT / "tests/fixtures/format_2.tar.gz") as tar:
        tar.extractall(site.root.parent, filter="data")
    with contextlib.closing(sqlite3.connect(site.state)) as db, db:
        paths = "folders.path markers.path run_files.path moves.source moves.target moves.moved_to snapshots.name"
        for table, column in (one.split(".") for one in paths.split()):
            db.execute(
                f"UPDATE {table} SET {column} = CAST(replace({column}, '/mnt/site', ?) AS BLOB)", [str(site.root)]
            )
        db.execute("UPDATE snapshots SET criteria = replace(criteria, '/mnt/site', ?), used = 1e10", [str(site.root)])
        db.execute("UPDATE folders SET mount = NULL")
        for name, (inode, mtime) in json.loads((site / "stats.json").read_text()).items():
            os.utime(site / name, ns=(mtime, mtime))
            now = (site / name).stat()
            for table in ("files", "run_files", "moves"):
                db.execute(
                    f"UPDATE {table} SET inode = ?, ctime = ? WHERE inode = ?", (now.st_ino, now.st_ctime_ns, inode)
                )
        db.execute("UPDATE runs SET due = 1 WHERE due")
    site.configure((site / "agent.toml").read_text().replace("[agent]", "[agent]\nhistory = '5000w'"))


def test_a_state_of_the_released_version_opens_whole_and_its_runs_finish(site):
    unpack_released_state(site)
    before, ran = {run["monitor"]: run for run in site.json("history")}, site.lines("ran")
    assert {monitor: run["status"] for monitor, run in before.items()} == {
        **dict.fromkeys(("paused", "backing_off"), "queued"),
        **dict.fromkeys(("cut_short", None), "running"),
        "quarantined": "failed",
        "staying": "succeeded",
    }
    site.write("mended"), site.cli("resume", "paused"), site.cli("retry", "--failed"), site.cli("run", "--once")
    assert {run["id"]: run["status"] for run in site.json("history")} == {
        run["id"]: "succeeded" for run in before.values()
    }
    assert sorted(line.split()[0] for line in site.lines("ran")[len(ran) :]) == [
        *("after_wait", "backing_off", "paused", "quarantined", "second")
    ]
    assert {"backing_off.csv", "cut_short.csv", "paused.csv", "quarantined.csv", "quarantined.csv.ok"} <= set(
        site.files("done")
    )
    assert site.query("SELECT count(*) FROM pragma_foreign_key_check") == 0


def test_a_run_that_the_released_version_had_begun_takes_no_newer_file(site):
    unpack_released_state(site)
    site.write("mended"), site.write("in/backing_off/backing_off.csv", "tomorrow's"), site.cli("run", "--once")
    assert [run["status"] for run in site.json("history", "--monitor", "backing_off")] == ["superseded", "succeeded"]


@pytest.mark.parametrize("holder", ["agent", "a-wait"])
def test_it_is_not_migrated_under_an_older_agent_or_wait(site, holder):
    unpack_released_state(site)
    site.state.with_name("state.db.d").mkdir()
    lock = Lock(f"{site.state}.d/{holder}.lock")
    assert lock.try_acquire()
    assert "older filecue" in site.cli("status", code=4).stderr and site.query("PRAGMA user_version") == 2
    lock.release()


@pytest.fixture
def cli(site):
    """Configurations that name no state, in the folders one/ and two/."""
    del site.env["FILECUE_STATE"]
    site.env["XDG_STATE_HOME"] = str(site / "xdg")
    return lambda name, *args, **options: site.cli(*args, "--config", f"{name}/agent.toml", **options)


def configure(site, folder, monitor="m", watched=None):
    site.write(
        f"{folder}/agent.toml", f"[monitors.{monitor}]\npath = '{site / (watched or folder)}/in/*'\n{JOB}" + step("s")
    )
    (site / folder / "in").mkdir(exist_ok=True)


def test_two_configurations_share_no_snapshot_and_no_run(site, cli):
    for name in ("one", "two"):
        configure(site, name), cli(name, "run", "--once"), site.write(f"{name}/in/{name}")
    cli("one", "submit", "c"), cli("two", "run", "--once"), cli("one", "run", "--once")
    assert (sorted(site.lines("one/ran")), site.lines("two/ran")) == (["m one", "s"], ["m two"])
    site.cli("wait", "in", "--name", "w", "--timeout", "0", code=1), cli("two", "reset", "w")


def test_a_moved_configuration_keeps_its_state_and_a_copy_gets_its_own(site, cli):
    configure(site, "one"), cli("one", "run", "--once"), site.write("one/in/a")
    configure(site, "copy", watched="one"), cli("copy", "pause", "m")
    configure(site, "moved", watched="one"), (site / "one/agent.toml").unlink(), cli("moved", "run", "--once")
    assert site.lines("moved/ran") == ["m a"]


@pytest.mark.parametrize("other", ["m", "n"], ids=["the same name", "another name"])
def test_the_released_default_file_stays_with_the_configuration_whose_monitors_it_holds(site, cli, other):
    default = {"env": site.env | {"FILECUE_STATE": str(site / "xdg/filecue/state.db")}}
    configure(site, "one"), configure(site, "two", other)
    for name in ("one", "two") if other == "n" else ("one",):
        cli(name, "run", "--once", **default), site.write(f"{name}/in/{name}")
    cli("two", "run", "--once"), cli("one", "run", "--once"), cli("two", "run", "--once")
    assert (site.lines("one/ran"), site.lines("two/ran")) == (["m one"], ["n two"] if other == "n" else [])


def test_a_renamed_monitor_keeps_its_snapshot_and_its_runs_also_in_a_reload(site):
    toml = "[monitors.{}]\npath = 'in/*'\nsettle = 0\nconcurrency = 1\narchive = 'done'\nshell = '{}'"
    agent = site.agent(toml.format("old", f"echo $FILECUE_MONITOR >> ran; {HELD}"))
    site.write("in/a"), site.write("in/b")
    site.monitor("old", lambda m: (m["running"], m["queued"]) == (1, 1))
    site.configure(toml.format("new", "echo $FILECUE_MONITOR >> ran")), agent.signal(signal.SIGHUP)
    agent.logged("reloaded"), site.write("go"), site.ended(2), agent.stop()
    site.configure(toml.format("newer", "echo $FILECUE_MONITOR >> ran") + "\nexisting = false"), site.write("in/c")
    site.cli("run", "--once")
    assert site.lines("ran") == ["old", "new", "newer"] and site.files("done") == ["a", "b", "c"]


@pytest.mark.parametrize("deleted", ["state.db", "state.db.d"])
def test_an_agent_whose_state_is_deleted_stops_and_says_so(site, deleted):
    agent, path = site.agent(f"[monitors.m]\npath = 'in/*'\n{JOB}"), site.state.with_name(deleted)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert agent.end() == 4 and "has been deleted" in agent.log


RETRYING = "[monitors.m]\npath = 'in/*'\nsettle = 0\nexisting = true\nretries = 1\nretry_delay = 1\n"


def test_a_delay_survives_a_clock_that_is_set_back_while_the_agent_runs_or_is_down(site):
    set_back = """
import os, time, filecue.cli.main
real = time.time
time.time = lambda: real() - 86400 * os.path.exists("set_back")
filecue.cli.main.main()
"""
    site.configure(RETRYING + "shell = '[ $FILECUE_ATTEMPT = 2 ]'"), site.write("in/a")
    agent = site.spawn("python", "-c", set_back, "run").logged("trying again")
    site.write("set_back")
    assert site.ended(1)[0]["duration"] >= 0
    site.write("in/b"), agent.logged("trying again", 2), agent.stop()
    site.spawn("python", "-c", set_back, "run")
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2


def test_a_configuration_keeps_its_state_when_the_link_to_its_folder_moves_on(site, cli):
    def deploy(release):
        configure(site, release, watched="one"), (site / "current").unlink(missing_ok=True)
        (site / "current").symlink_to(release)
        site.cli("run", "--once", cwd=site / "current", env=site.env | {"PWD": str(site / "current")})

    deploy("one"), site.write("one/in/a"), deploy("two")
    assert site.lines("two/ran") == ["m a"]


def test_a_command_that_only_looks_claims_no_state(site, cli):
    default = {"env": site.env | {"FILECUE_STATE": str(site / "xdg/filecue/state.db")}}
    configure(site, "one"), configure(site, "test", watched="one"), cli("one", "run", "--once", **default)
    site.write("one/in/a"), cli("test", "status"), cli("one", "run", "--once")
    assert site.lines("one/ran") == ["m a"]


def test_renamed_monitors_are_told_apart_by_their_filters_and_an_old_name_can_be_used_again(site):
    def monitors(**watched):
        tables = (f"[monitors.{name}]\npath = '{its[0]}/*'\nregex = '{its[1]}'\n{JOB}" for name, its in watched.items())
        site.configure("".join(tables)), site.cli("run", "--once")

    monitors(one=("in", "^a"), two=("in", "^b")), site.write("in/a"), site.write("in/b")
    monitors(of_b=("in", "^b"), of_a=("in", "^a"), one=("elsewhere", "^a"))
    assert sorted(site.lines("ran")) == ["of_a a", "of_b b"]


def test_a_monitor_whose_patterns_are_widened_is_not_taken_for_renamed(site):
    site.configure(f"[monitors.m]\npath = 'in/*.csv'\n{JOB}"), site.cli("run", "--once"), site.write("in/a.csv")
    site.configure(f"[monitors.m]\npath = 'in/*'\n{JOB}[monitors.new]\npath = 'in/*.csv'\n{JOB}")
    site.cli("run", "--once")
    assert site.lines("ran") == ["m a.csv"]
