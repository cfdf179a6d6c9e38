"""Making good what a crash left: ending its survivors, and putting its runs back into the queue."""

import contextlib
import functools
import logging
import os
import time

from filecue.actions.commands import MARK_VARIABLE, mark
from filecue.config.schema import END
from filecue.model.runs import Cursor, Run
from filecue.runs.attempt import scratch_stem
from filecue.runs.receipts import Receipts
from filecue.runtime.engine import Engine
from filecue.store import history, location, runs
from filecue.store.database import Db
from filecue_backends.system import processes

log = logging.getLogger("filecue")


async def recover(engine: Engine) -> None:
    """Call only while holding the agent's lock."""
    db = engine.db
    if await db.read(runs.running):
        await db.write(_honour_receipts, db.path, await engine.threads.submit(Receipts(db.path).read), time.time())
    cut_short = await db.read(runs.running)
    leaders = {pid: began for run in cut_short for pid, began in (await db.read(history.leaders, run.seq)).items()}
    marks = {mark(scratch_stem(db.path, run)) for run in cut_short}
    find_survivors = functools.partial(processes.groups_left_by, MARK_VARIABLE, marks, leaders)
    groups = await engine.threads.submit(find_survivors) if cut_short else set()
    while groups:
        log.warning("ending what is left of interrupted steps: process groups %s", ", ".join(map(str, sorted(groups))))
        groups = await engine.threads.submit(functools.partial(_end, groups))
    await engine.threads.submit(lambda: _clear_scratch(db.path))
    await db.write(_requeue, time.time())
    for run in cut_short:
        log.warning("run %s was cut short at %s", run.id, run.cursor.step or "its first step")


def _honour_receipts(db: Db, state: str, receipts: set[str], now: float) -> None:
    for run in runs.running(db):
        if scratch_stem(state, run) in receipts:
            attempt = history.attempts(db, run.seq)[-1]
            attempt.status, attempt.exit_code, attempt.finished = "succeeded", 0, now
            attempt.note = "its output was lost when the agent stopped"
            history.save_attempt(db, run.seq, attempt)
            run.status, run.cursor = "queued", Cursor(step=END, passed=[attempt.step])
            runs.save(db, run)


def _end(groups: set[int]) -> set[int]:
    processes.end_groups(groups)
    return processes.living_groups(groups)


def _clear_scratch(state: str) -> None:
    with os.scandir(location.scratch(state)) as entries:
        for entry in entries:
            if entry.name.endswith((".out", ".json")):
                with contextlib.suppress(OSError):
                    os.unlink(entry.path)


def _requeue(db: Db, now: float) -> None:
    for run in runs.running(db):
        _close_attempts(db, run, now)
        run.status = "queued"
        runs.save(db, run)


def _close_attempts(db: Db, run: Run, now: float) -> None:
    for attempt in history.attempts(db, run.seq):
        if attempt.status == "running":
            attempt.status, attempt.note, attempt.finished = "failed", "was cut short when the agent stopped", now
            history.save_attempt(db, run.seq, attempt)
            run.cursor.interrupted = True
