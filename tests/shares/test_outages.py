"""Archives onto and off a share, a server that stops, a remount, and automounts."""

import os

import pytest

import file_servers
from chain_tables import HELD
from harness import until

KEYS = "settle = 0.5\npoll = 0.5\nevents = ['create', 'modify', 'delete']\nexisting = true"
NOTED = 'echo "$FILECUE_MONITOR $FILECUE_EVENT ${FILECUE_PATH##*/}" >> ran'


def monitor(name, folder, keys="", shell=NOTED):
    return f"[monitors.{name}]\npath = '{folder}/*.csv'\n{KEYS}\n{keys}\nshell = '''{shell}'''\n"


def succeeded(site, count):
    until(lambda: site.query("SELECT count(finished) FROM runs") >= count, seconds=200)
    assert site.query("SELECT count(*) FROM runs WHERE status = 'succeeded'") == count, site.json("history")


def test_archives_onto_off_and_within_a_share_through_a_remount_and_a_stopped_server(site, share):
    for name in ("off", "within", "stays"):
        (share.server / name).mkdir()
        (share.server / name / "a.csv").write_text(name)
    site.write("in/a.csv", "onto")
    agent = site.agent(
        monitor("onto", "in", f"archive = '{share.ours}/onto'", f"[ ! -e hold ] || {{ {HELD}; }}; {NOTED}")
        + monitor("off", share.ours / "off", "archive = 'done'")
        + monitor("within", share.ours / "within", f"archive = '{share.ours}/within/done'")
        + monitor("stays", share.ours / "stays")
    )
    succeeded(site, 4)
    landed = (share.server / "onto", site / "done", share.server / "within/done")
    assert [(folder / "a.csv").read_text() for folder in landed] == ["onto", "off", "within"]

    share.unmount()
    site.write("in/b.csv")
    agent.logged("is gone", times=3)
    (share.server / "stays/b.csv").write_text("x")
    share.mount()
    succeeded(site, 6)

    site.write("hold"), site.write("in/c.csv"), site.has_lines("held", 1)
    seen = agent.log.count("is unavailable")
    file_servers.stop(share.kind)
    try:
        site.write("go")
        until(lambda: agent.log.count("is unavailable") >= seen + 3, seconds=90)
        assert f"{site / 'in'} is unavailable" not in agent.log
        (share.server / "off/c.csv").write_text("x")
    finally:
        file_servers.start(share.kind)
    succeeded(site, 8)

    expected = {"onto": "abc", "off": "ac", "within": "a", "stays": "ab"}
    assert sorted(site.lines("ran")) == sorted(f"{m} create {n}.csv" for m, names in expected.items() for n in names)
    assert sorted(os.listdir(share.server / "onto")) == ["a.csv", "b.csv", "c.csv"]
    assert site.files("in") == os.listdir(share.server / "off") == []


@pytest.mark.parametrize("key", ["archive", "trigger"])
def test_an_expired_automount_is_woken_for_a_move_or_a_trigger(site, automount, key):
    action = "run = ['true']\n" if key == "archive" else ""
    site.agent(f"[monitors.m]\npath = 'in/*'\nsettle = 0\n{action}{key} = 'auto'")
    for number in (1, 2):
        automount.expire()
        site.write(f"in/{number}")
        succeeded(site, number)
    assert len(os.listdir(automount.server)) == 2


def test_a_watched_automount_that_is_dead_at_the_start_and_then_expires(site, automount):
    (automount.server / "a.csv").write_text("x")
    file_servers.stop("nfs")
    try:
        agent = site.agent(monitor("m", "auto").replace("poll = 0.5", "poll = 2"))
    finally:
        file_servers.start("nfs")
    assert "unavailable" in agent.log and "no folder" not in agent.log
    succeeded(site, 1)
    automount.expire()
    (automount.server / "b.csv").write_text("x")
    succeeded(site, 2)
    assert site.lines("ran") == ["m create a.csv", "m create b.csv"]


def test_a_wildcard_over_an_automounters_map(site, automount):
    for name in ("a", "b"):
        (automount.server / name).write_text("x")
        found = site.cli("wait", "map/*/*", "--existing", "--settle", "0", "--timeout", "0")
        assert found.stdout.endswith(f"map/one/{name}\n") and "unavailable" not in found.stderr
