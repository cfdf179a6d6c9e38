"""One walk over some folders, and over the new or changed folders that it finds below them."""

import math
from collections import deque
from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol

import msgspec

from filecue.detect.context import Context
from filecue.detect.scan.pages import Comparer, Outcome, Task
from filecue.detect.scan.recall import New, Recalled
from filecue.detect.tree import Folder
from filecue.runtime.tasks import task_group
from filecue.store import snapshots
from filecue.store.database import Db
from filecue_backends.filesystem import NO_ANSWER, FileSystem, Stalled, Unreachable
from filecue_backends.listing import Finding, LeftOut, Listed, Missing, Page, Unavailable, Unchanged, Visit

_BATCH = 128
_STATS_FOR_A_PROCESS = 100_000  # In one batch.
_STATS_WORTH_PROCESSES = 50_000
# Listing a folder takes about as long as this many stats. With less to do, it is not worth sending to a process.
_STATS_A_LISTING = 16


class Observer(Protocol):
    async def on_suspects(self, folder: Folder, names: list[bytes]) -> None: ...

    def on_visited(self, folder: Folder, *, is_another: bool) -> None: ...

    def on_recounted(self) -> None: ...

    def on_removed(self, folder: Folder) -> None: ...


class Done(msgspec.Struct):
    folders: int = 0
    files: int = 0
    baselined: int = 0
    seconds: float = 0  # Spent on the disk, which leaves out waiting for other monitors.


class _Open(NamedTuple):
    """A folder whose pages are still coming."""

    writes: int  # Its count of them when it was listed.
    listed: Listed | None
    digests: list[bytes]
    dirty: set[bytes]
    names: list[bytes]  # Kept only if the listing lasts.


