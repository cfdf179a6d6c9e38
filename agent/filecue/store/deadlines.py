"""For `expect`: when files became ready, and what became of each deadline."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from os import fsdecode, fsencode
from typing import Any

from filecue.model.deadlines import ReadyFile, Verdict
from filecue.store import marks
from filecue.store.database import Db

_MOST_VERDICTS = 10_000  # Of one monitor.
_PENDING = "verdicts INDEXED BY verdicts_pending WHERE monitor = ? AND done_by IS NOT NULL AND is_overdue IS NULL"


def add_arrivals(db: Db, monitor: str, files: Iterable[ReadyFile]) -> None:
    rows = [(monitor, f.ready, fsencode("/".join(f.names)), fsencode(f.path), f.size, f.run, f.late_for) for f in files]
    db.executemany("INSERT INTO arrivals VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def arrivals(db: Db, verdict: Verdict) -> Iterator[ReadyFile]:
    """Those that came in its span, whatever their names, and then its late ones. The oldest is first."""
    monitor, deadline = verdict.monitor, verdict.deadline
    query = """SELECT ready, name, path, size, run, late_for FROM arrivals
        WHERE monitor = ? AND ready > ? AND ready <= ? AND late_for IS ? ORDER BY ready"""
    for wanted in ((verdict.since, deadline, None), (deadline, math.inf, deadline)):
        for ready, names, path, *rest in db.execute(query, (monitor, *wanted)):
            yield ReadyFile(ready, fsdecode(names).split("/"), fsdecode(path), *rest)


def last_arrivals(db: Db, monitors: Iterable[str]) -> dict[str, float]:
    query = "SELECT value, (SELECT max(ready) FROM arrivals WHERE monitor = value) FROM json_each(?)"
    return {name: last for name, last in db.execute(query, (json.dumps([*monitors]),)) if last is not None}


def add(db: Db, verdicts: Iterable[Verdict]) -> None:
    """One that is there already stays as it is."""
    db.executemany(f"INSERT OR IGNORE INTO verdicts VALUES (?{', ?' * 11})", map(_row, verdicts))


def save(db: Db, verdicts: Iterable[Verdict]) -> None:
    db.executemany(f"REPLACE INTO verdicts VALUES (?{', ?' * 11})", map(_row, verdicts))


def between(db: Db, monitor: str, after: float, upto: float, limit: int) -> list[Verdict]:
    rest = "verdicts WHERE monitor = ? AND deadline > ? AND deadline <= ? ORDER BY deadline LIMIT ?"
    return _select(db, rest, monitor, after, upto, limit)


def latest(db: Db, monitor: str, count: int) -> list[Verdict]:
    """The newest is first."""
    return _select(db, "verdicts WHERE monitor = ? ORDER BY deadline DESC LIMIT ?", monitor, count)


def latest_met(db: Db, monitor: str, upto: float, count: int) -> list[Verdict]:
    """Those whose files have all come. The newest is first."""
    rest = "verdicts WHERE monitor = ? AND deadline <= ? AND files = wanted ORDER BY deadline DESC LIMIT ?"
    return _select(db, rest, monitor, upto, count)


def latest_to_be_done(db: Db, monitor: str, now: float) -> list[Verdict]:
    """The newest whose `done_by` has passed, if there is one."""
    return _select(db, "verdicts WHERE monitor = ? AND done_by <= ? ORDER BY deadline DESC LIMIT 1", monitor, now)


def pending(db: Db, monitor: str, upto: float) -> list[Verdict]:
    """Those whose `done_by` comes by then, and has yet to be judged."""
    return _select(db, f"{_PENDING} AND done_by <= ? ORDER BY done_by, deadline", monitor, upto)


def next_done_by(db: Db, monitor: str) -> float:
    return db.execute(f"SELECT min(done_by) FROM {_PENDING}", (monitor,)).fetchone()[0] or math.inf


def forget(db: Db, monitors: Collection[str]) -> None:
    marks.DEADLINES.forget(db, monitors)
    for table in ("arrivals", "verdicts"):
        db.executemany(f"DELETE FROM {table} WHERE monitor = ?", [(monitor,) for monitor in monitors])


def prune(db: Db, arrivals_before: float, verdicts_before: float) -> None:
    """A monitor's latest verdict stays, and so do the arrivals that may count for it or a later one."""
    nth_latest = "FROM verdicts WHERE monitor = :name ORDER BY deadline DESC LIMIT 1"
    too_many = f"ifnull((SELECT deadline {nth_latest} OFFSET {_MOST_VERDICTS - 1}), 0)"
    for rows, before in (
        (f"arrivals WHERE monitor = :name AND ready < min(:old, (SELECT since {nth_latest}))", arrivals_before),
        (
            f"verdicts WHERE monitor = :name AND deadline < min(max(:old, {too_many}), (SELECT deadline {nth_latest}))",
            verdicts_before,
        ),
    ):
        monitors = db.execute("SELECT monitor FROM deadlines").fetchall()
        db.executemany(f"DELETE FROM {rows}", [{"name": name, "old": before} for (name,) in monitors])


def _row(verdict: Verdict) -> tuple[Any, ...]:
    return verdict.replace(expected=fsencode(verdict.expected), path=verdict.path and fsencode(verdict.path)).as_tuple()


def _select(db: Db, rest: str, *parameters: object) -> list[Verdict]:
    found = (Verdict(*row) for row in db.execute(f"SELECT * FROM {rest}", parameters))
    return [one.replace(expected=fsdecode(one.expected), path=one.path and fsdecode(one.path)) for one in found]
