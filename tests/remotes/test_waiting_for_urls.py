"""`wait`, `claim` and `watch` on URLs."""

import asyncio
import hashlib
import os
import time

import pytest
from blockbuster import blockbuster_ctx

import filecue

from harness import eventually, names

ALL = ["create", "modify", "delete"]


def options(site, place, **more):
    return {"state": site.state, "remotes": place.remotes, "settle": 0} | more


async def look(site, place, pattern="in/**/*", **more):
    result = await filecue.wait(f"{place.url}/{pattern}", **options(site, place, timeout=0, batch=True) | more)
    return [f"{change.event} {str(change.path).removeprefix(place.url)}" for change in result.changes]


async def test_each_change_is_reported_once_whatever_its_time_is(site, place):
    place.put("in/a"), place.put("in/sub/b"), place.put("in/c.part")
    assert await look(site, place, events=ALL, existing=True) == ["create /in/a", "create /in/sub/b"]
    assert await look(site, place, events=ALL) == []
    place.put("in/a", "y"), place.remove("in/sub/b"), place.put("in/old", age=10**8)
    assert await look(site, place, events=ALL) == ["modify /in/a", "create /in/old", "delete /in/sub/b"]
    assert await look(site, place, events=ALL) == []


async def test_a_first_run_takes_a_baseline_and_a_named_file_is_reported(site, remote):
    remote.put("in/a")
    landed = time.time()
    await eventually(lambda: time.time() > landed + 1)
    assert await look(site, remote) == await look(site, remote, "in") == []
    remote.put("in/b")
    assert await look(site, remote) == await look(site, remote, "in") == ["create /in/b"]
    assert await look(site, remote, "in/a") == ["create /in/a"]
    with pytest.raises(filecue.PathMissingError):
        await look(site, remote, "nowhere/*", require_path=True)


async def test_gates_and_sets_hold_as_on_a_disk(site, place):
    place.put("in/a.csv", "whole"), place.put("in/b.csv", "who"), place.put("in/c.csv")
    for name in "ab":
        place.put(f"in/{name}.csv.sha256", hashlib.sha256(b"whole").hexdigest())
    result = await filecue.wait(
        f"{place.url}/in/*", **options(site, place, timeout=0, batch=True, checksum="{name}.sha256")
    )
    assert [change.path.name for change in result.changes] == ["a.csv"]
    assert [(str(held.path), held.reason.partition(" the ")[0]) for held in result.pending] == [
        (f"{place.url}/in/b.csv", "does not match"),
        (f"{place.url}/in/c.csv", "waiting for"),
    ]
    place.put("sets/EU_1"), place.put("sets/EU_2"), place.put("sets/US_2")
    both = {"members": ["EU_{day}", "US_{day}"]}
    assert await look(site, place, "sets/*", set=both) == ["create /sets/EU_2", "create /sets/US_2"]


async def test_a_rewrite_within_the_second_of_the_first_look_is_not_lost(site, sftp):
    async with filecue.watch(f"{sftp.url}/*", **options(site, sftp, poll=0.02, fetch=site / "got")) as changes:
        sftp.put("a", "old", age=0)
        written = (sftp.top / "a").stat().st_mtime
        await eventually(lambda: changes.pending)
        (sftp.top / "a").write_text("new")
        os.utime(sftp.top / "a", (written, written))
        assert (await anext(changes)).path.read_text() == "new" and time.time() > written + 1


def test_the_command_prints_urls_or_their_copies(site, remote):
    urls = [remote.put("in/100%25 a.csv", "one"), remote.put("in/sub/new\nline", "two")]
    (
        site.write("agent.toml", "include = 'team/*'\n[monitors.broken]\npath = '${UNSET}'"),
        site.write("team/r", remote.toml),
    )
    site.write("got/100%25 a.csv", "an earlier version")
    wait = ("wait", f"{remote.url}/in/**", "--config", "agent.toml", "--settle", 0, "--batch", "--no-remember")
    assert site.cli(*wait, "--null").stdout.split("\0")[:-1] == urls
    changes = site.json(*wait, "--fetch", "got")["changes"]
    assert [(one["url"], one["path"]) for one in changes] == [
        (url, str(site / "got") + url.removeprefix(f"{remote.url}/in")) for url in urls
    ]
    assert site.files("got") == ["100%25 a.csv", "sub/new\nline"]
    assert site.cli(*wait, "--fetch", "got", "--exec", "cat").stdout.startswith(f"onetwocreate\t{site / 'got'}/100%25")
    assert "cannot fetch into" in site.cli(*wait, "--fetch", "/proc/nowhere", code=4).stderr


