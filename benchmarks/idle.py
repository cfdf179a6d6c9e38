"""What an agent costs while nothing happens."""

import mmap
import os
import time

from harness import FIND, Agent, Figure, fill, fresh, seconds, tree, until

_RUNS = "SELECT count(*) FROM runs"
# In a user namespace of its own, the agent gets Linux's default limits whatever the machine's are.
_DEFAULT_LIMITS = 'echo 128 > /proc/sys/user/max_inotify_instances && ulimit -n 1024 && exec "$@"'


def _write_unannounced(path):
    """A write through a mapping raises no event, so only a full sweep can find it."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
        mapped[0] = (mapped[0] + 1) % 256


def idle_million(work):
    root = tree(work, 5000, 200)
    # Outside the tree, so that not even closing the file is announced.
    link = fresh(work / "links") / "link"
    target = root / "d10" / "d1000" / "file000000.csv"
    target.write_bytes(b"x")
    os.link(target, link)
    time.sleep(1.5)
    seconds(["find", root, *FIND])  # Warms the cache.
    with Agent(fresh(work / "agent"), f'[monitors.m]\npath = "{root}/**/*"\nrun = ["true"]') as agent:
        time.sleep(2)
        began, cpu = time.monotonic(), agent.cpu_seconds()
        for sweeps in (1, 2):
            _write_unannounced(link)
            until(lambda done=sweeps: agent.memory.sample() or agent.query(_RUNS) >= done, 3600, pause=1)
            time.sleep(10)  # The rest of that sweep.
        share = (agent.cpu_seconds() - cpu) / (took := time.monotonic() - began) * 100
    link.unlink()
    yield Figure("An agent on that tree: largest process", agent.memory.largest, "MB", limit=60)
    yield Figure("An agent on that tree: all processes, PSS", agent.memory.together, "MB", limit=100)
    yield Figure("That agent, idle across two full sweeps", share, "% of a core", limit=2)
    yield Figure("The time that those two sweeps spanned", took, "s")


def monitors(work, count=1000):
    folder = fresh(work / "monitors")
    for number in range(count):
        fill(folder / f"in{number}", 10)
    time.sleep(1.5)
    config = "".join(f'[monitors.m{n}]\npath = "in{n}/*.csv"\nrun = ["true"]\n' for n in range(count))
    with Agent(folder, config, ("unshare", "-Ur", "sh", "-c", _DEFAULT_LIMITS, "sh")) as agent:
        time.sleep(10)
        began, cpu = time.monotonic(), agent.cpu_seconds()
        time.sleep(64)
        share = (agent.cpu_seconds() - cpu) / (time.monotonic() - began) * 100
        if agent.query("SELECT count(*) FROM reports WHERE report ->> 'mode' = 'events'") != count:
            raise RuntimeError("some monitors fell back to polling")
        for number in range(count):
            (folder / f"in{number}" / "new.csv").touch()
        until(lambda: agent.query(_RUNS + " WHERE status = 'succeeded'") == count, pause=0.5)
        agent.memory.sample()
    is_target = count == 1000
    yield Figure(f"{count:,} monitors: memory", agent.memory.largest, "MB", limit=80 if is_target else None)
    yield Figure(f"{count:,} monitors: idle", share, "% of a core", limit=3 if is_target else None)
