"""What an agent costs while nothing happens, and what many monitors cost."""

import mmap
import os
import signal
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


def _folders(work, count):
    """Ten files in each. They are kept in `work`, without what an earlier run has added."""
    root = work / "monitored"
    for folder in (root / f"in{number}" for number in range(count)):
        if not folder.exists():
            fill(folder, 10)
        (folder / "new.csv").unlink(missing_ok=True)
    time.sleep(2.5)
    return root


def _tables(root, count, more=""):
    return "".join(f'[monitors.m{n}]\npath = "{root}/in{n}/*.csv"\nrun = ["true"]\n{more}' for n in range(count))


def _agent(work, config):
    return Agent(fresh(work / "monitors"), config, ("unshare", "-Ur", "sh", "-c", _DEFAULT_LIMITS, "sh"))


def _idle_share(agent, count, period):
    time.sleep(9)  # Past the first sweep.
    began, cpu = time.monotonic(), agent.cpu_seconds()
    time.sleep(period)
    share = (agent.cpu_seconds() - cpu) / (time.monotonic() - began) * 100
    if agent.query("SELECT count(*) FROM reports WHERE report ->> 'mode' = 'events'") != count:
        raise RuntimeError("some monitors fell back to polling")
    return share


def _memory_after_a_job_each(agent, root, count):
    for number in range(count):
        (root / f"in{number}" / "new.csv").touch()
    until(lambda: agent.query(_RUNS + " WHERE status = 'succeeded'") == count, pause=0.5)
    agent.memory.sample()
    return agent.memory.largest


def _reload(agent, config):
    """Returns the seconds that it took."""
    (agent.folder / "agent.toml").write_text(config)
    began = time.monotonic()
    agent.process.send_signal(signal.SIGHUP)
    until(lambda: b" reloaded " in (agent.folder / "agent.log").read_bytes(), pause=0.05)
    return time.monotonic() - began


def monitors(work, count=1000):
    root = _folders(work, count)
    with _agent(work, _tables(root, count)) as agent:
        share = _idle_share(agent, count, 32)
        memory = _memory_after_a_job_each(agent, root, count)
    yield Figure(f"{count:,} monitors: memory", memory, "MB", limit=80)
    yield Figure(f"{count:,} monitors: idle", share, "% of a core", limit=3)


def many_monitors(work, count=10_000):
    root, title = _folders(work, count), f"{count:,} monitors"
    began = time.monotonic()
    with _agent(work, _tables(root, count // 10)):
        a_tenth = time.monotonic() - began
    config, began = _tables(root, count), time.monotonic()
    with _agent(work, config) as agent:
        yield Figure(f"{title}: ready", time.monotonic() - began, "s", f"{count // 10:,} monitors", a_tenth, limit=12)
        yield Figure(f"{title}: idle", _idle_share(agent, count, 16), "% of a core", limit=5)
        yield Figure(f"{title}: memory", _memory_after_a_job_each(agent, root, count), "MB", limit=200)
        yield Figure(f"{title}: a reload that changes one", _reload(agent, config.replace("*.csv", "*", 1)), "s")
        began = time.monotonic()
    yield Figure(f"{title}: a stop", time.monotonic() - began, "s")


def missed_deadlines(work, count=10_000):
    """The worst case: every monitor misses the same deadline. It is set by a reload, so as to fall after the start."""
    root, chain = _folders(work, count), '[[chains.page.steps]]\nname = "page"\nrun = ["true"]\n'
    with _agent(work, _tables(root, count)) as agent:
        deadline = int(time.time()) + 12
        cron = time.strftime("%S %M %H * * *", time.gmtime(deadline))
        _reload(
            agent, _tables(root, count, f'expect = {{ by = "{cron}", timezone = "UTC", chain = "page" }}\n') + chain
        )
        time.sleep(deadline - time.time())
        until(lambda: agent.query(_RUNS) == count, 60, pause=0.05)
        late = time.time() - deadline
    yield Figure(f"{count:,} missed deadlines: the last alarm is queued after", late, "s", limit=2)
