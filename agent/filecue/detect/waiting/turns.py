"""Taking the turn of a wait's or a watch's snapshot, which has one consumer at a time."""

import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import anyio
import msgspec

from filecue.detect.monitor import Monitor
from filecue.detect.spec import Spec
from filecue.model.errors import StateError
from filecue.model.selection import Criteria
from filecue.model.text import show
from filecue.runtime.engine import Engine
from filecue.store import copies, deliveries, location, snapshots
from filecue.store.database import Db
from filecue_backends.system import notebook

T = TypeVar("T")

log = logging.getLogger("filecue")

# A wait may have the turn only briefly, and a killed process does not let go of all its locks in the same instant.
_BEFORE_PARTING = 0.5
_numbers = itertools.count()


@contextlib.asynccontextmanager
async def taking(
    engine: Engine, spec: Spec, until: float, on_busy: Callable[[], None], *, may_part: bool = False
) -> AsyncIterator[Spec | None]:
    """Yields the spec to run a monitor with, or None if the turn has not come by that monotonic time.

    `on_busy` is called before it waits for the turn. Gates are no part of a snapshot's usual name, so that one can be
    edited without anything coming again. An unnamed consumer that `may_part` does not wait for one with other gates,
    but goes on with a copy.
    """
    if not engine.remembers:
        async with _for_once(engine, spec) as own:
            yield own
        return
    async with contextlib.AsyncExitStack() as locks:
        name = await _Taker(engine, spec, locks, until, on_busy).take(may_part)
        if name is not None and (notes := await _on_notebook(engine, notebook.read, name)) is not None:
            await engine.db.write(_replay, name, notes)
            await _on_notebook(engine, notebook.remove, name)
        yield None if name is None else msgspec.structs.replace(spec, name=name)


class _Taker:
    def __init__(
        self, engine: Engine, spec: Spec, locks: contextlib.AsyncExitStack, until: float, on_busy: Callable[[], None]
    ) -> None:
        self._engine, self._spec, self._locks, self._until, self._on_busy = engine, spec, locks, until, on_busy

    async def take(self, may_part: bool) -> str | None:
        """The name of the snapshot whose turn it has got."""
        spec, db, usual = self._spec, self._engine.db, self._spec.snapshot_name()
        if spec.name is not None:
            return usual if await self._waits_for(usual) else None
        # All with these gates queue here first. So whoever has the usual turn after that has other gates.
        if not await self._waits_for(own := spec.name_with_gates()):
            return None
        family = await db.read(copies.family, usual)
        if own in family:
            return own
        gates = spec.criteria().sibling_templates
        has_usual_gates = usual in family and Criteria.loads(family[usual]).sibling_templates == gates
        if family.keys() - {usual} and not has_usual_gates:
            # Its gates have been edited, or it is new. The usual snapshot may be another's, or long out of use.
            free = [name for name in family if not await self._is_in_use(name)]
            await self._copy((free or [*family])[0], own)
            return own
        if not may_part:
            return usual if await self._waits_for(usual) else None
        if await self._gets(usual, 0):
            return usual
        await self._copy(usual, own)  # Before the pause, in which the other goes on to acknowledge changes.
        if await self._gets(usual, time.monotonic() + _BEFORE_PARTING):
            await db.write(_drop, own)
            return usual
        log.info("a watcher with other gates has the snapshot %r, so this one goes on with a copy: %r", usual, own)
        return own

    async def _waits_for(self, name: str) -> bool:
        if await self._gets(name, 0):
            return True
        self._on_busy()
        return await self._gets(name, self._until)

    async def _gets(self, name: str, until: float) -> bool:
        path = location.turn_lock(self._engine.db.path, name)
        return bool(await self._locks.enter_async_context(self._engine.holding(path, until)))

    async def _is_in_use(self, name: str) -> bool:
        return await self._engine.threads.submit(lambda: self._engine.is_turn_taken(name))

    async def _copy(self, source: str, own: str) -> None:
        notes = await _on_notebook(self._engine, notebook.read, source) or []
        await _on_notebook(self._engine, notebook.remove, own)  # That of a deleted state file, if there is one.

        def write(db: Db) -> None:
            if stored := snapshots.find(db, "wait", source):
                deliveries.replay(db, copies.copy(db, stored.id, own), notes)

        await self._engine.db.write(write)


async def record_if_named(engine: Engine, spec: Spec, monitor: Monitor) -> None:
    """Run it beside the monitor, with the spec as its user gave it. It is what `status --state` shows."""
    if spec.name is not None and engine.remembers:
        from filecue.detect.record import keep_record

        await keep_record(monitor, spec)


async def _on_notebook(engine: Engine, operation: Callable[[str], T], name: str) -> T:
    path = location.notebook(engine.db.path, name)
    try:
        return await engine.threads.finish(lambda: operation(path))
    except OSError as error:
        raise StateError(f"cannot use {show(path)}: {error.strerror}") from error


def _replay(db: Db, name: str, notes: list[tuple[int, bytes]]) -> None:
    """Before a reset too, which keeps the markers that have been used. The notes of a dropped snapshot go with it."""
    if stored := snapshots.find(db, "wait", name):
        deliveries.replay(db, stored.id, notes)


@contextlib.asynccontextmanager
async def _for_once(engine: Engine, spec: Spec) -> AsyncIterator[Spec]:
    """A snapshot that nobody else has, and that ends with its consumer. To that one, a file that is there is news."""
    name, options, files, folders = str(next(_numbers)), spec.options, spec.own_files, spec.own_folders
    if options.existing is None:
        options = msgspec.structs.replace(options, existing=True)
    if location.is_named(engine.settings.state):  # It is not used, but is no more to be reported than at other times.
        state = location.find(engine.settings.state)
        files, folders = (*files, *location.own_files(state)), (*folders, location.scratch(state))
    try:
        yield msgspec.structs.replace(spec, name=name, options=options, own_files=files, own_folders=folders)
    finally:
        if not engine.is_inherited:
            with anyio.CancelScope(shield=True):
                await engine.db.write(_drop, name)


def _drop(db: Db, name: str) -> None:
    if stored := snapshots.find(db, "wait", name):
        snapshots.drop(db, stored.id)
