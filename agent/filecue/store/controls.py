"""What operators have switched, what the agent reports, and what it has raised an alarm about."""

from collections.abc import Collection, Iterable, Mapping
from os import fsdecode, fsencode

from filecue.store.database import Db


def version(db: Db) -> int:
    """A number that moves when another connection commits."""
    return int(db.execute("PRAGMA data_version").fetchone()[0])


def variables(db: Db) -> dict[str, str]:
    return {name: fsdecode(value) for name, value in db.execute("SELECT * FROM variables")}


def save_variables(db: Db, values: Mapping[str, str]) -> None:
    db.executemany("REPLACE INTO variables VALUES (?, ?)", [(name, fsencode(value)) for name, value in values.items()])


def paused(db: Db) -> set[str]:
    return {source for (source,) in db.execute("SELECT source FROM paused")}


def set_paused(db: Db, source: str, is_paused: bool) -> None:
    db.execute("REPLACE INTO paused VALUES (?)" if is_paused else "DELETE FROM paused WHERE source = ?", (source,))


def skips(db: Db) -> dict[str, bool]:
    """The chains that skip steps, and for each whether only critical steps run."""
    return {chain: bool(only) for chain, only in db.execute("SELECT chain, only_critical FROM skips")}


def skip(db: Db, chains: Iterable[str], only_critical: bool) -> None:
    db.executemany("REPLACE INTO skips VALUES (?, ?)", [(chain, only_critical) for chain in chains])


def unskip(db: Db, chains: Iterable[str]) -> None:
    db.executemany("DELETE FROM skips WHERE chain = ?", [(chain,) for chain in chains])


def reports(db: Db) -> dict[str, tuple[float | None, str]]:
    return {source: (scan, text) for source, scan, text in db.execute("SELECT * FROM reports")}


def report(db: Db, source: str) -> str | None:
    row = db.execute("SELECT report FROM reports WHERE source = ?", (source,)).fetchone()
    return str(row[0]) if row else None


def save_reports(db: Db, changed: list[tuple[str, str]], scans: list[tuple[float, str]]) -> None:
    query = "INSERT INTO reports VALUES (?, NULL, ?) ON CONFLICT (source) DO UPDATE SET report = excluded.report"
    db.executemany(query, changed)
    db.executemany("UPDATE reports SET last_good_scan = ? WHERE source = ?", scans)


def forget_sources_but(db: Db, sources: Collection[str]) -> None:
    for table in ("reports", "problems"):
        gone = [row for row in db.execute(f"SELECT DISTINCT source FROM {table}").fetchall() if row[0] not in sources]
        db.executemany(f"DELETE FROM {table} WHERE source = ?", gone)


def forget_source(db: Db, source: str) -> None:
    for table in ("reports", "problems"):
        db.execute(f"DELETE FROM {table} WHERE source = ?", (source,))


def problems(db: Db) -> list[tuple[str, str, str]]:
    return [(source, kind, fsdecode(path)) for source, kind, path in db.execute("SELECT * FROM problems")]


def add_problem(db: Db, source: str, kind: str, path: str) -> None:
    db.execute("REPLACE INTO problems VALUES (?, ?, ?)", (source, kind, fsencode(path)))


def drop_problem(db: Db, source: str, kind: str, path: str) -> None:
    db.execute("DELETE FROM problems WHERE source = ? AND kind = ? AND path = ?", (source, kind, fsencode(path)))
