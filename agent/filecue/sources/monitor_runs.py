"""A monitor as its runs see it: the look before an attempt, and what follows from it for the snapshot."""

from collections.abc import Mapping

from filecue.config.config import Config
from filecue.detect.monitor import Monitor
from filecue.detect.settle.gates import Past
from filecue.model import siblings
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Mark
from filecue.model.runs import Run, RunFile
from filecue.runs import queue
from filecue.runs.lifecycle import is_plain_start
from filecue.runs.rules.versions import Finding, finding_of
from filecue.runs.source import Home
from filecue.sources.homes import WatchedHome
from filecue.sources.neighbours import SharedFolders
from filecue.sources.snapshot import SnapshotWriter, later_holder
from filecue.store import run_files, snapshots
from filecue.store.database import Db
from filecue_backends.filesystem import Confined, Observation, Version


class MonitorRuns:
    """A run gets a version from the monitor alone, which has seen it settle and pass its gates.

    The exceptions are those that the monitor cannot help: a file that never rests, and one that an edit of the patterns
    has left out. They are put to the same rule here.
    """

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._context, self._options = monitor, monitor.context, monitor.context.options
        self.inspector = monitor.inspector()

    def home(self, folders: SharedFolders, config: Config) -> Home:
        context, neighbours = self._context, folders.neighbours(config)
        return WatchedHome(
            context.db, context.snapshot, self.inspector, context.denied, self._confine, neighbours, folders
        )

    def _confine(self, path: str) -> Confined:
        base = self._context.selection.base_of(path)
        return Confined(path, base, () if self._options.outside_links else (base,))

    async def check(self, run: Run, files: list[RunFile]) -> dict[str, Finding]:
        versions = {file.path: file.version for file in files if file.event != "delete"}
        comparisons = await self.inspector.compare(versions, patient=not self._options.takes_changing_files)
        findings = {}
        for file in files:
            if comparison := comparisons.get(file.path):
                finding = finding_of(file, comparison, is_bound=run.cursor.is_bound)
                findings[file.path] = await self._of_another(run, finding) if finding.kind == "other" else finding
        return findings

    async def _of_another(self, run: Run, finding: Finding) -> Finding:
        """What may be done about another version than the run's."""
        file, is_bound, options = finding.checked, run.cursor.is_bound, self._options
        # A marker or checksum vouches for one version, which the monitor reports without waiting for a rest.
        may_never_rest = options.max_settle and not options.is_vouched_for
        is_file = finding.seen is not None and finding.seen.stat is not None
        if is_file and file.stat and (options.takes_changing_files if is_bound else may_never_rest):
            judged = await self._judged(file, must_rest=False)
            # What a finished step has not seen is the next run's, so it must not be archived with this one.
            is_the_next_runs = run.cursor.has_finished_a_step or options.is_vouched_for
            return judged.replace(version=None) if is_the_next_runs else judged
        if is_bound:
            return finding
        if not self._context.selection.matches(file.path):
            return await self._judged(file, must_rest=True)
        return finding.replace(hold=finding.hold or self._monitor.hold_of(file.path))

    async def _judged(self, file: RunFile, *, must_rest: bool) -> Finding:
        context, gates, past = self._context, self.inspector.gates, Past()
        if gates.templates:
            past = (await context.db.read(gates.pasts, context.snapshot, [file.path]))[file.path]
        seen, hold, version, delay, _ = await self.inspector.judge(file.path, None, past, must_rest=must_rest)
        return Finding("wait" if hold else "go", file, version, seen, hold, delay)

    def weigh(self, db: Db, run: Run, finding: Finding) -> Finding:
        path, version, birth = finding.checked.path, finding.version, finding.birth
        if version is None:
            return finding
        if finding.kind == "other":
            if not run.cursor.is_bound and (later := later_holder(db, run, path, version, birth)):
                return finding.replace(kind="taken", hold=taken_by(later.run))
            SnapshotWriter(db, self._context.snapshot).owe(run, path, version, birth)
        elif finding.kind == "go" and self._options.takes_changing_files and version != finding.checked.version:
            self._adopt(db, run, path, version)
        elif finding.kind == "go" and not is_plain_start(run):
            SnapshotWriter(db, self._context.snapshot).deliver(path, version, birth)
        return finding

    def record_edits(self, db: Db, run: Run, files: list[RunFile], looked: Mapping[str, Observation]) -> None:
        snapshot, gates = SnapshotWriter(db, self._context.snapshot), self.inspector.gates
        for file in files:
            if version := file.version:
                self._adopt(db, run, file.path, version)
                if gates.templates:  # The step may have written its siblings anew too.
                    present = (looked[path] for path in gates.sibling_paths(file.path) if looked[path].stat)
                    snapshot.add_to_release(file.path, version, map(siblings.version_of, present))

    def _adopt(self, db: Db, run: Run, path: str, version: Version) -> None:
        """The run has come by this version itself. The monitor may have been quicker, and have queued a run for it."""
        SnapshotWriter(db, self._context.snapshot).set(path, version, Mark.KNOWN)
        twin = run_files.queued_for(db, snapshots.name_of(db, self._context.snapshot), path)
        if twin and twin[0] != run.seq and (twin[1].stat is None or twin[1].stat.ctime <= version.stat.ctime):
            queue.withdraw(db, twin[0], path)


def taken_by(run: Run) -> Hold:
    return Hold(HoldKind.CONSUMER, f"the version that has come since belongs to run {run.id}")
