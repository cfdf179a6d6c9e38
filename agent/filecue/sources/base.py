"""What monitors and inboxes have in common: each has tasks of its own, and is started again when one fails."""

import abc
import logging
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import anyio
import msgspec

from filecue.config.config import Config, LiveConfig
from filecue.detect.monitor import Monitor
from filecue.detect.settle.inspector import Inspector
from filecue.model import text
from filecue.model.errors import FilecueError, LoginError
from filecue.model.holds import Hold
from filecue.model.reports import Report
from filecue.model.runs import Run, RunFile
from filecue.runs.counters import Counters
from filecue.runs.observer import StatusChange
from filecue.runs.queue import RunQueue
from filecue.runs.rules.versions import Finding
from filecue.runs.source import Home
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Apart, Crew, Pulse
from filecue.sources.neighbours import SharedFolders
from filecue.store.database import Db
from filecue_backends.filesystem import Observation, Unreachable, describe

log = logging.getLogger("filecue")

HELD_IN_REPORT = 100
_LONGEST_PAUSE = 60.0
_PAUSE_AFTER_LOGIN = 900.0  # Trying a wrong password often would lock the account.


class Surroundings(NamedTuple):
    """What every source is given."""

    engine: Engine
    config: LiveConfig
    queue: RunQueue
    counters: Counters
    folders: SharedFolders
    changed: Pulse  # Fires when a source has made its first scan, becomes ready or fails.
    wanted_since: dict[str, int]  # For monitors that have had to wait for a takeover, until each has started.


