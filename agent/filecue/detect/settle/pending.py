"""A monitor's changes in progress: which are due for a look, which are ready, and what a consumer may do with them."""

import heapq
import itertools
import math
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Protocol, TypeVar

from filecue.detect.settle.awaiting import Awaiting
from filecue.detect.settle.entries import BEING_DECIDED, Entry, Stage, with_others
from filecue.detect.tree import Folder
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import as_path
from filecue.model.reports import HeldFile
from filecue.runtime.tasks import Pulse
from filecue_backends.paths import join

# Beyond this many, changes are left on the disk, where the next look at their folder finds them again.
BACKLOG = 10_000

_SPARE_LOOKS_A_SECOND = 5  # At entries that rest, over all of them.
SETTLING = Hold(HoldKind.SETTLING, "settling")
K = TypeVar("K")
V = TypeVar("V")
Hint = tuple[Folder, str]
_order = itertools.count()


class Gatherer(Protocol):
    """What puts entries together into sets."""

    def holds(self, entries: Iterable[Entry]) -> Iterator[Hold]:
        """For entries that are held for their sets: what each lacks now."""

    def forget(self, entry: Entry) -> None: ...


class PendingChanges:
    """A path has at most one entry, which is in `ready` exactly while it is so. One that is `awaiting` has none.

    Only settling and held entries are on the schedule. A hint for a taken entry is kept on it, and followed once its
    consumer is done. Every entry that is not ready or taken has a hold that says why.
    """

    __slots__ = (
        *("_asleep", "_dependents", "_hints", "_hints_given", "_hints_served", "_limit", "_on_work", "_owed"),
        *("_listings_owed", "_schedule", "_to_list", "awaiting", "entries", "progress", "ration", "ready"),
        *("_resting", "gatherer"),
    )

    def __init__(self, limit: float, on_work: Callable[[], None], *, is_gated: bool) -> None:
        """`limit` bounds the hints and the ready changes. `on_work` is called when there is more for the tracker."""
        self.entries: dict[str, Entry] = {}
        self.ready: OrderedDict[Entry, None] = OrderedDict()
        self.awaiting = Awaiting() if is_gated else None
        self.progress = Pulse()  # For consumers, and for sweeps that wait for room.
        # Says which names of a listing are to be looked at now, and sees to the others itself.
        self.ration: Callable[[Folder, list[bytes]], list[bytes]] | None = None
        self.gatherer: Gatherer | None = None
        self._limit, self._on_work = limit, on_work
        self._hints: dict[str, Hint] = {}
        self._hints_given = self._hints_served = self._listings_owed = 0
        self._to_list: dict[Folder, None] = {}
        self._schedule: list[tuple[float, int, Entry]] = []
        self._owed: dict[Entry, None] = {}
        self._asleep: dict[Folder, set[Entry]] = {}  # Those that wait for their folder.
        self._resting: dict[Folder, set[str]] = {}  # The names of those that no listing need give a hint for.
        self._dependents: dict[str, set[Entry]] = {}  # Held ones, by the path of a sibling.

    def __contains__(self, path: str) -> bool:
        return path in self.entries or bool(self.awaiting and self.awaiting.hold_of(path))

    @property
    def is_unbounded(self) -> bool:
        return self._limit == math.inf

    @property
    def hints(self) -> int:
        return len(self._hints)

    @property
    def has_hints(self) -> bool:
        return bool(self._hints or self._to_list)

    @property
    def has_unserved_hints(self) -> bool:
        return self._hints_served < self._hints_given or self._listings_owed > 0

    @property
    def room_for_hints(self) -> int:
        return int(min(self._limit - len(self._hints), BACKLOG))

    @property
    def is_flooded(self) -> bool:
        return len(self._hints) >= self._limit

    @property
    def is_backed_up(self) -> bool:
        return len(self.ready) >= self._limit

    @property
    def has_undelivered(self) -> bool:
        return bool(self.ready) or any(entry.stage == "taken" for entry in self.entries.values())

    @property
    def owes_settle(self) -> bool:
        return bool(self._owed)

    # Hints

    def hint(self, folder: Folder, name: str) -> bool:
        """Ask for a look at a file. Returns whether nothing was known of it."""
        path = join(folder.path, name)
        if path in self._hints:
            return False
        entry = self.entries.get(path)
        if entry and entry.stage == "taken":
            entry.hinted = True
        else:
            self._hints[path] = (folder, name)
            self._hints_given += 1
            if len(self._hints) == 1:
                self._on_work()
        return entry is None

    def hint_from_listing(self, folder: Folder, names: list[bytes]) -> bool:
        """As `hint`, for files that differ from the snapshot. A held one does so at every poll."""
        if self.ration and not (names := self.ration(folder, names)):
            return False
        resting = {entry.name for entry in self._asleep.get(folder, ())}
        if folder.scope.whole:  # A look at one costs a survey, and each is on the schedule anyway.
            resting |= {entry.name for entry in self.entries.values() if entry.folder is folder}
        resting = resting | self._resting.get(folder, set()) if resting else self._resting.get(folder, resting)
        awaiting = self.awaiting.names_in(folder) if self.awaiting else ()
        listed = os.fsdecode(b"/".join(names)).split("/")
        return sum(self.hint(folder, name) for name in listed if name not in resting and name not in awaiting) > 0

    def folder_seen(self, folder: Folder) -> None:
        for entry in self._asleep.get(folder, ()):
            if entry.summary != folder.summary:
                self.schedule(entry, time.monotonic())
        if self.awaiting is not None and self.awaiting.may_have_some(folder) and folder not in self._to_list:
            self._to_list[folder] = None
            self._listings_owed += 1
            self._on_work()

    def folder_gone(self, folder: Folder) -> None:
        """For one that has left the tree."""
        if self.awaiting:
            for name in list(self.awaiting.names_in(folder)):
                self.awaiting.remove(folder, name)
            self.progress.fire()

    def hint_sibling(self, path: str) -> None:
        if self.awaiting is not None:
            for entry in self._dependents.get(path, ()):
                self.schedule(entry, time.monotonic())
            for folder, name in self.awaiting.woken_by_event(path):
                self.hint(folder, name)

    def take_hints(self, limit: int) -> list[tuple[str, Hint]]:
        """With their paths. Call `served` once they have been followed."""
        taken = list(itertools.islice(self._hints.items(), limit))
        if len(taken) == len(self._hints):
            self._hints.clear()
        for path, _ in taken if self._hints else ():
            del self._hints[path]
        return taken

    def is_hinted(self, entry: Entry) -> bool:
        return (
            entry.hinted or entry.path in self._hints or bool(entry.others and any(map(self.is_hinted, entry.others)))
        )

    def served(self, hints: int) -> None:
        self._hints_served += hints

    def folders_to_list(self) -> list[Folder]:
        """Those in which an awaited sibling may have come unannounced. Call `listed` for each."""
        folders = list(self._to_list)
        self._to_list.clear()
        return folders

    def listed(self, folder: Folder, names: list[str]) -> None:
        assert self.awaiting is not None
        for name in self.awaiting.woken_by_listing(folder, names):
            self.hint(folder, name)
        self._listings_owed -= 1

    async def all_hints_served(self) -> None:
        """Wait for the hints given so far, however many more keep coming."""
        await self.progress.wait_for(lambda: not self._listings_owed)
        given = self._hints_given
        await self.progress.wait_for(lambda: self._hints_served >= given)

    # Settling

    def owe_settle(self, due_by: float = math.inf) -> None:
        """Start a count, kept in `owes_settle`, that ends when all that settle now have done so or changed again."""
        waiting = ("settling", "reading", "taken")
        self._owed = {
            entry: None
            for entry in (self.entries.values() if len(self.entries) > len(self.ready) else ())
            if entry.stage in waiting
            and (entry.stage != "taken" or not (entry.verdict and entry.verdict.event))
            and entry.settles_by <= due_by
        }

    def owe(self, entry: Entry) -> None:
        """Whoever waits for one settle waits for this entry's next stage too."""
        self._owed[entry] = None

    async def one_settle(self, due_by: float = math.inf, hashing_for: float = math.inf) -> None:
        """Once something is ready, it waits no longer than `hashing_for` for files that are being hashed."""
        self.owe_settle(due_by)
        if not await self.progress.wait_for(lambda: not self._owed, time.monotonic() + hashing_for):
            await self.progress.wait_for(
                lambda: not self._owed or (self.ready and all(entry.stage == "reading" for entry in self._owed))
            )

    def add(self, path: str, folder: Folder, name: str, now: float) -> Entry:
        self.entries[path] = entry = Entry(path, folder, name, now, now)
        folder.entries += 1
        return entry

    def schedule(self, entry: Entry, due: float) -> None:
        if due != entry.due:
            entry.due = due
            heapq.heappush(self._schedule, (due, next(_order), entry))
            if self._schedule[0][2] is entry:
                self._on_work()
            if len(self._schedule) > 4 * len(self.entries) + 1000:  # A file that never rests leaves stale dates.
                self._schedule = [item for item in self._schedule if _stands(item)]
                heapq.heapify(self._schedule)

    def next_due(self) -> float:
        while self._schedule and not _stands(self._schedule[0]):
            heapq.heappop(self._schedule)
        return self._schedule[0][0] if self._schedule else math.inf

    def take_due(self, now: float, limit: int) -> list[Entry]:
        due: list[Entry] = []
        while len(due) < limit and self._schedule and self._schedule[0][0] <= now:
            if _stands(item := heapq.heappop(self._schedule)):
                due.append(item[2])
                item[2].due = BEING_DECIDED
        return due

    def move(self, entry: Entry, stage: Stage, hold: Hold | None = None, *, still_owed: bool = False) -> None:
        if entry.stage == "ready":
            del self.ready[entry]
        elif entry.stage == "held":
            _discard(self._asleep, entry.folder, entry)
            for path in entry.awaits:
                _discard(self._dependents, path, entry)
            entry.awaits = ()
            _discard(self._resting, entry.folder, entry.name)
        if entry.others and stage != "ready" and stage != "taken":  # Its set falls apart, and may be gathered again.
            others, entry.others = entry.others, ()
            for other in others:
                if other.stage == "taken":
                    self.give_back(other, 0, SETTLING)
        entry.stage, entry.hold = stage, hold
        if self._owed and not still_owed:
            self._owed.pop(entry, None)
        if stage == "ready":
            self.ready[entry] = None

    def hold(self, entry: Entry, hold: Hold, siblings: Collection[str] = ()) -> None:
        """It is looked at again when one of `siblings` is heard of. The caller puts it on the schedule."""
        self.move(entry, "held", hold)
        entry.awaits = siblings
        for path in siblings:
            self._dependents.setdefault(path, set()).add(entry)
        if entry.waits_for_its_folder:
            self._asleep.setdefault(entry.folder, set()).add(entry)

    def rest(self, entry: Entry, hold: Hold, *, until: float = math.inf, heeds_listings: bool = False) -> None:
        """Hold one that is whole, and waits for other files. It gets a look before it goes, and few until then."""
        self.hold(entry, hold)
        if not heeds_listings:
            self._resting.setdefault(entry.folder, set()).add(entry.name)
        self.schedule(entry, min(until, time.monotonic() + max(2.0, len(self.entries) / _SPARE_LOOKS_A_SECOND)))

    def wake(self, entries: Iterable[Entry]) -> None:
        """Have held ones decided anew, in this order."""
        for entry in entries:
            if entry.stage == "held":
                self.move(entry, "settling", entry.hold)
                self.owe(entry)
                self.schedule(entry, time.monotonic())

    def drop(self, entry: Entry) -> None:
        self.move(entry, "done")
        if self.gatherer:
            self.gatherer.forget(entry)
        del self.entries[entry.path]
        entry.folder.entries -= 1

    # For consumers

    def take(self, limit: int) -> list[Entry]:
        """Hand the oldest ready changes to a consumer."""
        taken = list(itertools.islice(self.ready, limit))
        for entry in taken:
            self.move(entry, "taken")
        self.progress.fire()
        return taken

    def finish(self, entries: list[Entry]) -> None:
        """Call once the snapshot has advanced past these."""
        for entry in with_others(entries):
            entry.others = ()
            self.drop(entry)
            entry.folder.rows_changed()
            if entry.hinted:
                self.hint(entry.folder, entry.name)

    def give_back(self, entry: Entry, after: float, hold: Hold) -> None:
        self.hold(entry, hold)
        entry.hinted = False
        self.schedule(entry, time.monotonic() + after)

    def hold_of(self, path: str) -> Hold | None:
        entry = self.entries.get(path)
        return entry.hold if entry else self.awaiting.hold_of(path) if self.awaiting else None

    def held(self, limit: int | None = None) -> tuple[int, list[HeldFile]]:
        """How many changes wait, and the first of them by path, with their reasons."""
        found = [(entry.path, entry.hold) for entry in self.entries.values() if entry.hold and _is_heard(entry)]
        count = len(found) + len(self.awaiting or ())
        found += self.awaiting.first(limit or count) if self.awaiting else ()
        first = dict(heapq.nsmallest(limit or count, found, key=lambda one: one[0]))
        if self.gatherer:
            gathered = [self.entries[path] for path, hold in first.items() if hold.kind is HoldKind.SET]
            first.update(zip((entry.path for entry in gathered), self.gatherer.holds(gathered), strict=True))
        return count, [HeldFile(as_path(path), hold.detail, hold.kind) for path, hold in first.items()]

    def long_held(self, before: float, known: Collection[str]) -> Iterator[tuple[str, Hold]]:
        """Those that have been held since before that monotonic time, and those of `known` that are held at all.

        Sets have a time of their own.
        """
        for entry in (entry for entry in self.entries.values() if not (entry.hold and entry.hold.kind is HoldKind.SET)):
            has_had_its_quiet = entry.stage == "held" or entry.quiet_since > entry.first_seen
            if entry.hold and entry.first_seen <= before and has_had_its_quiet and _is_heard(entry):
                yield entry.path, entry.hold
        yield from self.awaiting.since_before(before) if self.awaiting else ()
        for path in known:
            if path in self and (path not in self.entries or _is_heard(self.entries[path])):
                yield path, self.hold_of(path) or SETTLING  # One that rests is ready for a moment at each look.


def _is_heard(entry: Entry) -> bool:
    return entry.verdict is None or entry.verdict.event is not None


def _discard(groups: dict[K, set[V]], key: K, item: V) -> None:
    if group := groups.get(key):
        group.discard(item)
        if not group:
            del groups[key]


def _stands(item: tuple[float, int, Entry]) -> bool:
    due, _, entry = item
    return entry.due == due and (entry.stage == "settling" or entry.stage == "held")
