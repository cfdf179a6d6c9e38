"""What is settled before a queued run starts or goes on: its job as now configured, and a last look at its files."""

import time
from collections.abc import Callable

import msgspec

from filecue.config.config import Config
from filecue.config.schema import END
from filecue.detect.settle import gates
from filecue.model.options import SETTLE_WHERE_WRITERS_SHOW
from filecue.model.runs import Run, RunFile, new_run_id
from filecue.runs.queue import Seen
from filecue.store import runs
from filecue.store.database import Db
from filecue_backends.paths import split


def revision(config: Config, run: Run, files: list[RunFile]) -> Callable[[Db], str] | None:
    """If an edit has outdated a queued run: the write that brings it up to date, and returns its chain."""
    table = config.monitors.get(run.source)
    if len(files) > 1 and table and not table.batch and not run.cursor.passed and run.cursor.phase == "steps":
        return lambda db: _split(db, run)
    if run.source not in config.sources or config.leads_to(run.source, run.route, run.chain):
        return None
    ways = {config.route_for(run.source, split(file.path)[1]) for file in files}
    if len(ways) != 1 or (way := ways.pop()) is None or (run.cursor.passed and way[0] != run.chain):
        return None
    chain, route = way
    if not config.leads_to(run.source, route, chain) or (job := config.job(run.source, route, chain)) is None:
        return None
    return lambda db: _reroute(db, run.seq, chain, route, job.steps[0].name)


def _split(db: Db, run: Run) -> str:
    """Its job now takes one file, so it keeps the first, and each of the others gets a run that is as far as it is."""
    if stored := runs.get_if_free(db, run.seq):
        for file in runs.files(db, run.seq)[1:]:
            alone = msgspec.structs.replace(stored, id=new_run_id(), room=0)
            runs.hand_file_over(db, run.seq, file.path, to=runs.insert(db, alone))
    return run.chain


def _reroute(db: Db, seq: int, chain: str, route: str | None, first_step: str) -> str:
    if stored := runs.get_if_free(db, seq):
        cursor = stored.cursor
        if not cursor.passed and cursor.step not in (None, END):
            cursor.step, cursor.attempt, cursor.failures, cursor.retried = first_step, 0, 0, True
        runs.set_job(db, seq, chain, route)
        runs.save(db, stored)
    return chain


def being_written(files: list[RunFile], seen: dict[str, Seen]) -> dict[str, Seen]:
    """All that a run past its first step waits for. Its own steps may have changed or moved its files."""

    def is_busy(file: RunFile, found: Seen) -> bool:
        if found.verdict == "go" or not (found.stat and file.stat):
            return found.reason == gates.OPEN
        is_recent = 0 <= time.time() - found.stat.ctime / 1e9 < SETTLE_WHERE_WRITERS_SHOW
        return is_recent and found.stat[:2] != file.stat[:2]

    return {file.path: Seen("wait", reason="it is being written") for file in files if is_busy(file, seen[file.path])}
