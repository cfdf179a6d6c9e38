"""The queue: putting files into it, ending runs, and telling the dispatcher that it has changed.

The functions that take `db` run inside a transaction.
"""

import itertools
import math
import operator
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from filecue.config.config import LiveConfig
from filecue.config.schema import Batch
from filecue.model.runs import Cause, Cursor, Lane, Run, RunFile, Status, new_run_id
from filecue.runs import lifecycle, problems
from filecue.runs.observer import RunObserver, StatusChange
from filecue.runtime.tasks import Pulse
from filecue.store import run_files, runs
from filecue.store.database import Db
from filecue_backends.value import Value

_CLOCK_OFFSET = time.time() - time.monotonic()


def queue_time() -> float:
    """The clock of delays. It starts as the time of day, and goes on evenly however that is set."""
    return time.monotonic() + _CLOCK_OFFSET


class News(NamedTuple):
    lanes: list[Lane]  # These may have a run that can start.
    due: float  # No run that has been queued since is due before this.
    is_sweeping: bool  # Anything may have changed.


class RunQueue:
    """The agent's side of the queue, which itself is in the state.

    Whoever commits a change to it says so here afterwards. So the dispatcher need not poll, and every observer hears
    of every end.
    """

    def __init__(self, config: LiveConfig, observers: Sequence[RunObserver]) -> None:
        self._config, self._observers = config, observers
        self.stirred = Pulse()
        self.paused: set[str] = set()
        self.is_closing = False  # The agent is stopping, so no further step starts.
        self.faults: dict[str, str] = {}  # By source: why its latest run could not be recorded.
        self.stopped_by_outages: set[int] = set()  # The runs that wait for a server, a share or room on a disk.
        self._lanes: dict[Lane, None] = {}
        self._due, self._is_sweeping = math.inf, True

    def queued(self, source: str, chain: str, due: float = 0, locks: str = "") -> None:
        """A run has been queued, or may now be able to start. `due` is not later than its time."""
        self._lanes[Lane(source, chain, locks)] = None
        self._due = min(self._due, due if due > 0 else math.inf)
        self.stirred.fire()

    def reread(self) -> None:
        """Anything may have changed: the configuration, or the queue through another process."""
        self._is_sweeping = True
        self.stirred.fire()

    def take_news(self) -> News:
        news = News(list(self._lanes), self._due, self._is_sweeping)
        self._lanes, self._due, self._is_sweeping = {}, math.inf, False
        return news

    def announce(self, run: Run, files: Iterable[RunFile], pid: int | None = None) -> None:
        """Call once a run's new status is committed."""
        self.stopped_by_outages.discard(run.seq)
        change = StatusChange(snapshot_of(run), tuple(files), pid)
        for observer in self._observers:
            observer.on_status(change)
        if run.status == "queued":
            self.queued(run.source, run.chain, run.due, run.locks)
        elif run.finished is not None:
            self.faults.pop(run.source, None)
            if lifecycle.is_a_problem(run):
                self.problem_raised()

    def problem_raised(self) -> None:
        if chain := self._config.current.settings.on_problem:
            self.queued("", chain)


def snapshot_of(run: Run) -> Run:
    """One that has ended needs no copy, since it goes on only by being read from the state again."""
    if run.finished is not None:
        return run
    return msgspec.structs.replace(run, cursor=msgspec.structs.replace(run.cursor), params=dict(run.params))


def raise_alarm(db: Db, run: Run, files: Sequence[RunFile], on_problem: str | None) -> None:
    """Call with the saving of a run. If it has ended in a way that needs a person, the alarm is queued with it."""
    if lifecycle.is_a_problem(run):
        detail = run.cursor.error or "its file had gone before its job could have it"
        problems.raise_for(db, run, run.status, files[0].path if files else "", detail, on_problem)


def end(db: Db, run: Run, status: Status, on_problem: str | None, error: str | None = None) -> StatusChange:
    """End a run that no runner has."""
    lifecycle.end(run, status, time.time(), error)
    files = run_files.of_run(db, run.seq)
    runs.save(db, run)
    raise_alarm(db, run, files, on_problem)
    return StatusChange(run, tuple(files))


def revive(db: Db, run: Run, cursor: Cursor) -> None:
    lifecycle.revive(run, cursor)
    runs.set_cancel(db, run.seq, False)
    runs.save(db, run)


class Arrival(Value, frozen=True):
    file: RunFile
    chain: str
    route: str | None
    locks: str = ""  # Those that its run is sure to need first. Not for a batch.
    params: tuple[tuple[str, str], ...] = ()
    others: tuple[RunFile, ...] = ()  # The rest of its set. No queued run may have any path of a set.

    @property
    def files(self) -> list[RunFile]:
        return [self.file, *self.others]

    def new_run(self, source: str, cause: Cause, now: float) -> Run:
        return Run(
            source=source, chain=self.chain, route=self.route, cause=cause, created=now, params=dict(self.params)
        )


