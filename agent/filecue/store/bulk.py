"""Writing many rows."""

import functools
import itertools
from collections.abc import Sequence

from filecue.store.database import Db

_ROWS_AT_ONCE = 64  # With up to 15 columns, that stays within the 999 parameters of an old SQLite.


def insert_many(db: Db, head: str, row: str, rows: Sequence[Sequence[object]], tail: str = "") -> None:
    """Run `{head} VALUES {row} {tail}` for each of `rows`.

    `executemany` lets go of the GIL for each row, and while the loop is busy, getting it back takes milliseconds.
    """
    done = 0
    while left := len(rows) - done:
        size = min(1 << left.bit_length() - 1, _ROWS_AT_ONCE)  # A power of two, so that few statements are prepared.
        db.execute(_statement(head, row, size, tail), [*itertools.chain(*rows[done : done + size])])
        done += size


@functools.lru_cache(maxsize=128)
def _statement(head: str, row: str, size: int, tail: str) -> str:
    return f"{head} VALUES {', '.join([row] * size)} {tail}"
