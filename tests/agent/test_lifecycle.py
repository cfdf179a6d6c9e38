"""Starting, stopping, reloading and crashing."""

import contextlib
import json
import signal
import socket

import pytest

import filecue

from harness import PATIENCE, eventually, is_alive, names, steps, until
from namespaces import tmpfs

MONITOR = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\n"
UNTIL_GO = "shell = 'echo $$ >> began; until [ -e go ]; do sleep 0.02; done; echo $FILECUE_RUN_ID >> finished'\n"


def test_after_a_crash_the_run_resumes_under_its_id_and_not_beside_a_survivor(site):
    agent = site.agent(MONITOR + UNTIL_GO)
    site.write("in/a")
    (survivor,) = site.has_lines("began", 1)
    agent.kill()
    assert is_alive(survivor)
    site.agent()
    site.has_lines("began", 2)
    assert not is_alive(survivor)
    site.write("go")
    assert [run["id"] for run in site.ended(1)] == site.lines("finished")


def test_on_interrupt_fail_forbids_the_repeat(site):
    agent = site.agent(MONITOR + UNTIL_GO + "on_interrupt = 'fail'\nretries = 3\nquarantine = 'failed'")
    site.write("in/a")
    site.has_lines("began", 1)
    agent.kill()
    site.agent()
    assert steps(site.ended(1)[0]) == [("m", "failed")]
    assert len(site.lines("began")) == 1 and site.files("failed") == ["a"]


def test_sigterm_lets_a_step_finish_and_starts_no_other(site):
    agent = site.agent("[agent]\nconcurrency = 1\n" + MONITOR + UNTIL_GO)
    site.write("in/a"), site.write("in/b")
    site.monitor("m", lambda m: (m["running"], m["queued"]) == (1, 1))
    agent.signal(signal.SIGTERM)
    agent.logged("stopping: waiting")
    site.write("go")
    assert agent.end() == 0
    assert [run["status"] for run in site.json("history")] == ["succeeded", "queued"]


@pytest.mark.parametrize("grace", ["0.2", "1h"])
def test_the_end_of_the_grace_or_a_second_signal_cuts_a_step_short(site, grace):
    agent = site.agent(f"[agent]\ngrace = '{grace}'\n" + MONITOR + UNTIL_GO)
    site.write("in/a")
    (pid,) = site.has_lines("began", 1)
    agent.signal(signal.SIGTERM)
    agent.logged("stopping: waiting")
    assert agent.end(signal.SIGINT if grace == "1h" else None) == 0 and not is_alive(pid)
    assert [run["status"] for run in site.json("history")] == ["queued"]
    site.write("go")
    site.cli("run", "--once")
    assert [run["status"] for run in site.json("history")] == ["succeeded"]


def test_a_second_agent_is_refused(site):
    site.agent(MONITOR)
    assert "another agent is running" in site.cli("run", code=4).stderr


def test_once_runs_what_is_there_and_names_what_it_left(site):
    site.configure(MONITOR + "existing = true\nrun = ['grep', 'good', '{path}']")
    site.write("in/a", "good")
    with site.write("in/open", "bad").open("a"):
        assert f"left {site / 'in/open'}: open for writing" in site.cli("run", "--once").stderr
    site.cli("run", "--once", code=1)
    assert [run["status"] for run in site.json("history")] == ["succeeded", "failed"]


def test_reload_takes_up_edits_and_a_bad_file_changes_nothing(site):
    agent = site.agent(MONITOR + "shell = 'echo old >> ran'")
    site.configure(MONITOR + "shel = 'echo new >> ran'")
    agent.signal(signal.SIGHUP)
    agent.logged("not reloaded")
    site.write("in/a")
    site.has_lines("ran", 1)
    site.configure(
        MONITOR + "shell = 'echo new >> ran'\n[monitors.added]\npath = 'more/*'\nshell = 'echo added >> ran'"
    )
    agent.signal(signal.SIGHUP)
    site.monitor("added", lambda m: m["last_good_scan"])
    site.write("in/b"), site.write("more/c")
    site.wait_for_ends(3)
    assert sorted(site.lines("ran")) == ["added", "new", "old"]


