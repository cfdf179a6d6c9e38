"""What all the monitors of one process share: the state, threads, watchers and helper processes."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import anyio

from filecue.model.errors import LoginError, StateError
from filecue.model.options import Settings
from filecue.model.text import show
from filecue.runtime.shared_sweep import SharedSweep
from filecue.runtime.tasks import Apart
from filecue.store import location, opening, snapshots
from filecue.store.database import Database
from filecue_backends.blocking import users
from filecue_backends.blocking.disk import Disk, Stalled, Traffic
from filecue_backends.blocking.helpers import HelperError
from filecue_backends.blocking.threads import Threads
from filecue_backends.local import look
from filecue_backends.local.events import Events
from filecue_backends.paths import split
from filecue_backends.system.locks import Lock

T = TypeVar("T")


class Engine:
    def __init__(self, settings: Settings, threads: Threads, traffic: Traffic, db: Database) -> None:
        self.settings, self.threads, self.traffic, self.db = settings, threads, traffic, db
        self.logs: tuple[str, ...] = ()  # The real paths of files that our own output goes to.
        self.has_host = True  # An application whose event loop we share.
        self.own_files = location.own_files(db.path)
        self.patrol = SharedSweep(Disk(traffic))
        self._patrolling = Apart(self.patrol.run)
        self._events: dict[int, Events] = {}
        self._open_files: tuple[float, dict[str, set[str]]] = (-math.inf, {})
        self._open_files_lock = asyncio.Lock()
        self._user_disks: dict[tuple[str, str | None], Disk] = {}
        self._user_lock = asyncio.Lock()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator["Engine"]:
        threads = Threads()
        traffic = Traffic(threads)
        db = engine = None
        try:
            state = await threads.submit(lambda: location.find(settings.state))
            try:
                (real,) = await Disk(traffic).call(opening.prepare, state)
            except Stalled:
                raise StateError(f"the disk of the state file {show(state)} does not answer") from None
            db = Database(real)
            with anyio.CancelScope(shield=True):
                await db.open()
            yield (engine := cls(settings, threads, traffic, db))
        finally:
            with anyio.CancelScope(shield=True):
                if engine:
                    await engine._close()
                if db:
                    await db.close()
                await threads.close()

    async def _close(self) -> None:
        await self._patrolling.stop()
        for events in self._events.values():
            await events.close()
        for disk in self._user_disks.values():
            if disk.helpers:
                await self.threads.submit(disk.helpers.close)

    async def unhurried(self, function: Callable[[], T], *, lasting: bool = False) -> T:
        """Call a blocking function that ends soon, and wait for it even when cancelled."""
        future = self.threads.submit(function, lasting=lasting)
        with anyio.CancelScope(shield=True):
            await future
        return future.result()

    def events(self, settle: float) -> Events:
        # Each watcher wakes once a step, and a change waits for that. It hardly shows beside a long settle.
        step_ms = 3 if settle < 0.1 else 20 if settle < 1 else 100
        if step_ms not in self._events:
            # Arming stalls the loop for about 0.1 ms a folder.
            self._events[step_ms] = Events(step_ms, folders_per_watcher=200 if self.has_host else 2000)
        return self._events[step_ms]

    async def log_in(self, disk: Disk, user: str, password: str | None) -> None:
        """Make `disk` see files as that user."""
        async with self._user_lock:
            if (user, password) not in self._user_disks:
                try:
                    helpers = await self.unhurried(lambda: users.helpers_for(user, password), lasting=True)
                except HelperError as error:
                    raise LoginError(f"cannot look at files as {show(user)}: {error}") from None
                self._user_disks[user, password] = Disk(self.traffic, helpers)
        disk.helpers = self._user_disks[user, password].helpers

    async def open_files(self) -> dict[str, set[str]]:
        """Names that were open for writing a moment ago, by real folder. One pass over /proc serves all monitors."""
        async with self._open_files_lock:
            if time.monotonic() - self._open_files[0] > 1:
                by_folder: dict[str, set[str]] = {}
                for folder, name in map(split, await Disk(self.traffic).call(look.open_paths)):
                    by_folder.setdefault(folder, set()).add(name)
                self._open_files = (time.monotonic(), by_folder)
        return self._open_files[1]

    @contextlib.asynccontextmanager
    async def holding(self, path: str, until: float) -> AsyncIterator[bool]:
        """Take a lock file, trying until that monotonic time, and yield whether we have it."""
        lock = Lock(path)
        held = False
        try:
            while not (held := await self._try(lock)) and time.monotonic() < until:
                await anyio.sleep(0.05)
            yield held
        finally:
            if held:
                await self.unhurried(lock.remove)

    async def _try(self, lock: Lock) -> bool:
        try:
            return await self.unhurried(lock.try_acquire)
        except OSError as error:
            raise StateError(f"cannot lock {show(location.scratch(self.db.path))}: {error.strerror}") from error

    async def drop_unused_snapshots(self, keep: Callable[[snapshots.Owner, str], bool]) -> None:
        for id_, owner, name in await self.db.read(snapshots.unused_since, time.time() - self.settings.retention):
            if not keep(owner, name):
                async with self.holding(location.turn_lock(self.db.path, name), until=0) as is_free:
                    if is_free:
                        await self.db.write(snapshots.drop, id_)
