"""Where a monitor's hints come from: events, and the walks that catch what events miss or cannot give."""

import asyncio
import math
import time
from collections.abc import Iterable

from filecue.detect.context import Context
from filecue.detect.scan.coverage import Coverage
from filecue.detect.scan.pages import Comparer
from filecue.detect.scan.walk import Done, Walk
from filecue.detect.settle.pending import PendingChanges
from filecue.detect.tree import Folder
from filecue.runtime.shared_sweep import REST, TICK
from filecue.runtime.tasks import Chore, Crew
from filecue_backends.filesystem import Stalled
from filecue_backends.listing import Expected
from filecue_backends.paths import join

_LOOK_FOR_MISSING_ROOT = 0.5
_BETWEEN_SURVEYS = 2.0  # At least. No event tells of a change below a folder that is taken whole.
_FOLDERS_BETWEEN_HINTS = 128
_FILES_FOR_THE_SHARED_SWEEP = 5000
_FILES_WORTH_A_SECOND_WALK = 50_000


class Sweeper:
    """One walk runs at a time. A folder is armed first and walked again after that, so no change falls in between.

    It gives hints and never a verdict. While the consumer is behind, it asks for the folder to be walked later and
    keeps no name in memory.
    """

    __slots__ = (
        *("_asked", "_chore", "_comparer", "_context", "_crew", "_distrusts_watch", "_doubted", "_fault"),
        *("_has_put_off", "_has_ticked", "_is_under_way", "_next_full", "_next_poll", "_next_root_look", "_pending"),
        *("_round", "_round_seconds", "_tree", "_turn", "coverage", "first_walk", "last_good_scan", "unavailable"),
    )

    def __init__(self, context: Context, pending: PendingChanges, crew: Crew, polling_because: str | None) -> None:
        self._context, self._pending, self._tree = context, pending, context.tree
        self._comparer = Comparer(context)
        self.coverage = Coverage(context, self, polling_because)
        self.first_walk = Done()
        self.unavailable: dict[Folder, None] = {}
        self.last_good_scan: float | None = None
        self._crew, self._chore = crew, Chore(crew, self._work)
        self._turn = asyncio.Lock()
        self._asked: dict[Folder, None] = {}
        self._round: list[Folder] = []
        self._round_seconds = 0.0
        self._is_under_way = self._has_put_off = False
        self._distrusts_watch = False
        self._has_ticked = False
        self._fault: Exception | None = None
        self._doubted: list[Folder] = []
        self._next_full = self._next_poll = self._next_root_look = 0.0

    async def first_scan(self) -> None:
        async with self._turn:
            await Walk(self._context, self._comparer, self, self.first_walk).run(self._tree.roots, hurry=True)
        self._rest_after(self.first_walk.seconds)
        self._next_poll = time.monotonic() + self._poll_interval

    async def arm(self) -> None:
        """Watch what the walks have found, then look for what happened in between."""
        while self.coverage.has_work:
            armed = await self.coverage.arm()
            if sum(folder.files for folder in armed) >= _FILES_WORTH_A_SECOND_WALK:
                armed = await self._with_moved_stamps(armed)
            await self._walk(armed)

    def go_on(self) -> None:
        """Call after the first scan and `arm`. From now on it walks whenever there is a reason to."""
        self._is_under_way = True
        is_swept_whole = not self.coverage.polled and self._are_few(self._watched())
        self._context.engine.sweep.add(self, self.first_walk.seconds if is_swept_whole else 0)
        if self._next_step() < math.inf:
            self._wake()

    def end(self) -> None:
        self._context.engine.sweep.discard(self)
        for folder in self._tree.values():
            self.coverage.forget(folder)

    async def look_at_all(self) -> None:
        async with self._turn:
            await Walk(self._context, self._comparer, self).run(list(self._tree.values()), hurry=True)

    def poll_now(self) -> None:
        for folder in self.coverage.polled:
            self._ask(folder)

    @property
    def has_put_off_folders(self) -> bool:
        return self._has_put_off

    @property
    def _poll_interval(self) -> float:
        return self._context.options.poll or self._context.engine.settings.poll_interval

    def _wake(self) -> None:
        if self._is_under_way:
            self._chore.wake()

    async def _work(self) -> float:
        async with self._turn:
            await self._step()
        return self._next_step()

    def _next_step(self) -> float:
        if self._asked or self._round or self._doubted or self._has_ticked or self.coverage.has_work:
            return 0
        return (
            min(self._next_poll, self._next_root_look, self._next_survey) if self.coverage.polled else self._next_survey
        )

    @property
    def _next_survey(self) -> float:
        has_watched_trees = self._context.selection.whole and len(self.coverage.polled) < len(self._tree)
        return self._next_full if has_watched_trees else math.inf

    async def _step(self) -> None:
        if self._fault:
            raise self._fault
        now, polled = time.monotonic(), self.coverage.polled
        is_poll = now >= self._next_poll and bool(polled)
        doubted, self._doubted = self._doubted, []
        if self._has_ticked:
            self._has_ticked = False
            doubted += await self._with_moved_stamps(watched := self._watched())
            if not (self._round or self._context.selection.whole) and now + TICK > self._next_full:
                self._round, self._round_seconds = watched, 0.0
            if not doubted:
                self._note_scan()
        if not self._round and now >= self._next_survey:
            self._round, self._round_seconds = self._watched(), 0.0
        if doubted:
            await self._walk(doubted, is_sweep=True)
        if is_poll:
            await self._walk(list(polled))
            self._next_poll = time.monotonic() + self._poll_interval
        elif now >= self._next_root_look:
            self._next_root_look = math.inf
            self._asked |= {root: None for root in self._tree.roots if root.missing}
        if self._asked:
            asked, self._asked = self._asked, {}
            await self._walk(asked)
            if self._has_put_off:
                await self._pending.all_hints_served()
                self._has_put_off = False
        if self._round:
            part, self._round = self._round[:_FOLDERS_BETWEEN_HINTS], self._round[_FOLDERS_BETWEEN_HINTS:]
            began = time.monotonic()
            await self._walk(part, is_sweep=True)
            self._round_seconds += time.monotonic() - began
            if not self._round:
                self._rest_after(self._round_seconds)
        await self.arm()
        if doubted or is_poll:
            self._note_scan()

    def _watched(self) -> list[Folder]:
        return [folder for folder in self._tree.values() if folder not in self.coverage.polled]

    def _are_few(self, folders: list[Folder]) -> bool:
        """Few enough for the shared sweep."""
        if self._context.selection.whole or len(folders) > _FOLDERS_BETWEEN_HINTS:
            return False
        return sum(one.files for one in folders) <= _FILES_FOR_THE_SHARED_SWEEP

    def _rest_after(self, seconds: float) -> None:
        self._next_full = time.monotonic() + max(REST * seconds, _BETWEEN_SURVEYS)
        self._note_scan()

    def _note_scan(self) -> None:
        if not self.unavailable:
            self.last_good_scan = time.time()

    async def _walk(self, folders: Iterable[Folder], *, is_sweep: bool = False) -> None:
        self._distrusts_watch = is_sweep
        try:
            await Walk(self._context, self._comparer, self).run(folders, thorough=is_sweep)
        finally:
            self._distrusts_watch = False

    async def _with_moved_stamps(self, folders: list[Folder]) -> list[Folder]:
        paths, stamps = [folder.path for folder in folders], [folder.stamp for folder in folders]
        try:
            moved = await self._context.fs.moved_stamps(paths, stamps) if folders else []
        except Stalled:
            return folders
        return [folders[index] for index in moved]

    def _ask(self, folder: Folder) -> None:
        self._asked[folder] = None
        self._wake()

    def saw_folder(self, parent: Folder, name: str, is_link: bool) -> None:
        if self._tree.has(parent) and (child := self._tree.place_child(parent, name, is_link=is_link)):
            self._ask(child)

    # What the shared sweep asks and tells us:

    def on_tick(self) -> list[Folder]:
        if self._are_few(watched := self._watched()):
            return watched
        self._has_ticked = True
        self._wake()
        return []

    def expected_of(self, folder: str) -> Expected:
        known = self._tree[folder]
        return Expected(known.visit(), self._context.excluded, known.stamp, known.clean_pages)

    def on_swept(self, differing: list[str]) -> None:
        if differing:
            self._doubted = list({*self._doubted, *filter(None, map(self._tree.get, differing))})
            self._wake()
        elif not self._doubted:
            self._note_scan()

    def on_fault(self, error: Exception) -> None:
        self._fault, self._has_ticked = error, True
        self._wake()

    # What the event backend tells us:

    def on_hint(self, folder: Folder, name: str | None) -> None:
        pending = self._pending
        if name is None:
            # A folder that is deleted and made again can have the same inode, and has lost its watch.
            self.coverage.consider(folder, renew=True)
            self._ask(folder)
            return
        pending.hint_sibling(join(folder.path, name))
        if name in folder.children:
            self._ask(folder.children[name])
        if folder.scope.wants(name) or (folder.scope.descends and folder.scope.child(name, is_link=False)):
            if pending.is_flooded or pending.is_backed_up:
                self._ask(folder)
            else:
                pending.hint(folder, name)

    def on_deaf(self, folder: Folder) -> None:
        self.coverage.deafened(folder)
        self._ask(folder)

    # What a walk tells us:

    async def on_suspects(self, folder: Folder, names: list[bytes]) -> None:
        pending = self._pending
        while names:
            while pending.is_flooded or pending.is_backed_up:
                if pending.is_backed_up and not self._is_under_way:  # The consumer waits for this walk to end.
                    self._has_put_off = True
                    self._ask(folder)
                    return
                await pending.progress.wait()
            room = pending.room_for_hints
            some, names = names[:room], names[room:]
            if pending.hint_from_listing(folder, some) and self._distrusts_watch:
                self.coverage.consider(folder, renew=True)

    def on_visited(self, folder: Folder, *, is_another: bool) -> None:
        self.coverage.consider(folder, renew=is_another)
        self._pending.folder_seen(folder)
        self._crew.may_wait_long |= folder.remote or self._context.options.user is not None
        if folder.is_root and folder.missing and not (folder.remote or self._context.options.poll):
            self._next_root_look = time.monotonic() + _LOOK_FOR_MISSING_ROOT
        if (folder in self.unavailable) != (folder.problem is not None):
            if folder.problem is None:
                del self.unavailable[folder]
            else:
                self.unavailable[folder] = None
            self._pending.progress.fire()

    def on_recounted(self) -> None:
        self._pending.progress.fire()  # The report has the number of files.

    def on_removed(self, folder: Folder) -> None:
        self.coverage.forget(folder)
        self.unavailable.pop(folder, None)
        self._pending.folder_gone(folder)
