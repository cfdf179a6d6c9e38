"""`filecue.Agent`: the whole agent inside another application's event loop."""

import asyncio
import contextvars
import functools
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Self, TypeVar, Unpack

import anyio

from filecue.api.agent_keywords import AgentKeywords, HandlerFunction, HandlerKeywords
from filecue.api.keywords import Patterns
from filecue.config import application
from filecue.config.config import Config
from filecue.config.load import Handlers
from filecue.config.schema import Handler, MonitorTable
from filecue.daemon import extras
from filecue.daemon.daemon import Daemon, load_for_running, log
from filecue.model.errors import ConfigError, FilecueError
from filecue.ops.operations import Operations
from filecue.runtime.tasks import Apart, Pulse
from filecue_backends.blocking.threads import Threads

F = TypeVar("F", bound=HandlerFunction)


class Agent:
    """Runs an application's async functions for the files that land, on a durable queue.

        agent = filecue.Agent(state="state.db")

        @agent.on("in/*.csv", retries=3, archive="done", quarantine="failed")
        async def load(job: filecue.Job) -> None: ...

        async with agent: ...

    Entering returns once the monitors are ready, or it stands by. Leaving lets running steps finish within `grace`.
    """

    def __init__(self, *, standby: bool = True, **settings: Unpack[AgentKeywords]) -> None:
        """Relative paths, here and in handlers, start at the current folder. A duration is 30, "10m" or a timedelta.

        state: The SQLite file. Default: FILECUE_STATE, else one for this program in the user's state folder.
        standby: Wait for a turn if another worker has the state. With False, that is an error.
        concurrency: How many runs go on at once. Default: 4.
        grace: How long running handlers have when the block is left. Default: 30s.
        on_problem: An async function, which gets a job when a run fails, a folder is lost or a file is late.
        locks: How many may hold each lock, as in {"database": 2}. Default: one.
        deny: Folders that are never read.
        history, retention: How long ended runs and unused snapshots are kept. Default: 30d and 400d.
        poll_interval: For folders that raise no events. Default: 5s.
        listen: An address for /metrics and /healthz, as in "127.0.0.1:9464".
        """
        program = os.path.abspath(sys._getframe(1).f_code.co_filename)
        build = functools.partial(application.from_keywords, settings, program, os.getcwd())
        self._set_up(lambda handlers: extras.required_by(build(handlers)), build(), standby)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, standby: bool = False) -> Self:
        """The file is read on entering. With `standby`, it waits its turn if another agent has the same state.

        It takes handlers too. Their relative paths start at the file's folder, and they can name its hooks and locks.
        """
        agent = cls.__new__(cls)
        agent._set_up(functools.partial(load_for_running, os.path.abspath(path)), None, standby)
        return agent

    def _set_up(self, build: Callable[[Handlers], Config], bare: Config | None, standby: bool) -> None:
        """`bare` is the configuration without handlers, if that is known before entering."""
        self._build, self._bare, self._standby = build, bare, standby
        self._handlers: dict[str, MonitorTable] = {}  # Each time that it is entered, it starts with these.
        self._next: Config | None = None  # While it stands by: what it will start with.
        self._daemon: Daemon | None = None
        self._serving: anyio.CancelScope | None = None  # From when runs can start, which is before it is ready.
        self._state: Path | None = None
        self._apart: Apart[None] | None = None
        self._changes: set[Apart[None]] = set()
        self._context = contextvars.Context()
        self._pid = os.getpid()
        self._is_entered = self._has_stopped = False
        self._pulse = Pulse()

    @property
    def active(self) -> bool:
        """False while it stands by, and after it has stopped."""
        return self._daemon is not None and self._pid == os.getpid()

    @property
    def state(self) -> Path | None:
        """Its state file, which the operating commands take as `--state`. None until it has been entered."""
        return self._state

    # Its handlers

    def on(self, *patterns: Patterns, **keys: Unpack[HandlerKeywords]) -> Callable[[F], F]:
        """Decorate an async function, which then gets a `Job` for each change. Raises ConfigError if a key is wrong.

        An attempt fails if it raises. It is repeated if a crash cuts it short, so it must be safe to repeat.

        name: Of its monitor. Default: the function's.
        retries, retry_delay: Further attempts, and the first pause, which then doubles. Default: 0 and 5s.
        timeout: For each attempt, after which it is cancelled. Default: none.
        archive, quarantine: Where its files go after a success, and after the last failure.
        batch: Several files to a job, as in {"max_files": 500, "max_wait": "30s"}.
        concurrency: How many of its runs go on at once, within the agent's limit.
        locks: Names that keep runs apart, across handlers.
        edits_file: It rewrites its file, and that is no new change.
        on_interrupt: "fail" if an attempt that was cut short must not be repeated.
        params: What `job.params` starts with.
        expect: When a file is due, as in {"by": "0 6 * * *"}.
        hooks: Names of hooks in agent.toml.

        What counts as a change is said as for `watch`: events, existing, settle, max_settle, allow_open, min_size,
        compare, marker, checksum, requires, ignore, default_ignores, ignore_case, regex, outside_links, poll, user,
        password_env and password_file.
        """
        if any(map(callable, patterns)):
            raise ConfigError('on() takes the patterns, as in @agent.on("in/*.csv")')

        def decorate(function: F) -> F:
            if self._apart and not self._has_stopped:
                raise FilecueError("this agent has been entered; use `await agent.add(handler, pattern)`")
            self._declare(*application.read_handler(Handler(function), patterns, keys))
            return function

        return decorate

    async def add(self, handler: HandlerFunction, /, *patterns: Patterns, **keys: Unpack[HandlerKeywords]) -> str:
        """As `on`, at any time. Returns the monitor's name once that has its baseline, or stands by with the agent.

        If it raises or is cancelled, the handler has not been added.
        """
        name, table = application.read_handler(Handler(handler, is_added=True), patterns, keys)
        if daemon := await self._once_started():
            await self._add_to(daemon, name, table)
        elif self._next:
            self._plan(application.adding(self._next, name, table))
        else:
            self._declare(name, table)
        return name

    async def remove(self, name: str) -> None:
        """Stop a handler's monitor. Runs under way go on, and queued ones wait until the name is added again."""
        if daemon := await self._once_started():
            await self._change(functools.partial(daemon.remove, name))
        elif self._next:
            self._plan(application.removing(self._next, name))
        else:
            application.require_known(name, self._handlers)
            del self._handlers[name]

    async def _add_to(self, daemon: Daemon, name: str, table: MonitorTable) -> None:
        try:
            await self._change(functools.partial(daemon.add, name, table))
        except BaseException:
            if daemon is self._daemon:
                await self._context.run(Apart, functools.partial(daemon.take_back, name, table)).join()
            raise

    def _plan(self, config: Config) -> None:
        """Warnings are logged when its turn comes, so the earlier ones are carried along."""
        config.warnings += self._next.warnings if self._next else ()
        self._next = config

    def _declare(self, name: str, table: MonitorTable) -> None:
        application.require_free(name, self._handlers)
        if self._bare:
            application.adding(self._bare, name, table)
        self._handlers[name] = table

    async def _once_started(self) -> Daemon | None:
        """None before it is entered, and while it stands by."""
        if self._apart:
            if self._pid != os.getpid():
                raise FilecueError("this agent was entered before a fork, and belongs to the parent")
            await self._pulse.wait_for(lambda: self._daemon or (self._next and self._is_entered) or self._has_stopped)
            if self._has_stopped:
                raise FilecueError("this agent has stopped")
        return self._daemon

    async def _change(self, work: Callable[[], Awaitable[None]]) -> None:
        # In the agent's context: a monitor that a request adds must not keep that request's variables alive.
        self._changes.add(change := self._context.run(Apart, work))
        try:
            await asyncio.wait([change.task])
        except asyncio.CancelledError:
            await change.stop()
            raise
        finally:
            was_cut_short = change not in self._changes
            self._changes.discard(change)
        change.task.result()
        if was_cut_short:
            raise FilecueError("this agent has stopped")

    # Its life

    async def __aenter__(self) -> Self:
        if self._apart and not self._apart.task.done():
            raise RuntimeError("this agent has been entered already")
        self._context, self._pid = contextvars.copy_context(), os.getpid()
        self._is_entered = self._has_stopped = False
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
        if self._pid != os.getpid():  # A forked child has none of its threads, and nothing of its own to end.
            return
        try:
            if self._serving:
                self._serving.cancel()
                with anyio.CancelScope(shield=True):  # A further `task.cancel()` still cuts the grace short.
                    await asyncio.wait([self._apart.task])
        finally:
            await self._apart.stop()
        if kind is None and not self._apart.task.cancelled():
            self._apart.task.result()

    async def reload(self) -> None:
        """Read the file again. The handlers stay. On ConfigError the old configuration goes on."""
        if self._bare:
            raise FilecueError("this agent has no file to read again; use `add` and `remove`")
        reloading = self._context.run(Apart, self._running().reload)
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
        if not (self._daemon and self.active):
            raise FilecueError("this agent is not active")
        return self._daemon

    def _let_in(self, state: str) -> None:
        self._is_entered, self._state = True, Path(state)
        self._pulse.fire()

    def _on_end(self, task: "asyncio.Task[None]") -> None:
        self._daemon, self._has_stopped = None, True
        if not task.cancelled() and task.exception() and self._is_entered:
            log.error("the agent has stopped: %s", task.exception())
        self._pulse.fire()

    def _take_turn(self) -> Config:
        config, self._next = self._next, None
        assert config
        return config

    async def _run(self) -> None:
        threads = Threads()
        try:
            self._next = await threads.submit(lambda: self._build(self._handlers))
        finally:
            with anyio.CancelScope(shield=True):
                await threads.close()
        on_standby = self._let_in if self._standby else None
        async with Daemon.running(self._next, on_standby=on_standby, on_turn=self._take_turn) as daemon:
            self._serving = anyio.CancelScope()
            try:
                with self._serving:
                    await daemon.ready()
                    self._daemon = daemon
                    self._let_in(daemon.engine.db.path)
                    await anyio.sleep_forever()
                await daemon.drain()
            finally:
                self._daemon, self._serving, self._has_stopped = None, None, True
                for change in [change for change in self._changes if not change.task.done()]:
                    self._changes.discard(change)
                    await change.stop()
