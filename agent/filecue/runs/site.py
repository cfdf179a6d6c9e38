"""What a run needs of the agent around it."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from filecue.config.config import Config
from filecue.model.runs import Run, RunFile
from filecue.runs.counters import Counters
from filecue.runs.queue import Seen
from filecue.runtime.engine import Engine
from filecue_backends.blocking.disk import Disk
from filecue_backends.local.stats import Stat

# An agent that was started by another's job must not pass that job's values on.
_OF_A_RUN = re.compile(rb"FILECUE_(PARAM_.*|PATH|EVENT|MONITOR|STEP_STATUS|EXIT_CODE|DURATION)")


class Feed(Protocol):
    """The monitor or inbox that a run came from."""

    @property
    def is_open(self) -> bool: ...

    @property
    def disk(self) -> Disk: ...

    @property
    def allows_open(self) -> bool: ...

    async def look(self, files: list[RunFile]) -> dict[str, Seen]:
        """A last look at created and modified files, before the first step."""

    async def claim(self, run: Run) -> Seen | None:
        """Called when nothing else keeps a run from starting. Returns what does, if others could start it too."""

    async def companions(self, versions: dict[str, Stat]) -> dict[str, Stat]:
        """The markers and checksum files that move with these files."""

    def base_of(self, path: str) -> str:
        """The folder below which a file's subfolders are kept when it is moved."""

    def hint(self, path: str) -> None: ...

    def on_run_begin(self, files: list[RunFile]) -> None: ...

    def on_run_end(self, run: Run, files: list[RunFile]) -> None: ...


class Site:
    def __init__(self, engine: Engine, config: Config) -> None:
        self.engine, self.db = engine, engine.db
        self.feeds: Mapping[str, Feed] = {}
        self.publish: Callable[[str, str, bytes], Awaitable[None]] | None = None
        self.on_queued: Callable[[str, str, float], None] = lambda *_: None
        self.on_opened: Callable[[], None] = lambda: None
        self.spare_run_files: list[str] = []
        self.counters = Counters()
        self.is_stopping = False
        self.use(config)

    def use(self, config: Config) -> None:
        self.config = config
        withheld = {b"NOTIFY_SOCKET", *map(os.fsencode, config.secret_variables)}
        self.environment = {k: v for k, v in os.environb.items() if k not in withheld and not _OF_A_RUN.fullmatch(k)}
