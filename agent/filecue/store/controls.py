"""What operators have switched, what the agent reports, and what it has raised an alarm about."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from os import fsdecode, fsencode
from typing import NamedTuple

from filecue.model.text import one_line
from filecue.store.database import Db

_IS_IN_FORCE = "until IS NULL OR until > ?"


def version(db: Db) -> int:
    """A number that moves when another connection commits."""
    return int(db.execute("PRAGMA data_version").fetchone()[0])


def variables(db: Db) -> dict[str, str]:
    return {name: fsdecode(value) for name, value in db.execute("SELECT * FROM variables")}


def save_variables(db: Db, values: Mapping[str, str]) -> None:
    db.executemany("REPLACE INTO variables VALUES (?, ?)", [(name, fsencode(value)) for name, value in values.items()])


def paused(db: Db) -> dict[str, float | None]:
    """The monitors, inboxes and scheduled chains that are paused, each with when that ends by itself."""
    return dict(db.execute(f"SELECT source, until FROM paused WHERE {_IS_IN_FORCE}", (time.time(),)))


def pausable(db: Db) -> list[str]:
    return [name for (name,) in db.execute("SELECT source FROM reports UNION SELECT chain FROM starts")]


def pause(db: Db, names: Iterable[str], until: float | None) -> None:
    db.executemany("REPLACE INTO paused VALUES (?, ?)", [(name, until) for name in names])


def resume(db: Db, names: Iterable[str]) -> None:
    db.executemany("DELETE FROM paused WHERE source = ?", [(name,) for name in names])


class Skip(NamedTuple):
    only_critical: bool
    until: float | None


def skips(db: Db) -> dict[str, Skip]:
    """The chains that skip steps."""
    rows = db.execute(f"SELECT chain, only_critical, until FROM skips WHERE {_IS_IN_FORCE}", (time.time(),))
    return {chain: Skip(bool(only), until) for chain, only, until in rows}


def skip(db: Db, chains: Iterable[str], only_critical: bool, until: float | None = None) -> None:
    db.executemany("REPLACE INTO skips VALUES (?, ?, ?)", [(chain, only_critical, until) for chain in chains])


def next_end(db: Db) -> float:
    """Of a pause or a skip that is on record."""
    query = "SELECT min(until) FROM (SELECT until FROM paused UNION ALL SELECT until FROM skips)"
    return db.execute(query).fetchone()[0] or math.inf


def drop_ended(db: Db, now: float) -> dict[str, list[str]]:
    """Returns the names, by the command that would have done the same."""
    ended = {}
    for command, table, column in (("resume", "paused", "source"), ("unskip", "skips", "chain")):
        ended[command] = [name for (name,) in db.execute(f"SELECT {column} FROM {table} WHERE until <= ?", (now,))]
        db.execute(f"DELETE FROM {table} WHERE until <= ?", (now,))
    return ended


def unskip(db: Db, chains: Iterable[str]) -> None:
    db.executemany("DELETE FROM skips WHERE chain = ?", [(chain,) for chain in chains])


def reports(db: Db) -> dict[str, tuple[float | None, str]]:
    return {source: (scan, text) for source, scan, text in db.execute("SELECT * FROM reports")}


def report(db: Db, source: str, *, with_held: bool = False) -> str | None:
    """With `with_held`, only if it names a held file."""
    query = "SELECT report FROM reports WHERE source = ?" + " AND json_extract(report, '$.held_count')" * with_held
    row = db.execute(query, (source,)).fetchone()
    return str(row[0]) if row else None


def save_reports(db: Db, changed: list[tuple[str, str]], scans: list[tuple[float, str]]) -> None:
    query = "INSERT INTO reports VALUES (?, NULL, ?) ON CONFLICT (source) DO UPDATE SET report = excluded.report"
    db.executemany(query, changed)
    db.executemany("UPDATE reports SET last_good_scan = ? WHERE source = ?", scans)


def forget_sources_but(db: Db, sources: Collection[str]) -> None:
    for table in ("reports", "problems"):
        gone = [row for row in db.execute(f"SELECT DISTINCT source FROM {table}").fetchall() if row[0] not in sources]
        db.executemany(f"DELETE FROM {table} WHERE source = ?", gone)


def forget_source(db: Db, source: str) -> None:
    for table in ("reports", "problems"):
        db.execute(f"DELETE FROM {table} WHERE source = ?", (source,))


def problems(db: Db) -> list[tuple[str, str, str, str]]:
    """The source, kind, path and detail of each."""
    return [
        (source, kind, fsdecode(path), detail) for source, kind, path, detail in db.execute("SELECT * FROM problems")
    ]


def add_problem(db: Db, source: str, kind: str, path: str, detail: str) -> None:
    db.execute("REPLACE INTO problems VALUES (?, ?, ?, ?)", (source, kind, fsencode(path), one_line(detail)))


def drop_problem(db: Db, source: str, kind: str, path: str) -> None:
    db.execute("DELETE FROM problems WHERE source = ? AND kind = ? AND path = ?", (source, kind, fsencode(path)))
