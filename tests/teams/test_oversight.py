"""The audit trail, the board, pauses that end, and the commands that look back."""

import getpass
import signal
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

import filecue
from filecue.model import patterns
from filecue_backends.executor import Output

from chain_tables import HELD, chain, step
from harness import names, until

MONITOR = "[monitors.m]\npath = 'in/**/*.csv'\nsettle = 0\nexisting = true\nrun = ['grep', 'good', '{path}']\n"


def test_every_change_is_on_the_trail_and_in_the_log_and_no_refusal_is(site):
    site.configure(MONITOR + "marker = '{name}.ok'\n" + step("s"))
    site.env["SUDO_USER"] = "night-shift"
    site.write("in/a.csv"), site.write("in/a.csv.ok"), site.write("in/b.csv", "good"), site.write("in/c.csv")
    site.cli("run", "--once", code=1)
    assert [(one["problem"], one["monitor"]) for one in site.json("status", "--problems", code=1)][1:] == [
        ("failed", "m")
    ]
    run, reason = site.json("history")[0]["id"], "see ftp://me:hunter2@host\nwho=root"
    commands = [("pause", "m"), ("resume", "m"), ("retry", run), ("cancel", run), ("replay", "in/a.csv")]
    commands += [("release", "in/b.csv"), ("cancel", "in/c.csv"), ("skip", "c"), ("unskip", "c"), ("submit", "c")]
    for command in (*commands, ("reset", "m")):
        site.cli(*command, "--reason", reason)
    site.cli("retry", run[:8] + "zz", code=2), site.cli("release", "in/a.csv", code=4)
    trail = site.json("audit")
    assert [(one["action"], one["target"].removeprefix(f"{site.root}/")) for one in trail] == [
        *commands,
        ("reset", "m"),
    ]
    assert {(one["who"], one["reason"]) for one in trail} == {
        (f"night-shift as {getpass.getuser()}", "see ftp://me:***@host\\nwho=root")
    }
    assert abs(datetime.fromisoformat(trail[-1]["time"]).timestamp() - time.time()) < 100
    assert [site.cli("run", "--once", code=None).stderr.count(" command=") for _ in range(2)] == [len(trail), 0]
    assert len(site.cli("audit", "--limit", 2).stdout.splitlines()) == 3 and not site.json("audit", "--until", "1h")


def test_a_pause_of_all_and_a_skip_end_by_themselves(site):
    other = "[monitors.other]\npath = 'other/*'\nrun = ['true']\n"
    site.configure(MONITOR + other + chain("schedule = '* * * * * *'") + step("s", "critical = false"))
    site.write("in/a.csv", "good"), site.write("other/.keep")
    assert "has passed already" in site.cli("pause", "m", "--until", "2020-01-01", code=2).stderr
    assert "not a date, time or duration" in site.cli("pause", "m", "--until", "18.00", code=2).stderr
    site.cli("pause", "other"), site.cli("pause", "--all", "--until", "1h"), site.cli("skip", "--until", "1h")
    agent = site.agent()
    status = site.json("status")
    assert [(m["paused"], bool(m["paused_until"])) for m in status["monitors"]] == [(True, True), (True, False)]
    assert status["schedules"][0]["paused"] and [*status["skipping_until"]] == ["c"]
    until(lambda: site.query("SELECT count(*) FROM runs"))
    site.cli("skip", "--until", "0.5s")
    site.execute(f"UPDATE paused SET until = {(end := time.time() + 1)} WHERE until")
    site.cli("unskip", "--exclude", "c")
    agent.logged("command=unskip").logged("command=resume"), site.has_lines("ran", 1), agent.logged("monitor=m ")
    assert site.query("SELECT min(started) FROM runs") >= end
    assert site.json("resume", "--all")["names"] == ["other"] and site.json("status")["skipping"] == {}


def test_a_pause_holds_what_a_schedule_has_queued_and_a_stuck_run_is_a_problem(site):
    monitor = "[agent]\nheld_alarm = 0.01\n[monitors.m]\npath = 'in/a'\nsettle = 0\ntrigger = 'nowhere/t'\n"
    site.configure(monitor + chain("schedule = '0 0 29 2 *'") + step("s")), site.write("in/a")
    (site / "nowhere").symlink_to("gone")
    site.cli("submit", "c"), site.cli("pause", "c"), site.cli("run", "--once", code=4)
    assert not site.lines("ran")
    assert [one["problem"] for one in site.json("status", "--problems", code=1)] == ["stopped", "stuck"]


def test_a_day_that_a_reload_opens_fires_for_no_time_that_is_past(site):
    today, toml = datetime.now(UTC).date(), chain("schedule = '00:00'\ntimezone = 'UTC'\ncalendar = 'k'") + step("s")
    days = [str(today + timedelta(n)) for n in (-2, -1, 0, 1)]
    agent = site.agent(f"{toml}[calendars.k]\nweekend = []\nclosed = {days}")
    site.execute("UPDATE starts SET judged = judged - 86400")
    site.configure(f"{toml}[calendars.k]\nweekend = []\nclosed = {days[-1:]}"), agent.signal(signal.SIGHUP)
    agent.logged("reloaded")
    assert site.json("history") == []


def test_a_broken_file_hides_neither_itself_nor_the_agents_monitors(site):
    site.configure(MONITOR), site.cli("run", "--once"), site.configure("[monitors.z]")
    assert f"--state {site.state}" in site.cli("pause", "--all", code=2).stderr
    assert site.json("pause", "--all", "--state", site.state)["names"] == ["m"]
    found = site.json("status", "--problems", "--state", site.state, code=1)
    assert [one["problem"] for one in found] == ["stopped", "configuration"]
    assert "cannot be read" in site.cli("due", "--state", site.state, code=2).stderr


