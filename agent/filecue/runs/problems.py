"""Starting the `on_problem` chain. These run inside a transaction."""

import time

from filecue.model.runs import Run
from filecue.store import controls, history, runs
from filecue.store.database import Db

OF_THE_QUEUE = ""  # As the source of a problem on record. Its path is then the name of the source whose runs are stuck.


def params(kind: str, monitor: str, path: str, detail: str) -> dict[str, str]:
    """Every kind of problem sets them all, so that one chain can serve them all."""
    return {"problem": kind, "monitor": monitor, "path": path, "detail": detail, "run": "", "chain": ""}


def raise_for(db: Db, run: Run, kind: str, path: str, detail: str, on_problem: str | None) -> None:
    """The alarm's own end raises none, or one that fails would start itself for ever."""
    is_the_alarm = run.cause == "problem" or (run.chain == on_problem and run.source != run.chain)
    if on_problem and not is_the_alarm:
        given = params(kind, run.source, path, detail) | {"run": run.id, "chain": run.chain}
        runs.start_chain(db, on_problem, "problem", given, time.time())


def why_stuck(number: int, run: Run) -> str:
    return f"run {run.id}{f' and {number - 1:,} more' * (number > 1)} cannot go on: {run.waiting}"


def _known_to_be_stuck(db: Db) -> set[str]:
    return {name for source, _, name, _ in controls.problems(db) if source == OF_THE_QUEUE}


def stuck_have_changed(db: Db, long_ago: float) -> bool:
    return _known_to_be_stuck(db) != {run.source for _, run in history.stuck(db, long_ago)}


def record_stuck(db: Db, long_ago: float, on_problem: str | None) -> None:
    """A source's alarm lasts until none of its runs is postponed, since one does not count while it is tried."""
    known, stuck = _known_to_be_stuck(db), {run.source: (number, run) for number, run in history.stuck(db, long_ago)}
    for source in known - stuck.keys():
        if not history.has_postponed(db, source):
            controls.drop_problem(db, OF_THE_QUEUE, "stuck", source)
    for number, run in (stuck[source] for source in stuck.keys() - known):
        controls.add_problem(db, OF_THE_QUEUE, "stuck", run.source, detail := why_stuck(number, run))
        raise_for(db, run, "stuck", "", detail, on_problem)
