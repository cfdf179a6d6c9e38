"""Very many changes at once. The thresholds are lowered, so that a few files take the ways that very many would."""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import random
import subprocess
import sys

import pytest

import filecue
from filecue.detect.settle import tracker
from filecue.detect.waiting import backlog
from filecue_backends import listing
from filecue_backends.local import look, page_stats, scan
from filecue_backends.local.events import Events
from filecue_backends.local.writers import Writers
from filecue_backends.system import linux

from harness import eventually, names


@pytest.fixture
def options(site, monkeypatch):
    monkeypatch.setattr(backlog, "_ENOUGH", 3)
    return {"state": site.state, "settle": 0, "existing": True}


@pytest.fixture
def looked_at(monkeypatch):
    asked, observe = [], look._OpenFolder.observe
    monkeypatch.setattr(look._OpenFolder, "observe", lambda self, names: asked.extend(names) or observe(self, names))
    return asked


async def first(site, **options):
    result = await filecue.wait(site / "in/**/*", timeout=0, **options)
    return [os.path.relpath(change.path, site / "in") for change in result.changes]


async def test_one_wait_after_another_takes_a_backlog_in_order(site, options):
    chance = random.Random(5)
    paths = sorted({"/".join([*chance.choices("ab", k=n % 3), chance.choice("ab-z") + str(n)]) for n in range(14)})
    for path in paths:
        site.write(f"in/{path}")
    assert [await first(site, **options) for _ in range(len(paths) + 1)] == [*([path] for path in paths), []]


async def test_a_wait_for_one_file_does_not_look_at_the_rest(site, options, looked_at):
    await first(site, **options)
    for number in range(10, 60):
        site.write(f"in/{number}")
    assert await first(site, **options) == ["10"]
    assert set(looked_at) == {"10", "11", "12"}


async def test_held_files_at_the_head_hide_nothing(site, options):
    for name in "abcdef":
        site.write(f"in/{name}")
    with contextlib.ExitStack() as writers:
        for name in "abcd":
            writers.enter_context((site / "in" / name).open("a"))
        assert [await first(site, **options) for _ in range(3)] == [["e"], ["f"], []]


async def test_a_backlog_of_files_that_are_only_noted_is_noted_whole(site, options):
    site.write("in/a")
    await first(site, events="delete", **options)
    for name in "bcdefg":
        site.write(f"in/{name}")
    for name in "ag":
        (site / "in" / name).unlink()
        assert await first(site, events="delete", **options) == [name]


async def test_a_batch_of_only_the_backlog_has_all_of_it(site, options):
    await first(site, **options)
    for name in "abcdef":
        site.write(f"in/{name}")
    assert await first(site, batch=True, batch_only_backlog=True, **options) == [*"abcdef"]


@pytest.mark.parametrize("others", [0, 40])
async def test_what_a_writer_does_just_after_the_probe_is_no_version(site, options, monkeypatch, others):
    await first(site, **options)
    paths, end_lease = [site.write(f"in/{number}", "whole") for number in range(others + 1)], linux.end_lease

    def begin_to_write(fd):
        end_lease(fd)
        writers.enter_context(open(f"/proc/self/fd/{fd}", "w"))  # noqa: SIM115

    monkeypatch.setattr(linux, "end_lease", begin_to_write)
    with contextlib.ExitStack() as writers:
        result = await filecue.wait(site / "in/*", timeout=0, batch=True, **options)
    assert {path.stat().st_size for path in paths} == {0}
    assert 0 not in {change.size for change in result.changes}


def many(site, count=40):
    return [site.write(f"in/{number:04}", "whole") for number in range(count)]


async def test_a_look_at_many_holds_the_one_that_another_process_writes(site, options):
    paths = many(site)
    with paths[7].open("a") as file:
        writer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    with writer:
        assert await first(site, batch=True, **options) == [path.name for path in paths if path != paths[7]]


async def test_a_look_at_many_leaves_the_applications_own_locks_alone(site, options):
    paths = many(site)
    with paths[7].open("a") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert len(await first(site, batch=True, **options)) == len(paths) - 1
        rival = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        assert b"BlockingIOError" in subprocess.run([sys.executable, "-c", rival, paths[7]], capture_output=True).stderr


async def test_a_link_that_takes_a_files_place_during_a_look_at_many_is_seen_as_one(site, options, monkeypatch):
    await first(site, **options)
    paths, outside, has_one_of_ours = many(site), site.write("secret"), Writers.has_one_of_ours

    def swap(*args):
        if not paths[7].is_symlink():
            paths[7].unlink()
            paths[7].symlink_to(outside)
        return has_one_of_ours(*args)

    monkeypatch.setattr(backlog, "_ENOUGH", 500)
    monkeypatch.setattr(Writers, "has_one_of_ours", swap)
    assert await first(site, batch=True, **options) == [path.name for path in paths if path != paths[7]]


