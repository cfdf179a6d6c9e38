"""`FileSystem` for this host: each call is a blocking operation, run in a thread or in a helper process."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from filecue_backends.blocking import users
from filecue_backends.blocking.disk import Disk, Traffic
from filecue_backends.blocking.helpers import HelperError, Helpers, command
from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import (
    NO_ANSWER,
    Confined,
    Content,
    EventSource,
    FileSystem,
    Mount,
    Move,
    Moved,
    Observation,
    Resolved,
    Stalled,
    Stat,
    Target,
    Traits,
    Unreachable,
    Version,
)
from filecue_backends.listing import Expected, Listing, Stamp, Unavailable, Visit, Whole
from filecue_backends.local import content, look, mounts, moves, scan, writing
from filecue_backends.local.events import Events
from filecue_backends.paths import Excluded, join, split
from filecue_backends.system import linux

if TYPE_CHECKING:
    from filecue_backends.local.endpoint import LocalEndpoint

_MOST_SCANNERS = 3


class LocalHost:
    """What all the `LocalFileSystem`s of one event loop share: threads, watchers and helper processes.

    There is one `Events` for each step length, and one set of helpers for each login. All last until `close`.
    """

    def __init__(self, threads: Threads, *, shares_loop: bool = True) -> None:
        """`shares_loop` says that the loop is an application's, which must not be stalled for long."""
        self.threads, self.traffic = threads, Traffic(threads)
        self._folders_per_watcher = 200 if shares_loop else 2000  # Arming stalls the loop for about 0.1 ms a folder.
        self._events: dict[int, Events] = {}
        self._helpers: dict[tuple[str, str | None], Helpers | None] = {}
        self._logging_in, self._reading_proc = asyncio.Lock(), asyncio.Lock()
        self._being_written: tuple[float, dict[str, set[str]]] = (-math.inf, {})
        self.leases_any_file = False

    async def learn_rights(self) -> None:
        """They are read from /proc, which is no work for the loop. Until then, the fewest are assumed."""
        self.leases_any_file = await self.threads.submit(lambda: linux.may_lease(owner=-1))

    def files(self) -> "LocalFileSystem":
        return LocalFileSystem(self, Disk(self.traffic))

    def events(self, settle: float) -> Events:
        # Each watcher wakes once a step, and a change waits for that. It hardly shows beside a long settle.
        step_ms = 3 if settle < 0.1 else 20 if settle < 1 else 100
        if step_ms not in self._events:
            self._events[step_ms] = Events(step_ms, self._folders_per_watcher)
        return self._events[step_ms]

    async def helpers_for(self, user: str, password: str | None) -> Helpers | None:
        async with self._logging_in:
            if (user, password) not in self._helpers:

                def log_in() -> None:
                    self._helpers[user, password] = users.helpers_for(user, password)

                await self.threads.finish(log_in, lasting=True)
        return self._helpers[user, password]

    async def being_written(self) -> dict[str, set[str]]:
        """One pass over /proc serves all monitors."""
        async with self._reading_proc:
            if time.monotonic() - self._being_written[0] > 1:
                by_folder: dict[str, set[str]] = {}
                for folder, name in map(split, await Disk(self.traffic).call(look.open_paths)):
                    by_folder.setdefault(folder, set()).add(name)
                self._being_written = (time.monotonic(), by_folder)
        return self._being_written[1]

    async def close(self) -> None:
        for events in self._events.values():
            await events.close()
        for helpers in filter(None, self._helpers.values()):
            await self.threads.submit(helpers.close)


