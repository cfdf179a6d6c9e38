"""Letting the content say that a file is quiet, where its stat cannot.

A Windows copy sets the full size and then fills the file, and SMB servers keep the mtime still until it is closed.
"""

import time
import weakref
from collections.abc import Awaitable, Callable

from filecue.model.options import MonitorOptions
from filecue_backends.filesystem import Observation, Stat


class Sample:
    """The hash of one version of a file. It is confirmed once a read that began `rest` later has given the same.

    `since` is the end of the first read that gave `digest`, so that each single byte has had the whole of `rest`.
    """

    __slots__ = ("__weakref__", "confirmed", "digest", "rest", "since", "stat")

    def __init__(self, stat: Stat, rest: float) -> None:
        self.stat, self.rest = stat, rest
        self.digest: bytes | None = None
        self.since = 0.0
        self.confirmed: float | None = None

    def is_due(self, now: float) -> bool:
        return self.confirmed is None and (self.digest is None or now >= self.since + self.rest)

    def add(self, digest: bytes, began: float, ended: float) -> None:
        if digest != self.digest:
            self.digest, self.since, self.confirmed = digest, ended, None
        elif self.is_due(began):
            self.confirmed = ended

    def doubt(self, now: float) -> None:
        """For a file that fails its checksum, whose writer may only have paused. It is read ever less often."""
        if self.confirmed is not None and now - self.confirmed >= self.confirmed - self.since:
            self.confirmed = None


class Samples(dict[str, Sample]):
    """By path, those of one file and of its required siblings. It is empty wherever the stat can be trusted."""

    __slots__ = ()

    @property
    def lack_a_first(self) -> bool:
        return any(sample.digest is None for sample in self.values())

    @property
    def are_confirmed(self) -> bool:
        return all(sample.confirmed is not None for sample in self.values())

    @property
    def since(self) -> float:
        return max((sample.since for sample in self.values()), default=0)

    def are_due(self, now: float) -> bool:
        return any(sample.is_due(now) for sample in self.values())

    def follow(self, path: str, seen: Observation, options: MonitorOptions, settle: float) -> None:
        """Catch up with what stands at `path`."""
        if seen.stat and needs_a_sample(seen, options, settle):
            self[path] = _in_use.setdefault((path, seen.stat, settle), Sample(seen.stat, settle))
        else:
            self.pop(path, None)

    async def take(self, hashed: Callable[[str, Stat], Awaitable[bytes | None]]) -> bool:
        """Read those that are due, until one cannot be. Returns whether any had other content than before."""
        has_changed = False
        for path, sample in list(self.items()):
            if sample.is_due(began := time.monotonic()):
                if (digest := await hashed(path, sample.stat)) is None:
                    break
                has_changed |= sample.digest not in (None, digest)
                sample.add(digest, began, time.monotonic())
        return has_changed


# Files that require one sibling share its sample, so that it is read once.
_in_use: weakref.WeakValueDictionary[tuple[str, Stat, float], Sample] = weakref.WeakValueDictionary()


def needs_a_sample(seen: Observation, options: MonitorOptions, settle: float) -> bool:
    may_hide_writes = seen.writes_show == "on close" and seen.stat is not None and seen.stat.size > 0
    return may_hide_writes and settle > 0 and not options.takes_changing_files
