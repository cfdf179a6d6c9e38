"""The moves of runs' files, and the siblings that have yet to follow theirs."""

import time
from collections.abc import Iterable
from os import fsdecode, fsencode
from typing import Any, NamedTuple

import msgspec

from filecue.model.runs import Run, Transfer
from filecue.store.database import Db
from filecue.store.files import as_text
from filecue_backends.filesystem import Stat, Version

_COLUMNS = "source, target, size, mtime, ctime, inode, digest, tag, leader, is_intact, moved_to, landed, is_stranded"
_Row: Any = tuple[bytes, bytes, int, int, int, int, bytes | None, str, bytes | None, int, bytes | None, str | None, int]


def save(db: Db, seq: int, transfers: Iterable[Transfer]) -> None:
    db.execute("DELETE FROM moves WHERE run = ?", (seq,))
    rows = ((seq, *_encoded(one)) for one in transfers)
    db.executemany(f"INSERT INTO moves (run, {_COLUMNS}) VALUES (?{', ?' * 13})", rows)


def of_run(db: Db, seq: int) -> list[Transfer]:
    """Files come before siblings."""
    rows = db.execute(f"SELECT {_COLUMNS} FROM moves WHERE run = ? ORDER BY leader IS NOT NULL, source", (seq,))
    return [_decoded(row) for row in rows]


def moved_to(db: Db, target: str) -> tuple[int, str] | None:
    """The latest run that put a file there, and where the file came from."""
    query = """SELECT run, moves.source FROM moves JOIN runs ON seq = run WHERE moved_to = ?
               ORDER BY finished IS NULL DESC, finished DESC LIMIT 1"""
    row = db.execute(query, (fsencode(target),)).fetchone()
    return (row[0], fsdecode(row[1])) if row else None


def by_another_run(db: Db, sibling: str, run: Run) -> Transfer | None:
    """The move by which a run that shared this sibling took it away, after `run` had begun."""
    row = db.execute(
        f"""SELECT {_COLUMNS.replace("source", "moves.source")} FROM runs CROSS JOIN moves ON moves.run = seq
            WHERE finished >= ? AND moves.source = ? AND moved_to IS NOT NULL AND leader IS NOT NULL AND ctime <= ?
            ORDER BY finished LIMIT 1""",
        (run.started, fsencode(sibling), int((run.finished or 0) * 1e9)),
    ).fetchone()
    return _decoded(row) if row else None


def _encoded(one: Transfer) -> tuple[object, ...]:
    ends = (fsencode(one.source), fsencode(one.target))
    result = (one.moved_to and fsencode(one.moved_to), as_text(one.landed), one.is_stranded)
    leader = one.leader and fsencode(one.leader)
    return (*ends, *one.version.stat.as_tuple(), one.version.digest, one.tag, leader, one.is_intact, *result)


def _decoded(row: tuple[Any, ...]) -> Transfer:
    source, target, *stat, digest, tag, leader, is_intact, to, landed, is_stranded = msgspec.convert(row, _Row)
    return Transfer(
        fsdecode(source),
        fsdecode(target),
        Version(Stat(*stat), digest),
        tag,
        leader and fsdecode(leader),
        bool(is_intact),
        to and fsdecode(to),
        landed and msgspec.json.decode(landed, type=Stat),
        bool(is_stranded),
    )


class LeftBehind(NamedTuple):
    version: str
    target: str


def left_behind(db: Db, paths: Iterable[str]) -> dict[str, LeftBehind]:
    query = "SELECT version, target FROM left_behind WHERE path = ?"
    rows = ((path, db.execute(query, (fsencode(path),)).fetchone()) for path in paths)
    return {path: LeftBehind(row[0], fsdecode(row[1])) for path, row in rows if row}


def leave_behind(db: Db, siblings: dict[str, LeftBehind]) -> None:
    rows = [(fsencode(path), one.version, fsencode(one.target), time.time()) for path, one in siblings.items()]
    db.executemany("REPLACE INTO left_behind VALUES (?, ?, ?, ?)", rows)


def forget_left_behind(db: Db, paths: Iterable[str]) -> None:
    db.executemany("DELETE FROM left_behind WHERE path = ?", [(fsencode(path),) for path in paths])


def prune_left_behind(db: Db, before: float) -> None:
    db.execute("DELETE FROM left_behind WHERE since < ?", (before,))
