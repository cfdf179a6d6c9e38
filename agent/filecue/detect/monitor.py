"""The monitor: the one engine behind `wait`, `watch` and the agent, which differ only in when they acknowledge."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from typing import TypeVar

import anyio

from filecue.detect.context import Context, open_context
from filecue.detect.scan.sweeper import Sweeper
from filecue.detect.settle.entries import Entry, with_others
from filecue.detect.settle.inspector import Inspector
from filecue.detect.settle.judge import Judge
from filecue.detect.settle.pending import BACKLOG, SETTLING, PendingChanges
from filecue.detect.settle.tracker import Tracker
from filecue.detect.spec import Spec
from filecue.model.errors import FilecueError
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Held, as_path
from filecue.model.reports import Report
from filecue.model.text import count
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Chore, Crew
from filecue.store import files
from filecue.store.database import Db
from filecue_backends.filesystem import FileSystem, Unreachable
from filecue_backends.paths import split

T = TypeVar("T")

FRESH_FOR = 0.1
# Seconds for a look at one file. By the end of a look at very many, the first was seen that much longer ago anyway.
_ONE_LOOK = 40e-6


class Monitor:
    """Use it as `async with Monitor.running(...) as monitor:`, then take changes and acknowledge them.

    A path has at most one change on its way. One that has been taken stays the consumer's until it is acknowledged or
    given back, and only an acknowledgement advances the snapshot past it. So after any kind of end it comes again.
    """

    def __init__(self, context: Context, crew: Crew, polling_because: str | None, ready_limit: float) -> None:
        self.context = context
        self.pending = PendingChanges(ready_limit, self._on_work, is_gated=context.options.gated)
        self.progress = self.pending.progress  # Fires whenever a consumer's condition may have come true.
        self.sweeper = Sweeper(context, self.pending, crew, polling_because)
        self.has_scanned = self.is_armed = self._has_ended = False
        self._judge = Judge(context, self.pending, crew)
        self._tracking = Chore(crew, Tracker(context, self.pending, self._judge, self.sweeper.saw_folder).work)
        crew.start_soon(self._begin)

    @classmethod
    async def start(
        cls,
        engine: Engine,
        spec: Spec,
        crew: Crew,
        fs: FileSystem | None = None,
        *,
        polling_because: str | None = None,
        bounded: bool = True,
        wanted_since: int | None = None,
    ) -> "Monitor":
        """It works in `crew`, and has no task while nothing happens. Call `end` once the crew has stopped.

        Unless it is `bounded`, it keeps every ready change in memory, for a consumer that wants them all.
        """
        as_user = "it looks as another user" if spec.options.user else None
        on_servers = "a server gives no events" if len(spec.options.urls) == len(spec.options.path) else None
        polling_because = polling_because or ("poll is set" if spec.options.poll else as_user or on_servers)
        context = await open_context(engine, fs or engine.files(), spec, wanted_since)
        return cls(context, crew, polling_because, BACKLOG if bounded else math.inf)

    @classmethod
    @contextlib.asynccontextmanager
    async def running(
        cls,
        engine: Engine,
        spec: Spec,
        fs: FileSystem | None = None,
        *,
        polling_because: str | None = None,
        bounded: bool = True,
    ) -> AsyncIterator["Monitor"]:
        """`start` and `end` around a block, which an error in the monitor ends."""
        monitor = None
        try:
            async with Crew.open() as crew:
                monitor = await cls.start(engine, spec, crew, fs, polling_because=polling_because, bounded=bounded)
                yield monitor
        except Unreachable as error:
            raise FilecueError(str(error)) from error
        finally:
            if monitor:
                monitor.end()

    def _on_work(self) -> None:
        self._tracking.wake()

    async def _begin(self) -> None:
        await self.sweeper.first_scan()
        await self.pending.all_hints_served()
        if self.context.options.compare == "content":  # The baseline is whole only with its hashes.
            await self.pending.one_settle(due_by=time.monotonic())
        self.has_scanned = True
        self.progress.fire()
        await self.sweeper.arm()
        self.is_armed = True
        self.progress.fire()
        self.sweeper.go_on()

    def end(self) -> None:
        self._has_ended = True
        self.sweeper.end()
        self.progress.fire()

    async def scanned(self) -> None:
        await self.progress.wait_for(lambda: self.has_scanned)

    async def armed(self) -> None:
        await self.progress.wait_for(lambda: self.is_armed)

    async def caught_up(self, takes_none: Callable[[], bool]) -> None:
        """Wait until what is known of now has had one settle, and has been acknowledged if it was ready then."""
        pending, sweeper, is_behind = self.pending, self.sweeper, True
        while not self._has_ended:
            if is_behind or sweeper.has_put_off_folders:  # A huge backlog is taken in several walks.
                is_behind = sweeper.has_put_off_folders or pending.has_unserved_hints
                pending.owe_settle()
            elif not pending.owes_settle and (takes_none() or not pending.has_undelivered):
                return
            await anyio.sleep(0.01)

    # Taking changes

    @property
    def has_ready(self) -> bool:
        return bool(self.pending.ready)

    def take_unconfirmed(self, limit: int) -> list[Entry]:
        """Ready changes, for a consumer that looks at each file again before it uses it."""
        return self.pending.take(limit)

    async def take(self, limit: int) -> list[Entry]:
        """Ready changes, if there are any. Those that have waited for the consumer are looked at once more."""
        return await self.confirm(self.pending.take(limit))

    async def confirm(self, taken: list[Entry], *, force: bool = False) -> list[Entry]:
        """Those that still stand. The others start over. With `force`, even a fresh look is made again."""
        looks, now = len(taken) * (1 + len(self._judge.gates.templates)), time.monotonic()
        long_ago = math.inf if force else now - max(FRESH_FOR, _ONE_LOOK * looks)
        stale = [entry for entry in taken if entry.due <= long_ago or self.pending.is_hinted(entry)]
        try:
            standing = await self._judge.confirm(stale) if stale else []
            for entry in standing:
                entry.due = now
            fallen = set(stale).difference(standing)
            return [entry for entry in taken if entry not in fallen] if fallen else taken
        except asyncio.CancelledError:
            for entry in taken:
                self.pending.give_back(entry, 0, SETTLING)
            raise

    async def stand(self, members: list[Entry]) -> bool:
        """Whether these members of a set that has been taken are still as they were. Nothing follows from it."""
        return await self._judge.stand(members)

    def give_back(self, entry: Entry, after: float, reason: str) -> None:
        self.pending.give_back(entry, after, Hold(HoldKind.CONSUMER, reason))

    async def acknowledge(
        self,
        entries: list[Entry],
        together: Callable[[Db, list[Entry]], T],
        *,
        synced: bool = True,
        declined: Callable[[T], dict[Entry, Hold]] = lambda _: {},
    ) -> T:
        """Once begun, it goes through even if we are cancelled. Returns what `together` does.

        A change whose row has been written since it was found, as a run does when it moves or edits its file, is not
        acknowledged but looked at anew, and so is all of its set. `together` gets the others, in the same transaction.
        Those that it has `declined` are not acknowledged either, and rest until they are woken.
        """
        db, snapshot = self.context.db, self.context.snapshot
        updates = {entry: entry.update() for entry in with_others(entries)}

        def write(db: Db) -> tuple[list[Entry], T]:
            outdated = set(files.advance(db, snapshot, list(updates.values()), only_if_unchanged=True))

            def take_back(those: Iterable[Entry]) -> None:
                advanced = (one for one in with_others(list(those)) if one.path not in outdated)
                files.advance(db, snapshot, [updates[one].reversed() for one in advanced], only_if_unchanged=True)

            fallen = (
                {x: None for x in entries if any(one.path in outdated for one in (x, *x.others))} if outdated else {}
            )
            take_back(fallen)
            result = together(db, [entry for entry in entries if entry not in fallen] if fallen else entries)
            take_back(declined(result))
            return list(fallen), result

        def close(_: object) -> None:
            if written.exception() is not None:
                for entry in entries:
                    self.give_back(entry, 1, "its acknowledgement could not be stored")
                return
            fallen, result = written.result()
            for entry in with_others(fallen):
                entry.hinted = True
            for entry, hold in (held := declined(result)).items():
                self._rest(entry, hold)
            self.pending.finish([entry for entry in entries if entry not in held] if held else entries)

        written = db.write(write) if synced else db.write_unsynced(write)
        written.add_done_callback(close)
        return (await asyncio.shield(written))[1]

    def _rest(self, first: Entry, hold: Hold) -> None:
        members, first.others = with_others([first]), ()
        for entry in members:
            self.pending.rest(entry, hold)
            entry.folder.rows_changed()
            if entry.hinted:
                entry.hinted = False
                self.pending.hint(entry.folder, entry.name)

    # Single files

    def inspector(self) -> Inspector:
        """For files that were reported earlier. It stays usable after the monitor has ended."""
        context = self.context
        return Inspector(context.fs, context.options, context.excluded, context.tree.target, context.since)

    def look_again(self, paths: Iterable[str]) -> None:
        """Call after changing a file or its row."""
        for folder, name in map(split, paths):
            if not self._has_ended and (known := self.context.tree.get(folder)):
                known.rows_changed()
                self.pending.hint(known, name)

    def hold_of(self, path: str) -> Hold | None:
        return self.pending.hold_of(path)

    def first_path(self, entry: Entry) -> str:
        """That of the first member of its set, or else its own."""
        return self._judge.sets.first_path(entry) if self._judge.sets else entry.path

    # How it is doing

    def overdue_sets(self, known: Collection[str]) -> Iterator[tuple[str, Hold]]:
        """See `Sets.overdue`. Until all that was found has had a look, a member may only seem to be missing."""
        if sets := self._judge.sets:
            is_sure = self.has_scanned and not self.pending.has_unserved_hints
            yield from (found for found in sets.overdue(known) if is_sure or found[0] in known)

    @property
    def last_good_scan(self) -> float | None:
        return self.sweeper.last_good_scan

    def baseline_notice(self, how_to_report: str) -> str | None:
        number, options = self.sweeper.first_walk.baselined, self.context.options
        if not number or options.existing:
            return None
        advice = f"; {how_to_report} reports such files" if "create" in options.events else ""
        return f"first run: {count(number, 'file')} taken as the baseline{advice}"

    def held(self) -> list[Held]:
        return [Held(one.path, one.reason) for one in self.pending.held()[1]]

    def unavailable(self) -> list[Held]:
        """The topmost folders that cannot be looked at."""
        folders = self.sweeper.unavailable
        topmost = sorted((f.path, f.problem or "") for f in folders if f.parent not in folders)
        return [Held(as_path(path), problem) for path, problem in topmost]

    def activity(self) -> tuple[int, ...]:
        """Numbers that differ whenever the report may."""
        return id(self), self.progress.fired, len(self.context.tree), len(self.sweeper.coverage.polled)

    def report(self, limit: int) -> Report:
        if not self.has_scanned:
            return Report(files=self.sweeper.first_walk.files, unavailable=self.unavailable())
        tree = self.context.tree
        mode, why = self.sweeper.coverage.describe(len(tree))
        seen = sum(folder.files for folder in tree.values())
        return Report(mode, why, seen, *self.pending.held(limit), self.unavailable()[:limit])
