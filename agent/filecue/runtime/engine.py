"""What all the monitors and runs of one process share: the state, threads, watchers and helper processes."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable

import anyio

from filecue.model.errors import StateError
from filecue.model.options import Settings
from filecue.model.text import show
from filecue.runtime.shared_sweep import SharedSweep
from filecue.runtime.tasks import Apart
from filecue.store import location, opening, snapshots
from filecue.store.database import Database
from filecue_backends.blocking.disk import Disk
from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import FileSystem, Stalled
from filecue_backends.local.filesystem import LocalHost
from filecue_backends.system.locks import Lock


class Engine:
    """Enter it with `open`. In the end it leaves no task, thread or helper, but for a thread that is stuck."""

    def __init__(self, settings: Settings, host: LocalHost, db: Database, logs: tuple[str, ...]) -> None:
        self.settings, self.threads, self.db = settings, host.threads, db
        self.remembers = db.path != location.IN_MEMORY
        self.own_files = (*location.own_files(db.path), *logs)
        self.sweep = SharedSweep(host.files())
        self._host = host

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
        host = LocalHost(Threads(), shares_loop=shares_loop)
        db = sweeping = None
        try:
            locate = locate or (lambda: location.find(settings.state))
            real = await _prepare(host, locate) if remembers else location.IN_MEMORY
            db = Database(real, on_trouble, on_commit)
            with anyio.CancelScope(shield=True):
                await db.open()
            engine = cls(settings, host, db, logs)
            sweeping = Apart(engine.sweep.run)
            yield engine
        finally:
            with anyio.CancelScope(shield=True):
                if sweeping:
                    await sweeping.stop()
                await host.close()
                if db:
                    await db.close()
                await host.threads.close()

    def files(self) -> FileSystem:
        """A way to the files with a patience and a login of its own."""
        return self._host.files()

    @contextlib.asynccontextmanager
    async def holding(self, path: str, until: float) -> AsyncIterator[Lock | None]:
        """Take a lock file, trying until that monotonic time, and yield it if we have it."""
        lock = Lock(path)
        held = False
        try:
            while not (held := await self._try(lock)) and time.monotonic() < until:
                await anyio.sleep(0.05)
            yield lock if held else None
        finally:
            if held:
                await self.threads.finish(lock.remove)

    async def _try(self, lock: Lock) -> bool:
        try:
            return await self.threads.finish(lock.try_acquire)
        except OSError as error:
            raise StateError(f"cannot lock {show(location.scratch(self.db.path))}: {error.strerror}") from error

    async def drop_unused_snapshots(self, keep: Callable[[snapshots.Owner, str], bool]) -> None:
        for id_, owner, name in await self.db.read(snapshots.unused_since, time.time() - self.settings.retention):
            if not keep(owner, name):
                async with self.holding(location.turn_lock(self.db.path, name), until=0) as is_free:
                    if is_free:
                        await self.db.write(snapshots.drop, id_)


async def _prepare(host: LocalHost, locate: Callable[[], str]) -> str:
    state = await host.threads.submit(locate)
    try:
        (real,) = await Disk(host.traffic).call(opening.prepare, state)
    except Stalled:
        raise StateError(f"the disk of the state file {show(state)} does not answer") from None
    return real
