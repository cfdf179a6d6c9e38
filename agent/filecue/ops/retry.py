"""Going on with a run that has failed or was cancelled."""

import contextlib
import time

import msgspec

from filecue.config.config import Config
from filecue.config.schema import END
from filecue.detect.context import inspector_for
from filecue.detect.settle.inspector import Comparison, Inspector
from filecue.detect.spec import spec_for
from filecue.model.errors import ConfigError, LoginError, RefusedError
from filecue.model.options import MonitorOptions
from filecue.model.runs import Cursor, FoundFile, Run, RunFile, Transfer, is_a_set
from filecue.model.text import show
from filecue.ops import replay, ways_back
from filecue.ops.inquiry import Inquiry
from filecue.runs import duplicates, found, lifecycle, queue
from filecue.runs.rules.cursor import rewind
from filecue.runtime.engine import Engine
from filecue.sources.snapshot import later_holder
from filecue.store import history, run_files, runs, transfers
from filecue.store.audit import Actor
from filecue.store.database import Db


class TakenOverError(RefusedError):
    """A retry would only do the work of a later run, or find nothing to do."""

    def __init__(self, run: Run, later: Run) -> None:
        super().__init__(f"run {run.id} is left as it is: run {later.id} has had its file since")
        self.later = later


def _later_run(db: Db, run: Run, files: list[RunFile]) -> Run | None:
    if not run.source or (len(files) != 1 and not is_a_set(files)):
        return None
    later = history.find(db, history.Filter(run.source, path=files[0].path), -1, after=run.seq)
    return next((other for other in later if other.status not in ("cancelled", "vanished")), None)


