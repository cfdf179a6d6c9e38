"""The files in a snapshot."""

import time
from collections.abc import Iterable, Iterator
from os import fsdecode, fsencode

import msgspec

from filecue.model.records import Mark, Release, Row
from filecue.store import pages
from filecue.store.bulk import insert_many, select_packed
from filecue.store.database import Db
from filecue.store.snapshots import FolderRow, folder_id, save_folders
from filecue_backends.filesystem import Stat
from filecue_backends.value import Value

_ROW = "json_array(hex(name), size, mtime, ctime, inode, mark, hex(digest))"
_ROWS = msgspec.json.Decoder(list[tuple[str, int, int, int, int, Mark, str]])
_RELEASE = "json_array(hex(path), version, file, has_left)"
_RELEASES = msgspec.json.Decoder(list[tuple[str, str, str | None, int]])
_STAT = msgspec.json.Decoder(Stat)
_WORTH_A_RANGE = 32
_UPDATES_AT_ONCE = 1024  # What is made for these stays in the processor's cache.


class Update(Value, frozen=True):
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


def _may_have_any(db: Db, rest: str, owner: int, keys: list[bytes]) -> bool:
    """New files often have no known one among their names, which one look at their range shows."""
    if len(keys) <= _WORTH_A_RANGE:
        return True
    return bool(db.execute(f"SELECT 1 {rest} BETWEEN ? AND ? LIMIT 1", (owner, min(keys), max(keys))).fetchall())


def _rows_in(db: Db, folder: int | None, paths: dict[bytes, str]) -> dict[str, Row]:
    rest, names = "FROM files WHERE folder = ? AND name", list(paths)
    if not (folder and _may_have_any(db, rest, folder, names)):
        return {}
    return {
        paths[bytes.fromhex(name)]: Row(Stat(size, mtime, ctime, inode), mark, bytes.fromhex(digest) or None)
        for name, size, mtime, ctime, inode, mark, digest in select_packed(db, _ROWS, _ROW, rest, folder, names)
    }


def rows(db: Db, snapshot: int, paths: Iterable[str]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for folder, its in _by_folder(paths).items():
        found |= _rows_in(db, folder_id(db, snapshot, folder), its)
    return found


def names_where_few(db: Db, snapshot: int, folders: list[str], most: int) -> dict[str, frozenset[bytes]]:
    query = """SELECT count(*), CAST(group_concat(name, '/') AS BLOB)
               FROM (SELECT name FROM files WHERE folder = ? LIMIT ?)"""
    found = {}
    for folder in folders:
        number, names = db.execute(query, (folder_id(db, snapshot, folder), most + 1)).fetchone()
        if number <= most:
            found[folder] = frozenset(names.split(b"/") if names else ())
    return found


def releases(db: Db, snapshot: int, paths: Iterable[str]) -> dict[str, Release]:
    rest, keys = "FROM markers WHERE snapshot = ? AND path", fsencode("\0".join(paths)).split(b"\0")
    if not _may_have_any(db, rest, snapshot, keys):
        return {}
    return {
        fsdecode(bytes.fromhex(path)): Release(
            tuple(versions.split()), _STAT.decode(file) if file else None, bool(left)
        )
        for path, versions, file, left in select_packed(db, _RELEASES, _RELEASE, rest, snapshot, keys)
    }


def advance(db: Db, snapshot: int, updates: list[Update], *, only_if_unchanged: bool = False) -> list[str]:
    """Apply updates. With `only_if_unchanged`, skip and return those whose row is no longer `before`."""
    parts = (updates[start : start + _UPDATES_AT_ONCE] for start in range(0, len(updates), _UPDATES_AT_ONCE))
    return [path for part in parts for path in _advance(db, snapshot, part, only_if_unchanged)]


def _advance(db: Db, snapshot: int, updates: list[Update], only_if_unchanged: bool) -> list[str]:
    by_path, skipped = {update.path: update for update in updates}, []
    if len(by_path) < len(updates):  # Those of one path build on each other.
        return [path for one in updates for path in _advance(db, snapshot, [one], only_if_unchanged)]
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
    kept = [
        (folder, bytearray(name), stat.size, stat.mtime, stat.ctime, stat.inode, int(row.mark), row.digest or 0)
        for name, row in newer.items()
        if row and (stat := row.stat)
    ]
    insert_many(db, "REPLACE INTO files", "(?, ?, ?, ?, ?, ?, ?, nullif(?, 0))", kept)
    pages.forget_between(db, folder, min(newer), max(newer))


def _write_releases(db: Db, snapshot: int, newer: dict[str, Release | None]) -> None:
    if gone := [(snapshot, fsencode(path)) for path, release in newer.items() if release is None]:
        db.executemany("DELETE FROM markers WHERE snapshot = ? AND path = ?", gone)
    now = time.time()
    kept = [
        (snapshot, bytearray(fsencode(path)), " ".join(one.siblings), now, as_text(one.file), int(one.has_left))
        for path, one in newer.items()
        if one
    ]
    insert_many(db, "REPLACE INTO markers", "(?, ?, ?, ?, ?, ?)", kept)


def as_text(stat: Stat | None) -> str | None:
    return msgspec.json.encode(stat).decode() if stat else None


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


def count_small(db: Db, snapshot: int, min_size: int) -> int:
    query = "SELECT count(*) FROM files WHERE folder IN (SELECT id FROM folders WHERE snapshot = ?) AND size < ?"
    return int(db.execute(query, (snapshot, min_size)).fetchone()[0]) if min_size else 0


def names(db: Db, snapshot: int, *, at_least: int = 0, below: int = 2**62) -> Iterator[list[str]]:
    """Of the files of such a size, folder by folder."""
    query = """SELECT CAST(group_concat(name, '/') AS BLOB) FROM files WHERE size >= ? AND size < ?
               AND folder IN (SELECT id FROM folders WHERE snapshot = ?) GROUP BY folder"""
    rows = db.execute(query, (at_least, below, snapshot)) if at_least < below else ()
    return (fsdecode(joined).split("/") for (joined,) in rows)
