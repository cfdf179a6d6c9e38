"""`claim`, waits that remember nothing, and what results offer."""

import asyncio
import contextlib
import hashlib
import importlib.metadata
import json
import pickle
import subprocess
import sys
from collections import deque
from pathlib import Path

import pytest

import filecue
from filecue.detect.waiting.wait import Wait

from harness import PROJECT


async def test_a_claim_that_fails_is_counted_and_lets_others_pass(site, options):
    site.write("in/a"), site.write("in/b")
    seen = []
    for fails in (True, False, True, False, False):
        with pytest.raises(KeyError) if fails else contextlib.nullcontext():
            async with filecue.claim(site / "in", timeout=0, **options) as result:
                seen += [(change.path.name, change.attempt) for change in result.changes]
                if fails:
                    raise KeyError
    assert seen == [("a", 1), ("b", 1), ("a", 2), ("a", 3)]
    assert not result and site.query("SELECT count(*) FROM deliveries") == 0


async def test_a_claim_keeps_its_turn_and_delivers_nothing_if_cancelled(site, options, left):
    site.write("in/a")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, filecue.claim(site / "in", **options):
            assert "they take turns" in (await filecue.wait(site / "in", timeout=0, **options)).notes[0]
            limit.reschedule(0)
            await asyncio.Future()
    assert await left() == ["a"]


async def test_what_is_written_during_a_claim_is_the_next_change(site, options, left):
    site.write("in/a")
    async with filecue.claim(site / "in", **options):
        site.write("in/a", "longer")
    assert await left() == ["a"]


async def test_without_remembering_it_needs_no_state_and_takes_no_turn(site):
    def sense():
        gate = {"marker": "{name}.done", "name": "same", "state": site.state}
        return filecue.claim(site / "in/*", remember=False, settle=0, timeout=0, **gate)

    site.write("in/a"), site.write("in/a.done"), site.write("in/b")
    async with sense() as first, sense() as second:
        assert [change.path.name for change in first.changes + second.changes] == ["a", "a"]
        assert [held.path.name for held in second.pending] == ["b"]
    assert not site.state.parent.exists()


async def test_a_timeout_names_a_file_that_was_delivered_earlier(site, options):
    path = site.write("in/a")
    assert await filecue.wait(path, **options)
    again = await filecue.wait(path, timeout=0, **options)
    assert again.notes == [f"{path} was already delivered by an earlier run (see remember=False)"]
    path.unlink()
    assert (await filecue.wait(path, timeout=0, **options)).notes == []


async def test_to_dict_is_what_the_command_prints(site):
    site.write("in/caf\udce9")
    result = await filecue.wait(deque([site / "in/*"]), deny=deque([site / "no"]), settle=0, remember=False)
    assert result.to_dict() == site.json("wait", "in/*", "--settle", "0", "--no-remember")
    assert result.changes[0].to_dict().keys() == {"event", "path", "path_base64", "size", "mtime"}


def test_a_change_that_comes_again_is_the_same_change():
    first, second = filecue.Change("create", Path("/a"), 1, None), filecue.Change("create", Path("/a"), 1, None, 2)
    assert {first, pickle.loads(pickle.dumps(second))} == {first} != {filecue.Change("modify", Path("/a"), 1, None)}
    assert (first.attempt, second.to_dict()["attempt"]) == (1, 2)


def test_the_package_describes_itself():
    assert filecue.__version__ == importlib.metadata.version("filecue")
    assert all("settle: How long" in function.__doc__ for function in (filecue.wait, filecue.claim, filecue.watch))


def test_the_sensor_example(site):
    def sense():
        started = site.spawn(sys.executable, PROJECT / "examples/sensor/sensor.py", "2026-12-31")
        return started.end(), started.out + started.log

    path = site.write("in/PAY_20261231.csv", "1,40\n")
    code, said = sense()
    assert code == 75 and "PAY_20261231.csv.sha256" in said
    site.write("in/PAY_20261231.csv.sha256", hashlib.sha256(path.read_bytes()).hexdigest())
    (code, said), again = sense(), sense()
    assert (code, json.loads(said)["path"], again) == (0, str(path), (code, said))


async def test_a_wait_whose_own_task_is_cancelled_as_it_acknowledges_loses_nothing(site, options, left, monkeypatch):
    async def cancelled_meanwhile(waiter):
        asyncio.current_task().cancel()  # As `asyncio.run` does to every task.
        await acknowledge(waiter)

    site.write("in/a")
    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        acknowledge = Wait.acknowledge
        patch.setattr(Wait, "acknowledge", cancelled_meanwhile)
        await filecue.wait(site / "in", **options)
    assert await left() == ["a"]


async def test_the_count_of_a_file_that_has_gone_is_dropped(site, options, left):
    path = site.write("in/a")
    with pytest.raises(KeyError):
        async with filecue.claim(site / "in", **options):
            raise KeyError
    path.unlink()
    assert (await left(), site.query("SELECT count(*) FROM deliveries")) == ([], 0)


async def test_a_sensor_does_not_report_the_state(site, options, left):
    await left()
    assert not await filecue.wait(site.state.parent / "**", timeout=0, remember=False, **options)


@pytest.mark.parametrize(
    ("patterns", "keywords", "said"),
    [((5,), {}, "timeout=5"), ((), {"state": ":memory:"}, "remember=False"), ((), {"nam": "a"}, 'mean "name"')],
)
async def test_likely_mistakes_are_named(patterns, keywords, said):
    with pytest.raises(filecue.ConfigError, match=said):
        filecue.watch("in/*", *patterns, **keywords)


@pytest.mark.parametrize(("first", "is_loaded"), [("sys", True), ("filecue_backends.system.warm", False)])
def test_the_library_is_loaded_at_once_but_not_for_a_call(first, is_loaded):
    script = f"import {first}, filecue, sys; print('filecue.api.watch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{is_loaded}\n"
