"""The `FileSystem` that the engine hands out: each path goes to this host, or to the server that its URL names.

What is for servers is imported at its first use, so that paths on this host cost no more than a look at their start.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from filecue_backends.filesystem import (
    Confined,
    Content,
    EventSource,
    FileSystem,
    Mount,
    Move,
    Moved,
    Observation,
    Resolved,
    Stat,
    Target,
    Traits,
    Version,
)
from filecue_backends.listing import Expected, Listing, Stamp, Visit, Whole
from filecue_backends.local.filesystem import LocalFileSystem
from filecue_backends.paths import Excluded
from filecue_backends.urls import is_url, root_of

if TYPE_CHECKING:
    from filecue_backends.local.endpoint import LocalEndpoint
    from filecue_backends.remote.filesystem import RemoteFiles
    from filecue_backends.remote.server import Server

_NOTHING = Excluded()


class Router:
    """`FileSystem` has the contracts. A server counts as a network mount, whose point is the URL up to its path."""

    __slots__ = ("_local", "_remote_files", "_server_at")

    def __init__(self, local: LocalFileSystem, server_at: "Callable[[str], Awaitable[Server]]") -> None:
        self._local, self._server_at = local, server_at
        self._remote_files: RemoteFiles | None = None

    @property
    def _remote(self) -> "RemoteFiles":
        if self._remote_files is None:
            from filecue_backends.remote.filesystem import RemoteFiles

            self._remote_files = RemoteFiles(self._local, self._server_at, self._local.threads)
        return self._remote_files

    async def endpoint(self, path: str, excluded: Excluded = _NOTHING) -> "Server | LocalEndpoint":
        """For a transfer from or to that path. Raises `Unreachable`."""
        return await self._server_at(path) if is_url(path) else self.here(excluded)

    def here(self, excluded: Excluded = _NOTHING) -> "LocalEndpoint":
        return self._local.endpoint(excluded)

    # For either

    def survey(self, visits: list[Visit], excluded: Excluded, share: str | None) -> Listing:
        if is_url(visits[0].folder):
            return self._remote.survey(visits, excluded)
        return self._local.survey(visits, excluded, share)

    async def stamps(self, folders: list[str], share: str | None) -> list[Stamp | None]:
        return [None] * len(folders) if is_url(share or "") else await self._local.stamps(folders, share)

    async def names(self, folder: str, share: str | None, limit: int | None = None) -> list[str]:
        return await (self._remote.names(folder, limit) if is_url(folder) else self._local.names(folder, share, limit))

    async def look(self, targets: list[Target], excluded: Excluded, *, probe: bool) -> dict[str, Observation]:
        if not (remote := [target for target in targets if is_url(target.folder)]):
            return await self._local.look(targets, excluded, probe=probe)
        found, local = await self._remote.look(remote, excluded), [one for one in targets if not is_url(one.folder)]
        return found | await self._local.look(local, excluded, probe=probe)

    async def look_up(self, paths: list[str], whole: Whole | None = None) -> list[Observation]:
        if not any(map(is_url, paths)):
            return await self._local.look_up(paths, whole)
        return [await self._remote.look_up(p) if is_url(p) else (await self.look_up([p], whole))[0] for p in paths]

    async def resolve(self, path: str, blamed: str) -> Resolved:
        return await (self._remote.resolve(path) if is_url(path) else self._local.resolve(path, blamed))

    async def mount_of(self, folder: str, known: list[Mount]) -> tuple[Mount, str | None]:
        return (Mount(root_of(folder), True), None) if is_url(folder) else await self._local.mount_of(folder, known)

    async def read(self, path: str, expected: Stat, limit: int, share: str | None = None) -> Content:
        if is_url(path):
            return await self._remote.read(path, expected, limit)
        return await self._local.read(path, expected, limit, share)

    async def digest(
        self, path: str, expected: Stat, algorithm: str, share: str | None = None, whole: Whole | None = None
    ) -> Content:
        if is_url(path):
            return await self._remote.digest(path, expected, algorithm)
        return await self._local.digest(path, expected, algorithm, share, whole)

    async def read_all(self, files: list[tuple[str, Stat]], limit: int, share: str | None = None) -> list[Content]:
        if any(is_url(path) for path, _ in files):
            return [await self.read(*file, limit, share) for file in files]
        return await self._local.read_all(files, limit, share)

    async def digest_all(
        self, files: list[tuple[str, Stat, str]], share: str | None = None, whole: Whole | None = None
    ) -> list[Content]:
        if any(is_url(path) for path, _, _ in files):
            return [await self.digest(*file, share, whole) for file in files]
        return await self._local.digest_all(files, share, whole)

    async def move(self, batch: list[Move], excluded: Excluded) -> list[Moved]:
        local = [one for one in batch if not (is_url(one.source.path) or is_url(one.target.path))]
        moved = await self._local.move(local, excluded) if local else []
        if len(local) == len(batch):
            return moved
        from filecue_backends.remote.moves import Mover

        results = {one.source.path: result for one, result in zip(local, moved, strict=True)}
        for one in (one for one in batch if one.source.path not in results):
            if one.leader in results and results[one.leader].target is None:
                results[one.source.path] = Moved(None)
            else:
                source, target = await self.endpoint(one.source.path), await self.endpoint(one.target.path, excluded)
                results[one.source.path] = await Mover(one, source, target).carry_out()
        return [results[one.source.path] for one in batch]

    # For this host alone

    @property
    def patience(self) -> float:
        return self._local.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._local.patience = seconds

    @property
    def traits(self) -> Traits:
        return self._local.traits

    async def log_in(self, user: str, password: str | None) -> None:
        await self._local.log_in(user, password)

    def is_stuck(self, share_or_folder: str) -> bool:
        return self._local.is_stuck(share_or_folder)

    def events(self, settle: float) -> EventSource:
        return self._local.events(settle)

    @contextlib.asynccontextmanager
    async def in_parallel(self) -> AsyncIterator[list[FileSystem]]:
        """None for one who uses a server, where the network is what takes the time."""
        if self._remote_files:
            yield []
            return
        async with self._local.in_parallel() as workers:
            yield workers

    async def moved_stamps(self, folders: list[str], expected: list[Stamp | None]) -> list[int]:
        return await self._local.moved_stamps(folders, expected)

    async def are_unchanged(self, folders: list[Expected]) -> list[bool]:
        return await self._local.are_unchanged(folders)

    async def being_written(self) -> dict[str, set[str]]:
        return await self._local.being_written()

    async def create(self, file: Confined, data: bytes, excluded: Excluded) -> None:
        await self._local.create(file, data, excluded)

    async def replace(self, path: str, data: bytes | None) -> None:
        await self._local.replace(path, data)

    async def remove(self, file: Confined, version: Version | None, excluded: Excluded) -> None:
        await self._local.remove(file, version, excluded)
