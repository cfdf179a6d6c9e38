"""Comparing listings with the snapshot. What differs becomes a hint; only a baseline is written from here."""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from filecue.detect.context import Context
from filecue.detect.scan.recall import Recall
from filecue.detect.settle.diff import reports_existing
from filecue.detect.tree import Folder, look_at
from filecue.model.options import SETTLE_WHERE_THEY_DO_NOT
from filecue.model.records import UNDELIVERED, Mark
from filecue.model.selection import Criteria, Selection
from filecue.store import pages as stored
from filecue.store import snapshots
from filecue.store.database import Db
from filecue.store.snapshots import Baseline
from filecue_backends.listing import Page
from filecue_backends.paths import join, split

# A lease on every file would triple the time of a first run. /proc shows most writers; a lease, on the files that
# changed lately, shows those in other containers and of other users too.
_LATELY_NS = 3600 * 10**9
_LEASES = 2000


class Task(NamedTuple):
    folder: Folder
    page: Page
    baselines: tuple[Baseline, ...]
    busy: set[bytes]  # Still being written when the baseline began.


class Outcome(NamedTuple):
    suspects: list[bytes]
    baselined: int


class Comparer:
    __slots__ = ("_by_content", "_context", "_leases_left", "_options", "_owes_baseline", "_salt", "recall")

    def __init__(self, context: Context) -> None:
        self._context, self._options = context, context.options
        self._owes_baseline = reports_existing(context.options)
        self._by_content = context.options.compare == "content"
        # With either, a row can equal the listing and still need a look, so "equal" means something else.
        self._salt = bytes((self._owes_baseline, self._by_content))
        self._leases_left = _LEASES if len(self._options.urls) < len(self._options.path) else 0
        self.recall = Recall(context, self._salt)

    def recorded(self, db: Db, pages: list[Page]) -> list[bool]:
        return [stored.page_is_recorded(db, self._context.snapshot, page, self._salt) for page in pages]

    async def tasks(self, pages: list[tuple[Folder, Page]]) -> list[Task]:
        tasks = [Task(folder, page, folder.baselines, set()) for folder, page in pages]
        for folder, name in map(split, self._options.never_baseline):
            for task in (task for task in tasks if task.folder.path == folder):
                task.busy.add(os.fsencode(name))
        # To a monitor that does not hear of creates, "new" would only mean missing the file's next change.
        if "create" in self._options.events and (first := [t for t in tasks if t.baselines and t.page.names]):
            await self._find_busy(first)
        return tasks

    async def _find_busy(self, tasks: list[Task]) -> None:
        context, options = self._context, self._options
        being_written = await context.fs.being_written()
        doubtful = []
        for task in tasks:
            task.busy.update(map(os.fsencode, being_written.get(task.folder.real or "", ())))
            doubtful += [(task, os.fsdecode(name), ctime) for name, ctime in self._judge_by_age(task)]
        if not doubtful:
            return
        looked = await look_at(context.fs, context.excluded, ((t.folder, name) for t, name, _ in doubtful), probe=True)
        for task, name, ctime in doubtful:
            seen, started = looked[join(task.folder.path, name)], task.baselines[-1].started
            if seen.open_for_writing or ctime >= started - options.settle_for(seen.writers_visible) * 10**9:
                task.busy.add(os.fsencode(name))

    def _judge_by_age(self, task: Task) -> Iterator[tuple[bytes, int]]:
        """Take the files that are surely new as busy, and yield those that only a look can judge, with their ctimes."""
        options, started = self._options, task.baselines[-1].started
        surely_old = started - int(max(options.settle or 0, SETTLE_WHERE_THEY_DO_NOT) * 10**9)
        since = min(surely_old, started - _LATELY_NS) if self._leases_left > 0 else surely_old
        if task.page.newest_ctime() < since:
            return
        surely_new = started - int(options.settle_for(writers_visible=True) * 10**9)
        sees_all = self._context.fs.traits.sees_all_writers and not task.folder.remote
        settle_varies = options.settle is None and not sees_all
        names, _, _, ctimes, _ = task.page.columns()
        for name, ctime in zip(names, ctimes, strict=True):
            if ctime >= surely_new:
                task.busy.add(name)
            elif ctime >= since and (self._leases_left > 0 or (ctime >= surely_old and settle_varies)):
                self._leases_left -= 1
                yield name, ctime

    def reconcile(self, db: Db, task: Task) -> Outcome:
        page = task.page
        folder = snapshots.folder_id(db, self._context.snapshot, page.folder)
        assert folder is not None
        rows = dict(stored.rows_on(db, folder, page))
        stored.forget_page(db, folder, page)
        if page.names and not (rows or task.baselines):
            return Outcome(page.names.split(b"/"), 0)
        names, sizes, mtimes, ctimes, inodes = page.columns()
        listed = zip(names, sizes, mtimes, ctimes, inodes, strict=True)
        suspects: list[bytes] = []
        old: list[tuple[bytes, int, int, int, int]] = []
        small = old[:]
        if not rows and names and self._all_are_baseline(task, min(sizes), max(ctimes)):
            old += listed
        else:
            for file in listed:
                name, size, _, ctime, _ = file
                row = rows.pop(name, None)
                if row is None and size >= 0 and self._is_baseline(task, name, ctime):
                    (old if size >= self._options.min_size else small).append(file)
                elif row is None or row[:4] != file[1:] or self._needs_look(size, row[4], row[5]):
                    suspects.append(name)
        unselected = {name for name in rows if not task.folder.scope.wants(os.fsdecode(name))}
        suspects += (name for name in rows if name not in unselected)
        if unselected:
            stored.delete(db, folder, unselected)
        if old:
            stored.insert(db, folder, Mark.BASELINE, old)
        if small:
            stored.insert(db, folder, Mark.SMALL, small)
        if self._owes_baseline or self._by_content:
            suspects = sorted(itertools.chain(suspects, (file[0] for file in old)))
        if not suspects:
            stored.record_page(db, folder, page, self._salt)
        return Outcome(suspects, len(old))

    def _needs_look(self, size: int, mark: int, digest: bytes | None) -> bool:
        is_owed = (self._owes_baseline and mark == Mark.BASELINE) or (self._by_content and digest is None)
        return (is_owed or mark in UNDELIVERED) and size >= self._options.min_size

    def _all_are_baseline(self, task: Task, smallest: int, newest: int) -> bool:
        is_first = any(before is None and newest < started for started, before in task.baselines)
        return is_first and not task.busy and smallest >= self._options.min_size

    def _is_baseline(self, task: Task, name: bytes, ctime: int) -> bool:
        return name not in task.busy and any(
            ctime < started and not (before and _selection(before).matches(join(task.folder.path, os.fsdecode(name))))
            for started, before in task.baselines
        )


@functools.lru_cache(maxsize=16)
def _selection(stored: str) -> Selection:
    return Selection(Criteria.loads(stored))
