"""A folder whose own stamp has not moved is not listed. Each test tries to lose a change that way."""

import asyncio
import fcntl
import os
import random
import shutil
import struct
import subprocess
import time
from unittest.mock import patch

import pytest

import filecue
from filecue.detect.scan import recall, sweeper, walk
from filecue.model.records import Mark
from filecue.model.settings import Settings
from filecue.runtime import shared_sweep
from filecue.runtime.engine import Engine
from filecue.store import files, snapshots
from filecue_backends.local import mounts, page_stats, scan
from filecue_backends.system import bulk_statx, procfs

from harness import PATIENCE, eventually
from namespaces import mount, tmpfs

TICK = 0.012  # Longer than any kernel's.


class Reruns:
    """Waits on one named snapshot. `listed` and `stats` say what the last of them did on the disk."""

    def __init__(self, site, monkeypatch):
        self._site, self.listed, self.stats = site, [], 0
        self.pattern = "in/**/*"
        self.options = {"state": site.state, "name": "n", "settle": 0, "events": ["create", "delete"]}
        list_, stat = scan._list, page_stats.of_plain_files

        def counted_list(fd, real, visit, excluded):
            self.listed.append(os.path.relpath(visit.folder, site.root))
            return list_(fd, real, visit, excluded)

        def counted_stat(fd, names):
            self.stats += len(names)
            return stat(fd, names)

        monkeypatch.setattr(scan, "_list", counted_list)
        monkeypatch.setattr(page_stats, "of_plain_files", counted_stat)
        monkeypatch.setattr(scan, "SETTLED_AFTER_NS", int(TICK * 10**9))

    async def __call__(self, **options):
        await asyncio.sleep(TICK)
        self.listed, self.stats = [], 0
        options = {"batch": True} | self.options | options
        self.result = await filecue.wait(self._site / self.pattern, timeout=0, **options)
        return sorted(f"{one.event} {os.path.relpath(one.path, self._site / 'in')}" for one in self.result.changes)

    async def rest(self, **options):
        """Take these options, and run until all that can be remembered is."""
        self.options |= options
        await self()
        assert await self() == []


@pytest.fixture
def rerun(site, monkeypatch):
    return Reruns(site, monkeypatch)


@pytest.fixture
def on_a_trusted_disk(site):
    if not mounts.vouching_for(os.path.realpath(site / "in"), (site / "in").stat().st_dev):
        pytest.skip("needs a temporary folder on a file system whose folder times are trusted")


