"""Retrying, replaying and cancelling runs, and forgetting snapshots."""

import os
import stat
import time

import anyio

from filecue.detect.context import view
from filecue.model.errors import ConfigError, FilecueError, PathMissingError
from filecue.model.runs import UNFINISHED, Cursor, Run, RunFile, new_run_id
from filecue.model.text import show, suggestion
from filecue.ops.operations import Desk
from filecue.runs import queue
from filecue.runs.recovery import recover
from filecue.runs.rules import progress
from filecue.sources.monitor import spec_for
from filecue.store import history, location, runs, shares, snapshots
from filecue.store.database import Db
from filecue.store.history import Moving
from filecue_backends.blocking.disk import Disk
from filecue_backends.local.moves import Move
from filecue_backends.local.stats import Stat, status_of
from filecue_backends.paths import split

_AGENT_ANSWERS_WITHIN = 10.0


async def retry(desk: Desk, run: Run) -> None:
    """Queue a run again, under its id, at the step that failed."""
    if run.status not in ("failed", "cancelled"):
        raise FilecueError(f"run {run.id} is {run.status}; only a failed or cancelled run can be retried")
    moved = await desk.db.read(history.moves, run.seq)
    if run.cursor.phase != "moves":  # Bringing them back has failed before, so the moves already point that way.
        back = [_way_back(move.target, move.source) for move, _ in moved]
    else:  # If only archiving failed, what did reach the archive stays there.
        back = [_way_back(move.source, to) for move, to in moved if to and run.cursor.failed_step]
    cursor = progress.rewind(run.cursor)
    cursor.phase = "restore" if any(back) else "steps"

    def write(db: Db) -> None:
        if (current := runs.get(db, run.seq)) and current.finished:
            history.set_moves(db, run.seq, filter(None, back))
            queue.requeue(db, current, cursor)

    await desk.db.write(write)


def taken_over_by(db: Db, run: Run) -> Run | None:
    """A later run of the same file. Unless that file was quarantined, a retry would only do the later one's work."""
    files = runs.files(db, run.seq)
    if len(files) != 1 or not run.source or history.moves(db, run.seq):
        return None
    later = history.find(db, history.Filter(run.source, path=files[0].path), -1, after=run.seq)
    return next((other for other in later if other.status not in ("cancelled", "vanished")), None)


def _way_back(home: str, away: str) -> Moving | None:
    """None if someone has already put it back, or has deleted it."""
    try:
        version = Stat.of(status_of(os.stat(away)))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise FilecueError(f"cannot bring back {show(away)}: {error.strerror}") from None
    if os.path.lexists(home):
        raise FilecueError(f"cannot bring back {show(away)}: another file is at {show(home)}")
    return Moving(Move(away, home, version, new_run_id()), None)


async def replay(desk: Desk, path: str, only: str | None) -> list[Run]:
    """Queue a new run for a file, in each monitor that selects it. An archived file is brought back for that."""
    path, back = await _find(desk, path)
    queued = []
    for name, table in desk.config.monitors.items():
        if only not in (None, name) or not table.actions():
            continue
        seen = await view(desk.engine, Disk(desk.engine.traffic), spec_for(desk.config, name))
        way = desk.config.route_for(name, split(path)[1])
        if way and seen.selection.matches(path):
            if (
                not table.options.user
                and os.stat(back[0].move.source if back else path).st_size < seen.options.min_size
            ):
                raise FilecueError(f"{show(path)} is below the min_size of {name}")
            queued.append(await desk.db.write(_replay, name, queue.Arrival(RunFile(path, "create", None), *way), back))
            if back:  # Once it is back, the other monitors see it by themselves.
                break
    if not queued:
        raise ConfigError(f"no monitor has a job for {show(path)}; `filecue explain` says why")
    return queued


async def _find(desk: Desk, path: str) -> tuple[str, list[Moving]]:
    """Where the file belongs, and the moves that would bring it and its markers back there."""
    seq, home = await desk.db.read(history.moved_to, path) or (None, path)
    if seq is None and not _is_missing(path):
        return path, []
    earlier = await desk.db.read(history.latest, history.Filter(path=home), 10)
    for candidate in [seq] if seq else [run.seq for run in reversed(earlier)]:
        moved = {move.source: to for move, to in await desk.db.read(history.moves, candidate) if to}
        if home in moved and (way := _way_back(home, moved[home])):
            its_files = {file.path for file in await desk.db.read(runs.files, candidate)}
            markers = moved.keys() - its_files if len(its_files) == 1 else ()
            return home, [way, *filter(None, (_way_back(marker, moved[marker]) for marker in markers))]
    raise PathMissingError(f"there is no file {show(path)}")


def _is_missing(path: str) -> bool:
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError as error:
        return not isinstance(error, PermissionError)


def _replay(db: Db, source: str, arrival: queue.Arrival, back: list[Moving]) -> Run:
    if back:  # It takes no place in the line, or a new file of that name would be merged into it.
        cursor = Cursor(phase="restore")
        new = Run(
            source=source, chain=arrival.chain, route=arrival.route, cause="replay", created=time.time(), cursor=cursor
        )
        new.seq = runs.insert(db, new)
        runs.add_file(db, new.seq, source, arrival.file, None)
        history.set_moves(db, new.seq, back)
        return new
    if not runs.queued_for(db, source, arrival.file.path):
        queue.enqueue(db, source, [arrival], None, time.time(), "replay")
    queued = runs.queued_for(db, source, arrival.file.path)
    run = runs.get(db, queued[0]) if queued else None
    assert run
    return run


async def reset(desk: Desk, name: str) -> None:
    is_ours = name in desk.config.sources
    if not await desk.db.write(snapshots.ask_reset, "agent" if is_ours else "wait", name) and not is_ours:
        known = [*desk.config.sources, *await desk.db.read(snapshots.names, "wait")]
        raise ConfigError(f'there is no monitor or snapshot "{show(name)}"' + suggestion(name, known))
    if is_ours:
        roots = desk.config.inboxes[name].roots if name in desk.config.inboxes else ()
        await desk.db.write(shares.forget, [*desk.config.own_folders(name), *map(desk.config.absolute, roots)])
    # A file that lands after this command has ended must not become part of the new baseline.
    with anyio.move_on_after(_AGENT_ANSWERS_WITHIN):
        while is_ours and desk.agent_is_up() and name in await desk.db.read(snapshots.to_reset):
            await anyio.sleep(0.05)


async def outcome(desk: Desk, run: Run) -> Run:
    """Wait until the run has ended."""
    while (current := await desk.db.read(runs.get, run.seq)) and not current.finished:
        await anyio.sleep(0.05)
    if current is None:
        raise FilecueError(f"run {run.id} has ended, and has already left the history")
    return current


async def cancel(desk: Desk, run: Run) -> Run:
    """A queued run ends now. A running one is ended by the agent, or here if a crash has left it behind."""
    if run.status not in UNFINISHED:
        raise FilecueError(f"run {run.id} has already ended: {run.status}")
    if run.status == "running":
        async with desk.engine.holding(location.agent_lock(desk.db.path), until=0) as no_agent:
            if no_agent:
                await recover(desk.engine)
    await desk.db.write(_cancel, run.seq)
    with anyio.move_on_after(_AGENT_ANSWERS_WITHIN):
        return await outcome(desk, run)
    return run


def _cancel(db: Db, seq: int) -> None:
    run = runs.get(db, seq)
    if run and run.status in UNFINISHED:
        runs.set_cancel(db, seq, True)
        if run.status == "queued" and run.cursor.phase == "steps":  # A move that has begun is finished first.
            queue.end(db, run, "cancelled", time.time())
