"""Putting files into the queue, and admitting a run from it. These run inside a transaction."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec

from filecue.config.schema import Batch
from filecue.model.records import Mark
from filecue.model.runs import Cause, Cursor, Run, RunFile, Status
from filecue.model.text import show
from filecue.runs.rules.progress import postponement
from filecue.store import files, runs, snapshots
from filecue.store.database import Db
from filecue_backends.local.stats import Stat


class Arrival(NamedTuple):
    file: RunFile
    chain: str
    route: str | None


def enqueue(
    db: Db, source: str, arrivals: Iterable[Arrival], batch: Batch | None, now: float, cause: Cause = "change"
) -> list[Run]:
    """Queue a run for each file, or add it to a batch. Returns the queued runs that a delete has left empty."""
    emptied = []
    filling: dict[tuple[str, str | None], Run] = {}
    for file, chain, route in arrivals:
        if twin := runs.queued_for(db, source, file.path):
            seq, queued = twin
            if file.event != "delete" or queued.event == "delete":
                # The job has not seen the first change, so both are one: a new file stays new.
                runs.update_file(db, seq, file._replace(event="create") if queued.event == "create" else file)
                continue
            emptied += _take_out(db, seq, queued, now, "vanished")
        run = filling.get((chain, route)) or (runs.open_batch(db, source, chain, route) if batch else None)
        if run is None or not run.room:
            due, room = (now + batch.max_wait, batch.max_files) if batch else (0, 0)
            run = Run(source=source, chain=chain, route=route, cause=cause, created=now, due=due, room=room)
            run.seq = runs.insert(db, run)
        runs.add_file(db, run.seq, source, file, "queued")
        if batch:
            filling[chain, route] = run
            run.room -= 1
            if not run.room:
                run.due = 0
                runs.save(db, filling.pop((chain, route)))
    for run in filling.values():
        if (stored := runs.get(db, run.seq)) and stored.status == "queued":
            runs.save(db, run)
    return emptied


def _take_out(db: Db, seq: int, file: RunFile, now: float, status: Status | None) -> list[Run]:
    """Remove a file from a queued run. A run that is left empty ends with `status`, or without one is forgotten."""
    runs.remove_file(db, seq, file.path)
    run = runs.get(db, seq)
    if run is None or runs.has_files(db, seq):
        return []
    if status is None:
        runs.delete(db, seq)
        return []
    runs.add_file(db, seq, run.source, file, None)  # History should still say which file it was.
    return [end(db, run, status, now)]


def end(db: Db, run: Run, status: Status, now: float) -> Run:
    run = msgspec.structs.replace(run, status=status, finished=now, due=0, room=0, waiting=None)
    runs.save(db, run)
    return run


def start_chain(db: Db, chain: str, cause: Cause, params: dict[str, str], now: float) -> Run:
    run = Run(chain=chain, cause=cause, created=now, params=params)
    run.seq = runs.insert(db, run)
    return run


class Seen(NamedTuple):
    """What a last look at a run's file found. `settled` leaves it to the snapshot whether the file may go."""

    verdict: Literal["go", "settled?", "wait", "gone", "refuse"]
    stat: Stat | None = None
    reason: str = ""
    delay: float = 0
    is_outage: bool = False
    may_last: bool = False  # This version will never be able to go.


class Admission(NamedTuple):
    """`run.status` says what became of it. There is no `run` if it may not start now and was left as it was."""

    run: Run | None
    files: list[RunFile] = []
    changing: list[str] = []


