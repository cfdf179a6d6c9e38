"""Moving a file on a server, from one or onto one, so that a crash loses nothing and nothing is overwritten.

A repeat tells by the private names, and by the tag, where the last try stopped.

| From, to | Steps |
|---|---|
| within a server that renames | Rename it *aside*, check its version again, and rename it to its target. |
| from a server to this host | Stage a copy, remove the file, and publish the copy. |
| any other | Stage a copy, publish it, and remove the file. |

Where a server renames, a file is put aside before it is removed too, so that it cannot be swapped for a newer one.
"""

import contextlib
import functools
from collections.abc import Awaitable, Callable

from filecue_backends.endpoint import NO_FILE, Changed, Endpoint, Kept, Refused, digest_of, may_pass
from filecue_backends.filesystem import Move, Moved, Observation, Stat, Unreachable, describe
from filecue_backends.local.endpoint import LocalEndpoint
from filecue_backends.paths import PRIVATE_PREFIX, join, second_name, split, within
from filecue_backends.remote.server import Copies, Renames, Server
from filecue_backends.urls import root_of

_NOT_THERE = Moved(None)


class Mover:
    """One move. An error that passes by itself leaves it as a crash would, and is raised as `Unreachable`."""

    def __init__(self, one: Move, source: Server | LocalEndpoint, target: Server | LocalEndpoint) -> None:
        self._move, self._source, self._target = one, source, target
        self._path, self._may_return = one.source.path, one.may_return
        self._aside = join(split(self._path)[0], PRIVATE_PREFIX + one.tag)
        self._copy = join(split(one.target.path)[0], LocalEndpoint.ticket_for(one.tag))
        self._names = [one.target.path] if one.needs_its_name else [one.target.path, self._second(one.target.path)]
        self._is_within = root_of(self._path) == root_of(one.target.path)

    async def carry_out(self) -> Moved:
        try:
            if isinstance(self._target, LocalEndpoint):
                return await self._take_home(self._target)
            if self._is_within and isinstance(self._source, Renames):
                return await self._rename(self._source)
            return await self._copy_and_remove()
        except Changed:
            return _NOT_THERE
        except OSError as error:
            if may_pass(error):
                raise Unreachable(describe(error)) from None
            problem = "another file has its name" if isinstance(error, FileExistsError) else describe(error)
            return Moved(None, problem=problem, kept_at=await self._give_up())

    async def _rename(self, server: Renames) -> Moved:
        if await self._put_aside(server) is None:
            return await self._earlier_result()
        folder_mode = await self._folder_mode()
        return await self._land(lambda name: server.rename(self._aside, name, folder_mode))

    async def _take_home(self, home: LocalEndpoint) -> Moved:
        target, tag = self._move.target.path, self._move.tag
        if not await home.stat(self._copy):
            if (stat := await self._checked(self._path)) is None:
                return await self._earlier_result()
            if self._move.needs_its_name and await home.stat(target):
                raise FileExistsError
            await home.stage(target, tag, self._source.blocks(self._path, stat), stat.size, await self._kept(stat))
        await self._remove()
        return await self._land(lambda name: _publish(home, name, home.ticket_for(tag)))

    async def _copy_and_remove(self) -> Moved:
        if (moved := await self._earlier_result()).target is None:
            if (stat := await self._checked(self._path)) is None:
                return _NOT_THERE
            moved = await self._land(functools.partial(self._copy_to, stat))
        await self._remove()
        return moved

    async def _copy_to(self, stat: Stat, name: str) -> None:
        source, target, tag = self._source, self._target, self._move.tag
        if await target.stat(name):
            raise FileExistsError
        if self._is_within and isinstance(target, Copies):
            ticket = await target.stage_copy(name, tag, self._path, stat)
        else:
            ticket = await target.stage(name, tag, source.blocks(self._path, stat), stat.size, await self._kept(stat))
        try:
            await _publish(target, name, ticket)
        except FileExistsError:
            await target.abandon(name, ticket)
            if not await target.came_by(name, tag, stat):  # A request whose answer is lost is made again.
                raise

    async def _kept(self, stat: Stat) -> Kept:
        """A copy is no more open than its original. Another host has other groups, so a group counts as everybody."""
        try:
            modes = await self._source.mode_of(self._path) & 0o666, await self._folder_mode()
        except FileNotFoundError:
            raise Changed from None
        mode, folder_mode = (one & 0o707 | (one & 0o007) << 3 for one in modes)
        return Kept(stat.mtime, mode | 0o600, folder_mode)

    async def _folder_mode(self) -> int:
        """For a folder that is made: that of the most private between the file and its base."""
        mode, folder = 0o777, self._path
        while folder != self._move.source.base and within(folder, self._move.source.base):
            try:
                mode &= await self._source.mode_of(folder := split(folder)[0])
            except Refused:
                return 0o700
        return mode | 0o700

    async def _land(self, arrive_as: Callable[[str], Awaitable[None]]) -> Moved:
        for name in self._names:
            with contextlib.suppress(FileExistsError):
                await arrive_as(name)
                return await self._landed(name)
        raise FileExistsError

    async def _landed(self, name: str) -> Moved:
        stat = await self._target.stat(name)
        return Moved(name, Observation("file", stat) if stat and stat != NO_FILE else None)

    async def _earlier_result(self) -> Moved:
        """Perhaps this move has come that far before, and was not recorded."""
        for name in reversed(self._names):
            if await self._target.came_by(name, self._move.tag, self._move.version.stat):
                return await self._landed(name)
        return _NOT_THERE

    async def _checked(self, path: str) -> Stat | None:
        """The file's stat, if it is the version that is meant."""
        if (stat := await self._source.stat(path)) is None:
            return None
        if (verdict := self._move.version.matches(stat, None)) is None:
            with contextlib.suppress(Changed):
                verdict = await digest_of(self._source.blocks(path, stat)) == self._move.version.digest
        return stat if verdict else None

    async def _put_aside(self, server: Renames) -> Stat | None:
        """The stat of the version that is meant, which is then aside. None if it is not there."""
        if aside := await self._source.stat(self._aside):
            # OpenSSH renames by a link and an unlink, and may have been killed in between.
            await self._delete(self._path, aside)
        elif await self._checked(self._path):
            try:
                await server.rename(self._path, self._aside)
            except FileNotFoundError:
                return None
            self._may_return = True
        else:
            return None
        if (stat := await self._checked(self._aside)) is None:  # It has had no run, so it must be seen.
            try:
                await server.rename(self._aside, self._path)
            except FileExistsError:
                await server.rename(self._aside, self._second(self._path))
        return stat

    async def _remove(self) -> None:
        if isinstance(self._source, Renames):
            try:
                stat = await self._put_aside(self._source)
            except Refused:  # Many a partner lets files be deleted, and not renamed.
                if await self._source.stat(self._aside):
                    raise
            else:
                return await self._delete(self._aside, stat)
        return await self._delete(self._path, await self._checked(self._path))

    async def _delete(self, path: str, version: Stat | None) -> None:
        if version:
            await self._source.delete(path, version)

    async def _give_up(self) -> str | None:
        """Put the file back, or else say where it waits. Under any other name it would be taken for a new file."""
        source, target = self._source, self._target
        with contextlib.suppress(OSError):
            if isinstance(source, Renames) and await source.stat(self._aside):
                try:
                    if not self._may_return:
                        return self._aside
                    await source.rename(self._aside, self._path)
                except OSError:
                    return self._aside
            if isinstance(target, LocalEndpoint) and (copy := await target.stat(self._copy)):
                if not await self._checked(self._path):
                    return self._copy
                await target.delete(self._copy, copy)
        return None

    def _second(self, path: str) -> str:
        folder, name = split(path)
        return join(folder, second_name(name, self._move.tag))


async def _publish(target: Endpoint, name: str, ticket: str) -> None:
    if not await target.publish(name, ticket):
        raise Unreachable("its copy was taken away before it had its name")
