"""Putting files together into sets, once each is ready by itself."""

import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence

from filecue.detect.context import Context
from filecue.detect.settle.entries import Entry
from filecue.detect.settle.pending import PendingChanges
from filecue.detect.settle.readiness import (
    FITS_NO_MEMBER,
    INCOMPLETE,
    MISSING,
    UNLISTED,
    UNREAD,
    Member,
    mismatch,
    why_incomplete,
)
from filecue.detect.settle.rosters import UNMATCHED, Roster, folded, read_manifests
from filecue.model import naming
from filecue.model.holds import Hold, HoldKind
from filecue_backends.paths import join, split

# The hold of an entry that is ready but for its set. What the set lacks is worked out only when somebody asks.
GATHERED = INCOMPLETE
_Confirm = Callable[[list[Entry]], Awaitable[list[Entry]]]  # As `Judge.confirm`.


class Sets:
    """A member is a change that has not been acknowledged, and a set is acknowledged as one.

    So a version that has served a set has no entry any more, and can complete no other. Nothing here is stored: after
    a restart, the members are found and gathered again.
    """

    def __init__(self, context: Context, pending: PendingChanges) -> None:
        assert context.options.set
        self._context, self._pending, self._options = context, pending, context.options.set
        self._members = naming.members(self._options.members, context.options.ignore_case)
        self._respelt: dict[str, Entry] = {}  # By `_key`, where that is not the path.
        self._lists: dict[str, Roster] = {}  # By the path of a manifest that has been ready.
        self._named_in: dict[str, set[str]] = {}  # Those paths, by the `_key` of each member.

    @property
    def _within(self) -> float:
        return self._options.within or self._context.engine.settings.held_alarm

    def algorithms_for(self, entry: Entry) -> Collection[str]:
        """Those by which manifests give its digest."""
        key = self._key(entry.path)
        return {self._lists[path].digest_of(entry.name)[0] for path in self._named_in.get(key, ())}

    async def gather(self, whole: list[Entry], now: float, confirm: _Confirm) -> None:
        """Take in entries that are ready by themselves. Members that have rested get one more look with their set."""
        pending, complete = self._pending, []
        await self._add(whole)
        for members in self._complete(whole):
            for member in members:
                pending.move(member, "taken", still_owed=True)
            pending.owe(first := members[0])
            first.others = members[1:]
            complete.append(first)
        fresh = set(whole)
        stale = [first for first in complete if not fresh.issuperset((first, *first.others))]
        fallen = set(stale).difference(await confirm(stale) if stale else ())
        for first in complete:
            if first not in fallen:
                for member in first.others:
                    member.due = now
                    pending.move(member, "taken")
                first.due = now
                pending.move(first, "ready")

    async def _add(self, entries: list[Entry]) -> None:
        """Know their spellings, and read the manifests among them."""
        for entry in entries:
            if (key := self._key(entry.path)) != entry.path:
                self._respelt[key] = entry
            entry.is_manifest = self._context.options.is_manifest(entry.path)
        unread = [(one.path, one.stat) for one in entries if one.is_manifest and one.stat and not self._list_of(one)]
        share = entries[0].folder.share
        for roster in await read_manifests(self._context.fs, self._context.options, unread, share):
            self._forget_list(roster.manifest)
            self._lists[roster.manifest] = roster
            for path in roster.paths[:-1]:
                self._named_in.setdefault(self._key(path), set()).add(roster.manifest)

    def forget(self, entry: Entry) -> None:
        if self._respelt.get(key := self._key(entry.path)) is entry:
            del self._respelt[key]
        self._forget_list(entry.path)

    def _complete(self, entries: list[Entry]) -> Iterator[list[Entry]]:
        """The sets that these have completed. The caller takes the members of each before it asks for the next."""
        for entry in entries:
            self._rest(entry)
        new = {entry.path for entry in entries}
        for roster in self._rosters_of(entries):
            if roster.manifest in new:  # A member that was ready before its manifest has not been hashed yet.
                unread = (self._entry(path) for path in roster.paths if self._lack(roster, path) is UNREAD)
                self._pending.wake(entry for entry in unread if entry and entry.path != roster.manifest)
            # From the end, since files mostly come in the order of their list.
            if not roster.problem and not any(self._lack(roster, path) for path in reversed(roster.paths)):
                members = dict.fromkeys(filter(None, map(self._entry, roster.paths)))
                if len(members) == len(roster.paths):  # Two names can lead to one file, which serves only one.
                    yield list(members)

    def holds(self, entries: Iterable[Entry]) -> Iterator[Hold]:
        """For each that is `GATHERED`, what its set lacks."""
        known: dict[int, Hold] = {}  # A manifest can have thousands of members.
        for entry in entries:
            if (roster := next(self._rosters_with(entry), None)) is None:
                yield UNLISTED if self._options.manifest else FITS_NO_MEMBER
            elif roster.manifest:
                yield known.get(id(roster)) or known.setdefault(id(roster), self._hold(roster))
            else:
                yield self._hold(roster)

    def first_path(self, entry: Entry) -> str:
        """That of the first member of its set, as far as that is known."""
        roster = next(self._rosters_with(entry), None)
        return roster.paths[0] if roster else entry.path

    def overdue(self, known: Collection[str]) -> Iterator[tuple[str, Hold]]:
        """Each set that has been incomplete for too long, by one of its paths: a `known` one, or else the oldest."""
        sets: dict[object, list[Entry]] = {}
        for entry in self._pending.entries.values():
            if entry.hold is GATHERED or entry.path in known:
                sets.setdefault(self._identity(entry), []).append(entry)
        long_ago = time.time_ns() - self._within * 1e9
        for members in sets.values():
            if told := next((entry for entry in members if entry.path in known), None):
                yield told.path, GATHERED
            elif (oldest := min(members, key=lambda entry: entry.arrived)).arrived <= long_ago:
                roster = next(self._rosters_with(oldest), None)
                if not (roster and self._only_settles(roster)):
                    yield oldest.path, next(self.holds([oldest]))

    def _identity(self, entry: Entry) -> object:
        if self._options.manifest:
            return (
                entry.path if entry.is_manifest else min(self._named_in.get(self._key(entry.path), [entry.folder.path]))
            )
        fit = self._members.fit(entry.name)
        return entry.folder, fit and frozenset(fit.words.items())

    def _only_settles(self, roster: Roster) -> bool:
        kinds = {hold.kind for path in roster.paths if (hold := self._lack(roster, path))}
        return not roster.problem and kinds <= {HoldKind.SETTLING, HoldKind.UNREAD}

    def _rosters_of(self, entries: list[Entry]) -> Iterable[Roster]:
        """Those that these may have completed. One that lacks a word may complete any, and the oldest goes first."""
        fits = ((entry, self._members.fit(entry.name)) for entry in entries if self._options.members)
        if folders := {entry.folder for entry, fit in fits if fit and not self._members.tells_its_set(fit)}:
            waiting = (one for one in self._pending.entries.values() if one.folder in folders and one.hold is GATHERED)
            entries = [*{*entries, *waiting}]
        oldest_first = sorted(entries, key=lambda entry: (entry.arrived, entry.path))
        rosters = (roster for entry in oldest_first for roster in self._rosters_with(entry))
        return {roster.manifest or tuple(roster.paths): roster for roster in rosters}.values()

    def _rosters_with(self, entry: Entry) -> Iterator[Roster]:
        if not self._options.manifest:
            if fit := self._members.fit(entry.name):
                yield Roster([join(entry.folder.path, name) for name in self._members.names(fit.words)])
            return
        for path in [entry.path] if entry.is_manifest else sorted(self._named_in.get(self._key(entry.path), ())):
            if path in self._lists:
                yield self._lists[path]

    def _rest(self, entry: Entry) -> None:
        """A look when it becomes overdue lets the alarm be raised. A poll must see a member that is sent again."""
        left = self._within - (time.time_ns() - entry.arrived) / 1e9
        heeds_listings = bool(self._options.manifest) and entry.folder.watched_as is None
        until = time.monotonic() + left if left > 0 else math.inf
        self._pending.rest(entry, GATHERED, until=until, heeds_listings=heeds_listings)

    def _hold(self, roster: Roster) -> Hold:
        members = [Member(split(path)[1], self._lack(roster, path)) for path in roster.paths]
        return roster.problem or why_incomplete(members) or GATHERED

    def _lack(self, roster: Roster, path: str) -> Hold | None:
        """Why that member cannot go with this set."""
        entry = self._entry(path)
        if entry is None or entry.stat is None or (entry.verdict and not entry.verdict.event):
            is_unmatched = roster.manifest and not self._context.selection.matches(path)
            return UNMATCHED if is_unmatched else (None if entry else self._pending.hold_of(path)) or MISSING
        if entry.hold is not GATHERED or entry.stage != "held":
            return entry.hold if entry.hold and entry.hold is not GATHERED else UNREAD if entry.hold else MISSING
        if path == roster.manifest:
            return None if entry.stat == roster.stat else UNREAD
        if not roster.manifest:
            return None if self._is_as_named(entry, roster.paths) else MISSING
        algorithm, listed = roster.digest_of(split(path)[1])
        actual = entry.evidence.hashes.get(algorithm) if entry.evidence else None
        return UNREAD if actual is None else None if actual == listed else mismatch(split(roster.manifest)[1])

    def _is_as_named(self, entry: Entry, paths: Sequence[str]) -> bool:
        """A name that was made from one template may fit another better, and then belongs to another set."""
        fit = self._members.fit(entry.name)
        return fit is not None and self._key(paths[fit.member]) == self._key(entry.path)

    def _entry(self, path: str) -> Entry | None:
        entries, key = self._pending.entries, self._key(path)
        return entries.get(path) or entries.get(key) or self._respelt.get(key)

    def _key(self, path: str) -> str:
        folder, name = split(path)
        return join(folder, folded(name, self._context.options))

    def _list_of(self, entry: Entry) -> Roster | None:
        roster = self._lists.get(entry.path)
        return roster if roster and roster.stat == entry.stat else None

    def _forget_list(self, manifest: str) -> None:
        for path in self._lists.pop(manifest, Roster([])).paths[:-1]:
            if (naming_it := self._named_in.get(key := self._key(path))) is not None:
                naming_it.discard(manifest)
                if not naming_it:
                    del self._named_in[key]
