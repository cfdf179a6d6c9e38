"""Reading and writing many rows.

The sqlite3 module lets go of the GIL for each row, and while the loop is busy, getting it back takes milliseconds.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from filecue.store.database import Db

T = TypeVar("T")

# An old SQLite takes 999 parameters.
_ROWS_AT_ONCE = 64  # Of up to 15 columns.
_KEYS_AT_ONCE = 512


def insert_many(db: Db, head: str, row: str, rows: Sequence[Sequence[object]], tail: str = "") -> None:
    """Run `{head} VALUES {row} {tail}` for each of `rows`."""
    done = 0
    while left := len(rows) - done:
        size = min(1 << left.bit_length() - 1, _ROWS_AT_ONCE)  # A power of two, so that few statements are prepared.
        db.execute(_statement(head, row, size, tail), [*itertools.chain(*rows[done : done + size])])
        done += size


@functools.lru_cache(maxsize=128)
def _statement(head: str, row: str, size: int, tail: str) -> str:
    return f"{head} VALUES {', '.join([row] * size)} {tail}"


def select_packed(
    db: Db, decoder: "msgspec.json.Decoder[list[T]]", packed: str, rest: str, owner: object, keys: list[bytes]
) -> list[T]:
    """The results of `SELECT {packed} {rest} IN (keys)`. `packed` gives JSON, and `rest` takes `owner`."""
    found: list[T] = []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        size = 1 << (len(some) - 1).bit_length()  # A power of two, so that few statements are prepared.
        query = f"SELECT json_group_array({packed}) {rest} IN (?{', ?' * (size - 1)})"
        # The sqlite3 module looks for an adapter for each bytes object, but not for a bytearray.
        found += decoder.decode(
            db.execute(query, (owner, *map(bytearray, some), *some[: size - len(some)])).fetchone()[0]
        )
    return found
