"""Start-up, and scans of a big tree."""

import importlib.util
import json
import shutil
import subprocess
import sys
import time

from harness import FILECUE, FIND, Figure, Memory, fresh, medians, memory_of, seconds, tree, watchman


def _wait(root, state, *options):
    return [FILECUE, "wait", f"{root}/**/*", "--timeout", "0", "--state", state / "state.db", *options]


def start_up(work):
    wait = _wait(fresh(work / "empty"), fresh(work / "state"))
    floor = [sys.executable, "-c", "import anyio, watchfiles, aiosqlite, msgspec"]
    ours, theirs = medians(21, lambda: seconds(wait, expect=1), lambda: seconds(floor))
    yield Figure("Start-up on an empty folder", ours * 1000, "ms", "importing four libraries", theirs * 1000, 2)


def _first_and_again(work, root, rounds, *others):
    return medians(
        rounds,
        lambda: seconds(["find", root, *FIND]),
        lambda: seconds(_wait(root, fresh(work / "state")), expect=1),
        lambda: seconds(_wait(root, work / "state"), expect=1),
        *others,
    )


def _memory(work, root):
    """Of a first run and a rerun: the largest process, and all processes together."""
    memories = memory_of(_wait(root, fresh(work / "state"))), memory_of(_wait(root, work / "state"))
    return max(one.largest for one in memories), max(one.together for one in memories)


def million(work):
    root = tree(work, 5000, 200)
    seconds(["find", root, *FIND])  # Warms the cache.
    names_only = _wait(root, fresh(work / "names"), "--event", "create", "--event", "delete")
    seconds(names_only, expect=1)
    fd = shutil.which("fdfind") or shutil.which("fd")
    find, first, again, by_name, by_fd = _first_and_again(
        work,
        root,
        5,
        lambda: seconds(names_only, expect=1),
        lambda: seconds([fd, "--unrestricted", "--type", "f", "--changed-within", "1s", ".", root]) if fd else 0,
    )
    yield Figure("Unchanged rerun, 1,000,000 files, no `modify`", by_name, "s", "find", find, 0.2)
    yield Figure("Unchanged rerun, 1,000,000 files", again, "s", "find", find, 0.7)
    yield Figure("Unchanged rerun, 1,000,000 files", again, "s", "fd", by_fd or None)
    yield Figure("First run, 1,000,000 files", first, "s", "find", find, 2.2)
    crawl, crawl_memory = _watchman_crawl(work, root) if shutil.which("watchman") else (None, None)
    yield Figure("First run, 1,000,000 files", first, "s", "Watchman's crawl", crawl)
    snapshot = [sys.executable, "-c", "import sys, watchdog.utils.dirsnapshot as d; d.DirectorySnapshot(sys.argv[1])"]
    has_watchdog = importlib.util.find_spec("watchdog")
    yield Figure("First run, 1,000,000 files", first, "s", "watchdog", has_watchdog and seconds([*snapshot, root]))
    largest, together = _memory(work, root)
    yield Figure("Those runs: largest process", largest, "MB", limit=60)
    yield Figure("Those runs: all processes, PSS", together, "MB", limit=100)
    yield Figure("Those runs: all processes, PSS", together, "MB", "Watchman", crawl_memory)
    _check_that_one_write_is_found(work, root)
    _, small_first, small_again = _first_and_again(work, tree(work, 500, 200), 3)
    yield Figure("Ten times the files: first run", first, "s", "a tenth", small_first, 12)
    yield Figure("Ten times the files: rerun", again, "s", "a tenth", small_again, 12)


def many_folders(work):
    root = tree(work, 100_000, 1)
    seconds(["find", root, *FIND])  # Warms the cache.
    find, first, again = _first_and_again(work, root, 3)
    yield Figure("Unchanged rerun, 100,000 one-file folders", again, "s", "find", find, 5)
    yield Figure("First run, 100,000 one-file folders", first, "s", "find", find, 12)
    yield Figure("Those runs: all processes, PSS", _memory(work, root)[1], "MB", limit=180)


def _check_that_one_write_is_found(work, root):
    target = root / "d25" / "d2500" / "file000100.csv"
    with target.open("r+b") as file:  # In place: nothing about its folder changes.
        file.write(b"x")
    found = subprocess.run([*_wait(root, work / "state"), "--json", "--batch"], capture_output=True)
    if [change["path"] for change in json.loads(found.stdout)["changes"]] != [str(target)]:
        raise RuntimeError(f"the rerun missed a write: {found.stdout}")


def _watchman_crawl(work, root):
    with watchman(fresh(work / "watchman")) as (server, client):
        began = time.perf_counter()
        seconds([*client, "watch", root])
        query = json.dumps(["query", str(root), {"expression": "false", "sync_timeout": 600_000}])
        seconds([*client, "-j"], input=query.encode())
        took, memory = time.perf_counter() - began, Memory(server.pid)
        memory.sample()
        return took, memory.together


_HOST_APP = """
import asyncio, sys, time

async def main():
    worst = 0
    async def tick():
        nonlocal worst
        while True:
            began = time.perf_counter()
            await asyncio.sleep(0.001)
            worst = max(worst, time.perf_counter() - began - 0.001)
    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0.01)
    await enter()
    await asyncio.sleep(0.01)
    print(worst)

asyncio.run(main())
"""
_WITH_FILECUE = """
import filecue
async def enter():
    async with filecue.watch(sys.argv[1] + "/**/*", state=sys.argv[2]):
        await asyncio.sleep(1)
"""
_WITH_WATCHFILES = """
import watchfiles
async def enter():
    async for _ in watchfiles.awatch(sys.argv[1], rust_timeout=100, yield_on_timeout=True):
        break
"""


def loop_stall(work):
    root = tree(work, 5000, 200)

    def worst(entering):
        argv = [sys.executable, "-c", entering + _HOST_APP, root, fresh(work / "state") / "state.db"]
        return float(subprocess.check_output(argv)) * 1000

    ours = max(worst(_WITH_FILECUE) for _ in range(3))
    title = "Longest stall of a host's loop while `watch` enters"
    yield Figure(title, ours, "ms", limit=100)
    yield Figure(title, ours, "ms", "plain watchfiles", worst(_WITH_WATCHFILES))
