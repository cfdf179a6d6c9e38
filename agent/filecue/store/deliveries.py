"""What the consumer of a wait or a watch has been given, and the notes of that in a watch's notebook."""

import json
import time
from collections.abc import Iterable, Mapping
from os import fsdecode, fsencode

import msgspec

from filecue.model.records import Mark, Release, Row
from filecue.store import files
from filecue.store.bulk import insert_many
from filecue.store.database import Db
from filecue.store.files import Update
from filecue_backends.filesystem import Stat
from filecue_backends.paths import join
from filecue_backends.value import Value


class Attempt(Value, frozen=True):
    """How often one version of a file has been handed on."""

    version: Stat
    number: int
    not_before: float = 0.0


def version_of(update: Update) -> Stat:
    """A delete counts as a version of its own, which is told from other deletes by what it took away."""
    if update.after:
        return update.after.stat
    assert update.before
    return update.before.stat.replace(size=-1)


def next_attempt(last: Attempt | None, version: Stat) -> Attempt:
    return Attempt(version, last.number + 1 if last and last.version == version else 1)


def attempts(db: Db, snapshot: int) -> dict[str, Attempt]:
    found = db.execute("SELECT path, version, number, not_before FROM deliveries WHERE snapshot = ?", (snapshot,))
    return {fsdecode(path): Attempt(Stat(*json.loads(version)), *rest) for path, version, *rest in found}


def save_attempts(db: Db, snapshot: int, newer: Mapping[str, Attempt | None]) -> None:
    over = [(snapshot, fsencode(path)) for path, one in newer.items() if one is None]
    db.executemany("DELETE FROM deliveries WHERE snapshot = ? AND path = ?", over)
    now = time.time()
    rows = [
        (fsencode(path), files.as_text(one.version), one.number, one.not_before, now)
        for path, one in newer.items()
        if one
    ]
    insert_many(db, "REPLACE INTO deliveries", f"({snapshot:d}, ?, ?, ?, ?, ?)", rows)


def drop_attempts(db: Db, snapshot: int, before: float) -> None:
    """Those of files that went away unacknowledged would stay for ever."""
    db.execute("DELETE FROM deliveries WHERE snapshot = ? AND max(noted, not_before) < ?", (snapshot, before))


def delivered(db: Db, snapshot: int, among: int) -> list[str]:
    """Those of the snapshot's first so many files that are neither baseline nor too small."""
    found = db.execute(
        """SELECT path, name FROM (
               SELECT path, name, mark FROM folders JOIN files ON files.folder = folders.id WHERE snapshot = ? LIMIT ?
           ) WHERE mark = ?""",
        (snapshot, among, int(Mark.KNOWN)),
    )
    return [join(fsdecode(folder), fsdecode(name)) for folder, name in found]


# Notes. A crash leaves them for the next version of filecue to read, so their form is as fixed as the schema.

_Note = tuple[list[tuple[bytes, Attempt]], list[tuple[bytes, Row | None, Row | None, Release | None, Release | None]]]


def note_of_attempts(newer: Iterable[tuple[str, Attempt]]) -> bytes:
    return msgspec.msgpack.encode(([(fsencode(path), attempt) for path, attempt in newer], ()))


def note_of_acknowledgements(updates: Iterable[Update]) -> bytes:
    steps = [(fsencode(one.path), one.before, one.after, one.release_before, one.release_after) for one in updates]
    return msgspec.msgpack.encode(((), steps))


def last_round(db: Db, snapshot: int) -> int:
    return int(db.execute("SELECT last_round FROM snapshots WHERE id = ?", (snapshot,)).fetchone()[0])


def end_round(db: Db, snapshot: int, round_: int) -> None:
    db.execute("UPDATE snapshots SET last_round = ?, used = ? WHERE id = ?", (round_, time.time(), snapshot))


def replay(db: Db, snapshot: int, found: list[tuple[int, bytes]]) -> None:
    """Commit the notes of those rounds that have not been committed."""
    last = last_round(db, snapshot)
    if not (notes := [note for round_, note in found if round_ > last]):
        return
    end_round(db, snapshot, found[-1][0])
    newer: dict[str, Attempt | None] = {}
    updates = []
    for tried, acknowledged in map(msgspec.msgpack.Decoder(_Note).decode, notes):
        newer |= {fsdecode(path): attempt for path, attempt in tried}
        for path, *rest in acknowledged:
            updates.append(Update(fsdecode(path), *rest))  # type: ignore[arg-type]
            newer[fsdecode(path)] = None
    files.advance(db, snapshot, updates, only_if_unchanged=True)
    save_attempts(db, snapshot, newer)
