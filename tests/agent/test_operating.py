"""The commands with which an operator looks and repairs."""

import pytest

from harness import is_alive, names, until

MONITOR = "[monitors.m]\npath = 'in/**/*.csv'\nsettle = 0.05\n"


def test_explain_has_a_reason_for_every_fate(site):
    site.write("in/old.csv", "data")
    agent = site.agent(
        f"[agent]\ndeny = ['in/private']\n{MONITOR}min_size = 2\nignore = ['test_*']\nrun = ['true']\nexisting = false"
    )
    fates = {"a.txt": "no match", "test_1.csv": "ignored", "private/a.csv": "denied", "ran.csv": "seen"}
    for name in fates:
        site.write(f"in/{name}", "data")
    site.write("in/small.csv", "1")
    (site / "in/link.csv").symlink_to(site.write("outside", "data"))
    fates |= {
        "old.csv": "baseline",
        "small.csv": "too small",
        "no.csv": "absent",
        "open.csv": "open",
        "link.csv": "link",
    }
    with (site / "in/open.csv").open("wb", buffering=0) as writer:
        writer.write(b"half")
        (run,) = site.ended(1)
        assert {name: site.explain(f"in/{name}")["state"] for name in fates} == fates
        assert run["id"] in site.cli("explain", "in/ran.csv").stdout
        agent.stop()
    assert site.explain("in/open.csv")["state"] == "pending"


@pytest.mark.parametrize(
    ("key", "sibling", "state", "reason"),
    [
        ("settle = '1h'", None, "settling", "stayed the same for 1h"),
        ("marker = '{name}.done'", None, "gate", "waiting for the marker a.done"),
        ("requires = ['{stem}.hdr']", None, "gate", "waiting for the required file a.hdr"),
        ("checksum = '{name}.md5'", "a.md5", "gate", "does not match the checksum file a.md5"),
    ],
)
def test_explain_and_status_say_why_a_file_is_held(site, key, sibling, state, reason):
    site.agent(f"[monitors.m]\npath = 'in/*'\nrun = ['true']\n{key}")
    site.write("in/a"), site.write(f"in/{sibling or '.other'}", "0" * 32)
    site.monitor("m", lambda m: m["held"] and (state == "settling" or reason in m["held"][0]["reason"]))
    found = site.explain("in/a")
    assert found["state"] == state and reason in found["reason"]
    assert f"{site / 'in/a'} is held: " in site.cli("status").stdout


def test_explain_says_where_yesterdays_file_went(site):
    site.configure(MONITOR + "run = ['false']\nquarantine = 'failed'\nexisting = true")
    site.write("in/a.csv")
    site.cli("run", "--once", code=1)
    for path in ("in/a.csv", "failed/a.csv"):
        said = site.cli("explain", path).stdout
        assert "exited with 1" in said and f"moved to {site / 'failed/a.csv'}" in said


def test_status_with_the_agent_up_and_down(site):
    site.write("in/a.csv")
    agent = site.agent(MONITOR + "[monitors.polled]\npath = 'in/*'\npoll = 1\nsettle = 0")
    status = site.json("status")
    modes = [(m["mode"], m["why"], m["files"], bool(m["last_good_scan"])) for m in status["monitors"]]
    assert status["running"] and modes == [("events", "", 1, True), ("polling", "poll is set", 1, True)]
    agent.stop()
    assert "not running" in site.cli("status").stdout


def test_looking_makes_no_state_file(site):
    site.configure(MONITOR)
    assert site.json("history") == [] and site.json("status")["monitors"][0]["mode"] == "not started"
    assert not site.state.exists()


def test_history_filters(site):
    site.configure("[agent]\nconcurrency = 1\n" + MONITOR + "run = ['grep', 'good', '{path}']\nexisting = true")
    for name, content in (("a", "good"), ("b", "bad"), ("c", "good")):
        site.write(f"in/{name}.csv", content)
    site.cli("run", "--once", code=1)
    filters = {"--status failed": "b", "--path in/a.csv": "a", "-n 2": "bc", "--since 1h": "abc", "--chain m": "abc"}
    for flags, expected in filters.items():
        assert names(run["paths"][0] for run in site.json("history", *flags.split())) == [f"{n}.csv" for n in expected]
    assert site.cli("history").stdout.split()[:4] == ["RUN", "STARTED", "JOB", "STATUS"]


@pytest.mark.parametrize("agent_is_up", [True, False])
def test_cancel_ends_a_running_and_a_queued_run(site, agent_is_up):
    agent = site.agent(MONITOR + "concurrency = 1\nshell = 'echo $$ >> pids; sleep 60'\nquarantine = 'failed'")
    site.write("in/a.csv"), site.write("in/b.csv")
    (pid,) = site.has_lines("pids", 1)
    site.monitor("m", lambda m: m["queued"])
    if not agent_is_up:
        agent.kill()
    assert [site.json("cancel", run["id"])["status"] for run in reversed(site.json("history"))] == ["cancelled"] * 2
    assert not is_alive(pid) and site.files("in") == ["a.csv", "b.csv"]


def test_pause_survives_a_restart_and_loses_nothing(site):
    site.configure(MONITOR + "run = ['true']\nexisting = true")
    site.cli("pause", "m")
    site.write("in/a.csv")
    assert "left 1 run in the queue: it is paused" in site.cli("run", "--once").stderr
    site.agent()
    site.cli("resume", "m")
    assert site.ended(1)[0]["status"] == "succeeded"


def test_replay_runs_a_baseline_file_and_reset_makes_it_one_again(site):
    site.write("in/a.csv")
    site.agent(MONITOR + "run = ['true']")
    site.cli("replay", "in/a.csv")
    assert site.ended(1)[0]["status"] == "succeeded"
    site.cli("reset", "m")
    until(lambda: site.explain("in/a.csv")["state"] == "baseline")
    site.write("in/b.csv")
    assert [names(run["paths"]) for run in site.ended(2)] == [["a.csv"], ["b.csv"]]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("pause n", "choose from m"),
        ("history --monitor n", "choose from m"),
        ("history --chain x", 'there is no chain "x"'),
        ("logs 123", "there is no run 123"),
        ("retry", "give a RUN"),
        ("replay agent.toml", "no monitor has a job"),
        ("submit x", 'there is no chain "x"'),
        ("stauts", 'did you mean "status"'),
        ("status --config missing.toml", "cannot read missing.toml"),
    ],
)
def test_wrong_usage_exits_2(site, command, cause):
    site.configure(MONITOR)
    assert cause in site.cli(*command.split(), code=2).stderr


def test_init_writes_a_valid_file_and_overwrites_none(site):
    site.cli("init")
    assert site.json("check") == {"ok": True, "errors": [], "warnings": []}
    site.cli("init", code=2)


def test_retry_failed_leaves_a_run_whose_file_a_later_one_has_had(site):
    site.configure(MONITOR + "run = ['grep', 'good', '{path}']\nexisting = true")
    for content, code in (("bad", 1), ("good", 0)):
        site.write("in/a.csv", content)
        site.cli("run", "--once", code=code)
    assert site.json("retry", "--failed") == {"queued": []}
