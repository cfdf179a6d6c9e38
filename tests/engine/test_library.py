"""Acknowledgement, and being a good guest in another application's event loop."""

import asyncio
import contextlib
import fcntl
import logging
import signal
import subprocess
import sys
import threading

import anyio
import psutil
import pytest
from blockbuster import blockbuster_ctx

import filecue
from filecue.api import keywords
from filecue.detect import monitor
from filecue.detect.settle import pending
from filecue.model.options import MonitorOptions, WaitOptions, keys

from harness import eventually


@pytest.fixture
def options(site):
    return {"state": site.state, "settle": 0.05, "name": "consumer"}


async def left(site, options):
    return [change.path.name for change in (await filecue.wait(site / "in", timeout=0, batch=True, **options)).changes]


def residue():
    signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)]
    ours = {thread for thread in threading.enumerate() if not thread.name.startswith("pytest")}
    return asyncio.all_tasks(), ours, psutil.Process().children(), signals, logging.getLogger("filecue").handlers[:]


async def test_a_normal_end_acknowledges_and_an_exception_does_not(site, options):
    with pytest.raises(KeyError):
        async with filecue.watch(site / "in", **options) as changes:
            site.write("in/a")
            await anext(changes)
            raise KeyError
    async with filecue.watch(site / "in", **options) as changes:
        assert (await anext(changes)).path.name == "a"
    assert await left(site, options) == []


async def test_asking_for_the_next_acknowledges(site, options):
    with pytest.raises(TimeoutError):
        async with filecue.watch(site / "in", **options) as changes:
            site.write("in/a")
            await anext(changes)
            site.write("in/b")
            await anext(changes)
            raise TimeoutError
    assert await left(site, options) == ["b"]


async def test_retry_lets_others_pass(site, options):
    async with filecue.watch(site / "in", **options) as changes:
        site.write("in/a")
        await changes.retry(await anext(changes), after=1.5)
        assert [held.reason for held in changes.pending] == ["waiting for its retry"]
        site.write("in/b")
        assert [(await anext(changes)).path.name for _ in range(2)] == ["b", "a"]


async def test_by_hand_only_what_was_acknowledged_counts(site, options):
    async with filecue.watch(site / "in", auto_ack=False, **options) as changes:
        site.write("in/a"), site.write("in/b")
        taken = {change.path.name: change for change in [await anext(changes), await anext(changes)]}
        await changes.ack(taken["b"])
    assert await left(site, options) == ["a"]


