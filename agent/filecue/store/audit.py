"""The audit trail: who has changed what. An entry is made in the transaction that makes its change."""

import time
from typing import NamedTuple

from filecue.model.text import one_line
from filecue.store.database import Db

_COLUMNS = "time, who, action, target, detail, reason"


class Entry(NamedTuple):
    time: float
    who: str
    action: str
    target: str
    detail: str | None
    reason: str | None


class Actor(NamedTuple):
    who: str
    reason: str | None = None

    def did(self, db: Db, action: str, target: str, detail: str | None = None) -> None:
        if self is NOBODY:
            return
        texts = (text and one_line(text) for text in (self.who, action, target, detail, self.reason))
        db.execute(f"INSERT INTO audit ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)", (time.time(), *texts))


NOBODY = Actor("")  # An application's own calls are its work, and no commands.


def latest(db: Db, since: float | None, until: float | None, limit: int | None) -> list[Entry]:
    """Oldest first."""
    query = f"SELECT {_COLUMNS} FROM audit WHERE time >= ? AND time < ? ORDER BY seq DESC LIMIT ?"
    return [*map(Entry._make, db.execute(query, (since or 0, until or 1e12, limit or -1)))][::-1]


def unlogged(db: Db) -> dict[int, Entry]:
    rows = db.execute(f"SELECT seq, {_COLUMNS} FROM audit WHERE NOT is_logged ORDER BY seq")
    return {seq: Entry(*rest) for seq, *rest in rows}


def mark_logged(db: Db, upto: int) -> None:
    db.execute("UPDATE audit SET is_logged = 1 WHERE NOT is_logged AND seq <= ?", (upto,))


def prune(db: Db, before: float) -> None:
    db.execute("DELETE FROM audit WHERE time < ?", (before,))
