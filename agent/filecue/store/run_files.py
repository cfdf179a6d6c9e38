"""The files of runs, and those that their wait steps found."""

import json
from collections.abc import Iterable, Iterator
from os import fsdecode, fsencode
from typing import Literal, NamedTuple

import msgspec

from filecue.model.records import Event
from filecue.model.runs import FoundFile, Run, RunFile
from filecue.store import runs
from filecue.store.bulk import insert_many, select_packed
from filecue.store.database import Db
from filecue.store.opening import out_of_order
from filecue_backends.filesystem import Stat

# For each source, a path is in at most one run that is under way and one that is queued. The queued one takes newer
# versions as they become ready.
Turn = Literal["queued", "active"] | None

# The sqlite3 module lets go of the GIL for every column of every row, which costs far more than packing them does.
_FILE = "json_array(run, hex(path), event, size, mtime, ctime, inode, hex(digest), rounds, place, hex(key))"
_Number = int | None
_Packed = tuple[int, str, Event, _Number, _Number, _Number, _Number, str, int, int, str]
_ONE, _SEVERAL = msgspec.json.Decoder(_Packed), msgspec.json.Decoder(list[_Packed])
_MOST_COMPARED = 20


def _file(packed: str) -> tuple[int, RunFile]:
    return _unpack(_ONE.decode(packed))


def _unpack(packed: _Packed) -> tuple[int, RunFile]:
    seq, path, event, size, mtime, ctime, inode, digest, rounds, place, key = packed
    if size is None:
        stat = None
    elif mtime is None or ctime is None or inode is None:
        raise msgspec.ValidationError("a file of a run has half a stat")
    else:
        stat = Stat(size, mtime, ctime, inode)
    its_digest, its_key = bytes.fromhex(digest) if digest else None, bytes.fromhex(key) if key else None
    return seq, RunFile(fsdecode(bytes.fromhex(path)), event, stat, its_digest, rounds, place, its_key)


def _numbers(file: RunFile) -> tuple[_Number, ...]:
    return file.stat.as_tuple() if file.stat else (None,) * 4


def of_run(db: Db, seq: int) -> list[RunFile]:
    return of_runs(db, [seq])[seq]


def of_runs(db: Db, seqs: list[int]) -> dict[int, list[RunFile]]:
    found: dict[int, list[RunFile]] = {seq: [] for seq in seqs}
    query = f"SELECT json_group_array({_FILE}) FROM run_files WHERE run IN (SELECT value FROM json_each(?))"
    for seq, file in map(_unpack, _SEVERAL.decode(db.execute(query, (str(seqs),)).fetchone()[0])):
        if seq not in found:
            raise out_of_order()
        found[seq].append(file)
    for files in found.values():
        if len(files) > 1 and files[0].place:
            files.sort(key=lambda file: file.place)
    return found


def has_any(db: Db, seq: int) -> bool:
    return db.execute("SELECT 1 FROM run_files WHERE run = ?", (seq,)).fetchone() is not None


def add(db: Db, run: Run, file: RunFile, slot: Turn) -> None:
    _insert(db, run.source, slot, [(run.seq, file)])


def put_in_queue(db: Db, source: str, files: Iterable[tuple[int, RunFile]]) -> None:
    """Each file comes with the seq of its run."""
    _insert(db, source, "queued", files)


def _insert(db: Db, source: str, slot: Turn, files: Iterable[tuple[int, RunFile]]) -> None:
    # The sqlite3 module looks for an adapter for each bytes object and None, but not for a bytearray.
    rows = [
        (
            seq,
            bytearray(fsencode(f.path)),
            source,
            slot,
            f.event,
            *_numbers(f),
            f.digest or 0,
            f.rounds,
            f.place,
            f.key or 0,
        )
        for seq, f in files
    ]
    insert_many(db, "INSERT INTO run_files", "(?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?, ?, nullif(?, 0))", rows)


def update(db: Db, seq: int, *files: RunFile) -> None:
    db.executemany(
        """UPDATE run_files SET event = ?, size = ?, mtime = ?, ctime = ?, inode = ?, digest = ?, rounds = ?, key = ?
           WHERE run = ? AND path = ?""",
        [(f.event, *_numbers(f), f.digest, f.rounds, f.key, seq, fsencode(f.path)) for f in files],
    )


def remove(db: Db, seq: int, path: str) -> None:
    db.execute("DELETE FROM run_files WHERE run = ? AND path = ?", (seq, fsencode(path)))


def hand_over(db: Db, seq: int, path: str, to: int) -> None:
    db.execute("UPDATE run_files SET run = ? WHERE run = ? AND path = ?", (to, seq, fsencode(path)))


def activate(db: Db, seqs: list[int]) -> None:
    query = "UPDATE run_files SET slot = 'active' WHERE run IN (SELECT value FROM json_each(?)) AND source != ''"
    db.execute(query, (str(seqs),))


def put_in_line(db: Db, seq: int, path: str) -> None:
    """Let the run take newer versions of the file again, unless another queued run does."""
    db.execute("UPDATE OR IGNORE run_files SET slot = 'queued' WHERE run = ? AND path = ?", (seq, fsencode(path)))


def queued_for(db: Db, source: str, path: str) -> tuple[int, RunFile] | None:
    return next(iter(queued_for_each(db, source, [path]).values()), None)


def queued_for_each(db: Db, source: str, paths: list[str]) -> dict[str, tuple[int, RunFile]]:
    """For those of the paths that a queued run has: that run's seq, and the file as it has it."""
    rest = "FROM run_files INDEXED BY run_files_slots WHERE source = ? AND slot = 'queued' AND path"
    found = select_packed(db, _SEVERAL, _FILE, rest, source, [*map(fsencode, paths)])
    return {file.path: (seq, file) for seq, file in map(_unpack, found)}