async def test_odd_names_and_links_lead_nowhere_and_blind_nobody(site, sftp):
    sftp.put(os.fsdecode(b"in/\xff"), "latin"), sftp.put("in/plain"), sftp.put("secret/key"), sftp.put("in/closed")
    os.mkfifo(sftp.top / "in/fifo"), (sftp.top / "in/closed").chmod(0)
    for name, target in (("inner", "plain"), ("outer", "../secret/key"), ("dangling", "no"), ("folder", "../secret")):
        (sftp.top / "in" / name).symlink_to(target)
    patterns = (f"{sftp.url}/in/*", f"{sftp.url}/in/*/*")
    result = await filecue.wait(
        *patterns, **options(site, sftp, timeout=0, batch=True, existing=True, fetch=site / "got")
    )
    assert site.files("got") == names(change.path for change in result.changes) == ["inner", "plain", "\udcff"]
    held = {one.path.name: one.reason for one in result.pending}
    assert held.keys() == {"closed", "key", "outer"} and "Permission denied" in held["closed"]
    assert "leads out" in held["key"] and "leads out" in held["outer"]


async def test_a_copy_that_is_cut_off_is_never_reported_and_comes_again(site, remote):
    remote.put("a", data := "x" * (6 << 20))
    remote.line.cut(after=3 << 20)
    wait = filecue.wait(f"{remote.url}/a", **options(site, remote, fetch=site / "got", timeout=0))
    assert not (result := await wait) and "cannot fetch it: the connection was cut" in result.pending[0].reason
    assert site.files("got") == []
    remote.line.cut(after=3 << 20)
    async with filecue.claim(f"{remote.url}/a", **options(site, remote, fetch=site / "got")) as result:
        assert result.changes[0].path.read_text() == data and site.files("got") == ["a"]


async def test_polls_share_a_connection_and_ask_nothing_about_single_files(site, remote):
    for number in range(300):
        remote.put(f"in/{number}.csv")
    gated = options(site, remote, poll=0.05, marker="{name}.ok")
    async with filecue.watch(f"{remote.url}/in/*", **gated) as held, asyncio.TaskGroup() as group:
        await eventually(lambda: sum("waiting for" in one.reason for one in held.pending) == 300)
        for number in range(12):
            group.create_task(look(site, remote, f"in/{number}.csv"))
    assert remote.kind == "s3" or remote.line.connections == 1
    assert len(await look(site, remote, existing=True)) == 300
    remote.line.requests.clear()
    assert await look(site, remote) == [] and len(remote.line.requests) < 100


async def test_nothing_blocks_the_loop_or_is_left_behind(site, remote):
    remote.put("a"), remote.put("b")
    assert await look(site, remote, "a", fetch=site / "got")  # Imports block, and come first.
    tasks = asyncio.all_tasks()
    with blockbuster_ctx(["filecue", "filecue_backends"]) as blockbuster:
        blockbuster.functions["os.getcwd"].deactivate()
        assert await filecue.wait(f"{remote.url}/b", **options(site, remote, fetch=site / "got"))
    assert asyncio.all_tasks() == tasks


async def test_a_plain_url_whose_server_is_away_at_the_first_run_may_be_a_file_or_a_folder(site, sftp):
    sftp.put("in/old"), sftp.put("named")
    trusted = sftp.known_hosts.read_text()
    sftp.known_hosts.write_text("")
    async with filecue.watch(f"{sftp.url}/in", f"{sftp.url}/named", **options(site, sftp, poll=0.05)) as changes:
        assert changes.unavailable
        sftp.known_hosts.write_text(trusted)
        assert (await anext(changes)).path.name == "named"
        sftp.put("in/new", age=0)
        assert (await anext(changes)).path.name == "new"
