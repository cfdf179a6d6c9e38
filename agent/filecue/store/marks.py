"""Up to when each timetable has been served. A mark moves in the transaction that starts the chain."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from filecue.store.database import Db


class Marks(NamedTuple):
    table: str
    name: str  # Its column for that.

    def renew(self, db: Db, schedules: Mapping[str, str], now: float) -> tuple[Collection[str], set[str]]:
        """Returns the names whose schedule is new, which is not held against the past, and those that have none now."""
        recorded = dict(db.execute(f"SELECT {self.name}, schedule FROM {self.table}"))
        new = {name: its for name, its in schedules.items() if recorded.get(name) != its}
        db.executemany(f"REPLACE INTO {self.table} VALUES (?, ?, ?)", [(*item, now) for item in new.items()])
        return new, recorded.keys() - schedules.keys()

    def of(self, db: Db, names: Iterable[str]) -> dict[str, float]:
        return dict(db.execute(f"SELECT {self.name}, judged FROM {self.table} {self._among}", (json.dumps([*names]),)))

    def advance(self, db: Db, names: Iterable[str], upto: float) -> None:
        """Never back, however the clock is set."""
        db.execute(f"UPDATE {self.table} SET judged = max(judged, ?) {self._among}", (upto, json.dumps([*names])))

    def forget(self, db: Db, names: Iterable[str]) -> None:
        db.execute(f"DELETE FROM {self.table} {self._among}", (json.dumps([*names]),))

    @property
    def _among(self) -> str:
        return f"WHERE {self.name} IN (SELECT value FROM json_each(?))"


DEADLINES, STARTS = Marks("deadlines", "monitor"), Marks("starts", "chain")
