"""Noticing a job that keeps triggering its own monitor.

Nothing says which process changed a file. But a change made while a job had the file may be its work, and a long line
of such changes, each made during the run of the one before, is unlikely to be chance. Each link of it is a *round*.
"""

import itertools
import math
import os
from dataclasses import dataclass

from filecue.model.runs import RunFile
from filecue.store import run_files
from filecue.store.database import Db
from filecue_backends.paths import split

_REMEMBERED = 64
_CLOCK_GRAIN = 0.01
_ROUNDS_WORTH_A_NOTICE = 4
# Under unrelated names, it could as well be a sender that answers each job with a file. So that is never stopped.
_UNRELATED_WORTH_A_NOTICE = 20


def rounds_by_rewriting(db: Db, sources: list[str], path: str, changed_ns: int) -> int:
    """The round that a change of a known file begins. The history has it, so it outlasts a restart.

    `sources` are the file's own and those that edit files, since two jobs can trigger each other.
    """
    earlier = run_files.rounds_of_run_at(db, sources, path, changed_ns / 1e9, _CLOCK_GRAIN)
    return 0 if earlier is None else earlier + 1


@dataclass(slots=True)
class _Run:
    name: str
    began: float
    rounds: int
    unrelated: int
    ended: float = math.inf


class RecentRuns:
    """The latest runs of one monitor, for jobs that write a file under another name. It remembers only a few."""

    __slots__ = ("_runs", "_stems", "_unrelated")

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._stems: list[str] | None = None  # Of the names of `_runs`, once they have been asked for.
        self._unrelated: dict[str, int] = {}

    def began(self, file: RunFile, now: float) -> None:
        self._stems = None
        self._runs.pop(file.path, None)
        self._runs[file.path] = _Run(split(file.path)[1], now, file.rounds, self._unrelated.pop(file.path, 0))
        if len(self._runs) > _REMEMBERED:
            del self._runs[next(iter(self._runs))]

    def ended(self, path: str, now: float) -> None:
        if run := self._runs.get(path):
            run.ended = min(run.ended, now)

    def rounds_by_deriving(self, path: str, changed_ns: int) -> int:
        """The round that a file begins if its name is made from that of a file whose job was running."""
        if self._stems is None:
            self._stems = [os.path.splitext(run.name)[0] for run in self._runs.values()]
        changed, name, rounds = changed_ns / 1e9, split(path)[1], 0
        for run in itertools.compress(self._runs.values(), map(name.__contains__, self._stems)):
            if len(name) > len(run.name) and run.began - _CLOCK_GRAIN <= changed <= run.ended:
                rounds = max(rounds, run.rounds + 1)
        return rounds

    def looks_like_a_loop(self, file: RunFile) -> bool:
        """Take note of a change that has been queued."""
        if file.stat and all(run.ended < math.inf for run in self._runs.values()):  # Or all lands during some run.
            changed = file.stat.ctime / 1e9
            during = [
                run.unrelated + 1 for run in self._runs.values() if run.began - _CLOCK_GRAIN <= changed <= run.ended
            ]
            self._unrelated = {file.path: max(during, default=0)}
        return file.rounds >= _ROUNDS_WORTH_A_NOTICE or self._unrelated.get(file.path, 0) >= _UNRELATED_WORTH_A_NOTICE
