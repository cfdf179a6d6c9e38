"""Why a file did or did not fire. It looks at the file now, by the monitor's own rules, so it needs no agent."""

import json
import math
import os
import time
from typing import Any, NamedTuple

from filecue.detect.context import View, view
from filecue.detect.settle import gates
from filecue.detect.settle.diff import diff
from filecue.detect.settle.entries import Entry
from filecue.detect.tree import Folder, Tree, look_at
from filecue.detect.waiting.misses import Misses
from filecue.model import text
from filecue.model.errors import FilecueError
from filecue.model.records import Mark, Row, as_json, path_json
from filecue.ops import views as records
from filecue.ops.operations import Desk
from filecue.sources.monitor import spec_for
from filecue.store import controls, files, history, snapshots
from filecue.store.database import Db
from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import look
from filecue_backends.local.look import Observation
from filecue_backends.paths import split, within

_RUNS = 10
_PATIENCE = 3.0


class Finding(NamedTuple):
    state: str
    reason: str


_OWN = Finding("ignored", "it is the monitor's own: in its archive, quarantine or triggers, or its state or log")


class _Stored(NamedTuple):
    has_snapshot: bool = False
    folder: snapshots.FolderRow | None = None
    row: Row | None = None
    spent: str = ""
    since: int = 0


async def explain(desk: Desk, path: str) -> dict[str, Any]:
    came_from = await desk.db.read(history.moved_to, path) if _is_in_own_folder(desk, path) else None
    found = []
    for name in desk.config.monitors:
        try:
            finding = await _Inquiry(desk, name).about(path)
        except FilecueError as error:
            finding = Finding("failed", f"the monitor cannot run: {error}")
        found.append({"monitor": name, "state": finding.state, "reason": finding.reason})
    wanted = history.Filter(path=came_from[1] if came_from else path)
    runs = await desk.db.read(lambda db: [records.describe(db, run) for run in history.latest(db, wanted, _RUNS)])
    return {**path_json(path), "agent_running": desk.agent_is_up(), "monitors": as_json(found), "runs": runs}


def _is_in_own_folder(desk: Desk, path: str) -> bool:
    return any(within(path, folder) for name in desk.config.sources for folder in desk.config.own_folders(name))


