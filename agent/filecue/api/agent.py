"""`filecue.Agent`: the whole agent inside another application's event loop."""

import asyncio
import os
from collections.abc import Mapping
from types import TracebackType
from typing import Self

import anyio

from filecue.daemon.daemon import Daemon, load_for_running, log
from filecue.model.errors import FilecueError
from filecue.ops.operations import Operations
from filecue.runtime.tasks import Apart, Pulse
from filecue_backends.blocking.threads import Threads


class Agent:
    """Use it as `async with Agent.from_file("agent.toml") as agent:`.

    Entering returns once the monitors are ready. Leaving lets running steps finish within `grace`.
    """

    def __init__(self, path: str, standby: bool) -> None:
        self._path, self._standby = path, standby
        self._apart: Apart[None] | None = None
        self._daemon: Daemon | None = None
        self._is_entered = self._is_leaving = False
        self._pulse = Pulse()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, standby: bool = False) -> Self:
        """The file is read on entering. With `standby`, it waits its turn if another agent has the same state."""
        return cls(os.path.abspath(path), standby)

    @property
    def active(self) -> bool:
        """False while it stands by, and after it has stopped."""
        return self._daemon is not None

    async def __aenter__(self) -> Self:
        if self._apart:
            raise RuntimeError("an agent can be entered only once")
        self._apart = apart = Apart(self._run)
        apart.task.add_done_callback(self._on_end)
        try:
            await self._pulse.wait_for(lambda: self._is_entered or apart.task.done())
        except BaseException:
            await apart.stop()
            raise
        if apart.task.done():
            apart.task.result()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._apart
        self._is_leaving = True
        self._pulse.fire()
        try:
            if self._daemon:
                with anyio.CancelScope(shield=True):  # A further `task.cancel()` still cuts the grace short.
                    await asyncio.wait([self._apart.task])
        finally:
            await self._apart.stop()
        if kind is None and not self._apart.task.cancelled():
            self._apart.task.result()

    async def reload(self) -> None:
        """Read the file again. On ConfigError the old configuration goes on."""
        daemon = self._running()
        reloading = Apart(daemon.reload)
        await reloading.join()
        reloading.task.result()

    async def submit(self, chain: str, params: Mapping[str, str] | None = None) -> str:
        """Queue a run of a chain, and return its id."""
        daemon = self._running()
        run_id = await Operations(daemon.engine, daemon.config.current, daemon.engine.db.path).submit(
            chain, params or {}
        )
        daemon.queue.queued("", chain)
        return run_id

    async def wait_closed(self) -> None:
        """Wait for as long as the agent runs, and raise the error if one ends it."""
        if self._apart:
            await asyncio.shield(self._apart.task)

    def _running(self) -> Daemon:
        if self._daemon is None:
            raise FilecueError("this agent is not active")
        return self._daemon

    def _let_in(self) -> None:
        self._is_entered = True
        self._pulse.fire()

    def _on_end(self, task: "asyncio.Task[None]") -> None:
        self._daemon = None
        if not task.cancelled() and task.exception() and self._is_entered:
            log.error("the agent has stopped: %s", task.exception())
        self._pulse.fire()

    async def _run(self) -> None:
        threads = Threads()
        try:
            config = await threads.submit(lambda: load_for_running(self._path))
        finally:
            with anyio.CancelScope(shield=True):
                await threads.close()
        async with Daemon.running(config, on_standby=self._let_in if self._standby else None) as daemon:
            await daemon.ready()
            self._daemon = daemon
            self._let_in()
            await self._pulse.wait_for(lambda: self._is_leaving)
            await daemon.drain()
