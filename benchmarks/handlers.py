"""Handlers in an application's loop, beside the nearest durable queue.

Each side runs in a process of its own, which is this file with the side's name and a number of jobs.
"""

import asyncio
import contextlib
import importlib.util
import itertools
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

from harness import Figure, fresh, medians, send


async def _with_filecue(count):
    """From the first file's creation to the last run's end."""
    import filecue

    agent, handled, all_handled = filecue.Agent(state="state.db", concurrency=4), itertools.count(1), asyncio.Event()

    @agent.on("in/*", settle=0)
    async def nothing(job):
        if next(handled) == count:
            all_handled.set()

    Path("in").mkdir()
    async with agent:
        began = await asyncio.to_thread(send, Path("in"), count)
        await all_handled.wait()
    with contextlib.closing(sqlite3.connect("state.db")) as db:
        succeeded, ended = db.execute("SELECT count(*), max(finished) FROM runs WHERE status = 'succeeded'").fetchone()
    if succeeded != count:
        raise RuntimeError("not every file had exactly one run that succeeded")
    return ended - began


def _huey(count):
    """The queue, the event of its last task, and a function that enqueues them all and returns when it began."""
    from huey import SqliteHuey

    huey, handled, all_handled = SqliteHuey(filename="huey.db", fsync=True), itertools.count(1), threading.Event()

    @huey.task()
    def nothing(name):
        if next(handled) == count:
            all_handled.set()

    def enqueue():
        began = time.time()
        for number in range(count):
            nothing(f"file{number:06}.csv")
        return began

    return huey, all_handled, enqueue


def _with_huey(count, apart):
    """From the first task's enqueueing to the last one's end. Its workers poll, so they are told to do that often."""
    huey, all_handled, enqueue = _huey(count)
    consumer = huey.create_consumer(workers=4, worker_type="thread", periodic=False, initial_delay=0.01, max_delay=0.01)
    consumer.start()
    began = _in_a_process("enqueue", count) if apart else enqueue()
    all_handled.wait()
    took = time.time() - began
    consumer.stop(graceful=True)
    return took


_SIDES = {
    "filecue": lambda count: asyncio.run(_with_filecue(count)),
    "huey": lambda count: _with_huey(count, apart=False),
    "huey-apart": lambda count: _with_huey(count, apart=True),
    "enqueue": lambda count: _huey(count)[2](),
}


def _in_a_process(side, count, folder=None):
    return float(subprocess.check_output([sys.executable, __file__, side, str(count)], cwd=folder, timeout=300))


def handlers(work, count=10_000, rounds=5):
    """huey's tasks are enqueued by its own process and by another, and the faster way counts."""

    def rate(side):
        return count / _in_a_process(side, count, fresh(work / "handlers"))

    sides = ["filecue", "huey", "huey-apart"] if importlib.util.find_spec("huey") else ["filecue"]
    ours, *huey = medians(rounds, *(lambda side=side: rate(side) for side in sides))
    title = f"Empty handlers, {count:,} files"
    yield Figure(title, ours, "jobs/s", "huey", max(huey, default=None), 1.5, higher_is_better=True)


if __name__ == "__main__":
    print(_SIDES[sys.argv[1]](int(sys.argv[2])))
