"""Settling by content. The folder passes for SMB, and writes through a mapping leave the stat as it is."""

import asyncio
import mmap
import os
import time

import pytest

import filecue
from filecue.detect.context import inspector_for
from filecue.detect.monitor import Monitor
from filecue.detect.spec import Spec
from filecue.model.options import MonitorOptions
from filecue.model.settings import Settings
from filecue.runtime.engine import Engine
from filecue_backends.system import procfs

SIZE = 30


@pytest.fixture(autouse=True)
def as_smb(site, monkeypatch):
    entries = (*procfs.mount_entries(), procfs.MountEntry(str(site / "in"), "cifs"))
    monkeypatch.setattr(procfs, "mount_entries", lambda: entries)
    monkeypatch.setattr(procfs, "paths_open_for_writing", lambda *_: frozenset())


async def fill(path, rounds=1):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for turn in range(SIZE * rounds):
            mapped[turn % SIZE] = ord("a") + turn // SIZE % 26
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("options", [{}, {"compare": "content"}, {"marker": "{stem}.hdr"}, {"requires": "{stem}.hdr"}])
async def test_a_file_or_its_required_sibling_is_whole_when_it_is_handed_on(site, options):
    paths = [site.write(f"in/a.{ending}", "." * SIZE) for ending in ("dat", "hdr")]
    filling = asyncio.ensure_future(fill(slow := paths["requires" in options]))
    assert (await filecue.wait(paths[0], state=site.state, settle=0.5, timeout=40, **options)).changes
    assert slow.read_bytes() == b"a" * SIZE
    await filling


async def test_one_look_does_not_wait_for_content_that_keeps_changing(site):
    filling = asyncio.ensure_future(fill(site.write("in/a", "." * SIZE), rounds=1000))
    result = await filecue.wait(site / "in/a", state=site.state, settle=0.3, timeout=0)
    filling.cancel()
    assert not result.changes and "settling" in result.pending[0].reason


async def test_a_timeout_does_not_wait_for_a_file_that_has_only_had_its_first_read(site):
    site.write("in/a")
    spec = Spec(options=MonitorOptions(path=(f"{site.root}/in/a",), settle=3600), base="/")
    async with Engine.open(Settings(state=str(site.state))) as engine, Monitor.running(engine, spec) as monitor:
        await monitor.scanned()
        monitor.pending.owe_settle(due_by=time.monotonic())
        assert monitor.pending.entries and not monitor.pending.owes_settle


@pytest.mark.parametrize(("afterwards", "is_its_own"), [("edited", True), ("resent", False)])
async def test_a_late_close_is_the_jobs_own_edit_and_a_resend_is_not(site, afterwards, is_its_own):
    path = str(site.write("in/a", "edited"))
    async with Engine.open(Settings(state=str(site.state))) as engine:
        inspector = await inspector_for(engine, MonitorOptions(path=()), "/", [str(site / "in")])
        edit = (await inspector.compare({path: None}))[path]
        await inspector.hash_of(path, edit.seen.stat)
        os.utime(site.write("in/a", afterwards), (1, 1))
        taken = await inspector.once_really_closed(path, edit, time.time_ns())
    assert (taken.stat.mtime == 10**9) == is_its_own
