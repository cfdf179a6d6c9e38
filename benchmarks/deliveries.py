"""Sets that wait, a very large folder, and what an order or a guard against duplicates costs."""

import json
import os
import shutil
import time

from harness import FILECUE, FIND, Agent, Figure, fill, fresh, medians, seconds, until

_WAITING, _LARGE, _SETTLE = 10_000, 100_000, 1.0
_MEMBERS = "set = { members = ['file{n}.csv', 'head{n}.csv', 'tail{n}.csv'] }"


def _monitor(path, keys):
    return f"[monitors.m]\npath = '{path}'\nrun = ['true']\n{keys}\n"


def incomplete_sets(work):
    """Both agents idle at the same time, each on its own files."""
    sets, gated = fresh(work / "sets"), fresh(work / "gated")
    fill(sets / "in", _WAITING), fill(gated / "in", _WAITING)
    with (
        Agent(sets, _monitor("in/*.csv", _MEMBERS)) as of_sets,
        Agent(gated, _monitor("in/*.csv", "marker = '{name}.done'")) as of_files,
    ):
        agents = of_sets, of_files
        until(
            lambda: all(json.loads(one.query("SELECT report FROM reports"))["held_count"] == _WAITING for one in agents)
        )
        time.sleep(10)
        began, before = time.monotonic(), [one.cpu_seconds() for one in agents]
        time.sleep(80)  # Ten sweeps.
        idle = [
            (one.cpu_seconds() - cpu) / (time.monotonic() - began) * 100
            for one, cpu in zip(agents, before, strict=True)
        ]
        for one in agents:
            one.memory.sample()
    yield Figure("10,000 incomplete sets: idle", idle[0], "% of a core", "as many held files", idle[1], 1)
    yield Figure("Those sets: memory", of_sets.memory.largest, "MB", "as many held files", of_files.memory.largest)


def large_folder(work):
    """The time beyond `settle`, from its landing by a rename."""
    for layout, folders in (("in one folder", 1), ("in 500 subfolders", 500)):
        kept = work / f"large-{folders}"
        if not kept.exists():
            for number in range(folders):
                fill(fresh(kept.with_suffix(".part") / f"d{number}"), _LARGE // folders)
            kept.with_suffix(".part").rename(kept)
        os.sync()
        queued, printed, found = medians(
            5,
            lambda kept=kept: _until_its_run(work, kept),
            lambda kept=kept: _until_wait_ends(work, kept),
            lambda kept=kept: seconds(["find", kept, *FIND]),
        )
        yield Figure(f"100,000 files {layout}: ready, beyond `settle`", queued, "s", "find", found, 3)
        yield Figure("The same in a `wait` that starts then", printed, "s", "find", found, 3)


def _until_its_run(work, folder):
    (site := fresh(work / "agent")).joinpath("in").mkdir()
    with Agent(site, _monitor("in/*", f"unit = 'folder'\nsettle = {_SETTLE}")) as agent:
        landed = time.time()
        folder.rename(site / "in/run")
        try:
            return until(lambda: agent.query("SELECT max(created) FROM runs"), pause=0.25) - landed - _SETTLE
        finally:
            (site / "in/run").rename(folder)


def _until_wait_ends(work, folder):
    site = fresh(work / "agent")
    folder.rename(site / "run")
    try:
        flags = [
            "--unit",
            "folder",
            "--settle",
            str(_SETTLE),
            "--existing",
            "--state",
            fresh(work / "state") / "state.db",
        ]
        return seconds([FILECUE, "wait", site / "*", *flags]) - _SETTLE
    finally:
        (site / "run").rename(folder)


def guarded_runs(work, count=2000):
    """A backlog of files with different contents, one command at a time."""
    site = work / "agent"

    def rate(keys):
        (fresh(site) / "in").mkdir()
        for number in range(count):
            (site / f"in/{number}.csv").write_text(str(number))
        (site / "agent.toml").write_text(_monitor("in/*.csv", f"settle = 0\nexisting = true\n{keys}"))
        took = seconds([FILECUE, "run", "--once"], cwd=site, env=os.environ | {"FILECUE_STATE": str(site / "state.db")})
        return count / took

    plain = "concurrency = 1\non_interrupt = 'fail'"  # So that each start is synced, as it is with an order.
    kinds = {"`sequence`": r"sequence = '(\d+)'", '`duplicates = "content"`': f"duplicates = 'content'\n{plain}"}
    alone, *rates = medians(3, *(lambda keys=keys: rate(keys) for keys in (plain, *kinds.values())))
    shutil.rmtree(site)
    for kind, its in zip(kinds, rates, strict=True):
        yield Figure(f"{count:,} files with {kind}", its, "/s", "one at a time without", alone, higher_is_better=True)
