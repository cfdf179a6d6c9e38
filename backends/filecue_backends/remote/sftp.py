"""`Server` for SFTP. Paths go as bytes, or one name that is not UTF-8 would fail a whole listing."""

import asyncio
import contextlib
import math
import os
import time
from collections import deque
from collections.abc import AsyncGenerator
from typing import cast

import asyncssh
from asyncssh import constants

from filecue_backends.blocking.threads import Threads
from filecue_backends.endpoint import AS_NEW, NO_FILE, Blocks, Changed, Kept, Refused, unheeded
from filecue_backends.filesystem import NO_ANSWER, Observation, Stat, Unreachable
from filecue_backends.paths import PRIVATE_PREFIX, join, split
from filecue_backends.remote.server import ABSENT, SECOND, TIMEOUT, Contents, Outage, is_a_name, stat_at
from filecue_backends.remote.sftp_session import Session
from filecue_backends.remote.ssh_login import Login
from filecue_backends.urls import root_of

_FILE, _FOLDER = constants.FILEXFER_TYPE_REGULAR, constants.FILEXFER_TYPE_DIRECTORY
_LINK, _UNTOLD = constants.FILEXFER_TYPE_SYMLINK, constants.FILEXFER_TYPE_UNKNOWN
_ON_THE_WAY, _MOST_REQUESTS = 2 << 20, 64  # For one file.
_LONGEST_BLOCK = 256 << 10


def _raw(url: str) -> bytes:
    """A server starts relative paths at the user's home."""
    path = url.removeprefix(root_of(url)) or "/"
    return os.fsencode(path[3:] or "." if f"{path}/".startswith("/~/") else path)


def _stat(attributes: asyncssh.SFTPAttrs) -> Stat:
    return stat_at(attributes.mtime or 0, attributes.size or 0)


def _with_mode(mode: int) -> asyncssh.SFTPAttrs:
    """Some servers refuse any, so it is left out unless it takes something away."""
    return asyncssh.SFTPAttrs(permissions=None if mode & 0o066 == 0o066 else mode)


