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

_MOST_BYTES_OF_NAMES = 4_000_000  # For one call.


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
    names: bytes | None  # As `Known` has them.


_decode = msgspec.msgpack.Decoder(Record).decode


def read(db: Db, snapshot: int, folders: Iterable[str]) -> dict[str, Stored]:
    """It stops when it has taken enough memory. The folders beyond that are simply listed."""
    query = "SELECT record, names FROM folders JOIN listings ON folder = id WHERE snapshot = ? AND path = ?"
    found, room = {}, _MOST_BYTES_OF_NAMES
    for path in folders:
        if row := db.execute(query, (snapshot, bytearray(fsencode(path)))).fetchone():
            found[path] = Stored(_decode(row[0]), row[1])
            if (room := room - len(row[1] or b"")) < 0:
                break
    return found


def save(db: Db, snapshot: int, listings: dict[str, Stored], salt: bytes, idle_from_size: int | None) -> None:
    """Store those whose pages are all there, which says that the rows are exactly what was listed.

    A write to a known file of `idle_from_size` or more means nothing to the monitor. With None, any write may.
    """
    db.executemany(
        f"""REPLACE INTO listings
            SELECT id, :record, CASE WHEN :size IS NULL OR EXISTS (
                SELECT 1 FROM files
                WHERE folder = id AND (size < :size OR mark NOT IN ({Mark.KNOWN:d}, {Mark.BASELINE:d}))
            ) THEN :names END
            FROM folders WHERE snapshot = :snapshot AND path = :path
            AND :pages = (SELECT count(*) FROM pages WHERE folder = id AND instr(:digests, digest))""",
        (
            {
                "snapshot": snapshot,
                "path": fsencode(path),
                "record": msgspec.msgpack.encode(one.record),
                "names": one.names,
                "size": idle_from_size,
                "pages": len(one.record.digests),
                "digests": salt.join(one.record.digests) + salt,
            }
            for path, one in listings.items()
        ),
    )
