"""Settling, writers, links and gates, over every backend."""

import asyncio
import hashlib
import mmap
import os

import pytest

from filecue_backends.local import content

from harness import eventually


async def keep_writing(path, times=10**6):
    for _ in range(times):
        with path.open("a") as file:
            file.write("x")
        await asyncio.sleep(0.01)


async def test_a_file_that_grows_comes_once_and_whole(site, probe):
    probe.use("in/*", settle=0.5)
    async with probe.watching():
        writing = asyncio.create_task(keep_writing(site / "in/a", 100))
        assert await probe.take() == ["create a"]
        assert writing.done() and probe.taken[0].size == 100


@pytest.mark.parametrize("probe", ["events", "polling"], indirect=True)
@pytest.mark.parametrize("through_mapping", [False, True])
async def test_a_stalled_writer_holds_the_file(site, probe, through_mapping):
    async with probe.watching():
        with (site / "in/a").open("w+b", buffering=0) as writer:
            writer.write(b"half")
            with mmap.mmap(writer.fileno(), 4) as mapping:
                (writer if through_mapping else mapping).close()
                await probe.held("a", "open for writing")
        assert await probe.take() == ["create a"]


async def test_a_reader_holds_nothing(site, probe):
    async with probe.watching():
        with site.write("in/a").open():
            assert await probe.take() == ["create a"]


async def test_a_log_is_reported_although_it_never_rests(site, probe):
    probe.use("in/*", settle=0.3, max_settle=0.5, allow_open=True)
    async with probe.watching():
        with (site / "in/log").open("a"):
            writing = asyncio.create_task(keep_writing(site / "in/log"))
            assert await probe.take(2) == ["create log", "modify log"]
            writing.cancel()
        (site / "in/log").unlink()
        while await probe.take() != ["delete log"]:
            pass


async def test_a_link_that_leads_out_is_held(site, probe):
    probe.use("in/*.csv")
    async with probe.watching():
        (site / "in/out.csv").symlink_to(site.write("secret"))
        (site / "in/in.csv").symlink_to(site.write("in/store/data"))
        assert await probe.take() == ["create in.csv"]
        await probe.held("out.csv", "leads out")
    assert await probe.look(outside_links=True) == ["create out.csv"]


async def test_only_regular_files_and_no_linked_folders(site, probe):
    site.write("elsewhere/a")
    async with probe.watching():
        os.mkfifo(site / "in/fifo")
        (site / "in/folder").mkdir()
        (site / "in/linked").symlink_to(site / "elsewhere")
        (site / "in/dangling").symlink_to("nowhere")
        site.write("in/z")
        assert await probe.take() == ["create z"]


async def test_denied_folders_are_skipped_also_through_links(site, probe):
    probe.use("in/**/*", deny=[site / "in/private"], outside_links=True)
    async with probe.watching():
        (site / "in/link").symlink_to(site.write("in/private/a"))
        site.write("in/z")
        assert await probe.take() == ["create z"]


SIBLINGS = {
    "marker": ({"marker": "{name}.done"}, "a.csv.done", ""),
    "checksum": ({"checksum": "{name}.sha256"}, "a.csv.sha256", hashlib.sha256(b"data").hexdigest() + "  a.csv\n"),
    "requires": ({"requires": ["{stem}.hdr"]}, "a.hdr", "header"),
}


@pytest.mark.parametrize("gate", SIBLINGS)
@pytest.mark.parametrize("sibling_first", [False, True])
async def test_a_gate_opens_in_either_order_and_holds_no_delete(site, probe, gate, sibling_first):
    options, sibling, text = SIBLINGS[gate]
    probe.use("in/*.csv" if gate == "requires" else "in/*", **options)
    async with probe.watching():
        if sibling_first:
            site.write(f"in/{sibling}", text)
        site.write("in/a.csv", "data")
        if not sibling_first:
            await probe.held("a.csv", sibling)
            site.write(f"in/{sibling}", text)
        assert await probe.take() == ["create a.csv"]
        (site / "in" / sibling).unlink()
        (site / "in/a.csv").unlink()
        assert await probe.take() == ["delete a.csv"]