class SupervisedSource(abc.ABC):
    """A `Source` with the life that the agent gives it.

    It is *open* once its runs may start, and *ready* once no change can slip past it. An error in one of its tasks
    closes it, shows in its report, and touches nothing else.
    """

    def __init__(self, around: Surroundings, name: str) -> None:
        self.name, self.identity = name, self.identity_in(around.config.current, name)
        self.failure: Exception | None = None
        self.is_open = self.is_ready = False
        self._around, self._db = around, around.engine.db
        self._monitor: Monitor | None = None
        self._takes_more = True
        self._crew = Crew(self._on_error)
        self._recovery: Apart[None] | None = None
        self._pause = 0.5
        self._is_cancelled = False

    @classmethod
    @abc.abstractmethod
    def identity_in(cls, config: Config, name: str) -> Hashable:
        """The part of the configuration that it cannot take up while it runs."""

    @abc.abstractmethod
    async def serve(self) -> None:
        """Queue runs until it is cancelled, or set its crew to do so."""

    # As a `Source`, which has the contracts

    @property
    def is_direct(self) -> bool:
        return True

    @abc.abstractmethod
    async def inspector(self) -> Inspector: ...

    @abc.abstractmethod
    async def home(self) -> Home: ...

    @abc.abstractmethod
    async def check(self, run: Run, files: list[RunFile]) -> dict[str, Finding]: ...

    @abc.abstractmethod
    def weigh(self, db: Db, run: Run, finding: Finding) -> Finding: ...

    @abc.abstractmethod
    def record_edits(self, db: Db, run: Run, files: list[RunFile], looked: Mapping[str, Observation]) -> None: ...

    @abc.abstractmethod
    def look_again(self, paths: Iterable[str]) -> None: ...

    async def claim(self, run: Run, finding: Finding) -> Finding:
        return finding

    @abc.abstractmethod
    def on_status(self, change: StatusChange) -> None:
        """It hears only of its own runs."""

    # Its life

    @property
    def is_paused(self) -> bool:
        return self.name in self._around.queue.paused

    @property
    def _takes_none(self) -> bool:
        """Whether it leaves ready changes where they are."""
        return self.is_paused

    @property
    def is_starting(self) -> bool:
        """Whether the costly part of its start is still to be done."""
        return not (self.is_ready or self.failure or (self._monitor and self._monitor.has_scanned))

    def start(self) -> None:
        """Call `cancel` and `ended` in the end."""
        self._crew.start_soon(self.serve)

    def _on_error(self, error: Exception) -> None:
        self._recovery = Apart(lambda: self._start_again(error))

    async def _start_again(self, error: Exception) -> None:
        await self._wind_up()
        self._pause = 1 if self.is_ready else min(2 * self._pause, _LONGEST_PAUSE)
        if isinstance(error, LoginError):
            self._pause = _PAUSE_AFTER_LOGIN
        self._failed(FilecueError(str(error)) if isinstance(error, Unreachable) else error, self._pause)
        await anyio.sleep(self._pause)
        if not self._is_cancelled:
            self._crew = Crew(self._on_error)
            self.start()

    async def _wind_up(self) -> None:
        await self._crew.stop()
        if self._monitor:
            self._monitor.end()

    async def catch_up(self) -> None:
        """Wait until what has been found so far has had one settle and is queued, and take nothing after that."""
        self._takes_more = True
        if monitor := self._monitor:
            self.wake()
            await monitor.caught_up(takes_none=lambda: self._takes_none)
        self._takes_more = False

    @property
    def has_work_for_a_run(self) -> bool:
        """Whether a run has asked it for a file since `catch_up`."""
        return False

    async def clear_up(self) -> None:  # noqa: B027
        """Finish with the runs that have ended. Called before the agent stops."""

    async def pass_the_turn(self) -> None:  # noqa: B027
        """Return once the next of its runs may start, if it has an order and one can."""

    def on_orders(self) -> None:  # noqa: B027
        """An operator's command has written to the state."""

    def wake(self) -> None:
        """Call when it may take more than before."""
        if self._monitor:
            self._monitor.progress.fire()

    def cancel(self) -> None:
        self.is_open, self._is_cancelled = False, True
        self._crew.cancel()

    async def ended(self) -> None:
        await self._wind_up()
        if self._recovery:
            await self._recovery.stop()

    def _opened(self) -> None:
        self.is_open = True
        self._around.queue.stirred.fire()

    def _became_ready(self) -> None:
        if self.failure:
            log.info("%s works again", self.name)
        self.is_ready, self.failure = True, None
        self._around.changed.fire()

    def _failed(self, error: Exception, pause: float) -> None:
        if repr(error) != repr(self.failure):
            is_bug = not isinstance(error, FilecueError | OSError)
            again = text.duration(pause)
            log.error("%s has failed, and starts again in %s: %s", self.name, again, describe(error), exc_info=is_bug)
        self.failure, self.is_open, self.is_ready, self._monitor = error, False, False, None
        self._around.changed.fire()

    # How it is doing

    @property
    def snapshot(self) -> int | None:
        return self._monitor.context.snapshot if self._monitor else None

    @property
    def poll_interval(self) -> float:
        own = self._monitor.context.options.poll if self._monitor else None
        return own or self._around.config.current.settings.poll_interval

    def take_news(self) -> bool:
        """Whether its `activity` is likely to have moved since the last call. Far cheaper than asking for that."""
        return True

    def activity(self) -> Hashable:
        """Something that differs whenever the report may."""
        return self._why_it_fails(), self.is_ready, self._monitor and self._monitor.activity()

    def last_good_scan(self) -> float | None:
        return self._monitor.last_good_scan if self._monitor else None

    def long_held(self, before: float, known: Collection[str]) -> Iterator[tuple[str, Hold]]:
        return self._monitor.pending.long_held(before, known) if self._monitor else iter(())

    def overdue_sets(self, known: Collection[str]) -> Iterator[tuple[str, Hold]]:
        return self._monitor.overdue_sets(known) if self._monitor else iter(())

    def report(self) -> Report:
        report = self._monitor.report(HELD_IN_REPORT) if self._monitor else Report()
        mode = "failed" if self.failure else report.mode
        return msgspec.structs.replace(report, mode=mode, failure=self._why_it_fails())

    def _why_it_fails(self) -> str | None:
        return str(self.failure) or repr(self.failure) if self.failure else self._around.queue.faults.get(self.name)


class Registry(dict[str, SupervisedSource]):
    """The sources that run now, by name. As a `RunObserver`, it passes each change on to the run's source."""

    def __init__(self) -> None:
        self.renamed: dict[str, str] = {}  # Runs that are under way still go by the old name.

    def find(self, name: str) -> SupervisedSource | None:
        return self.get(name) or self.get(self.renamed.get(name, ""))

    def on_status(self, change: StatusChange) -> None:
        if source := self.find(change.run.source):
            source.on_status(change)
