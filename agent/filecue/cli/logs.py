"""The agent's log on stderr: one line for each record, whatever is in it."""

import functools
import json
import logging
import time

from filecue.model.records import as_json
from filecue.model.text import instant, one_line


@functools.lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(second))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        message = message if message.isprintable() else one_line(message)
        line = f"{_local_time(int(record.created))} {record.levelname.lower():7} {message}"
        trace = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        return "\n    ".join([line, *map(one_line, trace)])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"time": instant(record.created), "level": record.levelname.lower(), "logger": record.name}
        fields |= {"message": one_line(record.getMessage()), **as_json(getattr(record, "fields", {}))}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def set_up(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("filecue").setLevel(logging.INFO)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # The documented way not to look up the caller of every line.
    logging.raiseExceptions = False  # A full disk or a closed pipe under the log must not fill it with tracebacks.
