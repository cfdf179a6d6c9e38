"""Archiving, quarantining and bringing back a run's files: record the intent, move, record the result."""

import logging
import os

from filecue.model.records import Mark, Row
from filecue.model.text import show
from filecue.runs import shares
from filecue.runs.journal import Journal
from filecue.runs.rules.progress import Postponed
from filecue.runs.site import Feed
from filecue.store import files, history, runs, snapshots
from filecue.store.database import Db
from filecue.store.history import Moving
from filecue_backends.blocking.disk import Stalled
from filecue_backends.blocking.helpers import HelperError
from filecue_backends.local import moves
from filecue_backends.local.moves import Move, Moved
from filecue_backends.local.stats import Stat

log = logging.getLogger("filecue")


async def intend(journal: Journal, feed: Feed, folder: str) -> None:
    run = journal.run
    versions = {file.path: file.stat for file in journal.files if file.stat}
    planned = []
    for index, (path, version) in enumerate((versions | await feed.companions(versions)).items()):
        target = os.path.join(folder, path.removeprefix(feed.base_of(path)).lstrip("/"))
        planned.append(Moving(Move(path, target, version, f"{run.id}-{index}" if index else run.id), None))
    journal.note(lambda db: history.set_moves(db, run.seq, planned))
    journal.note(lambda db: _mark_leaving(db, run.source, versions))
    run.cursor.phase = "moves"
    await journal.commit()


async def carry_out(journal: Journal, feed: Feed, folder: str | None) -> str | None:
    """Do or finish the intended moves, into the configured `folder`. Returns what went wrong, if anything did."""
    run = journal.run
    if folder:
        await shares.require(journal.site, folder)
    done = await _move(journal, feed)
    if any(not (moved.target or moved.problem) for _, moved in done):  # A file on an absent share seems gone.
        await _require_home(journal, feed)
    journal.note(lambda db: history.set_moves(db, run.seq, [Moving(move, moved.target) for move, moved in done]))
    journal.note(lambda db: _settle_rows(db, run.source, done))
    for move, moved in done:
        if moved.problem:
            return f"cannot move {show(move.source)} to {show(os.path.dirname(move.target))}: {moved.problem}"
        if moved.target is None:
            log.info("run %s did not move %s: it has changed or gone since the run began", run.id, show(move.source))
    return None


async def bring_back(journal: Journal, feed: Feed) -> str | None:
    """Carry out the moves that `retry` or `replay` recorded, so that the monitor takes the files for the old ones."""
    run = journal.run
    await _require_home(journal, feed)
    done = await _move(journal, feed)
    for move, moved in done:
        if moved.target != move.target:
            reason = moved.problem or ("another file has its name" if moved.target else "it has changed or gone")
            return f"cannot bring back {show(move.source)}: {reason}"
    returned = {move.target for move, _ in done}
    seen = await feed.look([file for file in journal.files if file.path in returned])
    journal.files = [file._replace(stat=seen[file.path].stat) if file.path in seen else file for file in journal.files]

    def record(db: Db) -> None:
        history.set_moves(db, run.seq, [])
        snapshot = snapshots.find(db, "agent", run.source) if run.origin is None else None
        for file in journal.files:
            if file.path in returned and file.stat:
                runs.update_file(db, run.seq, file)
                if snapshot:
                    files.advance(db, snapshot.id, [files.Update(file.path, None, Row(file.stat, Mark.KNOWN))])

    journal.note(record)
    return None


async def _require_home(journal: Journal, feed: Feed) -> None:
    """Postpones the run while the folder in which one of its files landed is unavailable."""
    for path, found in (await feed.look(journal.files)).items():
        if found.is_outage:
            raise Postponed(f"{show(path)}: {found.reason}")


async def _move(journal: Journal, feed: Feed) -> list[tuple[Move, Moved]]:
    intended = await journal.site.db.read(history.moves, journal.run.seq)
    is_way_back = journal.run.cursor.phase == "restore"
    planned = [move._replace(allow_open=feed.allows_open, needs_its_name=is_way_back) for move, _ in intended]
    try:
        for folder in {os.path.dirname(move.source) for move in planned}:
            if feed.disk.is_stuck(folder):
                raise Stalled(folder)
        return list(zip(planned, await feed.disk.call(moves.move, planned), strict=True))
    except (Stalled, HelperError) as error:
        raise Postponed(f"moving its files: {error}") from None


def _mark_leaving(db: Db, source: str, versions: dict[str, Stat]) -> None:
    """From now on the monitor does not take these files' going for a delete, even after a crash."""
    if snapshot := snapshots.find(db, "agent", source):
        rows = files.rows(db, snapshot.id, versions)
        same = {path: row for path, row in rows.items() if row.stat[:2] == versions[path][:2]}
        updates = [files.Update(path, row, row._replace(mark=Mark.LEAVING)) for path, row in same.items()]
        files.advance(db, snapshot.id, updates)


def _settle_rows(db: Db, source: str, done: list[tuple[Move, Moved]]) -> None:
    if snapshot := snapshots.find(db, "agent", source):
        gone = {move.source for move, moved in done if moved.target}
        for path, row in files.rows(db, snapshot.id, (move.source for move, _ in done)).items():
            if row.mark is Mark.LEAVING:
                after = None if path in gone else row._replace(mark=Mark.KNOWN)
                files.advance(db, snapshot.id, [files.Update(path, row, after)])
