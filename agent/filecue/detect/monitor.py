"""The monitor: the one engine behind `wait`, `watch` and the agent, which differ only in when they acknowledge."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec

from filecue.detect.context import Context, Spec, open_context
from filecue.detect.scan.sweeper import Sweeper
from filecue.detect.settle.entries import Entry
from filecue.detect.settle.pending import BACKLOG, PendingChanges
from filecue.detect.settle.tracker import Tracker
from filecue.detect.tree import Folder, look_at
from filecue.model.errors import FilecueError
from filecue.model.patterns import Pattern
from filecue.model.records import Held
from filecue.model.selection import Criteria, Selection
from filecue.model.text import count
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import task_group
from filecue.store import files
from filecue.store.database import Db
from filecue_backends.blocking.disk import Disk
from filecue_backends.blocking.helpers import HelperError
from filecue_backends.local.look import Observation
from filecue_backends.paths import split

_FRESH_FOR = 0.1


class Report(msgspec.Struct, frozen=True):
    mode: str = "starting"
    why: str = ""
    files: int = 0
    held_count: int = 0
    held: list[Held] = []
    unavailable: list[Held] = []
    failure: str | None = None
    loop: str | None = None


class Monitor:
    """Use it as `async with monitor.running():`, then take changes from its pending and acknowledge them."""

    context: Context
    sweeper: Sweeper

    def __init__(self, engine: Engine, spec: Spec, *, polling_because: str | None = None, bounded: bool = True) -> None:
        """Unless it is `bounded`, it keeps every ready change in memory, for a consumer that wants them all."""
        self.spec = spec
        self.disk = Disk(engine.traffic)
        self.pending = PendingChanges(BACKLOG if bounded else math.inf)
        self.is_open = self.has_scanned = self.is_armed = False
        self.on_armed: Callable[[], None] = lambda: None
        self._engine = engine
        options = spec.options
        as_user = "it looks as another user" if options.user else None
        self._polling_because = polling_because or ("poll is set" if options.poll else as_user)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Monitor"]:
        try:
            self.context = await open_context(self._engine, self.disk, self.spec)
            self.sweeper = Sweeper(self.context, self.pending, self._polling_because)
            self._tracker = Tracker(self.context, self.pending, self.sweeper.saw_folder)
            self.is_open = True
            async with task_group(cancel_on_exit=True) as group:
                group.start_soon(self._tracker.run, group)
                group.start_soon(self._sweep)
                yield self
        except HelperError as error:
            raise FilecueError(str(error)) from error
        finally:
            for folder in self.context.tree.values() if self.is_open else ():
                self.sweeper.coverage.forget(folder)

    async def _sweep(self) -> None:
        await self.sweeper.first_scan()
        await self.pending.all_hints_served()
        if self.context.options.compare == "content":  # The baseline is whole only with its hashes.
            await self.pending.one_settle(due_by=time.monotonic())
        self.has_scanned = True
        self.pending.progress.fire()
        await self.sweeper.arm()
        self.is_armed = True
        self.on_armed()
        self.pending.progress.fire()
        self._engine.patrol.beats.add(self.sweeper)
        try:
            await self.sweeper.run()
        finally:
            self._engine.patrol.beats.discard(self.sweeper)

    async def scanned(self) -> None:
        await self.pending.progress.wait_for(lambda: self.has_scanned)

    async def armed(self) -> None:
        await self.pending.progress.wait_for(lambda: self.is_armed)

    def baseline_notice(self, how_to_report: str) -> str | None:
        number, options = self.sweeper.first_walk.baselined, self.context.options
        if not number or options.existing:
            return None
        advice = f"; {how_to_report} reports such files" if "create" in options.events else ""
        return f"first run: {count(number, 'file')} taken as the baseline{advice}"

    async def take(self, limit: int) -> list[Entry]:
        """Ready changes, if there are any. Those that have waited for the consumer are looked at once more."""
        return await self.confirm(self.pending.take(limit))

    async def confirm(self, taken: list[Entry]) -> list[Entry]:
        stale = time.monotonic() - _FRESH_FOR
        is_fresh = all(entry.due > stale and not entry.hinted for entry in taken)
        try:
            return taken if is_fresh else await self._tracker.confirm(taken)
        except asyncio.CancelledError:
            for entry in taken:
                self.pending.give_back(entry, 0, "settling")
            raise

    async def acknowledge(
        self, entries: list[Entry], together: Callable[[Db], object] = lambda _: None, *, synced: bool = True
    ) -> None:
        """`together` runs first, in the same transaction. Once begun, it goes through even if we are cancelled."""
        snapshot, updates = self.context.snapshot, [entry.update() for entry in entries]
        write = self._engine.db.write if synced else self._engine.db.write_unsynced
        written = write(lambda db: (together(db), files.advance(db, snapshot, updates)))

        def close(_: object) -> None:
            if written.exception() is None:
                self.pending.finish(entries)
            else:
                for entry in entries:
                    self.pending.give_back(entry, 1, "its acknowledgement could not be stored")

        written.add_done_callback(close)
        await asyncio.shield(written)

    async def look(self, paths: list[str]) -> dict[str, Observation]:
        """Sights of files that were reported earlier. Their folders may have been forgotten since."""
        folders: dict[str, Folder] = {}
        for path in {split(path)[0] for path in paths}:
            folders[path] = self.context.tree.get(path) or self._stand_in(path)
        wanted = ((folders[folder], name) for folder, name in map(split, paths))
        return await look_at(self.disk, self.context.excluded, wanted, probe=True)

    def _stand_in(self, folder: str) -> Folder:
        scope = self.context.selection.scope(folder) or Selection(Criteria((Pattern(folder, ("*",)),))).scope(folder)
        assert scope
        return Folder(folder, scope, None)

    def hint(self, path: str) -> None:
        """Look at a file again, after changing it or its row."""
        folder, name = split(path)
        if self.is_open and (known := self.context.tree.get(folder)):
            known.rows_changed()
            self.pending.hint(known, name)

    def unavailable(self) -> list[Held]:
        """The topmost folders that cannot be looked at."""
        folders = self.sweeper.unavailable if self.is_open else set()
        topmost = sorted((f.path, f.problem or "") for f in folders if f.parent not in folders)
        return [Held(Path(path), problem) for path, problem in topmost]

    def activity(self) -> tuple[int, ...]:
        """Numbers that differ whenever the report may."""
        folders = (len(self.context.tree), len(self.sweeper.coverage.polled)) if self.is_open else ()
        return self.pending.progress.fired, *folders

    def report(self, limit: int) -> Report:
        if not self.has_scanned:
            return Report(files=self.sweeper.first_walk.files if self.is_open else 0, unavailable=self.unavailable())
        tree = self.context.tree
        mode, why = self.sweeper.coverage.describe(len(tree))
        seen = sum(folder.files for folder in tree.values())
        return Report(mode, why, seen, *self.pending.held(limit), self.unavailable()[:limit])
