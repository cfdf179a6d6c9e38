"""The lines of monitors with an order, and how far their sequences have come."""

from collections.abc import Collection
from os import fsdecode, fsencode
from typing import NamedTuple

from filecue.model.runs import IN_LINE, Position
from filecue.store.database import Db


class Place(NamedTuple):
    id: int
    rank: bytes
    path: str
    run: int | None
    has_turn: bool


def _select(db: Db, source: str, rest: str, *parameters: object) -> list[Place]:
    rows = db.execute(f"SELECT id, rank, path, run, has_turn FROM line WHERE source = ? {rest}", (source, *parameters))
    return [Place(id_, rank or b"", fsdecode(path), run, bool(turn)) for id_, rank, path, run, turn in rows]


def join(db: Db, source: str, path: str, run: int | None, rank: bytes | None) -> None:
    """A run that has a place keeps it."""
    query = "INSERT OR IGNORE INTO line (source, rank, path, run) VALUES (?, ?, ?, ?)"
    db.execute(query, (source, rank, fsencode(path), run))


def join_all(db: Db, source: str) -> None:
    """The runs that were queued before the monitor had an order."""
    db.execute(
        """INSERT OR IGNORE INTO line (source, path, run)
           SELECT runs.source, path, seq FROM runs JOIN run_files ON run = seq
           WHERE status = 'queued' AND runs.source = ? AND place <= 1
           AND json_extract(cursor, '$.duplicate_of') IS NULL""",
        (source,),
    )


def leave(db: Db, place: Place) -> None:
    db.execute("DELETE FROM line WHERE id = ?", (place.id,))


def first(db: Db, source: str) -> Place | None:
    return next(iter(_select(db, source, "ORDER BY rank, id LIMIT 1")), None)


def with_turn(db: Db, source: str) -> Place | None:
    return next(iter(_select(db, source, "AND has_turn")), None)


def unranked(db: Db, source: str) -> list[Place]:
    return _select(db, source, "AND rank IS NULL")


def of_path(db: Db, source: str, path: str) -> list[Place]:
    return _select(db, source, "AND path = ?", fsencode(path))


def successor(db: Db, source: str, place: Place) -> Place | None:
    """That of a later run which has the place's path, and has not ended."""
    later = """SELECT run FROM run_files INDEXED BY run_files_by_path CROSS JOIN runs ON seq = run
               WHERE path = ? AND run > ? AND finished IS NULL"""
    query = f"SELECT id FROM line WHERE run IN ({later}) AND +source = ? ORDER BY run LIMIT 1"
    found = db.execute(query, (fsencode(place.path), place.run or 0, source)).fetchone()
    return _select(db, source, "AND id = ?", found[0])[0] if found else None


def set_rank(db: Db, place: Place, rank: bytes) -> None:
    db.execute("UPDATE line SET rank = ? WHERE id = ?", (rank, place.id))


def unrank_but(db: Db, source: str, prefix: bytes) -> None:
    """Ranks of another kind of order cannot be compared with those that begin with this byte."""
    db.execute("UPDATE line SET rank = NULL WHERE source = ? AND substr(rank, 1, 1) != ?", (source, prefix))


def set_turn(db: Db, place: Place, has_turn: bool) -> None:
    db.execute("UPDATE line SET has_turn = ? WHERE id = ?", (has_turn, place.id))


def has_turn(db: Db, run: int) -> bool:
    return db.execute("SELECT 1 FROM line WHERE run = ? AND has_turn", (run,)).fetchone() is not None


def say_why(db: Db, source: str, waiting: str) -> None:
    query = "UPDATE runs SET waiting = ? WHERE status = 'queued' AND source = ? AND due = ? AND waiting IS NOT ?"
    db.execute(query, (waiting, source, IN_LINE, waiting))


def dissolve(db: Db, unordered: Collection[str]) -> None:
    """The lines of those of these monitors that have had an order."""
    for (source,) in db.execute("SELECT DISTINCT source FROM line").fetchall():
        if source in unordered:
            db.execute("DELETE FROM line WHERE source = ?", (source,))
            query = "UPDATE runs SET due = 0, waiting = NULL WHERE status = 'queued' AND source = ? AND due = ?"
            db.execute(query, (source, IN_LINE))


def position(db: Db, snapshot: int) -> Position | None:
    """None before the sequence has begun."""
    rows = db.execute("SELECT number, is_awaited FROM sequences WHERE snapshot = ?", (snapshot,)).fetchall()
    awaited = [number for number, is_awaited in rows if is_awaited]
    return Position(awaited[0], frozenset(number for number, is_awaited in rows if not is_awaited)) if rows else None


def forget_position(db: Db, source: str) -> None:
    query = "DELETE FROM sequences WHERE snapshot IN (SELECT id FROM snapshots WHERE owner = 'agent' AND name = ?)"
    db.execute(query, (fsencode(source),))


def set_position(db: Db, snapshot: int, new: Position) -> None:
    db.execute("DELETE FROM sequences WHERE snapshot = ?", (snapshot,))
    rows = [(snapshot, new.awaited, True), *((snapshot, number, False) for number in new.filled)]
    db.executemany("INSERT INTO sequences VALUES (?, ?, ?)", rows)