class LocalFileSystem:
    """`FileSystem` has the contract of each method."""

    __slots__ = ("_disk", "_host", "_scanners")

    def __init__(self, host: LocalHost, disk: Disk, scanners: Helpers | None = None) -> None:
        self._host, self._disk, self._scanners = host, disk, scanners

    @property
    def patience(self) -> float:
        return self._disk.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._disk.patience = seconds

    @property
    def traits(self) -> Traits:
        is_direct = self._disk.helpers is None
        return Traits(sees_all_writers=is_direct and self._host.leases_any_file, is_direct=is_direct)

    @property
    def threads(self) -> Threads:
        return self._host.threads

    def endpoint(self, excluded: Excluded) -> "LocalEndpoint":
        """As our own user."""
        from filecue_backends.local.endpoint import LocalEndpoint

        return LocalEndpoint(Disk(self._host.traffic), excluded)

    async def log_in(self, user: str, password: str | None) -> None:
        self._disk.helpers = await self._host.helpers_for(user, password)

    def is_stuck(self, share_or_folder: str) -> bool:
        return self._disk.is_stuck(share_or_folder)

    def events(self, settle: float) -> EventSource:
        return self._host.events(settle)

    def survey(self, visits: list[Visit], excluded: Excluded, share: str | None) -> Listing:
        return self._disk.stream(scan.survey, visits, excluded, share=share, helpers=self._scanners)

    @contextlib.asynccontextmanager
    async def in_parallel(self) -> AsyncIterator[list[FileSystem]]:
        """Processes, since a scan is bound by the GIL."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if cores == 1 or self._disk.helpers:
            yield []
            return
        scanners = Helpers(command())
        try:
            yield [LocalFileSystem(self._host, self._disk, scanners)] * min(cores, _MOST_SCANNERS)
        finally:
            await self._host.threads.finish(scanners.close)

    async def stamps(self, folders: list[str], share: str | None) -> list[Stamp | None]:
        return await self._disk.call(scan.stamps, folders, share=share)

    async def moved_stamps(self, folders: list[str], expected: list[Stamp | None]) -> list[int]:
        return await self._disk.call(scan.moved_stamps, folders, expected)

    async def are_unchanged(self, folders: list[Expected]) -> list[bool]:
        return await self._disk.call(scan.are_unchanged, folders)

    async def names(self, folder: str, share: str | None, limit: int | None = None) -> list[str]:
        return await self._disk.call(scan.names, folder, limit, share=share)

    async def look(self, targets: list[Target], excluded: Excluded, *, probe: bool) -> dict[str, Observation]:
        by_share: dict[str | None, list[Target]] = {}
        for target in targets:
            if not self.is_stuck(target.share or target.folder):
                by_share.setdefault(target.share, []).append(target)
        found: dict[str, Observation] = {}
        scanners = self._scanners if linux.passes_cap_lease_on() else None
        unanswered = Observation("unknown", reason=NO_ANSWER)
        for share, batch in by_share.items():
            stream = self._disk.stream(look.look, batch, excluded, probe, share=share, helpers=scanners)
            try:
                results = await stream.next(math.inf)
            except Unreachable as error:
                if scanners and isinstance(error, HelperError):  # An embedded interpreter may not start one.
                    self._scanners = None
                    return await self.look(targets, excluded, probe=probe)
                results, unanswered = stream.salvage(), Observation("unknown", reason=str(error))
            for target, observations in zip(batch, results, strict=False):
                prefix = join(target.folder, "")
                found.update(zip([prefix + name for name in target.names], observations, strict=True))
        for target in targets if len(found) < sum(len(target.names) for target in targets) else ():
            for name in target.names:
                found.setdefault(join(target.folder, name), unanswered)
        return found

    async def look_up(self, paths: list[str], whole: Whole | None = None) -> list[Observation]:
        self._require_answers(split(path)[0] for path in paths)
        return await self._disk.call(look.look_up, paths, whole)

    async def resolve(self, path: str, blamed: str) -> Resolved:
        self._require_answers([blamed])
        return await self._disk.call(look.resolve, path, blamed)

    async def mount_of(self, folder: str, known: list[Mount]) -> tuple[Mount, str | None]:
        self._require_answers([folder])
        return await self._disk.call(mounts.under, folder, known)

    async def being_written(self) -> dict[str, set[str]]:
        return await self._host.being_written()

    async def read(self, path: str, expected: Stat, limit: int, share: str | None = None) -> Content:
        return await self._disk.call(content.read, path, expected, limit, share=share)

    async def digest(
        self, path: str, expected: Stat, algorithm: str, share: str | None = None, whole: Whole | None = None
    ) -> Content:
        return await self._disk.call(content.digest, path, expected, algorithm, whole, share=share)

    async def read_all(self, files: list[tuple[str, Stat]], limit: int, share: str | None = None) -> list[Content]:
        return await self._disk.stream(content.read_all, files, limit, share=share).next(math.inf) if files else []

    async def digest_all(
        self, files: list[tuple[str, Stat, str]], share: str | None = None, whole: Whole | None = None
    ) -> list[Content]:
        return await self._disk.stream(content.digest_all, files, whole, share=share).next(math.inf) if files else []

    async def create(self, file: Confined, data: bytes, excluded: Excluded) -> None:
        await self._disk.call(writing.create, file, data, excluded)

    async def replace(self, path: str, data: bytes | None) -> None:
        await self._disk.call(writing.replace, path, data)

    async def move(self, batch: list[Move], excluded: Excluded) -> list[Moved]:
        self._require_answers({split(end.path)[0] for one in batch for end in (one.source, one.target)})
        moved: list[Moved] | Unavailable = await self._disk.call(moves.move, batch, excluded)
        if isinstance(moved, Unavailable):
            raise Unreachable(moved.reason)
        return moved

    async def remove(self, file: Confined, version: Version | None, excluded: Excluded) -> None:
        self._require_answers([split(file.path)[0]])
        await self._disk.call(writing.remove, file, version, excluded)

    def _require_answers(self, folders: Iterable[str]) -> None:
        """A further call into a folder that hangs would only cost a further thread."""
        for folder in filter(self.is_stuck, folders):
            raise Stalled(folder)
