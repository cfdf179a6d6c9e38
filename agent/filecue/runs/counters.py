"""Counts since the agent started."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from filecue.runs.observer import StatusChange

BUCKETS = (0.01, 0.1, 1, 10, 60, 300, 1800, 3600, 6 * 3600, math.inf)


class Counters:
    def __init__(self) -> None:
        self.changes: Counter[tuple[str, str]] = Counter()  # monitor, event
        self.runs: Counter[tuple[str, str, str]] = Counter()  # monitor, chain, status
        self.durations: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(BUCKETS))  # by chain
        self.seconds: defaultdict[str, float] = defaultdict(float)

    def count_changes(self, source: str, events: Iterable[str]) -> None:
        self.changes.update((source, event) for event in events)

    def on_status(self, change: StatusChange) -> None:
        if (run := change.run).finished is None:
            return
        self.runs[run.source, run.chain, run.status] += 1
        if run.started and run.finished:
            seconds = max(run.finished - run.started, 0)
            self.durations[run.chain][bisect.bisect_left(BUCKETS, seconds)] += 1
            self.seconds[run.chain] += seconds

    @property
    def failures(self) -> int:
        return sum(number for (_, _, status), number in self.runs.items() if status == "failed")
