"""Starting a new run for a file, as if it had just landed."""

import time
from collections.abc import Collection
from typing import NamedTuple

from filecue.config.config import Config
from filecue.model.errors import PathMissingError, RefusedError
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import NO_VERSION, Mark
from filecue.model.runs import Cursor, Run, RunFile, Transfer
from filecue.model.text import show
from filecue.ops import ways_back
from filecue.ops.gathering import gather
from filecue.ops.inquiry import Inquiry
from filecue.ops.overruling import monitors_of, no_monitor_for
from filecue.runs import arrivals, queue
from filecue.runtime.engine import Engine
from filecue.sources.intake import why_out_of_turn
from filecue.sources.snapshot import is_same
from filecue.store import history, run_files, runs, transfers
from filecue.store.audit import Actor
from filecue.store.database import Db
from filecue_backends.filesystem import Unreachable, Version
from filecue_backends.paths import split

_RUNS_SEARCHED = 10


class _Plan(NamedTuple):
    arrival: queue.Arrival
    back: list[Transfer] | None  # None for a file that simply joins the queue.


async def replay(engine: Engine, config: Config, actor: Actor, given: str, only: str | None) -> list[Run]:
    """Queue a run in each monitor that selects the file. One that has been put away is brought back for that."""
    kinds = ("file", "unknown", *("folder" for table in config.monitors.values() if table.options.unit == "folder"))
    path, mover = await _whereabouts(engine, given, kinds)
    inquiries = [one async for one in monitors_of(engine, config, path, only)]
    queued, refusals = [], []
    for inquiry in sorted(inquiries, key=lambda one: mover is None or one.name != mover.source):
        if not (inquiry.view.options.set or config.route_for(inquiry.name, split(path)[1])):
            continue
        try:
            if inquiry.view.options.set:
                plan = await _replay_set(engine, config, inquiry, path, mover)
            elif mover:
                plan = await _bring_back(engine, config, inquiry, mover, path)
            else:
                plan = await _replay_in_place(engine, config, inquiry, path)
            queued.append(await engine.db.write(_carry_out, actor, inquiry.name, path, plan))
        except RefusedError as error:
            refusals.append(error)
        if mover:  # Once it is back, the other monitors see it by themselves.
            break
    if not queued:
        raise refusals[0] if refusals else no_monitor_for(path)
    return queued


def _arrival(config: Config, inquiry: Inquiry, files: list[RunFile]) -> queue.Arrival:
    if (arrival := arrivals.of(config, inquiry.name, files)) is None:
        raise no_monitor_for(files[0].path)
    return arrival.replace(locks="")


async def _replay_in_place(engine: Engine, config: Config, inquiry: Inquiry, path: str) -> _Plan:
    file = RunFile(path, "create", None).at(await admissible(engine, inquiry, path))
    holders = await engine.db.read(run_files.holders, inquiry.name, path)
    if file.version is None:
        await _refuse_if_out_of_turn(engine, config, inquiry, path)
    keys = (one.file.key for one in holders if file.version and is_same(one.file.version, file.version, None))
    arrival = _arrival(config, inquiry, [file.replace(key=next(keys, None))])
    latest = next(iter(holders), None)
    has_failed = latest and latest.run.status == "failed" and file.stat and latest.file.stat == file.stat
    if latest and has_failed and (siblings := await ways_back.plan(engine.db, inquiry.inspector, latest.run, [path])):
        return _Plan(arrival, siblings)
    return _Plan(arrival, None)


async def _refuse_if_out_of_turn(engine: Engine, config: Config, inquiry: Inquiry, path: str) -> None:
    is_new = config.monitors[inquiry.name].sequence and (await gather(inquiry, path)).present
    if is_new and (hold := await engine.db.read(why_out_of_turn, config, inquiry.name, [path])):
        raise RefusedError(f"{show(path)} is held by {inquiry.name}: {hold.detail}")


async def _replay_set(engine: Engine, config: Config, inquiry: Inquiry, path: str, mover: Run | None) -> _Plan:
    """The whole set that the file has last served. If a member has changed since, the monitor gathers it anew."""
    latest = next(iter(await engine.db.read(run_files.holders, inquiry.name, path)), None)
    earlier = mover if mover and mover.source == inquiry.name else latest and latest.run
    if earlier is None:
        raise RefusedError(f"{show(path)} has served no set of {inquiry.name} yet; see `filecue explain` and `release`")
    if earlier.finished is None:
        raise RefusedError(f"the set of {show(path)} has a run that has not ended: {earlier.id}")
    files = await engine.db.read(run_files.of_run, earlier.seq)
    back = await ways_back.plan(engine.db, inquiry.inspector, earlier, [file.path for file in files])
    away, members = {one.target for one in back}, []
    for file in files:
        version = None if file.path in away else await admissible(engine, inquiry, file.path)
        members.append(RunFile(file.path, "create", None, key=file.key).at(version))
    return _Plan(_arrival(config, inquiry, members), back)


async def admissible(engine: Engine, inquiry: Inquiry, path: str) -> Version | None:
    """The file's version if that has been ready before, and None if the monitor has yet to see it settle.

    Raises `RefusedError` if it is held by anything that will not pass by itself.
    """
    stored, inspector = await inquiry.stored(path), inquiry.inspector
    seen = (await inspector.look([path]))[path]
    known = [one.file.version for one in await engine.db.read(run_files.holders, inquiry.name, path)]
    release = stored.past.release
    if (
        inspector.options.is_vouched_for
        and inspector.gates.templates
        and (release is None or release.file == NO_VERSION)
    ):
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


def queue_apart(db: Db, run: Run, files: list[RunFile], back: list[Transfer]) -> Run:
    """It first brings `back` what is away."""
    run.cursor = Cursor(phase="restore" if back else "steps")
    queue.enqueue_apart(db, run, files)
    transfers.save(db, run.seq, back)
    return run


def _carry_out(db: Db, actor: Actor, source: str, path: str, plan: _Plan) -> Run:
    arrival, back = plan
    if back is None:
        run = queue_in_place(db, source, arrival)
    else:
        run = queue_apart(db, arrival.new_run(source, "replay", time.time()), arrival.files, back)
    actor.did(db, "replay", show(path), f"run {run.id}")
    return run


async def _bring_back(engine: Engine, config: Config, inquiry: Inquiry, mover: Run, path: str) -> _Plan:
    back = await ways_back.plan(engine.db, inquiry.inspector, mover, [path])
    if not back or back[0].leader:
        raise PathMissingError(f"there is no file {show(path)}")
    if mover.source != inquiry.name:  # It has passed another monitor's gates, and not this one's.
        back = [one._replace(is_intact=False) for one in back]
    if not back[0].is_intact and back[0].version.stat.size < inquiry.view.options.min_size:
        raise RefusedError(f"{show(back[0].source)} is below the min_size of {inquiry.name}")
    keys = (one.key for one in await engine.db.read(run_files.of_run, mover.seq) if one.path == path)
    file = RunFile(path, "create", None, key=next(keys, None) if back[0].is_intact else None)
    return _Plan(_arrival(config, inquiry, [file]), back)


async def _whereabouts(engine: Engine, given: str, kinds: Collection[str]) -> tuple[str, Run | None]:
    """Where the file belongs, and the run that has put it away if it is not there."""
    db, fs = engine.db, engine.files()

    async def may_be_there(path: str) -> bool:
        try:
            return (await fs.look_up([path]))[0].kind in kinds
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
