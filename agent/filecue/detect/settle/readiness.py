"""May this file be handed on? The one rule, as a plain function: no disk, no clock.

The monitor, the look before each attempt, inboxes, `retry`, `replay` and `explain` differ only in how they gather the
facts.
"""

import math
import re
from collections.abc import Sequence
from typing import Literal

from filecue.model import text
from filecue.model.holds import Hold, HoldKind
from filecue.model.options import MonitorOptions
from filecue.model.records import Mark
from filecue_backends.filesystem import Inside, Observation
from filecue_backends.value import Value

_OUTSIDE = "a link that leads out of the pattern's folder (see outside_links)"
OPEN = Hold(HoldKind.OPEN, "open for writing")
UNREAD = Hold(HoldKind.UNREAD, "being hashed")
MISSING = Hold(HoldKind.ABSENT, "it is not there")
INCOMPLETE = Hold(HoldKind.SET, "its set is incomplete")
UNLISTED = Hold(HoldKind.SET, "waiting for a manifest that names it")
FITS_NO_MEMBER = Hold(HoldKind.SET, "its name fits no member of a set")
_NAMED = 5
_LOOP = (
    "its own job has written it again and again, in a loop; set edits_file = true if the job is meant to rewrite it, "
    "or ignore what the job writes beside it; `filecue replay` lets it go"
)


Role = Literal["marker", "checksum file", "required file", "blocker"]  # The last is one of `unless`.


class Sibling(Value, frozen=True):
    role: Role
    name: str
    seen: Observation
    quiet_for: float = math.inf
    is_spent: bool = False  # It has let another version through.

    def __str__(self) -> str:
        return _named(self.role, self.name)


class Reading(Value, frozen=True):
    """How far the file and its checksum file have been read."""

    is_due: bool = False
    failure: str = ""  # Why the last try gave nothing.
    unusable: str = ""  # What is wrong with the checksum file.
    listed: bytes | None = None
    actual: bytes | None = None
    is_resting: bool = False  # Its content has yet to stay the same for a settle.


NOT_READ = Reading()


class Candidate(Value, frozen=True):
    """One version of a file, and all that is known of it."""

    seen: Observation
    has_passed: bool = False  # It has been ready before, so its size and its gates are not asked about again.
    settle: float = 0
    quiet_for: float = math.inf
    siblings: Sequence[Sibling] = ()
    reading: Reading = NOT_READ
    mark: Mark | None = None  # What the snapshot says of it.


class Member(Value, frozen=True):
    name: str
    hold: Hold | None  # Why it cannot go with its set.


def why_held(file: Candidate, options: MonitorOptions) -> Hold | None:
    """None means that it is ready. What only time or reading can settle comes last, so that nothing is read in vain."""
    if hold := _of_the_file(file, options):
        return hold
    siblings = () if file.has_passed else file.siblings
    if siblings and (hold := why_gated(siblings, options)):
        return hold
    if file.seen.inside and not file.has_passed and (hold := _of_a_folder(file.seen.inside, options)):
        return hold
    if not file.has_passed and file.quiet_for < file.settle:
        return Hold(HoldKind.SETTLING, "settling")
    for sibling in siblings if file.settle else ():
        may_fill_late = sibling.role == "required file" and sibling.seen.writes_show != "at once"
        if sibling.quiet_for < max(file.settle, options.settle_of(sibling.seen) if may_fill_late else 0):
            return Hold(HoldKind.SIBLING_BUSY, f"{sibling} is still settling")
    for sibling in siblings:
        if sibling.role == "checksum file":
            return _of_the_content(file.reading, sibling)
    return None if file.reading is NOT_READ else _of_the_content(file.reading, None)


def why_gated(siblings: Sequence[Sibling], options: MonitorOptions) -> Hold | None:
    """The part of `why_held` that needs no look at the file itself."""
    for sibling in siblings:
        if hold := _of_a_sibling(sibling, options):
            return hold
    return None


def why_incomplete(members: Sequence[Member]) -> Hold | None:
    """A set is ready when each member is, by `why_held`, in a version that has served no other set."""
    if not (lacking := [(one.name, one.hold) for one in members if one.hold]):
        return None
    named = [text.show(name) + _aside(name, hold) for name, hold in lacking[:_NAMED]]
    more = f" and {len(lacking) - _NAMED:,} more" if len(lacking) > _NAMED else ""
    return Hold(HoldKind.SET, f"its set is waiting for {', '.join(named)}{more}")


