"""Noticing a job that keeps triggering its own monitor.

Nothing says which process changed a file. But a change made while a run was under way may be its work, and a long
line of such changes, each made during the run of the one before, is unlikely to be chance.
"""

import math
import os
from collections import OrderedDict
from dataclasses import dataclass

from filecue_backends.paths import split

_REMEMBERED = 64
_SUSPICIOUS = 20
_SAME_NAME, _ANY_NAME = 5, 1  # What one link in the line counts for.
_CLOCK_GRAIN = 0.01


@dataclass
class _Run:
    began: float
    suspicion: int
    ended: float = math.inf


class Loops:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, _Run] = OrderedDict()
        self._suspicion: OrderedDict[str, int] = OrderedDict()

    def run_begins(self, path: str, now: float) -> None:
        self._runs.pop(path, None)
        self._runs[path] = _Run(now, self._suspicion.get(path, 0))
        if len(self._runs) > _REMEMBERED:
            self._runs.popitem(last=False)

    def run_ends(self, path: str, now: float) -> None:
        if run := self._runs.get(path):
            run.ended = min(run.ended, now)

    def is_loop(self, path: str, changed: float) -> bool:
        """Take note of a change, made at that time."""
        name = split(path)[1]
        is_idle = all(run.ended < math.inf for run in self._runs.values())
        suspicion = 0
        for other, run in self._runs.items():
            if run.began - _CLOCK_GRAIN <= changed <= run.ended:
                stem = os.path.splitext(split(other)[1])[0]
                if other == path or (stem in name and len(name) > len(split(other)[1])):
                    suspicion = max(suspicion, run.suspicion + _SAME_NAME)
                elif is_idle:  # On a busy monitor, everything lands during some run.
                    suspicion = max(suspicion, run.suspicion + _ANY_NAME)
        self._suspicion.pop(path, None)
        self._suspicion[path] = suspicion
        if len(self._suspicion) > _REMEMBERED:
            self._suspicion.popitem(last=False)
        return suspicion >= _SUSPICIOUS
