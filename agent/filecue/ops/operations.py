"""All that an operator can ask or do, whether or not an agent is up. The command line only prints the results."""

import contextlib
import os
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple, Self

import anyio

from filecue.config.config import Config
from filecue.config.schema import ALL_CHAINS, check_size, read_params
from filecue.model.errors import ConfigError, FilecueError, RefusedError
from filecue.model.runs import Run
from filecue.model.text import show, suggestion
from filecue.ops import board, explain, overruling, replay, retry, status, steering, views, watches
from filecue.ops.views import AttemptOutput, RunView
from filecue.runs import queue
from filecue.runs.recovery import recover
from filecue.runtime.engine import Engine
from filecue.store import (
    audit,
    controls,
    definitions,
    history,
    lines,
    location,
    ownership,
    parts,
    run_files,
    runs,
    shares,
    snapshots,
)
from filecue.store.audit import NOBODY, Actor
from filecue.store.database import Db
from filecue.store.history import Filter
from filecue_backends.system import bell
from filecue_backends.system.executor import PosixExecutor
from filecue_backends.system.locks import Lock

_AGENT_ANSWERS_WITHIN = 10.0
_PAGE = 200
_ONLY_FOR_WATCHES = "a watch or wait has no runs; it takes only status, explain and reset"


class Retried(NamedTuple):
    queued: list[str]  # Ids.
    started_anew: dict[str, list[str]]  # For a run whose files were mended, the ids of the new runs.
    taken_over: dict[str, str]  # For a run that was left as it is, the id of the later run that has its file.
    refused: list[RefusedError]


class Skipping(NamedTuple):
    chains: list[str]
    left_alone: list[str]  # They mark no step critical.


