"""Starting a new run for a file, as if it had just landed."""

import time

from filecue.config.config import Config
from filecue.detect.spec import spec_for
from filecue.model.errors import ConfigError, PathMissingError, RefusedError
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import NO_VERSION, Mark
from filecue.model.runs import Cursor, Run, RunFile, Transfer
from filecue.model.text import show
from filecue.ops import ways_back
from filecue.ops.inquiry import Inquiry, folders_of, is_below
from filecue.runs import queue
from filecue.runtime.engine import Engine
from filecue.sources.snapshot import is_same
from filecue.store import history, run_files, runs, transfers
from filecue.store.database import Db
from filecue_backends.filesystem import Unreachable, Version
from filecue_backends.paths import split

_RUNS_SEARCHED = 10


async def replay(engine: Engine, config: Config, given: str, only: str | None) -> list[Run]:
    """Queue a run in each monitor that selects the file. One that has been put away is brought back for that."""
    path, mover = await _whereabouts(engine, given)
    names = [name for name, table in config.monitors.items() if only in (None, name) and table.actions()]
    queued, refusals = [], []
    for name in sorted(names, key=lambda name: mover is None or name != mover.source):
        spec, way = spec_for(config, name), config.route_for(name, split(path)[1])
        if not (way and is_below(path, folders_of(spec.criteria()))):  # Opening each of many monitors would be slow.
            continue
        if not (inquiry := await Inquiry.open(engine, spec)).view.selection.matches(path):
            continue
        if mover:  # Once it is back, the other monitors see it by themselves.
            return [await _bring_back(engine, inquiry, mover, path, *way)]
        try:
            queued.append(await _replay_in_place(engine, inquiry, path, *way))
        except RefusedError as error:
            refusals.append(error)
    if not queued:
        raise (
            refusals[0]
            if refusals
            else ConfigError(f"no monitor has a job for {show(path)}; `filecue explain` says why")
        )
    return queued


async def _replay_in_place(engine: Engine, inquiry: Inquiry, path: str, chain: str, route: str | None) -> Run:
    file = RunFile(path, "create", None).at(await admissible(engine, inquiry, path))
    latest = next(iter(await engine.db.read(run_files.holders, inquiry.name, path)), None)
    has_failed = latest and latest.run.status == "failed" and file.stat and latest.file.stat == file.stat
    if latest and has_failed and (siblings := await ways_back.plan(engine.db, inquiry.inspector, latest.run, [path])):
        run = Run(source=inquiry.name, chain=chain, route=route, cause="replay", created=time.time())
        return await engine.db.write(queue_outside_the_line, run, [file], siblings)
    return await engine.db.write(queue_in_place, inquiry.name, queue.Arrival(file, chain, route))


async def admissible(engine: Engine, inquiry: Inquiry, path: str) -> Version | None:
    """The file's version if that has been ready before, and None if the monitor has yet to see it settle.

    Raises `RefusedError` if it is held by anything that will not pass by itself.
    """
    stored, inspector = await inquiry.stored(path), inquiry.inspector
    seen = (await inspector.look([path]))[path]
    known = [one.file.version for one in await engine.db.read(run_files.holders, inquiry.name, path)]
    release = stored.past.release
    if inspector.options.is_vouched_for and (release is None or release.file == NO_VERSION):
        known = []  # Those runs are from before the gate was in force.
    known += [stored.row.version] if stored.row and stored.row.mark is Mark.LOOPING else []
    version = await inspector.version_of(path, seen) if seen.stat and not seen.outside and known else None
    if isinstance(version, Version) and any(is_same(one, version, seen.birth) for one in known):
        return version
    hold = (await inspector.judge(path, stored.row, stored.past, must_rest=False)).hold
    if hold and not _may_pass(hold):
        raise RefusedError(f"{show(path)} is held by {inquiry.name}: {hold.detail}")
    return None


def _may_pass(hold: Hold) -> bool:
    return hold.ends_by_itself or hold.kind in (HoldKind.UNAVAILABLE, HoldKind.RETURNING)


def queue_in_place(db: Db, source: str, arrival: queue.Arrival) -> Run:
    """A run that is queued for the path already will do."""
    twin = run_files.queued_for(db, source, arrival.file.path)
    if twin is None or (arrival.file.stat and twin[1].event != "delete"):
        queue.enqueue(db, source, [arrival], None, None, "replay")
        twin = run_files.queued_for(db, source, arrival.file.path)
    run = runs.get(db, twin[0]) if twin else None
    assert run
    return run


def queue_outside_the_line(db: Db, run: Run, files: list[RunFile], back: list[Transfer]) -> Run:
    """Its files take no place in the line, or a new file of such a name would be merged into it."""
    run.cursor = Cursor(phase="restore" if back else "steps")
    run.seq = runs.insert(db, run)
    for file in files:
        run_files.add(db, run, file, None)
    transfers.save(db, run.seq, back)
    return run


async def _bring_back(engine: Engine, inquiry: Inquiry, mover: Run, path: str, chain: str, route: str | None) -> Run:
    back = await ways_back.plan(engine.db, inquiry.inspector, mover, [path])
    if not back or back[0].leader:
        raise PathMissingError(f"there is no file {show(path)}")
    if mover.source != inquiry.name:  # It has passed another monitor's gates, and not this one's.
        back = [one._replace(is_intact=False) for one in back]
    if not back[0].is_intact and back[0].version.stat.size < inquiry.view.options.min_size:
        raise RefusedError(f"{show(back[0].source)} is below the min_size of {inquiry.name}")

    def write(db: Db) -> Run:
        run = Run(source=inquiry.name, chain=chain, route=route, cause="replay", created=time.time())
        return queue_outside_the_line(db, run, [RunFile(path, "create", None)], back)

    return await engine.db.write(write)


async def _whereabouts(engine: Engine, given: str) -> tuple[str, Run | None]:
    """Where the file belongs, and the run that has put it away if it is not there."""
    db, fs = engine.db, engine.files()

    async def may_be_there(path: str) -> bool:
        try:
            return (await fs.look_up([path]))[0].kind in ("file", "unknown")
        except Unreachable:
            return True

    if moved := await db.read(transfers.moved_to, given):
        if await may_be_there(given):
            return moved[1], await db.read(runs.get, moved[0])
    elif await may_be_there(given):
        return given, None
    else:
        for run in reversed(await db.read(history.latest, history.Filter(path=given), _RUNS_SEARCHED)):
            places = {one.source: one.moved_to for one in await db.read(transfers.of_run, run.seq)}
            if (place := places.get(given)) and await may_be_there(place):
                return given, run
    raise PathMissingError(f"there is no file {show(given)}")
