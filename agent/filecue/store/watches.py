"""What named watches and waits leave on record, for `status` and `explain`."""

import json
from os import fsdecode
from typing import NamedTuple

import msgspec

from filecue.model import plain
from filecue.model.options import MonitorOptions
from filecue.model.remotes import Remote
from filecue.model.reports import Report
from filecue.store.database import Db
from filecue_backends.filesystem import Stat


class Definition(NamedTuple):
    options: MonitorOptions
    base: str
    denied: tuple[str, ...]
    remotes: tuple[Remote, ...] = ()


class Watch(NamedTuple):
    definition: Definition
    last_good_scan: float | None
    report: Report


def save(db: Db, snapshot: int, watch: Watch) -> None:
    row = (plain.dumps(watch.definition), watch.last_good_scan, watch.report.dumps(), snapshot)
    db.execute("REPLACE INTO watches SELECT id, ?, ?, ? FROM snapshots WHERE id = ?", row)


def by_name(db: Db) -> dict[str, tuple[Watch, bool]]:
    """Each, and whether a reset waits for it."""
    query = "SELECT name, definition, last_good_scan, report, reset FROM watches JOIN snapshots ON id = snapshot"
    return {
        fsdecode(name): (
            Watch(msgspec.convert(json.loads(options), Definition), scan, Report.loads(report)),
            bool(reset),
        )
        for name, options, scan, report, reset in db.execute(f"{query} ORDER BY name")
    }


def retries(db: Db, now: float) -> dict[str, dict[str, tuple[Stat, float]]]:
    """By watch and path: the version that its consumer has asked to have again later, and when."""
    query = (
        "SELECT name, path, version, not_before FROM deliveries JOIN snapshots ON id = snapshot WHERE not_before > ?"
    )
    found: dict[str, dict[str, tuple[Stat, float]]] = {}
    for name, path, version, due in db.execute(query, (now,)):
        found.setdefault(fsdecode(name), {})[fsdecode(path)] = Stat(*json.loads(version)), due
    return found


def are_any(db: Db) -> bool:
    return db.execute("SELECT 1 FROM watches").fetchone() is not None
