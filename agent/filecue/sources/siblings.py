"""Which siblings move with a run's files, and which files must stay because they are another's sibling."""

import itertools
import os
from collections.abc import Mapping
from typing import NamedTuple

from filecue.detect.settle import checksums
from filecue.detect.settle.inspector import Inspector
from filecue.detect.settle.readiness import Role
from filecue.model import siblings
from filecue.model.records import Release
from filecue.model.runs import Run
from filecue.model.text import show, spellings
from filecue.runs.rules.cursor import Postponed
from filecue.sources.neighbours import Neighbour, Neighbours, SharedFolders
from filecue.sources.snapshot import SnapshotWriter
from filecue.store import files, transfers
from filecue.store.database import Database, Db
from filecue.store.transfers import LeftBehind
from filecue_backends.filesystem import Observation, Version
from filecue_backends.paths import fit_name, join, second_name, split

_LOOKED_AT_TOGETHER = 32


class Going(NamedTuple):
    target: str
    version: Version
    leader: str | None = None


class _UsedSibling(NamedTuple):
    """One that has let a file through, and so is to go where that goes."""

    role: Role
    template: str
    path: str


class SiblingPlanner:
    """The plan for one run, made while it has its folders' turn.

    A sibling goes with the last file that needs it, and after its own run if it has one. One that cannot go yet is
    *left behind* with its target on record, and whichever run ends last takes it there.
    """

    def __init__(
        self,
        db: Database,
        run: Run,
        snapshot: int,
        inspector: Inspector,
        neighbours: Neighbours,
        folders: SharedFolders,
    ) -> None:
        self._db, self._run, self._snapshot, self._inspector = db, run, snapshot, inspector
        self._neighbours, self._folders, self._gates = neighbours, folders, inspector.gates
        self._looked: dict[str, Observation] = {}
        self._releases: dict[str, Release] = {}
        self._waiting: dict[str, LeftBehind] = {}
        self._own: Mapping[str, Version] = {}
        self.going: dict[str, Going] = {}
        self.left: dict[str, LeftBehind] = {}
        self.stayed: list[str] = []  # The run's own files that others need.

    async def plan(self, own: Mapping[str, Version], targets: Mapping[str, str], arrived: Mapping[str, str]) -> None:
        """`targets` is empty if the monitor moves nothing. `arrived` has the files that an earlier try has moved."""
        self._own = own
        await self._learn_about(list(own))
        for path, version in own.items():
            target = arrived.get(path) or await self._target_of(path, targets.get(path))
            if target and path not in arrived:
                target = await self._free_target(path, target)
                self.going[path] = Going(target, version)
            await self._plan_siblings(path, target)

    async def _learn_about(self, paths: list[str]) -> None:
        related = {one for path in paths for one in (path, *self._gates.sibling_paths(path))}
        self._looked |= await self._look(related)
        self._releases |= await self._db.read(files.releases, self._snapshot, paths)
        waiting = await self._db.read(transfers.left_behind, related)
        self._waiting |= {path: one for path, one in waiting.items() if one.version == self._version_of(path)}

    def _version_of(self, path: str) -> str:
        return siblings.version_of(self._looked[path])

    async def _target_of(self, path: str, configured: str | None) -> str | None:
        """Where one of the run's own files goes. It may itself be a sibling."""
        waiting = self._waiting.get(path)
        if not (configured or waiting) or not self._neighbours.may_be_needed(path):
            return configured
        if await self._is_needed(path) or (not waiting and self._awaits_its_file(path)):
            self.stayed.append(path)
            return None
        if waiting and (configured is None or split(configured)[0] == split(waiting.target)[0]):
            is_another_runs_too = await self._has_a_run_to_come(path)
            return None if is_another_runs_too or (self._run.cursor.failed_step and not configured) else waiting.target
        return configured

    def _awaits_its_file(self, path: str) -> bool:
        """Whether the monitor has matched a file that is only there for another, or is a standing condition."""
        name, required = split(path)[1], self._inspector.options.requires
        if name in required:
            return True
        per_file = [template for template in required if not siblings.is_fixed(template)]
        is_only_a_sibling = bool(per_file) and all(siblings.name_for(template, name) == name for template in per_file)
        comes_with_its_file = any(path in self._gates.sibling_paths(other) for other in self._own)
        return is_only_a_sibling and not comes_with_its_file

    def _siblings_of(self, path: str) -> list[_UsedSibling]:
        """Only those that let this very version through: newer ones are for the next, which would wait for ever."""
        release, found = self._releases.get(path), []
        for role, template, sibling in self._gates.siblings_of(path):
            if self._looked[sibling].stat is None or (role == "required file" and siblings.is_fixed(template)):
                continue
            # State format 2 kept no versions of required files, nor the version of the file.
            is_unrecorded = role == "required file" and (release is None or release.file is None)
            if sibling in self._waiting or is_unrecorded or (release and self._version_of(sibling) in release.siblings):
                found.append(_UsedSibling(role, template, sibling))
        return found

    async def _free_target(self, path: str, target: str) -> str:
        """If any of their names is taken, a file and its siblings all take the run's id, so that they still pair."""
        folder, name = split(target)
        named = [one for one in self._siblings_of(path) if not siblings.is_fixed(one.template)]
        if not named or name != split(path)[1]:
            return target
        for one in named:  # A file that shares this sibling has gone ahead, and has chosen the name for it.
            its_folder, chosen = split(self._waiting[one.path].target) if one.path in self._waiting else ("", "")
            if its_folder == folder and (stem := siblings.start_of_owner(one.template, chosen)):
                paired = join(folder, stem + os.path.splitext(name)[1])
                is_shared = siblings.may_be_shared(one.template)
                if is_shared and (await self._inspector.fs.look_up([paired]))[0].kind == "absent":
                    return paired
        found = await self._inspector.fs.look_up([target, *(join(folder, split(one.path)[1]) for one in named)])
        is_free = all(seen.kind in ("absent", "unknown") for seen in found)
        return target if is_free else join(folder, second_name(name, self._run.id))

    async def _plan_siblings(self, path: str, target: str | None) -> None:
        """With no `target` the file stays, and only takes along what other files have left behind."""
        for role, template, sibling in self._siblings_of(path):
            waiting, stat = self._waiting.get(sibling), self._looked[sibling].stat
            goes_to = _beside(target, template, split(path)[1]) if target else waiting and waiting.target
            if not (goes_to and stat) or sibling in self.going or sibling in self.left or sibling in self._own:
                continue
            is_shared = siblings.may_be_shared(template)
            if (
                (is_shared and await self._is_needed(sibling))
                or await self._has_a_run_to_come(sibling)
                or (is_shared and role == "checksum file" and await self._names_files_to_come(sibling))
            ):
                self.left[sibling] = LeftBehind(self._version_of(sibling), goes_to)
                continue
            self.going[sibling] = Going(goes_to, Version(stat), leader=path)
            if any(one.name == self._run.source for one in self._neighbours.matching(sibling)):
                await self._learn_about([sibling])  # It has stayed for this file's sake, and its own markers with it.
                await self._plan_siblings(sibling, goes_to)

    async def _is_needed(self, sibling: str) -> bool:
        """Whether a file that has yet to have its run has this sibling. The folder says, since no list is complete."""
        folder = split(sibling)[0]
        owners = self._neighbours.needing(sibling, await self._folders.names_in(folder, self._inspector))
        while some := [(one, join(folder, name)) for one, name in itertools.islice(owners, _LOOKED_AT_TOGETHER)]:
            looked = await self._look({path for _, path in some})
            if await self._db.read(self._any_still_wanted, some, looked, self._version_of(sibling)):
                return True
        return False

    async def _has_a_run_to_come(self, sibling: str) -> bool:
        matching = [(one, sibling) for one in self._neighbours.matching(sibling)]
        return bool(matching) and await self._db.read(self._any_still_wanted, matching, self._looked)

    def _any_still_wanted(
        self, db: Db, wanted: list[tuple[Neighbour, str]], looked: Mapping[str, Observation], sibling: str | None = None
    ) -> bool:
        return any(one.still_wants(db, path, looked[path], self._run.seq, sibling) for one, path in wanted)

    async def _names_files_to_come(self, listing: str) -> bool:
        """Whether a checksum list names a file that it has not let through yet."""
        seen, folder = self._looked[listing], split(listing)[0]
        assert seen.stat
        data, _ = await self._inspector.fs.read(
            listing, seen.stat, checksums.LIMIT, self._inspector.place(folder).share
        )
        if data is None:
            return True
        named = [join(folder, name) for name in checksums.names(data)]
        version = siblings.version_of(seen)

        def has_come(db: Db, monitor: str, path: str) -> bool:
            snapshot = SnapshotWriter.of(db, monitor)
            releases = (snapshot and snapshot.release(join(folder, name)) for name in spellings(split(path)[1]))
            used = (one for release in releases if release for one in release.siblings)
            return any(one == version or siblings.has_grown(one, seen) for one in used)

        awaited = [
            (one.name, path)
            for path in named
            for one in self._neighbours.matching(path)
            if listing in one.gates.sibling_paths(path)
        ]
        return not await self._db.read(lambda db: all(has_come(db, *one) for one in awaited))

    async def _look(self, paths: set[str]) -> dict[str, Observation]:
        looked = await self._inspector.look(paths)
        for path in paths:
            if looked[path].kind == "unknown":
                raise Postponed(f"{show(path)}: could not look: {looked[path].reason}")
        return {path: looked[path] for path in paths}


def _beside(target: str, template: str, name: str) -> str:
    """The place of a sibling whose file, which had `name`, goes to `target`."""
    folder, new_name = split(target)
    # In a second name, the run's id belongs to the stem, also if the file has no extension.
    stem = new_name.removesuffix(os.path.splitext(name)[1])
    return join(folder, fit_name(*os.path.splitext(siblings.name_for(template, new_name, stem))))
