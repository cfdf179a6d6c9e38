"""An application's functions as the action of a run."""

import asyncio
import contextlib
import contextvars
import json
import sys
import time

import pytest
from blockbuster import blockbuster_ctx

import filecue
from filecue.actions import handlers
from filecue.daemon.daemon import Daemon
from filecue_backends.system import linux

from harness import PATIENCE, eventually, names, until


async def ended(site, count):
    await eventually(lambda: site.query("SELECT count(finished) FROM runs") >= count)


async def test_retries_then_quarantine_and_a_retry_by_the_operator(site, agent, command):
    jobs = []

    @agent.on("in/*.csv", settle=0, retries=1, retry_delay=0, archive="done", quarantine="failed", params={"to": "eu"})
    async def load(job):
        jobs.append(job)
        if job.attempt < 3:
            raise ConnectionError("no answer from postgres://app:hunter2@db\nand a second line")
        return {"rows": 2, "note": None}

    async with agent:
        site.write("in/a.csv", "1\n2\n")
        await ended(site, 1)
        assert site.files("failed") == ["a.csv"]
        shown = (await command("logs", jobs[0].id, "--json")).stdout
        first = json.loads(shown)[0]
        assert first["note"] == "raised ConnectionError: no answer from postgres://app:***@db"
        assert first["output"].startswith("Traceback") and ", in load\n" in first["output"]
        assert "hunter2" not in shown and "_outcome" not in shown
        await command("retry", "--failed")
        await eventually(lambda: site.query("SELECT status = 'succeeded' FROM runs"))
    assert [(job.monitor, job.attempt, job.path, job.files[0].size, job.params) for job in jobs] == [
        ("load", attempt, site / "in/a.csv", 4, {"to": "eu"}) for attempt in (1, 2, 3)
    ]
    assert (site.files("done"), site.files("failed")) == (["a.csv"], [])
    assert json.loads(site.query("SELECT params FROM runs")) == {"rows": "2", "note": ""}


async def test_however_a_handler_ends_only_its_run_is_touched(site, agent):
    async def fail():
        raise KeyError

    @agent.on("in/*", settle=0, existing=True)
    async def odd(job):
        match job.path.name:
            case "cancels itself":
                asyncio.current_task().cancel()
                await asyncio.Event().wait()
            case "raises a cancellation":
                raise asyncio.CancelledError
            case "exits":
                sys.exit(3)
            case "exits well":
                sys.exit()
            case "returns a tree":
                return {"ids": [1, 2], "a": {"b": 1}, "row count": 1, (1, 2): 3, "big": "x" * 70_000, "rows": 2}
            case "forgets an await":
                return fail()
        return [1]

    expected = {
        "cancels itself": "raised CancelledError",
        "raises a cancellation": "raised CancelledError",
        "exits": "exited with 3",
        "exits well": None,
        "returns a tree": None,
        "forgets an await": "raised KeyError",
        "returns a list": None,
    }
    for name in expected:
        site.write(f"in/{name}")
    async with agent:
        await ended(site, len(expected))
    assert {names(run["paths"])[0]: run["steps"][0]["note"] for run in site.json("history")} == expected
    assert json.loads(site.query("SELECT params FROM runs WHERE params != '{}'")) == {"rows": "2"}
    assert site.query(
        "SELECT count(*) FROM attempts WHERE instr(output, '''ids'', ''a'', ''row count'', (1, 2), ''big')"
    )


async def test_a_timeout_holds_and_nothing_follows_until_the_handler_has_ended(site, agent, monkeypatch, caplog):
    monkeypatch.setattr(handlers, "_CANCEL_AGAIN_AFTER", 0.02)
    story = []

    @agent.on("in/*", settle=0, timeout=0.02, retries=1, retry_delay=0, quarantine="failed")
    async def stubborn(job):
        story.append("begins")
        for _ in range(2):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        story.append(f"ends, with its file: {job.path.exists()}")

    async with agent:
        site.write("in/a")
        await ended(site, 1)
    assert story == ["begins", "ends, with its file: True"] * 2
    assert site.query("SELECT group_concat(note) FROM attempts") == "timed out after 20ms,timed out after 20ms"
    assert site.files("failed") == ["a"] and "goes on after it was cancelled" in caplog.text


async def test_a_timeout_counts_from_the_handlers_own_start(site, agent):
    @agent.on("in/*", settle=0.05, existing=True, timeout=1)
    async def load(job):
        if job.path.name == "a":
            time.sleep(1.1)
        else:
            await asyncio.sleep(0.01)

    site.write("in/a"), site.write("in/b")
    async with agent:
        await ended(site, 2)
    assert site.query("SELECT group_concat(status) FROM runs") == "succeeded,succeeded"


async def test_an_operator_cancels_a_handler(site, agent, command):
    story = []

    @agent.on("in/*", settle=0, quarantine="failed")
    async def slow(job):
        story.append(job.id)
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            story.append("cleaned up")

    async with agent:
        site.write("in/a")
        await eventually(lambda: story)
        assert "is cancelled" in (await command("cancel", story[0])).stdout
    assert (story[1:], site.files("in")) == (["cleaned up"], ["a"])


async def test_leaving_waits_for_a_handler(site, agent):
    began = asyncio.Event()

    @agent.on("in/*", settle=0, archive="done")
    async def load(job):
        began.set()
        await asyncio.sleep(0.05)

    async with agent:
        site.write("in/a")
        await began.wait()
    assert site.files("done") == ["a"]


