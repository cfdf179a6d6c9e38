"""What runs did: attempts, their output and durations; and looking runs up."""

import json
from collections.abc import Callable
from os import fsdecode, fsencode
from typing import NamedTuple

import msgspec

from filecue.model.runs import Attempt, Run
from filecue.store import runs
from filecue.store.bulk import insert_many
from filecue.store.database import Db
from filecue.store.opening import out_of_order
from filecue_backends.value import Value

_ATTEMPT = ", ".join(Attempt.__struct_fields__)
_OR_UPDATE = """ON CONFLICT (run, step, attempt) DO UPDATE SET status = excluded.status, note = excluded.note,
    pid = excluded.pid, exit_code = excluded.exit_code, started = excluded.started, finished = excluded.finished,
    pid_seen = excluded.pid_seen, output = coalesce(excluded.output, output)"""
_DURATIONS_KEPT = 10


class Record(Value, frozen=True):
    """An attempt as it is stored."""

    run: int
    attempt: Attempt
    output: bytes = b""
    pid_seen: float | None = None


def save_attempts(db: Db, *records: Record) -> None:
    rows = [(one.run, *msgspec.structs.astuple(one.attempt), one.pid_seen, one.output or None) for one in records]
    head = f"INSERT INTO attempts (run, {_ATTEMPT}, pid_seen, output)"
    insert_many(db, head, "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows, _OR_UPDATE)


def drop_attempt(db: Db, seq: int, attempt: Attempt) -> None:
    db.execute("DELETE FROM attempts WHERE run = ? AND step = ? AND attempt = ?", (seq, attempt.step, attempt.attempt))


def attempts(db: Db, seq: int) -> list[Attempt]:
    rows = db.execute(f"SELECT {_ATTEMPT} FROM attempts WHERE run = ? ORDER BY rowid", (seq,))
    return [msgspec.convert(dict(zip(Attempt.__struct_fields__, row, strict=True)), Attempt) for row in rows]


def last_attempt_number(db: Db, seq: int, step: str) -> int:
    return db.execute("SELECT max(attempt) FROM attempts WHERE run = ? AND step = ?", (seq, step)).fetchone()[0] or 0


def leaders(db: Db, seq: int) -> dict[int, float]:
    query = "SELECT pid, pid_seen FROM attempts WHERE run = ? AND status = 'running' AND pid_seen IS NOT NULL"
    return dict(db.execute(query, (seq,)))


def output(db: Db, seq: int, attempt: Attempt) -> bytes:
    query = "SELECT CAST(output AS BLOB) FROM attempts WHERE run = ? AND step = ? AND attempt = ?"
    return db.execute(query, (seq, attempt.step, attempt.attempt)).fetchone()[0] or b""


def durations(db: Db, chain: str) -> dict[str, list[float]]:
    rows = db.execute("SELECT step, seconds FROM durations WHERE chain = ?", (chain,))
    return {step: json.loads(seconds) for step, seconds in rows}


def add_duration(db: Db, chain: str, step: str, seconds: float) -> None:
    row = db.execute("SELECT seconds FROM durations WHERE chain = ? AND step = ?", (chain, step)).fetchone()
    latest = [*(json.loads(row[0]) if row else ()), round(seconds, 3)][-_DURATIONS_KEPT:]
    db.execute("REPLACE INTO durations VALUES (?, ?, ?)", (chain, step, json.dumps(latest)))


class Filter(NamedTuple):
    source: str | None = None
    chain: str | None = None
    status: str | None = None
    path: str | None = None
    since: float | None = None
    until: float | None = None
    path_is_wanted: Callable[[str], bool] | None = None

    def sql(self, db: Db) -> tuple[str, list[object]]:
        if is_wanted := self.path_is_wanted:
            db.create_function("is_wanted", 1, lambda path: is_wanted(fsdecode(path)))
        conditions = {
            "source = ?": self.source,
            "chain = ?": self.chain,
            "status = ?": self.status,
            "created >= ?": self.since,
            "created < ?": self.until,
            "EXISTS (SELECT ? FROM run_files WHERE run = seq AND is_wanted(path))": is_wanted and 1,
            "seq IN (SELECT run FROM run_files WHERE path = ?)": self.path and fsencode(self.path),
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        return " AND ".join(given) or "TRUE", list(given.values())


def find(db: Db, wanted: Filter, limit: int, *, after: int = 0) -> list[Run]:
    condition, values = wanted.sql(db)
    found = runs.select(db, f"WHERE {condition} AND seq > ? ORDER BY seq LIMIT ?", [*values, after, limit])
    if found and found[0].seq <= after:
        raise out_of_order()
    return found


def before_the_last(db: Db, wanted: Filter, count: int) -> int:
    """The `after` from which `find` gives the latest `count` runs."""
    condition, values = wanted.sql(db)
    row = db.execute(
        f"SELECT seq FROM runs WHERE {condition} ORDER BY seq DESC LIMIT 1 OFFSET ?", (*values, count)
    ).fetchone()
    return int(row[0]) if row else 0


def latest(db: Db, wanted: Filter, count: int) -> list[Run]:
    return find(db, wanted, count, after=before_the_last(db, wanted, count))


def starting_with(db: Db, prefix: str) -> list[Run]:
    return runs.select(db, "WHERE id >= ? AND id < ? LIMIT 2", [prefix, prefix + "\x7f"])


class Depth(NamedTuple):
    queued: int = 0
    running: int = 0
    oldest: float | None = None
    waiting: str | None = None


def depths(db: Db) -> dict[str, Depth]:
    queued = db.execute(
        "SELECT source, count(*), min(created), max(waiting) FROM runs WHERE status = 'queued' GROUP BY source"
    )
    found = {source: Depth(number, 0, oldest, waiting) for source, number, oldest, waiting in queued}
    for run in runs.running(db):
        depth = found.get(run.source, Depth())
        found[run.source] = depth._replace(running=depth.running + 1)
    return found


def failures(db: Db, since: float) -> dict[str, int]:
    query = "SELECT source, count(*) FROM runs WHERE finished >= ? AND status = 'failed' GROUP BY source"
    return dict(db.execute(query, (since,)))


def unmended(db: Db) -> list[tuple[int, Run]]:
    """For each monitor, and each chain without one: how many runs have failed and are not made good, and the latest.

    A run is made good once each of its paths has had a later run that has succeeded.
    """
    rows = db.execute("""
        WITH failed AS (SELECT seq, runs.source, chain, path FROM runs INDEXED BY runs_failed
                        LEFT JOIN run_files ON run = seq WHERE status = 'failed'),
        successes AS (SELECT source, path, (
                SELECT run FROM run_files later INDEXED BY run_files_by_path CROSS JOIN runs ON seq = run
                WHERE later.path = one.path AND later.source = one.source AND status = 'succeeded'
                ORDER BY run DESC LIMIT 1) AS latest
            FROM failed one GROUP BY source, path)
        SELECT count(DISTINCT seq), max(seq) FROM failed LEFT JOIN successes USING (source, path)
        WHERE seq > ifnull(latest, 0) GROUP BY source, CASE source WHEN '' THEN chain END""").fetchall()
    return _with_runs(db, rows)


def stuck(db: Db, created_before: float) -> list[tuple[int, Run]]:
    """For each monitor: how many runs that old are put off again and again, as by an outage, and the oldest."""
    query = """SELECT count(*), min(seq) FROM runs WHERE status = 'queued' AND created < ?
        AND json_extract(cursor, '$.postponed') GROUP BY source"""
    return _with_runs(db, db.execute(query, (created_before,)).fetchall())


def has_postponed(db: Db, source: str) -> bool:
    query = """SELECT 1 FROM runs WHERE status IN ('queued', 'running') AND source = ?
        AND json_extract(cursor, '$.postponed')"""
    return db.execute(query, (source,)).fetchone() is not None


def _with_runs(db: Db, rows: list[tuple[int, int]]) -> list[tuple[int, Run]]:
    return [(number, run) for number, seq in rows if (run := runs.get(db, seq))]


def prune(db: Db, finished_before: float, limit: int) -> int:
    """A run that holds up a line stays."""
    holds_up = "status = 'failed' AND EXISTS (SELECT 1 FROM line WHERE run = seq)"
    query = f"DELETE FROM runs WHERE seq IN (SELECT seq FROM runs WHERE finished < ? AND NOT ({holds_up}) LIMIT ?)"
    return db.execute(query, (finished_before, limit)).rowcount


def give_space_back(db: Db, pages: int) -> bool:
    """Shrink the file by at most that many pages, and say whether there are more."""
    for _ in range(min(pages, db.execute("PRAGMA freelist_count").fetchone()[0])):
        db.execute("PRAGMA incremental_vacuum(1)").fetchall()  # The sqlite3 module steps this pragma only once.
    return bool(db.execute("PRAGMA freelist_count").fetchone()[0])