def swap_link(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


@pytest.mark.usefixtures("on_a_trusted_disk")
@pytest.mark.parametrize(("events", "stats"), [(["create", "delete"], 0), (["create", "modify"], 2102)])
async def test_only_what_has_moved_is_listed(site, rerun, events, stats):
    for name in ("a", os.fsdecode(b"x/caf\xe9"), *(f"x/y/{number}" for number in range(2100))):
        site.write(f"in/{name}")
    await rerun.rest(events=events)
    assert (rerun.listed, rerun.stats) == ([], stats)
    site.write("in/x/new"), site.write("in/x/y/999", "longer")
    assert await rerun() == ["create x/new", *["modify x/y/999"] * bool(stats)]
    assert rerun.listed == ["in/x", *["in/x/y"] * bool(stats)]


async def test_helper_processes_are_told_what_is_known(site, rerun, monkeypatch):
    for number in range(8):
        site.write(f"in/{number}/a")
    await rerun.rest(events=["create", "modify"])
    monkeypatch.setattr(walk.Walk, "_is_worth_processes", lambda _: True)
    site.write("in/3/a", "longer"), site.write("in/5/b")
    assert await rerun() == ["create 5/b", "modify 3/a"]


async def test_damaged_names_cost_only_a_listing(site, rerun):
    site.write("in/a")
    await rerun.rest(events=["modify"])
    site.execute("UPDATE listings SET names = x'00'")
    site.write("in/a", "longer")
    assert await rerun() == ["modify a"]


async def test_a_change_that_was_not_delivered_comes_again(site, rerun):
    await rerun.rest()
    site.write("in/a"), site.write("in/b")
    assert [await rerun(batch=False) for _ in range(3)] == [["create a"], ["create b"], []]


async def test_a_file_that_was_still_open_comes_once_it_is_closed(site, rerun):
    await rerun.rest()
    with (site / "in/a").open("w"):
        await rerun.rest()
    assert await rerun() == ["create a"]


@pytest.mark.parametrize("is_a_replacement", [False, True])
async def test_a_small_file_grows(site, rerun, is_a_replacement):
    site.write("in/a", "large" if is_a_replacement else "")
    await rerun.rest(min_size=3)
    site.write("draft").rename(site / "in/a")
    await rerun.rest()
    site.write("in/a", "large")
    assert await rerun() == ["create a"]


async def test_the_target_of_a_link_comes_is_replaced_and_goes(site, rerun):
    (site / "in/a").symlink_to("../target")
    await rerun.rest(outside_links=True)
    for _ in range(2):
        site.write("draft").rename(site / "target")
        assert await rerun() == ["create a"]
        await rerun.rest()
    (site / "target").unlink()
    assert await rerun() == ["delete a"]


async def test_a_link_comes_to_lead_to_a_folder(site, rerun):
    rerun.pattern = "in/*/*.csv"
    (site / "in/x").symlink_to("../target")
    await rerun.rest(outside_links=True)
    site.write("target/a.csv")
    assert await rerun() == ["create x/a.csv"]


async def test_a_link_above_the_folder_is_pointed_elsewhere(site, rerun):
    site.write("one/x/a"), site.write("two/x/b"), (site / "in").rmdir()
    swap_link(site / "in", "one")
    await rerun.rest()
    swap_link(site / "in", "two")
    assert await rerun() == ["create x/b", "delete x/a"]


async def test_a_folders_mtime_is_put_back(site, rerun):
    await rerun.rest()
    before = (site / "in").stat()
    site.write("in/a")
    os.utime(site / "in", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await rerun() == ["create a"]


@pytest.mark.parametrize("stamp", ["of this tick", "ahead of the clock", "in whole seconds"])
async def test_a_stamp_that_can_come_again_is_not_trusted(site, rerun, monkeypatch, stamp):
    now = time.time_ns()
    frozen = {"of this tick": now, "ahead of the clock": now + 10**13, "in whole seconds": 10**18}[stamp]
    monkeypatch.setattr(scan, "SETTLED_AFTER_NS", 10**12)
    monkeypatch.setattr(scan, "_stamp_of", lambda found: (found.st_dev, found.st_ino, frozen, frozen))
    await rerun.rest()
    site.write("in/a")
    assert await rerun() == ["create a"]


@pytest.mark.parametrize("kind", ["nfs4", "fuse.sshfs", "vfat", "overlay", "sysfs", "hidden under another mount"])
async def test_other_file_systems_are_always_listed(site, rerun, monkeypatch, kind):
    device = (site / "in").stat().st_dev
    kind, device = ("ext4", "0:0") if " " in kind else (kind, f"{os.major(device)}:{os.minor(device)}")
    entries = (*procfs.mount_entries(), procfs.MountEntry(str(site / "in"), kind, device))
    monkeypatch.setattr(procfs, "mount_entries", lambda: entries)
    await rerun.rest()
    assert rerun.listed == ["in"]


async def test_a_rewrite_that_nobody_listens_for_is_no_create_later(site, rerun):
    site.write("in/a")
    await rerun.rest()
    site.write("in/a", "rewritten")
    await rerun.rest()
    site.write("in/b")
    assert await rerun() == ["create b"]


async def test_a_rewrite_that_nobody_listens_for_still_gives_its_hash(site, rerun):
    site.write("in/a", "first")
    await rerun.rest(compare="content")
    await rerun.rest()
    site.write("in/a", "second")
    await rerun.rest()
    site.write("draft", "first").rename(site / "in/a")
    assert await rerun() == ["create a"]


async def test_a_rewrite_that_nobody_listens_for_still_uses_its_marker_up(site, rerun):
    site.write("in/a"), site.write("in/a.done")
    await rerun.rest(marker="{name}.done")
    site.write("in/a", "rewritten"), site.write("in/a.done", "again")
    await rerun.rest()
    site.write("draft").rename(site / "in/a")
    assert await rerun() == [] and rerun.result.pending


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"existing": True}),
        ({"ignore": ["a"], "existing": True}, {"ignore": []}),
        ({"min_size": 99, "existing": True}, {"min_size": 0}),
        ({"events": ["delete"], "existing": True}, {"events": ["create"]}),
    ],
)
async def test_an_edit_makes_an_old_file_due(site, rerun, before, after):
    site.write("in/a")
    await rerun.rest(**before)
    assert await rerun(**after) == ["create a"]