class _Inquiry:
    def __init__(self, desk: Desk, name: str) -> None:
        self._desk, self._name = desk, name
        self._spec = spec_for(desk.config, name)
        self._disk = Disk(desk.engine.traffic)
        self._disk.patience = _PATIENCE

    async def about(self, given: str) -> Finding:
        if any(within(given, folder) for folder in self._spec.own_folders):
            return _OWN
        path = await self._as_the_monitor_spells_it(given)
        patterns = ", ".join(text.show(str(pattern)) for pattern in self._spec.criteria().patterns)
        if path is None:
            return Finding("no match", f"it does not match {patterns}")
        seen = await view(self._desk.engine, self._disk, self._spec)
        real = await self._real(path)
        if any(within(real, folder) for folder in seen.denied):
            return Finding("denied", "it is in a denied folder, which is never read")
        if seen.excluded.excludes(real):
            return _OWN
        folder = Tree(seen.selection).reach(split(path)[0])
        if folder is None or not folder.scope.wants(split(path)[1]):
            miss = Misses(seen.selection.criteria).why(path)
            return Finding(
                "ignored" if miss and "ignored" in miss else "no match", f"it {miss or f'does not match {patterns}'}"
            )
        stored = await self._desk.db.read(self._stored, path)
        if stored.folder:
            folder.mount, folder.remote = stored.folder.mount, stored.folder.remote
        return await self._judge(seen, folder, path, stored)

    async def _real(self, path: str) -> str:
        try:
            if not self._disk.is_stuck(split(path)[0]):
                return (await self._disk.call(look.resolve, path, split(path)[0]))[0]
        except Stalled:
            pass
        return path

    async def _as_the_monitor_spells_it(self, path: str) -> str | None:
        """The path below a pattern's fixed folder, also if one of the two goes through a link. None if it is not."""
        fixed = [p.fixed if p.segments else split(p.fixed)[0] for p in self._spec.criteria().patterns]
        if any(within(path, folder) for folder in fixed):
            return path
        real = os.path.join(await self._real(split(path)[0]), split(path)[1])
        for folder in fixed:
            if within(real, real_folder := await self._real(folder)):
                return os.path.normpath(os.path.join(folder, os.path.relpath(real, real_folder)))
        return None

    def _stored(self, db: Db, path: str) -> _Stored:
        snapshot = snapshots.find(db, "agent", self._name)
        if snapshot is None or snapshot.reset:
            return _Stored()
        folder = next(iter(snapshots.folders(db, snapshot.id, only=split(path)[0])), None)
        spent = files.markers(db, snapshot.id, [path]).get(path, "")
        return _Stored(True, folder, files.rows(db, snapshot.id, [path]).get(path), spent, snapshot.since)

    async def _judge(self, shown: View, folder: Folder, path: str, stored: _Stored) -> Finding:
        options, name, checks = shown.options, split(path)[1], gates.Gates(shown.options, stored.since)
        wanted = [(folder, one) for one in (name, *checks.sibling_names(name))]
        observations = await look_at(self._disk, shown.excluded, wanted, probe=True)
        seen, row = observations[path], stored.row
        if seen.kind == "unknown":
            return Finding("unavailable", f"could not look: {seen.reason}")
        if seen.stat is None and row is None:
            return Finding("absent", "it matches, but is not there" if seen.kind == "absent" else "it is a folder")
        if seen.stat and seen.stat.size < options.min_size:
            sizes = f"{text.size(seen.stat.size)}, and min_size is {text.size(options.min_size)}"
            return Finding("too small", f"it has {sizes}")
        if not stored.has_snapshot and not options.existing:
            return Finding(
                "baseline", "the monitor has not run yet, and will not report what is there when it first does"
            )
        verdict = diff(row, seen.stat, seen.birth, options)
        if verdict is None or (verdict.event is None and not verdict.must_settle):
            return await self._unchanged(row, name)
        if verdict.event is None:
            return Finding(
                "not listened for", f"it has changed, but the monitor hears only {', '.join(options.events)}"
            )
        entry = Entry(path, folder, 0)
        entry.row, entry.stat, entry.verdict, entry.evidence = row, seen.stat, verdict, gates.Evidence()
        entry.evidence.spent = stored.spent
        checks.note_siblings(entry, observations, 0)
        if hold := checks.hold(entry, observations, math.inf) or await self._checksum(checks, entry):
            state = "open" if hold == gates.OPEN else "link" if hold == gates.OUTSIDE else "gate"
            return Finding(
                state, f"{verdict.event}, held: {hold}" + (f" (seen by {seen.writer_check})" * (state == "open"))
            )
        return self._settling(verdict.event, seen, options.settle_for(seen.writers_visible))

    async def _checksum(self, checks: gates.Gates, entry: Entry) -> str | None:
        if not (self._spec.options.checksum and entry.evidence and entry.stat):
            return None
        stored = (await self._desk.db.read(controls.reports)).get(self._name)
        for held in json.loads(stored[1])["held"] if stored and self._desk.agent_is_up() else ():
            if held["path"] == entry.path and "checksum file" in held["reason"]:  # Spares hashing a big file again.
                return str(held["reason"])
        await checks.read(entry, self._disk)
        return entry.evidence.problem or (None if checks.must_read(entry) else checks.mismatch(entry))

    async def _unchanged(self, row: Row | None, name: str) -> Finding:
        if row and row.mark is Mark.BASELINE:
            return Finding("baseline", "it was there on the first run; `existing = true` or `filecue replay` runs it")
        if self._desk.config.route_for(self._name, name) is None:
            return Finding("no route", "no route matches its name, so nothing ran")
        is_paused = self._name in await self._desk.db.read(controls.paused)
        return Finding("seen", "this version has been taken note of" + "; the monitor is paused" * is_paused)

    def _settling(self, event: str, seen: Observation, settle: float) -> Finding:
        reason = f"{event}, to be run once it has stayed the same for {text.duration(settle)}"
        if seen.stat:
            age = max(time.time() - seen.stat.ctime / 1e9, 0)
            reason += f"; it last changed {text.duration(age)} ago; writers are checked by {seen.writer_check}"
        if not self._desk.agent_is_up():
            return Finding("pending", f"{reason}; no agent is running")
        return Finding("settling", reason)
