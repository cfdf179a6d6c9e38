"""`filecue.Agent`: the whole agent inside another application's event loop."""

import asyncio
import functools
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Self, TypeVar, Unpack

from filecue.api.agent_keywords import AgentKeywords, HandlerFunction, HandlerKeywords
from filecue.api.agent_life import Life, Roster
from filecue.api.keywords import Patterns
from filecue.config import application
from filecue.config.config import Config
from filecue.config.load import Handlers
from filecue.config.schema import Handler
from filecue.daemon import extras
from filecue.daemon.daemon import Daemon, load_for_running
from filecue.model.errors import ConfigError, FilecueError
from filecue.ops.operations import Operations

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
        held_alarm: How long a file may be held before that is a problem. Default: 1h.
        calendars: Working days for `expect`, by name, as in {"bank": {"holidays": "ECB"}}.
        locks: How many may hold each lock, as in {"database": 2}. Default: one.
        remotes: How to log in for URLs, as in {"bank": {"url": "sftp://pay@bank", "key_file": "bank.key"}}.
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
        self._build, self._standby, self._has_file = build, standby, bare is None
        self._roster = Roster(bare, {})  # Each time that it is entered, it starts with these.
        self._life: Life | None = None  # Between entering and leaving.
        self._state: Path | None = None

    @property
    def active(self) -> bool:
        """False while it stands by, and after it has stopped."""
        return bool(self._life and self._life.daemon)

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
        archive, quarantine: Where its files go after a success, and after the last failure. With archive, as with a
            gate, files that are there at the first start are handled too, unless existing is False.
        fetch: With False, a file on a server gets no local copy, and the job has only its URL.
        batch: Several files to a job, as in {"max_files": 500, "max_wait": "30s"}.
        order, sequence: One run at a time, by "arrival" or "name", or by the number in a regex's one group.
        duplicates: No job for a file with the "content" or the "name" of one that has had its job.
        concurrency: How many of its runs go on at once, within the agent's limit.
        locks: Names that keep runs apart, across handlers.
        edits_file: It rewrites its file, and that is no new change.
        on_interrupt: "fail" if an attempt that was cut short must not be repeated.
        params: What `job.params` starts with.
        expect: When a file is due, as in {"by": "0 6 * * *"}.
        hooks: Names of hooks in agent.toml.

        What counts as a change is said as for `watch`: events, existing, settle, max_settle, allow_open, min_size,
        compare, marker, checksum, requires, unless, set, unit, ignore, default_ignores, ignore_case, regex,
        outside_links, poll, user, password_env and password_file.
        """
        if any(map(callable, patterns)):
            raise ConfigError('on() takes the patterns, as in @agent.on("in/*.csv")')

        def decorate(function: F) -> F:
            if self._life:
                raise FilecueError("this agent has been entered; use `await agent.add(handler, pattern)`")
            self._roster.add(*application.read_handler(Handler(function), patterns, keys))
            return function

        return decorate

    async def add(self, handler: HandlerFunction, /, *patterns: Patterns, **keys: Unpack[HandlerKeywords]) -> str:
        """As `on`, at any time. Once it has been entered, any file that lands after this has returned is news.

        Returns the monitor's name. If it raises or is cancelled, the handler has not been added.
        """
        name, table = application.read_handler(Handler(handler, is_added=True), patterns, keys)
        if self._life:
            await self._life.add(name, table)
        else:
            self._roster.add(name, table)
        return name

    async def remove(self, name: str) -> None:
        """Stop a handler's monitor. Runs under way go on, and queued ones wait until the name is added again.

        A few runs may have been admitted already, so their handlers can still start after this has returned.
        """
        if not isinstance(name, str):
            raise ConfigError(
                "remove() takes the name that add() returns, which is the function's unless one was given"
            )
        if self._life:
            await self._life.remove(name)
        else:
            self._roster.remove(name)

    # Its life

    async def __aenter__(self) -> Self:
        if self._life:
            raise RuntimeError("this agent has been entered already")
        self._life = life = Life(self._build, self._roster.handlers, standby=self._standby)
        try:
            await life.entered()
        except BaseException:
            self._life = None
            raise
        assert life.state
        self._state = Path(life.state)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        life = self._life
        assert life
        try:
            await life.leave()
        finally:
            self._life = None
        if kind is None and life.task.done() and not life.task.cancelled():
            life.task.result()

    async def reload(self) -> None:
        """Read the file again. The handlers stay. On ConfigError the old configuration goes on."""
        if not self._has_file:
            raise FilecueError("this agent has no file to read again; use `add` and `remove`")
        life, daemon = self._running()
        reloading = life.apart(daemon.reload)
        await reloading.join()
        reloading.task.result()

    async def submit(self, chain: str, params: Mapping[str, str] | None = None) -> str:
        """Queue a run of a chain, and return its id."""
        _, daemon = self._running()
        operations = Operations(daemon.engine, daemon.config.current, daemon.engine.db.path)
        run_id = await operations.submit(chain, params or {})
        daemon.queue.queued("", chain)
        return run_id

    async def wait_closed(self) -> None:
        """Wait for as long as the agent runs, and raise the error if one ends it."""
        if self._life:
            await asyncio.shield(self._life.task)

    def _running(self) -> tuple[Life, Daemon]:
        if not (self._life and (daemon := self._life.daemon)):
            raise FilecueError("this agent is not active")
        return self._life, daemon