def admit(db: Db, seq: int, seen: Mapping[str, Seen] | None, max_runs: int | None, now: float) -> Admission:
    """Start a queued run, which the caller then saves. Past its first step, `seen` has only the files to wait for."""
    if (run := runs.get_if_free(db, seq)) is None:
        return Admission(None)
    mine = runs.files(db, seq)
    if run.cancel and run.cursor.phase == "steps":
        return Admission(end(db, run, "cancelled", now), mine)
    if max_runs is not None and run.started is None and len(runs.under_way(db, run.chain)) >= max_runs:
        return Admission(None)
    waiting: dict[str, Seen] = {}
    if seen and run.cursor.passed:
        runs.save(db, _postponed(run, seen, now))
        return Admission(run, [], list(seen))
    if seen is not None and mine and not run.cursor.passed:
        verdicts = _judge(db, run, mine, seen)
        if refusal := next((found for found in verdicts.values() if found.verdict == "refuse"), None):
            run.cursor.error = refusal.reason
            return Admission(end(db, run, "failed", now), mine)
        if all(found.verdict == "gone" for found in verdicts.values()):
            run.cursor.error = f"{run.cursor.step}: failed, and its file has gone" if run.cursor.failures else None
            return Admission(end(db, run, "vanished", now), mine)
        for path in (path for path, found in verdicts.items() if found.verdict == "gone"):
            runs.remove_file(db, seq, path)
        waiting = {path: found for path, found in verdicts.items() if found.verdict == "wait"}
        # A batch that has begun keeps its files, so that a repeat of any of them has the same run id.
        has_begun = bool(run.started or run.cursor.retried)
        stays_whole = has_begun and not all(found.may_last for found in waiting.values())
        if waiting and (stays_whole or not any(found.verdict == "go" for found in verdicts.values())):
            runs.save(db, _postponed(run, waiting, now))
            return Admission(run, [], list(waiting))
        if waiting:  # The rest of the batch does not wait for these.
            rest = Run(source=run.source, chain=run.chain, route=run.route, cause=run.cause, created=run.created)
            rest.cursor.retried = has_begun
            rest.seq = runs.insert(db, _postponed(rest, waiting, now))
            for path in waiting:
                runs.hand_file_over(db, seq, path, to=rest.seq)
        going = ((file, verdicts[file.path]) for file in mine if verdicts[file.path].verdict == "go")
        mine = [file._replace(stat=found.stat or file.stat) for file, found in going]
        for file in mine if has_begun else ():
            _absorb_twin(db, run, file, now)
    run.status, run.started, run.room, run.due, run.waiting = "running", run.started or now, 0, 0, None
    runs.activate_files(db, seq)
    return Admission(run, mine, list(waiting))


def _judge(db: Db, run: Run, mine: list[RunFile], seen: Mapping[str, Seen]) -> dict[str, Seen]:
    """Decide on each file, and give the run the newest version that has settled."""
    verdicts = {}
    for file in mine:
        found = seen.get(file.path) or Seen("go" if file.event == "delete" else "wait", reason="it has just come")
        if found.verdict == "settled?":
            is_settled = (found.stat == file.stat and run.cause != "replay") or _acknowledge(db, run, file.path, found)
            found = (
                found._replace(verdict="go")
                if is_settled
                else Seen("wait", reason="it is changing or held; `filecue explain` says why")
            )
        if found.stat and found.stat != file.stat:
            runs.update_file(db, run.seq, file._replace(stat=found.stat))
        verdicts[file.path] = found
    return verdicts


def _acknowledge(db: Db, run: Run, path: str, found: Seen) -> bool:
    """Whether the monitor has seen this very version settle."""
    snapshot = snapshots.find(db, "agent", run.source)
    row = snapshot and files.rows(db, snapshot.id, [path]).get(path)
    if not snapshot or not row or row.stat != found.stat:
        return False
    if row.mark is Mark.BASELINE:
        files.advance(db, snapshot.id, [files.Update(path, row, row._replace(mark=Mark.KNOWN))])
    return True


def _absorb_twin(db: Db, run: Run, file: RunFile, now: float) -> None:
    """A run that is tried again takes the newest version, so the run that was queued for that one has no work left."""
    twin = runs.queued_for(db, run.source, file.path)
    if twin and twin[0] != run.seq and file.stat and twin[1].stat == file.stat:
        _take_out(db, twin[0], twin[1], now, None)


def _postponed(run: Run, waiting: Mapping[str, Seen], now: float) -> Run:
    path, found = next(iter(waiting.items()))
    run.due, run.room = now + (found.delay or postponement(run.cursor)), 0
    run.waiting = f"{show(path)}: {found.reason}"
    run.cursor = msgspec.structs.replace(run.cursor, postponed=run.cursor.postponed + 1)
    return run


def requeue(db: Db, run: Run, cursor: Cursor) -> Run:
    """Bring a finished run back to life."""
    run = msgspec.structs.replace(run, status="queued", started=None, finished=None, due=0, cursor=cursor)
    runs.set_cancel(db, run.seq, False)
    runs.save(db, run)
    return run
