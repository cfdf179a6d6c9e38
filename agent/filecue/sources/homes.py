"""Moving files out of a source's folders and back, so that no monitor takes that for a change."""

import contextlib
import hashlib
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping

from filecue.detect.settle.gates import ANY_VERSION
from filecue.detect.settle.inspector import Comparison, Inspector
from filecue.model import siblings
from filecue.model.records import Mark, Release
from filecue.model.runs import Run, RunFile, Transfer, is_a_set
from filecue.model.text import show
from filecue.runs.rules.cursor import Postponed
from filecue.runs.source import Plan
from filecue.sources.neighbours import Neighbours, SharedFolders
from filecue.sources.siblings import Going, SiblingPlanner
from filecue.sources.snapshot import SnapshotWriter
from filecue.store import transfers
from filecue.store.database import Database, Db
from filecue.store.transfers import LeftBehind
from filecue_backends.filesystem import Confined, Observation, Unreachable, Version
from filecue_backends.paths import Excluded, join, second_name, split

log = logging.getLogger("filecue")


class BaseHome:
    """A `Home` that moves a run's own files, and records nothing."""

    def __init__(self, denied: Iterable[str], confine: Callable[[str], Confined]) -> None:
        self.denied, self._confine = Excluded(tuple(denied)), confine

    def confine(self, path: str) -> Confined:
        return self._confine(path)

    def may_have_siblings(self, files: list[RunFile]) -> bool:
        return False

    @contextlib.asynccontextmanager
    async def planning(
        self, run: Run, files: list[RunFile], folder: str | None, earlier: list[Transfer]
    ) -> AsyncIterator[Plan | None]:
        yield Plan(_transfers(run, files, self._plainly(files, folder, earlier)), lambda _: None) if folder else None

    def _plainly(self, files: list[RunFile], folder: str | None, earlier: list[Transfer]) -> dict[str, Going]:
        """Each file keeps its subfolders below its base."""
        arrived = {one.source for one in earlier if one.has_arrived}
        return {
            file.path: Going(os.path.join(folder, self._below_base(file.path)), version)
            for file in files
            if folder and (version := file.version) and file.path not in arrived
        }

    def _below_base(self, path: str) -> str:
        return path.removeprefix(self.confine(path).base).lstrip("/")

    def may_return(self, db: Db, paths: Iterable[str]) -> set[str]:
        return set(paths)

    def record_moved(self, db: Db, run: Run, done: list[Transfer], stayed: Mapping[str, Comparison]) -> None:
        pass

    def record_returning(self, db: Db, intended: list[Transfer], vacant: set[str]) -> None:
        pass

    def record_returned(self, db: Db, intended: list[Transfer], landed: Mapping[str, Observation]) -> None:
        pass


