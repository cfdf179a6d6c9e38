"""Handing files on through a shared folder."""

import json
import re
import time

import pytest

from chain_tables import step
from harness import until
from version_tables import READ, fates, once, summed

SENDER = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\nexisting = true\ntrigger = '{}'\n"
INBOX = (
    "[inboxes.i]\ntriggers = 'triggers'\nroots = ['in']\nshell = 'cat \"$FILECUE_PATH\" >> ran && [ ! -e broken ]'\n"
)


def trigger(site, name, **fields):
    stat = (site / "in/a").stat()
    message = {
        "version": 1,
        "host": "staging",
        "run_id": "r1",
        "step": "s",
        "event": "create",
        "path": str(site / "in/a"),
    }
    site.write(
        f"triggers/{name}.trigger", json.dumps(message | {"size": stat.st_size, "mtime_ns": stat.st_mtime_ns} | fields)
    )


def test_two_hosts_with_one_audit_trail(site, other_site):
    site.configure(SENDER.format(other_site / "triggers"))
    for name in ("a.csv", "b.csv"):  # Each by an agent of its own, so the counter has to outlast a restart.
        site.write(f"in/{name}", f"{name}\n")
        site.cli("run", "--once")
    assert [re.sub(r"\d{6}", "DAY", name) for name in other_site.files("triggers")] == [
        "a.csv.DAY_j1.trigger",
        "b.csv.DAY_j2.trigger",
    ]
    (other_site / "mounted").symlink_to(site / "in")
    keys = f"path_map = {{ '{site / 'in'}' = 'mounted' }}\narchive = 'done'"
    receiver = other_site.agent(INBOX.replace("['in']", "['mounted']") + keys)
    runs, sent = other_site.ended(2), site.json("history")
    assert {run["sender"]["run_id"] for run in runs} == {run["id"] for run in sent}
    assert sorted(other_site.lines("ran")) == other_site.files("done") == ["a.csv", "b.csv"]
    receiver.logged(f"sender_run={sent[0]['id']}")
    assert any(run["id"] in site.cli("logs", sent[0]["id"]).stdout for run in runs)
    until(lambda: other_site.files("triggers") == [])


@pytest.mark.parametrize(("reset", "number"), [("daily", 1), ("never", 2)])
def test_the_counter_on_a_new_day(site, reset, number):
    site.configure(SENDER.format("triggers") + f"trigger_counter_reset = '{reset}'")
    for name in "ab":
        site.write(f"in/{name}")
        site.cli("run", "--once")
        site.execute("UPDATE trigger_counters SET day = '991231'")
    assert site.files("triggers")[1].endswith(f"_j{number}.trigger")


def test_a_trigger_is_never_overwritten(site):
    taken = site.write(f"triggers/a.{time.strftime('%y%m%d')}_j1.trigger", "another sender's")
    site.configure(SENDER.format("triggers")), site.write("in/a")
    site.cli("run", "--once")
    assert taken.read_text() == "another sender's" and len(site.files("triggers")) == 2


def test_a_repeated_message_runs_once_and_names_no_command(site):
    site.write("in/a", "data\n")
    agent = site.agent(INBOX)
    trigger(site, "first", run=["touch", "x"], shell="touch x")
    site.wait_for_ends(1)
    trigger(site, "again")
    agent.logged("dropped a repeat")
    until(lambda: site.files("triggers") == [])
    assert site.lines("ran") == ["data"] and not (site / "x").exists()


def test_bad_triggers_are_set_aside_with_their_reasons(site):
    site.write("in/a"), site.write("in/private/b")
    (site / "in/link").symlink_to(site.write("secret"))
    site.write("triggers/garbage.trigger", "{"), site.write("triggers/large.trigger", " " * 100_000)
    paths = {"outside": "in/../secret", "link": "in/link", "denied": "in/private/b", "missing": "in/none"}
    for name, path in paths.items():
        trigger(site, name, path=str(site / path))
    trigger(site, "relative", path="in/a"), trigger(site, "newer", version=2)
    site.agent("[agent]\ndeny = ['in/private']\n" + INBOX)
    reasons = {"garbage": "not a filecue message", "large": "limit of 65,536", "outside": "outside the inbox's roots"}
    reasons |= {
        "link": "outside",
        "denied": "denied",
        "missing": "is missing",
        "relative": "absolute",
        "newer": "version",
    }
    for name, reason in reasons.items():
        assert reason in site.has_lines(f"triggers/failed/{name}.trigger.reason", 1)[0]
    assert site.lines("ran") == [] and all(name.startswith("failed/") for name in site.files("triggers"))


