"""Runs as the history shows them."""

import re
from collections.abc import AsyncIterator
from typing import Any

from filecue.model.records import as_json, change_json
from filecue.model.runs import Attempt, Run
from filecue.model.text import instant
from filecue.ops.operations import Desk
from filecue.store import history, runs
from filecue.store.database import Db

_PAGE = 200
_SECRET = re.compile(r"passw|secret|token|credential|api.?key", re.IGNORECASE)


def describe(db: Db, run: Run) -> dict[str, Any]:
    moved = {move.source: to for move, to in history.moves(db, run.seq)} if run.cursor.phase == "moves" else {}
    files = [
        change_json(event, path, stat) | {"moved_to": as_json(moved.get(path))}
        for path, event, stat in runs.files(db, run.seq)
    ]
    steps: dict[str, list[Attempt]] = {}
    for attempt in history.attempts(db, run.seq):
        steps[attempt.step] = [*steps.pop(attempt.step, ()), attempt]
    return {
        "id": run.id,
        "monitor": run.source or None,
        "chain": run.chain,
        "status": run.status,
        "cause": run.cause,
        "paths": [file["path"] for file in files],
        "files": files,
        "params": {name: "***" if _SECRET.search(name) else as_json(value) for name, value in run.params.items()},
        "sender": as_json(run.origin),
        "created": instant(run.created),
        **_times(run.started, run.finished),
        "waiting": run.waiting or ("for its batch to fill" if run.due and run.room else None),
        "error": run.cursor.error,
        "steps": [
            {"name": name, **_attempt(made[-1]), "attempts": list(map(_attempt, made))} for name, made in steps.items()
        ],
    }


def _attempt(attempt: Attempt) -> dict[str, Any]:
    fields = {"status": attempt.status, "note": attempt.note, "pid": attempt.pid, "exit_code": attempt.exit_code}
    return {"attempt": attempt.attempt, **fields, **_times(attempt.started, attempt.finished)}


def _times(started: float | None, finished: float | None) -> dict[str, Any]:
    return {
        "started": instant(started) if started else None,
        "finished": instant(finished) if finished else None,
        "duration": round(finished - started, 3) if started and finished else None,
    }


async def listing(desk: Desk, wanted: history.Filter, limit: int | None) -> AsyncIterator[dict[str, Any]]:
    """Oldest first; with a limit, the latest ones. A page at a time, so that a long history needs little memory."""
    after = 0
    if limit is not None:
        after = await desk.db.read(history.before_the_last, wanted, limit)

    def page(db: Db) -> list[tuple[int, dict[str, Any]]]:
        return [(run.seq, describe(db, run)) for run in history.find(db, wanted, _PAGE, after=after)]

    while found := await desk.db.read(page):
        after = found[-1][0]
        for _, described in found:
            yield described


def outputs(db: Db, run: Run) -> list[tuple[Attempt, bytes]]:
    return [(attempt, history.output(db, run.seq, attempt)) for attempt in history.attempts(db, run.seq)]
