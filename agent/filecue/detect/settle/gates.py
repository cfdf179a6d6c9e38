"""Gathering what the readiness rule asks about a file's siblings and its content."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping

import msgspec

from filecue.detect.settle import checksums
from filecue.detect.settle.readiness import NOT_READ, Candidate, Reading, Role, Sibling
from filecue.detect.settle.samples import Samples
from filecue.model import siblings
from filecue.model.options import MonitorOptions
from filecue.model.records import UNDELIVERED, Mark, Release, Row
from filecue.model.selection import whole_for
from filecue.model.text import show
from filecue.store import files
from filecue.store.database import Db
from filecue_backends.filesystem import FileSystem, Observation, Stat, Unreachable, Version
from filecue_backends.paths import split
from filecue_backends.value import Value

# In the release that is kept under a sibling's own path: it is on its way back, and its version is not known yet.
ANY_VERSION = "*"
_SENT_TOGETHER = 0.2  # Seconds by which a marker can be ahead of its file, however short `settle` is.


class Past(Value, frozen=True):
    """What the snapshot remembers of a path's gates."""

    release: Release | None = None
    brought_back: Mapping[str, Release] = {}  # By the sibling's path. Such a one releases no version but its own.


_NO_PAST = Past()


class Evidence(msgspec.Struct, eq=False, gc=False):
    """What has been learnt about one version of a file, so that nothing is read twice.

    `hashes` are of that version alone. `checksum` is what the sibling said when it had the stat `checksum_read`.
    """

    siblings: dict[str, tuple[Stat, float]] = {}  # By path: its stat, and since when.
    named: list[tuple[Role, str, str]] | None = None  # What `Gates.siblings_of` gives for it.
    past: Past = _NO_PAST
    release: Release | None = None  # What goes on record if the file is let through now.
    checksum_read: Stat | None = None
    checksum: tuple[str, bytes] | str | None = None  # The algorithm and digest, or what is wrong.
    hashes: dict[str, bytes] = {}
    algorithms: Collection[str] = ()  # Those that manifests want of it.
    failure: str = ""
    samples: Samples = msgspec.field(default_factory=Samples)

    @classmethod
    def after(cls, earlier: "Evidence | None") -> "Evidence":
        """What is known of the siblings stays true whatever becomes of the file."""
        return cls(earlier.siblings) if earlier else cls()

    @property
    def fails_its_checksum(self) -> bool:
        algorithm, listed = self.checksum if isinstance(self.checksum, tuple) else ("", None)
        return self.hashes.get(algorithm, listed) != listed


_Unread = tuple[str, Stat, Evidence]


