"""From a hint to a change that settles: look, compare with the snapshot, and look again when it is due."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from filecue.detect.context import Context
from filecue.detect.settle.diff import diff
from filecue.detect.settle.entries import BEING_DECIDED, Entry, arrival, settled_at
from filecue.detect.settle.gates import Evidence
from filecue.detect.settle.judge import FORGET, Judge, changing
from filecue.detect.settle.pending import SETTLING, Hint, PendingChanges
from filecue.detect.settle.samples import needs_a_sample
from filecue.detect.tree import Folder
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Row
from filecue.model.text import duration
from filecue.runtime.tasks import task_group
from filecue.store import files
from filecue_backends.filesystem import FileSystem, Observation, Unreachable

T = TypeVar("T")

_BATCH = 500
_CLOCK_TICK_NS = 10**7  # By which a ctime can be behind.
_WORTH_PROCESSES = 20_000


class Tracker:
    """It works in rounds, one at a time: a batch of hints, and then a batch of the entries that are due.

    An entry's row, stat, verdict and evidence belong together: when the stat moves, the quiet time starts over and the
    hashes are dropped.
    """

    __slots__ = ("_context", "_judge", "_options", "_pending", "_saw_folder")

    def __init__(
        self, context: Context, pending: PendingChanges, judge: Judge, saw_folder: Callable[[Folder, str, bool], None]
    ) -> None:
        self._context, self._options, self._pending = context, context.options, pending
        self._judge, self._saw_folder = judge, saw_folder

    async def work(self) -> float:
        """One round. Returns when the next is due."""
        pending, awaiting = self._pending, self._pending.awaiting
        if awaiting is not None:
            for folder in pending.folders_to_list():
                names = await self._names_in(folder) if awaiting.names_in(folder) else []
                pending.listed(folder, names)
            awaiting.begin_look()
        if hints := pending.take_hints(self._at_once(pending.hints)):
            await self._in_batches(hints, self._follow)
            pending.served(len(hints))
        if due := pending.take_due(time.monotonic(), self._at_once(len(pending.entries))):
            await self._in_batches(due, self._look_again)
        if awaiting is not None:
            awaiting.end_look()
        pending.progress.fire()
        return 0 if pending.has_hints else pending.next_due()

    def _at_once(self, waiting: int) -> int:
        """Sets are gathered by one batch at a time."""
        return (
            waiting if self._pending.is_unbounded and not self._options.set and waiting >= _WORTH_PROCESSES else _BATCH
        )

    async def _in_batches(self, items: list[T], work: Callable[[list[T], FileSystem], Awaitable[None]]) -> None:
        """Each item is of another path, so batches can go side by side, with their looks in other processes."""
        is_huge = len(items) >= _WORTH_PROCESSES
        size = 4 * _BATCH if is_huge else _BATCH
        batches = (items[start : start + size] for start in range(0, len(items), size))

        async def work_through(fs: FileSystem) -> None:
            for batch in batches:
                await work(batch, fs)

        if is_huge:
            async with self._context.fs.in_parallel() as workers, task_group() as group:
                for fs in workers + workers[:1]:  # One more, since each rests while the loop takes in its results.
                    group.start_soon(work_through, fs)
        await work_through(self._context.fs)

    async def _look_again(self, due: list[Entry], fs: FileSystem) -> None:
        if self._judge.gates.whole and self._judge.gates.has_conditions:
            due = await self._judge.worth_a_survey(due, fs)
        for entry in due:
            entry.summary = entry.folder.summary
        looked = await self._judge.look(((entry.folder, entry.name) for entry in due), fs, probe=True)
        await self._judge.decide(due, looked)

    async def _names_in(self, folder: Folder) -> list[str]:
        """Empty if it cannot be listed. Each file is then looked at, which gives the reason."""
        try:
            return [] if folder.missing or folder.problem else await self._context.fs.names(folder.path, folder.share)
        except Unreachable:
            return []

    async def _follow(self, batch: list[tuple[str, Hint]], fs: FileSystem) -> None:
        """On a local disk and with no quiet time to wait out, the first look is the last as well."""
        pending, context = self._pending, self._context
        hints = dict(batch)
        before = {path: (entry, entry.stage) for path in hints if (entry := pending.entries.get(path))}
        summaries = {folder: folder.summary for folder, _ in hints.values()}
        is_last_look = self._options.settle == 0 and not any(folder.remote for folder in summaries)
        # A run may write a row after this read. It then gives a hint, and until that the acknowledgement is refused.
        rows = await context.db.read(files.rows, context.snapshot, hints)
        looked = await self._judge.look(hints.values(), fs, probe=is_last_look)
        wanted, now, changed = _wanted(hints.values()), time.monotonic(), []
        for path, (folder, name) in batch:
            entry, stage = before.get(path, (None, None))
            if entry and (stage == "taken" or entry.stage in ("taken", "done")):
                pending.hint(folder, name)  # Its acknowledgement may have overtaken the row that we read.
                continue
            seen = looked[path]
            if seen.stat is None and seen.kind in ("folder", "folder link"):
                self._saw_folder(folder, name, seen.kind == "folder link")
            lack = pending.awaiting.remove(folder, name) if pending.awaiting else None
            if self._compare(entry, path, folder, name, seen, rows.get(path), name in wanted[folder], now):
                changed.append(entry := pending.entries[path])
                entry.first_seen, entry.summary = lack.since if lack else entry.first_seen, summaries[folder]
            if entry and entry.evidence and not is_last_look and self._judge.is_gated(entry) and entry.stage != "ready":
                self._judge.gates.note_siblings(path, entry.evidence, looked, now, entry.settle)
        if is_last_look:
            await self._judge.decide(changed, looked)
            return
        if pending.awaiting is not None:
            await self._judge.set_aside_those_that_lack(changed, looked, now)
        for entry in changed:
            if entry.stage == "settling":
                pending.schedule(entry, now if entry.needs_first_sample else settled_at(entry, self._options))

    def _compare(
        self,
        entry: Entry | None,
        path: str,
        folder: Folder,
        name: str,
        seen: Observation,
        row: Row | None,
        matches: bool,
        now: float,
    ) -> bool:
        """Returns whether the path has an entry that begins to settle, and has yet to be put on the schedule."""
        pending, options, stat = self._pending, self._options, seen.stat
        is_wanted = matches and seen.kind != "excluded"
        if is_wanted and seen.kind == "unknown":
            self._judge.cannot_look(entry or pending.add(path, folder, name, now), seen, now)
            return False
        verdict = diff(row, stat, seen.birth, options) if is_wanted else FORGET if row else None
        if verdict is None:
            if entry:
                pending.drop(entry)
            return False
        if entry and (entry.stat, entry.verdict, entry.row) == (stat, verdict, row):
            return False
        is_new = entry is None
        entry = entry or pending.add(path, folder, name, now)
        must_rest = verdict.must_settle and (options.settle != 0 or seen.may_hide_a_rewrite)
        entry.settle = self._settle_for(entry, seen, now) if must_rest else 0
        # If it is only the row that has changed, the file's quiet time and its hashes still count.
        if entry.verdict is None or entry.stat != stat:
            entry.quiet_since = _last_change(seen, now) if seen.inside else now
            entry.evidence = Evidence.after(entry.evidence) if self._judge.gates.needs_evidence and stat else None
        if not entry.arrived and (options.is_ordered or options.set):
            entry.arrived = arrival(seen, row)
        entry.row, entry.stat, entry.verdict, entry.due = row, stat, verdict, BEING_DECIDED
        if entry.settle and verdict.event and needs_a_sample(seen, options, entry.settle):
            entry.evidence = entry.evidence or Evidence()
            entry.evidence.samples.follow(path, seen, options, entry.settle)
        if is_new:
            entry.hold = self._why_it_settles(entry, seen)
        else:
            pending.move(entry, "settling", changing(seen))
        return True

    def _settle_for(self, entry: Entry, seen: Observation, now: float) -> float:
        """A file that changes after it was unfilled for long has a writer who sends late, so its long settle stays."""
        settle = self._options.settle_of(seen)
        if seen.writes_show == "late" and entry.stat and (entry.stat.size or now - entry.quiet_since > settle):
            return max(settle, entry.settle)
        return settle

    def _why_it_settles(self, entry: Entry, seen: Observation) -> Hold:
        if self._options.settle is None and not seen.writers_visible:
            return Hold(HoldKind.SETTLING, f"settling for {duration(entry.settle)}, since its writers cannot be seen")
        return changing(seen) if seen.inside and seen.inside.newest else SETTLING


def _last_change(folder: Observation, now: float) -> float:
    """On the monotonic clock. A survey takes long, so its ctime is asked wherever that is exact and by our clock."""
    assert folder.stat
    is_exact = folder.is_local and folder.writes_show == "at once" and folder.stat.ctime % 10**9
    return now - max(time.time_ns() - folder.stat.ctime - _CLOCK_TICK_NS, 0) / 1e9 if is_exact else now


def _wanted(hints: Iterable[Hint]) -> dict[Folder, set[str]]:
    names: defaultdict[Folder, list[str]] = defaultdict(list)
    for folder, name in hints:
        names[folder].append(name)
    return {folder: set(folder.scope.names.filter(its)) for folder, its in names.items()}
