"""The part of `FileSystem` that is for URLs. It is the same for every protocol."""

import asyncio
import contextlib
import hashlib
import math
import os
import struct
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from filecue_backends.blocking.disk import PATIENCE
from filecue_backends.blocking.threads import Threads
from filecue_backends.endpoint import NO_FILE, Changed, Refused, digest_of, side_by_side
from filecue_backends.filesystem import (
    NO_ANSWER,
    Content,
    FileSystem,
    Mount,
    Observation,
    Resolved,
    Stat,
    Target,
    Unreachable,
    describe,
)
from filecue_backends.listing import Finding, LeftOut, Listed, Missing, Page, Stamp, Unavailable, Visit, paginate
from filecue_backends.paths import Excluded, join, split, within
from filecue_backends.remote.server import ABSENT, SECOND, Contents, Server
from filecue_backends.urls import root_of

T = TypeVar("T")

_NO_STAMP = Stamp(0, 0, 0, 0)
_FOLDERS_AT_ONCE, _LOOKS_AT_ONCE = 8, 64
_WORTH_A_LISTING = 16  # Names that are looked at together,
_LISTED_FOR_A_LOOK = 10  # and how many a listing gives for the cost of a look at one.
_SHORTEST_PATIENCE = 10.0  # A login alone can take seconds.
_ANY_CLOCK_AGREES = 86400 * SECOND  # A server may even take its local time for UTC.
_pack = struct.Struct("4q").pack


class RemoteFiles:
    """One user's. `FileSystem` has the contracts."""

    def __init__(self, user: FileSystem, server_at: Callable[[str], Awaitable[Server]], threads: Threads) -> None:
        self._user, self._server_at, self._threads = user, server_at, threads
        self._sizes: dict[str, int] = {}  # Of the big folders, as they were last listed.
        self._given_up: dict[Server, float] = {}  # Those that were too slow for it, and when each had last answered.

    async def _ask(self, url: str, question: Callable[[Server], Awaitable[T]]) -> T:
        """A user who is in a hurry, as a wait is after its timeout, gives up sooner than the server's others."""
        server, began = await self._server_at(url), time.monotonic()
        if self._given_up.get(server) == server.heard:
            raise Unreachable(NO_ANSWER)

        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            timer, patience = loop.call_later(1, check), max(self._user.patience, _SHORTEST_PATIENCE)
            if patience < PATIENCE and not server.timeout and time.monotonic() - max(began, server.heard) > patience:
                scope.cancel()

        loop = asyncio.get_running_loop()
        timer = loop.call_later(1, check)
        with anyio.CancelScope() as scope:
            try:
                return await question(server)
            finally:
                timer.cancel()
        self._given_up[server] = server.heard
        raise Unreachable(NO_ANSWER)

    # Folders

    def survey(self, visits: list[Visit], excluded: Excluded) -> "_Survey":
        return _Survey(visits, lambda visit: self._visit(visit, excluded))

    async def _visit(self, visit: Visit, excluded: Excluded) -> list[Finding]:
        if excluded.excludes(visit.folder):
            return [LeftOut(visit.folder)]
        try:
            return await self._ask(visit.folder, lambda server: self._list(server, visit, excluded))
        except (Unreachable, OSError) as error:
            return [Unavailable(visit.folder, describe(error))]

    async def _contents(self, server: Server, folder: str) -> Contents | None:
        found = await server.contents(folder)
        self._sizes.pop(folder, None)
        if found and (size := sum(map(len, found))) >= _WORTH_A_LISTING:
            self._sizes[folder] = size
        return found

    async def _list(self, server: Server, visit: Visit, excluded: Excluded) -> list[Finding]:
        if (found := await self._contents(server, visit.folder)) is None:
            return [Missing(visit.folder)]
        files, subfolders = found.files, dict.fromkeys(found.folders, False)
        unsure = found.unsure if visit.descend else [*visit.names.filter(found.unsure)]
        looked = await side_by_side(lambda name: _look_at(server, join(visit.folder, name)), unsure, _LOOKS_AT_ONCE)
        for name, seen in zip(unsure, looked, strict=True):
            if seen.kind in ("file", "unknown"):
                files[name] = seen.stat or NO_FILE
            elif seen.kind in ("folder", "folder link"):
                subfolders[name] = seen.kind == "folder link"
        left_out = excluded.children_of(visit.folder, subfolders)
        subfolders = {name: is_link for name, is_link in subfolders.items() if visit.descend and name not in left_out}
        return await self._threads.submit(lambda: _findings(visit, files, subfolders, found.unsure))

    async def names(self, folder: str, limit: int | None) -> list[str]:
        with contextlib.suppress(OSError):
            if found := await self._ask(folder, lambda server: server.contents(folder, limit or math.inf)):
                return [*found.files, *found.unsure][:limit]
        return []

    async def resolve(self, path: str) -> Resolved:
        async def resolved(server: Server) -> Resolved:
            is_folder = await server.is_folder(path)
            return Resolved(path, is_folder, is_folder or await server.stat(path) is not None)

        try:
            return await self._ask(path, resolved)
        except OSError:
            return Resolved(path, is_folder=False, is_known=False)

    # Files

    async def look(self, targets: list[Target], excluded: Excluded) -> dict[str, Observation]:
        async def look_into(target: Target) -> dict[str, Observation]:
            paths = [join(target.folder, name) for name in target.names]
            try:
                found = await self._ask(target.folder, lambda server: self._look_into(server, target))
            except (Unreachable, OSError) as error:
                return dict.fromkeys(paths, Observation("unknown", reason=describe(error)))
            is_near = excluded.has_any_in(target.folder) or excluded.alike
            pairs = zip(paths, found, strict=True)
            return {p: Observation("excluded") if is_near and excluded.excludes(p) else seen for p, seen in pairs}

        looked = await side_by_side(look_into, targets, _FOLDERS_AT_ONCE)
        return {path: seen for its in looked for path, seen in its.items()}

    async def _look_into(self, server: Server, target: Target) -> list[Observation]:
        folder, names, known = target.folder, target.names, dict[str, Observation]()
        if len(names) >= max(_WORTH_A_LISTING, self._sizes.get(folder, 1 << 62) / _LISTED_FOR_A_LOOK):
            files = found.files if (found := await self._contents(server, folder)) else {}
            known = dict.fromkeys(names, ABSENT) if server.lists_every_name else {}
            known |= {name: Observation("file", files[name]) for name in names if name in files}
        rest = [name for name in names if name not in known]
        looked = await side_by_side(lambda name: _look_at(server, join(folder, name)), rest, _LOOKS_AT_ONCE)
        known.update(zip(rest, looked, strict=True))
        if files_there := {name: seen for name, seen in known.items() if seen.stat}:
            is_outside = folder not in target.bases and await _leads_out(server, folder, target.bases)
            lately = time.time_ns() - _ANY_CLOCK_AGREES
            for name, seen in files_there.items():
                assert seen.stat
                outside = await _leads_out(server, join(folder, name), target.bases) if seen.is_link else is_outside
                may_hide = server.stats_miss_rewrites and seen.stat.mtime > lately
                known[name] = seen.replace(outside=outside, may_hide_a_rewrite=may_hide)
        return [known[name] for name in names]

    async def look_up(self, path: str) -> Observation:
        seen = await self._ask(path, lambda server: _look_at(server, path))
        return Observation("folder") if seen.kind == "folder link" else seen

    async def read(self, path: str, expected: Stat, limit: int) -> Content:
        async def whole(server: Server) -> bytes:
            return b"".join([block async for block in server.blocks(path, expected)])

        if expected.size > limit:
            return Content(None, f"it is larger than the limit of {limit:,} bytes")
        return await self._content(path, whole)

    async def digest(self, path: str, expected: Stat, algorithm: str) -> Content:
        return await self._content(path, lambda server: digest_of(server.blocks(path, expected), algorithm))

    async def _content(self, path: str, read: Callable[[Server], Awaitable[bytes]]) -> Content:
        try:
            return Content(await self._ask(path, read))
        except Changed:
            return Content(None)
        except OSError as error:
            return Content(None, describe(error))


