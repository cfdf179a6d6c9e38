"""The agent's log on stderr: one line for each record, whatever is in it."""

import asyncio
import contextlib
import functools
import json
import logging
import time

from filecue.daemon import audit
from filecue.model.records import as_json
from filecue.model.text import instant, one_line


@functools.lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(second))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_local_time(int(record.created))} {record.levelname.lower():7} {one_line(record.getMessage())}"
        trace = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        return "\n    ".join([line, *map(one_line, trace)])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"time": instant(record.created), "level": record.levelname.lower(), "logger": record.name}
        fields |= {"message": one_line(record.getMessage()), **as_json(getattr(record, "fields", {}))}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class _Stderr(logging.StreamHandler):  # type: ignore[type-arg]
    """The lines of runs that end together go out in one write, since each write lets other threads cut in."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.append(self.format(record) + "\n")
        except Exception:
            self.handleError(record)
        if record.name != audit.log.name:
            self.flush()
        elif len(self._lines) == 1:
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        assert self.lock
        with self.lock, contextlib.suppress(OSError, ValueError, AttributeError):  # A full disk, or no stderr.
            lines, self._lines = self._lines, []
            self.stream.write("".join(lines))
            self.stream.flush()


def set_up(log_format: str) -> None:
    handler = _Stderr()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("filecue").setLevel(logging.INFO)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # The documented way not to look up the caller of every line.
    logging.raiseExceptions = False
