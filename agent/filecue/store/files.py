"""The files in a snapshot."""

import json
import time
from collections.abc import Iterable, Iterator
from os import fsdecode, fsencode
from typing import NamedTuple

import msgspec

from filecue.model.records import Mark, Release, Row
from filecue.store import pages
from filecue.store.bulk import insert_many
from filecue.store.database import Db
from filecue.store.snapshots import FolderRow, folder_id, save_folders
from filecue_backends.filesystem import Stat

# The sqlite3 module lets go of the GIL for every column of every row, which costs far more than packing them does.
_PACKED = "json_array(size, mtime, ctime, inode, mark, hex(digest))"
_UNPACKED = msgspec.json.Decoder(tuple[int, int, int, int, Mark, str])
_WORTH_A_RANGE = 32
_KEYS_AT_ONCE = 512  # An old SQLite takes 999 parameters.


class Update(NamedTuple):
    """One step of the snapshot. None stands for no row."""

    path: str
    before: Row | None
    after: Row | None
    release_before: Release | None = None
    release_after: Release | None = None

    def reversed(self) -> "Update":
        return Update(self.path, self.after, self.before, self.release_after, self.release_before)


def _by_folder(paths: Iterable[str]) -> dict[str, dict[bytes, str]]:
    """For each folder, its paths by their stored names."""
    folders: dict[str, dict[str, str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if (names := folders.get(folder)) is None:
            names = folders[folder] = {}
        names[name] = path
    return {
        folder or "/": dict(zip(fsencode("/".join(names)).split(b"/"), names.values(), strict=True))
        for folder, names in folders.items()
    }


def _with_keys(
    db: Db, columns: str, table: str, key: str, owner: int, keys: list[bytes]
) -> Iterator[tuple[bytes, str]]:
    """The key and `columns` of the rows that have these keys. `table` ends in a condition that takes `owner`."""
    if len(keys) > _WORTH_A_RANGE:  # New files often have no known one among their names.
        between = f"SELECT 1 FROM {table} AND {key} BETWEEN ? AND ? LIMIT 1"
        if not db.execute(between, (owner, min(keys), max(keys))).fetchall():
            return
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        size = 1 << (len(some) - 1).bit_length()  # With few different lengths, each statement is compiled once.
        query = f"SELECT {key}, {columns} FROM {table} AND {key} IN (?{', ?' * (size - 1)})"
        yield from db.execute(query, (owner, *map(bytearray, some), *some[: size - len(some)]))


def _rows_in(db: Db, folder: int | None, paths: dict[bytes, str]) -> dict[str, Row]:
    found = {}
    for name, packed in (
        _with_keys(db, _PACKED, "files WHERE folder = ?", "name", folder, list(paths)) if folder else ()
    ):
        size, mtime, ctime, inode, mark, digest = _UNPACKED.decode(packed)
        found[paths[name]] = Row(Stat(size, mtime, ctime, inode), mark, bytes.fromhex(digest) or None)
    return found


def rows(db: Db, snapshot: int, paths: Iterable[str]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for folder, its in _by_folder(paths).items():
        found |= _rows_in(db, folder_id(db, snapshot, folder), its)
    return found


def releases(db: Db, snapshot: int, paths: Iterable[str]) -> dict[str, Release]:
    columns, keys = "json_array(version, file, has_left)", fsencode("\0".join(paths)).split(b"\0")
    found = {}
    for path, packed in _with_keys(db, columns, "markers WHERE snapshot = ?", "path", snapshot, keys):
        versions, file, has_left = json.loads(packed)
        found[fsdecode(path)] = Release(tuple(versions.split()), file and Stat(*json.loads(file)), bool(has_left))
    return found


def advance(db: Db, snapshot: int, updates: list[Update], *, only_if_unchanged: bool = False) -> list[str]:
    """Apply updates. With `only_if_unchanged`, skip and return those whose row is no longer `before`."""
    by_path, skipped = {update.path: update for update in updates}, []
    if len(by_path) < len(updates):  # Those of one path build on each other.
        return [path for one in updates for path in advance(db, snapshot, [one], only_if_unchanged=only_if_unchanged)]
    for path, names in _by_folder(by_path).items():
        folder = folder_id(db, snapshot, path)
        if only_if_unchanged:
            stored = _rows_in(db, folder, names)
            for name in [name for name, its in names.items() if stored.get(its) != by_path[its].before]:
                skipped.append(names.pop(name))
        if not names:
            continue
        if folder is None:
            save_folders(db, snapshot, [FolderRow(path)])
            folder = folder_id(db, snapshot, path)
        assert folder is not None
        _write_rows(db, folder, {name: by_path[its].after for name, its in names.items()})
    for path in skipped:
        del by_path[path]
    changed = {u.path: u.release_after for u in by_path.values() if u.release_after != u.release_before}
    _write_releases(db, snapshot, changed)
    return skipped


def _write_rows(db: Db, folder: int, newer: dict[bytes, Row | None]) -> None:
    if gone := [(folder, name) for name, row in newer.items() if row is None]:
        db.executemany("DELETE FROM files WHERE folder = ? AND name = ?", gone)
    # The sqlite3 module looks for an adapter for each bytes object, enum member and None, but not for a bytearray.
    kept = [(folder, bytearray(name), *row.stat, int(row.mark), row.digest or 0) for name, row in newer.items() if row]
    insert_many(db, "REPLACE INTO files", "(?, ?, ?, ?, ?, ?, ?, nullif(?, 0))", kept)
    pages.forget_between(db, folder, min(newer), max(newer))


def _write_releases(db: Db, snapshot: int, newer: dict[str, Release | None]) -> None:
    if gone := [(snapshot, fsencode(path)) for path, release in newer.items() if release is None]:
        db.executemany("DELETE FROM markers WHERE snapshot = ? AND path = ?", gone)
    now = time.time()
    kept = [
        (snapshot, fsencode(path), " ".join(one.siblings), now, one.file and str(list(one.file)), int(one.has_left))
        for path, one in newer.items()
        if one
    ]
    insert_many(db, "REPLACE INTO markers", "(?, ?, ?, ?, ?, ?)", kept)


def set_row(db: Db, snapshot: int, path: str, row: Row | None) -> None:
    advance(db, snapshot, [Update(path, None, row)])


def set_release(db: Db, snapshot: int, path: str, release: Release | None) -> None:
    _write_releases(db, snapshot, {path: release})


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
