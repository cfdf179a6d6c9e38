"""A monitor's changes in progress: which are due for a look, which are ready, and what a consumer may do with them."""

import heapq
import itertools
import math
import time
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path

from filecue.detect.settle.entries import Entry, Stage
from filecue.detect.tree import Folder
from filecue.model.holds import Hold
from filecue.model.reports import HeldFile
from filecue.runtime.tasks import Pulse
from filecue_backends.paths import join, split

# Beyond this many, changes are left on the disk, where the next look at their folder finds them again.
BACKLOG = 10_000


class PendingChanges:
    """A path has at most one entry, and is in `ready` exactly while that is READY.

    Only SETTLING and HELD entries are on the schedule. A hint for a TAKEN entry is kept on it, and followed once its
    consumer is done. Every entry that is not READY or TAKEN has a hold that says why.
    """

    def __init__(self, ready_limit: float) -> None:
        self.entries: dict[str, Entry] = {}
        self.ready: OrderedDict[str, Entry] = OrderedDict()
        self.work = Pulse()  # For the tracker.
        self.progress = Pulse()  # For consumers, and for sweeps that wait for room.
        self._ready_limit = ready_limit
        self._hints: OrderedDict[str, Folder] = OrderedDict()
        self._hints_given = self._hints_served = 0
        self._schedule: list[tuple[float, int, Entry]] = []
        self._order = itertools.count()
        self._owed: set[Entry] = set()
        self._asleep: dict[Folder, set[Entry]] = {}  # Those that wait for their folder.
        self._dependents: dict[str, set[Entry]] = {}
        self._awaited: dict[Entry, list[str]] = {}

    @property
    def has_hints(self) -> bool:
        return bool(self._hints)

    @property
    def has_unserved_hints(self) -> bool:
        return self._hints_served < self._hints_given

    @property
    def is_flooded(self) -> bool:
        return len(self._hints) >= BACKLOG

    @property
    def is_backed_up(self) -> bool:
        return len(self.ready) >= self._ready_limit

    @property
    def has_undelivered(self) -> bool:
        return bool(self.ready) or any(entry.stage is Stage.TAKEN for entry in self.entries.values())

    @property
    def owes_settle(self) -> bool:
        return bool(self._owed)

    def hint(self, folder: Folder, name: str) -> bool:
        """Ask for a look at a file. Returns whether nothing was known of it."""
        path = join(folder.path, name)
        if path in self._hints:
            return False
        entry = self.entries.get(path)
        if entry and entry.stage is Stage.TAKEN:
            entry.hinted = True
        else:
            self._hints[path] = folder
            self._hints_given += 1
            self.work.fire()
        return entry is None

    def hint_from_listing(self, folder: Folder, name: str) -> bool:
        """As `hint`, for a file that differs from the snapshot. A held one does so at every poll."""
        entry = self.entries.get(join(folder.path, name))
        return not (entry and entry.waits_for_its_folder) and self.hint(folder, name)

    def folder_seen(self, folder: Folder) -> None:
        for entry in self._asleep.get(folder, ()):
            if entry.summary != folder.summary:
                self.schedule(entry, time.monotonic())
        if not folder.entries:
            self._asleep.pop(folder, None)

    def hint_sibling(self, path: str) -> None:
        for entry in self._dependents.get(path, ()):
            if entry.stage is Stage.HELD:
                self.schedule(entry, time.monotonic())

    def take_hints(self, limit: int) -> list[tuple[str, Folder]]:
        return [self._hints.popitem(last=False) for _ in range(min(limit, len(self._hints)))]

    def served(self, hints: int) -> None:
        self._hints_served += hints

    async def all_hints_served(self) -> None:
        """Wait for the hints given so far, however many more keep coming."""
        given = self._hints_given
        await self.progress.wait_for(lambda: self._hints_served >= given)

    def owe_settle(self, due_by: float = math.inf) -> None:
        """Start a count, kept in `owes_settle`, that ends when all that settle now have done so or changed again."""
        waiting = (Stage.SETTLING, Stage.READING, Stage.TAKEN)
        self._owed = {
            entry
            for entry in self.entries.values()
            if entry.stage in waiting
            and (entry.stage is not Stage.TAKEN or not (entry.verdict and entry.verdict.event))
            and entry.settles_by <= due_by
        }

    async def one_settle(self, due_by: float = math.inf, hashing_for: float = math.inf) -> None:
        """Once something is ready, it waits no longer than `hashing_for` for files that are being hashed."""
        self.owe_settle(due_by)
        if not await self.progress.wait_for(lambda: not self._owed, time.monotonic() + hashing_for):
            await self.progress.wait_for(
                lambda: not self._owed or (self.ready and all(entry.stage is Stage.READING for entry in self._owed))
            )

    def add(self, path: str, folder: Folder, now: float) -> Entry:
        self.entries[path] = entry = Entry(path, folder, now)
        folder.entries += 1
        return entry

    def await_siblings(self, entry: Entry, paths: list[str]) -> None:
        if entry not in self._awaited:
            self._awaited[entry] = paths
            for path in self._awaited[entry]:
                self._dependents.setdefault(path, set()).add(entry)

    def schedule(self, entry: Entry, due: float) -> None:
        if due != entry.due:
            entry.due = due
            heapq.heappush(self._schedule, (due, next(self._order), entry))
            self.work.fire()
            if len(self._schedule) > 4 * len(self.entries) + 1000:  # A file that never rests leaves stale dates.
                self._schedule = [item for item in self._schedule if _stands(item)]
                heapq.heapify(self._schedule)

    def next_due(self) -> float:
        while self._schedule and not _stands(self._schedule[0]):
            heapq.heappop(self._schedule)
        return self._schedule[0][0] if self._schedule else math.inf

    def take_due(self, now: float, limit: int) -> list[Entry]:
        due: list[Entry] = []
        while len(due) < limit and self.next_due() <= now:
            due.append(entry := heapq.heappop(self._schedule)[2])
            entry.due = -math.inf
        return due

    def move(self, entry: Entry, stage: Stage, hold: Hold | None = None, *, still_owed: bool = False) -> None:
        self.ready.pop(entry.path, None)
        entry.stage, entry.hold = stage, hold
        if entry.waits_for_its_folder:
            self._asleep.setdefault(entry.folder, set()).add(entry)
        elif entry in self._asleep.get(entry.folder, ()):
            self._asleep[entry.folder].remove(entry)
        if not still_owed:
            self._owed.discard(entry)
        if stage is Stage.READY:
            self.ready[entry.path] = entry
        if stage in (Stage.READY, Stage.DONE):
            for path in self._awaited.pop(entry, ()):
                self._dependents.get(path, set()).discard(entry)
                if not self._dependents.get(path):
                    self._dependents.pop(path, None)

    def drop(self, entry: Entry) -> None:
        self.move(entry, Stage.DONE)
        del self.entries[entry.path]
        entry.folder.entries -= 1

    def take(self, limit: int) -> list[Entry]:
        """Hand the oldest ready changes to a consumer."""
        taken = list(itertools.islice(self.ready.values(), limit))
        for entry in taken:
            self.move(entry, Stage.TAKEN)
        self.progress.fire()
        return taken

    def finish(self, entries: Iterable[Entry]) -> None:
        """Call once the snapshot has advanced past these."""
        for entry in entries:
            self.drop(entry)
            entry.folder.rows_changed()
            if entry.hinted:
                self.hint(entry.folder, split(entry.path)[1])

    def give_back(self, entry: Entry, after: float, hold: Hold) -> None:
        self.move(entry, Stage.HELD, hold)
        entry.hinted = False
        self.schedule(entry, time.monotonic() + after)

    def held(self, limit: int | None = None) -> tuple[int, list[HeldFile]]:
        """How many changes wait, and the first of them by path, with their reasons."""
        waiting = [entry for entry in self.entries.values() if is_held(entry)]
        first = heapq.nsmallest(limit or len(waiting), waiting, key=lambda entry: entry.path)
        return len(waiting), [HeldFile(Path(e.path), e.hold.detail, e.hold.kind) for e in first if e.hold]


def is_held(entry: Entry) -> bool:
    return entry.hold is not None and (entry.verdict is None or entry.verdict.event is not None)


def _stands(item: tuple[float, int, Entry]) -> bool:
    due, _, entry = item
    return entry.due == due and entry.stage in (Stage.SETTLING, Stage.HELD)
