"""A change on its way from the first look to its acknowledgement, and the rule for when it has settled."""

import math
import operator
import time
from collections.abc import Collection, Sequence
from typing import Literal

import msgspec

from filecue.detect.settle.diff import Verdict
from filecue.detect.settle.gates import Evidence
from filecue.detect.tree import Folder
from filecue.model.holds import Hold, HoldKind
from filecue.model.options import MonitorOptions
from filecue.model.records import Change, Event, Row
from filecue.store.files import Update
from filecue_backends.filesystem import Observation, Stat

_others_of = operator.attrgetter("others")
BEING_DECIDED = -math.inf  # As an entry's `due`, from when it is taken off the schedule.


# One is "taken" while a consumer has it, or the snapshot is being written.
Stage = Literal["settling", "held", "reading", "ready", "taken", "done"]


class Entry(msgspec.Struct, eq=False, gc=False):
    """Nothing that it holds may lead back to it, since the garbage collector passes it over."""

    path: str
    folder: Folder
    name: str
    first_seen: float
    quiet_since: float
    stage: Stage = "settling"
    hold: Hold | None = None
    row: Row | None = None
    stat: Stat | None = None
    verdict: Verdict | None = None  # None while it could not be looked at.
    evidence: Evidence | None = None
    settle: float = 0.0
    due: float = math.inf  # When it is looked at next; once it is ready, when it last was.
    hinted: bool = False  # While it was taken.
    summary: bytes | None = None  # Its folder's, from before the latest look.
    awaits: Collection[str] = ()  # While it is held: the siblings whose change may end that.
    arrived: int = 0  # In ns since 1970. It is known only for a set or an order.
    # A set goes as the entry of its first member. These are the others, which are "taken" for as long as it has them.
    others: "Sequence[Entry]" = ()
    is_manifest: bool = False
    copy: str = ""  # Where a wait or a watch has fetched it to.

    @property
    def event(self) -> Event:
        assert self.verdict and self.verdict.event
        return self.verdict.event

    @property
    def handed_on_as(self) -> str:
        return self.copy or self.path

    @property
    def digest(self) -> bytes | None:
        return self.evidence.hashes.get("sha256") if self.evidence else None

    @property
    def needs_first_sample(self) -> bool:
        evidence = self.evidence
        return bool(evidence and evidence.samples.lack_a_first and not evidence.failure)

    @property
    def settles_by(self) -> float:
        """When it can be ready at the earliest. A look that only takes a first sample does not bring that nearer."""
        if self.evidence and not self.evidence.samples.are_confirmed:
            return self.quiet_since + self.settle
        return self.due if self.stage == "settling" else -math.inf

    @property
    def waits_for_its_folder(self) -> bool:
        """Whether only a change to a file there can end its hold, and the folder's listing would show that.

        On a share that spares the looks, each of which costs more requests than a listing of hundreds of files.
        """
        kinds = (HoldKind.GATE, HoldKind.CHECKSUM, HoldKind.LINK, HoldKind.SET, HoldKind.SEQUENCE)
        return self.stage == "held" and self.summary is not None and bool(self.hold and self.hold.kind in kinds)

    def reported(self) -> "list[Entry]":
        """The members of its set, or else itself."""
        return [self, *(other for other in self.others if not other.is_manifest)]

    def change(self, attempt: int = 1) -> Change:
        return Change.of(self.event, self.path, self.stat, attempt, self.copy)

    def update(self) -> Update:
        """The snapshot advances to the stat that was reported, so that a later write is the next change."""
        assert self.verdict
        evidence, mark = self.evidence, self.verdict.mark
        after = None
        if self.stat is not None and mark is not None:
            digest = self.digest if evidence else None
            if digest is None and self.row and not self.verdict.must_settle:
                digest = self.row.digest
            after = Row(self.stat, mark, digest)
        if evidence and evidence.release:
            return Update(self.path, self.row, after, evidence.past.release, evidence.release)
        return Update(self.path, self.row, after)


def with_others(entries: list[Entry]) -> list[Entry]:
    """With all the rest of their sets."""
    if not any(map(_others_of, entries)):
        return entries
    return [one for entry in entries for one in (entry, *entry.others)]


def arrival(seen: Observation, row: Row | None) -> int:
    """A new file that was last changed by a write has been here since it was made. A rename moves only the ctime."""
    if seen.stat is None:
        return time.time_ns()
    was_made_here = row is None and seen.birth and (seen.stat.mtime == seen.stat.ctime)
    return min(seen.birth or 0, seen.stat.ctime) if was_made_here else seen.stat.ctime


def settled_at(entry: Entry, options: MonitorOptions) -> float:
    quiet_at = entry.quiet_since + entry.settle
    return min(quiet_at, must_go_at(entry, options)) if options.max_settle else quiet_at


def must_go_at(entry: Entry, options: MonitorOptions) -> float:
    return entry.first_seen + options.max_settle if options.max_settle and entry.stat else math.inf


def next_try(entry: Entry, now: float, longest: float) -> float:
    """No event says that a writer has closed a file, so a held one is tried again: soon at first, then less often."""
    return now + min(max((now - entry.quiet_since - entry.settle) / 4, 0.005), longest)
