"""The monitors that watch one folder, and which of the files in it still need a sibling."""

import bisect
import contextlib
import functools
import itertools
import time
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

import anyio
import msgspec

from filecue.config.config import Config
from filecue.detect.settle.diff import diff
from filecue.detect.settle.gates import Gates
from filecue.detect.settle.inspector import Inspector
from filecue.detect.spec import spec_for
from filecue.model import siblings
from filecue.model.options import MonitorOptions
from filecue.model.records import Mark
from filecue.model.selection import Scope, Selection
from filecue.runtime.engine import Engine
from filecue.sources.snapshot import SnapshotWriter
from filecue.store import run_files
from filecue.store.database import Db
from filecue_backends.filesystem import Observation
from filecue_backends.paths import split, within

# A listing is used again for this many times as long as it took, so that emptying a big folder is not quadratic.
_LISTING_LASTS = 20
_LISTINGS_KEPT = 4


class Neighbour(NamedTuple):
    """A monitor that runs jobs for files in one folder."""

    name: str
    options: MonitorOptions
    scope: Scope
    gates: Gates

    def still_wants(self, db: Db, path: str, seen: Observation, but_for_run: int, sibling: str | None) -> bool:
        """Whether the file has yet to have its run here. One that has come to its moves has had it.

        With the version of a `sibling`, a file does not count if that belongs to the one which had its name before.
        """
        if seen.stat is None:
            return False
        for run, _ in run_files.holders(db, self.name, path):
            if run.finished is None and run.cursor.phase != "moves" and run.seq != but_for_run:
                return True
        snapshot = SnapshotWriter.of(db, self.name)
        row, release = (snapshot.row(path), snapshot.release(path)) if snapshot else (None, None)
        if release and release.has_left and sibling in release.siblings:
            return False
        verdict = diff(row, seen.stat, seen.birth, self.options)
        return (verdict is not None and verdict.event is not None) or (row is not None and row.mark is Mark.SMALL)


class Neighbours:
    """For one configuration. It costs nothing unless a monitor in it has a gate."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.at = functools.lru_cache(maxsize=256)(self._at)

    @functools.cached_property
    def _roots(self) -> list[tuple[str, str]]:
        working = (name for name, table in self._config.monitors.items() if table.actions())
        patterns = ((name, one) for name in working for one in spec_for(self._config, name).criteria().patterns)
        return [(name, one.fixed if one.segments else split(one.fixed)[0]) for name, one in patterns]

    def _at(self, folder: str) -> tuple[Neighbour, ...]:
        """Those that watch the folder, if any of them has a gate."""
        found = []
        for name in dict.fromkeys(
            name for name, root in (self._roots if self._config.has_gates else ()) if within(folder, root)
        ):
            spec = spec_for(self._config, name)
            if scope := Selection(spec.criteria()).scope(folder):
                existing = spec.options.expects_files
                options = (
                    spec.options
                    if spec.options.existing is not None
                    else msgspec.structs.replace(spec.options, existing=existing)
                )
                found.append(Neighbour(name, options, scope, Gates(options)))
        return tuple(found) if any(one.options.gated for one in found) else ()

    def matching(self, path: str) -> list[Neighbour]:
        """Those that have a job for this file."""
        folder, name = split(path)
        return [one for one in self.at(folder) if self.has_job(one, name)]

    def has_job(self, neighbour: Neighbour, name: str) -> bool:
        return neighbour.scope.wants(name) and self._config.route_for(neighbour.name, name) is not None

    def needing(self, sibling: str, names: list[str]) -> Iterator[tuple[Neighbour, str]]:
        """Which of the sorted `names` in its folder have this sibling, and for which monitor."""
        folder, own = split(sibling)
        for neighbour in self.at(folder):
            for _, template in neighbour.gates.templates:
                if (start := siblings.start_of_owner(template, own)) is not None:
                    later = (names[index] for index in range(bisect.bisect_left(names, start), len(names)))
                    for name in itertools.takewhile(lambda name, start=start: name.startswith(start), later):  # type: ignore[misc]
                        if name != own and siblings.name_for(template, name) == own and self.has_job(neighbour, name):
                            yield neighbour, name

    def may_be_needed(self, path: str) -> bool:
        """Whether its name has the form of a sibling."""
        folder, name = split(path)
        templates = (template for one in self.at(folder) for _, template in one.gates.templates)
        return any(siblings.start_of_owner(template, name) is not None for template in templates)


class SharedFolders:
    """What all monitors share of folders with siblings in them. It outlasts a reload, as runs do.

    One run at a time plans its moves in such a folder, and commits them before the next looks. So of several runs that
    share a sibling and end together, exactly one is the last.
    """

    def __init__(self, engine: Engine) -> None:
        self._threads = engine.threads
        self._locks: weakref.WeakValueDictionary[str, anyio.Lock] = weakref.WeakValueDictionary()
        self._listings: dict[str, tuple[float, list[str]]] = {}
        self.neighbours = functools.lru_cache(maxsize=1)(Neighbours)

    @contextlib.asynccontextmanager
    async def taking_turns(self, folders: Iterable[str]) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for folder in sorted(folders):
                await stack.enter_async_context(self._locks.setdefault(folder, anyio.Lock()))
            yield

    async def names_in(self, folder: str, inspector: Inspector) -> list[str]:
        """Sorted. Raises `Unreachable`."""
        good_until, names = self._listings.pop(folder, (0.0, []))
        if (began := time.monotonic()) >= good_until:
            names = await inspector.fs.names(folder, inspector.place(folder).share)
            await self._threads.submit(names.sort)
            good_until = began + min(_LISTING_LASTS * (time.monotonic() - began), len(names) / 10_000)
        self._listings[folder] = (good_until, names)
        if len(self._listings) > _LISTINGS_KEPT:
            del self._listings[next(iter(self._listings))]
        return names
