"""Python functions as jobs."""

import os
import time

from harness import Agent, Figure, fill, fresh, medians, until

_CONFIG = '[agent]\nconcurrency = 4\n[monitors.m]\npath = "in/*"\nsettle = 0\n'
_FILES = 2000


def _rate(work, action):
    """Jobs a second, from the first file's creation to the last job's end. It includes the first call's slow start."""
    folder = fresh(work / "calls")
    (folder / "in").mkdir()
    (folder / "tasks.py").write_text("def nothing(job):\n    pass\n")
    os.utime(folder / "tasks.py", (0, time.time() - 60))  # A module that has just been edited is compiled each time.
    with Agent(folder, _CONFIG + action, wrapper=["env", "-u", "PYTHONDONTWRITEBYTECODE"]) as agent:
        began = time.time()
        fill(folder / "in", _FILES)
        until(lambda: agent.query("SELECT count(finished) FROM runs") >= _FILES, pause=0.5)
        if agent.query("SELECT count(*) FROM runs WHERE status = 'succeeded'") != _FILES:
            raise RuntimeError("not every file had exactly one run that succeeded")
        return _FILES / (agent.query("SELECT max(finished) FROM runs") - began)


def calls(work):
    ours, shell = medians(3, lambda: _rate(work, 'call = "tasks:nothing"'), lambda: _rate(work, 'shell = "true"'))
    yield Figure("A burst, a Python call each", ours, "jobs/s", "a shell job", shell, 0.25, higher_is_better=True)
