"""The files in a snapshot."""

import json
import time
from collections.abc import Iterable, Iterator
from os import fsdecode, fsencode
from typing import NamedTuple

from filecue.model.records import Mark, Release, Row
from filecue.store import pages
from filecue.store.database import Db
from filecue.store.snapshots import FolderRow, folder_id, save_folders
from filecue_backends.filesystem import Stat
from filecue_backends.paths import split

_COLUMNS = "size, mtime, ctime, inode, mark, digest"


class Update(NamedTuple):
    """One step of the snapshot. None stands for no row."""

    path: str
    before: Row | None
    after: Row | None
    release_before: Release | None = None
    release_after: Release | None = None

    def reversed(self) -> "Update":
        return Update(self.path, self.after, self.before, self.release_after, self.release_before)


def _locate(db: Db, snapshot: int, paths: Iterable[str]) -> Iterator[tuple[str, int | None, bytes]]:
    last, id_ = None, None
    for path in paths:
        folder, name = split(path)
        if folder != last or id_ is None:
            last, id_ = folder, folder_id(db, snapshot, folder)
        yield path, id_, fsencode(name)


def _row(db: Db, folder: int | None, name: bytes) -> Row | None:
    found = db.execute(f"SELECT {_COLUMNS} FROM files WHERE folder = ? AND name = ?", (folder, name)).fetchone()
    return Row(Stat(*found[:4]), Mark(found[4]), found[5]) if found else None


def rows(db: Db, snapshot: int, paths: Iterable[str]) -> dict[str, Row]:
    return {path: row for path, folder, name in _locate(db, snapshot, paths) if (row := _row(db, folder, name))}


def releases(db: Db, snapshot: int, paths: Iterable[str]) -> dict[str, Release]:
    query = "SELECT version, file, has_left FROM markers WHERE snapshot = ? AND path = ?"
    found = ((path, db.execute(query, (snapshot, fsencode(path))).fetchone()) for path in paths)
    return {
        path: Release(tuple(row[0].split()), row[1] and Stat(*json.loads(row[1])), bool(row[2]))
        for path, row in found
        if row
    }


def advance(db: Db, snapshot: int, updates: list[Update], *, only_if_unchanged: bool = False) -> list[str]:
    """Apply updates. With `only_if_unchanged`, skip and return those whose row is no longer `before`."""
    skipped = []
    for update, (path, folder, name) in zip(updates, _locate(db, snapshot, (u.path for u in updates)), strict=True):
        if only_if_unchanged and _row(db, folder, name) != update.before:
            skipped.append(path)
            continue
        if folder is None:
            save_folders(db, snapshot, [FolderRow(split(path)[0])])
            folder = folder_id(db, snapshot, split(path)[0])
        if update.after is None:
            db.execute("DELETE FROM files WHERE folder = ? AND name = ?", (folder, name))
        else:
            stat, mark, digest = update.after
            db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (folder, name, *stat, int(mark), digest))
        assert folder is not None
        pages.forget_between(db, folder, name, name)
        if update.release_after != update.release_before:
            set_release(db, snapshot, path, update.release_after)
    return skipped


def set_row(db: Db, snapshot: int, path: str, row: Row | None) -> None:
    advance(db, snapshot, [Update(path, None, row)])


def set_release(db: Db, snapshot: int, path: str, release: Release | None) -> None:
    if release is None:
        db.execute("DELETE FROM markers WHERE snapshot = ? AND path = ?", (snapshot, fsencode(path)))
        return
    stored = (" ".join(release.siblings), time.time(), release.file and json.dumps(release.file), release.has_left)
    db.execute("REPLACE INTO markers VALUES (?, ?, ?, ?, ?, ?)", (snapshot, fsencode(path), *stored))


def drop_releases_of_gone_files(db: Db, released_before: float) -> None:
    old = db.execute("SELECT snapshot, path FROM markers WHERE released < ?", (released_before,)).fetchall()
    for snapshot, raw in old:
        if not rows(db, snapshot, [fsdecode(raw)]):
            set_release(db, snapshot, fsdecode(raw), None)


def deferred(db: Db, snapshot: int) -> dict[str, int]:
    found = db.execute("SELECT path, turn FROM deferred WHERE snapshot = ?", (snapshot,))
    return {fsdecode(path): turn for path, turn in found}


def set_deferred(db: Db, snapshot: int, turns: dict[str, int]) -> None:
    db.execute("DELETE FROM deferred WHERE snapshot = ?", (snapshot,))
    db.executemany("INSERT INTO deferred VALUES (?, ?, ?)", [(snapshot, fsencode(p), t) for p, t in turns.items()])


def count_by_mark(db: Db, snapshot: int) -> dict[Mark, int]:
    found = db.execute(
        "SELECT mark, count(*) FROM files WHERE folder IN (SELECT id FROM folders WHERE snapshot = ?) GROUP BY mark",
        (snapshot,),
    )
    return {Mark(mark): number for mark, number in found}
