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


def _slower_command(folder, path):
    """Seconds for `status` or for `explain`, whichever takes longer."""
    where = {"cwd": folder, "env": {"FILECUE_STATE": str(folder / "state.db")}}
    commands = ([FILECUE, "status"], [FILECUE, "explain", path])
    return max(medians(3, *(lambda argv=argv: seconds(argv, **where) for argv in commands)))


def operating(work):
    small = _slower_command(_site(work / "operating", [], 1), "in/a.csv")
    root = tree(work, 5000, 200)
    large = _slower_command(_site(work / "operating", [f"{root}/**"], 100_000), f"{root}/d25/d2500/file000100.csv")
    yield Figure("status or explain: 1,000,000 files, 100,000 runs", large, "s", "one file", small, 2)
    folders = [work / "operating-folders" / f"d{number}" for number in range(9999)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    many = _slower_command(_site(work / "operating", [f"{folder}/*.csv" for folder in folders], 1), "in/a.csv")
    yield Figure("status or explain: 10,000 monitors", many, "s", limit=3)
