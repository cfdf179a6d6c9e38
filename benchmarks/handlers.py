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

from harness import Figure, fill, fresh, medians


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
        began = time.time()
        await asyncio.to_thread(fill, Path("in"), count)
        await all_handled.wait()
    with contextlib.closing(sqlite3.connect("state.db")) as db:
        succeeded, ended = db.execute("SELECT count(*), max(finished) FROM runs WHERE status = 'succeeded'").fetchone()
    if succeeded != count:
        raise RuntimeError("not every file had exactly one run that succeeded")
    return ended - began


def _with_huey(count):
    """From the first task's enqueueing to the last one's end. Its workers poll, so they are told to do that often."""
    from huey import SqliteHuey

    huey, handled, all_handled = SqliteHuey(filename="huey.db", fsync=True), itertools.count(1), threading.Event()

    @huey.task()
    def nothing(name):
        if next(handled) == count:
            all_handled.set()

    consumer = huey.create_consumer(workers=4, worker_type="thread", periodic=False, initial_delay=0.01, max_delay=0.01)
    consumer.start()
    began = time.time()
    for number in range(count):
        nothing(f"file{number:06}.csv")
    all_handled.wait()
    took = time.time() - began
    consumer.stop(graceful=True)
    return took


def _rate(work, side, count):
    argv = [sys.executable, __file__, side, str(count)]
    return count / float(subprocess.check_output(argv, cwd=fresh(work / "handlers"), timeout=300))


def handlers(work, count=10_000, rounds=3):
    sides = ["filecue", "huey"] if importlib.util.find_spec("huey") else ["filecue"]
    ours, *huey = medians(rounds, *(lambda side=side: _rate(work, side, count) for side in sides))
    peer = huey[0] if huey else None
    yield Figure(f"Empty handlers, {count:,} files", ours, "jobs/s", "huey", peer, 1.5, higher_is_better=True)


if __name__ == "__main__":
    jobs = int(sys.argv[2])
    print(asyncio.run(_with_filecue(jobs)) if sys.argv[1] == "filecue" else _with_huey(jobs))
