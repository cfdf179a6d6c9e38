"""What can hold back a file that has stopped changing: a writer, a link that leads out, a sibling, its content."""

from collections.abc import Mapping

from filecue.detect.settle import checksums
from filecue.detect.settle.entries import Entry
from filecue.detect.tree import HUNG
from filecue.model import siblings
from filecue.model.options import MonitorOptions
from filecue.model.records import Mark
from filecue.model.text import show
from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import content
from filecue_backends.local.look import Observation
from filecue_backends.local.stats import Stat
from filecue_backends.paths import join

OPEN = "open for writing"
OUTSIDE = "a link that leads out of the pattern's folder (see outside_links)"
SIBLING_SETTLES = " is still settling"


class Evidence:
    """What has been learnt about one version of a file, so that nothing is read twice."""

    __slots__ = ("checksum", "checksum_read", "hashes", "problem", "siblings", "signals", "spent")

    def __init__(self) -> None:
        self.siblings: dict[str, tuple[Stat, float]] = {}  # name: its stat, and since when
        # The versions of the marker and checksum file that released the file before, and that release it now.
        self.spent = self.signals = ""
        self.checksum_read: Stat | None = None
        self.checksum: tuple[str, bytes] | str | None = None  # The algorithm and digest, or what is wrong.
        self.hashes: dict[str, bytes] = {}
        self.problem = ""


def version_of(sibling: Observation) -> str:
    """Without the ctime, since a chmod makes no new marker."""
    return f"{sibling.stat.size}:{sibling.stat.mtime}:{sibling.birth}" if sibling.stat else "-"


def _is_spent(marker: Observation, entry: Entry, since: int) -> bool:
    assert entry.evidence and entry.stat and marker.stat
    if entry.evidence.spent:
        return version_of(marker) == entry.evidence.spent.partition(" ")[0]
    # None is on record for a version from before the gate was in force, but a marker from that time is that version's.
    was_whole = entry.row and entry.row.mark in (Mark.KNOWN, Mark.BASELINE) and entry.row.stat[:2] != entry.stat[:2]
    return bool(was_whole) and marker.stat.ctime < since <= entry.stat.ctime


