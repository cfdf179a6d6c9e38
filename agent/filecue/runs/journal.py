"""A run in progress, and the record of it."""

import copy
import time
from collections.abc import Callable

import msgspec

from filecue.daemon import audit
from filecue.model.runs import Attempt, Run, RunFile, Status
from filecue.runs import queue
from filecue.runs.site import Site
from filecue.store import runs
from filecue.store.database import Db


class Journal:
    """Notes pile up until `commit`, so that the end of one step and the start of the next share one sync."""

    def __init__(self, site: Site, run: Run, files: list[RunFile]) -> None:
        self.site, self.run, self.files = site, run, files
        self.last_attempt: Attempt | None = None
        self._notes: list[Callable[[Db], object]] = []

    def note(self, write: Callable[[Db], object]) -> None:
        self._notes.append(write)

    async def commit(self) -> None:
        notes, self._notes = self._notes, []
        # A copy, because the write may wait for room on the disk while the run is cancelled and moves on.
        run = msgspec.structs.replace(self.run, cursor=copy.copy(self.run.cursor), params=dict(self.run.params))

        def write(db: Db) -> None:
            for note in notes:
                note(db)
            runs.save(db, run)

        # Nothing waits for a run's end, and in a burst the next run's start is about to be committed.
        await (self.site.db.write_soon(write) if run.finished else self.site.db.write(write))

    async def park(self, delay: float = 0, why: str | None = None) -> None:
        """Put the run back into the queue, where it takes no slot."""
        run = self.run
        run.status, run.due, run.waiting = "queued", time.time() + delay if delay else 0, why
        await self.commit()
        self.site.on_queued(run.source, run.chain, run.due)

    async def end(self, status: Status) -> None:
        run = self.run
        run.status, run.finished, run.due, run.waiting = status, time.time(), 0, None
        chain = self.site.config.settings.on_problem
        self.note(lambda db: report_failure(db, run, self.files, chain))
        await self.commit()
        ended(self.site, run, self.files, self.last_attempt)


def report_failure(db: Db, run: Run, files: list[RunFile], on_problem: str | None) -> None:
    is_the_alarm = run.cause == "problem" or (run.chain == on_problem and run.source != run.chain)
    if on_problem and run.status == "failed" and not is_the_alarm:
        path = files[0].path if files else ""
        params = problem_params("failed", run.source, path, run.cursor.error or "")
        queue.start_chain(db, on_problem, "problem", params | {"run": run.id, "chain": run.chain}, time.time())


def problem_params(kind: str, monitor: str, path: str, detail: str) -> dict[str, str]:
    """Every kind of problem sets them all, so that one chain can serve them all."""
    return {"problem": kind, "monitor": monitor, "path": path, "detail": detail, "run": "", "chain": ""}


def ended(site: Site, run: Run, files: list[RunFile], attempt: Attempt | None = None) -> None:
    """Call once the end of a run is committed."""
    audit.log_run(run, files, attempt)
    site.counters.count_run(run)
    if feed := site.feeds.get(run.source):
        feed.on_run_end(run, files)
    if run.status == "failed" and site.config.settings.on_problem:
        site.on_queued("", site.config.settings.on_problem, 0)
