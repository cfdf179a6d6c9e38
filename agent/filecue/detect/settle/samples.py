"""Letting the content say that a file is quiet, where its stat cannot.

A Windows copy sets the full size and then fills the file, and SMB servers keep the mtime still until it is closed.
"""

from typing import Self

from filecue.model.options import MonitorOptions
from filecue_backends.filesystem import Observation


class Samples:
    """The hashes of one version of a file. It is quiet once two agree that were taken `rest` apart.

    `since` is the end of the first read that gave `digest`, so that each single byte has had the whole of `rest`.
    """

    __slots__ = ("confirmed", "digest", "has_changed", "rest", "since")

    def __init__(self, rest: float) -> None:
        self.rest = rest
        self.digest: bytes | None = None
        self.since = 0.0
        self.confirmed: float | None = None
        self.has_changed = False  # At the latest read.

    @classmethod
    def needed_for(cls, seen: Observation, options: MonitorOptions, settle: float) -> Self | None:
        may_hide_writes = seen.writes_show == "on close" and seen.stat is not None and seen.stat.size > 0
        return cls(settle) if may_hide_writes and settle and not options.takes_changing_files else None

    def is_due(self, now: float) -> bool:
        return self.confirmed is None and (self.digest is None or now >= self.since + self.rest)

    def add(self, digest: bytes, ended: float) -> None:
        self.has_changed = self.digest not in (None, digest)
        if digest == self.digest:
            self.confirmed = ended
        else:
            self.digest, self.since = digest, ended

    def doubt(self, now: float) -> None:
        """For a file that fails its checksum, whose writer may only have paused. It is read ever less often."""
        if self.confirmed is not None and now - self.confirmed >= self.confirmed - self.since:
            self.confirmed = None