class SftpServer:
    """`Server` has the contracts. A ticket is the draft's name."""

    lists_every_name = False  # OpenSSH leaves out, without a word, those that it cannot stat.
    stats_miss_rewrites = True
    may_lose_a_draft = False
    has_folders = True

    def __init__(self, login: Login, threads: Threads, timeout: float | None) -> None:
        self._login, self._threads, self.timeout = login, threads, timeout
        self._current: Session | None = None
        self._opening: asyncio.Future[Session] | None = None
        self._outage = Outage()

    @property
    def heard(self) -> float:
        return self._current.heard if self._current else 0

    async def _session(self) -> Session:
        if (session := self._current) and session.is_open:
            return session
        self._current = None
        if session:
            session.close()
            if session.has_hung:
                self._outage.note(NO_ANSWER, time.monotonic() - (self.timeout or TIMEOUT))
        if self._opening is None:
            self._outage.raise_if_on()
            self._opening = unheeded(asyncio.ensure_future(self._open()))
        return await asyncio.shield(self._opening)

    async def _open(self) -> Session:
        began = time.monotonic()
        try:
            self._current = await Session.open(self._login, self._threads, self.timeout or TIMEOUT)
        except Unreachable as error:
            raise self._outage.note(str(error), began) from None
        finally:
            self._opening = None
        self._outage.end()
        return self._current

    async def close(self) -> None:
        if opening := self._opening:
            opening.cancel()
            await asyncio.wait([opening])
        if self._current:
            await self._current.end()

    # Looking

    async def contents(self, folder: str, limit: float = math.inf) -> Contents | None:
        session, found = await self._session(), Contents({}, [], [])
        entries, count = session.sftp.scandir(_raw(folder)), 0
        try:
            while count < limit and (entry := await session.ask(anext(entries, None))):
                name, attributes = os.fsdecode(entry.filename), entry.attrs
                if (count := count + 1) % 1000 == 0:
                    found.require_bounds()
                if not (name and is_a_name(name)):
                    continue
                if attributes.type == _FILE and attributes.mtime is not None and attributes.size is not None:
                    found.files[name] = _stat(attributes)
                else:
                    (found.folders if attributes.type == _FOLDER else found.unsure).append(name)
        except FileNotFoundError:
            if count:
                raise Refused("its listing broke off") from None
            return None
        if count >= limit:
            await session.ask(cast(AsyncGenerator[object, None], entries).aclose())
        return found

    async def look(self, path: str) -> Observation:
        session, is_link = await self._session(), False
        try:
            attributes = await session.ask(session.sftp.lstat(_raw(path)))
            if is_link := attributes.type == _LINK:
                attributes = await session.ask(session.sftp.stat(_raw(path)))
        except FileNotFoundError:
            return Observation("other") if is_link else ABSENT
        if attributes.type in (_FILE, _UNTOLD):
            return Observation("file", _stat(attributes), is_link=is_link)
        return Observation("other" if attributes.type != _FOLDER else "folder link" if is_link else "folder")

    async def stat(self, path: str) -> Stat | None:
        seen = await self.look(path)
        return None if seen is ABSENT else seen.stat or NO_FILE

    async def is_folder(self, path: str) -> bool:
        return (await self.look(path)).kind in ("folder", "folder link")

    async def mode_of(self, path: str) -> int:
        session = await self._session()
        return ((await session.ask(session.sftp.stat(_raw(path)))).permissions or 0o700) & 0o777

    async def real(self, path: str) -> str:
        session = await self._session()
        real = await session.ask(session.sftp.realpath(_raw(path)))
        return root_of(path) + os.fsdecode(real).rstrip("/")

    async def came_by(self, target: str, tag: str, original: Stat) -> bool:
        return await self.stat(target) == stat_at(original.mtime // SECOND, original.size)

    # Reading

    async def blocks(self, path: str, expected: Stat, *, may_change: bool = False) -> Blocks:
        session = await self._session()
        size, reads = min(session.sftp.limits.max_read_len, _LONGEST_BLOCK), deque[asyncio.Future[bytes]]()
        try:
            file = await session.ask(session.sftp.open(_raw(path), "rb", block_size=0))
        except FileNotFoundError:
            raise Changed from None
        try:
            for offset in range(0, expected.size, size):
                read = _read(session, file, offset, min(size, expected.size - offset))
                if expected.size <= size:
                    yield await read
                    break
                reads.append(unheeded(asyncio.ensure_future(read)))
                if len(reads) >= min(_ON_THE_WAY // size, _MOST_REQUESTS):
                    yield await reads.popleft()
            while reads:
                yield await reads.popleft()
            # Before the close, at which some servers take a file away.
            if not may_change and _stat(await session.ask(session.sftp.stat(_raw(path)))) != expected:
                raise Changed
        except FileNotFoundError:
            raise Changed from None
        finally:
            for unread in reads:
                unread.cancel()
            session.tell(file.close())

    # Changing

    async def stage(self, target: str, tag: str, content: Blocks, size: int, kept: Kept = AS_NEW) -> str:
        session, ticket = await self._session(), f"{PRIVATE_PREFIX}{tag}.part"
        sftp, draft, attributes = session.sftp, join(split(target)[0], ticket), _with_mode(kept.mode)
        try:
            file = await session.ask(sftp.open(_raw(draft), "wb", attributes, block_size=0))
        except FileNotFoundError:
            await self._make_folder(split(target)[0], kept.folder_mode)
            file = await session.ask(sftp.open(_raw(draft), "wb", attributes, block_size=0))
        try:
            await _write(session, file, content)
            with contextlib.suppress(Refused):  # Not every server offers these two.
                await session.ask(file.fsync())
            await session.ask(file.close())
            with contextlib.suppress(Refused):
                if (mtime := kept.mtime) is not None:
                    await session.ask(sftp.utime(_raw(draft), (mtime // SECOND, mtime // SECOND)))
        except BaseException:
            session.tell(file.close())
            session.tell(sftp.remove(_raw(draft)))
            raise
        return ticket

    async def publish(self, target: str, ticket: str, *, overwrite: bool = False) -> bool:
        draft = join(split(target)[0], ticket)
        try:
            try:
                await self.rename(draft, target)
            except FileExistsError:
                if await self.stat(draft) is None:
                    return False
                if not overwrite:
                    raise
                await self._replace(draft, target)
        except FileNotFoundError:
            return False
        return True

    async def _replace(self, draft: str, target: str) -> None:
        session = await self._session()
        try:
            await session.ask(session.sftp.posix_rename(_raw(draft), _raw(target)))
        except Refused:  # Without this extension of OpenSSH's, the name is free for a moment.
            await self._remove(target)
            await self.rename(draft, target)

    async def abandon(self, target: str, ticket: str) -> None:
        await self._remove(join(split(target)[0], ticket))

    async def delete(self, path: str, expected: Stat) -> None:
        if await self.stat(path) == expected:
            await self._remove(path)

    async def _remove(self, path: str) -> None:
        session = await self._session()
        with contextlib.suppress(FileNotFoundError):
            await session.ask(session.sftp.remove(_raw(path)))

    async def rename(self, path: str, target: str, folder_mode: int = 0o777) -> None:
        """The protocol forbids a rename to overwrite, but some servers do. So the name is looked at first."""
        session = await self._session()
        await self._require_free(target)
        try:
            await session.ask(session.sftp.rename(_raw(path), _raw(target)))
        except (Refused, FileNotFoundError):
            with contextlib.suppress(Refused):  # Without a look, the server's second answer stands.
                if await self.stat(path) is None:
                    raise FileNotFoundError("there is no such file") from None
            await self._require_free(target)
            if split(path)[0] != split(target)[0]:
                await self._make_folder(split(target)[0], folder_mode)
            await session.ask(session.sftp.rename(_raw(path), _raw(target)))

    async def _require_free(self, path: str) -> None:
        with contextlib.suppress(Refused):  # A drop box may show nothing of what is in it.
            if await self.stat(path):
                raise FileExistsError

    async def _make_folder(self, folder: str, mode: int) -> None:
        if folder == root_of(folder) or await self.is_folder(folder):
            return
        await self._make_folder(split(folder)[0], mode)
        session = await self._session()
        try:
            await session.ask(session.sftp.mkdir(_raw(folder), _with_mode(mode)))
        except Refused:
            if not await self.is_folder(folder):  # Otherwise another was quicker.
                raise


async def _read(session: Session, file: asyncssh.SFTPClientFile, offset: int, size: int) -> bytes:
    """A server may give less than it is asked for."""
    data = b""
    while len(data) < size:
        more: bytes = await session.ask(file.read(size - len(data), offset + len(data)))
        if not more:
            raise Changed
        data += more
    return data


async def _write(session: Session, file: asyncssh.SFTPClientFile, content: Blocks) -> None:
    size, offset = min(session.sftp.limits.max_write_len, _LONGEST_BLOCK), 0
    writes: deque[asyncio.Future[int]] = deque()

    async def write(piece: bytes, at: int) -> int:
        return await session.ask(file.write(piece, at))

    try:
        async with contextlib.aclosing(content):
            async for block in content:
                for start in range(0, len(block), size):
                    writes.append(unheeded(asyncio.ensure_future(write(block[start : start + size], offset + start))))
                    if len(writes) >= min(_ON_THE_WAY // size, _MOST_REQUESTS):
                        await writes.popleft()
                offset += len(block)
        while writes:
            await writes.popleft()
    finally:
        for unwritten in writes:
            unwritten.cancel()