class Walk:
    """Each folder is listed at most once. Only a listing that came to its last page counts as one."""

    def __init__(self, context: Context, comparer: Comparer, observer: Observer, done: Done | None = None) -> None:
        self._context, self._comparer, self._observer = context, comparer, observer
        self._queue: deque[Folder] = deque()
        self._queued: set[Folder] = set()
        self._open: dict[Folder, _Open] = {}
        self._recalled: dict[Folder, Recalled | None] = {}  # For the folders whose listings are worth keeping.
        self._is_thorough = False
        self._may_share_out = True
        self._done = done or Done()
        # The work ahead is judged by the stats so far, leaving out the folders that hold only folders and come first.
        self._leaves = self._stats = 0

    async def run(self, folders: Iterable[Folder], *, hurry: bool = False, thorough: bool = False) -> None:
        """`hurry` allows several cores. A `thorough` walk lists each folder, whatever its stamp says."""
        self._is_thorough = thorough
        self._enqueue(folders)
        while self._queue:
            if hurry and self._may_share_out and self._is_worth_processes():
                await self._in_parallel()
            else:
                await self._survey(self._batch(16 if hurry and self._leaves < 8 else _BATCH), self._context.fs)
        self._queued.clear()

    @property
    def _stats_a_folder(self) -> int:
        return self._stats // max(self._leaves, 1)

    def _is_worth_processes(self) -> bool:
        each, ahead = self._stats_a_folder, len(self._queue)
        return ahead > 1 and each >= _STATS_A_LISTING and each * ahead >= _STATS_WORTH_PROCESSES

    def _enqueue(self, folders: Iterable[Folder]) -> None:
        for folder in folders:
            if folder not in self._queued:
                self._queued.add(folder)
                self._queue.append(folder)

    def _batch(self, limit: int) -> list[Folder]:
        batch = [self._queue.popleft()]
        share = batch[0].share
        while self._queue and len(batch) < limit and self._queue[0].share == share:
            batch.append(self._queue.popleft())
        return batch

    async def _in_parallel(self) -> None:
        async def work(fs: FileSystem) -> None:
            while self._queue and self._may_share_out:
                fitting = min(4 * _BATCH, _STATS_FOR_A_PROCESS / max(self._stats_a_folder, 1))
                batch = self._batch(math.ceil(min(fitting, len(self._queue) / (2 * len(workers)))))
                try:
                    await self._survey(batch, fs)
                except Unreachable:  # An embedded interpreter may have no `python` to start.
                    self._may_share_out = False
                    self._queue.extend(batch)

        async with self._context.fs.in_parallel() as workers:
            self._may_share_out = bool(workers)
            while self._queue and self._may_share_out:
                async with task_group() as group:
                    for worker in workers:
                        group.start_soon(work, worker)

    async def _survey(self, batch: list[Folder], fs: FileSystem) -> None:
        context = self._context
        waiting = {folder.path: folder for folder in batch if context.tree.has(folder)}
        await self._absorb([finding for f in waiting.values() if (finding := self._known_already(f))], waiting)
        if not waiting:
            return
        stream = fs.survey(await self._visits(waiting.values()), context.excluded, batch[0].share)
        try:
            while not stream.finished:
                await self._absorb(await stream.next(), waiting)
        except Stalled as stall:
            await self._absorb(stream.salvage(), waiting)
            if waiting:
                blamed = stall.folder if stall.folder in waiting else next(iter(waiting))
                await self._absorb([Unavailable(blamed, NO_ANSWER)], waiting)
            self._queue.extend(waiting.values())
        self._done.seconds += stream.busy

    async def _visits(self, folders: Collection[Folder]) -> list[Visit]:
        recall = self._comparer.recall
        if self._context.selection.whole:
            trees = await recall.names_of_trees(folders)
            return [folder.visit(None, trees.get(folder)) for folder in folders]
        if not recall.is_worth_it(folders):
            return [folder.visit() for folder in folders]
        found = await recall.read(folders, thorough=self._is_thorough)
        self._recalled |= {folder: found.get(folder) for folder in folders}
        names = await recall.names_where_few(folders)
        return [folder.visit(found[folder].known if folder in found else None, names.get(folder)) for folder in folders]

    def _known_already(self, folder: Folder) -> Finding | None:
        if folder.severed:
            return Missing(folder.path)
        return Unavailable(folder.path, NO_ANSWER) if self._context.fs.is_stuck(folder.share or folder.path) else None

    async def _absorb(self, findings: list[Finding], waiting: dict[str, Folder]) -> None:
        pages: list[tuple[Folder, Page]] = []
        touched: list[Folder] = []
        left_out: list[Folder] = []
        for finding in findings:
            folder = waiting[finding.folder]
            if not self._context.tree.has(folder):
                continue
            if isinstance(finding, Page):
                pages.append((folder, finding))
            elif isinstance(finding, Unchanged):
                self._unchanged(folder)
            elif isinstance(finding, Listed):
                self._open[folder] = _Open(folder.writes, finding, [], set(), [])
                self._listed(folder, finding, stats=finding.files + _STATS_A_LISTING)
                touched += [folder, *await self._heirs(folder, finding)] if folder.baselines else [folder]
            elif isinstance(finding, Missing):
                touched.append(folder)
                pages.append((folder, self._missing(folder)))
            elif isinstance(finding, LeftOut) and not any(below.is_root for below in folder.subtree()):
                left_out += folder.subtree()
            else:
                self._unavailable(folder, getattr(finding, "reason", "it leads into a denied folder"))
        for finding in findings:
            if finding.upto is None if isinstance(finding, Page) else not isinstance(finding, Listed):
                del waiting[finding.folder]
        if pages or touched:
            await self._compare(pages, touched)
        await self._remove([*reversed(left_out)])

    def _unchanged(self, folder: Folder) -> None:
        recalled = self._recalled.pop(folder)
        assert recalled and recalled.known
        stats = 0 if recalled.known.names is None else recalled.record.files
        self._listed(folder, recalled.as_listed(folder), stats)
        folder.clean_pages = recalled.record.digests if recalled.writes == folder.writes else ()

    def _listed(self, folder: Folder, listed: Listed, stats: int) -> None:
        is_another = folder.visited and not (listed.real == folder.real and listed.stamp.is_of(folder.listed_as))
        was_lost = folder.missing or folder.problem is not None
        folder.real = folder.path if listed.real == folder.path else listed.real
        folder.mount, folder.remote = listed.mount.point, listed.mount.remote
        if folder.visited and folder.files != listed.files:
            self._observer.on_recounted()
        folder.listed_as, folder.files, folder.all_utf8 = listed.stamp, listed.files, listed.all_utf8
        folder.stamp, folder.listing_lasts = listed.stamp if listed.is_settled else None, listed.lasts
        folder.missing, folder.problem, folder.visited, folder.summary = False, None, True, listed.summary
        self._done.folders += 1
        self._done.files += listed.files
        if listed.files or not listed.subfolders:
            self._leaves, self._stats = self._leaves + 1, self._stats + stats
        for name, is_link in listed.subfolders.items():
            self._context.tree.place_child(folder, name, is_link=is_link)
        for name, child in folder.children.items():
            is_gone = name not in listed.subfolders or child.severed
            if is_another or was_lost or not child.visited or child.missing != is_gone:
                self._enqueue([child])
        self._observer.on_visited(folder, is_another=is_another or was_lost)

    async def _heirs(self, folder: Folder, listed: Listed) -> list[Folder]:
        """Hand a folder's baselines down to its new subfolders, and return those."""
        heirs = [child for child in folder.children.values() if child.saved is None and not child.visited]
        for child in await self._not_moved_in(folder, listed, heirs):
            child.baselines = folder.baselines
        return heirs

    async def _not_moved_in(self, folder: Folder, listed: Listed, children: list[Folder]) -> list[Folder]:
        """The files in a folder that was moved in after the baseline began are new, although their times are old."""
        started = folder.baselines[-1].started
        if not children or listed.stamp.mtime < started:
            return children
        try:
            stamps = await self._context.fs.stamps([child.path for child in children], folder.share)
        except Stalled:
            return children
        # A rename moves a folder's ctime and leaves its mtime; a file that lands in it moves both.
        pairs = zip(children, stamps, strict=True)
        return [
            child for child, stamp in pairs if not (stamp and stamp.ctime >= started and stamp.ctime != stamp.mtime)
        ]

    def _missing(self, folder: Folder) -> Page:
        is_news = not folder.missing
        folder.missing, folder.visited, folder.problem = True, True, None
        folder.files, folder.stamp, folder.summary, folder.baselines = 0, None, None, ()
        self._open[folder] = _Open(folder.writes, None, [], set(), [])
        for child in folder.children.values():
            child.severed |= folder.severed and not child.is_root
        self._enqueue(child for child in folder.children.values() if is_news or not child.missing)
        self._observer.on_visited(folder, is_another=False)
        return Page.empty(folder.path)

    def _unavailable(self, folder: Folder, reason: str) -> None:
        is_news = folder.problem is None
        folder.problem, folder.visited, folder.missing, folder.stamp = reason, True, False, None
        folder.summary = None
        self._enqueue(child for child in folder.children.values() if is_news or not child.visited)
        self._observer.on_visited(folder, is_another=False)

    async def _compare(self, pages: list[tuple[Folder, Page]], touched: list[Folder]) -> None:
        context, comparer = self._context, self._comparer
        unsure = [(folder, page) for folder, page in pages if page.digest not in folder.clean_pages]
        recorded: set[tuple[Folder, bytes]] = set()
        if asked := [(folder, page) for folder, page in unsure if folder.saved and not folder.baselines]:
            answers = await context.db.read(comparer.recorded, [page for _, page in asked])
            recorded = {(folder, page.after) for (folder, page), yes in zip(asked, answers, strict=True) if yes}
        tasks = await comparer.tasks([(f, page) for f, page in unsure if (f, page.after) not in recorded])
        ended = [folder for folder, page in pages if page.upto is None]
        judged = {folder for folder in ended if folder.problem is None}
        rows = {folder: folder.row(is_judged=folder in judged) for folder in dict.fromkeys((*touched, *ended))}
        rows = {folder: row for folder, row in rows.items() if row != folder.saved}
        for folder, page in pages:
            so_far = self._open[folder]
            so_far.digests.append(page.digest)
            if so_far.listed and so_far.listed.lasts and not so_far.dirty:
                so_far.names.append(page.names)
        records = {folder.path: record for folder in ended if (record := self._to_remember(folder))}
        outcomes = []
        if rows or tasks:
            outcomes = await context.db.write(self._write, list(rows.values()), tasks, records)
        elif records:  # To lose these costs only time.
            await context.db.write_unsynced(lambda db: comparer.recall.save(db, records))
        for folder, row in rows.items():
            folder.saved, folder.baselines = row, row.baselines
        for task, outcome in zip(tasks, outcomes, strict=True):
            self._done.baselined += outcome.baselined
            if outcome.suspects:
                self._open[task.folder].dirty.add(task.page.digest)
        for folder in ended:
            writes, _, digests, dirty, _ = self._open.pop(folder)
            folder.clean_pages = tuple(one for one in digests if one not in dirty) if writes == folder.writes else ()
        for task, outcome in zip(tasks, outcomes, strict=True):
            if outcome.suspects:
                await self._observer.on_suspects(task.folder, outcome.suspects)
        await self._remove_emptied(ended)

    def _to_remember(self, folder: Folder) -> New | None:
        _, listed, digests, dirty, names = self._open[folder]
        if folder not in self._recalled:
            return None
        recalled = self._recalled.pop(folder)
        if dirty or not (listed and listed.lasts) or folder.problem:
            return None
        record = self._comparer.recall.record(folder, listed, digests)
        return None if recalled and recalled.record == record else (record, names)

    def _write(
        self, db: Db, rows: list[snapshots.FolderRow], tasks: list[Task], records: dict[str, New]
    ) -> list[Outcome]:
        snapshots.save_folders(db, self._context.snapshot, rows)
        outcomes = [self._comparer.reconcile(db, task) for task in tasks]
        self._comparer.recall.save(db, records)
        return outcomes

    async def _remove_emptied(self, folders: list[Folder]) -> None:
        """A missing folder is remembered until the deletes of all its files have been delivered."""
        while gone := [
            folder
            for folder in folders
            if folder.missing and folder.clean_pages and not (folder.is_root or folder.children or folder.entries)
        ]:
            await self._remove(gone)
            folders = list({folder.parent for folder in gone if folder.parent})

    async def _remove(self, folders: list[Folder]) -> None:
        context = self._context
        for folder in folders:
            if context.tree.has(folder):
                context.tree.remove(folder)
                self._observer.on_removed(folder)
        if saved := [folder.path for folder in folders if folder.saved]:
            await context.db.write(snapshots.drop_folders, context.snapshot, saved)
