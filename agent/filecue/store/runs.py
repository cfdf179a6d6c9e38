"""Runs: the queue."""

import functools
import json
import operator
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from filecue.model.runs import Cause, Cursor, Lane, Origin, Run, new_run_ids
from filecue.store.bulk import insert_many
from filecue.store.database import Db

_FIELDS = Run.__struct_fields__
# The sqlite3 module lets go of the GIL for every column of every row, which costs far more than packing them does.
COLUMNS = f"json_array({', '.join(f'runs.{field}' for field in _FIELDS)})"
_ALIKE = [field for field in _FIELDS if field not in ("seq", "id")]
_INSERT = f"INSERT INTO runs (id, {', '.join(_ALIKE)}) SELECT value{', ?' * len(_ALIKE)} FROM json_each(?)"
_IS_BLOCKED = """EXISTS (
    SELECT 1 FROM run_files mine JOIN run_files other INDEXED BY run_files_slots USING (source, path)
    WHERE mine.run = runs.seq AND other.slot = 'active' AND other.run != runs.seq)"""

_IS_FREE = f"status = 'queued' AND source NOT IN (SELECT source FROM paused) AND NOT {_IS_BLOCKED}"
_SAVED = "status, started, finished, due, delay, room, waiting, locks, cursor, params"
_SAVE = f"""UPDATE runs SET ({_SAVED}) = (
    SELECT status, started, finished, CASE WHEN runs.cancel THEN 0 ELSE due END, delay, room, waiting, locks, cursor,
           params FROM new WHERE new.seq = runs.seq) WHERE seq IN (SELECT seq FROM new)"""
_CURSOR = msgspec.json.Decoder(Cursor)


@functools.cache
def _row_decoder() -> "msgspec.json.Decoder[Any]":
    """It checks the types, since a damaged file may have lost them."""
    as_text = {"cursor": str, "params": str, "origin": str | None}
    fields = [(field.name, as_text.get(field.name, field.type)) for field in msgspec.structs.fields(Run)]
    return msgspec.json.Decoder(msgspec.defstruct("Row", fields, array_like=True, gc=False), strict=False)


def decode(packed: str) -> Run:
    row = _row_decoder().decode(packed)
    row.cursor = _CURSOR.decode(row.cursor)
    row.params = {} if row.params == "{}" else _decode_params(row.params)
    row.origin = None if row.origin is None else msgspec.json.decode(row.origin, type=Origin)
    return Run(**msgspec.structs.asdict(row))


def _decode_params(text: str) -> dict[str, str]:
    return msgspec.convert(json.loads(text), dict[str, str])  # Not decoded by msgspec: a name need not be UTF-8.


def _cursor(run: Run) -> str:
    return msgspec.json.encode(run.cursor).decode()


def _params(run: Run) -> str:
    return json.dumps(run.params) if run.params else "{}"


def insert(db: Db, run: Run) -> int:
    return _insert(db, run, [run.id])[0]


def insert_alike(db: Db, model: Run, count: int) -> range:
    """Insert that many runs which differ from `model` only in their ids, and return their seqs."""
    return _insert(db, model, new_run_ids(count))


def _insert(db: Db, run: Run, ids: list[str]) -> range:
    origin = run.origin and msgspec.json.encode(run.origin).decode()
    row = msgspec.structs.asdict(run) | {"cursor": _cursor(run), "params": _params(run), "origin": origin}
    last = db.execute(_INSERT, (*map(row.get, _ALIKE), json.dumps(ids))).lastrowid
    assert last is not None
    return range(last - len(ids) + 1, last + 1)


def save(db: Db, *runs: Run) -> None:
    """All but `cancel`, which belongs to the operator. A cancelled run does not wait."""
    latest = {run.seq: run for run in runs}.values()
    rows = [
        (r.seq, r.status, r.started, r.finished, r.due, r.delay, r.room, r.waiting, r.locks, _cursor(r), _params(r))
        for r in latest
    ]
    insert_many(db, f"WITH new (seq, {_SAVED}) AS (", "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows, f") {_SAVE}")
    if ended := [run.seq for run in latest if run.finished is not None]:
        db.execute("UPDATE run_files SET slot = NULL WHERE run IN (SELECT value FROM json_each(?))", (str(ended),))


def set_job(db: Db, seq: int, chain: str, route: str | None) -> None:
    db.execute("UPDATE runs SET chain = ?, route = ? WHERE seq = ?", (chain, route, seq))


def set_cancel(db: Db, seq: int, cancel: bool) -> None:
    db.execute("UPDATE runs SET cancel = ? WHERE seq = ?", (cancel, seq))


def delete(db: Db, seq: int) -> None:
    db.execute("DELETE FROM runs WHERE seq = ?", (seq,))


def select(db: Db, rest: str, parameters: Iterable[object] = ()) -> list[Run]:
    """Oldest first. They come as the lines of one value, since each row would let go of the GIL again."""
    query = f"SELECT group_concat(packed, char(10)) FROM (SELECT {COLUMNS} AS packed FROM runs {rest})"
    (lines,) = db.execute(query, tuple(parameters)).fetchone()
    return sorted(map(decode, lines.split("\n")), key=operator.attrgetter("seq")) if lines else []


