"""From a hint to a ready change: look, diff, settle, and look again."""

import time
from collections import OrderedDict
from collections.abc import Callable, Mapping

from anyio.abc import TaskGroup

from filecue.detect.context import Context
from filecue.detect.settle import gates
from filecue.detect.settle.diff import Verdict, diff, with_content
from filecue.detect.settle.entries import Entry, Stage, must_go_at, next_try, settled_at
from filecue.detect.settle.pending import PendingChanges
from filecue.detect.tree import Folder, look_at
from filecue.model.records import Row
from filecue.model.text import duration
from filecue.store import files
from filecue.store.database import Db
from filecue_backends.local.look import Observation
from filecue_backends.paths import split

_BATCH = 500
_READERS = 4
_FORGET = Verdict(None, None, must_settle=False)


class Tracker:
    def __init__(
        self, context: Context, pending: PendingChanges, saw_folder: Callable[[Folder, str, bool], None]
    ) -> None:
        self._context, self._options, self._pending = context, context.options, pending
        self._saw_folder = saw_folder
        self._gates = gates.Gates(context.options, context.since)
        self._to_read: OrderedDict[Entry, None] = OrderedDict()
        self._readers = 0

    async def run(self, group: TaskGroup) -> None:
        pending = self._pending
        while True:
            if hints := pending.take_hints(_BATCH):
                await self._look(hints)
                pending.served(len(hints))
            if due := pending.take_due(time.monotonic(), _BATCH):
                await self._decide(due)
            while self._readers < min(_READERS, len(self._to_read)):
                self._readers += 1
                group.start_soon(self._read)
            pending.progress.fire()
            if not pending.has_hints and pending.next_due() > time.monotonic():
                await pending.work.wait(pending.next_due())

    async def confirm(self, entries: list[Entry]) -> list[Entry]:
        """Those of these taken changes that still stand. The others start over."""
        observations = await self._observe(self._with_siblings([(e.folder, e.name) for e in entries]), probe=True)
        standing = []
        for entry in entries:
            seen = observations[entry.path]
            is_busy = seen.open_for_writing and not self._options.allow_open
            is_same = seen.stat == entry.stat or (seen.stat and time.monotonic() >= must_go_at(entry, self._options))
            if seen.kind != "unknown" and is_same and not is_busy and self._gates.siblings_stand(entry, observations):
                standing.append(entry)
            else:
                self._pending.give_back(entry, 0, "settling")
        return standing

    async def _observe(self, wanted: list[tuple[Folder, str]], *, probe: bool) -> dict[str, Observation]:
        return await look_at(self._context.disk, self._context.excluded, wanted, probe=probe)

    def _with_siblings(self, wanted: list[tuple[Folder, str]]) -> list[tuple[Folder, str]]:
        return wanted + [(folder, sibling) for folder, name in wanted for sibling in self._gates.sibling_names(name)]

    async def _look(self, hints: list[tuple[str, Folder]]) -> None:
        pending = self._pending
        before = {path: pending.entries.get(path) for path, _ in hints}
        was_taken = {path for path, entry in before.items() if entry and entry.stage is Stage.TAKEN}
        wanted = self._with_siblings([(folder, split(path)[1]) for path, folder in hints])
        observations = await self._observe(wanted, probe=False)
        # Read after the look. A file that was archived in between then seems new, which the second look corrects.
        rows, markers = await self._context.db.read(self._recorded, list(before))
        now = time.monotonic()
        for path, folder in hints:
            entry, name = before[path], split(path)[1]
            if entry and (path in was_taken or entry.stage in (Stage.TAKEN, Stage.DONE)):
                pending.hint(folder, name)  # Its acknowledgement may have overtaken the row that we read.
                continue
            seen = observations[path]
            if seen.kind in ("folder", "folder link"):
                self._saw_folder(folder, name, seen.kind == "folder link")
            entry = self._compare(entry, path, folder, seen, rows.get(path), now)
            if entry and entry.evidence and self._gates.applies_to(entry):
                entry.evidence.spent = markers.get(path, "")
                self._gates.note_siblings(entry, observations, now)
                pending.await_siblings(entry, self._gates.sibling_names(name))

    def _recorded(self, db: Db, paths: list[str]) -> tuple[dict[str, Row], dict[str, str]]:
        snapshot = self._context.snapshot
        return files.rows(db, snapshot, paths), files.markers(db, snapshot, paths) if self._options.marker else {}

    def _compare(
        self, entry: Entry | None, path: str, folder: Folder, seen: Observation, row: Row | None, now: float
    ) -> Entry | None:
        pending = self._pending
        is_wanted = seen.kind != "fenced" and folder.scope.wants(split(path)[1])
        if seen.kind == "unknown" and is_wanted:
            self._cannot_look(entry or pending.add(path, folder, now), seen, now)
            return None
        verdict = diff(row, seen.stat, seen.birth, self._options) if is_wanted else _FORGET if row else None
        if verdict is None:
            if entry:
                pending.drop(entry)
            return None
        if entry and (entry.stat, entry.verdict, entry.row) == (seen.stat, verdict, row):
            return entry if entry.stage is not Stage.READY else None
        is_new = entry is None
        entry = entry or pending.add(path, folder, now)
        entry.row, entry.stat, entry.verdict, entry.quiet_since = row, seen.stat, verdict, now
        entry.settle = self._options.settle_for(seen.writers_visible) if verdict.must_settle else 0
        entry.evidence = gates.Evidence() if self._gates.in_use and verdict.mark is not None else None
        is_unseen = self._options.settle is None and not seen.writers_visible
        reason = f"settling for {duration(entry.settle)}, since its writers cannot be seen" if is_unseen else "settling"
        pending.move(entry, Stage.SETTLING, reason if is_new else "settling: it is still changing")
        pending.schedule(entry, settled_at(entry, self._options))
        return entry

    def _cannot_look(self, entry: Entry, seen: Observation, now: float) -> None:
        entry.verdict = None
        self._hold(entry, f"could not look: {seen.reason}", now)

    def _hold(self, entry: Entry, reason: str, now: float) -> None:
        self._pending.move(entry, Stage.HELD, reason)
        is_brief = reason.endswith((gates.OPEN, gates.SIBLING_SETTLES))
        # The more files are held, the less often each is tried, so that trying takes a bounded share of the time.
        longest = max(0.5 if is_brief else 2.0, len(self._pending.entries) / 1000)
        self._pending.schedule(entry, next_try(entry, now, longest))

    async def _decide(self, due: list[Entry]) -> None:
        observations = await self._observe(self._with_siblings([(e.folder, e.name) for e in due]), probe=True)
        now = time.monotonic()
        noted = [entry for entry in due if self._has_settled(entry, observations, now) and self._release(entry, now)]
        if noted:
            updates = [entry.update() for entry in noted]
            context = self._context
            skipped = set(await context.db.write(files.advance, context.snapshot, updates, only_if_unchanged=True))
            for entry in noted:
                entry.hinted |= entry.path in skipped
            self._pending.finish(noted)

    def _has_settled(self, entry: Entry, observations: Mapping[str, Observation], now: float) -> bool:
        pending, options, seen = self._pending, self._options, observations[entry.path]
        if seen.kind == "unknown":
            self._cannot_look(entry, seen, now)
            return False
        if entry.verdict and seen.stat and seen.stat != entry.stat and now >= must_go_at(entry, options):
            verdict = diff(entry.row, seen.stat, seen.birth, options)
            if verdict and verdict.event and not self._gates.in_use:
                entry.stat, entry.verdict = seen.stat, verdict
        if entry.verdict is None or seen.stat != entry.stat or (seen.kind == "fenced" and entry.verdict != _FORGET):
            entry.verdict = None
            pending.move(entry, Stage.HELD, "settling: it is still changing")
            pending.hint(entry.folder, entry.name)
            return False
        if entry.stat and entry.verdict.must_settle:  # A lease that was expected to work may not have.
            entry.settle = max(entry.settle, options.settle_for(seen.writers_visible))
        if now < settled_at(entry, options):
            pending.schedule(entry, settled_at(entry, options))
            return False
        if self._gates.applies_to(entry):
            self._gates.note_siblings(entry, observations, now)
        reason = self._gates.hold(entry, observations, now)
        if entry.evidence and not reason:
            reason, entry.evidence.problem = entry.evidence.problem, ""
            if not reason and self._gates.must_read(entry):
                pending.move(entry, Stage.READING, "being hashed", still_owed=True)
                self._to_read[entry] = None
                return False
            reason = reason or self._gates.mismatch(entry)
        if reason:
            self._hold(entry, reason, now)
        return not reason

    def _release(self, entry: Entry, now: float) -> bool:
        """Make a settled change ready, or return True if the snapshot only has to take note of it."""
        assert entry.verdict
        if self._options.compare == "content" and entry.evidence and "sha256" in entry.evidence.hashes:
            entry.verdict = with_content(entry.verdict, entry.row, entry.evidence.hashes["sha256"], self._options)
        if entry.verdict.event is None:
            self._pending.move(entry, Stage.TAKEN, still_owed=True)
            return True
        entry.due = now
        self._pending.move(entry, Stage.READY)
        return False

    async def _read(self) -> None:
        """Reading has tasks of its own, so that a big file holds up no other."""
        while self._to_read:
            entry, _ = self._to_read.popitem(last=False)
            if entry.stage is Stage.READING:
                await self._gates.read(entry, self._context.disk)
            if entry.stage is Stage.READING:
                self._pending.move(entry, Stage.SETTLING, entry.reason, still_owed=True)
                self._pending.schedule(entry, time.monotonic())
        self._readers -= 1