def _aside(name: str, hold: Hold) -> str:
    if hold is not MISSING:
        return f" ({hold.detail})"
    return " (is the list not in UTF-8?)" if re.search(r"[\udc80-\udcff]", name) else ""


def mismatch(manifest: str) -> Hold:
    return Hold(HoldKind.CHECKSUM, f"does not match the manifest {text.show(manifest)}")


def still_changing(seen: Observation) -> str:
    return (
        f"{_in_it(seen.inside.newest)} has changed last"
        if seen.inside and seen.inside.newest
        else "it is still changing"
    )


def _in_it(below: str) -> str:
    return f"{text.show(below)} in it"


def waiting_for(role: Role, name: str) -> Hold:
    return Hold(HoldKind.GATE, f"waiting for {_named(role, name)}")


def _named(role: Role, name: str) -> str:
    return text.show(name) if role == "blocker" else f"the {role} {text.show(name)}"


def _of_the_file(file: Candidate, options: MonitorOptions) -> Hold | None:
    seen = file.seen
    if seen.kind == "unknown":
        return Hold(HoldKind.UNAVAILABLE, f"could not look: {seen.reason}")
    if seen.kind == "excluded":
        return Hold(HoldKind.DENIED, "it leads into a folder that is denied, or is filecue's own")
    if seen.stat is None:
        wanted = "a folder" if options.unit == "folder" else "a regular file"
        return MISSING if seen.kind == "absent" else Hold(HoldKind.ABSENT, f"it is not {wanted}")
    inside = seen.inside
    if inside and inside.denied:
        return Hold(HoldKind.DENIED, f"{_in_it(inside.denied)} leads into a folder that is denied, or is filecue's own")
    if seen.outside and not options.outside_links:
        return Hold(HoldKind.LINK, f"{_in_it(inside.outside)} is {_OUTSIDE}" if inside and inside.outside else _OUTSIDE)
    if file.mark is Mark.RETURNING:
        return Hold(HoldKind.RETURNING, "a file of this name is being brought back")
    if file.mark is Mark.LOOPING:
        return Hold(HoldKind.LOOP, _LOOP)
    if seen.open_for_writing and not options.allow_open:
        return Hold(HoldKind.OPEN, f"{_in_it(inside.open)} is {OPEN.detail}") if inside else OPEN
    if not file.has_passed and seen.stat.size < options.min_size:
        sizes = f"{text.size(seen.stat.size)}, and min_size is {text.size(options.min_size)}"
        return Hold(HoldKind.TOO_SMALL, f"it has {sizes}")
    return None


def _of_a_folder(inside: Inside, options: MonitorOptions) -> Hold | None:
    if inside.in_flight:
        return Hold(HoldKind.UNFINISHED, f"{_in_it(inside.in_flight)} has an in-flight name")
    if inside.files <= bool(options.marker):
        return Hold(HoldKind.UNFINISHED, "it has no file in it yet" + ", but for its marker" * inside.files)
    return None


def _of_a_sibling(sibling: Sibling, options: MonitorOptions) -> Hold | None:
    if sibling.seen.kind == "unknown":
        return Hold(HoldKind.UNAVAILABLE, f"could not look at {sibling}: {sibling.seen.reason}")
    if sibling.role == "blocker":
        return None if sibling.seen.kind == "absent" else Hold(HoldKind.GATE, f"waiting for {sibling} to go")
    if sibling.seen.stat is None:
        hold = waiting_for(sibling.role, sibling.name)
        return hold._replace(detail=f"{hold.detail} in it") if options.unit == "folder" else hold
    if sibling.seen.outside and not options.outside_links:
        return Hold(HoldKind.GATE, f"{sibling} is {_OUTSIDE}")
    if sibling.is_spent:
        return Hold(HoldKind.GATE, f"{sibling} is that of an earlier version; waiting for a new one")
    if sibling.seen.open_for_writing and not options.allow_open:
        return Hold(HoldKind.SIBLING_BUSY, f"{sibling} is {OPEN.detail}")
    return None


def _of_the_content(reading: Reading, checksum: Sibling | None) -> Hold | None:
    if reading.failure:
        return Hold(HoldKind.UNAVAILABLE, reading.failure)
    if reading.is_due:
        return UNREAD
    if reading.is_resting:
        return Hold(HoldKind.SETTLING, "settling")
    if checksum and reading.unusable:
        return Hold(HoldKind.CHECKSUM, f"cannot use {checksum}: {reading.unusable}")
    if checksum and (reading.listed is None or reading.listed != reading.actual):
        return Hold(HoldKind.CHECKSUM, f"does not match {checksum}")
    return None
