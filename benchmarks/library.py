"""The library inside an application: `watch` under a flood of files, and many watches in one loop.

Each consumer is this file again, run as a program of its own.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import watchfiles

import filecue

from harness import Figure, fresh, medians, send

_FILES, _WATCHES = 20_000, 200


def _start(role, folder):
    return subprocess.Popen([sys.executable, __file__, role, folder], stdout=subprocess.PIPE, text=True)


def _rate(work, role):
    """From the first file's making to the last one's arrival."""
    folder = fresh(work / "flood")
    (folder / "in").mkdir()
    with _start(role, folder) as consumer:
        consumer.stdout.readline()
        began = send(folder / "in", _FILES)
        ended, count = json.loads(consumer.stdout.readline())
    return count / (ended - began)


def watch_rate(work, rounds=3):
    single, batches, plain = medians(rounds, *(lambda r=r: _rate(work, r) for r in ("single", "batches", "plain")))
    yield Figure(f"`watch`, {_FILES:,} files landing", single, "files/s", "watchfiles", plain, 0.25, True)
    yield Figure("The same with `batches`", batches, "files/s", "watchfiles", plain, 0.5, True)


def _cpu_percent(*processes, seconds=16):
    """Over two sweeps, by the scheduler's own count, since clock ticks are too coarse for so little."""

    def used(process):
        return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))

    before = [used(process) for process in processes]
    time.sleep(seconds)
    return [(used(process) - then) / seconds / 1e7 for process, then in zip(processes, before, strict=True)]


def many_watches(work):
    folder = fresh(work / "watches")
    for number in range(_WATCHES):
        (folder / str(number)).mkdir()
    with contextlib.ExitStack() as stack:
        processes, peaks = [], []
        for _ in ("watching", "standing by"):
            processes.append(stack.enter_context(_start("many", folder)))
            stack.callback(processes[-1].kill)
            peaks.append(json.loads(processes[-1].stdout.readline()))
        time.sleep(2)
        watching, standing_by = _cpu_percent(*processes)
    yield Figure(f"{_WATCHES} watches in one loop, at most", max(peak[0] for peak in peaks), "threads", limit=30)
    yield Figure("The same", max(peak[1] for peak in peaks), "inotify instances", limit=10)
    yield Figure("The same, standing by", standing_by, "% of a core", "watching", watching, 1)


# The consumers


def _say(value):
    print(json.dumps(value), flush=True)


async def _single(folder):
    seen = set()
    async with filecue.watch(f"{folder}/in/*", settle=0, state=f"{folder}/state.db") as changes:
        _say("armed")
        async for change in changes:
            seen.add(str(change.path))
            if len(seen) == _FILES:
                return _say((time.time(), len(seen)))
    return None


async def _batches(folder):
    seen = set()
    async with filecue.watch(f"{folder}/in/*", settle=0, state=f"{folder}/state.db") as changes:
        _say("armed")
        async for batch in changes.batches(max_wait="50ms"):  # As long as watchfiles waits for more.
            seen.update(str(change.path) for change in batch)
            if len(seen) == _FILES:
                return _say((time.time(), len(seen)))
    return None


async def _plain(folder):
    """It may lose events, and is then timed on those that it gets."""
    seen, last = set(), None
    asyncio.get_running_loop().call_later(0.5, _say, "armed")
    async for batch in watchfiles.awatch(f"{folder}/in", rust_timeout=3000, yield_on_timeout=True):
        if batch:
            seen.update(path for _, path in batch)
            last = time.time()
        if len(seen) == _FILES or (seen and not batch):
            return _say((last, len(seen)))
    return None


def _inotify_instances():
    count = 0
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            count += "inotify" in os.readlink(f"/proc/self/fd/{fd}")
    return count


async def _many(folder):
    threads = instances = 0
    async with contextlib.AsyncExitStack() as stack:
        for number in range(_WATCHES):
            await stack.enter_async_context(filecue.watch(f"{folder}/{number}/*", state=f"{folder}/state.db"))
            threads, instances = max(threads, psutil.Process().num_threads()), max(instances, _inotify_instances())
        _say((threads, instances))
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run({"single": _single, "batches": _batches, "plain": _plain, "many": _many}[sys.argv[1]](sys.argv[2]))
