"""From a closed file to its started job. Every tool starts the same script, which writes a byte to a FIFO."""

import contextlib
import json
import os
import random
import select
import shutil
import statistics
import subprocess
import sys
import time

from harness import QUIET, Agent, Figure, fresh, seconds, tree, watchman

_FILES = 60
_PEERS = {
    "inotifywait": 'inotifywait -qm -e close_write --format . "$1" | while read -r _; do "$2"; done',
    "watchfiles": """
import sys, subprocess, watchfiles
for _ in watchfiles.watch(sys.argv[1]): subprocess.run(sys.argv[2])
""",
    "watchdog": """
import sys, subprocess, watchdog.events, watchdog.observers
class Handler(watchdog.events.FileSystemEventHandler):
    def on_closed(self, event): subprocess.run(sys.argv[2])
observer = watchdog.observers.Observer()
observer.schedule(Handler(), sys.argv[1])
observer.start()
observer.join()
""",
}


def _median_ms(folder, fifo):
    delays, pauses, made = [], random.Random(1), []
    time.sleep(1.5)
    for _ in range(_FILES):
        time.sleep(pauses.uniform(0.1, 0.2))
        with contextlib.suppress(BlockingIOError):
            os.read(fifo, 1000)
        made.append(folder / f"new-{time.time_ns()}.csv")
        made[-1].write_bytes(b"x")
        closed = time.perf_counter()
        if not select.select([fifo], [], [], 30)[0]:
            raise RuntimeError("a job never started")
        delays.append(time.perf_counter() - closed)
    for path in made:
        path.unlink()
    return statistics.median(delays) * 1000


def _of_filecue(work, folder, job, fifo):
    with Agent(fresh(work / "agent"), f'[monitors.m]\npath = "{folder}/*"\nsettle = 0\nrun = ["{job}"]'):
        return _median_ms(folder, fifo)


def _of_watchman(work, folder, job, fifo):
    if not shutil.which("watchman"):
        return None
    with watchman(fresh(work / "watchman")) as (_, client):
        seconds([*client, "watch", folder])
        trigger = {"name": "job", "expression": ["match", "new-*"], "command": [str(job)]}
        seconds([*client, "-j"], input=json.dumps(["trigger", str(folder), trigger]).encode())
        time.sleep(3)
        return _median_ms(folder, fifo)


def _of_peer(name, folder, job, fifo):
    if name == "inotifywait" and not shutil.which(name):
        return None
    argv = ["sh", "-c", _PEERS[name], "sh"] if name == "inotifywait" else [sys.executable, "-c", _PEERS[name]]
    peer = subprocess.Popen([*argv, folder, job], start_new_session=True, **QUIET)
    time.sleep(1)
    if peer.poll() is not None:
        return None
    try:
        return _median_ms(folder, fifo)
    finally:
        os.killpg(peer.pid, 15)
        peer.wait()


def latency(work):
    scratch = fresh(work / "latency")
    os.mkfifo(scratch / "started")
    fifo = os.open(scratch / "started", os.O_RDWR | os.O_NONBLOCK)
    job = scratch / "job"
    job.write_text(f"#!/bin/sh\nprintf x > {scratch}/started\n")
    job.chmod(0o755)
    small, title = fresh(scratch / "in"), "Closed file to started job, median"
    ours = _of_filecue(work, small, job, fifo)
    yield Figure(title, ours, "ms", "Watchman", _of_watchman(work, small, job, fifo), 1)
    for name in _PEERS:
        yield Figure(title, ours, "ms", name, _of_peer(name, small, job, fifo))
    flat = tree(work, 1, 200_000)
    ours, theirs = _of_filecue(work, flat, job, fifo), _of_watchman(work, flat, job, fifo)
    yield Figure("The same among 200,000 files in one folder", ours, "ms", "Watchman", theirs, 1)
