"""The last look at a run's files, which short jobs share."""

import asyncio
import time
from collections.abc import Callable

from filecue.jobs.queue import Seen
from filecue.jobs.site import Feed
from filecue.model.runs import RunFile

# About as long as the commit and the start of a process that follow a look can take anyway.
_FRESH_FOR = 0.025
_FILES_AHEAD = 16


class Lookout:
    """For one monitor. While its runs start in quick succession, one trip to the disk serves the next few too."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._seen: dict[RunFile, Seen] = {}
        self._began = 0.0
        self._sharing: asyncio.Event | None = None

    async def look(self, files: list[RunFile], upcoming: Callable[[int], list[RunFile]]) -> dict[str, Seen]:
        if self._sharing:
            await self._sharing.wait()
        age = time.monotonic() - self._began
        if age < _FRESH_FOR and all(file in self._seen for file in files):
            return {file.path: self._seen.pop(file) for file in files}
        self._seen, self._began = {}, time.monotonic()
        if age > 2 * _FRESH_FOR or self._sharing or len(files) > 1:
            return await self.feed.look(files)
        ahead = [file for file in upcoming(_FILES_AHEAD) if file.stat and file not in files]
        self._sharing = asyncio.Event()
        try:
            seen = await self.feed.look(files + ahead)
            self._seen = {file: seen[file.path] for file in ahead}
        finally:
            self._sharing.set()
            self._sharing = None
        return {file.path: seen[file.path] for file in files}