def test_one_monitors_failure_does_not_stop_another(site):
    site.agent(MONITOR + "run = ['true']\n[monitors.broken]\npath = 'in/*'\nuser = 'no-such-user'\nrun = ['true']")
    site.write("in/a")
    assert site.ended(1)[0]["monitor"] == "m"
    assert "no such user" in site.monitor("broken")["failure"]


def test_systemd_is_told_of_each_phase_and_jobs_cannot_speak_for_the_agent(site, tmp_path_factory):
    address = site.env["NOTIFY_SOCKET"] = str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address)
        systemd.settimeout(PATIENCE)
        agent = site.agent(MONITOR + "shell = 'echo \"[$NOTIFY_SOCKET]\" > seen'")
        assert systemd.recv(100) == b"READY=1"
        agent.signal(signal.SIGHUP)
        assert systemd.recv(100).startswith(b"RELOADING=1\nMONOTONIC_USEC=")
        assert systemd.recv(100) == b"READY=1"
        site.write("in/a")
        assert site.has_lines("seen", 1) == ["[]"]
        agent.stop()
        assert systemd.recv(100) == b"STOPPING=1"


def test_json_logs(site):
    agent = site.agent(MONITOR + "run = ['false']", "--log-format", "json")
    path = site.write("in/a\nb")
    site.wait_for_ends(1)
    agent.stop()
    (audit,) = [line for line in map(json.loads, agent.log.splitlines()) if line["logger"] == "filecue.audit"]
    assert (audit["level"], audit["status"], audit["file"]) == ("error", "failed", str(path))


def test_old_runs_and_their_logs_really_go(site):
    agent = site.agent(MONITOR + "shell = 'yes | head -c 200000'")
    for number in range(20):
        site.write(f"in/{number}")
    site.wait_for_ends(20)
    agent.stop()
    assert site.state.stat().st_size > 4_000_000
    site.agent("[agent]\nhistory = 0.1\n" + MONITOR)
    until(lambda: 0 < site.query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") < 500_000)
    assert site.json("history") == []


@pytest.mark.private
def test_with_its_disk_full_it_says_so_loses_nothing_and_goes_on(site):
    filler = tmpfs(site.state.parent, "4m") / "filler"
    agent = site.agent(MONITOR + "shell = 'echo $FILECUE_PATH >> ran'\narchive = 'done'")
    with contextlib.suppress(OSError):
        filler.write_bytes(bytes(4 << 20))
    for number in range(30):
        site.write(f"in/{number:02}")
    agent.logged("its disk is full")
    filler.unlink()
    agent.logged("can be written again")
    site.wait_for_ends(30)
    assert names(site.lines("ran")) == site.files("done") == [f"{number:02}" for number in range(30)]


async def test_an_embedded_agent_runs_jobs_and_one_on_standby_takes_over(site):
    chain = "[[chains.c.steps]]\nname = 's'\nshell = 'echo $FILECUE_PARAM_WHO >> ran'"
    site.configure(f"[agent]\nstate = '{site.state}'\n{MONITOR}shell = 'echo file >> ran'\n{chain}")
    async with contextlib.AsyncExitStack() as later:
        async with filecue.Agent.from_file(site / "agent.toml") as first:
            with pytest.raises(filecue.FilecueError, match="another agent"):
                await filecue.Agent.from_file(site / "agent.toml").__aenter__()
            second = await later.enter_async_context(filecue.Agent.from_file(site / "agent.toml", standby=True))
            assert (first.active, second.active) == (True, False)
            await first.reload()
            await first.submit("c", {"who": "host"})
            await eventually(lambda: site.lines("ran"))
        site.write("in/a")
        await eventually(lambda: second.active and site.lines("ran") == ["host", "file"])