class Retry:
    """It looks at the files first and writes afterwards. So it writes only if the run is still as it was read."""

    def __init__(self, engine: Engine, config: Config, actor: Actor) -> None:
        self._engine, self._config, self._db, self._actor = engine, config, engine.db, actor
        self._inquiries: dict[str, Inquiry | None] = {}

    async def of(self, run: Run, *, by_name: bool) -> list[Run]:
        """The run itself, queued at the step that failed; or new runs, if its files have been mended.

        One that was not asked for `by_name` gives way to any later run of its file, unless that file was quarantined.
        """
        if not lifecycle.may_be_retried(run):
            advice = "; `filecue replay` starts a new one for a file" if run.finished and run.source else ""
            raise RefusedError(f"run {run.id} is {run.status}; only a failed or cancelled run can be retried{advice}")
        if run.cause == "cancel":
            raise RefusedError(f"run {run.id} only records that a held file was cancelled; `filecue replay` starts one")
        cursor, all_files = rewind(run.cursor), await self._db.read(run_files.of_run, run.seq)
        later, made = await self._db.read(_later_run, run, all_files), await self._db.read(transfers.of_run, run.seq)
        was_moved = any(one.leader is None and (one.moved_to or run.cursor.phase != "moves") for one in made)
        if later and not (by_name or was_moved):
            raise TakenOverError(run, later)
        if cursor.step == END:  # Only a move has failed. What did arrive stays where it is.
            cursor.has_moved = True
            return [await self._db.write(_revive, self._actor, run, cursor, None, [], [])]
        if run.cause != "replay" and (double := await self._db.read(self._has_had_the_same, run, all_files)):
            raise TakenOverError(run, double)
        files = [file for file in all_files if run.source and file.stat]
        inspector = await self._inspector(run.source)
        back = await ways_back.plan(self._db, inspector, run, await _to_bring_back(inspector, files))
        away = {one.target: one for one in back if one.leader is None}
        in_place = await self._compare(run, inspector, [file for file in files if file.path not in away])
        is_gone = not cursor.has_finished_a_step and any(one.relation == "gone" for one in in_place.values())
        if later and not away and (was_moved or is_gone):
            raise TakenOverError(run, later)
        mended = [path for path, one in away.items() if not one.is_intact]
        mended += [path for path, one in in_place.items() if one.relation == "other"]
        # In a batch that still has files of its own, the mended ones leave it when it goes on.
        # A set with any is superseded then, and gathered anew.
        is_all_mended = bool(files) and len(mended) == len(all_files) and not is_a_set(files)
        if is_all_mended and not inspector.options.takes_changing_files:
            return await self._start_anew(run, cursor, files, back if away else [], in_place)
        cursor, kept, given_back = await self._wind_back_waits(run, cursor)
        cursor.phase = "restore" if back else "steps"
        return [await self._db.write(_revive, self._actor, run, cursor, back, kept, given_back)]

    def _has_had_the_same(self, db: Db, run: Run, files: list[RunFile]) -> Run | None:
        """The run that a resend has got since this one failed, if the monitor guards against duplicates."""
        if not (table := self._config.monitors.get(run.source)):
            return None
        found = (one for file in files for one in duplicates.originals(db, table, run.source, file, run.created))
        return next((one.run for one in found if one.run.seq > run.seq), None)

    async def _inquiry(self, source: str) -> Inquiry | None:
        """None for an inbox, and where this command cannot look as the monitor does. The agent will, in any case."""
        if source not in self._inquiries:
            self._inquiries[source] = None
            with contextlib.suppress(ConfigError, LoginError):
                if source in self._config.monitors:
                    self._inquiries[source] = await Inquiry.open(self._engine, spec_for(self._config, source))
        return self._inquiries[source]

    async def _inspector(self, source: str) -> Inspector:
        if inquiry := await self._inquiry(source):
            return inquiry.inspector
        table = self._config.monitors.get(source)
        options = msgspec.structs.replace(table.options, user=None) if table else MonitorOptions(path=())
        return await inspector_for(self._engine, options, self._config.base, ["/"])

    async def _compare(self, run: Run, inspector: Inspector, files: list[RunFile]) -> dict[str, Comparison]:
        """An inbox's run that never began has no version yet, and takes whichever is there."""
        known = {file.path: file.version for file in files if run.cursor.is_bound or run.origin is None}
        return await inspector.compare(known, patient=False)

    async def _wind_back_waits(self, run: Run, cursor: Cursor) -> tuple[Cursor, list[FoundFile], list[FoundFile]]:
        """The cursor, the found files that the run keeps, and those whose wait is to be repeated."""
        if (chain := self._config.job(run.source, run.route, run.chain)) is None:
            return cursor, [], []
        all_found = await self._db.read(found.load, run.seq, chain)
        changed = {
            one.found.step
            for one in await found.compare(self._engine, chain, self._config.base, all_found)
            if one.has_changed
        }
        cursor = rewind(cursor, to=next((step for step in cursor.passed if step in changed), None))
        kept = [one for one in all_found if one.step in cursor.passed]
        return cursor, kept, [one for one in all_found if one.step not in cursor.passed]

    async def _start_anew(
        self, run: Run, cursor: Cursor, files: list[RunFile], back: list[Transfer], in_place: dict[str, Comparison]
    ) -> list[Run]:
        place = show(back[0].source if back else files[0].path)
        advice = f"`filecue replay` {'on the sender ' if run.origin else ''}runs it from the first step"
        if cursor.has_finished_a_step:
            raise RefusedError(f"{place} has changed since run {run.id} finished a step on it; {advice}")
        if run.origin and run.origin.gated:
            raise RefusedError(f"{place} has changed, and has to pass the sender's gate; {advice}")

        def refuse_if_taken(db: Db) -> None:
            for path, now in in_place.items():
                later = later_holder(db, run, path, now.version, now.seen.birth) if now.version else None
                twin = run_files.queued_for(db, run.source, path)
                if other := later.run if later else runs.get(db, twin[0]) if twin else None:
                    raise RefusedError(f"{show(path)} has changed, and run {other.id} has this version; {advice} again")

        await self._db.read(refuse_if_taken)
        if inquiry := await self._inquiry(run.source):
            for path in in_place:
                await replay.admissible(self._engine, inquiry, path)
        unversioned = [file.at(None).replace(rounds=0) for file in files]
        table = self._config.monitors.get(run.source)
        params = tuple(table.options.params_of([files[0].path]).items()) if table and not table.batch else ()

        def write(db: Db) -> list[Run]:
            _require_unchanged(db, run)
            refuse_if_taken(db)
            if back and not transfers.of_run(db, run.seq):
                raise RefusedError(f"run {run.id} has been retried meanwhile")
            transfers.save(db, run.seq, [])
            self._actor.did(db, "retry", run.id, "its file has changed, so it starts anew")
            if not (back or run.origin):
                return [
                    replay.queue_in_place(db, run.source, queue.Arrival(file, run.chain, run.route, params=params))
                    for file in unversioned
                ]
            follower = run.follower("replay", time.time())
            follower.params |= dict(params)
            return [replay.queue_apart(db, follower, unversioned, back)]

        return await self._db.write(write)


async def _to_bring_back(inspector: Inspector, files: list[RunFile]) -> list[str]:
    """Not a member of a set that has been sent again, if its name or a manifest says that it is for this very set."""
    paths, options = [file.path for file in files], inspector.options
    if not (options.set and is_a_set(files)):
        return paths
    looked = await inspector.look(paths)
    resent = [path for path in paths if looked[path].stat and (options.set.manifest or options.params_of([path]))]
    return [path for path in paths if path not in resent or len(resent) == len(paths)]


def _require_unchanged(db: Db, run: Run) -> Run:
    current = runs.get(db, run.seq)
    if current is None or current.finished != run.finished:
        raise RefusedError(f"run {run.id} has been retried meanwhile")
    return current


def _revive(
    db: Db,
    actor: Actor,
    run: Run,
    cursor: Cursor,
    back: list[Transfer] | None,
    kept: list[FoundFile],
    given_back: list[FoundFile],
) -> Run:
    """With no `back`, the moves on record stay."""
    current = _require_unchanged(db, run)
    if back is not None:
        transfers.save(db, run.seq, back)
    if given_back:
        found.give_back(db, run.seq, given_back)
        run_files.save_found(db, run.seq, kept)
    if not run.source:  # Such a run has no files but those that it found.
        for one in given_back:
            run_files.remove(db, run.seq, one.file.path)
    queue.revive(db, current, cursor)
    actor.did(db, "retry", run.id)
    return current
