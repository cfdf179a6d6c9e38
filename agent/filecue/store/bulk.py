"""Writing many rows."""

import itertools
from collections.abc import Sequence

from filecue.store.database import Db

_ROWS_AT_ONCE = 64  # With up to 15 columns, that stays within the 999 parameters of an old SQLite.


def insert_many(db: Db, head: str, row: str, rows: Sequence[Sequence[object]]) -> None:
    """Run `{head} VALUES {row}` for each of `rows`.

    `executemany` lets go of the GIL for each row, and while the loop is busy, getting it back takes milliseconds.
    """
    whole = len(rows) - len(rows) % _ROWS_AT_ONCE
    if whole:
        groups = ([*itertools.chain(*rows[at : at + _ROWS_AT_ONCE])] for at in range(0, whole, _ROWS_AT_ONCE))
        db.executemany(f"{head} VALUES {', '.join([row] * _ROWS_AT_ONCE)}", groups)
    if rest := rows[whole:]:
        db.executemany(f"{head} VALUES {row}", rest)