class Gates:
    def __init__(self, options: MonitorOptions, since: int = 0) -> None:
        self._options, self._since = options, since
        named = [("marker", options.marker), ("checksum file", options.checksum)]
        self._templates = [(role, template) for role, template in named if template]
        self._templates += [("required file", template) for template in options.requires]
        self.in_use = bool(self._templates) or options.compare == "content"

    def sibling_names(self, name: str) -> list[str]:
        return [siblings.name_for(template, name) for _, template in self._templates]

    def signal_names(self, name: str) -> list[str]:
        """The marker and the checksum file, which belong to the file and move with it."""
        return [siblings.name_for(t, name) for t in (self._options.marker, self._options.checksum) if t]

    def applies_to(self, entry: Entry) -> bool:
        return bool(self._templates and entry.stat and entry.verdict and entry.verdict.event)

    def note_siblings(self, entry: Entry, observations: Mapping[str, Observation], now: float) -> None:
        assert entry.evidence
        known = entry.evidence.siblings
        for name in self.sibling_names(entry.name):
            stat = observations[join(entry.folder.path, name)].stat
            if stat is None:
                known.pop(name, None)
            elif name not in known or known[name][0] != stat:
                known[name] = (stat, now)

    def siblings_stand(self, entry: Entry, observations: Mapping[str, Observation]) -> bool:
        """Whether they are still as they were when they released the file."""
        noted = entry.evidence.siblings if entry.evidence else {}
        now = ((observations[join(entry.folder.path, name)], stat) for name, (stat, _) in noted.items())
        return all(seen.stat == stat and (self._options.allow_open or not seen.open_for_writing) for seen, stat in now)

    def hold(self, entry: Entry, observations: Mapping[str, Observation], now: float) -> str | None:
        """Why the file must wait, short of what only reading it can show."""
        options, seen = self._options, observations[entry.path]
        if entry.stat is None or entry.verdict is None:
            return None
        if seen.outside and not options.outside_links and (entry.verdict.event or self.must_read(entry)):
            return OUTSIDE
        listens_for_content = options.events != ("delete",)
        if seen.open_for_writing and not options.allow_open and entry.verdict.must_settle and listens_for_content:
            return OPEN
        if not self.applies_to(entry):
            return None
        assert entry.evidence
        for role, template in self._templates:
            name = siblings.name_for(template, entry.name)
            sibling, label = observations[join(entry.folder.path, name)], f"the {role} {show(name)}"
            if name == entry.name:
                continue
            if sibling.stat is None:
                return f"waiting for {label}"
            if sibling.outside and not options.outside_links:
                return f"{label} is {OUTSIDE}"
            if role == "marker" and _is_spent(sibling, entry, self._since):
                return f"{label} is that of an earlier version; waiting for a new one"
            if sibling.open_for_writing and not options.allow_open:
                return f"{label} is {OPEN}"
            if now < entry.evidence.siblings[name][1] + entry.settle:
                return label + SIBLING_SETTLES
        signals = self.signal_names(entry.name)
        entry.evidence.signals = " ".join(version_of(observations[join(entry.folder.path, name)]) for name in signals)
        return None

    def must_read(self, entry: Entry) -> bool:
        return bool(entry.evidence and entry.stat and (self._unread_checksum(entry) or self._algorithms(entry)))

    async def read(self, entry: Entry, disk: Disk) -> None:
        """Read the checksum file and hash the file, as far as that has not been done for these versions."""
        evidence, stat, share = entry.evidence, entry.stat, entry.folder.share
        assert evidence and stat
        try:
            if unread := self._unread_checksum(entry):
                name, version = unread
                path = join(entry.folder.path, name)
                data, problem = await disk.call(content.read, path, version, checksums.LIMIT, share=share)
                if data is None:
                    evidence.problem = problem and f"cannot read the checksum file {show(name)}: {problem}"
                    return
                evidence.checksum_read = version
                try:
                    evidence.checksum = checksums.expected(data, entry.name)
                except ValueError as error:
                    evidence.checksum = f"cannot use the checksum file {show(name)}: {error}"
            for algorithm in self._algorithms(entry) if entry.evidence is evidence else ():
                data, problem = await disk.call(content.digest, entry.path, stat, algorithm, share=share)
                if data is None:
                    evidence.problem = problem and f"cannot read it: {problem}"
                    return
                evidence.hashes[algorithm] = data
        except Stalled:
            evidence.problem = f"cannot read it: {HUNG}"

    def mismatch(self, entry: Entry) -> str | None:
        """Why the file must wait, once it has been read."""
        if not (self._options.checksum and self.applies_to(entry)):
            return None
        assert entry.evidence and entry.evidence.checksum
        if isinstance(entry.evidence.checksum, str):
            return entry.evidence.checksum
        algorithm, digest = entry.evidence.checksum
        if entry.evidence.hashes[algorithm] != digest:
            return f"does not match the checksum file {show(siblings.name_for(self._options.checksum, entry.name))}"
        return None

    def _unread_checksum(self, entry: Entry) -> tuple[str, Stat] | None:
        if not (self._options.checksum and entry.evidence and self.applies_to(entry)):
            return None
        name = siblings.name_for(self._options.checksum, entry.name)
        seen = entry.evidence.siblings.get(name)
        return (name, seen[0]) if seen and seen[0] != entry.evidence.checksum_read else None

    def _algorithms(self, entry: Entry) -> set[str]:
        assert entry.evidence and entry.stat
        by_content = self._options.compare == "content" and entry.stat.size >= self._options.min_size
        wanted = {"sha256"} if by_content else set()
        if isinstance(entry.evidence.checksum, tuple):
            wanted.add(entry.evidence.checksum[0])
        return wanted - entry.evidence.hashes.keys()
