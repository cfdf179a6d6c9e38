"""The kernel drops events or refuses watches, and folders are swapped under the agent."""

import mmap
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest

from filecue_backends.local.events import Events

from faulty import Watched
from harness import until
from namespaces import let_others_in, run_as

WATCH_LIMIT = "/proc/sys/user/max_inotify_watches"


def with_watch_limit(site, limit):
    """The limit is that of a user namespace, not the machine's."""
    site.wrapper = ["unshare", "-Ur", "sh", "-c", f'echo {limit} > {WATCH_LIMIT} && exec "$@"', "sh"]


def test_the_queue_overflows_and_a_folder_is_made_meanwhile(site):
    watched = Watched(site)
    watched.agent.signal(signal.SIGSTOP)
    noise = [site.write(f"in/{name}.tmp") for name in "ab"]  # Equal events in a row would be merged.
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1000):
        os.utime(noise[number % 2])
    site.write("in/dropped"), site.write("in/new/a")
    watched.agent.signal(signal.SIGCONT)
    watched.hears("create dropped", "create a")
    site.write("in/new/b")
    watched.hears("create b")
    watched.is_well()


def test_a_write_that_raises_no_event_is_found_by_a_sweep(site):
    os.link(site.write("in/a"), site / "outside")
    watched = Watched(site)
    with (site / "outside").open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapping:
        mapping[0] = 0
    watched.hears("modify a")


@pytest.mark.early
@pytest.mark.private
@pytest.mark.needs("nsenter")
@pytest.mark.parametrize("when", ["at the start", "later"])
def test_the_watch_limit_is_reached(site, when):
    def make_folders():
        for number in range(30):
            (site / f"in/{number}").mkdir()

    with_watch_limit(site, 10)
    if when == "at the start":
        make_folders()
    watched = Watched(site)
    site.wrapper = []  # The limit is for the agent. `status` is asked dozens of times, and can then be a fork.
    if when == "later":
        make_folders()
    site.monitor("m", lambda m: "polling" in m["mode"] and "watch limit" in m["why"])
    for number in range(30):
        site.write(f"in/{number}/{number}")
    watched.hears(*(f"create {number}" for number in range(30)))
    subprocess.run(
        ["nsenter", "-U", "-t", str(watched.agent.pid), "sh", "-c", f"echo 1000 > {WATCH_LIMIT}"], check=True
    )
    watched.is_well()


async def test_folders_that_come_one_by_one_take_few_inotify_instances(tmp_path):
    def watchers():
        return sum(thread.name == "filecue-events" for thread in threading.enumerate())

    events, most = Events(step_ms=100, folders_per_watcher=200), 0
    try:
        for number in range(30):
            (folder := tmp_path / str(number)).mkdir()
            events.subscribe(str(folder), number, Mock())
            await events.arm()
            assert events.problem(str(folder)) is None
            most = max(most, watchers())
    finally:
        await events.close()
    assert 1 <= most <= 15  # Seven, and those whose time is up but that have not woken yet.


@pytest.mark.parametrize("when", ["at the start", "later"])
def test_a_folders_name_is_not_utf8(site, when):
    folder = site / os.fsdecode(b"in/caf\xe9")
    if when == "at the start":
        folder.mkdir()
    watched = Watched(site)
    site.write(folder / "a"), site.write("in/b")
    watched.hears("create a", "create b")
    site.monitor("m", lambda m: "not UTF-8" in m["why"])
    folder.rename(site / "in/cafe")
    watched.hears("create a", "delete a")
    watched.is_well()


@pytest.mark.private
@pytest.mark.needs("setpriv")
def test_a_subfolder_is_unreadable_to_an_agent_that_is_not_root(site):
    site.write("in/locked/old"), site.write("other/.keep")
    let_others_in(site)
    run_as(site, 23_000)
    watched = Watched(site)
    (site / "in/locked").chmod(0o700)
    assert watched.misses("in/locked") == "permission denied"
    site.write("in/locked/meanwhile"), site.write("in/beside")
    watched.hears("create beside")
    watched.restart()
    assert site.explain("in/locked/old")["state"] == "unavailable"
    (site / "in/locked").chmod(0o755)
    watched.hears("create meanwhile")
    watched.is_well()


@pytest.mark.parametrize("how", ["deleted", "renamed", "pointed elsewhere"])
def test_the_root_is_swapped(site, how):
    site.write("in/old"), site.write("next/deep/new")
    if how == "pointed elsewhere":
        (site / "in").rename(site / "first")
        (site / "in").symlink_to("first")
    watched = Watched(site)
    if how == "pointed elsewhere":
        (site / "link").symlink_to("next")
        (site / "link").rename(site / "in")
    else:
        shutil.rmtree(site / "in") if how == "deleted" else (site / "in").rename(site / "first")
        site.monitor("m", lambda m: "no folder" in m["why"])
        (site / "next").rename(site / "in")
    watched.hears("delete old", "create new")
    site.write("first/not-ours"), site.write("in/deep/later")
    watched.hears("create later")
    watched.is_well()


def test_one_file_is_written_without_pause_while_others_land(site):
    watched = Watched(site)
    writer = site.spawn("sh", "-c", "while :; do echo x; done > in/log")
    until((site / "in/log").exists)
    for number in range(20):
        site.write(f"in/{number}")
    watched.hears(*(f"create {number}" for number in range(20)))
    assert site.monitor("m", lambda m: m["held_count"] == 1)["held"][0]["path"] == str(site / "in/log")
    writer.kill()
    watched.hears("create log")
    watched.is_well()
