"""The listings that spare a scan the reading of unchanged folders.

One is stored only while each of its pages is, and a trigger drops it with the first of them. So whatever writes a
folder's rows drops its listing in the same transaction.
"""

from collections.abc import Iterable
from os import fsencode
from typing import NamedTuple

import msgspec

from filecue.model.records import Mark
from filecue.store.database import Db

_MOST_NAMES = 500_000  # For one call. This bounds the memory, and the folders beyond it are simply listed.


class Record(msgspec.Struct, array_like=True, gc=False):
    terms: bytes  # A hash of the options that decide what is listed, and what counts as equal to the snapshot.
    stamp: tuple[int, int, int, int]
    real: bytes  # Empty if it is the folder's own path.
    subfolders: bytes  # With slashes between them.
    files: int
    all_utf8: bool
    digests: tuple[bytes, ...]


class Stored(NamedTuple):
    record: Record
    needs_stats: bool
    names: bytes | None  # Of its files, with slashes between them, if they were asked for and their stats are needed.


_decode = msgspec.msgpack.Decoder(Record).decode


def read(db: Db, snapshot: int, folders: Iterable[str], *, with_names: bool) -> list[Stored | None]:
    query = "SELECT id, record, needs_stats FROM folders JOIN listings ON folder = id WHERE snapshot = ? AND path = ?"
    found: list[Stored | None] = []
    room = _MOST_NAMES if with_names else -1
    for path in folders:
        if row := db.execute(query, (snapshot, fsencode(path))).fetchone():
            record, names = _decode(row[1]), None
            if row[2] and record.files <= room:
                names, room = _names(db, row[0]), room - record.files
            found.append(Stored(record, bool(row[2]), names))
        else:
            found.append(None)
    return found


def _names(db: Db, folder: int) -> bytes:
    query = "SELECT CAST(group_concat(name, '/') AS BLOB) FROM files WHERE folder = ?"
    return db.execute(query, (folder,)).fetchone()[0] or b""


def save(db: Db, snapshot: int, records: dict[str, Record], salt: bytes, idle_from_size: int | None) -> None:
    """Store those whose pages are all there, which says that the rows are exactly what was listed.

    A write to a known file of `idle_from_size` or more means nothing to the monitor. With None, any write may.
    """
    db.executemany(
        f"""REPLACE INTO listings
            SELECT id, ?1, CASE WHEN ?2 IS NULL THEN 1 ELSE EXISTS (
                SELECT 1 FROM files
                WHERE folder = id AND (size < ?2 OR mark NOT IN ({Mark.KNOWN:d}, {Mark.BASELINE:d}))
            ) END
            FROM folders WHERE snapshot = ?3 AND path = ?4
            AND ?5 = (SELECT count(*) FROM pages WHERE folder = id AND instr(?6, digest))""",
        (
            (
                *(msgspec.msgpack.encode(record), idle_from_size, snapshot, fsencode(path)),
                *(len(record.digests), salt.join(record.digests) + salt),
            )
            for path, record in records.items()
        ),
    )
