"""From a file that has had its quiet time to a ready change, or to the reason why it is held."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from filecue.detect.context import Context
from filecue.detect.settle.awaiting import Lack
from filecue.detect.settle.diff import Verdict, diff, with_content
from filecue.detect.settle.entries import Entry, must_go_at, next_try, settled_at, with_others
from filecue.detect.settle.gates import Evidence, Gates
from filecue.detect.settle.pending import SETTLING, Hint, PendingChanges
from filecue.detect.settle.readiness import NOT_READ, Candidate, still_changing, why_gated, why_held
from filecue.detect.tree import look_at, look_near
from filecue.model.holds import Hold, HoldKind
from filecue.model.options import MonitorOptions
from filecue.model.records import Mark
from filecue.runtime.tasks import Crew
from filecue.store import files
from filecue_backends.filesystem import FileSystem, Observation, Unreachable
from filecue_backends.paths import join

if TYPE_CHECKING:
    from filecue.detect.settle.sets import Sets

STILL_CHANGING = Hold(HoldKind.SETTLING, "settling: it is still changing")
FORGET = Verdict(None, None, must_settle=False)
_SAMPLING = Hold(HoldKind.UNREAD, "settling by its content, since writes to this share may not show in its stat")
_READERS = 4
_REST_AFTER_A_SURVEY = 10  # Times as long as it took, for a folder that is held.
_SMALL = 32 << 10  # Bytes. Reading such a file costs about as much as looking at it again would.
_BETWEEN_SPARE_LOOKS = 10.0  # Over all entries. They find what no listing shows, such as a link's target.


class Judge:
    """Only `decide` makes an entry ready, and only after a look that probed for writers.

    The tracker calls it, one batch at a time. A change that nobody listens for ends in a note to the snapshot.
    """

    __slots__ = ("_context", "_crew", "_options", "_pending", "_readers", "_to_read", "gates", "sets")

    def __init__(self, context: Context, pending: PendingChanges, crew: Crew) -> None:
        self._context, self._options, self._pending, self._crew = context, context.options, pending, crew
        self.gates = Gates(context.options, context.since)
        self._to_read: OrderedDict[Entry, None] = OrderedDict()
        self._readers = 0
        self.sets: Sets | None = None
        if context.options.set:
            from filecue.detect.settle import sets

            self.sets = pending.gatherer = sets.Sets(context, pending)

    async def look(self, wanted: Iterable[Hint], fs: FileSystem, *, probe: bool) -> dict[str, Observation]:
        """At these files and their siblings. A lock that has gone is seen before the writes that came under it."""
        conditions = await self._look_at_conditions(wanted := list(wanted), fs) if self.gates.has_conditions else {}
        if self.gates.templates:
            wanted = [(folder, one) for folder, name in wanted for one in (name, *self.gates.sibling_names(name))]
        looked = await look_at(fs, self._context.excluded, wanted, probe=probe)
        return conditions | looked if conditions else looked

    async def _look_at_conditions(self, wanted: list[Hint], fs: FileSystem) -> dict[str, Observation]:
        paths = (
            (folder, path) for folder, name in wanted for _, path in self.gates.conditions_of(join(folder.path, name))
        )
        return await look_near(fs, self._context.excluded, paths)

    async def worth_a_survey(self, due: list[Entry], fs: FileSystem) -> list[Entry]:
        """Of these folders. One that a gate still holds is not, since an instrument can fill it for days."""
        gated = [entry for entry in due if entry.stage == "held" and entry.hold and entry.hold.kind is HoldKind.GATE]
        looked, now = await self._look_at_conditions([(one.folder, one.name) for one in gated], fs), time.monotonic()
        try:
            stamps = await fs.stamps([entry.path for entry in gated], gated[0].folder.share) if gated else []
        except Unreachable:
            return due
        spared = set()
        for entry, stamp in zip(gated, stamps, strict=True):
            if stamp and (hold := why_gated(self.gates.conditions(entry.path, looked), self._options)):
                self._hold(entry, hold, now)
                spared.add(entry)
        return [entry for entry in due if entry not in spared]

    async def decide(self, due: list[Entry], looked: Mapping[str, Observation]) -> None:
        """`looked` is from a look that has just probed for writers."""
        context, now = self._context, time.monotonic()
        if self.gates.templates:
            gone = [entry for entry in due if self._options.marker and _has_gone_unreported(entry)]
            for entry in gone:
                entry.evidence = Evidence()
            await self._recall([*gone, *filter(self.is_gated, due)])
            for entry in gone:
                assert entry.evidence
                self.gates.spend_marker(entry.path, entry.evidence, looked)
        small: dict[Entry, Candidate] = {}
        settled = [entry for entry in due if self._weigh(entry, looked, now, small)]
        if small:
            unread = [(entry.path, entry.stat, entry.evidence) for entry in small if entry.stat and entry.evidence]
            await self.gates.read_contents(unread, context.fs)
            for (entry, facts), (_, stat, evidence) in zip(small.items(), unread, strict=True):
                facts = facts.replace(reading=self.gates.reading(stat, evidence, now))
                if hold := why_held(facts, self._options):
                    self._keep(entry, hold, looked, now)
                else:
                    settled.append(entry)
        if noted := [entry for entry in settled if self._release(entry, now)]:
            updates = [entry.update() for entry in noted]
            skipped = set(await context.db.write(files.advance, context.snapshot, updates, only_if_unchanged=True))
            for entry in noted:
                entry.hinted |= entry.path in skipped
            self._pending.finish(noted)
        if self.sets and (whole := [entry for entry in settled if entry.verdict and entry.verdict.event]):
            await self.sets.gather(whole, now, self.confirm)

    async def _recall(self, entries: list[Entry]) -> None:
        """What the snapshot remembers of their gates. After the look, since a run records a move before it makes it."""
        if evidence := {entry.path: entry.evidence for entry in entries if entry.evidence}:
            for path, past in (await self._context.db.read(self.gates.pasts, self._context.snapshot, evidence)).items():
                evidence[path].past = past

    def _weigh(
        self, entry: Entry, looked: Mapping[str, Observation], now: float, small: dict[Entry, Candidate]
    ) -> bool:
        """Returns whether nothing holds it. Otherwise it is held or scheduled here.

        One that lacks only a short reading is put into `small` instead, for the caller to read at once.
        """
        pending, options, seen = self._pending, self._options, looked[entry.path]
        if seen.kind == "unknown":
            self.cannot_look(entry, seen, now)
            return False
        has_moved = seen.stat != entry.stat
        if has_moved and entry.verdict and entry.stat and seen.stat and now >= must_go_at(entry, options):
            verdict = diff(entry.row, seen.stat, seen.birth, options)
            if verdict and verdict.event and not options.checksum:
                entry.stat, entry.verdict, has_moved = seen.stat, verdict, False
        if entry.verdict is None or has_moved or (seen.kind == "excluded" and entry.verdict != FORGET):
            entry.verdict = None
            pending.hold(entry, changing(seen))
            pending.hint(entry.folder, entry.name)
            return False
        if options.settle is None and entry.stat and entry.verdict.must_settle:
            entry.settle = max(entry.settle, options.settle_of(seen))  # A lease that was expected to work may not have.
        if now >= settled_at(entry, options):
            facts = self._facts(entry, looked, now)
            hold = facts and why_held(facts, options)
            if facts and hold and hold.kind is HoldKind.UNREAD and _is_quick_to_read(entry, facts, options):
                small[entry] = facts
                return False
        elif entry.needs_first_sample and why_held(Candidate(seen), options) is None:
            hold = _SAMPLING  # Now, so that the content's quiet time runs together with the stat's.
        else:
            pending.schedule(entry, settled_at(entry, options))
            return False
        if hold:
            self._keep(entry, hold, looked, now)
        return hold is None

    def _keep(self, entry: Entry, hold: Hold, looked: Mapping[str, Observation], now: float) -> None:
        if hold.kind is HoldKind.UNREAD:
            self._pending.move(entry, "reading", hold, still_owed=True)
            self._to_read[entry] = None
            if self._readers < _READERS:
                self._readers += 1
                self._crew.start_soon(self._read)
        elif not self._set_aside(entry, hold, looked):
            self._hold(entry, hold, now)
            if (inside := looked[entry.path].inside) and hold.kind is not HoldKind.GATE:
                if hold.kind is HoldKind.OPEN:  # Its writer may close one file only to begin the next.
                    entry.quiet_since = now
                rest = max(now + _REST_AFTER_A_SURVEY * inside.seconds, settled_at(entry, self._options))
                self._pending.schedule(entry, max(entry.due, rest))

    def _facts(self, entry: Entry, looked: Mapping[str, Observation], now: float) -> Candidate | None:
        """For an entry that has had its quiet time. None if nothing can hold it, as nothing holds a delete."""
        verdict = entry.verdict
        if entry.stat is None or verdict is None or verdict.mark is None:
            return None
        if verdict.event or self.is_gated(entry):
            if self.sets and entry.evidence:
                entry.evidence.algorithms = self.sets.algorithms_for(entry)
            return self.gates.candidate(entry.path, entry.row, entry.evidence, looked, now, settle=entry.settle)
        # It is only noted. That waits for a writer if the writer's further work must not be reported as a change.
        reading = self.gates.reading(entry.stat, entry.evidence, now) if entry.evidence else NOT_READ
        if not (reading.is_due or (verdict.must_settle and not self._hears_only_deletes)):
            return None
        seen = looked[entry.path]
        seen = seen.replace(open_for_writing=False) if self._hears_only_deletes else seen
        return Candidate(seen, has_passed=True, reading=reading)

    def _release(self, entry: Entry, now: float) -> bool:
        """Make a settled change ready, or return True if the snapshot only has to take note of it.

        A member of a set is left for `Sets.gather`.
        """
        assert entry.verdict
        if entry.evidence and self._options.compare == "content" and "sha256" in entry.evidence.hashes:
            entry.verdict = with_content(entry.verdict, entry.row, entry.evidence.hashes["sha256"], self._options)
        if entry.verdict.event is None:
            self._pending.move(entry, "taken", still_owed=True)
            return True
        if self.sets is None:
            entry.due = now
            self._pending.move(entry, "ready")
        return False

    def is_gated(self, entry: Entry) -> bool:
        """A rewrite that nobody listens for is gated too, or its marker would be left over for the next file."""
        verdict, row = entry.verdict, entry.row
        if not (self.gates.templates and entry.stat and verdict):
            return False
        is_rewrite = row is not None and row.mark is Mark.KNOWN and verdict.must_settle and not self._hears_only_deletes
        return verdict.event is not None or (is_rewrite and entry.stat.size >= self._options.min_size)

    @property
    def _hears_only_deletes(self) -> bool:
        return "create" not in self._options.events and "modify" not in self._options.events

    def cannot_look(self, entry: Entry, seen: Observation, now: float) -> None:
        entry.verdict = None
        hold = why_held(Candidate(seen), self._options)
        assert hold
        self._hold(entry, hold, now)

    def _hold(self, entry: Entry, hold: Hold, now: float) -> None:
        self._pending.hold(entry, hold, self.gates.related_paths(entry.path))
        # The more files are held, the less often each is tried, so that trying takes a bounded share of the time.
        longest = max(0.5 if hold.ends_by_itself else 2.0, len(self._pending.entries) / 1000)
        if entry.waits_for_its_folder:
            self._pending.schedule(entry, now + _BETWEEN_SPARE_LOOKS * len(self._pending.entries))
        else:
            self._pending.schedule(entry, next_try(entry, now, longest))

    async def set_aside_those_that_lack(
        self, entries: list[Entry], looked: Mapping[str, Observation], now: float
    ) -> None:
        """They need no quiet time yet, and a great many that had one together would take much memory."""
        for entry in entries if self.gates.whole and self.gates.has_conditions else ():
            gate = why_gated(self.gates.conditions(entry.path, looked), self._options)
            if gate and entry.stat and entry.verdict and entry.verdict.event:
                self._hold(entry, gate, now)
        lacking = [entry for entry in entries if self._first_lack(entry, looked)]
        await self._recall(lacking)
        for entry in lacking:
            if hold := (facts := self._facts(entry, looked, now)) and why_held(facts, self._options):
                self._set_aside(entry, hold, looked)

    def _first_lack(self, entry: Entry, looked: Mapping[str, Observation]) -> Lack | None:
        """Only where a listing would wake it. That of a share can be behind, and none shows a link's target.

        For an order, a name alone is too little.
        """
        is_listed = not (entry.folder.remote or looked[entry.path].is_link or self._options.is_ordered)
        if entry.stat and entry.verdict and entry.verdict.event and is_listed:
            for role, template, path in self.gates.siblings_of(entry.path):
                if looked[path].kind == "absent":
                    return Lack(role, template, entry.first_seen)
        return None

    def _set_aside(self, entry: Entry, hold: Hold, looked: Mapping[str, Observation]) -> bool:
        """If what holds it is a sibling that is not there."""
        awaiting = self._pending.awaiting
        lack = self._first_lack(entry, looked) if hold.kind is HoldKind.GATE else None
        if awaiting is None or not lack or hold != lack.hold(entry.name):
            return False
        if is_set_aside := awaiting.add(entry.folder, entry.name, lack):
            self._pending.drop(entry)
        return is_set_aside

    async def _read(self) -> None:
        """Reading has tasks of its own, so that a big file holds up no other."""
        while self._to_read:
            entry, _ = self._to_read.popitem(last=False)
            if entry.stage != "reading" or not (entry.stat and (evidence := entry.evidence)):
                continue
            has_changed = await self.gates.read(entry.path, entry.stat, evidence, self._context.fs, entry.folder.share)
            if entry.stage == "reading":
                entry.quiet_since = max(entry.quiet_since, evidence.samples.since)
                hold = STILL_CHANGING if has_changed else entry.hold
                self._pending.move(entry, "settling", hold, still_owed=not has_changed)
                self._pending.schedule(entry, max(time.monotonic(), settled_at(entry, self._options)))
        self._readers -= 1

    async def confirm(self, entries: list[Entry]) -> list[Entry]:
        """Those of these taken changes that still stand. The others start over."""
        wanted = ((entry.folder, entry.name) for entry in with_others(entries))
        looked, standing = await self.look(wanted, self._context.fs, probe=True), []
        for entry in entries:
            if self._stands(entry, looked) and not (entry.others and self._any_has_fallen(entry.others, looked)):
                standing.append(entry)
            else:
                self._pending.give_back(entry, 0, SETTLING)
        return standing

    async def stand(self, members: list[Entry]) -> bool:
        looked = await self.look(((entry.folder, entry.name) for entry in members), self._context.fs, probe=True)
        return not self._any_has_fallen(members, looked)

    def _any_has_fallen(self, members: Iterable[Entry], looked: Mapping[str, Observation]) -> bool:
        return not all(self._stands(entry, looked) for entry in members)

    def _stands(self, entry: Entry, looked: Mapping[str, Observation]) -> bool:
        options, seen, gates = self._options, looked[entry.path], self.gates
        if not gates.siblings_stand(entry.evidence, looked):
            return False
        if entry.stat is None:
            return seen.stat is None and seen.kind != "unknown"
        if gates.has_conditions and why_gated(gates.conditions(entry.path, looked), options):
            return False
        is_same = seen.stat == entry.stat
        # A file that never rests goes as it is, unless a marker or checksum vouched for just one version of it.
        goes_as_it_is = time.monotonic() >= must_go_at(entry, options) and not options.is_vouched_for
        return (is_same or goes_as_it_is) and why_held(Candidate(seen, has_passed=is_same), options) is None


def changing(seen: Observation) -> Hold:
    return Hold(HoldKind.SETTLING, f"settling: {still_changing(seen)}") if seen.inside else STILL_CHANGING


def _is_quick_to_read(entry: Entry, facts: Candidate, options: MonitorOptions) -> bool:
    """A checksum file counts too, unless it is one for all the files, which is read once."""
    for one in facts.siblings:
        if (
            one.role == "checksum file"
            and one.seen.stat
            and one.seen.stat.size > _SMALL
            and one.name != options.checksum
        ):
            return False
    is_nearby = facts.seen.writes_show == "at once" and not (entry.folder.remote or facts.seen.inside)
    has_samples = bool(entry.evidence and entry.evidence.samples)
    return is_nearby and not has_samples and entry.stat is not None and entry.stat.size <= _SMALL


def _has_gone_unreported(entry: Entry) -> bool:
    was_unreported = entry.row is not None and entry.row.mark in (Mark.SMALL, Mark.BASELINE)
    return was_unreported and entry.stat is None and entry.verdict is not None
