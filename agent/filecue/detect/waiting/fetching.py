"""Fetching the changes of a wait or a watch into the folder that its user has named."""

import asyncio
import os

from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry, with_others
from filecue.detect.settle.pending import SETTLING
from filecue.model.errors import FilecueError
from filecue.model.holds import Hold, HoldKind
from filecue.model.text import show
from filecue_backends.endpoint import Changed, Kept, Refused, may_pass, side_by_side
from filecue_backends.filesystem import Unreachable, describe
from filecue_backends.paths import fit_name, join, second_name, split, tag_of
from filecue_backends.urls import is_url

_AGAIN_AFTER = 2.0


class Fetcher:
    """A copy takes the place of an earlier one, as a new version does on a disk. It is synced before it is reported."""

    def __init__(self, monitor: Monitor, folder: str) -> None:
        self._monitor, self._context, self._folder = monitor, monitor.context, folder
        self._fs = self._context.engine.files()  # With its full patience, since a wait's timeout ends no transfer.
        # What a kill has left of a copy is overwritten by the next try. Without a snapshot, two may come at once.
        engine = self._context.engine
        self._owner = f"{engine.db.path}/{self._context.snapshot}" if engine.remembers else os.urandom(8).hex()

    async def fetch(self, taken: list[Entry]) -> list[Entry]:
        """Those that have their copies now, with all of their sets. The others are held, and come again."""
        places: set[str] = set()
        for entry in with_others(taken):
            entry.copy = self._place_for(entry, places) if entry.stat and is_url(entry.path) else ""
            places.add(entry.copy)
        wanted = [entry for entry in with_others(taken) if entry.copy]
        try:
            holds = dict(zip(wanted, await side_by_side(self._fetch, wanted), strict=True))
            for folder in {split(entry.copy)[0] for entry in wanted if not holds[entry]}:
                await self._fs.here().sync(folder)
        except Unreachable as error:
            holds = dict.fromkeys(wanted, _cannot_fetch(error))
        except OSError as error:
            raise FilecueError(f"cannot fetch into {show(self._folder)}: {describe(error)}") from None
        except asyncio.CancelledError:
            for entry in taken:
                self._monitor.pending.give_back(entry, 0, SETTLING)
            raise
        fetched = []
        for entry in taken:
            if hold := next(filter(None, map(holds.get, with_others([entry]))), None):
                self._monitor.pending.give_back(entry, 0 if hold is SETTLING else _AGAIN_AFTER, hold)
            else:
                fetched.append(entry)
        return fetched

    def _place_for(self, entry: Entry, taken: set[str]) -> str:
        """It keeps its subfolders. Two patterns can give two files one place, and S3 has longer names than a disk."""
        below = entry.folder.path.removeprefix(min(entry.folder.scope.bases, key=len, default=entry.folder.path))
        folder = os.path.join(self._folder, *(fit_name(name, "") for name in below.split("/") if name))
        is_free = fit_name(entry.name, "") == entry.name and join(folder, entry.name) not in taken
        return join(folder, entry.name if is_free else second_name(entry.name, tag_of(entry.path)))

    async def _fetch(self, entry: Entry) -> Hold | None:
        assert entry.stat
        stat, may_change = entry.stat, self._context.options.takes_changing_files
        try:
            content = (await self._fs.endpoint(entry.path)).blocks(entry.path, stat, may_change=may_change)
            tag = tag_of(self._owner + entry.path)
            await self._fs.here().put(entry.copy, tag, content, stat.size, Kept(stat.mtime), synced=True)
        except Changed:
            return SETTLING
        except (Unreachable, OSError) as error:
            # One odd file must not keep the others back. S3 can have a file and a folder of the same name.
            is_odd = isinstance(error, Refused | IsADirectoryError | NotADirectoryError)
            if not (may_pass(error) or is_odd):
                raise
            return _cannot_fetch(error)
        return None


def _cannot_fetch(error: Exception) -> Hold:
    return Hold(HoldKind.UNAVAILABLE, f"cannot fetch it: {describe(error)}")