async def test_a_handler_that_the_end_of_the_grace_cuts_short_goes_on_with_its_own_edit(site):
    seen = []

    async def scrub(job):
        seen.append((job.id, job.attempt, job.path.read_text()))
        job.path.write_text("scrubbed")
        if job.attempt == 1:
            with contextlib.suppress(asyncio.CancelledError):  # Returning now is no success.
                await asyncio.Event().wait()

    site.write("in/a", "raw")
    for attempts in (1, 2):
        agent = filecue.Agent(state=site.state, grace=0 if attempts == 1 else 30)
        agent.on(site / "in", settle=0, existing=True, edits_file=True)(scrub)
        async with agent:
            await eventually(lambda attempts=attempts: len(seen) == attempts)
    assert seen == [(seen[0][0], 1, "raw"), (seen[0][0], 2, "scrubbed")]
    assert site.query("SELECT group_concat(status) FROM runs") == "succeeded"


async def test_a_batch_has_only_what_its_gate_has_let_through(site, agent):
    batches = []

    @agent.on(["in/*.csv"], settle=0, marker="{name}.ok", batch={"max_files": 3, "max_wait": "1h"}, archive="done")
    async def load(job):
        batches.append(names(job.paths))

    for name in ("a.csv", "b.csv", "c.csv", "held.csv", "a.csv.ok", "b.csv.ok", "c.csv.ok"):
        site.write(f"in/{name}")
    async with agent:
        await ended(site, 1)
    assert (batches, site.files("in")) == ([["a.csv", "b.csv", "c.csv"]], ["held.csv"])


async def test_a_lock_keeps_handlers_apart_and_each_attempt_has_a_context_of_its_own(site, agent):
    variable, story = contextvars.ContextVar("variable"), []

    async def work(job):
        story.append(variable.get())
        variable.set("a handler's")
        await asyncio.sleep(0.01)
        story.append("ends")

    agent.on("in/a*", name="first", settle=0, locks="database")(work)
    variable.set("the application's")
    async with agent:
        variable.set("a request's")
        await agent.add(work, "in/b*", name="second", settle=0, locks="database")
        for name in ("a1", "b1", "a2", "b2"):
            site.write(f"in/{name}")
        await ended(site, 4)
    assert story == ["the application's", "ends"] * 4


async def test_on_problem_takes_a_function(site):
    problems = asyncio.Queue()
    agent = filecue.Agent(state=site.state, on_problem=problems.put)
    agent.on(site / "in", name="load", settle=0)(lambda job: None)
    async with agent:
        site.write("in/a")
        params = (await problems.get()).params
    assert (params["problem"], params["monitor"], params["path"]) == ("failed", "load", str(site / "in/a"))
    assert "must return something to await" in params["detail"]
    assert "a function of the application" in site.cli("show", "on_problem").stdout


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("in/1", {}),
        ("in/1", {"set": {"members": ["a{n}"]}, "archive": "done/{date:%Y}"}),
        ("in/1", {"sequence": r"(\d+)", "duplicates": "content"}),
        ("in/*", {"unit": "folder", "archive": "done"}),
    ],
)
async def test_it_does_not_block_the_loop_and_leaves_no_task(site, agent, pattern, keys):
    jobs, before = asyncio.Queue(), asyncio.all_tasks()
    site.write("in/1/a1")
    linux._has_cap_lease.cache_clear()  # Or an earlier test would have done this read for it.
    with blockbuster_ctx():
        async with agent:
            await agent.add(jobs.put, site / pattern, settle=0, existing=True, **keys)
            assert (await asyncio.wait_for(jobs.get(), PATIENCE)).monitor == "put"
            await agent.remove("put")
    assert asyncio.all_tasks() == before


APP = """
import asyncio, os, filecue
agent = filecue.Agent(concurrency=1)

@agent.on("in/*", settle=0, archive="done", on_interrupt={on_interrupt!r}, quarantine="failed")
async def load(job):
    print(job.path.name, job.attempt, flush=True)
    if job.path.name == "a" and job.attempt == 1:
        await asyncio.Event().wait()

async def main():
    async with agent:
        print("entered", flush=True)
        await agent.wait_closed()
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("on_interrupt", "handled", "done"), [("repeat", ["a 2", "b 1"], ["a", "b"]), ("fail", ["b 1"], ["b"])]
)
def test_after_a_kill_the_worker_on_standby_goes_on(site, on_interrupt, handled, done):
    site.write("app.py", APP.format(on_interrupt=on_interrupt))
    first = site.spawn(sys.executable, "app.py")
    until(lambda: first.out)
    second = site.spawn(sys.executable, "app.py")
    site.write("in/a")
    until(lambda: "a 1" in first.out and second.out)
    site.write("in/b")
    first.kill()
    site.wait_for_ends(2)
    assert (sorted(set(second.out.splitlines()) - {"entered"}), site.files("done")) == (handled, done)


async def test_leaving_during_a_takeover_gives_handlers_their_grace(site, agent, monkeypatch):
    second, began = filecue.Agent(state=site.state), asyncio.Event()

    @second.on("in/*", settle=0, archive="done")
    async def load(job):
        began.set()
        await asyncio.sleep(0.05)

    async with contextlib.AsyncExitStack() as later:
        async with agent:
            await later.enter_async_context(second)
            monkeypatch.setattr(Daemon, "ready", lambda _: asyncio.Event().wait())  # As if another monitor were huge.
        site.write("in/a")
        await began.wait()
    assert site.files("done") == ["a"]