class Gates:
    """`templates` name the siblings that vouch for one version of a file, and that move with it.

    Of *conditions* it only matters whether they are there: those of `unless`, and the gates in a folder.
    """

    __slots__ = ("_inside", "_options", "_since", "has_conditions", "needs_evidence", "templates", "whole")

    def __init__(self, options: MonitorOptions, since: int = 0) -> None:
        """`since` is when the snapshot got these gates."""
        self._options, self._since, self.whole = options, since, whole_for(options)
        named: list[tuple[Role, str | None]] = [("marker", options.marker), ("checksum file", options.checksum)]
        gates = [(role, template) for role, template in named if template]
        gates += [("required file", template) for template in options.requires]
        self.templates = [] if self.whole else gates
        self._inside = tuple(gates) if self.whole else ()
        self.has_conditions = bool(self._inside or options.unless)
        self.needs_evidence = bool(self.templates or options.hashes or (options.set and options.set.manifest))

    def conditions_of(self, path: str) -> list[tuple[Role, str]]:
        """The role and path of each. What blocks a folder may lie beside it, or in it."""
        folder, _, name = path.rpartition("/")
        found = [(role, f"{path}/{siblings.name_for(template, name)}") for role, template in self._inside]
        for other in (siblings.name_for(template, name) for template in self._options.unless):
            found += [("blocker", f"{folder}/{other}")] if other != name else []
            found += [("blocker", f"{path}/{other}")] if self.whole else []
        return found

    def related_paths(self, path: str) -> list[str]:
        """All that has to be looked at to judge it."""
        conditions = self.conditions_of(path) if self.has_conditions else ()
        return [*(other for _, other in conditions), *self.sibling_paths(path)]

    def conditions(self, path: str, looked: Mapping[str, Observation]) -> list[Sibling]:
        return [Sibling(role, split(other)[1], looked[other]) for role, other in self.conditions_of(path)]

    def siblings_of(self, path: str) -> list[tuple[Role, str, str]]:
        """The role, template and path of each. A file that is its own sibling does not wait for itself."""
        folder, _, name = path.rpartition("/")
        return [
            (role, template, f"{folder}/{other}")
            for role, template in self.templates
            if (other := siblings.name_for(template, name)) != name
        ]

    def sibling_names(self, name: str) -> list[str]:
        return [siblings.name_for(template, name) for _, template in self.templates]

    def sibling_paths(self, path: str) -> list[str]:
        return [sibling for _, _, sibling in self.siblings_of(path)] if self.templates else []

    def pasts(self, db: Db, snapshot: int, paths: Iterable[str]) -> dict[str, Past]:
        named = {path: self.sibling_paths(path) for path in paths}
        if not (releases := files.releases(db, snapshot, {*named, *itertools.chain(*named.values())})):
            return dict.fromkeys(named, _NO_PAST)
        return {
            path: Past(
                releases.get(path), {one: releases[one] for one in its if one in releases and not releases[one].file}
            )
            for path, its in named.items()
        }

    def note_siblings(
        self, path: str, evidence: Evidence, looked: Mapping[str, Observation], now: float, settle: float
    ) -> None:
        known = evidence.siblings
        evidence.named = evidence.named or self.siblings_of(path)
        for role, _, sibling in evidence.named:
            if role == "required file":  # A job reads it too.
                evidence.samples.follow(sibling, looked[sibling], self._options, settle)
            stat = looked[sibling].stat
            if stat is None:
                known.pop(sibling, None)
            elif sibling not in known or known[sibling][0] != stat:
                known[sibling] = (stat, now)

    def siblings_stand(self, evidence: Evidence | None, looked: Mapping[str, Observation]) -> bool:
        """Whether they are still as they were when they let the file through."""
        noted = ((looked[path], stat) for path, (stat, _) in (evidence.siblings.items() if evidence else ()))
        return all(
            seen.stat == stat and (self._options.allow_open or not seen.open_for_writing) for seen, stat in noted
        )

    def candidate(
        self,
        path: str,
        row: Row | None,
        evidence: Evidence | None,
        looked: Mapping[str, Observation],
        now: float,
        *,
        settle: float = 0,
        quiet_for: float = math.inf,
    ) -> Candidate:
        """The facts about a file that is to be handed on. `looked` has the file and its siblings.

        It brings `evidence` up to date with them, and leaves in it what goes on record if the file is let through.
        """
        seen = looked[path]
        # A loop holds only the version that it wrote.
        is_outdated = row and row.mark is Mark.LOOPING and seen.stat and not self._is_still(row.stat, seen)
        mark = row.mark if row and not is_outdated else None
        conditions = self.conditions(path, looked) if self.has_conditions else ()
        if evidence is None or seen.stat is None:
            return Candidate(seen, False, settle, quiet_for, conditions, NOT_READ, mark)
        if evidence.samples or seen.writes_show == "on close":
            evidence.samples.follow(path, seen, self._options, settle)
        self.note_siblings(path, evidence, looked, now, settle)
        earlier, found = evidence.past.release, []
        if earlier and earlier.file and self._is_still(earlier.file, seen):
            evidence.release = Release(earlier.siblings, seen.stat)
            evidence.siblings.clear()
        elif self.templates:
            for role, template, sibling in evidence.named or ():
                since = evidence.siblings[sibling][1] if sibling in evidence.siblings else now
                is_spent = self._is_spent(role, template, sibling, looked[sibling], evidence.past)
                if role == "marker" and row and (marker := looked[sibling].stat):
                    is_spent |= self._came_with(row, marker, earlier, seen.stat, self._options.settle_of(seen))
                found.append(Sibling(role, split(sibling)[1], looked[sibling], now - since, is_spent))
            evidence.release = Release(tuple([siblings.version_of(one.seen) for one in found]), seen.stat)
        if path in evidence.samples and evidence.fails_its_checksum:
            evidence.samples[path].doubt(now)
        found += conditions
        return Candidate(seen, False, settle, quiet_for, found, self.reading(seen.stat, evidence, now), mark)

    def reading(self, stat: Stat, evidence: Evidence, now: float) -> Reading:
        """A failure is reported once, so that the next round reads again."""
        failure, evidence.failure = evidence.failure, ""
        if evidence.samples and not evidence.samples.are_confirmed:
            return Reading(evidence.samples.are_due(now), failure, is_resting=True)
        is_due = bool(self._unread_checksum(evidence) or self._algorithms(stat, evidence))
        if isinstance(evidence.checksum, tuple):
            algorithm, listed = evidence.checksum
            return Reading(is_due, failure, "", listed, evidence.hashes.get(algorithm))
        return Reading(is_due, failure, evidence.checksum or "")

    async def read(self, path: str, stat: Stat, evidence: Evidence, fs: FileSystem, share: str | None) -> bool:
        """Take the samples that are due. Once those agree, read what has not been read yet for these versions.

        Returns whether a sample has shown a write that the stat does not.
        """

        async def hashed(file: str, version: Stat) -> bytes | None:
            data, problem = await fs.digest(file, version, "sha256", share, self.whole)
            evidence.failure = problem and f"cannot read {'it' if file == path else show(split(file)[1])}: {problem}"
            return data

        samples = evidence.samples
        try:
            if await samples.take(hashed):
                return True
        except Unreachable as error:
            evidence.failure = f"cannot read it: {error}"
        if samples.are_confirmed:
            if path in samples and (digest := samples[path].digest) and digest != evidence.hashes.get("sha256"):
                evidence.hashes = {"sha256": digest}  # Any others are of what it had in it before.
            await self.read_contents([(path, stat, evidence)], fs, share)
        return False

    async def read_contents(self, batch: list[_Unread], fs: FileSystem, share: str | None = None) -> None:
        """For each file, its checksum file and then the hashes that are wanted of it, if those are not known yet."""
        try:
            readable = await self._read_checksums(batch, fs, share) if self._options.checksum else batch
            wanted = [(one, name) for one in readable for name in self._algorithms(one[1], one[2])]
            hashed = await fs.digest_all([(path, stat, name) for (path, stat, _), name in wanted], share, self.whole)
        except Unreachable as error:
            for _, _, evidence in batch:
                evidence.failure = f"cannot read it: {error}"
            return
        for ((_, _, evidence), algorithm), (data, problem) in zip(wanted, hashed, strict=True):
            if data is not None:
                evidence.hashes[algorithm] = data
            elif problem:
                evidence.failure = f"cannot read it: {problem}"

    async def _read_checksums(self, batch: list[_Unread], fs: FileSystem, share: str | None) -> list[_Unread]:
        """Returns those whose checksum file is known now. One that lists many files is read once for them all."""
        sources = [self._unread_checksum(evidence) for _, _, evidence in batch]
        distinct = [*dict.fromkeys(filter(None, sources))]
        contents = dict(zip(distinct, await fs.read_all(distinct, checksums.LIMIT, share), strict=True))
        known = []
        for (path, stat, evidence), source in zip(batch, sources, strict=True):
            if source:
                data, problem = contents[source]
                if data is None:
                    name = show(split(source[0])[1])
                    evidence.failure = problem and f"cannot read the checksum file {name}: {problem}"
                    continue
                evidence.checksum_read = source[1]
                try:
                    evidence.checksum = checksums.expected(data, split(path)[1])
                except ValueError as error:
                    evidence.checksum = str(error)
            known.append((path, stat, evidence))
        return known

    def _is_still(self, known: Stat, seen: Observation) -> bool:
        """Without a hash at hand, only an untouched file is known to have the same content."""
        assert seen.stat
        if self._options.compare == "content":
            return seen.stat == known
        return bool(Version(known).matches(seen.stat, seen.birth))

    def _is_spent(self, role: Role, template: str, sibling: str, seen: Observation, past: Past) -> bool:
        """A checksum file never is, since it lets through only what it describes."""
        if seen.stat is None or role == "checksum file" or (role == "required file" and siblings.is_fixed(template)):
            return False
        version, release, returned = siblings.version_of(seen), past.release, past.brought_back.get(sibling)
        if role == "marker" and returned and (version in returned.siblings or ANY_VERSION in returned.siblings):
            return True
        return release is not None and version in release.siblings and (role == "marker" or release.has_left)

    def _came_with(self, row: Row, marker: Stat, release: Release | None, file: Stat, settle: float) -> bool:
        """Whether the marker is that of an earlier version which never went through the gate, and so has no record.

        That version was baseline, too small, or not listened for. A marker may come just before its file, but one that
        has rested beside the earlier version is that one's.
        """
        was_released = release and (release.file is None or release.file.has_size_and_mtime_of(row.stat))
        if was_released or row.mark in UNDELIVERED or row.stat.has_size_and_mtime_of(file):
            return False
        if release is None and row.mark is not Mark.SMALL and marker.ctime < self._since <= file.ctime:
            return True
        # A chmod moves the ctime, so the mtime is asked, unless the sender has brought an old one along.
        written = file.mtime if row.stat.ctime <= file.mtime <= file.ctime else file.ctime
        return row.stat.ctime <= marker.ctime < written - max(settle, _SENT_TOGETHER) * 1e9

    def spend_marker(self, path: str, evidence: Evidence, looked: Mapping[str, Observation]) -> None:
        """For a file that has gone without having been let through. Its marker must not release the next one."""
        earlier = evidence.past.release or Release(())
        for role, _, sibling in self.siblings_of(path):
            if role == "marker" and looked[sibling].stat:
                evidence.release = earlier.replace(siblings=(*earlier.siblings, siblings.version_of(looked[sibling])))

    def _unread_checksum(self, evidence: Evidence) -> tuple[str, Stat] | None:
        for role, _, sibling in evidence.named or ():
            if role == "checksum file" and (noted := evidence.siblings.get(sibling)):
                return (sibling, noted[0]) if noted[0] != evidence.checksum_read else None
        return None

    def _algorithms(self, stat: Stat, evidence: Evidence) -> list[str]:
        """Those by which it has yet to be hashed."""
        wanted = [evidence.checksum[0]] if isinstance(evidence.checksum, tuple) else []
        wanted += evidence.algorithms
        if self._options.hashes and stat.size >= self._options.min_size and "sha256" not in wanted:
            wanted.append("sha256")
        return [name for name in wanted if name not in evidence.hashes] if evidence.hashes else wanted
