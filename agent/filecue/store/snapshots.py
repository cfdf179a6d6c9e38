"""Snapshots and their folders."""

import json
import time
from collections.abc import Iterable
from os import fsdecode, fsencode
from typing import Literal, NamedTuple

from filecue.model.records import NO_VERSION, Mark
from filecue.store.database import Db

Owner = Literal["wait", "agent"]


class Baseline(NamedTuple):
    """A first run that began at `started` (ns). After an edit, it covers only what `before` did not select."""

    started: int
    before: str | None


class FolderRow(NamedTuple):
    path: str
    mount: str | None = None
    remote: bool = False
    baselines: tuple[Baseline, ...] = ()


class Snapshot(NamedTuple):
    id: int
    criteria: str
    min_size: int
    reset: bool
    since: int


def find(db: Db, owner: Owner, name: str) -> Snapshot | None:
    row = db.execute(
        "SELECT id, criteria, min_size, reset, since FROM snapshots WHERE owner = ? AND name = ?",
        (owner, fsencode(name)),
    ).fetchone()
    return Snapshot(*row) if row else None


def create(db: Db, owner: Owner, name: str, criteria: str, min_size: int) -> int:
    cursor = db.execute(
        "INSERT INTO snapshots (owner, name, criteria, min_size, used) VALUES (?, ?, ?, ?, ?)",
        (owner, fsencode(name), criteria, min_size, time.time()),
    )
    assert cursor.lastrowid is not None
    return cursor.lastrowid


def update(db: Db, snapshot: Snapshot, criteria: str, min_size: int) -> None:
    db.execute(
        "UPDATE snapshots SET criteria = ?, min_size = ?, used = ? WHERE id = ?",
        (criteria, min_size, time.time(), snapshot.id),
    )
    if min_size < snapshot.min_size:  # What is now large enough has newly matched, as on a first run.
        in_snapshot = "folder IN (SELECT id FROM folders WHERE snapshot = ?)"
        db.execute(
            f"UPDATE files SET mark = ? WHERE {in_snapshot} AND mark IN (?, ?) AND size >= ?",
            (Mark.BASELINE, snapshot.id, Mark.SMALL, Mark.SMALL_REPLACEMENT, min_size),
        )
        db.execute(f"DELETE FROM pages WHERE {in_snapshot}", (snapshot.id,))


def set_since(db: Db, snapshot: int, since: int) -> None:
    db.execute("UPDATE snapshots SET since = ? WHERE id = ?", (since, snapshot))


def touch(db: Db, ids: Iterable[int]) -> None:
    db.executemany("UPDATE snapshots SET used = ? WHERE id = ?", [(time.time(), id_) for id_ in ids])


def names(db: Db, owner: Owner) -> list[str]:
    return [fsdecode(name) for (name,) in db.execute("SELECT name FROM snapshots WHERE owner = ?", (owner,))]


def unused_since(db: Db, moment: float) -> list[tuple[int, Owner, str]]:
    rows = db.execute("SELECT id, owner, name FROM snapshots WHERE used < ?", (moment,))
    return [(id_, owner, fsdecode(name)) for id_, owner, name in rows]


def ask_reset(db: Db, owner: Owner, name: str) -> bool:
    query = "UPDATE snapshots SET reset = 1 WHERE owner = ? AND name = ?"
    return db.execute(query, (owner, fsencode(name))).rowcount > 0


def to_reset(db: Db) -> set[str]:
    return {fsdecode(name) for (name,) in db.execute("SELECT name FROM snapshots WHERE owner = 'agent' AND reset")}


def drop(db: Db, snapshot: int) -> None:
    db.execute("DELETE FROM files WHERE folder IN (SELECT id FROM folders WHERE snapshot = ?)", (snapshot,))
    db.execute("DELETE FROM snapshots WHERE id = ?", (snapshot,))


def start_afresh(db: Db, snapshot: int) -> None:
    """Forget all but which markers have been used, or a stale one would release the next upload."""
    db.execute("DELETE FROM files WHERE folder IN (SELECT id FROM folders WHERE snapshot = ?)", (snapshot,))
    for table in ("folders", "deferred", "deliveries", "sequences"):
        db.execute(f"DELETE FROM {table} WHERE snapshot = ?", (snapshot,))
    db.execute("UPDATE snapshots SET reset = 0 WHERE id = ?", (snapshot,))


def forget_passes(db: Db, snapshot: int) -> None:
    """A gate has been added, which no version has passed. Markers that have been used stay used."""
    db.execute("UPDATE markers SET file = ? WHERE snapshot = ?", (json.dumps(NO_VERSION.as_tuple()), snapshot))


def name_of(db: Db, snapshot: int) -> str:
    return fsdecode(db.execute("SELECT name FROM snapshots WHERE id = ?", (snapshot,)).fetchone()[0])


def exists(db: Db, snapshot: int | None) -> bool:
    return db.execute("SELECT 1 FROM snapshots WHERE id = ?", (snapshot,)).fetchone() is not None


def of_agent(db: Db) -> dict[str, str]:
    """The criteria of each monitor's and inbox's snapshot by name, oldest first."""
    rows = db.execute("SELECT name, criteria FROM snapshots WHERE owner = 'agent' ORDER BY id")
    return {fsdecode(name): criteria for name, criteria in rows}


def folder_id(db: Db, snapshot: int, folder: str) -> int | None:
    row = db.execute("SELECT id FROM folders WHERE snapshot = ? AND path = ?", (snapshot, fsencode(folder))).fetchone()
    return int(row[0]) if row else None


def folders(db: Db, snapshot: int, only: str | None = None) -> list[FolderRow]:
    query = "SELECT path, mount, remote, baselines FROM folders WHERE snapshot = ?"
    rows = db.execute(query + " AND path = ?", (snapshot, fsencode(only))) if only else db.execute(query, (snapshot,))
    return [
        FolderRow(
            fsdecode(path),
            mount and fsdecode(mount),
            bool(remote),
            tuple(Baseline(*baseline) for baseline in json.loads(baselines)) if baselines else (),
        )
        for path, mount, remote, baselines in rows
    ]


def save_folders(db: Db, snapshot: int, rows: Iterable[FolderRow]) -> None:
    db.executemany(
        """INSERT INTO folders (snapshot, path, mount, remote, baselines) VALUES (?, ?, ?, ?, ?)
           ON CONFLICT (snapshot, path)
           DO UPDATE SET mount = excluded.mount, remote = excluded.remote, baselines = excluded.baselines""",
        (
            (snapshot, fsencode(path), mount and fsencode(mount), remote, json.dumps(baselines) if baselines else None)
            for path, mount, remote, baselines in rows
        ),
    )


def drop_folders(db: Db, snapshot: int, paths: Iterable[str]) -> None:
    ids = [(folder_id(db, snapshot, path),) for path in paths]
    db.executemany("DELETE FROM files WHERE folder = ?", ids)
    db.executemany("DELETE FROM folders WHERE id = ?", ids)
