"""The network mounts on which trigger, archive and quarantine folders and inboxes' roots have been seen."""

from collections.abc import Iterable
from os import fsdecode, fsencode

from filecue.store.database import Db


def of(db: Db, folder: str) -> list[str]:
    return [
        fsdecode(point) for (point,) in db.execute("SELECT point FROM shares WHERE folder = ?", (fsencode(folder),))
    ]


def add(db: Db, folder: str, point: str) -> None:
    db.execute("REPLACE INTO shares VALUES (?, ?)", (fsencode(folder), fsencode(point)))


def forget(db: Db, folders: Iterable[str]) -> None:
    db.executemany("DELETE FROM shares WHERE folder = ?", [(fsencode(folder),) for folder in folders])