async def test_an_edit_makes_a_write_count(site, rerun):
    site.write("in/a")
    await rerun.rest()
    site.write("in/a", "rewritten")
    assert await rerun(events=["modify"]) == ["modify a"]


async def test_an_output_file_is_one_no_longer(site, rerun):
    site.write("in/out")
    await rerun.rest(output_file=site / "in/out")
    assert await rerun(output_file=None) == ["create out"]


async def test_a_row_that_is_written_from_outside_drops_the_listing(site, rerun):
    path = str(site.write("in/a"))
    await rerun.rest()

    def owe(db):
        snapshot = snapshots.find(db, "wait", "n").id
        files.set_row(db, snapshot, path, files.rows(db, snapshot, [path])[path].replace(mark=Mark.OWED))

    async with Engine.open(Settings(state=str(site.state))) as engine:
        await engine.db.write(owe)
    assert await rerun() == ["create a"]


@pytest.mark.usefixtures("on_a_trusted_disk")
async def test_polls_list_nothing_and_miss_nothing(site, rerun):
    for number in range(recall.WORTH_ASKING):
        site.write(f"in/{number}")
    await rerun.rest(events=["create", "modify"])
    async with filecue.watch(site / "in/**/*", poll=0.01, **rerun.options) as changes, asyncio.timeout(PATIENCE):
        await eventually(lambda: rerun.stats > 4 * recall.WORTH_ASKING)
        assert rerun.listed == []
        for name, event in (("7", "modify"), ("new", "create")):
            path = site.write(f"in/{name}", "longer")
            assert (change := await anext(changes)).path == path and change.event == event


async def test_a_full_sweep_trusts_no_stamp(site, rerun, monkeypatch):
    monkeypatch.setattr(shared_sweep, "TICK", 0.02)
    monkeypatch.setattr(recall, "WORTH_ASKING", 1)
    monkeypatch.setattr(sweeper.Sweeper, "on_hint", lambda *_: None)
    monkeypatch.setattr(scan, "_stamp_of", lambda found: (found.st_dev, found.st_ino, 1, 1))
    await rerun.rest()
    async with filecue.watch(site / "in/**/*", **rerun.options) as changes, asyncio.timeout(PATIENCE):
        path = site.write("in/a")
        assert (await anext(changes)).path == path


@pytest.mark.private
def test_mounts_move_no_stamp(site, rerun):
    async def check():
        site.write("in/a"), site.write("in/x/hidden")
        await rerun.rest()
        mount("--bind", site.write("other"), site / "in/a")
        assert await rerun() == ["create a"]
        await rerun.rest()
        subprocess.run(["umount", site / "in/a"], check=True)
        site.write(tmpfs(site / "in/x") / "b")
        assert await rerun() == ["create a", "create x/b", "delete x/hidden"]

    asyncio.run(check())


@pytest.mark.private
def test_a_lower_layer_of_an_overlay_moves_no_stamp(site, rerun):
    async def check():
        layers = tmpfs(site / "layers")
        site.write(layers / "top/x/a"), site.write(layers / "low/x/b")
        overlay = ("-t", "overlay", "-o", f"lowerdir={layers}/top:{layers}/low", "overlay", site / "in")
        mount(*overlay)
        await rerun.rest()
        before = (site / "in/x").stat().st_ctime_ns
        subprocess.run(["umount", site / "in"], check=True)
        site.write(layers / "low/x/c")
        mount(*overlay)
        assert (site / "in/x").stat().st_ctime_ns == before
        assert await rerun() == ["create x/c"]

    asyncio.run(check())


