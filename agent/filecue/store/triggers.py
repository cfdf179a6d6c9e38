"""Trigger files: the sender's counter, and the receiver's list of those to clear away."""

from os import fsdecode, fsencode
from typing import NamedTuple

from filecue.model.runs import Run
from filecue.store import runs
from filecue.store.database import Db
from filecue_backends.filesystem import Stat


class Spent(NamedTuple):
    run: Run
    path: str
    version: Stat
    is_aside: bool


def next_number(db: Db, folder: str, day: str, *, daily: bool) -> int:
    row = db.execute("SELECT day, last FROM trigger_counters WHERE folder = ?", (fsencode(folder),)).fetchone()
    number = 1 if row is None or (daily and row[0] != day) else int(row[1]) + 1
    db.execute("REPLACE INTO trigger_counters VALUES (?, ?, ?)", (fsencode(folder), day, number))
    return number


def remember(db: Db, seq: int, path: str, version: Stat, *, is_aside: bool = False) -> None:
    db.execute(
        "REPLACE INTO triggers VALUES (?, ?, ?, ?, ?, ?, ?)", (seq, fsencode(path), *version.as_tuple(), is_aside)
    )


def forget(db: Db, seq: int, path: str) -> None:
    db.execute("DELETE FROM triggers WHERE run = ? AND path = ?", (seq, fsencode(path)))


def spent(db: Db, inbox: str) -> list[Spent]:
    """Triggers whose run has ended, and those set aside whose run has since been dealt with."""
    rows = db.execute(
        f"""SELECT path, size, mtime, ctime, inode, is_aside, {runs.COLUMNS}
            FROM triggers CROSS JOIN runs ON runs.seq = run
            WHERE source = ? AND finished IS NOT NULL AND (NOT is_aside OR status IN ('succeeded', 'superseded'))
            LIMIT 500""",
        (inbox,),
    )
    return [Spent(runs.decode(row[6]), fsdecode(row[0]), Stat(*row[1:5]), bool(row[5])) for row in rows]
