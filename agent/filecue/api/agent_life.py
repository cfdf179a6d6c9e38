"""An embedded agent from entering to leaving, and the handlers that wait for it to start."""

import asyncio
import contextvars
import enum
import functools
import os
import time
from collections.abc import Awaitable, Callable

import anyio

from filecue.config import application
from filecue.config.config import Config
from filecue.config.load import Handlers
from filecue.config.schema import MonitorTable
from filecue.daemon.daemon import Daemon, log
from filecue.daemon.sole_agent import Takeover
from filecue.model.errors import FilecueError
from filecue.runtime.tasks import Apart, Pulse
from filecue_backends.blocking.threads import Threads


class Roster:
    """Handlers that no agent runs yet. They are checked against `rest`, the other configuration, if that is known."""

    def __init__(self, rest: Config | None, handlers: Handlers) -> None:
        self.rest, self.handlers = rest, dict(handlers)

    def add(self, name: str, table: MonitorTable) -> None:
        application.require_free(name, self.handlers)
        if self.rest:
            application.adding(self.rest, name, table)
        self.handlers[name] = table

    def remove(self, name: str) -> None:
        application.require_known(name, self.handlers)
        del self.handlers[name]


class Phase(enum.Enum):
    STARTING = enum.auto()  # Also during a takeover.
    STANDING_BY = enum.auto()
    ACTIVE = enum.auto()
    STOPPED = enum.auto()


class Life:
    """It begins as it is made. Call `entered`, and `leave` in the end."""

    def __init__(self, build: Callable[[Handlers], Config], handlers: Handlers, *, standby: bool) -> None:
        """`build` blocks."""
        self.state: str | None = None  # Known once it has been entered.
        self._phase, self._pulse = Phase.STARTING, Pulse()
        self._roster = Roster(None, handlers)
        self._began = time.time_ns()
        self._added_at: dict[str, int] = {}  # While it stood by.
        self._daemon: Daemon | None = None  # From when runs can start, which is before it is active.
        self._serving = anyio.CancelScope()
        self._changes: set[Apart[bool]] = set()
        self._context, self._pid = contextvars.copy_context(), os.getpid()
        self._apart = Apart(functools.partial(self._run, build, standby))
        self.task = self._apart.task
        self.task.add_done_callback(self._on_end)

    @property
    def daemon(self) -> Daemon | None:
        """While it is active. A forked child has none of its threads, so it never is there."""
        return self._daemon if self._phase is Phase.ACTIVE and self._pid == os.getpid() else None

    async def entered(self) -> None:
        try:
            await self._pulse.wait_for(lambda: self.state or self.task.done())
        except BaseException:
            await self._apart.stop()
            raise
        if self.task.done():
            self.task.result()

    async def leave(self) -> None:
        if self._pid != os.getpid():
            return
        try:
            if self._daemon:
                self._serving.cancel()
                with anyio.CancelScope(shield=True):  # A further `task.cancel()` still cuts the grace short.
                    await asyncio.wait([self.task])
        finally:
            await self._apart.stop()

    async def add(self, name: str, table: MonitorTable) -> None:
        if (daemon := await self._once_started()) is None:
            self._roster.add(name, table)
            self._added_at[name] = time.time_ns()
            return
        try:
            await self._change(functools.partial(daemon.add, name, table))
        except BaseException:
            if self.daemon:
                await self.apart(functools.partial(daemon.take_back, name, table)).join()
            raise

    async def remove(self, name: str) -> None:
        if daemon := await self._once_started():
            await self._change(functools.partial(daemon.remove, name))
        else:
            self._roster.remove(name)

    def apart(self, work: Callable[[], Awaitable[None]]) -> Apart[bool]:
        """Its result is true unless it is stopped.

        It runs in the agent's context: a monitor that a request adds must not keep that request's variables alive.
        """

        async def to_its_end() -> bool:
            await work()
            return True

        return self._context.run(Apart, to_its_end)

    async def _once_started(self) -> Daemon | None:
        """None while it stands by."""
        if self._pid != os.getpid():
            raise FilecueError("this agent was entered before a fork, and belongs to the parent")
        await self._pulse.wait_for(lambda: self._phase is not Phase.STARTING)
        if self._phase is Phase.STOPPED:
            raise FilecueError("this agent has stopped")
        return self.daemon

    async def _change(self, work: Callable[[], Awaitable[None]]) -> None:
        """The caller's cancellation stops it, and so does the agent's end."""
        self._changes.add(change := self.apart(work))
        try:
            await asyncio.wait([change.task])
        except asyncio.CancelledError:
            await change.stop()
            raise
        finally:
            self._changes.discard(change)
        if not change.task.result():
            raise FilecueError("this agent has stopped")

    def _become(self, phase: Phase, state: str | None = None) -> None:
        self._phase, self.state = phase, state or self.state
        self._pulse.fire()

    def _on_end(self, task: "asyncio.Task[None]") -> None:
        self._become(Phase.STOPPED)
        if not task.cancelled() and task.exception() and self.state:
            log.error("the agent has stopped: %s", task.exception())

    def _stand_by(self, state: str, config: Config) -> Callable[[], Takeover]:
        rest = config.with_monitors({name: table for name, table in config.monitors.items() if not table.handler})
        self._roster.rest = rest
        self._become(Phase.STANDING_BY, state)

        def take_over() -> Takeover:
            self._become(Phase.STARTING)
            latest = rest.with_monitors(rest.monitors | self._roster.handlers)
            return Takeover(latest, {name: self._added_at.get(name, self._began) for name in latest.monitors})

        return take_over

    async def _run(self, build: Callable[[Handlers], Config], standby: bool) -> None:
        threads = Threads()
        try:
            config = await threads.submit(lambda: build(self._roster.handlers))
        finally:
            with anyio.CancelScope(shield=True):
                await threads.close()
        async with Daemon.running(config, on_standby=self._stand_by if standby else None) as daemon:
            self._daemon = daemon
            try:
                with self._serving:
                    await daemon.ready()
                    self._become(Phase.ACTIVE, daemon.engine.db.path)
                    await anyio.sleep_forever()
                await daemon.drain()
            finally:
                self._become(Phase.STOPPED)
                for change in list(self._changes):
                    await change.stop()
