"""A run in progress, and the record of it."""

import asyncio
import time
from collections.abc import Callable, Iterable

from filecue.config.config import LiveConfig
from filecue.model.runs import FoundFile, Run, RunFile, Status
from filecue.runs import lifecycle, queue
from filecue.runs.queue import RunQueue
from filecue.store import history, run_files, runs
from filecue.store.database import Database, Db
from filecue_backends.value import Value

# Nothing waits for a run's end, and in a burst the next run's start is about to be committed. In a convoy, that comes
# only after the last member, and receipts stand for the ends until then.
_END_LINGERS, _END_LINGERS_IN_A_CONVOY = 0.003, 0.025


class Journal:
    """`run`, `files` and `found` are ahead of the state by the notes that have piled up since the last `commit`.

    So the end of one step and the start of the next share one sync. A commit stores the run and all notes together.
    """

    def __init__(self, db: Database, run_queue: RunQueue, config: LiveConfig, run: Run, files: list[RunFile]) -> None:
        self.db, self.run, self.files = db, run, files
        self.found: list[FoundFile] = []
        self.pid: int | None = None  # Of its latest command.
        self.is_in_a_convoy = False
        self.is_awaited = False  # The next run of its line can start only after its end.
        self._queue, self._config = run_queue, config
        self._notes: list[Callable[[Db], object]] = []
        self._attempts: list[history.Record] = []

    def note(self, write: Callable[[Db], object]) -> None:
        self._notes.append(write)

    def note_attempt(self, record: history.Record) -> None:
        self._attempts.append(record)

    def update_files(self, newer: Iterable[RunFile]) -> None:
        """Give the run these versions of files that it has."""
        by_path = {file.path: file for file in newer}
        if changed := [new for file in self.files if (new := by_path.get(file.path, file)) != file]:
            self.files = [by_path.get(file.path, file) for file in self.files]
            self.note(lambda db: run_files.update(db, self.run.seq, *changed))

    def commit(self) -> "asyncio.Future[None]":
        # A copy, because the write may wait for room on the disk while the run is cancelled and moves on.
        run, on_problem = queue.snapshot_of(self.run), self._config.current.settings.on_problem
        entry = _Entry(run, self.files, self._notes, self._attempts, on_problem)
        self._notes, self._attempts = [], []
        linger = _END_LINGERS_IN_A_CONVOY if self.is_in_a_convoy and run.status == "succeeded" else _END_LINGERS
        return self.db.write_alike(_store, entry, linger=0 if run.finished is None or self.is_awaited else linger)

    async def park(self, delay: float = 0, why: str | None = None) -> None:
        """Put the run back into the queue, where it takes no slot."""
        lifecycle.wait(self.run, why, delay, queue.queue_time())
        await self._announce()

    async def park_for(self, locks: str) -> None:
        lifecycle.wait_for_locks(self.run, locks)
        await self._announce()

    async def unstart(self) -> None:
        lifecycle.unstart(self.run)
        await self._announce()

    async def end(self, status: Status) -> None:
        lifecycle.end(self.run, status, time.time())
        await self._announce()

    async def _announce(self) -> None:
        await self.commit()
        self._queue.announce(self.run, self.files, self.pid)


class _Entry(Value, frozen=True):
    run: Run
    files: list[RunFile]
    notes: list[Callable[[Db], object]]
    attempts: list[history.Record]
    on_problem: str | None


def _store(db: Db, entries: list[_Entry]) -> list[None]:
    unsaved: list[_Entry] = []
    for entry in entries:
        if entry.notes:  # These may go by what the runs before it have done.
            _save(db, unsaved)
            unsaved = []
        for note in entry.notes:
            note(db)
        unsaved.append(entry)
    _save(db, unsaved)
    return [None] * len(entries)


def _save(db: Db, entries: list[_Entry]) -> None:
    history.save_attempts(db, *[record for entry in entries for record in entry.attempts])
    runs.save(db, *[entry.run for entry in entries])
    for entry in entries:
        queue.raise_alarm(db, entry.run, entry.files, entry.on_problem)
