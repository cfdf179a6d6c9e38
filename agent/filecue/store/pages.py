"""The pages of listings: the digests that let a sweep pass over unchanged files, and the rows that a page covers."""

from collections.abc import Iterable, Iterator
from os import fsencode

from filecue.model.records import Mark
from filecue.store.bulk import insert_many
from filecue.store.database import Db
from filecue_backends.listing import Page

_COLUMNS = "size, mtime, ctime, inode, mark, digest"


def forget_between(db: Db, folder: int, first: bytes, last: bytes) -> None:
    """Call after writing rows of the folder whose names lie from `first` to `last`."""
    db.execute(
        "DELETE FROM pages WHERE folder = ? AND after < ? AND (upto IS NULL OR upto >= ?)", (folder, last, first)
    )


def page_is_recorded(db: Db, snapshot: int, page: Page, salt: bytes) -> bool:
    found = db.execute(
        """SELECT 1 FROM folders JOIN pages ON pages.folder = folders.id
           WHERE snapshot = ? AND path = ? AND after = ? AND digest = ?""",
        (snapshot, fsencode(page.folder), page.after, page.digest + salt),
    )
    return found.fetchone() is not None


def record_page(db: Db, folder: int, page: Page, salt: bytes) -> None:
    """Call `forget_page` first."""
    db.execute("INSERT INTO pages VALUES (?, ?, ?, ?)", (folder, page.after, page.upto, page.digest + salt))


def forget_page(db: Db, folder: int, page: Page) -> None:
    """Drop every digest whose range of names overlaps this page's."""
    query = "DELETE FROM pages WHERE folder = ? AND (upto IS NULL OR upto > ?)"
    if page.upto is None:
        db.execute(query, (folder, page.after))
    else:
        db.execute(query + " AND after < ?", (folder, page.after, page.upto))


RawRow = tuple[int, int, int, int, int, bytes | None]


def rows_on(db: Db, folder: int, page: Page) -> Iterator[tuple[bytes, RawRow]]:
    query = f"SELECT name, {_COLUMNS} FROM files WHERE folder = ? AND name > ?"
    if page.upto is None:
        found = db.execute(query, (folder, page.after))
    else:
        found = db.execute(query + " AND name <= ?", (folder, page.after, page.upto))
    return ((row[0], row[1:]) for row in found)


def insert(db: Db, folder: int, mark: Mark, files: Iterable[tuple[bytes, int, int, int, int]]) -> None:
    # The sqlite3 module looks for an adapter for each bytes object, but not for a bytearray.
    rows = [(folder, bytearray(name), size, mtime, ctime, inode) for name, size, mtime, ctime, inode in files]
    insert_many(db, "INSERT INTO files", f"(?, ?, ?, ?, ?, ?, {mark:d}, NULL)", rows)


def delete(db: Db, folder: int, names: Iterable[bytes]) -> None:
    db.executemany("DELETE FROM files WHERE folder = ? AND name = ?", ((folder, name) for name in names))
