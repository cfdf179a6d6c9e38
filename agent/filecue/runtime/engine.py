"""What the monitors and runs of one event loop share: the state, threads, watchers and helper processes."""

import contextlib
import functools
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, NamedTuple

import anyio

from filecue.model.errors import StateError
from filecue.model.settings import Settings
from filecue.model.text import show
from filecue.runtime.servers import Servers
from filecue.runtime.shared_sweep import SharedSweep
from filecue.runtime.sharing import Shared
from filecue.runtime.standby import Standby
from filecue.runtime.tasks import Apart
from filecue.store import location, opening, snapshots
from filecue.store.database import Database
from filecue_backends.blocking.disk import Disk
from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import Stalled
from filecue_backends.local.filesystem import LocalHost
from filecue_backends.routing import Router
from filecue_backends.system import notebook
from filecue_backends.system.locks import Lock

if TYPE_CHECKING:
    from filecue_backends.remote.server import Server


class _Machinery(NamedTuple):
    """What does not depend on the settings or the state."""

    host: LocalHost
    sweep: SharedSweep
    standby: Standby
    servers: Servers


_machinery: Shared[_Machinery] = Shared()
_connections: Shared[Database] = Shared()


class Engine:
    """Enter it with `open`. All in one event loop share threads and watchers, and one connection for each state.

    The last to end leaves no task, thread or helper, but for a thread that is stuck.
    """

    def __init__(self, settings: Settings, machinery: _Machinery, db: Database, logs: tuple[str, ...]) -> None:
        self._host, self.sweep, self._standby, self._servers = machinery
        self.settings, self.threads, self.db = settings, self._host.threads, db
        self.remembers = db.path != location.IN_MEMORY
        self.own_files = (*location.own_files(db.path), *logs)
        self._pid = os.getpid()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls,
        settings: Settings,
        *,
        remembers: bool = True,
        locate: Callable[[], str] | None = None,
        logs: tuple[str, ...] = (),
        shares_loop: bool = True,
        on_trouble: Callable[[StateError | None], None] | None = None,
        on_commit: Callable[[str], None] = lambda _: None,
    ) -> AsyncIterator["Engine"]:
        """`locate` blocks, and gives the state file. `logs` are the real paths of files that our output goes to.

        Unless it `remembers`, its state is in memory, and no state file is looked for.
        """
        opening.refuse_unsafe_fork()
        async with _machinery.use(shares_loop, functools.partial(_running, shares_loop)) as machinery:
            await machinery.host.learn_rights()
            locate = locate or (lambda: location.find(settings.state))
            path, identity = await _prepare(machinery.host, locate) if remembers else (location.IN_MEMORY, None)
            # An agent waits for a full disk and ends that wait when it stops, which is right for nobody else.
            key = object() if on_trouble else (path, identity, on_commit)
            async with _connections.use(key, lambda: _connected(Database(path, on_trouble, on_commit))) as db:
                yield cls(settings, machinery, db, logs)

    @property
    def is_inherited(self) -> bool:
        """In a forked child it has no threads, locks or connection. There is then nothing to wait for or clean up."""
        return os.getpid() != self._pid

    def files(self) -> Router:
        """A way to the files, here and on servers, with a patience and a login of its own."""
        return Router(self._host.files(), self._server_at)

    async def _server_at(self, url: str) -> "Server":
        return await self._servers.at(url, self.settings.remotes)

    @contextlib.asynccontextmanager
    async def holding(self, path: str, until: float) -> AsyncIterator[Lock | None]:
        """Take a lock file, trying until that monotonic time, and yield it if we have it."""
        lock = Lock(path)
        try:
            yield lock if await self._acquire(lock, until) else None
        finally:
            if not self.is_inherited:
                await self.threads.finish(lambda: self._standby.leave(lock))

    async def _acquire(self, lock: Lock, until: float) -> bool:
        try:
            if await self.threads.finish(lock.try_acquire):
                return True
            return time.monotonic() < until and await self._standby.acquire(lock, until)
        except OSError as error:
            raise StateError(f"cannot lock {show(location.scratch(self.db.path))}: {error.strerror}") from error

    def is_turn_taken(self, snapshot: str) -> bool:
        """Whether a wait or a watch has that snapshot now. Blocks."""
        return Lock(location.turn_lock(self.db.path, snapshot)).is_held()

    async def drop_unused_snapshots(self, keep: Callable[[snapshots.Owner, str], bool]) -> None:
        state = self.db.path
        for id_, owner, name in await self.db.read(snapshots.unused_since, time.time() - self.settings.retention):
            if not keep(owner, name):
                async with self.holding(location.turn_lock(state, name), until=0) as is_free:
                    if is_free:
                        await self.db.write(snapshots.drop, id_)
                        await self.threads.finish(functools.partial(notebook.remove, location.notebook(state, name)))


@contextlib.asynccontextmanager
async def _running(shares_loop: bool) -> AsyncIterator[_Machinery]:
    host = LocalHost(Threads(), shares_loop=shares_loop)
    machinery = _Machinery(host, SharedSweep(host.files()), Standby(), Servers(host.threads))
    sweeping = Apart(machinery.sweep.run)
    yield machinery
    await sweeping.stop()
    await machinery.standby.close()
    await machinery.servers.close()
    await host.close()
    await host.threads.close()


@contextlib.asynccontextmanager
async def _connected(db: Database) -> AsyncIterator[Database]:
    try:
        with anyio.CancelScope(shield=True):
            await db.open()
    except BaseException:
        with anyio.CancelScope(shield=True):
            await db.close()
        raise
    yield db
    await db.close()


async def _prepare(host: LocalHost, locate: Callable[[], str]) -> tuple[str, tuple[int, int] | None]:
    """The state file's real path, and what tells it from a deleted one that another user in this loop still has."""
    state = await host.threads.submit(locate)
    try:
        (real,) = await Disk(host.traffic).call(opening.prepare, state)
    except Stalled:
        raise StateError(f"the disk of the state file {show(state)} does not answer") from None
    return real, await host.threads.submit(lambda: location.identity(real))
