"""The private copies that jobs get of files on servers."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Mapping

from filecue.model.runs import Run
from filecue.runs.observer import StatusChange
from filecue.runtime.engine import Engine
from filecue.store import location
from filecue_backends.filesystem import Stat
from filecue_backends.paths import fit_name, second_name, split, tag_of
from filecue_backends.system import accounts


class Copies:
    """A run keeps its copies from step to step, and while it waits for a retry. As a `RunObserver`, it hears the end.

    A copy has the size and mtime of its version, which shows whether a job has touched it. They are not synced, so none
    outlasts the agent: call `clear` before the first run, and after the last.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, self._top = engine, location.copies(engine.db.path)
        self._holders: set[str] = set()  # The ids of runs.

    def folder_of(self, run: Run) -> str:
        return f"{self._top}/{run.id}"

    def place_of(self, run: Run, url: str) -> str:
        """Files that share a folder there share one here, but no name of a server's folder is used for it."""
        folder, name = split(url)
        name = name if fit_name(name, "") == name else second_name(name, tag_of(name))
        return f"{self.folder_of(run)}/{tag_of(folder)}/{name}"

    async def provide(self, run: Run, versions: Mapping[str, Stat], *, may_change: bool, may_lack: bool) -> None:
        """See to it that each is at its place. Raises `Changed`, `Unreachable` and OSError.

        If it `may_lack` them, those that have changed or are refused have no copy.
        """
        from filecue_backends.endpoint import Changed, Kept, Refused, side_by_side

        fs = self._engine.files()
        here, is_first = fs.here(), run.id not in self._holders
        self._holders.add(run.id)

        async def fetch(url: str) -> None:
            place, stat = self.place_of(run, url), versions[url]
            if found := None if is_first else await here.stat(place):
                if found.has_size_and_mtime_of(stat):
                    return
                await here.delete(place, found)
            with contextlib.suppress(*((Changed, Refused) if may_lack else ())):
                content = (await fs.endpoint(url)).blocks(url, stat, may_change=may_change)
                await here.put(place, tag_of(url), content, stat.size, Kept(stat.mtime), synced=False)

        if is_first:
            await self._engine.threads.submit(lambda: os.makedirs(self._top, 0o700, exist_ok=True))
        await side_by_side(fetch, list(versions))

    async def drop(self, run: Run) -> None:
        if run.id in self._holders:
            await self._remove(run)

    def on_status(self, change: StatusChange) -> None:
        if change.run.finished is not None and change.run.id in self._holders:
            self._remove(change.run)

    def _remove(self, run: Run) -> "asyncio.Future[None]":
        self._holders.remove(run.id)
        return self._engine.threads.submit(lambda: shutil.rmtree(self.folder_of(run), ignore_errors=True))

    async def clear(self) -> None:
        await self._engine.threads.finish(self._clear)

    def _clear(self) -> None:
        with contextlib.suppress(OSError):
            for name in os.listdir(self._top):
                accounts.take_back(f"{self._top}/{name}")
            shutil.rmtree(self._top, ignore_errors=True)
