"""The delivery that a path belongs to, as it lies on the disk now: the file or folder alone, or its whole set."""

from typing import NamedTuple

from filecue.detect.settle.diff import diff
from filecue.detect.settle.inspector import Judgement
from filecue.detect.settle.readiness import FITS_NO_MEMBER, INCOMPLETE, UNLISTED, Member, mismatch, why_incomplete
from filecue.detect.settle.rosters import UNMATCHED, Roster, folded, read_manifests
from filecue.model import naming
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Event, Mark
from filecue.ops.inquiry import Inquiry, Stored
from filecue_backends.paths import join, split

_HAS_SERVED = Hold(HoldKind.ABSENT, "the one that is there has served a set")
_IS_BASELINE = Hold(HoldKind.ABSENT, "the one that is there is from before the first run")


class Part(NamedTuple):
    path: str
    stored: Stored
    judged: Judgement
    event: Event | None  # None unless it is there, and has yet to be reported.
    hold: Hold | None  # What keeps it from going with the others.


class Delivery(NamedTuple):
    parts: list[Part]  # A manifest comes last.
    problem: Hold | None = None  # With the set itself, or with its manifest.

    @property
    def hold(self) -> Hold | None:
        return self.problem or why_incomplete([Member(split(part.path)[1], part.hold) for part in self.parts])

    @property
    def present(self) -> list[Part]:
        return [part for part in self.parts if part.event]


async def gather(inquiry: Inquiry, path: str) -> Delivery:
    """Of several sets that it could serve, the one that lacks the least."""
    options = inquiry.view.options
    if options.set is None:
        return Delivery([await _part(inquiry, path)])
    folder = split(path)[0]
    names = sorted(await inquiry.inspector.fs.names(folder, inquiry.inspector.place(folder).share))
    find = _manifests_naming if options.set.manifest else _sets_with
    spelt = {folded(name, options): name for name in names} | {name: name for name in names}
    deliveries = []
    for roster in await find(inquiry, path, names):
        its = (spelt.get(name) or spelt.get(folded(name, options), name) for _, name in map(split, roster.paths))
        parts = [await _member(inquiry, join(folder, name), roster) for name in dict.fromkeys(its)]
        lacks_one = INCOMPLETE if len(parts) < len(roster.paths) else None
        deliveries += [Delivery(parts, roster.problem or lacks_one)] if any(part.path == path for part in parts) else []
    alone = Delivery([await _part(inquiry, path)], UNLISTED if options.set.manifest else FITS_NO_MEMBER)
    return min(deliveries, key=lambda one: sum(part.hold is not None for part in one.parts), default=alone)


async def _part(inquiry: Inquiry, path: str) -> Part:
    stored = await inquiry.stored(path)
    judged = await inquiry.inspector.judge(path, stored.row, stored.past, must_rest=False)
    verdict = diff(stored.row, judged.seen.stat, judged.seen.birth, inquiry.view.options)
    event = verdict.event if verdict and judged.seen.stat else None
    if event or not judged.seen.stat or (judged.hold and judged.hold.kind is HoldKind.TOO_SMALL):
        return Part(path, stored, judged, event, judged.hold)
    is_baseline = stored.row is not None and stored.row.mark is Mark.BASELINE
    return Part(path, stored, judged, None, _IS_BASELINE if is_baseline else _HAS_SERVED)


async def _member(inquiry: Inquiry, path: str, roster: Roster) -> Part:
    part, (folder, name) = await _part(inquiry, path), split(path)
    if roster.manifest and not inquiry.view.selection.matches(path):
        return part._replace(event=None, hold=UNMATCHED)
    if part.hold or not roster.manifest or path == roster.manifest or not (stat := part.judged.seen.stat):
        return part
    algorithm, listed = roster.digest_of(name)
    actual, problem = await inquiry.inspector.fs.digest(path, stat, algorithm, inquiry.inspector.place(folder).share)
    if actual is None:
        return part._replace(hold=Hold(HoldKind.UNAVAILABLE, f"cannot read it: {problem or 'it is changing'}"))
    return part if actual == listed else part._replace(hold=mismatch(split(roster.manifest)[1]))


async def _sets_with(inquiry: Inquiry, path: str, names: list[str]) -> list[Roster]:
    options, (folder, name) = inquiry.view.options, split(path)
    assert options.set
    members = naming.members(options.set.members, options.ignore_case)
    if (fit := members.fit(name)) is None:
        return []
    others = () if members.tells_its_set(fit) else filter(None, map(members.fit, names))
    words = [one.words for one in others if members.tells_its_set(one) and one.words.items() >= fit.words.items()]
    return [Roster([join(folder, name) for name in members.names(its)]) for its in words or [fit.words]]


async def _manifests_naming(inquiry: Inquiry, path: str, names: list[str]) -> list[Roster]:
    """Those that are ready, and have served no set."""
    options, (folder, own) = inquiry.view.options, split(path)
    lists = [name for name in names if options.is_manifest(name)]
    parts = [await _part(inquiry, join(folder, name)) for name in ([own] if own in lists else lists)]
    safe = [(part.path, part.judged.seen.stat) for part in parts if part.judged.seen.stat and not part.hold]
    rosters = await read_manifests(inquiry.inspector.fs, options, safe, inquiry.inspector.place(folder).share)
    return [one for one in rosters if one.manifest == path or folded(own, options) in one.digests]
