"""Taking the turn of a wait's or a watch's snapshot, which has one consumer at a time."""

import contextlib
import itertools
from collections.abc import AsyncIterator

import anyio
import msgspec

from filecue.detect.spec import Spec
from filecue.runtime.engine import Engine
from filecue.store import location, snapshots
from filecue.store.database import Db

_numbers = itertools.count()


@contextlib.asynccontextmanager
async def taking(engine: Engine, spec: Spec, until: float) -> AsyncIterator[Spec | None]:
    """Yields the spec to run a monitor with, or None if the turn has not come by that monotonic time."""
    if not engine.remembers:
        async with _for_once(engine, spec) as own:
            yield own
        return
    async with engine.holding(location.turn_lock(engine.db.path, spec.snapshot_name()), until) as has_turn:
        yield spec if has_turn else None


@contextlib.asynccontextmanager
async def _for_once(engine: Engine, spec: Spec) -> AsyncIterator[Spec]:
    """A snapshot that nobody else has, and that ends with its consumer. To that one, a file that is there is news."""
    name, options = str(next(_numbers)), spec.options
    if options.existing is None:
        options = msgspec.structs.replace(options, existing=True)
    try:
        yield msgspec.structs.replace(spec, name=name, options=options)
    finally:
        with anyio.CancelScope(shield=True):
            await engine.db.write(_drop, name)


def _drop(db: Db, name: str) -> None:
    if stored := snapshots.find(db, "wait", name):
        snapshots.drop(db, stored.id)
