"""Taking the turn of a wait's or a watch's snapshot, which has one consumer at a time."""

import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import anyio
import msgspec

from filecue.detect.monitor import Monitor
from filecue.detect.spec import Spec
from filecue.model.errors import StateError
from filecue.model.text import show
from filecue.runtime.engine import Engine
from filecue.store import copies, deliveries, location, snapshots
from filecue.store.database import Db
from filecue_backends.system import journal

T = TypeVar("T")

_DYING_TAKES = 0.5  # A killed process does not let go of all its locks in the same instant.
_numbers = itertools.count()


@contextlib.asynccontextmanager
async def taking(engine: Engine, spec: Spec, until: float, *, may_part: bool = False) -> AsyncIterator[Spec | None]:
    """Yields the spec to run a monitor with, or None if the turn has not come by that monotonic time.

    Gates are no part of a snapshot's usual name, so that one can be added or changed without anything coming again.
    An unnamed consumer that `may_part` does not wait for one with other gates: it goes on with a copy, for good.
    """
    if not engine.remembers:
        async with _for_once(engine, spec) as own:
            yield own
        return
    async with contextlib.AsyncExitStack() as locks:
        name = await _take(engine, spec, locks, until, may_part)
        if name is not None and (notes := await _left_in_journal(engine, name)) is not None:
            await engine.db.write(_replay, name, notes)
            await _on_journal(engine, journal.remove, name)
        yield None if name is None else msgspec.structs.replace(spec, name=name)


async def _take(
    engine: Engine, spec: Spec, locks: contextlib.AsyncExitStack, until: float, may_part: bool
) -> str | None:
    """The name of the snapshot whose turn it has got."""

    async def gets(name: str, until: float) -> bool:
        return bool(await locks.enter_async_context(engine.holding(location.turn_lock(engine.db.path, name), until)))

    usual = spec.snapshot_name()
    if spec.name is not None:
        return usual if await gets(usual, until) else None
    # All with these gates queue here first. So whoever has the usual turn after that has other gates.
    if not await gets(own := spec.name_with_gates(), until):
        return None
    if await engine.db.read(snapshots.find, spec.owner, own):
        return own
    if await gets(usual, min(until, time.monotonic() + _DYING_TAKES) if may_part else until):
        return usual
    if not may_part:
        return None
    await engine.db.write(_part, usual, own, await _left_in_journal(engine, usual) or [])
    await _on_journal(engine, journal.remove, own)  # That of a deleted state file, if there is one.
    return own


async def record_if_named(engine: Engine, spec: Spec, monitor: Monitor) -> None:
    """Run it beside the monitor, with the spec as its user gave it. It is what `status --state` shows."""
    if spec.name is not None and engine.remembers:
        from filecue.detect.record import keep_record

        await keep_record(monitor, spec)


async def _left_in_journal(engine: Engine, name: str) -> list[bytes] | None:
    return await _on_journal(engine, journal.read, name)


async def _on_journal(engine: Engine, operation: Callable[[str], T], name: str) -> T:
    path = location.journal(engine.db.path, name)
    try:
        return await engine.threads.finish(lambda: operation(path))
    except OSError as error:
        raise StateError(f"cannot use {show(path)}: {error.strerror}") from error


def _replay(db: Db, name: str, notes: list[bytes]) -> None:
    """Before a reset too, which keeps the markers that have been used. The notes of a dropped snapshot go with it."""
    if stored := snapshots.find(db, "wait", name):
        deliveries.replay(db, stored.id, notes)


def _part(db: Db, usual: str, own: str, notes: list[bytes]) -> None:
    if stored := snapshots.find(db, "wait", usual):
        deliveries.replay(db, copies.copy(db, stored.id, own), notes)


@contextlib.asynccontextmanager
async def _for_once(engine: Engine, spec: Spec) -> AsyncIterator[Spec]:
    """A snapshot that nobody else has, and that ends with its consumer. To that one, a file that is there is news."""
    name, options = str(next(_numbers)), spec.options
    if options.existing is None:
        options = msgspec.structs.replace(options, existing=True)
    try:
        yield msgspec.structs.replace(spec, name=name, options=options)
    finally:
        if not engine.is_inherited:
            with anyio.CancelScope(shield=True):
                await engine.db.write(_drop, name)


def _drop(db: Db, name: str) -> None:
    if stored := snapshots.find(db, "wait", name):
        snapshots.drop(db, stored.id)