def get(db: Db, seq: int) -> Run | None:
    return next(iter(select(db, "WHERE seq = ?", [seq])), None)


def with_ids(db: Db, ids: Collection[str]) -> list[Run]:
    return select(db, "WHERE id IN (SELECT value FROM json_each(?))", [json.dumps(list(ids))])


def running(db: Db) -> list[Run]:
    return select(db, "WHERE started IS NOT NULL AND finished IS NULL AND status = 'running'")


def leased(db: Db, source: str) -> list[Run]:
    query = "WHERE status = 'queued' AND source = ? AND json_extract(cursor, '$.leased')"
    return select(db, query, [source])


def to_cancel(db: Db) -> set[int]:
    return {
        seq for (seq,) in db.execute("SELECT seq FROM runs WHERE started IS NOT NULL AND finished IS NULL AND cancel")
    }


def under_way(db: Db, chain: str) -> set[int]:
    query = "SELECT seq FROM runs WHERE chain = ? AND started IS NOT NULL AND finished IS NULL"
    return {seq for (seq,) in db.execute(query, (chain,))}


def lanes(db: Db, *, only_unbegun: bool = False) -> list[Lane]:
    """Those that have queued runs."""
    query = "SELECT DISTINCT source, chain, locks FROM runs WHERE status = 'queued'"
    return [*map(Lane._make, db.execute(query + " AND started IS NULL" * only_unbegun))]


def heads(db: Db, lane: Lane, limit: int, *, but: Iterable[int] = (), only_begun: bool = False) -> list[Run]:
    """The oldest runs in a lane that are due, and whose paths have no other run under way."""
    where = "INDEXED BY runs_under_way WHERE started IS NOT NULL AND finished IS NULL AND" if only_begun else "WHERE"
    in_line = "source = ? AND chain = ? AND locks = ? AND status = 'queued' AND due = 0"
    rest = f"seq NOT IN (SELECT value FROM json_each(?)) AND NOT {_IS_BLOCKED} ORDER BY seq LIMIT ?"
    return select(db, f"{where} {in_line} AND {rest}", (*lane, str(list(but)), limit))


def those_free(db: Db, seqs: list[int]) -> list[Run]:
    """Those that are queued, whose source is not paused, and none of whose paths has another run under way."""
    return select(db, f"NOT INDEXED WHERE seq IN (SELECT value FROM json_each(?)) AND {_IS_FREE}", (str(seqs),))


def get_if_free(db: Db, seq: int) -> Run | None:
    return next(iter(those_free(db, [seq])), None)


def wake(db: Db, now: float, *, batches_too: bool) -> set[Lane]:
    """Let the runs whose time has come start, and return their lanes."""
    due = "status = 'queued' AND due > 0 AND " + ("(due <= ? OR room > 0)" if batches_too else "due <= ?")
    woken = set(map(Lane._make, db.execute(f"SELECT source, chain, locks FROM runs WHERE {due}", (now,))))
    db.execute(f"UPDATE runs SET due = 0 WHERE {due}", (now,))
    return woken


def start_chain(db: Db, chain: str, cause: Cause, params: dict[str, str], now: float) -> Run:
    """Queue a run that has no source and no files."""
    run = Run(chain=chain, cause=cause, created=now, params=params)
    run.seq = insert(db, run)
    return run


def end_wait(db: Db, seq: int) -> None:
    """Let a run start that waits for its file, and not for its batch or a retry."""
    db.execute("UPDATE runs SET due = 0 WHERE seq = ? AND json_extract(cursor, '$.postponed')", (seq,))


def bound_delays(db: Db, now: float) -> None:
    """No run waits longer from now than it was to wait at all, however the clock has been set since."""
    db.execute("UPDATE runs SET due = ? + delay WHERE status = 'queued' AND due > 0 AND due > ? + delay", (now, now))


def leave_unannounced(db: Db, seq: int) -> None:
    db.execute("REPLACE INTO unannounced VALUES (?)", (seq,))


def has_unannounced(db: Db) -> bool:
    return db.execute("SELECT 1 FROM unannounced").fetchone() is not None


def take_unannounced(db: Db) -> list[Run]:
    found = select(db, "WHERE seq IN (SELECT run FROM unannounced) AND status != 'running'")
    db.execute("DELETE FROM unannounced")
    return found


def next_due(db: Db) -> float | None:
    due: float | None = db.execute("SELECT min(due) FROM runs WHERE status = 'queued' AND due > 0").fetchone()[0]
    return due


def soon_due(db: Db, most_postponed: int) -> list[Run]:
    """Runs that wait out a delay, unless they have been put off again and again."""
    query = "WHERE status = 'queued' AND due > 0 AND ifnull(json_extract(cursor, '$.postponed'), 0) <= ? LIMIT 1"
    return select(db, query, [most_postponed])


def open_batch(db: Db, source: str, chain: str, route: str | None) -> Run | None:
    query = "WHERE source = ? AND chain = ? AND room > 0 AND route IS ? ORDER BY seq LIMIT 1"
    return next(iter(select(db, query, [source, chain, route])), None)