class Operations:
    """Each method commits before it returns, and a running agent hears of that. A run is named by the start of its id.

    They raise `ConfigError` for a name that is not known, and `RefusedError` for what cannot be done to a run or file.
    Each change goes on the audit trail, as the actor's.
    """

    def __init__(self, engine: Engine, config: Config, state: str, actor: Actor = NOBODY) -> None:
        self._engine, self._db, self.config, self._state, self._actor = engine, engine.db, config, state, actor

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, config: Config, *, creates: bool, actor: Actor = NOBODY, for_waits: bool = False
    ) -> AsyncIterator[Self]:
        """It blocks while it finds the state. With `for_waits` that is the one which waits use."""
        state = location.find(config.settings.state) if for_waits else ownership.state_of(config, creates=creates)
        with contextlib.ExitStack() as stack:
            used = state
            if not creates and _is_absent(state):
                # Were root's `status` to make the state file, the service's own user could not open it.
                used = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "empty.db")
            async with Engine.open(config.settings, locate=lambda: used, on_commit=_ring) as engine:
                if handlers := await engine.db.read(definitions.handlers):
                    others = {name: table for name, table in handlers.items() if name not in config.sources}
                    config = config.with_monitors(config.monitors | others)
                yield cls(engine, config, state, actor)

    async def agent_is_up(self) -> bool:
        return await self._engine.threads.submit(Lock(location.agent_lock(self._db.path)).is_held)

    async def require_agent(self) -> None:
        """Only an agent has runs. A state that none has used is fine if there is a file that will start one."""
        if not await self._is_for_an_agent():
            raise RefusedError(f"no agent has used {show(self._state)}, and {_ONLY_FOR_WATCHES}")

    async def _is_for_an_agent(self) -> bool:
        return self.config.has_file or await self._db.read(_has_had_an_agent)

    # Looking

    async def status(self) -> status.AgentStatus:
        is_up, named = await self.agent_is_up(), await watches.find_all(self._engine)
        is_wanted = await self._is_for_an_agent()
        return await self._db.read(status.read, self.config, self._state, named, is_up=is_up, is_wanted=is_wanted)

    async def due(self, first: date | None, last: date | None, monitor: str | None) -> list[board.Due]:
        if self.config.unread:
            raise ConfigError("the deadlines are in the agent's file, which cannot be read")
        if monitor:
            await self._require_source(monitor)
        return await self._db.read(board.read, self.config, first, last, monitor, time.time())

    async def audit(self, since: float | None, until: float | None, limit: int | None) -> list[views.AuditView]:
        entries = await self._db.read(audit.latest, since, until, limit)
        return [views.AuditView(views.moment(entry.time), *entry[1:]) for entry in entries]

    async def explain(self, path: str) -> explain.Explanation:
        is_up, named = await self.agent_is_up(), await watches.find_all(self._engine)
        return await explain.explain(self._engine, self.config, path, is_up, named)

    async def run(self, run_id: str) -> RunView:
        return await self._db.read(views.describe, await self._find(run_id))

    async def history(self, wanted: Filter, limit: int | None) -> AsyncIterator[RunView]:
        """Oldest first; with a limit, the latest ones. A page at a time, so that a long history needs little memory."""
        await self._require_known(wanted)
        after = 0 if limit is None else await self._db.read(history.before_the_last, wanted, limit)

        def page(db: Db) -> list[tuple[int, RunView]]:
            return [(run.seq, views.describe(db, run)) for run in history.find(db, wanted, _PAGE, after=after)]

        while found := await self._db.read(page):
            after = found[-1][0]
            for _, described in found:
                yield described

    async def outputs(self, run_id: str) -> list[AttemptOutput]:
        return await self._db.read(views.outputs, await self._find(run_id))

    async def follow(self, run_id: str) -> AsyncIterator[AttemptOutput]:
        """Its output piece by piece, until it has ended."""
        seq, follower, has_ended = (await self._find(run_id)).seq, views.OutputFollower(), False
        while not has_ended:
            has_ended = (run := await self._db.read(runs.get, seq)) is None or run.finished is not None
            for piece in await self._db.read(follower.news, seq):
                yield piece
            await anyio.sleep(0 if has_ended else 0.2)

    async def outcome(self, run_id: str) -> RunView:
        """Wait until the run has ended."""
        seq = (await self._find(run_id)).seq
        while (current := await self._db.read(runs.get, seq)) and not current.finished:
            await anyio.sleep(0.05)
        if current is None:
            raise FilecueError(f"run {run_id} has ended, and has already left the history")
        return await self._db.read(views.describe, current)

    # Steering

    async def submit(self, chain: str, params: Mapping[str, object]) -> str:
        self.config.require_chain(chain)
        try:
            check_size(read := read_params(params))
        except ValueError as error:
            raise ConfigError(f"parameters: {error}") from None

        def start(db: Db) -> str:
            run = runs.start_chain(db, chain, "submit", read, time.time())
            self._actor.did(db, "submit", chain, f"run {run.id}")
            return run.id

        return await self._db.write(start)

    async def retry(self, run_ids: Sequence[str]) -> Retried:
        return await self._retry([await self._find(given) for given in run_ids], by_name=True)

    async def retry_failed(self, monitor: str | None) -> Retried:
        """All failed runs, but for those whose file a later run has had."""
        if monitor:
            await self._require_source(monitor)
        return await self._retry(await self._db.read(history.find, Filter(monitor, status="failed"), -1), by_name=False)

    async def _retry(self, chosen: list[Run], *, by_name: bool) -> Retried:
        retrying, result = retry.Retry(self._engine, self.config, self._actor), Retried([], {}, {}, [])
        for run in chosen:
            try:
                ids = [one.id for one in await retrying.of(run, by_name=by_name)]
            except RefusedError as error:
                if isinstance(error, retry.TakenOverError) and not by_name:
                    result.taken_over[run.id] = error.later.id
                else:
                    result.refused.append(error)
                continue
            result.queued.extend(ids)
            if ids != [run.id]:
                result.started_anew[run.id] = ids
        return result

    async def replay(self, path: str, monitor: str | None) -> list[str]:
        if monitor:
            await self._require_source(monitor)
        return [run.id for run in await replay.replay(self._engine, self.config, self._actor, path, monitor)]

    async def release(self, paths: Sequence[str], monitor: str | None) -> list[RunView]:
        if monitor:
            await self._require_source(monitor)
        released = await overruling.release(self._engine, self.config, self._actor, paths, monitor)
        return [await self._db.read(views.describe, run) for run in released]

    async def is_a_run(self, given: str) -> bool:
        return bool(await self._db.read(history.starting_with, show(given).lower()))

    async def cancel_path(self, path: str, monitor: str | None) -> list[RunView]:
        """The version that is held, and any run that waits for it. If none is held, the file's latest run."""
        if monitor:
            await self._require_source(monitor)
        ended, is_selected = [], False
        async for inquiry in overruling.monitors_of(self._engine, self.config, path, monitor):
            is_selected, holders = True, await self._db.read(run_files.holders, inquiry.name, path)
            record = await overruling.cancel_held(self._engine, self.config, self._actor, inquiry, path)
            for run in (one.run for one in holders[:1] if _may_be_cancelled(one.run)):
                if record is None or (run.status == "queued" and not run.cursor.is_bound):
                    ended.append(await self.cancel(run.id))
            ended += [await self.run(record.id)] if record else []
        if not is_selected:
            raise overruling.no_monitor_for(path)
        if not ended:
            raise RefusedError(f"{show(path)} is not held, and has no run that is queued, running or failed")
        return ended

    async def cancel(self, run_id: str) -> RunView:
        """A queued or failed run ends now. A running one is ended by the agent, or here if a crash has left it."""
        run, engine = await self._find(run_id), self._engine
        if not _may_be_cancelled(run):
            raise RefusedError(f"run {run.id} has already ended: {run.status}")
        if run.status == "running":
            async with engine.holding(location.agent_lock(self._db.path), until=0) as no_agent:
                if no_agent:
                    await recover(self._db, PosixExecutor(engine.threads, location.scratch(self._db.path)))
        await self._db.write(_cancel, self._actor, run.seq)
        with anyio.move_on_after(_AGENT_ANSWERS_WITHIN):
            return await self.outcome(run.id)
        return await self.run(run.id)

    async def pause(self, name: str | None, until: float | None) -> list[str]:
        """A monitor, an inbox or a chain's schedule. With no name, all of them."""
        known = await self._pausable(name)
        await self._db.write(steering.pause, self._actor, names := [name] if name else known, until, is_all=not name)
        return names

    async def resume(self, name: str | None) -> list[str]:
        await self._pausable(name)
        return await self._db.write(steering.resume, self._actor, name)

    async def _pausable(self, required: str | None) -> list[str]:
        """With those that the agent last had, since its file may have been edited or broken meanwhile."""
        known = dict.fromkeys((*self.config.sources, *self.config.schedules, *await self._db.read(controls.pausable)))
        if required and required not in known:
            await self._require_source(required)
        return [*known]

    async def skip(
        self, chains: Sequence[str], exclude: Sequence[str], *, only_critical: bool, until: float | None = None
    ) -> Skipping:
        """With no `chains`, it applies to all."""
        for name in (*chains, *exclude):
            self.config.require_chain(name)
        named = self.config.chains_named(chains or [ALL_CHAINS], exclude)
        able = self.config.able_to_skip(named, only_critical)
        await self._db.write(steering.skip, self._actor, able, only_critical, until)
        return Skipping(able, [name for name in named if name not in able])

    async def unskip(self, chains: Sequence[str], exclude: Sequence[str]) -> list[str]:
        skipping = await self._db.read(controls.skips)
        for name in {*chains, *exclude} - skipping.keys():
            self.config.require_chain(name)
        names = [name for name in chains or skipping if name not in exclude]
        await self._db.write(steering.unskip, self._actor, names)
        return names

    async def reset(self, name: str) -> bool:
        """Forget a snapshot. False if that is put off, because it is a watch's or wait's that is active."""
        config, db = self.config, self._db
        if name not in config.sources:  # It may be a monitor that has been removed, and could come back.
            is_a_waits = name in await db.read(snapshots.names, "wait")
            if not is_a_waits and await db.write(_reset, self._actor, "agent", name):
                return True
            return await self._reset_wait(name)
        roots = config.inboxes[name].roots if name in config.inboxes else ()

        def forget(db: Db) -> None:
            snapshots.ask_reset(db, "agent", name)
            shares.forget(db, [*config.own_folders(name), *map(config.absolute, roots)])
            self._actor.did(db, "reset", name)

        await db.write(forget)
        # A file that lands after this has returned must not become part of the new baseline.
        with anyio.move_on_after(_AGENT_ANSWERS_WITHIN):
            while await self.agent_is_up() and name in await db.read(snapshots.to_reset):
                await anyio.sleep(0.05)
        return True

    async def reset_sequence(self, name: str) -> None:
        """It starts again at the lowest number that it then holds or finds. What has had its run stays known."""
        await self._require_source(name)
        if not (name in self.config.monitors and self.config.monitors[name].sequence):
            raise RefusedError(f"{show(name)} has no sequence")

        def forget(db: Db) -> None:
            lines.forget_position(db, name)
            self._actor.did(db, "reset", name, "only its sequence")

        await self._db.write(forget)

    async def _reset_wait(self, name: str) -> bool:
        """A wait step has its snapshot in our state, and `filecue wait` may have its own in the default one."""
        async with contextlib.AsyncExitStack() as stack:
            holder = self
            if name not in await self._db.read(snapshots.names, "wait"):
                holder = await stack.enter_async_context(Operations.open(self.config, creates=False, for_waits=True))
            if not await holder._db.write(_reset, self._actor, "wait", name):
                known = [*self.config.sources, *await holder._db.read(snapshots.names, "wait")]
                raise ConfigError(f'there is no monitor or snapshot "{show(name)}"' + suggestion(name, known))
            return not await holder._engine.threads.submit(lambda: holder._engine.is_turn_taken(name))

    async def _require_source(self, name: str) -> None:
        if name not in self.config.sources and name in await self._db.read(snapshots.names, "wait"):
            raise RefusedError(f"{show(name)} is no monitor, and {_ONLY_FOR_WATCHES}")
        self.config.require_source(name)

    async def _find(self, given: str) -> Run:
        found = await self._db.read(history.starting_with, show(given).lower()) if given else []
        if len(found) != 1:
            raise ConfigError(
                f"more than one run begins with {show(given)}" if found else f"there is no run {show(given)}"
            )
        return found[0]

    async def _require_known(self, wanted: Filter) -> None:
        """A name that has left the configuration is still known for as long as it has runs."""
        if wanted.source and not await self._db.read(history.find, Filter(source=wanted.source), 1):
            await self._require_source(wanted.source)
        is_bare_job = wanted.chain in self.config.sources
        if wanted.chain and not is_bare_job and not await self._db.read(history.find, Filter(chain=wanted.chain), 1):
            self.config.require_chain(wanted.chain)


def _has_had_an_agent(db: Db) -> bool:
    return definitions.agent(db) is not None or parts.is_used_by_an_agent(db)


def _may_be_cancelled(run: Run) -> bool:
    return run.finished is None or run.status == "failed"


def _cancel(db: Db, actor: Actor, seq: int) -> None:
    run = runs.get(db, seq)
    if run and _may_be_cancelled(run):
        runs.set_cancel(db, seq, True)
        actor.did(db, "cancel", run.id, f"it was {run.status}")
        # A move that has begun is finished first.
        if run.status == "failed" or (run.status == "queued" and run.cursor.phase == "steps"):
            queue.end(db, run, "cancelled", on_problem=None)
            runs.leave_unannounced(db, seq)


def _reset(db: Db, actor: Actor, owner: snapshots.Owner, name: str) -> bool:
    if is_known := snapshots.ask_reset(db, owner, name):
        actor.did(db, "reset", name)
    return is_known


def _ring(state: str) -> None:
    bell.ring(location.bell(state))


def _is_absent(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
