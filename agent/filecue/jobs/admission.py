"""What is settled before a queued run starts or goes on: its job as now configured, and a last look at its files."""

import time

import msgspec

from filecue.config.config import Config
from filecue.config.schema import END
from filecue.detect import gates
from filecue.jobs.queue import Seen
from filecue.model.options import SETTLE_WHERE_WRITERS_SHOW
from filecue.model.runs import Run, RunFile
from filecue_backends.paths import split


def rerouted(config: Config, run: Run, files: list[RunFile]) -> Run:
    """The run itself, unless an edit has taken its route away and its files now take another."""
    if run.source not in config.sources or config.leads_to(run.source, run.route, run.chain):
        return run
    ways = {config.route_for(run.source, split(file.path)[1]) for file in files}
    if len(ways) != 1 or (way := ways.pop()) is None or (run.cursor.passed and way[0] != run.chain):
        return run
    if (job := config.job(run.source, way[1], way[0])) is None:
        return run
    cursor = run.cursor
    if not cursor.passed and cursor.step not in (None, END, job.steps[0].name):
        cursor = msgspec.structs.replace(cursor, step=None, attempt=0, failures=0, retried=True)
    return msgspec.structs.replace(run, chain=way[0], route=way[1], cursor=cursor)


def is_stale_batch(config: Config, run: Run, files: list[RunFile]) -> bool:
    """Whether it has many files for a job that, since an edit, takes one."""
    table = config.monitors.get(run.source)
    return len(files) > 1 and table is not None and table.batch is None and not run.cursor.passed


def being_written(files: list[RunFile], seen: dict[str, Seen]) -> dict[str, Seen]:
    """All that a run past its first step waits for. Its own steps may have changed or moved its files."""

    def is_busy(file: RunFile, found: Seen) -> bool:
        if found.verdict == "go" or not (found.stat and file.stat):
            return found.reason == gates.OPEN
        is_recent = 0 <= time.time() - found.stat.ctime / 1e9 < SETTLE_WHERE_WRITERS_SHOW
        return is_recent and found.stat[:2] != file.stat[:2]

    return {file.path: Seen("wait", reason="it is being written") for file in files if is_busy(file, seen[file.path])}
