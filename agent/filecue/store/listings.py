"""The listings that spare a scan the reading of unchanged folders.

One is stored only while each of its pages is, and a trigger drops it with the first of them. So whatever writes a
folder's rows drops its listing in the same transaction.
"""

from collections.abc import Iterable
from os import fsencode

import msgspec

from filecue.model.records import Mark
from filecue.store.database import Db
from filecue_backends.listing import Stamp

_MOST_BYTES_OF_NAMES = 4_000_000  # For one call. The folders beyond that are simply listed.


class Record(msgspec.Struct, array_like=True, gc=False):
    terms: bytes  # A hash of the options that decide what is listed, and what counts as equal to the snapshot.
    stamp: Stamp
    real: bytes  # Empty if it is the folder's own path.
    subfolders: bytes  # With slashes between them.
    files: int
    all_utf8: bool
    digests: tuple[bytes, ...]


class Stored(msgspec.Struct, gc=False):
    record: Record
    needs_stats: bool
    names: bytes | None  # Of its files, with slashes between them, if they were asked for and their stats are needed.


_decode = msgspec.msgpack.Decoder(Record).decode


def read(db: Db, snapshot: int, folders: Iterable[str], *, with_names: bool) -> list[Stored | None]:
    query = """SELECT record, needs_stats, CASE WHEN needs_stats AND ? THEN (
                   SELECT CAST(ifnull(group_concat(name, '/'), '') AS BLOB) FROM files WHERE files.folder = id
               ) END
               FROM folders JOIN listings ON folder = id WHERE snapshot = ? AND path = ?"""
    found = []
    room = _MOST_BYTES_OF_NAMES if with_names else 0
    for path in folders:
        row = db.execute(query, (int(room > 0), snapshot, bytearray(fsencode(path)))).fetchone()
        found.append(row and Stored(_decode(row[0]), bool(row[1]), row[2]))
        room -= len(row[2]) if row and row[2] else 0
    return found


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
