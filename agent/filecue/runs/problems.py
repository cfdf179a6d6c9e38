"""Starting the `on_problem` chain. These run inside a transaction."""

import time

from filecue.model.runs import Run
from filecue.store import runs
from filecue.store.database import Db


def params(kind: str, monitor: str, path: str, detail: str) -> dict[str, str]:
    """Every kind of problem sets them all, so that one chain can serve them all."""
    return {"problem": kind, "monitor": monitor, "path": path, "detail": detail, "run": "", "chain": ""}


def raise_for(db: Db, run: Run, kind: str, path: str, detail: str, on_problem: str | None) -> None:
    """The alarm's own end raises none, or one that fails would start itself for ever."""
    is_the_alarm = run.cause == "problem" or (run.chain == on_problem and run.source != run.chain)
    if on_problem and not is_the_alarm:
        given = params(kind, run.source, path, detail) | {"run": run.id, "chain": run.chain}
        runs.start_chain(db, on_problem, "problem", given, time.time())
