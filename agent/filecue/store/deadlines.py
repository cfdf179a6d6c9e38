"""For `expect`: when files became ready, and up to when each monitor's deadlines have been judged."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from os import fsdecode, fsencode

from filecue.store.database import Db


def schedules(db: Db) -> dict[str, str]:
    return dict(db.execute("SELECT monitor, schedule FROM deadlines"))


def begin(db: Db, schedules: Mapping[str, str], now: float) -> None:
    db.executemany("REPLACE INTO deadlines VALUES (?, ?, ?)", [(*item, now) for item in schedules.items()])


def judged(db: Db, monitors: Iterable[str]) -> dict[str, float]:
    query = "SELECT monitor, judged FROM deadlines WHERE monitor IN (SELECT value FROM json_each(?))"
    return dict(db.execute(query, (json.dumps(list(monitors)),)))


def advance(db: Db, monitors: Iterable[str], upto: float) -> None:
    """Never back, however the clock is set."""
    query = "UPDATE deadlines SET judged = max(judged, ?) WHERE monitor IN (SELECT value FROM json_each(?))"
    db.execute(query, (upto, json.dumps(list(monitors))))


def add_arrivals(db: Db, monitor: str, ready: float, names: Iterable[str]) -> None:
    db.executemany("INSERT INTO arrivals VALUES (?, ?, ?)", [(monitor, ready, fsencode(name)) for name in names])


def arrivals(db: Db, monitor: str, after: float, upto: float) -> Iterator[str]:
    query = "SELECT name FROM arrivals WHERE monitor = ? AND ready > ? AND ready <= ?"
    return (fsdecode(name) for (name,) in db.execute(query, (monitor, after, upto)))


def with_arrivals(db: Db, monitors: Iterable[str]) -> set[str]:
    query = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM arrivals WHERE monitor = value)"
    return {monitor for (monitor,) in db.execute(query, (json.dumps(list(monitors)),))}


def drop_arrivals(db: Db, upto: Mapping[str, float]) -> None:
    db.executemany("DELETE FROM arrivals WHERE monitor = ? AND ready <= ?", upto.items())


def forget(db: Db, monitors: Collection[str]) -> None:
    for table in ("deadlines", "arrivals"):
        db.executemany(f"DELETE FROM {table} WHERE monitor = ?", [(monitor,) for monitor in monitors])