class WatchedHome(BaseHome):
    """A monitor's `Home`. A row is LEAVING or RETURNING from before the move until its result is committed.

    A sibling that other monitors match is marked in their snapshots too.
    """

    def __init__(
        self,
        db: Database,
        snapshot: int,
        inspector: Inspector,
        denied: Iterable[str],
        confine: Callable[[str], Confined],
        neighbours: Neighbours,
        folders: SharedFolders,
    ) -> None:
        super().__init__(denied, confine)
        self._db, self._snapshot, self._inspector = db, snapshot, inspector
        self._neighbours, self._folders = neighbours, folders

    def may_have_siblings(self, files: list[RunFile]) -> bool:
        return bool(self._folders_with_gates(files))

    def _folders_with_gates(self, files: list[RunFile]) -> set[str]:
        return {place for file in files if file.stat and self._neighbours.at(place := split(file.path)[0])}

    @contextlib.asynccontextmanager
    async def planning(
        self, run: Run, files: list[RunFile], folder: str | None, earlier: list[Transfer]
    ) -> AsyncIterator[Plan | None]:
        going = self._plainly(files, folder, earlier)
        if is_a_set(files) and going:
            if not earlier and (stays := await self._if_it_has_to_stay(run, files)):
                yield stays
                return
            going = await self._side_by_side(run, going, earlier)
        if not (shared := self._folders_with_gates(files)):
            yield self._plan(run, files, going, {}) if folder else None
            return
        async with self._folders.taking_turns(shared):
            planner = SiblingPlanner(self._db, run, self._snapshot, self._inspector, self._neighbours, self._folders)
            own = {file.path: version for file in files if (version := file.version)}
            arrived = {one.source: one.moved_to for one in earlier if one.has_arrived and one.moved_to}
            try:
                await planner.plan(own, {path: one.target for path, one in going.items()}, arrived)
            except Unreachable as error:
                raise Postponed(f"moving its files: {error}") from None
            for path in planner.stayed:
                log.info("run %s leaves %s where it is, for the files that require it", run.id, show(path))
            yield self._plan(run, files, planner.going, planner.left)

    async def _if_it_has_to_stay(self, run: Run, files: list[RunFile]) -> Plan | None:
        """A set moves whole or not at all. A member that was sent again during its last step cannot go with it."""
        compared = await self._inspector.compare({file.path: file.version for file in files}, patient=False)
        for path, found in compared.items():
            if found.hold and found.relation in ("same", "unsure"):
                raise Postponed.by_hold(path, found.hold)
        if not (newer := {path: found for path, found in compared.items() if found.relation == "other"}):
            return None
        log.warning("run %s leaves its set where it is, since %s has changed", run.id, show(next(iter(newer))))

        def record(db: Db) -> None:
            for path, found in newer.items():
                if found.version:
                    SnapshotWriter(db, self._snapshot).owe(run, path, found.version, found.seen.birth)

        return Plan([], record, list(newer))

    async def _side_by_side(self, run: Run, going: dict[str, Going], earlier: list[Transfer]) -> dict[str, Going]:
        """If any name of a set is taken, all take the run's id. After a `retry`, the rest follow the first."""
        if gone := next((one for one in earlier if one.has_arrived and one.moved_to and one.leader is None), None):
            folder, name = split(gone.moved_to or "")
            is_taken = name != split(gone.source)[1]
        else:
            targets = [one.target for one in going.values()]
            try:
                found = await self._inspector.fs.look_up(targets)
            except Unreachable as error:
                raise Postponed(f"moving its files: {error}") from None
            folder, is_taken = split(targets[0])[0], any(seen.kind not in ("absent", "unknown") for seen in found)
        names = {path: second_name(split(path)[1], run.id) if is_taken else split(path)[1] for path in going}
        return {path: one._replace(target=join(folder, names[path])) for path, one in going.items()}

    def _plan(self, run: Run, files: list[RunFile], going: dict[str, Going], left: dict[str, LeftBehind]) -> Plan:
        def record(db: Db) -> None:
            transfers.leave_behind(db, left)
            for path, one in going.items():
                for snapshot in self._snapshots_of(db, path, is_sibling=one.leader is not None):
                    snapshot.mark_leaving(path, one.version)

        return Plan(_transfers(run, files, going), record)

    def may_return(self, db: Db, paths: Iterable[str]) -> set[str]:
        """Once its name has been used again, the snapshot no longer knows the file."""
        own = SnapshotWriter(db, self._snapshot)
        return {
            path
            for path in paths
            if not self._is_watched(path) or ((row := own.row(path)) and row.mark is Mark.LEAVING)
        }

    def record_moved(self, db: Db, run: Run, done: list[Transfer], stayed: Mapping[str, Comparison]) -> None:
        own = SnapshotWriter(db, self._snapshot)
        transfers.forget_left_behind(
            db, [one.source for one in done if one.has_arrived and self._neighbours.at(split(one.source)[0])]
        )
        for one in done:
            for snapshot in self._snapshots_of(db, one.source, is_sibling=one.leader is not None):
                snapshot.end_leaving(one.source, has_left=one.moved_to is not None)
            if one.leader is not None:
                continue
            release = own.release(one.source) if one.has_arrived and self._inspector.gates.templates else None
            if release and (release.file is None or release.file.has_size_and_mtime_of(one.version.stat)):
                own.set_release(one.source, release.replace(has_left=True))
            # Had it come a moment later, it would have found the name free and been a create.
            found = stayed.get(one.source)
            if (
                found
                and found.relation != "same"
                and found.version
                and not self._inspector.options.takes_changing_files
            ):
                own.owe(run, one.source, found.version, found.seen.birth)

    def record_returning(self, db: Db, intended: list[Transfer], vacant: set[str]) -> None:
        for one in intended:
            for snapshot in self._snapshots_of(db, one.target, is_sibling=one.leader is not None):
                if one.target in vacant or snapshot.row(one.target) is None:
                    snapshot.set(one.target, one.version, Mark.RETURNING)
            if one.leader is not None and one.target in vacant and one.is_intact:
                SnapshotWriter(db, self._snapshot).set_release(one.target, Release((ANY_VERSION,)))

    def record_returned(self, db: Db, intended: list[Transfer], landed: Mapping[str, Observation]) -> None:
        own = SnapshotWriter(db, self._snapshot)
        used = {
            one.target: siblings.version_of(landed[one.target])
            for one in intended
            if one.is_intact and one.target in landed
        }
        for one in intended:
            stat = landed[one.target].stat if one.target in landed else None
            version = Version(stat, one.version.digest) if stat else None
            for snapshot in self._snapshots_of(db, one.target, is_sibling=one.leader is not None):
                if version:
                    snapshot.set(one.target, version, Mark.KNOWN if one.is_intact else Mark.OWED)
                else:
                    snapshot.end_returning(one.target)
            if one.leader is not None:
                own.set_release(one.target, Release((used[one.target],)) if one.target in used else None)
                if one.target in used and (release := own.release(one.leader)):  # Its file has never been away.
                    own.set_release(one.leader, release.replace(siblings=(*release.siblings, used[one.target])))
            elif version and self._inspector.gates.templates:
                its = (used[path] for path in self._inspector.gates.sibling_paths(one.target) if path in used)
                own.add_to_release(one.target, version if one.is_intact else None, its)

    def _is_watched(self, path: str) -> bool:
        """False for a sibling that no monitor matches."""
        return not self._neighbours.at(split(path)[0]) or bool(self._neighbours.matching(path))

    def _snapshots_of(self, db: Db, path: str, *, is_sibling: bool) -> Iterator[SnapshotWriter]:
        if is_sibling:
            yield from filter(None, (SnapshotWriter.of(db, one.name) for one in self._neighbours.matching(path)))
        else:
            yield SnapshotWriter(db, self._snapshot)


def _transfers(run: Run, files: list[RunFile], going: dict[str, Going]) -> list[Transfer]:
    """A move has the same tag in every plan of its run, so that a `retry` finds a file that was left on its way."""

    def tag(path: str) -> str:
        return run.id if path == files[0].path else f"{run.id}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"

    planned = (Transfer(path, one.target, one.version, tag(path), one.leader) for path, one in going.items())
    return sorted(planned, key=lambda one: one.leader is not None)
