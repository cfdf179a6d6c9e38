"""A run in progress, and the record of it."""

import time
from collections.abc import Callable, Iterable

from filecue.config.config import LiveConfig
from filecue.model.runs import FoundFile, Run, RunFile, Status
from filecue.runs import lifecycle, queue
from filecue.runs.queue import RunQueue
from filecue.store import run_files
from filecue.store.database import Database, Db


class Journal:
    """`run`, `files` and `found` are ahead of the state by the notes that have piled up since the last `commit`.

    So the end of one step and the start of the next share one sync. A commit stores the run and all notes together.
    """

    def __init__(self, db: Database, run_queue: RunQueue, config: LiveConfig, run: Run, files: list[RunFile]) -> None:
        self.db, self.run, self.files = db, run, files
        self.found: list[FoundFile] = []
        self.pid: int | None = None  # Of its latest command.
        self._queue, self._config = run_queue, config
        self._notes: list[Callable[[Db], object]] = []

    def note(self, write: Callable[[Db], object]) -> None:
        self._notes.append(write)

    def update_files(self, newer: Iterable[RunFile]) -> None:
        """Give the run these versions of files that it has."""
        by_path = {file.path: file for file in newer}
        if changed := [new for file in self.files if (new := by_path.get(file.path, file)) != file]:
            self.files = [by_path.get(file.path, file) for file in self.files]
            self.note(lambda db: run_files.update(db, self.run.seq, *changed))

    async def commit(self) -> None:
        notes, self._notes = self._notes, []
        # A copy, because the write may wait for room on the disk while the run is cancelled and moves on.
        run, files, on_problem = queue.snapshot_of(self.run), self.files, self._config.current.settings.on_problem

        def write(db: Db) -> None:
            for note in notes:
                note(db)
            queue.save(db, run, files, on_problem)

        # Nothing waits for a run's end, and in a burst the next run's start is about to be committed.
        await (self.db.write_soon(write) if run.finished else self.db.write(write))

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