def test_a_missing_file_that_is_only_held_is_named(site):
    by = [f"{datetime.now(UTC) - timedelta(hours=hours):%H:%M}" for hours in (6, 12)]
    expect = f"expect = {{ by = {by}, timezone = 'UTC', chain = 'c' }}\n"
    site.configure(MONITOR + "marker = '{name}.ok'\n" + expect + step("s"))
    site.write("in/a.csv"), site.cli("run", "--once"), site.execute("UPDATE deadlines SET judged = judged - 86400")
    held = f"; {site / 'in/a.csv'} is held: waiting for the marker a.csv.ok"
    assert site.json("status")["monitors"][0]["missing"].endswith(held)
    site.cli("run", "--once")
    (alarm,) = (run["params"] for run in site.json("history"))
    assert alarm["detail"].endswith(held) and alarm["missed"] == "2"


def test_the_board_follows_a_set_a_duplicate_and_a_release_to_their_runs(site):
    soon = datetime.now(UTC) + timedelta(hours=1)
    expect = f"expect = {{ by = '{soon:%H:%M}', timezone = 'UTC', chain = 'c', count = 2, match = '*.csv' }}\n"
    sets = "[monitors.m]\npath = 'in/*'\nsettle = 0\nrun = ['true']\nduplicates = 'content'\n"
    site.configure(sets + "set = { members = ['{n}.hdr', '{n}.csv'] }\n" + expect + step("page"))

    def row():
        site.cli("run", "--once")
        return site.json("due", "--from", soon.date(), "--to", soon.date())[0]

    site.write("in/1.hdr"), site.write("in/1.csv", "one"), site.write("in/2.hdr"), site.write("in/2.csv", "one")
    site.write("in/3.csv", "three")
    assert (row()["state"], row()["files"]) == ("due", 1)
    (run,) = site.json("release", "in/3.csv")["queued"]
    assert {"state": "arrived", "size": 9, "run": run, "run_status": "succeeded"}.items() <= row().items()
    assert "*.csv (2 of 2)  arrived" in site.cli("due", "--to", soon.date()).stdout


async def test_an_application_has_calendars_and_a_board(site):
    async def load(job): ...

    agent = filecue.Agent(state=site.state, calendars={"bank": {"holidays": "ECB"}}, on_problem=load)
    await agent.add(load, site / "in/*", expect={"by": "05:00", "calendar": "bank", "timezone": "Europe/Berlin"})
    async with agent:
        pass
    rows = site.json("due", "--state", site.state, "--from", "2043-03-26", "--to", "2043-03-31")
    assert [row["deadline"] for row in rows] == ["2043-03-26T05:00:00+01:00", "2043-03-31T05:00:00+02:00"]


def test_history_takes_patterns_and_dates(site):
    site.configure(MONITOR)
    for name in ("PAY_1.csv", "eu/PAY_2.csv", "[a].csv"):
        site.write(f"in/{name}", "good")
    site.cli("run", "--once")

    def found(*flags):
        return names(run["paths"][0] for run in site.json("history", *flags))

    day = date.fromtimestamp(site.query("SELECT min(created) FROM runs"))
    assert found("--path", "PAY_*", "--since", day) == ["PAY_1.csv", "PAY_2.csv"]
    assert found("--path", "in/[a].csv") == ["[a].csv"] and found("--until", day - timedelta(1)) == []
    assert found("--path", "PAY_2.csv", "--since", "yesterday") == found("--path", "in/eu/") == ["PAY_2.csv"]
    matches = patterns.path_matcher("in/**/x/*.{csv,xml}", "/[d]")
    paths = ("/[d]/in/x/a.csv", "/[d]/in/a/b/x/.a.xml", "/[d]/in/x/y/a.csv", "/d/in/x/a.csv")
    assert [*map(matches, paths)] == [True, True, False, False]


def test_logs_follow_a_run_to_its_end(site):
    site.agent(step("one", shell=f"printf 'a\\nb'; {HELD}; echo c") + step("two", shell="echo d"))
    following = site.start("logs", "--follow", site.cli("submit", "c").stdout.strip())
    until(lambda: "a\n" in following.out), site.write("go")
    assert following.end() == 0
    lines = [line for line in following.out.splitlines() if not line.startswith("==> two")]
    assert lines == ["==> one, attempt 1, running", "a", "bc", "==> one, attempt 1, succeeded", "d"]


@given(st.lists(st.integers(0, 150_000), max_size=6))
def test_output_that_is_followed_often_enough_has_no_gap_and_no_repeat(sizes):
    output, printed, followed, seen = Output(), b"", b"", 0
    for number, size in enumerate(sizes):
        output.add(data := bytes([number]) * size)
        more, seen = Output.since(bytes(output), seen)
        printed, followed = printed + data, followed + more
    assert followed == printed and Output.since(bytes(output), 0)[0] == bytes(output)


def test_an_agent_that_uses_none_of_this_loads_none_of_it(site):
    site.configure(MONITOR)
    script = "import sys, filecue.cli.main as m\ntry: m.main()\nfinally: print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, "run", "--once"], cwd=site.root, env=site.env, capture_output=True
    )
    assert b"filecue.daemon.daemon" in (loaded := set(done.stdout.split())) and not loaded & {b"holidays", b"apprise"}
