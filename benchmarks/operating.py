"""The operating commands on a large state."""

import contextlib
import sqlite3

from harness import FILECUE, Agent, Figure, fresh, medians, seconds, tree, until

_MONITOR = '[monitors.m{0}]\npath = "{1}"\nrun = ["true", "{{path}}"]\n'


def _multiply_runs(state, count):
    """Copy the one real run until there are `count`."""
    with contextlib.closing(sqlite3.connect(state)) as db, db:
        for table, key in (("runs", "seq"), ("run_files", "run"), ("attempts", "run")):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            copies = {key: f"{key} + :shift", "id": "lower(hex(randomblob(8)))", "path": "CAST(path || :shift AS BLOB)"}
            copied = ", ".join(copies.get(column, column) for column in columns)
            copy = f"INSERT INTO {table} SELECT {copied} FROM {table} WHERE {key} = 1"
            db.executemany(copy, [{"shift": shift} for shift in range(1, count)])


def _site(folder, patterns, runs):
    """A state that an agent has left behind, with one more monitor for `in`."""
    (fresh(folder) / "in").mkdir()
    config = "".join(_MONITOR.format(number, pattern) for number, pattern in enumerate(["in/*", *patterns]))
    with Agent(folder, config) as agent:
        (folder / "in/a.csv").touch()
        until(lambda: agent.query("SELECT count(finished) FROM runs"))
    _multiply_runs(folder / "state.db", runs)
    return folder


def _timed(folder, *commands):
    where = {"cwd": folder, "env": {"FILECUE_STATE": str(folder / "state.db")}}
    return medians(3, *(lambda args=args: seconds([FILECUE, *args], **where) for args in commands))


def operating(work):
    """Each row has the slower of the two commands."""
    site, root = work / "operating", tree(work, 5000, 200)
    small = max(_timed(_site(site, [], 1), ["status"], ["explain", "in/a.csv"]))
    one_of_many = f"{root}/d25/d2500/file000100.csv"
    large = max(_timed(_site(site, [f"{root}/**"], 100_000), ["status"], ["explain", one_of_many]))
    yield Figure("status, explain: 1,000,000 files, 100,000 runs", large, "s", "one file", small, 1.5)
    folders = [work / "operating-folders" / f"d{number}" for number in range(9999)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    _site(site, [f"{folder}/*.csv" for folder in folders], 1)
    check, *both = _timed(site, ["check"], ["status"], ["explain", "in/a.csv"])
    yield Figure("status, explain: 10,000 monitors", max(both), "s", "filecue check", check, 2.5)