def test_a_failed_runs_trigger_goes_when_its_retry_succeeds(site):
    site.write("in/a"), site.write("broken")
    site.agent(INBOX)
    trigger(site, "t")
    assert "exited with 1" in site.has_lines("triggers/failed/t.trigger.reason", 1)[0]
    (site / "broken").unlink()
    site.cli("retry", "--failed")
    until(lambda: site.files("triggers") == [])


def test_a_file_that_is_being_rewritten_is_not_handed_to_the_job(site):
    site.write("in/a", "first")
    trigger(site, "t")
    with (site / "in/a").open("w") as writer:
        site.agent(INBOX)
        site.monitor("i", lambda m: "open for writing" in (m["waiting"] or ""))
        writer.write("second")
    assert site.has_lines("ran", 1) == ["second"]


def two_steps(first):
    inbox = "[inboxes.i]\ntriggers = 'triggers'\nroots = ['in']\nchain = 'c'\narchive = 'done'\n"
    return inbox + step("one", shell=f"{READ}; {first}") + step("two", shell=READ)


def test_a_superseded_message_is_acknowledged_and_the_newer_version_runs_once(site):
    site.write("in/a", "old"), trigger(site, "first")
    site.agent(two_steps(once("printf newer > in/a")).replace("archive = 'done'\n", ""))
    site.wait_for_ends(2), trigger(site, "second", run_id="r2")
    assert fates(site.ended(3)) == ["superseded", "succeeded", "superseded"]
    trigger(site, "replayed", run_id="r3")
    assert fates(site.ended(4))[-1] == "succeeded"
    assert site.lines("ran") == ["one old", *["one newer", "two newer"] * 2]
    until(lambda: site.files("triggers") == [])


def test_a_message_whose_version_was_overwritten_and_archived_is_no_failure(site):
    site.write("in/a", "old"), trigger(site, "first")
    site.write("in/a", "newer"), trigger(site, "second", run_id="r2")
    site.configure(two_steps("true")), site.cli("run", "--once")
    assert fates(site.json("history")) == ["superseded", "succeeded"] and site.files("triggers") == []


def hand_on_a_gated_file(site, other_site):
    site.configure(SENDER.format(other_site / "triggers") + "checksum = '{name}.sha256'")
    other_site.configure(INBOX.replace("['in']", f"['{site / 'in'}']"))
    summed(site, "in/a", "whole\n"), site.cli("run", "--once")


def test_a_gated_file_that_has_only_lost_its_times_is_taken(site, other_site):
    hand_on_a_gated_file(site, other_site), site.write("in/a", "whole\n"), other_site.cli("run", "--once")
    assert other_site.lines("ran") == ["whole"]


def test_retry_on_an_inbox_gets_round_no_gate_of_the_sender(site, other_site):
    hand_on_a_gated_file(site, other_site), other_site.write("broken"), other_site.cli("run", "--once", code=1)
    site.write("in/a", "cut\n")
    assert "sender's gate" in other_site.cli("retry", "--failed", code=4).stderr


def test_a_version_that_comes_during_an_inboxes_last_step_gets_its_run(site):
    site.write("in/a", "old"), trigger(site, "first")
    site.agent(INBOX.replace("[ ! -e broken ]", f"{{ {once('printf newer > in/a')}; }}") + "archive = 'done'")
    assert fates(site.ended(2)) == ["succeeded"] * 2 and site.lines("done/a") == ["newer"]


@pytest.mark.parametrize("resend", ["cut\n", "wh\0\0\0\0"], ids=["shorter", "the same size"])
def test_an_inbox_gets_round_no_gate_of_the_sender(site, other_site, resend):
    hand_on_a_gated_file(site, other_site), site.write("in/a", resend), other_site.cli("run", "--once")
    summed(site, "in/a", "whole again\n"), site.cli("run", "--once"), other_site.cli("run", "--once")
    assert other_site.lines("ran") == ["whole again"]


def test_an_inboxes_loop_is_stopped_with_its_reason(site):
    site.write("in/a"), trigger(site, "first")
    site.agent(two_steps("echo >> in/a").replace("archive = 'done'\n", "")).logged("in a loop")
    assert fates(site.json("history")) == ["superseded"] * 10 + ["failed"]


def test_a_trigger_is_set_aside_through_no_link(site):
    site.write("triggers/garbage.trigger", "{"), (site / "elsewhere").mkdir()
    (site / "triggers/failed").symlink_to("../elsewhere")
    site.agent(INBOX).logged("a link leads out")
    assert site.files("elsewhere") == []
