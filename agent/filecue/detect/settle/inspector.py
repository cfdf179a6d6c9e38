"""The readiness rule for files that are asked about by path: by a run, an inbox or an operator."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from filecue.detect.settle.gates import Evidence, Gates, Past
from filecue.detect.settle.readiness import Candidate, why_held
from filecue.model.holds import Hold, HoldKind
from filecue.model.options import MonitorOptions
from filecue.model.records import Release, Row
from filecue_backends.filesystem import FileSystem, Observation, Stat, Target, Unreachable, Version
from filecue_backends.paths import Excluded, split
from filecue_backends.value import Value

_CHANGING = Hold(HoldKind.SETTLING, "it is changing")
_CLOSE_IS_DEFERRED_NS = 6 * 10**9  # For 1 s by Linux's default, and for 5 s in some kernels.


class Comparison(Value, frozen=True):
    """What stands at a path, beside a version that was there.

    `hold` is what would keep even a version that has been ready from going now. With "unsure" there always is one.
    """

    relation: Literal["same", "other", "gone", "unsure"]
    seen: Observation
    version: Version | None = None  # Of what is there. It has a digest only if that is known.
    hold: Hold | None = None
    ask_again_in: float = 0


class Judgement(NamedTuple):
    seen: Observation
    hold: Hold | None
    version: Version | None = None
    ask_again_in: float = 0
    release: Release | None = None  # What goes on record if it is let through now.


class _Trail:
    """One version of a file that has been asked about."""

    def __init__(self, stat: Stat, earlier: "_Trail | None") -> None:
        self.stat, self.since = stat, time.monotonic()
        self.evidence: Evidence = Evidence.after(earlier.evidence if earlier else None)


class _SharedLook:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.found: dict[str, Observation] = {}
        self.waiters: list[asyncio.Future[None]] = []

    def wake(self) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)


class Inspector:
    """It never waits for a file. It remembers what it saw of one that has to rest, until it is told to `forget` it."""

    def __init__(
        self,
        fs: FileSystem,
        options: MonitorOptions,
        excluded: Excluded,
        place: Callable[[str], Target],
        since: int = 0,
    ) -> None:
        """`place` says how a folder is looked at."""
        self.fs, self.options, self.excluded, self.place = fs, options, excluded, place
        self.gates = Gates(options, since)
        self._trails: dict[str, _Trail] = {}
        self._next_look: _SharedLook | None = None

    async def look(self, paths: Iterable[str]) -> Mapping[str, Observation]:
        """Those who ask in one turn of the loop share one trip to the disk, as runs do that start together.

        They also go on in one turn, and in the order in which they asked, so that they can share a commit.
        """
        paths, loop = list(paths), asyncio.get_running_loop()
        while shared := self._next_look:
            shared.paths.update(paths)
            shared.waiters.append(waiter := loop.create_future())
            await waiter
            if shared.found:  # Otherwise the one who was to look has been cancelled.
                return shared.found
        shared = self._next_look = _SharedLook()
        try:
            try:
                await asyncio.sleep(0)
            finally:
                self._next_look = None
            names: dict[str, list[str]] = {}
            for folder, name in map(split, shared.paths.union(paths)):
                names.setdefault(folder, []).append(name)
            targets = [self.place(folder)._replace(names=its) for folder, its in names.items()]
            shared.found = await self.fs.look(targets, self.excluded, probe=True) if targets else {}
        finally:
            if shared.waiters:
                loop.call_soon(shared.wake)
        if shared.waiters:
            shared.waiters.insert(0, waiter := loop.create_future())
            await waiter
        return shared.found

    async def compare(self, known: Mapping[str, Version | None], *, patient: bool = True) -> dict[str, Comparison]:
        """Whether each path still has that version, as the monitor compares versions.

        By content, a file that differs may be an identical resend under way. If `patient`, it has to rest first.
        """
        looked, compared = await self.look(known) if known else {}, {}
        for path, version in known.items():
            compared[path] = await self.compare_seen(path, version, looked[path], patient=patient)
        return compared

    async def compare_seen(self, path: str, known: Version | None, seen: Observation, *, patient: bool) -> Comparison:
        hold = why_held(Candidate(seen, has_passed=True), self.options)
        if seen.stat is None:
            if seen.kind == "unknown":
                return Comparison("unsure", seen, hold=hold)
            return Comparison("gone" if seen.kind == "absent" else "other", seen, hold=hold)
        found = Version(seen.stat)
        is_same = known.matches(seen.stat, seen.birth) if known else False
        if known and is_same:
            return Comparison("same", seen, Version(seen.stat, known.digest), hold)
        if known is None or known.digest is None or (hold and hold.kind is HoldKind.LINK):
            return Comparison("other", seen, found, hold)
        if hold:
            return Comparison("unsure", seen, found, hold)
        if is_same is None:
            hashed = await self.version_of(path, seen)
            if isinstance(hashed, Hold):
                return Comparison("unsure", seen, found, hashed)
            if (found := hashed).digest == known.digest:
                return Comparison("same", seen, found)
        rest = self.options.settle_of(seen) - (time.monotonic() - self._trail(path, seen.stat).since)
        if patient and rest > 0:
            return Comparison("unsure", seen, found, _CHANGING, rest)
        return Comparison("other", seen, found)

    async def once_really_closed(self, path: str, edit: Comparison, closed_at: int) -> Observation:
        """For a file that a process on this host may have written, and closed at that time (in ns).

        The SMB client tells its server of a close only some seconds later, and the server then moves the mtime again.
        A resend in those seconds moves it too, and is told by its content.
        """
        seen = edit.seen
        if seen.writes_show != "on close" or (stat := seen.stat) is None:
            return seen
        written = await self.hash_of(path, stat)
        while (later := (await self.look([path]))[path]).stat == stat:
            if not 0 <= time.time_ns() - closed_at < _CLOSE_IS_DEFERRED_NS:
                return seen
            await asyncio.sleep(0.5)
        if not later.stat or later.open_for_writing or (later.stat.size, later.stat.inode) != (stat.size, stat.inode):
            return seen
        if isinstance(written, Hold):  # It has moved during the first read, so only an edit that showed explains it.
            return later if written is _CHANGING and edit.relation != "same" else seen
        return later if await self.hash_of(path, later.stat) == written else seen

    async def version_of(self, path: str, seen: Observation) -> Version | Hold:
        """The version of a file that has just been seen, with its hash where versions are compared by content."""
        assert seen.stat
        if self.options.compare != "content":
            return Version(seen.stat)
        found = await self.hash_of(path, seen.stat)
        return found if isinstance(found, Hold) else Version(seen.stat, found)

    async def hash_of(self, path: str, stat: Stat) -> bytes | Hold:
        """The SHA-256 of exactly that version."""
        hashes = self._trail(path, stat).evidence.hashes
        if "sha256" not in hashes:
            try:
                data, problem = await self.fs.digest(
                    path, stat, "sha256", self.place(split(path)[0]).share, self.gates.whole
                )
            except Unreachable as error:
                data, problem = None, str(error)
            if data is None:
                return Hold(HoldKind.UNAVAILABLE, f"cannot read it: {problem}") if problem else _CHANGING
            hashes["sha256"] = data
        return hashes["sha256"]

    async def judge(
        self, path: str, row: Row | None = None, past: Past | None = None, *, must_rest: bool, read: bool = True
    ) -> Judgement:
        """Apply the whole rule to whatever is at `path`. If it `must_rest`, its quiet counts from our first look."""
        looked = await self.look([path, *self.gates.related_paths(path)])
        seen = looked[path]
        if seen.stat is None:
            return Judgement(seen, why_held(Candidate(seen), self.options))
        stat, trail = seen.stat, self._trail(path, seen.stat)
        evidence, settle = trail.evidence, self.options.settle_of(seen) if must_rest else 0
        evidence.past = past or Past()

        def apply() -> Hold | None:
            now = time.monotonic()
            quiet_for = math.inf if self.options.max_settle else now - trail.since
            facts = self.gates.candidate(path, row, evidence, looked, now, settle=settle, quiet_for=quiet_for)
            return why_held(facts, self.options)

        hold = apply()
        if read and hold and hold.kind is HoldKind.UNREAD:
            await self.gates.read(path, stat, evidence, self.fs, self.place(split(path)[0]).share)
            hold = apply()
        digest = evidence.hashes.get("sha256") if self.options.compare == "content" else None
        is_resting = hold is not None and hold.kind in (HoldKind.SETTLING, HoldKind.SIBLING_BUSY)
        return Judgement(seen, hold, Version(stat, digest), settle if is_resting else 0, evidence.release)

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths if self._trails else ():
            self._trails.pop(path, None)

    def _trail(self, path: str, stat: Stat) -> _Trail:
        trail = self._trails.get(path)
        if trail is None or trail.stat != stat:
            trail = self._trails[path] = _Trail(stat, trail)
        return trail
