"""A share changes with no events, hangs, dies, is unmounted, and comes back."""

import signal
import time

import pytest

from faulty import Watched
from harness import is_alive, names, until
from namespaces import Share, tmpfs

pytestmark = [pytest.mark.private, pytest.mark.needs("bindfs")]

WAIT = ("wait", "share/in/*", "--settle", "0.1", "--event", "create", "--event", "delete", "--batch")


@pytest.mark.early
def test_a_share_that_hangs_is_named_after_30_seconds_and_recovers(site):
    share = Share(site)
    site.write("server/in/old")
    watched = Watched(site, "share/in")
    share.hang()
    site.write("server/in/meanwhile")
    watched.hears()
    watched.agent.logged("is unavailable")
    assert watched.misses("share/in") == "it does not answer"
    assert site.explain("share/in/old")["state"] == "unavailable"
    share.recover()
    watched.hears("create meanwhile")
    watched.is_well("polling")


def test_a_share_is_polled_unasked_and_its_loss_is_no_delete(site):
    share = Share(site)
    site.write("server/in/deep/old"), site.write("server/in/goes")
    watched = Watched(site, "share/in")
    assert "FUSE" in site.monitor("m")["why"]
    site.write("server/in/a")
    watched.hears("create a")
    share.die()
    assert watched.misses("share/in") == "transport endpoint is not connected"
    share.unmount()
    watched.restart()
    assert "is gone" in watched.misses("share/in")
    (site / "server/in/goes").unlink()
    site.write("server/in/meanwhile")
    watched.hears()
    share.mount()
    watched.hears("create meanwhile", "delete goes")
    watched.is_well("polling")
    assert site.lines("paged") == ["unavailable"]


def test_while_it_hangs_sigterm_stops_the_agent_and_wait_keeps_its_timeout(site):
    share = Share(site)
    watched = Watched(site, "share/in")
    site.cli(*WAIT, "--timeout", "0", code=1)
    waiting = site.waiting(*WAIT[1:], "--poll", "0.2", "--timeout", "3")
    share.hang()
    assert site.json(*WAIT, "--timeout", "1", "--name", "fresh", code=4)["unavailable"]
    watched.agent.signal(signal.SIGTERM)
    until(lambda: not (is_alive(waiting.pid) or is_alive(watched.agent.pid)))
    share.recover()  # A thread whose request FUSE has already taken keeps its dead process from being reaped.
    assert (waiting.end(), watched.agent.end()) == (4, 0) and "does not answer" in waiting.log


def test_an_empty_mount_point_is_not_a_quiet_night(site):
    share = Share(site)
    site.write("server/in/old")
    site.cli(*WAIT, "--timeout", "0", code=1)
    share.unmount()
    (site / "share/in").mkdir()
    assert "is gone" in site.cli(*WAIT, "--timeout", "0", code=4).stderr
    (site / "share/in").rmdir()
    site.write("server/in/new")
    share.mount()
    assert names(site.cli(*WAIT, "--timeout", "0").stdout.splitlines()) == ["new"]


def test_where_writers_cannot_be_seen_settle_is_ten_seconds(site):
    Share(site)
    site.agent("[monitors.m]\npath = 'share/in/*'\nrun = ['true']")
    site.write("server/in/a")
    assert "stayed the same for 10s" in site.explain("share/in/a")["reason"]


def test_a_share_on_top_of_a_local_mount_is_missed_too(site):
    tmpfs(site / "share")
    share = Share(site)
    site.write("server/in/old")
    site.cli(*WAIT, "--timeout", "0", code=None)
    share.unmount()
    assert "is gone" in site.cli(*WAIT, "--timeout", "0", code=4).stderr


def test_a_local_file_that_lands_while_a_share_holds_up_the_first_run_is_new(site):
    Share(site).hang()
    waiting = site.start(
        "wait", *(f"share/{number}/*" for number in range(40)), "in/*", "--settle", "0", "--timeout", "5"
    )
    until(lambda: site.query("PRAGMA user_version"))
    time.sleep(1)
    site.write("in/a")
    assert (waiting.end(), names(waiting.out.splitlines())) == (0, ["a"])


def test_triggers_wait_for_their_share(site):
    share = Share(site)
    site.agent("[monitors.m]\npath = 'in/*'\nsettle = 0.05\ntrigger = 'share/in/triggers'")
    site.write("in/a")
    site.wait_for_ends(1)
    share.unmount()
    site.write("in/b")
    site.monitor("m", lambda m: "is gone" in (m["waiting"] or ""))
    share.mount()
    site.wait_for_ends(2)
    assert len(site.files("server/in/triggers")) == 2


def test_an_inbox_waits_for_the_share_that_its_files_are_on_until_it_is_reset(site):
    share = Share(site)
    (site / "link").symlink_to(".")
    inbox = f"[inboxes.i]\ntriggers = 'triggers'\nroots = ['link']\npath_map = {{ '{site / 'server'}' = 'share' }}\n"
    site.agent(f"[monitors.m]\npath = 'server/in/**'\nsettle = 0.05\ntrigger = 'triggers'\n{inbox}run = ['true']")
    site.write("server/in/a")
    site.wait_for_ends(2)
    share.unmount()
    site.write("server/in/deep/b")
    site.monitor("i", lambda m: "is gone" in (m["waiting"] or ""))
    share.mount()
    assert [run["status"] for run in site.ended(4)] == ["succeeded"] * 4
    share.unmount()
    site.cli("reset", "i")
    site.write("server/in/c")
    assert "is missing" in site.ended(6)[-1]["error"]


@pytest.mark.parametrize(("folder", "archive"), [("share/in", "done"), ("in", "share/done")])
def test_archiving_waits_for_a_share_at_either_end(site, folder, archive):
    share = Share(site)
    job = "shell = 'echo >> began; until [ -e go ]; do sleep 0.02; done; rm go'"
    site.agent(f"[monitors.m]\npath = '{folder}/*'\nsettle = 0.05\npoll = 0.1\narchive = '{archive}'\n{job}")
    site.write("go"), site.write(f"{folder}/a")
    site.wait_for_ends(1)
    site.write(f"{folder}/b")
    site.has_lines("began", 2)
    share.unmount()
    site.write("go")
    site.monitor("m", lambda m: "is gone" in (m["waiting"] or ""))
    share.mount()
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2
    assert site.files(archive) == ["a", "b"] and len(site.lines("began")) == 2


def test_a_retry_brings_no_file_back_under_the_mount_point_of_an_absent_share(site):
    share = Share(site)
    site.agent(
        "[monitors.m]\npath = 'share/in/*'\nsettle = 0.05\npoll = 0.1\nquarantine = 'failed'\nshell = '[ -e ok ]'"
    )
    site.write("server/in/a")
    site.wait_for_ends(1)
    share.unmount()
    site.write("ok"), site.cli("retry", "--failed")
    site.monitor("m", lambda m: "is gone" in (m["waiting"] or ""))
    share.mount()
    assert site.ended(1)[0]["status"] == "succeeded" and site.files("server/in") == ["a"]


def test_an_archive_whose_share_goes_before_the_first_move_is_waited_for(site):
    share = Share(site)
    agent = site.agent("[monitors.m]\npath = 'in/*'\nsettle = 0\nrun = ['true']\narchive = 'share/done'")
    until(lambda: site.query("SELECT count(*) FROM shares"))
    share.unmount()
    site.write("in/a")
    until(lambda: site.query("SELECT count(*) FROM runs WHERE waiting LIKE '%is gone%'"))
    share.mount()
    agent.logged("status=succeeded")
    assert site.files("server/done") == ["a"]