def active_for(db: Db, source: str, path: str) -> int | None:
    query = "SELECT run FROM run_files INDEXED BY run_files_slots WHERE source = ? AND path = ? AND slot = 'active'"
    row = db.execute(query, (source, fsencode(path))).fetchone()
    return int(row[0]) if row else None


def is_a_batch(db: Db, seq: int) -> bool:
    """Whether it has several files that are no set."""
    return (
        db.execute("SELECT 1 FROM run_files WHERE run = ? AND NOT place LIMIT 1 OFFSET 1", (seq,)).fetchone()
        is not None
    )


class Holder(NamedTuple):
    run: Run
    file: RunFile


def holders(db: Db, source: str, path: str) -> list[Holder]:
    """The source's latest runs of a path, newest first."""
    rows = db.execute(
        f"""SELECT {_FILE}, {runs.COLUMNS} FROM run_files INDEXED BY run_files_by_path CROSS JOIN runs ON seq = run
            WHERE path = ? AND run_files.source = ? ORDER BY run DESC LIMIT {_MOST_COMPARED}""",
        (fsencode(path), source),
    )
    return [Holder(runs.decode(run), _file(packed)[1]) for packed, run in rows]


def runs_from(db: Db, source: str, path: str, first: int) -> Iterator[Run]:
    """The runs of a path from the run `first` on. If that is none of them, from the one before it."""
    of_it = "run_files INDEXED BY run_files_by_path {} WHERE path = :path AND run_files.source = :source"
    query = f"""SELECT {runs.COLUMNS} FROM {of_it.format("CROSS JOIN runs ON seq = run")} AND event != 'delete'
        AND run >= ifnull((SELECT run FROM {of_it.format("")} AND run <= :first ORDER BY run DESC LIMIT 1), :first)
        ORDER BY run"""
    return (
        runs.decode(run) for (run,) in db.execute(query, {"path": fsencode(path), "source": source, "first": first})
    )


def with_key(db: Db, source: str, key: bytes, since: float, path: str | None = None) -> Iterator[Holder]:
    """The source's runs with such a file that had not ended by then, and are no duplicates. The oldest is first."""
    index, of_a_path = ("run_files_by_key", "? IS NULL") if path is None else ("run_files_by_path", "path = ?")
    query = f"""SELECT {_FILE}, {runs.COLUMNS} FROM run_files INDEXED BY {index} CROSS JOIN runs ON seq = run
        WHERE run_files.source = ? AND key = ? AND {of_a_path} AND ifnull(finished, ?) >= ? AND run > ?
        AND status NOT IN ('duplicate', 'superseded', 'vanished') AND json_extract(cursor, '$.duplicate_of') IS NULL
        ORDER BY run LIMIT 1"""
    after = 0  # One at a time, since the first mostly settles it, and thousands of files can be alike.
    while row := db.execute(query, (source, key, path and fsencode(path), since, since, after)).fetchone():
        seq, file = _file(row[0])
        if seq <= after:
            raise out_of_order()
        after = seq
        yield Holder(runs.decode(row[1]), file)


def rounds_of_run_at(db: Db, sources: list[str], path: str, moment: float, grain: float) -> int | None:
    """The `rounds` of the file in the run whose job had it at that moment, if one had."""
    row = db.execute(
        """SELECT max(rounds) FROM (SELECT run, rounds FROM run_files INDEXED BY run_files_by_path
                                    WHERE path = ? AND source IN (SELECT value FROM json_each(?))
                                    ORDER BY run DESC LIMIT 8) JOIN attempts USING (run)
           WHERE started - ? <= ? AND ifnull(finished, ?) >= ?""",
        (fsencode(path), json.dumps(sources), grain, moment, moment, moment),
    ).fetchone()
    return None if row[0] is None else int(row[0])


def found(db: Db, seq: int) -> list[FoundFile]:
    file = _FILE.replace("rounds, place, hex(key)", "0, 0, ''")
    query = f"SELECT {file}, step, snapshot, base FROM found_files WHERE run = ?"
    rows = db.execute(query, (seq,))
    return [FoundFile(step, id_, fsdecode(base), _file(packed)[1]) for packed, step, id_, base in rows]


def last_to_find(db: Db, path: str, snapshot: int) -> int | None:
    """The latest run of that path in which the wait step with that snapshot has found files."""
    query = "SELECT max(run) FROM run_files JOIN found_files USING (run) WHERE run_files.path = ? AND snapshot = ?"
    seq: int | None = db.execute(query, (fsencode(path), snapshot)).fetchone()[0]
    return seq


def save_found(db: Db, seq: int, files: Iterable[FoundFile]) -> None:
    db.execute("DELETE FROM found_files WHERE run = ?", (seq,))
    db.executemany(
        "INSERT INTO found_files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            (seq, fsencode(f.path), step, snapshot, fsencode(base), f.event, *_numbers(f), f.digest)
            for step, snapshot, base, f in files
        ),
    )


def was_found_later(db: Db, seq: int, one: FoundFile, stat: Stat) -> bool:
    """Whether the same wait step has since given this version to another run."""
    query = "SELECT 1 FROM found_files WHERE path = ? AND snapshot = ? AND run != ? AND ctime = ? AND inode = ?"
    return (
        db.execute(query, (fsencode(one.file.path), one.snapshot, seq, stat.ctime, stat.inode)).fetchone() is not None
    )
