"""The example of a web service with two workers."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import sys

import psutil

from harness import PROJECT, free_port, until


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


def test_a_killed_worker_is_stood_in_for_and_nothing_is_lost(site):
    shutil.copy(PROJECT / "examples/ingester/app.py", site.root)
    site.state, port = site / "var/state.db", free_port()
    server = site.spawn(sys.executable, "-m", "uvicorn", "app:app", "--host=127.0.0.1", f"--port={port}", "--workers=2")
    server.logged("Application startup complete", times=2)
    workers = {}

    def loading():
        answer = get(port, "/worker")
        workers[answer["pid"]] = answer["loads_files"]
        return [pid for pid, loads_files in workers.items() if loads_files]

    def drop(numbers):
        for number in numbers:
            site.write(f"inbox/{number:02}.csv", f"account,amount\n1001,{number}\n1002,1\n")

    until(lambda: loading() and len(workers) == 2, pause=0.005)
    (active,) = loading()
    assert active in [child.pid for child in psutil.Process(server.pid).children()]
    drop(range(40))
    until(lambda: site.files("done"), pause=0.001)
    os.kill(active, signal.SIGKILL)
    drop(range(40, 50))
    until(lambda: len(site.files("done")) == 50)
    assert get(port, "/payments") == {"count": 100, "total": sum(range(50)) + 50}
    site.wait_for_ends(50)
    assert [run["params"] for run in site.json("history", "--state", site.state)] == [{"rows": "2"}] * 50
    server.stop()