async def test_a_crash_acknowledges_nothing(site, options):
    script = """
import asyncio, os, filecue
async def main():
    async with filecue.watch("in", name="consumer", settle=0) as changes:
        open("in/a", "w").close()
        async for _ in changes:
            os._exit(9)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=site.root, env=site.env).returncode == 9
    assert await left(site, options) == ["a"]


async def test_a_second_watcher_stands_by_and_takes_over(site, options):
    first = await filecue.watch(site / "in", **options).__aenter__()
    async with filecue.watch(site / "in", **options) as second:
        assert (first.active, second.active) == (True, False)
        site.write("in/a")
        await first.__aexit__(None, None, None)
        assert (await anext(second)).path.name == "a"


async def test_a_slow_consumer_leaves_the_backlog_on_the_disk(site, options, monkeypatch):
    for module in (pending, monitor):
        monkeypatch.setattr(module, "BACKLOG", 20)
    await left(site, options)
    for number in range(600):
        site.write(f"in/{number}")
    seen, most = set(), 0
    async with filecue.watch(site / "in", **options | {"settle": 0}) as changes:
        while len(seen) < 600:
            seen.add(str((await anext(changes)).path))
            # Those that it has had stay until their commit, a moment later.
            most = max(most, len(changes._turn.monitor.pending.entries.keys() - seen))
    assert most < 100


@pytest.mark.parametrize("how", ["wait", "watch", "Agent"])
async def test_cancelled_at_any_moment_it_leaves_nothing_behind_and_loses_nothing(site, options, how):
    site.configure(f"[agent]\nstate = '{site.state}'\ngrace = 0\n[monitors.m]\npath = 'in'\nrun = ['sleep', '60']")
    await left(site, options)
    delivered = []

    async def work():
        if how == "wait":
            while True:
                delivered.extend(change.path.name for change in (await filecue.wait(site / "in", **options)).changes)
        async with filecue.watch(site / "in", **options) if how == "watch" else filecue.Agent.from_file(config):
            await asyncio.Future()

    config, before = site / "agent.toml", residue()
    for number, delay in enumerate((0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.3, 1.5)):
        site.write(f"in/{number:02}")
        task = asyncio.create_task(work())
        await asyncio.sleep(delay)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert residue() == before
    assert sorted(delivered + await left(site, options)) == site.files("in")


async def test_nothing_blocks_the_loop(site, options):
    job = "settle = 0\nrun = ['true']\narchive = 'done'\nchecksum = '{name}.md5'"
    site.configure(f"[agent]\nstate = '{site.state}'\n[monitors.m]\npath = 'jobs/**'\n{job}")
    site.write("in/deep/a"), site.write("jobs/a", ""), site.write("jobs/a.md5", "d41d8cd98f00b204e9800998ecf8427e")
    options |= {"existing": True, "compare": "content"}
    agent = filecue.Agent.from_file(site / "agent.toml")
    with blockbuster_ctx(["filecue", "filecue_backends"]) as blocker:
        blocker.functions["os.getcwd"].deactivate()  # The kernel answers it from memory, even on a hung mount.
        result = await filecue.wait(site / "in/**", exec=["true"], output_file=site / "out", **options)
        async with filecue.watch(site / "in/**", **options) as changes:
            site.write("in/new/b")
            change = await anext(changes)
        async with agent:
            await eventually(lambda: site.files("done") == ["a", "a.md5"])
    assert (result.changes[0].path.name, change.path.name) == ("a", "b")


async def test_a_wrong_option_is_named():
    with pytest.raises(filecue.ConfigError, match='setle=1: unknown key; did you mean "settle"'):
        await filecue.wait("in", setle=1)


def test_the_typed_keywords_are_the_options():
    ours = {"state", "deny", "name", "remotes", "fetch"}
    assert keywords.MonitorKeywords.__annotations__.keys() == keys(MonitorOptions).keys() - {"path"} | ours
    ours.add("remember")
    assert keywords.WaitKeywords.__annotations__.keys() == keys(WaitOptions).keys() - {"path", "exit_code"} | ours


def test_the_public_names():
    errors = {"ConfigError", "FilecueError", "PathMissingError", "StateError"}
    classes = {"Agent", "Change", "Held", "Job", "WaitResult", "Watch"}
    assert set(filecue.__all__) == {"claim", "wait", "watch", *classes, *errors}
    assert all(getattr(filecue, name) for name in filecue.__all__)


async def test_the_applications_own_file_locks_survive(site, options):
    try_lock = [sys.executable, "-c", "import fcntl; fcntl.lockf(open('in/a', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"]
    async with filecue.watch(site / "in", **options) as changes:
        with (site / "in/a").open("w") as ours:
            fcntl.lockf(ours, fcntl.LOCK_EX)
            await eventually(lambda: [held for held in changes.pending if held.reason == "open for writing"])
            assert b"BlockingIOError" in subprocess.run(try_lock, cwd=site.root, capture_output=True).stderr


@pytest.mark.parametrize("fate", ["raises", "is cancelled", "swallows its cancellation", "still works", "returns"])
async def test_only_a_receiver_that_returns_has_its_change_acknowledged(site, options, fate):
    has_it = asyncio.Event()

    async def consume(changes):
        with contextlib.suppress(*[asyncio.CancelledError] * (fate == "swallows its cancellation")):
            async for _ in changes:
                has_it.set()
                if fate == "raises":
                    raise KeyError
                if fate == "returns":
                    return
                await asyncio.Future()

    async with filecue.watch(site / "in", **options) as changes:
        task = asyncio.create_task(consume(changes))
        site.write("in/a")
        await has_it.wait()
        if fate != "still works":
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
    task.cancel()
    assert await left(site, options) == ([] if fate == "returns" else ["a"])


async def test_in_an_anyio_task_group_too(site, options):
    async def consume(changes, scope):
        async for _ in changes:
            scope.cancel()
            await anyio.sleep_forever()

    async with filecue.watch(site / "in", **options) as changes, anyio.create_task_group() as group:
        group.start_soon(consume, changes, group.cancel_scope)
        site.write("in/a")
    assert await left(site, options) == ["a"]


async def test_one_worker_acknowledges_nothing_of_anothers_and_gets_what_that_one_drops(site, options):
    async def hold(changes):
        held.append(await anext(changes))
        await asyncio.Future()

    held = []
    async with filecue.watch(site / "in", **options) as changes:
        site.write("in/a")
        worker = asyncio.create_task(hold(changes))
        await eventually(lambda: held)
        site.write("in/b")
        assert (await anext(changes)).path.name == "b"
        worker.cancel()
        assert (await anext(changes)).path.name == "a"
    assert await left(site, options) == []


async def test_with_wait_for_the_caller_is_the_receiver(site, options):
    async def consume(changes):
        for name in "ab":
            site.write(f"in/{name}")
            await asyncio.wait_for(anext(changes), 30)
        raise KeyError

    async with filecue.watch(site / "in", **options) as changes:
        await asyncio.gather(consume(changes), return_exceptions=True)
    assert await left(site, options) == ["b"]


async def test_a_request_that_outlives_its_task_acknowledges_nothing(site, options):
    async def leave_a_request(changes):
        return asyncio.ensure_future(anext(changes))

    async with filecue.watch(site / "in", **options) as changes:
        request = await asyncio.create_task(leave_a_request(changes))
        site.write("in/a")
        await request
    assert await left(site, options) == ["a"]