@pytest.mark.parametrize("has_a_link", [False, True])
async def test_among_many_new_files_the_listing_still_tells_what_became_of_known_ones(
    site, options, monkeypatch, has_a_link
):
    options |= {"events": ["create", "modify", "delete"], "batch": True, "timeout": 0}
    same, edited, gone = (site.write(f"in/known-{number}", "old") for number in range(3))
    await filecue.wait(site / "in/*", **options)
    edited.write_text("longer")
    gone.unlink()
    new = many(site)
    os.mkfifo(site / "in/fifo")
    (site / "in/folder").mkdir()
    if has_a_link:
        (site / "in/link").symlink_to("nowhere")
    asked, of_plain_files = [], page_stats.of_plain_files
    monkeypatch.setattr(scan, "PAGE", 16)
    monkeypatch.setattr(listing, "PAGE", 16)
    monkeypatch.setattr(page_stats, "of_plain_files", lambda fd, page: asked.extend(page) or of_plain_files(fd, page))
    result = await filecue.wait(site / "in/*", **options)
    expected = {*(("create", path) for path in new), ("modify", edited), ("delete", gone)}
    assert {(change.event, change.path) for change in result.changes} == expected
    assert same.name.encode() in asked and (len(asked) > len(new)) == has_a_link
    assert not await filecue.wait(site / "in/*", **options)


async def test_a_link_that_awaits_its_marker_is_missed_when_its_target_goes(site, options):
    target = site.write("in/store/data")
    (site / "in/a.csv").symlink_to(target)
    async with filecue.watch(site / "in/*.csv", marker="{name}.ok", **options) as changes:
        await eventually(lambda: changes.pending)
        target.unlink()
        await eventually(lambda: not changes.pending)


async def test_a_file_whose_command_failed_stays_behind_a_long_backlog(site, options):
    for name in "abcdef":
        site.write(f"in/{name}")
    with pytest.raises(filecue.FilecueError):
        await first(site, exec="false", **options)
    assert [(await first(site, **options))[0] for _ in range(6)] == [*"bcdefa"]


@pytest.mark.parametrize(("settle", "python"), [(0, None), (0.05, None), (0, "/no/python")])
async def test_looks_in_other_processes_see_writers_too(site, options, monkeypatch, settle, python):
    monkeypatch.setattr(tracker, "_WORTH_PROCESSES", 4)
    monkeypatch.setattr(tracker, "_BATCH", 2)
    if python:
        monkeypatch.setattr("sys.executable", python)
    for name in "abcdefgh":
        site.write(f"in/{name}")
    with (site / "in/g").open("a"):
        assert await first(site, batch=True, **options | {"settle": settle}) == [*"abcdefh"]


@pytest.mark.parametrize("settle", [0, 0.05])
async def test_a_file_that_awaits_its_marker_is_left_alone_until_that_comes(site, options, looked_at, settle):
    site.write("in/a"), site.write("in/b")
    async with filecue.watch(site / "in", marker="{name}.ok", **options | {"settle": settle}) as changes:
        await eventually(lambda: len(changes.pending) == 2 and not changes._turn.monitor.pending.has_unserved_hints)
        looked_at.clear()
        await changes._turn.monitor.sweeper.look_at_all()
        site.write("in/b.ok")
        assert (await anext(changes)).path.name == "b"
        assert "a" not in looked_at
        assert [(held.path.name, held.reason) for held in changes.pending] == [("a", "waiting for the marker a.ok")]


async def test_a_marker_or_a_delete_that_no_event_announced_is_found(site, options, monkeypatch):
    monkeypatch.setattr(Events, "_dispatch", lambda *_: None)
    site.write("in/a"), site.write("in/b"), site.write("in/c")
    async with filecue.watch(site / "in", marker="{stem}.ok", **options) as changes:
        await eventually(lambda: len(changes.pending) == 3)
        site.write("in/a.ok"), (site / "in/b").unlink()
        await changes._turn.monitor.sweeper.look_at_all()
        assert (await anext(changes)).path.name == "a"
        await eventually(lambda: names(held.path for held in changes.pending) == ["c"])


@pytest.mark.parametrize("marker", ["{name}.ok", "ALL.ok"])
async def test_no_marker_slips_past_the_look_that_missed_it(site, options, marker):
    chance, wanted = random.Random(2), [f"{number}.csv" for number in range(60)]
    async with filecue.watch(site / "in/*.csv", marker=marker, **options) as changes, asyncio.timeout(6 * len(wanted)):
        for name in wanted:
            site.write(f"in/{name}")
            await asyncio.sleep(chance.uniform(0, 0.006))
            site.write("in/" + marker.format(name=name))
        assert names([(await anext(changes)).path for _ in wanted]) == sorted(wanted)


async def test_one_list_of_checksums_serves_all_its_files(site, options):
    contents = {f"F{number}.csv": str(number) * (1 + number % 2 * 40_000) for number in range(20)}
    lines = [f"{hashlib.sha256(data.encode()).hexdigest()}  ./{name.lower()}\n" for name, data in contents.items()]
    for name, data in (contents | {"F6.csv": "other", "F7.csv": "other" * 10_000}).items():
        site.write(f"in/{name}", data)
    site.write("in/SUMS", "".join(lines))
    assert await first(site, checksum="SUMS", batch=True, **options) == sorted(contents.keys() - {"F6.csv", "F7.csv"})
