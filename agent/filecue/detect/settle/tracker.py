"""From a hint to a ready change: look, diff, settle, and look again."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping

import msgspec
from anyio.abc import TaskGroup

from filecue.detect.context import Context
from filecue.detect.settle.diff import Verdict, diff, with_content
from filecue.detect.settle.entries import Entry, Stage, must_go_at, next_try, settled_at
from filecue.detect.settle.gates import Evidence, Gates
from filecue.detect.settle.pending import PendingChanges
from filecue.detect.settle.readiness import Candidate, Reading, why_held
from filecue.detect.settle.samples import needs_a_sample
from filecue.detect.tree import Folder, look_at
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Mark, Row
from filecue.model.text import duration
from filecue.store import files
from filecue_backends.filesystem import Observation
from filecue_backends.paths import split

SETTLING = Hold(HoldKind.SETTLING, "settling")
_STILL_CHANGING = Hold(HoldKind.SETTLING, "settling: it is still changing")
_SAMPLING = Hold(HoldKind.UNREAD, "settling by its content, since writes to this share may not show in its stat")
_BATCH = 500
_READERS = 4
_BETWEEN_SPARE_LOOKS = 10.0  # Over all entries. They find what no listing shows, such as a link's target.
_FORGET = Verdict(None, None, must_settle=False)


class Tracker:
    """Only `run` moves an entry towards READY, one batch at a time, and only after a look that probed for writers.

    An entry's row, stat, verdict and evidence belong together: when the stat moves, the quiet time starts over and the
    hashes are dropped. A change that nobody listens for takes the same way, and ends in a note to the snapshot.
    """

    def __init__(
        self, context: Context, pending: PendingChanges, saw_folder: Callable[[Folder, str, bool], None]
    ) -> None:
        self._context, self._options, self._pending = context, context.options, pending
        self._saw_folder = saw_folder
        self._gates = Gates(context.options, context.since)
        self._hears_only_deletes = set(context.options.events) == {"delete"}
        self._to_read: OrderedDict[Entry, None] = OrderedDict()
        self._readers = 0

    async def run(self, group: TaskGroup) -> None:
        pending = self._pending
        while True:
            if hints := pending.take_hints(_BATCH):
                await self._follow(hints)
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
        looked = await self._look(((entry.path, entry.folder) for entry in entries), probe=True)
        standing = []
        for entry in entries:
            if self._stands(entry, looked[entry.path]) and self._gates.siblings_stand(entry.evidence, looked):
                standing.append(entry)
            else:
                self._pending.give_back(entry, 0, SETTLING)
        return standing

    def _stands(self, entry: Entry, seen: Observation) -> bool:
        options = self._options
        if entry.stat is None:
            return seen.stat is None and seen.kind != "unknown"
        is_same = seen.stat == entry.stat
        # A file that never rests goes as it is, unless a marker or checksum vouched for just one version of it.
        goes_as_it_is = time.monotonic() >= must_go_at(entry, options) and not options.is_vouched_for
        return (is_same or goes_as_it_is) and why_held(Candidate(seen, has_passed=is_same), options) is None

    async def _look(self, paths: Iterable[tuple[str, Folder]], *, probe: bool) -> dict[str, Observation]:
        wanted = ((folder, split(one)[1]) for path, folder in paths for one in (path, *self._gates.sibling_paths(path)))
        return await look_at(self._context.fs, self._context.excluded, wanted, probe=probe)

    async def _follow(self, hints: list[tuple[str, Folder]]) -> None:
        pending = self._pending
        before = {path: pending.entries.get(path) for path, _ in hints}
        was_taken = {path for path, entry in before.items() if entry and entry.stage is Stage.TAKEN}
        looked = await self._look(hints, probe=False)
        # Read after the look. A file that was archived in between then seems new, which the second look corrects.
        rows = await self._context.db.read(files.rows, self._context.snapshot, list(before))
        now = time.monotonic()
        for path, folder in hints:
            entry, name = before[path], split(path)[1]
            if entry and (path in was_taken or entry.stage in (Stage.TAKEN, Stage.DONE)):
                pending.hint(folder, name)  # Its acknowledgement may have overtaken the row that we read.
                continue
            seen = looked[path]
            if seen.kind in ("folder", "folder link"):
                self._saw_folder(folder, name, seen.kind == "folder link")
            entry = self._compare(entry, path, folder, seen, rows.get(path), now)
            if entry and entry.evidence and self._is_gated(entry):
                self._gates.note_siblings(path, entry.evidence, looked, now, entry.settle)
                pending.await_siblings(entry, self._gates.sibling_paths(path))

    def _compare(
        self, entry: Entry | None, path: str, folder: Folder, seen: Observation, row: Row | None, now: float
    ) -> Entry | None:
        pending = self._pending
        is_wanted = seen.kind != "excluded" and folder.scope.wants(split(path)[1])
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
        entry.settle = self._settle_for(entry, seen, now) if verdict.must_settle else 0
        # If it is only the row that has changed, the file's quiet time and its hashes still count.
        if is_new or entry.verdict is None or entry.stat != seen.stat:
            entry.quiet_since = now
            entry.evidence = Evidence(entry.evidence) if self._gates.needs_evidence and seen.stat else None
        entry.row, entry.stat, entry.verdict = row, seen.stat, verdict
        if verdict.event and needs_a_sample(seen, self._options, entry.settle):
            entry.evidence = entry.evidence or Evidence()
            entry.evidence.samples.follow(path, seen, self._options, entry.settle)
        pending.move(entry, Stage.SETTLING, self._why_it_settles(entry, seen) if is_new else _STILL_CHANGING)
        pending.schedule(entry, now if entry.needs_first_sample else settled_at(entry, self._options))
        return entry

    def _settle_for(self, entry: Entry, seen: Observation, now: float) -> float:
        """A file that changes after it was unfilled for long has a writer who sends late, so its long settle stays."""
        settle = self._options.settle_of(seen)
        if seen.writes_show == "late" and entry.stat and (entry.stat.size or now - entry.quiet_since > settle):
            return max(settle, entry.settle)
        return settle

    def _why_it_settles(self, entry: Entry, seen: Observation) -> Hold:
        if self._options.settle is None and not seen.writers_visible:
            return Hold(HoldKind.SETTLING, f"settling for {duration(entry.settle)}, since its writers cannot be seen")
        return SETTLING

    def _is_gated(self, entry: Entry) -> bool:
        """A rewrite that nobody listens for is gated too, or its marker would be left over for the next file."""
        verdict, row = entry.verdict, entry.row
        if not (self._gates.templates and entry.stat and verdict):
            return False
        is_rewrite = row is not None and row.mark is Mark.KNOWN and verdict.must_settle and not self._hears_only_deletes
        return verdict.event is not None or (is_rewrite and entry.stat.size >= self._options.min_size)

    def _cannot_look(self, entry: Entry, seen: Observation, now: float) -> None:
        entry.verdict = None
        hold = why_held(Candidate(seen), self._options)
        assert hold
        self._hold(entry, hold, now)

    def _hold(self, entry: Entry, hold: Hold, now: float) -> None:
        self._pending.move(entry, Stage.HELD, hold)
        # The more files are held, the less often each is tried, so that trying takes a bounded share of the time.
        longest = max(0.5 if hold.ends_by_itself else 2.0, len(self._pending.entries) / 1000)
        if entry.waits_for_its_folder:
            self._pending.schedule(entry, now + _BETWEEN_SPARE_LOOKS * len(self._pending.entries))
        else:
            self._pending.schedule(entry, next_try(entry, now, longest))

    async def _decide(self, due: list[Entry]) -> None:
        context = self._context
        for entry in due:
            entry.summary = entry.folder.summary
        looked = await self._look(((entry.path, entry.folder) for entry in due), probe=True)
        gated = {entry.path: entry.evidence for entry in due if entry.evidence and self._is_gated(entry)}
        gone = [entry for entry in due if self._options.marker and _has_gone_unreported(entry)]
        for entry in gone:
            gated[entry.path] = entry.evidence = Evidence()
        if gated:
            for path, past in (await context.db.read(self._gates.pasts, context.snapshot, gated)).items():
                gated[path].past = past
        for entry in gone:
            self._gates.spend_marker(entry.path, gated[entry.path], looked)
        now = time.monotonic()
        noted = [entry for entry in due if self._has_settled(entry, looked, now) and self._release(entry, now)]
        if noted:
            updates = [entry.update() for entry in noted]
            skipped = set(await context.db.write(files.advance, context.snapshot, updates, only_if_unchanged=True))
            for entry in noted:
                entry.hinted |= entry.path in skipped
            self._pending.finish(noted)

    def _has_settled(self, entry: Entry, looked: Mapping[str, Observation], now: float) -> bool:
        pending, options, seen = self._pending, self._options, looked[entry.path]
        if seen.kind == "unknown":
            self._cannot_look(entry, seen, now)
            return False
        if entry.verdict and entry.stat and seen.stat and seen.stat != entry.stat and now >= must_go_at(entry, options):
            verdict = diff(entry.row, seen.stat, seen.birth, options)
            if verdict and verdict.event and not options.checksum:
                entry.stat, entry.verdict = seen.stat, verdict
        if entry.verdict is None or seen.stat != entry.stat or (seen.kind == "excluded" and entry.verdict != _FORGET):
            entry.verdict = None
            pending.move(entry, Stage.HELD, _STILL_CHANGING)
            pending.hint(entry.folder, entry.name)
            return False
        if entry.stat and entry.verdict.must_settle:  # A lease that was expected to work may not have.
            entry.settle = max(entry.settle, options.settle_of(seen))
        if now >= settled_at(entry, options):
            hold = self._why_held(entry, looked, now)
        elif entry.needs_first_sample and why_held(Candidate(seen), options) is None:
            hold = _SAMPLING  # Now, so that the content's quiet time runs together with the stat's.
        else:
            pending.schedule(entry, settled_at(entry, options))
            return False
        if hold and hold.kind is HoldKind.UNREAD:
            pending.move(entry, Stage.READING, hold, still_owed=True)
            self._to_read[entry] = None
        elif hold:
            self._hold(entry, hold, now)
        return hold is None

    def _why_held(self, entry: Entry, looked: Mapping[str, Observation], now: float) -> Hold | None:
        """For an entry that has had its quiet time. Nothing holds a delete."""
        options, verdict = self._options, entry.verdict
        if entry.stat is None or verdict is None or verdict.mark is None:
            return None
        if verdict.event or self._is_gated(entry):
            facts = self._gates.candidate(entry.path, entry.row, entry.evidence, looked, now, settle=entry.settle)
            return why_held(facts, options)
        # It is only noted. That waits for a writer if the writer's further work must not be reported as a change.
        reading = self._gates.reading(entry.path, entry.stat, entry.evidence, now) if entry.evidence else Reading()
        if not (reading.is_due or (verdict.must_settle and not self._hears_only_deletes)):
            return None
        if self._hears_only_deletes:
            options = msgspec.structs.replace(options, allow_open=True)
        return why_held(Candidate(looked[entry.path], has_passed=True, reading=reading), options)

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
            if entry.stage is not Stage.READING or not (entry.stat and (evidence := entry.evidence)):
                continue
            has_changed = await self._gates.read(entry.path, entry.stat, evidence, self._context.fs, entry.folder.share)
            if entry.stage is Stage.READING:
                entry.quiet_since = max(entry.quiet_since, evidence.samples.since)
                hold = _STILL_CHANGING if has_changed else entry.hold
                self._pending.move(entry, Stage.SETTLING, hold, still_owed=not has_changed)
                self._pending.schedule(entry, max(time.monotonic(), settled_at(entry, self._options)))
        self._readers -= 1


def _has_gone_unreported(entry: Entry) -> bool:
    was_unreported = entry.row is not None and entry.row.mark in (Mark.SMALL, Mark.BASELINE)
    return was_unreported and entry.stat is None and entry.verdict is not None
