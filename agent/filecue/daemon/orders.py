"""Operators' commands write to the state, whether or not an agent is up. This is how a running one hears of them."""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from filecue.daemon.audit import log_command
from filecue.model.runs import Run, RunFile
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Pulse
from filecue.store import audit, controls, location, run_files, runs, snapshots
from filecue.store.database import Database, Db
from filecue_backends.system import bell

_LISTEN_UNASKED_EVERY = 3.0  # A command can be killed between its commit and ringing the bell.
_THE_CLOCK = audit.Actor("filecue", "its --until has passed")


class Orders(NamedTuple):
    paused: set[str]
    cancelled: set[int]
    reset: set[str]
    has_unannounced: bool


async def listen(engine: Engine, obey: Callable[[], Awaitable[None]]) -> None:
    """Call `obey` whenever there may be new orders, and whenever one comes to its end."""
    db, version, next_end, rung = engine.db, -1, 0.0, Pulse()
    with bell.listening(await engine.threads.finish(lambda: bell.install(location.bell(db.path))), rung.fire):
        while True:
            heard = rung.fired
            if (current := await db.read(controls.version)) != version or next_end <= time.time():
                version = current
                await obey()
                next_end = await db.read(controls.next_end)
            pause = min(max(next_end - time.time(), 0.1), _LISTEN_UNASKED_EVERY)
            await rung.wait_since(heard, time.monotonic() + pause)


async def take(db: Database) -> Orders:
    """Those in force. Pauses and skips whose time is up are ended first, and new commands go to the log."""
    orders, next_end, unlogged = await db.read(_read)
    if next_end <= time.time():
        await db.write(_end_what_is_over, time.time())
        orders, _, unlogged = await db.read(_read)
    for entry in unlogged.values():
        log_command(entry)
    if unlogged:
        await db.write(audit.mark_logged, max(unlogged))
    return orders


def take_unannounced(db: Db) -> list[tuple[Run, list[RunFile]]]:
    return [(run, run_files.of_run(db, run.seq)) for run in runs.take_unannounced(db)]


def _read(db: Db) -> tuple[Orders, float, dict[int, audit.Entry]]:
    orders = Orders(set(controls.paused(db)), runs.to_cancel(db), snapshots.to_reset(db), runs.has_unannounced(db))
    return orders, controls.next_end(db), audit.unlogged(db)


def _end_what_is_over(db: Db, now: float) -> None:
    for command, names in controls.drop_ended(db, now).items():
        if names:
            _THE_CLOCK.did(db, command, ", ".join(names))
