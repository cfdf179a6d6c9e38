"""Very many changes that wait: for their turn, for a marker, or to be hashed."""

import hashlib
import json
import os
import resource
import statistics
import subprocess
import time

from harness import FILECUE, Agent, Figure, fill, fresh, medians, seconds, tree, until

_COUNT = 100_000


def _wait(pattern, state, *flags):
    return [FILECUE, "wait", pattern, "--timeout", "0", "--settle", "0", "--state", state / "state.db", *flags]


def _reported(argv):
    return len(json.loads(subprocess.check_output([*argv, "--json"]))["changes"])


def backlog(work):
    root, state = tree(work, 1, _COUNT), work / "state"
    inbox = work / "backlog"

    def on_the_backlog(*flags, measure=seconds):
        """The files land after the first run, all at once, in a folder that was empty then."""
        inbox.unlink(missing_ok=True)
        inbox.symlink_to(fresh(work / "empty"))
        seconds(_wait(f"{inbox}/*", fresh(state)), expect=1)
        inbox.unlink()
        inbox.symlink_to(root)
        return measure(_wait(f"{inbox}/*", state, *flags))

    if on_the_backlog("--batch", measure=_reported) != _COUNT:
        raise RuntimeError("the batch lacks some files")
    first, one, batch = medians(
        5,
        lambda: seconds(_wait(f"{root}/*", fresh(state)), expect=1),
        on_the_backlog,
        lambda: on_the_backlog("--batch"),
    )
    yield Figure("`wait` on a backlog of 100,000: one file", one, "s", "a first run over them", first, 1.5)
    yield Figure("The same with `--batch`", batch, "s", "a first run over them", first, 3)


_GATED = """
[monitors.free]
path = "free/*.csv"
settle = 0
run = ["{job}"]
[monitors.gated]
path = "{folder}/*.csv"
marker = "{{name}}.done"
settle = 0
run = ["{job}"]
"""


def held(work):
    folder, site = tree(work, 1, _COUNT), fresh(work / "agent")
    (site / "free").mkdir()
    os.mkfifo(site / "started")
    started = os.open(site / "started", os.O_RDWR)
    (job := site / "job").write_text(f"#!/bin/sh\nprintf x > {site}/started\n")
    job.chmod(0o755)

    def delay(path):
        time.sleep(0.31)
        path.touch()
        began = time.perf_counter()
        os.read(started, 1)
        return (time.perf_counter() - began) * 1000

    markers = [folder / f"file{number:06}.csv.done" for number in range(0, _COUNT, _COUNT // 40)]
    try:
        with Agent(site, _GATED.format(job=job, folder=folder)) as agent:
            report = "SELECT report FROM reports WHERE source = 'gated'"
            until(lambda: agent.memory.sample() or json.loads(agent.query(report))["held_count"] == _COUNT, pause=0.5)
            time.sleep(10)
            began, cpu = time.monotonic(), agent.cpu_seconds()
            time.sleep(90)  # Long enough for a full sweep.
            idle = (agent.cpu_seconds() - cpu) / (time.monotonic() - began) * 100
            delays = [(delay(marker), delay(site / "free" / marker.stem)) for marker in markers]
            agent.memory.sample()
    finally:
        for marker in markers:
            marker.unlink(missing_ok=True)
    gated, free = map(statistics.median, zip(*delays, strict=True))
    yield Figure("A marker among 100,000 held files, to its job", gated, "ms", "a free file", free, 2)
    yield Figure("Those held files: idle", idle, "% of a core", limit=5)
    yield Figure("Those held files: memory", agent.memory.largest, "MB", limit=120)


def _cpu_seconds(argv, **options):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds(argv, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def hashes(work, count=10_000):
    folder, state = fresh(work / "hashed"), work / "state"
    fill(folder, count)
    for path in list(folder.iterdir()):
        path.write_bytes(data := os.urandom(4096))
        path.with_suffix(".csv.sha256").write_text(f"{hashlib.sha256(data).hexdigest()}  {path.name}\n")
    names, sums = (sorted(path.name for path in folder.glob(pattern)) for pattern in ("*.csv", "*.sha256"))

    def wait(*flags):
        return _wait(f"{folder}/*.csv", fresh(state), "--batch", "--existing", *flags)

    gate, by_content = ("--checksum", "{name}.sha256"), ("--compare", "content")
    if _reported(wait(*gate)) != count or _reported(wait(*by_content)) != count:
        raise RuntimeError("some files were held")
    gated, checked, compared, summed = medians(
        5,
        lambda: _cpu_seconds(wait(*gate)),
        lambda: _cpu_seconds(["sha256sum", "-c", *sums], cwd=folder),
        lambda: _cpu_seconds(wait(*by_content)),
        lambda: _cpu_seconds(["sha256sum", *names], cwd=folder),
    )
    yield Figure("A checksum gate on 10,000 files of 4 KB: CPU", gated, "s", "sha256sum -c", checked, 6)
    yield Figure('`compare = "content"` on those files: CPU', compared, "s", "sha256sum", summed)