class _Survey:
    """A `Listing` that never raises: a folder that cannot be listed is `Unavailable`."""

    def __init__(self, visits: list[Visit], visit: Callable[[Visit], Awaitable[list[Finding]]]) -> None:
        self._visits, self._visit = visits, visit
        self.finished, self.busy = not visits, 0.0

    async def next(self) -> list[Finding]:
        some, self._visits = self._visits[:_FOLDERS_AT_ONCE], self._visits[_FOLDERS_AT_ONCE:]
        self.finished = not self._visits
        return [finding for found in await side_by_side(self._visit, some) for finding in found]

    def salvage(self) -> list[Finding]:
        return []


def _findings(visit: Visit, files: dict[str, Stat], subfolders: dict[str, bool], others: list[str]) -> list[Finding]:
    """It takes long for a big folder."""
    folder, summary = visit.folder, None
    wanted = {os.fsencode(name): files[name] for name in visit.names.filter(files)}
    if visit.sums_up:
        everything = (sorted((name, stat.size, stat.mtime) for name, stat in files.items()), sorted(others))
        summary = hashlib.sha256(ascii(everything).encode()).digest()
    mount = Mount(root_of(folder), remote=True)
    findings: list[Finding] = [Listed(folder, folder, mount, _NO_STAMP, False, subfolders, len(wanted), True, summary)]
    for after, upto, names in paginate([sorted(wanted)]):
        numbers = b"".join([_pack(*wanted[name].as_tuple()) for name in names])
        findings.append(Page.of(folder, after, upto, names, numbers))
    return findings


async def _look_at(server: Server, path: str) -> Observation:
    """One file that is refused must not blind us to the others."""
    try:
        return await server.look(path)
    except Refused as error:
        return Observation("unknown", reason=str(error))


async def _leads_out(server: Server, path: str, bases: tuple[str, ...]) -> bool:
    if "/" in bases:
        return False
    try:
        real = await server.real(path)
    except FileNotFoundError:
        return True
    return not any([within(real, await server.real(base)) for base in bases if within(split(path)[0], base)])
