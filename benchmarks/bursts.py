"""Many files at once, and a long history."""

import contextlib
import sqlite3
import time

from harness import FILECUE, Agent, Figure, fill, fresh, medians, seconds, until

_EACH = '[agent]\nconcurrency = 4\n[monitors.m]\npath = "in/*"\nsettle = 0\nrun = ["true", "{path}"]\n'
_IN_BATCHES = """
[monitors.m]
path = "in/*"
batch = { max_files = 500, max_wait = "1s" }
run = ["sh", "-c", 'printf "%s\\n" "$@" > "out/$FILECUE_RUN_ID"', "sh", "{paths}"]
"""
_FINISHED = "SELECT count(*) FROM runs WHERE finished IS NOT NULL"


def _job_each(folder, count, before=0):
    """Seconds from the first file's creation to the last job's end."""
    with Agent(folder, _EACH) as agent:
        began = time.time()
        fill(folder / "in", count)
        until(lambda: agent.query(_FINISHED) >= before + count, pause=0.5)
        if agent.query("SELECT count(*) FROM runs WHERE status = 'succeeded'") != before + count:
            raise RuntimeError("not every file had exactly one run that succeeded")
        return agent.query("SELECT max(finished) FROM runs") - began


def _site(work):
    folder = fresh(work / "burst")
    (folder / "in").mkdir()
    (folder / "out").mkdir()
    return folder


def burst(work):
    names = "\n".join(f"file{number:06}.csv" for number in range(10_000)).encode()
    ours, xargs, tenth = medians(
        5,
        lambda: _job_each(_site(work), 10_000),
        lambda: seconds(["xargs", "-P4", "-n1", "true"], input=names),
        lambda: _job_each(_site(work), 1000),
    )
    title = "A burst of 10,000 files, a job each"
    yield Figure(title, 10_000 / ours, "jobs/s", "xargs -P4", 10_000 / xargs, 0.6, higher_is_better=True)
    yield Figure("Ten times the burst, a job each", ours, "s", "a tenth", tenth, 12)


def _in_batches(work, count):
    folder = _site(work)
    with Agent(folder, _IN_BATCHES) as agent:
        began = time.time()
        fill(folder / "in", count)
        done = "SELECT count(*) FROM run_files JOIN runs ON seq = run WHERE status = 'succeeded'"
        until(lambda: agent.memory.sample() or agent.query(done) >= count, pause=0.3)
        handled = [line for out in (folder / "out").iterdir() for line in out.read_text().splitlines()]
        if len(handled) != len(set(handled)):
            raise RuntimeError("a file was handled twice")
        return agent.query("SELECT max(finished) FROM runs") - began, count - len(handled), agent.memory.largest


def batches(work):
    took, lost, memory = _in_batches(work, 100_000)
    yield Figure("A burst of 100,000 files in batches: lost", lost, "files", limit=0)
    yield Figure("A burst of 100,000 files in batches: memory", memory, "MB", limit=150)
    yield Figure("Ten times the burst, in batches", took, "s", "a tenth", _in_batches(work, 10_000)[0], 12)


def _with_history(work, count):
    """A state in which the runs of 1,000 real files have been copied until there are `count`."""
    folder = _site(work)
    _job_each(folder, 1000)
    (folder / "in").rename(folder / "old")
    (folder / "in").mkdir()
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as db, db:
        for table, key in (("runs", "seq"), ("run_files", "run"), ("attempts", "run")):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            copies = {key: f"{key} + :shift", "id": "lower(hex(randomblob(8)))", "path": "CAST(path || :shift AS BLOB)"}
            copied = ", ".join(copies.get(column, column) for column in columns)
            copy = f"INSERT INTO {table} SELECT {copied} FROM {table} WHERE {key} <= 1000"
            db.executemany(copy, [{"shift": shift} for shift in range(1000, count, 1000)])
    env = {"cwd": folder, "env": {"FILECUE_STATE": str(folder / "state.db")}}
    listing = seconds([FILECUE, "history", "--json"], **env)
    return listing, _job_each(folder, 1000, before=count)


def history(work):
    (listing, burst_after), (short_listing, short_burst) = _with_history(work, 100_000), _with_history(work, 10_000)
    yield Figure("Ten times the history: listing all 100,000 runs", listing, "s", "a tenth", short_listing, 12)
    yield Figure("Ten times the history: 1,000 more jobs", burst_after, "s", "a tenth", short_burst, 12)
