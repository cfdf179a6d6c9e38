"""Making good what a crash left: ending its survivors, and putting its runs back into the queue."""

import logging
import time

from filecue.config.schema import END
from filecue.model.runs import Cursor, Run
from filecue.runs import lifecycle
from filecue.runs.context import attempt_name, new_record
from filecue.runs.queue import queue_time
from filecue.store import history, runs
from filecue.store.database import Database, Db
from filecue_backends.executor import Executor, Remains

log = logging.getLogger("filecue")


async def recover(db: Database, executor: Executor) -> None:
    """Call only while holding the agent's lock."""
    running = await db.read(runs.running)
    leaders = {pid: began for run in running for pid, began in (await db.read(history.leaders, run.seq)).items()}
    remains = await executor.recover({attempt_name(run) for run in running}, leaders, _log_survivors)
    await db.write(_requeue, remains)
    for run in running:
        if (name := attempt_name(run)) not in remains.succeeded and name not in remains.never_begun:
            log.warning("run %s was cut short at %s", run.id, run.cursor.step or "its first step")


def _log_survivors(groups: set[int]) -> None:
    log.warning("ending what is left of interrupted steps: process groups %s", ", ".join(map(str, sorted(groups))))


def _requeue(db: Db, remains: Remains) -> None:
    for run in runs.running(db):
        name = attempt_name(run)
        run.cursor.edited_until = remains.ended_at.get(name, run.cursor.edited_until)
        if name in remains.never_begun:
            history.drop_attempt(db, run.seq, new_record(run))
            run.cursor.attempt -= 1
            lifecycle.unstart(run)
        _close_attempts(db, run, has_succeeded=name in remains.succeeded)
        lifecycle.wait(run)
        runs.save(db, run)
    runs.bound_delays(db, queue_time())


def _close_attempts(db: Db, run: Run, *, has_succeeded: bool) -> None:
    for attempt in history.attempts(db, run.seq):
        if attempt.status != "running":
            continue
        attempt.finished = time.time()
        if has_succeeded:  # Only a run's one and only command can have left word of that.
            attempt.status, attempt.exit_code, attempt.note = (
                "succeeded",
                0,
                "its output was lost when the agent stopped",
            )
            run.cursor = Cursor(step=END, passed=[attempt.step], is_bound=True, released=run.cursor.released)
        else:
            attempt.status, attempt.note = "failed", "was cut short when the agent stopped"
            run.cursor.interrupted = True
        history.save_attempts(db, history.Record(run.seq, attempt))
