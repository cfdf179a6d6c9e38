"""Copying a snapshot, for a consumer that parts from another."""

from os import fsdecode, fsencode

from filecue.store.database import Db

_BY_SNAPSHOT = ("folders", "markers", "deferred", "deliveries")


def family(db: Db, usual: str) -> dict[str, str]:
    """The criteria of that snapshot and of those that have parted from it, by name. The most recently used is first."""
    found = db.execute(
        """SELECT name, criteria FROM snapshots
           WHERE owner = 'wait' AND name BETWEEN ? AND ? ORDER BY used DESC, id DESC""",
        (fsencode(usual), fsencode(usual + "+~")),
    )
    return {fsdecode(name): criteria for name, criteria in found}


def copy(db: Db, snapshot: int, name: str) -> int:
    """Returns the id of the copy."""
    columns = _columns(db, "snapshots", but="name")
    query = f"INSERT INTO snapshots (name, {columns}) SELECT ?, {columns} FROM snapshots WHERE id = ?"
    new = db.execute(query, (fsencode(name), snapshot)).lastrowid
    assert new is not None
    for table in _BY_SNAPSHOT:
        _copy_rows(db, table, "snapshot", [(new, snapshot)])
    folders = db.execute(
        """SELECT new.id, old.id FROM folders new JOIN folders old USING (path)
           WHERE new.snapshot = ? AND old.snapshot = ?""",
        (new, snapshot),
    ).fetchall()
    _copy_rows(db, "files", "folder", folders)  # Its first scan makes the digests of its listings anew.
    return new


def _copy_rows(db: Db, table: str, key: str, new_and_old: list[tuple[int, int]]) -> None:
    columns = _columns(db, table, but=key)
    db.executemany(
        f"INSERT INTO {table} ({key}, {columns}) SELECT ?, {columns} FROM {table} WHERE {key} = ?", new_and_old
    )


def _columns(db: Db, table: str, but: str) -> str:
    names = db.execute("SELECT name FROM pragma_table_info(?) WHERE name NOT IN ('id', ?)", (table, but))
    return ", ".join(f'"{name}"' for (name,) in names)