@pytest.mark.private
@pytest.mark.needs("mkfs.ext4")
def test_the_key_to_an_encrypted_folder_moves_no_stamp(site, rerun):
    add_key, remove_key, set_policy = 0xC0506617, 0xC0406618, 0x800C6613

    def control(folder, request, argument):
        fd = os.open(folder, os.O_RDONLY)
        fcntl.ioctl(fd, request, argument := bytearray(argument))
        os.close(fd)
        return argument

    async def check():
        subprocess.run(["mkfs.ext4", "-q", "-I", "256", "-O", "encrypt", site / "image", "8M"], check=True)
        mount("-o", "loop", site / "image", site / "in")
        (site / "in/x").mkdir()
        key = struct.pack("II32xI36x64s", 2, 0, 64, bytes(range(64)))
        try:
            named = control(site / "in", add_key, key)[:40]
        except OSError:
            pytest.skip("this kernel encrypts no folders")
        control(site / "in/x", set_policy, struct.pack("4B4x16s", 2, 1, 4, 0, bytes(named[8:24])))
        site.write("in/x/a.csv")
        control(site / "in", remove_key, named + bytes(24))
        rerun.pattern = "in/x/*.csv"
        await rerun.rest(existing=True)
        control(site / "in", add_key, key)
        assert await rerun() == ["create x/a.csv"]

    asyncio.run(check())


@pytest.mark.parametrize("odd", [None, "link", "folder", "gone", -1, 2**32])
def test_stats_in_bulk_are_those_of_lstat_or_none(site, odd):
    paths = [site.write(f"in/{number}", "x" * number) for number in range(300)]
    os.utime(paths[0], ns=(0, 2**32 * 10**9 - 1))
    if isinstance(odd, int):
        os.utime(paths[290], (0, odd))
    elif odd:
        paths[290].unlink()
        {"link": lambda: paths[290].symlink_to("0"), "folder": paths[290].mkdir, "gone": str}[odd]()
    fd = os.open(site / "in", os.O_RDONLY)
    found = bulk_statx.of_regular_files(fd, [path.name.encode() for path in paths])
    one_by_one = [page_stats.of_plain_files(fd, [path.name.encode()]) for path in paths]
    os.close(fd)
    assert found == (None if odd else b"".join(one_by_one))


def stir(site, pick):
    """One random change to the files."""
    path, other = (site / pick(["in/a", "in/b", "in/x/a", "in/x/y/a", "in/z/a", "in/.target"]) for _ in range(2))
    folder, size = site / pick(["in/x", "in/x/y", "in/z"]), pick([0, 1, 5, 9])
    change = pick(
        [
            *[lambda: site.write(path, "x" * size)] * 3,
            *[lambda: os.truncate(path, size)] * 3,
            lambda: site.write("draft", "x" * size).rename(path),
            lambda: path.rename(other),
            lambda: path.unlink(),
            lambda: path.chmod(0o640),
            lambda: swap_link(path, other),
            lambda: folder.rename(site / pick(["in/x", "in/z"])),
            lambda: shutil.rmtree(folder),
            lambda: site.write(f"{path}.done", "x" * size),
        ]
    )
    try:
        change()
    except OSError:
        stir(site, pick)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FILECUE_TEST_SEEDS", "5"))))
async def test_a_wait_that_remembers_reports_what_one_that_lists_everything_does(site, rerun, seed):
    pick = random.Random(seed).choice
    kinds = [{}, {"min_size": 3}, {"events": ["create", "modify", "delete"]}, {"compare": "content"}]
    rerun.options |= [*kinds, {"marker": "{name}.done"}][seed % 5]
    edits = [{"min_size": 3}, {"min_size": 6}, {"ignore": ["b", "y"]}, {"ignore": []}, {"existing": True}]
    for _ in range(20):
        batch = pick([True, True, False])
        ours = await rerun(batch=batch), sorted(held.path for held in rerun.result.pending)
        with patch.object(recall.Recall, "is_worth_it", return_value=False):
            theirs = await rerun(batch=batch, name="reference"), sorted(held.path for held in rerun.result.pending)
        assert ours == theirs
        for _ in range(pick([0, 0, 1, 1, 3])):
            stir(site, pick)
        rerun.options |= pick(edits + [{}] * 30)
