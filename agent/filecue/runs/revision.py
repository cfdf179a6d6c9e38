"""Bringing a queued run up to date with a configuration that has been edited since."""

from collections.abc import Callable

import msgspec

from filecue.config.config import Config
from filecue.config.schema import END
from filecue.model.runs import Run, RunFile, is_a_set, new_run_id
from filecue.runs import lifecycle
from filecue.store import run_files, runs
from filecue.store.database import Db
from filecue_backends.paths import split


def needed_by(config: Config, run: Run, files: list[RunFile]) -> Callable[[Db], str] | None:
    """If an edit has outdated a queued run: the write that brings it up to date, and returns its chain."""
    table = config.monitors.get(run.source)
    is_a_batch = len(files) > 1 and not is_a_set(files)
    if is_a_batch and table and not table.batch and not run.cursor.passed and run.cursor.phase == "steps":
        return lambda db: _split(db, run)
    if run.source not in config.sources or config.leads_to(run.source, run.route, run.chain):
        return None
    ways = {config.route_for(run.source, split(file.path)[1]) for file in (files if is_a_batch else files[:1])}
    if len(ways) != 1 or (way := ways.pop()) is None or (run.cursor.passed and way[0] != run.chain):
        return None
    chain, route = way
    if not config.leads_to(run.source, route, chain) or (job := config.job(run.source, route, chain)) is None:
        return None
    # A monitor's own action is named after it, so under a new name it is still the same step.
    is_same_step = run.cursor.step == run.chain and config.is_bare(run.source, route, chain)
    return lambda db: _reroute(db, run.seq, chain, route, job.steps[0].name, is_same_step)


def _split(db: Db, run: Run) -> str:
    """Its job now takes one file, so it keeps the first, and each of the others gets a run that is as far as it is."""
    if stored := runs.get_if_free(db, run.seq):
        for file in run_files.of_run(db, run.seq)[1:]:
            alone = msgspec.structs.replace(stored, id=new_run_id(), room=0)
            run_files.hand_over(db, run.seq, file.path, to=runs.insert(db, alone))
    return run.chain


def _reroute(db: Db, seq: int, chain: str, route: str | None, first_step: str, is_same_step: bool) -> str:
    if stored := runs.get_if_free(db, seq):
        cursor = stored.cursor
        if not cursor.passed and cursor.step not in (None, END):
            cursor.step = first_step
            if not is_same_step:
                cursor.attempt = cursor.failures = 0
        runs.set_job(db, seq, chain, route)
        if stored.locks:  # Its new job may need others, or none.
            lifecycle.wait(stored)
        runs.save(db, stored)
    return chain
