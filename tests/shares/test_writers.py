"""No half-written file is handed on, whoever writes it and from where."""

import asyncio
import hashlib
import os
import time
from pathlib import Path

import pytest

import filecue

from file_servers import LOGIN, run
from harness import eventually
from mapped_writer import mapping

BLOCK = b"x" * 1000
only_smb = pytest.mark.parametrize("share", ["smb"], indirect=True)


def fill(file, blocks, *, sets_size=False, syncs=True):
    """A block a second."""
    with file:
        if sets_size:
            file.truncate(blocks * len(BLOCK))
        for _ in range(blocks):
            file.write(BLOCK)
            if syncs:
                os.fsync(file.fileno())
            time.sleep(1)


async def first_delivery(site, path, **options):
    result = await filecue.wait(path, state=site.state, timeout=150, poll=0.5, **options)
    return result.changes[0].path.read_bytes()


def windows_open(share, name, mode, **sharing):
    import smbclient

    return smbclient.open_file(rf"\\127.0.0.1\exported\{share.name}\{name}", mode, buffering=0, **LOGIN, **sharing)


async def test_a_slow_writer_on_another_client(site, share):
    file = (share.theirs / "a").open("wb", buffering=0)
    writing = asyncio.to_thread(fill, file, 10, sets_size=share.kind == "smb")
    _, delivered = await asyncio.gather(writing, first_delivery(site, share.ours / "a", settle=3))
    assert delivered == BLOCK * 10


@pytest.mark.parametrize("share", ["nfs3"], indirect=True)
async def test_an_nfs_client_that_sends_nothing_for_longer_than_the_usual_settle(site, share):
    async def delivered(name, size):
        with (share.theirs / name).open("wb", buffering=0) as file:
            file.truncate(size)
            waiting = asyncio.ensure_future(first_delivery(site, share.ours / name))
            for _ in range(2):
                await asyncio.sleep(14)
                file.write(BLOCK), os.fsync(file.fileno())
        return await waiting

    assert await asyncio.gather(delivered("empty", 0), delivered("sized", 2 * len(BLOCK))) == [BLOCK * 2] * 2


@only_smb
async def test_a_windows_copy_that_pauses_is_held_by_its_sharing_mode(site, share):
    file = windows_open(share, "a", "wb")
    file.truncate(2 * len(BLOCK)), file.seek(0), file.write(BLOCK)
    async with filecue.watch(share.ours / "a", state=site.state, settle=1, poll=0.5) as changes:
        await eventually(lambda: any(held.reason == "open for writing" for held in changes.pending))
        file.write(BLOCK), file.close()
        assert (await anext(changes)).path.read_bytes() == BLOCK * 2


@only_smb
async def test_a_checksum_is_tried_again_although_the_stat_stands_still(site, share):
    (share.server / "a.md5").write_text(hashlib.md5(BLOCK * 2).hexdigest())
    with (share.theirs / "a").open("wb", buffering=0) as file:
        file.truncate(2 * len(BLOCK)), file.write(BLOCK)
        options = {"state": site.state, "settle": 1, "poll": 0.5, "checksum": "{name}.md5"}
        async with filecue.watch(share.ours / "a", **options) as changes:
            await eventually(lambda: any("does not match" in held.reason for held in changes.pending))
            file.write(BLOCK)
            assert (await anext(changes)).path.read_bytes() == BLOCK * 2


@only_smb
async def test_steady_goes_by_the_content(site, share):
    file = (share.theirs / "a").open("wb", buffering=0)
    writing = asyncio.ensure_future(asyncio.to_thread(fill, file, 15, sets_size=True))
    await asyncio.to_thread(site.cli, "steady", share.ours / "a", "--interval", "2", "--timeout", "60")
    assert (share.server / "a").read_bytes() == BLOCK * 15
    await writing


@only_smb
def test_a_move_waits_for_a_windows_program_that_reads_the_file(site, share):
    (share.server / "a").write_bytes(BLOCK)
    with windows_open(share, "a", "rb", share_access="r"):
        site.agent(f"[monitors.m]\npath = '{share.ours}/*'\nsettle = 0.5\nrun = ['true']\narchive = 'done'")
        site.monitor("m", lambda m: "busy" in (m["waiting"] or ""))
    assert site.ended(1)[0]["status"] == "succeeded" and site.files("done") == ["a"]


@pytest.mark.parametrize("share", ["nfs3"], indirect=True)
async def test_a_folder_that_this_host_exports_gets_the_longer_settle(site, share):
    """The server keeps no file open for an NFS 3 client, so a lease finds no writer. A bind mount changes nothing."""
    run("mount", "--bind", share.server, site / "in")
    with (share.theirs / "a").open("wb", buffering=0) as file:
        file.write(BLOCK), os.fsync(file.fileno())
        waiting = asyncio.ensure_future(first_delivery(site, site / "in/a"))
        await asyncio.sleep(7)
        file.write(BLOCK)
    assert await waiting == BLOCK * 2


async def test_a_mapped_file_on_this_kernels_overlayfs(site):
    path = Path("/tmp/mapped")  # The guest's root is an overlay.
    path.write_bytes(BLOCK)
    with mapping(site, path):
        result = await filecue.wait(path, state=site.state, timeout=0)
    assert [held.reason for held in result.pending] == ["open for writing"]


@only_smb
async def test_a_required_sibling_that_is_still_being_filled(site, share):
    (share.server / "a.dat").write_bytes(BLOCK)
    file = (share.theirs / "a.hdr").open("wb", buffering=0)
    writing = asyncio.ensure_future(asyncio.to_thread(fill, file, 10, sets_size=True))
    await first_delivery(site, share.ours / "a.dat", settle=3, requires="{stem}.hdr")
    assert (share.server / "a.hdr").read_bytes() == BLOCK * 10
    await writing


def test_a_job_that_appends_to_its_file_does_not_trigger_itself(site, share):
    (share.server / "a").write_bytes(BLOCK)
    job = """shell = 'echo >> "$FILECUE_PATH"'\nedits_file = true"""
    site.configure(f"[monitors.m]\npath = '{share.ours}/*'\nsettle = 0.5\n{job}\narchive = 'done'")
    site.cli("run", "--once")
    assert (site / "done/a").read_bytes() == BLOCK + b"\n" and site.query("SELECT count(*) FROM runs") == 1


async def test_a_folder_that_another_client_fills_slowly_is_archived_whole(site, share):
    (share.theirs / "in/run/sub").mkdir(parents=True)
    file = (share.theirs / "in/run/sub/a").open("wb", buffering=0)
    (share.theirs / "in/run/b").write_bytes(BLOCK)
    agent, seen = filecue.Agent(state=site.state), []

    @agent.on(share.ours / "in/*", unit="folder", settle=3, poll=0.5, archive=share.ours / "done")
    async def take(job):
        seen.append((job.path / "sub/a").read_bytes())

    async with agent:
        await asyncio.to_thread(fill, file, 6, sets_size=share.kind == "smb")
        await eventually(lambda: site.query("SELECT count(*) FROM runs WHERE status = 'succeeded'"))
    assert seen == [BLOCK * 6] == [(share.server / "done/run/sub/a").read_bytes()]
    assert os.listdir(share.server / "in") == []
