"""The one log line with which each run ends, and that of each operator's command."""

import logging
import re
from collections.abc import Sequence

from filecue.model.runs import Run, RunFile, without_manifest
from filecue.model.text import instant, show
from filecue.runs.observer import StatusChange
from filecue.store.audit import Entry

log = logging.getLogger("filecue.audit")

_PLAIN = re.compile(r"[\w/.,+-]+")


class AuditLog:
    def on_status(self, change: StatusChange) -> None:
        if (run := change.run).finished is None:
            return
        error = run.cursor.error if run.status != "succeeded" else None
        level = logging.ERROR if run.status == "failed" else logging.INFO if error is None else logging.WARNING
        if log.isEnabledFor(level):
            _log(level, _fields(run, without_manifest(change.files), change.pid, error))


def log_command(entry: Entry) -> None:
    """It has its own time, since no agent may have been up then."""
    fields = {"command": entry.action, "target": entry.target, "who": entry.who, "at": instant(entry.time)}
    _log(logging.INFO, {**fields, "detail": entry.detail, "reason": entry.reason})


def _log(level: int, fields: dict[str, object]) -> None:
    fields = {key: value for key, value in fields.items() if value is not None}
    line = " ".join([f"{k}={v if _PLAIN.fullmatch(str(v)) else _quoted(str(v))}" for k, v in fields.items()])
    log.log(level, "%s", line, extra={"fields": fields})


def _fields(run: Run, files: Sequence[RunFile], pid: int | None, error: str | None) -> dict[str, object]:
    return {
        "run": run.id,
        "status": run.status,
        "monitor": run.source or None,
        "job": run.chain,
        "file": files[0].path if files else None,
        "files": len(files) if len(files) > 1 else None,
        "pid": pid,
        "duration": round(run.finished - run.started, 3) if run.started and run.finished else 0,
        "skipped": ",".join(run.cursor.skipped) or None,
        "sender_host": run.origin.host if run.origin else None,
        "sender_run": run.origin.run_id if run.origin else None,
        "released": run.cursor.released,
        "error": error,
    }


def _quoted(value: str) -> str:
    """So that a file's name can pass for no further field."""
    return '"' + show(value).replace('"', '\\"') + '"'