async def test_yesterdays_marker_does_not_release_todays_file(site, probe):
    probe.use("in/*", marker="{name}.done")
    site.write("in/a", "monday"), site.write("in/a.done", "")
    assert await probe.look() == ["create a"]
    async with probe.watching():
        site.write("in/a", "tuesday")
        await probe.held("a", "of an earlier version")
        (site / "in/a.done").touch()
        assert await probe.take() == ["modify a"]


async def test_a_wrong_checksum_holds_the_file_and_it_is_hashed_once(site, probe, monkeypatch):
    hashed, digest = [], content.digest
    monkeypatch.setattr(content, "digest", lambda path, *rest: hashed.append(path) or digest(path, *rest))
    probe.use("in/*", checksum="{name}.md5")
    async with probe.watching():
        site.write("in/a", "data"), site.write("in/a.md5", "0" * 32)
        await probe.held("a", "does not match")
        site.write("in/a.md5", "no digest")
        await probe.held("a", "cannot use")
        site.write("in/a.md5", hashlib.md5(b"data").hexdigest().upper() + "\r\n")
        assert await probe.take() == ["create a"]
    assert len(hashed) == 1


async def test_a_baseline_files_marker_does_not_release_its_next_version(site, probe):
    probe.use("in/*", marker="{name}.done", existing=False)
    site.write("in/a", "monday"), site.write("in/a.done", "")
    await probe.baseline()
    site.write("in/a", "tuesday, half")
    assert await probe.look() == []
    (site / "in/a.done").touch()
    assert await probe.look() == ["modify a"]


async def test_a_gate_closes_again_while_its_file_waits_for_the_consumer(site, probe):
    probe.use("in/*.csv", requires="{stem}.hdr")
    async with probe.watching() as changes:
        site.write("in/a.csv")
        await probe.held("a.csv", "a.hdr")
        site.write("in/a.hdr")
        await eventually(lambda: not changes.pending)
        (site / "in/a.hdr").unlink()
        site.write("in/b.csv"), site.write("in/b.hdr")
        await asyncio.sleep(0.2)  # A change that has only just become ready is not looked at again.
        assert await probe.take() == ["create b.csv"]


async def test_a_huge_file_that_is_being_hashed_holds_up_no_other(site, probe):
    probe.use("in/*", checksum="{name}.md5")
    os.truncate(site.write("in/huge"), 10**12), site.write("in/huge.md5", "0" * 32)
    site.write("in/a", "data"), site.write("in/a.md5", hashlib.md5(b"data").hexdigest())
    assert await probe.look() == ["create a"]
    assert [held.reason for held in probe.result.pending] == ["being hashed"]


async def test_a_new_marker_can_come_before_the_next_version_of_a_baseline_file(site, probe):
    probe.use("in/*", marker="{name}.done", existing=False)
    site.write("in/a", "monday")
    await probe.baseline()
    await asyncio.sleep(0.02)  # File times can lag the clock by a tick.
    site.write("in/a.done", ""), site.write("in/a", "tuesday")
    assert await probe.look() == ["modify a"]


@pytest.mark.parametrize("unreported", ["not listened for", "too small", "too small, and deleted"])
async def test_the_marker_of_a_version_that_was_never_reported_does_not_release_the_next(site, probe, unreported):
    options = {"events": ["modify"]} if unreported == "not listened for" else {"min_size": 1}
    probe.use("in/*", marker="{name}.done", **options)
    await probe.baseline()
    site.write("in/a", ""), site.write("in/a.done", "")
    assert await probe.look() == []
    await asyncio.sleep(0.25)  # Or the marker would count as sent together with the next version.
    if "deleted" in unreported:
        (site / "in/a").unlink()
        assert await probe.look() == []
    site.write("in/a", "half")
    assert await probe.look() == []
    (site / "in/a.done").touch()
    assert len(await probe.look()) == 1


async def test_a_chmod_does_not_make_a_marker_that_of_the_placeholder_before_its_file(site, probe):
    probe.use("in/*", marker="{name}.done", min_size=1)
    site.write("in/a", "")
    assert await probe.look() == []
    site.write("in/a", "whole"), site.write("in/a.done", "")
    await asyncio.sleep(0.25)
    (site / "in/a").chmod(0o600)
    assert await probe.look() == ["create a"]