def enqueue(
    db: Db,
    source: str,
    arrivals: Sequence[Arrival],
    batch: Batch | None,
    on_problem: str | None,
    cause: Cause = "change",
) -> list[StatusChange]:
    """Queue a run for each file, or add it to a batch. Returns the queued runs that a delete has ended."""
    vanished: list[StatusChange] = []
    twins = run_files.queued_for_each(db, source, [arrival.file.path for arrival in arrivals])
    new, now = [], time.time()
    for arrival in arrivals:
        file = arrival.file
        if twin := twins.get(file.path):
            seq, earlier = twin
            if file.event != "delete" or earlier.event == "delete":
                run_files.update(db, seq, _as_one_change(earlier, file))
                runs.end_wait(db, seq)
                continue
            if not (emptied := _take_out(db, seq, file.path)):  # Its batch goes on without it.
                emptied = arrival.new_run(source, cause, now)
                emptied.seq = runs.insert(db, emptied)
            run_files.add(db, emptied, earlier, None)  # History should still say which file it was.
            vanished.append(end(db, emptied, "vanished", on_problem))
        new.append(arrival)
    if batch:  # Routes can alternate from file to file. Each batch is then still read and saved only once.
        first = {arrival.route: -at for at, arrival in enumerate(reversed(new))}
        new.sort(key=lambda arrival: first[arrival.route])
    for _, group in itertools.groupby(new, key=operator.attrgetter("chain", "route", "locks", "params")):
        alike = list(group)
        model = alike[0].new_run(source, cause, now)
        if alike[0].locks:
            lifecycle.wait_for_locks(model, alike[0].locks)
        seqs = _fill_batches(db, model, len(alike), batch) if batch else runs.insert_alike(db, model, len(alike))
        queued = zip(seqs, alike, strict=True)
        run_files.put_in_queue(db, source, ((seq, file) for seq, one in queued for file in (one.file, *one.others)))
    return vanished


def enqueue_apart(db: Db, run: Run, files: Iterable[RunFile]) -> None:
    """Queue a run into which no new file of the same name is merged."""
    run.seq = runs.insert(db, run)
    for file in files:
        run_files.add(db, run, file, None)


def _fill_batches(db: Db, model: Run, count: int, batch: Batch) -> list[int]:
    """Take room for that many files, and return the run of each."""
    seqs: list[int] = []
    while len(seqs) < count:
        if (run := runs.open_batch(db, model.source, model.chain, model.route)) is None:
            run = msgspec.structs.replace(model, id=new_run_id(), room=batch.max_files)
            run.due, run.delay = queue_time() + batch.max_wait, batch.max_wait
            run.seq = runs.insert(db, run)
        taken = min(run.room, count - len(seqs))
        seqs += [run.seq] * taken
        run.room -= taken
        run.due = run.due if run.room else 0
        runs.save(db, run)
    return seqs


def end_pointless_delay(db: Db, source: str, path: str) -> None:
    """A newer version has come. It should not wait while a run backs off that can only end as superseded."""
    seq = run_files.active_for(db, source, path)
    run = runs.get(db, seq) if seq else None
    is_at_a_step = run and run.cursor.phase == "steps" and not run.cursor.failed_step
    if run and run.status == "queued" and run.due > 0 and is_at_a_step and not run_files.is_a_batch(db, run.seq):
        lifecycle.wait(run)
        runs.save(db, run)


def take_over_twins(db: Db, run: Run, files: list[RunFile]) -> list[RunFile]:
    """A run that has started, but is not bound yet, takes the versions that were queued behind it meanwhile."""
    newest = []
    for file in files:
        twin = run_files.queued_for(db, run.source, file.path)
        if twin and twin[0] != run.seq and twin[1].stat and file.event != "delete":
            withdraw(db, twin[0], file.path)
            file = _as_one_change(file, twin[1])
            run_files.update(db, run.seq, file)
        run_files.put_in_line(db, run.seq, file.path)
        newest.append(file)
    return newest


def withdraw(db: Db, seq: int, path: str) -> None:
    """Take a file out of a queued run, because another run has it. A run that is left empty was never needed."""
    if _take_out(db, seq, path):
        runs.delete(db, seq)


def _as_one_change(earlier: RunFile, later: RunFile) -> RunFile:
    """No job has seen the earlier change, so a new file stays new."""
    return later.replace(event="create") if earlier.event == "create" else later


def _take_out(db: Db, seq: int, path: str) -> Run | None:
    """Returns the run if that was its last file."""
    run_files.remove(db, seq, path)
    return None if run_files.has_any(db, seq) else runs.get(db, seq)
