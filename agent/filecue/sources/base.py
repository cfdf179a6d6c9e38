"""What brings files to the agent, each in a task of its own that is started again when it fails."""

import abc
import logging
import os
from collections.abc import Hashable

import anyio
import msgspec

from filecue.detect.monitor import Monitor, Report
from filecue.model import text
from filecue.model.errors import FilecueError, LoginError
from filecue.model.runs import Run, RunFile
from filecue.runs.queue import Seen
from filecue.runs.site import Site
from filecue.runtime.tasks import Pulse
from filecue_backends.blocking.disk import Disk
from filecue_backends.local.stats import Stat

log = logging.getLogger("filecue")

HELD_IN_REPORT = 100
_LONGEST_PAUSE = 60.0
_PAUSE_AFTER_LOGIN = 900.0  # Trying a wrong password often would lock the account.


class Feed(abc.ABC):
    def __init__(self, site: Site, name: str, changed: Pulse) -> None:
        """`changed` fires when the feed becomes ready or fails."""
        self.site, self.name, self._changed = site, name, changed
        self.identity = self.identity_in(site, name)
        self.disk = Disk(site.engine.traffic)
        self.monitor: Monitor | None = None
        self.failure: Exception | None = None
        self.is_open = self.is_ready = self.allows_open = False
        self.is_paused = False
        self.takes_more = True
        self._scope = anyio.CancelScope()
        self._ended = Pulse()

    @classmethod
    @abc.abstractmethod
    def identity_in(cls, site: Site, name: str) -> Hashable:
        """The part of the configuration that it cannot take up while it runs."""

    @abc.abstractmethod
    async def serve(self) -> None: ...

    @abc.abstractmethod
    async def look(self, files: list[RunFile]) -> dict[str, Seen]: ...

    @abc.abstractmethod
    def base_of(self, path: str) -> str: ...

    async def claim(self, run: Run) -> Seen | None:
        return None

    async def companions(self, versions: dict[str, Stat]) -> dict[str, Stat]:
        return {}

    def hint(self, path: str) -> None:
        if self.monitor:
            self.monitor.hint(path)

    def on_run_begin(self, files: list[RunFile]) -> None:  # noqa: B027
        pass

    def on_run_end(self, run: Run, files: list[RunFile]) -> None:  # noqa: B027
        pass

    async def clear_up(self) -> None:  # noqa: B027
        """Finish with the runs that have ended. Called before the agent stops."""

    async def catch_up(self) -> None:
        """Wait until what the first scan found has had one settle and is queued, and take nothing after that."""
        put_off = True
        while self.monitor and not self.failure:
            pending = self.monitor.pending
            if put_off or self.monitor.sweeper.has_put_off_folders:  # A huge backlog is taken in several walks.
                put_off = self.monitor.sweeper.has_put_off_folders or pending.has_hints
                pending.owe_settle()
            elif not pending.owes_settle and (self.is_paused or not pending.has_undelivered):
                break
            await anyio.sleep(0.01)
        self.takes_more = False

    def set_paused(self, is_paused: bool) -> None:
        if is_paused != self.is_paused:
            self.is_paused = is_paused
            if self.monitor:
                self.monitor.pending.progress.fire()

    def activity(self) -> Hashable:
        """Something that differs whenever the report may."""
        monitor = self.monitor
        return self.failure, self.is_ready, monitor and (id(monitor), monitor.activity())

    def last_good_scan(self) -> float | None:
        return self.monitor.sweeper.last_good_scan if self.monitor and self.monitor.is_open else None

    def report(self) -> Report:
        report = self.monitor.report(HELD_IN_REPORT) if self.monitor else Report()
        return msgspec.structs.replace(report, mode="failed", failure=str(self.failure)) if self.failure else report

    def opened(self) -> None:
        self.is_open = True
        self.site.on_opened()

    def became_ready(self) -> None:
        if self.failure:
            log.info("%s works again", self.name)
        self.is_ready, self.failure = True, None
        self._changed.fire()

    async def run(self) -> None:
        pause = 0.5
        try:
            with self._scope:
                while True:
                    try:
                        await self.serve()
                    except Exception as error:
                        pause = 1 if self.is_ready else min(2 * pause, _LONGEST_PAUSE)
                        pause = _PAUSE_AFTER_LOGIN if isinstance(error, LoginError) else pause
                        self._failed(error, pause)
                    await anyio.sleep(pause)
        finally:
            self._ended.fire()

    def _failed(self, error: Exception, pause: float) -> None:
        if str(error) != str(self.failure):
            is_bug = not isinstance(error, FilecueError | OSError)
            reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            log.error(
                "%s has failed, and starts again in %s: %s", self.name, text.duration(pause), reason, exc_info=is_bug
            )
        self.failure, self.is_open, self.is_ready, self.monitor = error, False, False, None
        self._changed.fire()

    def cancel(self) -> None:
        self.is_open = False
        self._scope.cancel()

    async def ended(self) -> None:
        await self._ended.wait_for(lambda: self._ended.fired)
