"""This host as an end of a transfer."""

import contextlib
import errno
import os
import stat
import threading
from collections.abc import Iterator

from filecue_backends.blocking.disk import Disk
from filecue_backends.endpoint import AS_NEW, NO_FILE, Blocks, Changed, Kept, unheeded
from filecue_backends.filesystem import Confined, Stat, Version
from filecue_backends.local import writing
from filecue_backends.local.folders import Folders, OpenFolder
from filecue_backends.local.stats import TO_READ, stat_of
from filecue_backends.paths import PRIVATE_PREFIX, Excluded, join, split

_BLOCK = 1 << 20
_SYNC_EVERY = 256 << 20  # One sync of a huge file could take so long that it passes for a hang.
_KEPT_FREE = 64 << 20  # The state may be on the same disk.


class LocalEndpoint:
    """`Endpoint` has the contracts. A ticket is the draft's name."""

    may_lose_a_draft = False
    has_folders = True

    def __init__(self, disk: Disk, excluded: Excluded) -> None:
        self._disk, self._excluded = disk, excluded

    async def stat(self, path: str) -> Stat | None:
        return await self._disk.call(_stat, path)

    async def mode_of(self, path: str) -> int:
        return await self._disk.call(_mode_of, path)

    async def blocks(self, path: str, expected: Stat, *, may_change: bool = False) -> Blocks:
        stream = self._disk.stream(_blocks, path, expected, may_change)
        while not stream.finished:
            for block in await stream.next(0):
                yield block

    async def put(self, target: str, tag: str, content: Blocks, size: int, kept: Kept, *, synced: bool) -> None:
        """Make a file appear whole, in the place of any other. Its name is `synced` only by `sync`."""
        writer, gathered, bytes_gathered = _Writer(target, tag, size, kept, self._excluded, synced), [], 0
        try:
            async with contextlib.aclosing(content):
                async for block in content:
                    gathered.append(block)
                    if (bytes_gathered := bytes_gathered + len(block)) >= _BLOCK:
                        await self._disk.call(writer.write, gathered)
                        gathered, bytes_gathered = [], 0
            await self._disk.call(writer.finish, gathered)
        except BaseException:
            unheeded(self._disk.traffic.threads.submit(writer.discard))
            raise

    async def sync(self, folder: str) -> None:
        await self._disk.call(_sync, folder)

    async def stage(self, target: str, tag: str, content: Blocks, size: int, kept: Kept = AS_NEW) -> str:
        folder, ticket = split(target)[0], self.ticket_for(tag)
        await self.put(join(folder, ticket), tag, content, size, kept, synced=True)
        await self.sync(folder)
        return ticket

    @staticmethod
    def ticket_for(tag: str) -> str:
        """A draft has this name only once it is whole."""
        return f"{PRIVATE_PREFIX}{tag}.copy"

    async def publish(self, target: str, ticket: str, *, overwrite: bool = False) -> bool:
        return await self._disk.call(_publish, target, ticket, overwrite)

    async def abandon(self, target: str, ticket: str) -> None:
        await self._disk.call(writing.remove, Confined(join(split(target)[0], ticket), "/"), None, Excluded())

    async def delete(self, path: str, expected: Stat) -> None:
        await self._disk.call(writing.remove, Confined(path, "/"), Version(expected), Excluded())

    async def came_by(self, target: str, tag: str, original: Stat) -> bool:
        found = await self.stat(target)
        return found is not None and found.may_be_a_copy_of(original)


class _Writer:
    """A file on its way in. After a cancellation, `discard` can come while another thread is still writing."""

    def __init__(self, target: str, tag: str, size: int, kept: Kept, excluded: Excluded, synced: bool) -> None:
        self._target, self._partial, self._synced = target, f"{PRIVATE_PREFIX}{tag}.part", synced
        self._kept, self._size, self._left, self._unsynced = kept, size, size, 0
        self._open = Folders(excluded)
        self._place: tuple[OpenFolder, int] | None = None
        self._lock, self._is_discarded = threading.Lock(), False

    def write(self, blocks: list[bytes]) -> Iterator[str | None]:
        yield split(self._target)[0]
        with self._lock:
            self._write(blocks)
        yield None

    def finish(self, blocks: list[bytes]) -> Iterator[str | None]:
        yield split(self._target)[0]
        with self._lock:
            folder, fd = self._write(blocks)
            if (mtime := self._kept.mtime) is not None:
                with contextlib.suppress(OSError):  # A share may refuse times, and still takes the file.
                    os.utime(fd, ns=(mtime, mtime))
            if self._synced:
                os.fsync(fd)
            folder.rename_to_private(self._partial, split(self._target)[1])
            self._place = None
            self._open.close()
        yield None

    def discard(self) -> None:
        with self._lock, self._open:
            self._is_discarded = True
            if self._place:
                self._place[0].unlink(self._partial)

    def _write(self, blocks: list[bytes]) -> tuple[OpenFolder, int]:
        if self._is_discarded:
            raise OSError(errno.ECANCELED, os.strerror(errno.ECANCELED))
        if self._place is None:
            folder = self._open.made_for(Confined(self._target, "/"), mode=self._kept.folder_mode)
            folder.unlink(self._partial)
            fd = folder.open(self._partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._kept.mode)
            self._open.callback(os.close, fd)
            self._place = folder, fd
        fd = self._place[1]
        _require_room(fd, self._left, self._size)
        for block in blocks:
            self._left, self._unsynced = self._left - len(block), self._unsynced + len(block)
            while block:
                block = block[os.write(fd, block) :]
        if self._synced and self._unsynced >= _SYNC_EVERY:
            os.fsync(fd)
            self._unsynced = 0
        return self._place


def _require_room(fd: int, left: int, size: int) -> None:
    disk = os.fstatvfs(fd)
    kept_free = min(_KEPT_FREE, disk.f_blocks * disk.f_frsize // 20)
    if disk.f_blocks and left + kept_free > disk.f_bavail * disk.f_frsize:  # Some mounts give no numbers.
        raise OSError(errno.ENOSPC, f"no space left on this host for its {size:,} bytes")


def _stat(path: str) -> Iterator[Stat | str | None]:
    yield split(path)[0]
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        yield None
    else:
        yield stat_of(found) if stat.S_ISREG(found.st_mode) else NO_FILE


def _mode_of(path: str) -> Iterator[int | str]:
    yield split(path)[0]
    yield stat.S_IMODE(os.stat(path).st_mode)


def _blocks(path: str, expected: Stat, may_change: bool) -> Iterator[bytes | str]:
    yield split(path)[0]
    try:
        fd = os.open(path, TO_READ)
    except FileNotFoundError:
        raise Changed from None
    with open(fd, "rb", buffering=0) as file:
        before = stat_of(os.fstat(fd))
        if not (before.inode == expected.inode if may_change else Version(expected).matches(before, None)):
            raise Changed
        left = before.size
        while left and (block := file.read(min(left, _BLOCK))):
            left -= len(block)
            yield block
        if not may_change and (left or stat_of(os.fstat(fd)) != before):
            raise Changed


def _sync(folder: str) -> Iterator[str | None]:
    yield folder
    with Folders(Excluded()) as folders:
        folders.of(Confined(join(folder, ""), "/")).sync()
    yield None


def _publish(target: str, ticket: str, overwrite: bool) -> Iterator[bool | str]:
    yield split(target)[0]
    is_there = False
    with Folders(Excluded()) as folders, contextlib.suppress(FileNotFoundError):  # A receiver may take the folder too.
        folder, name = folders.of(Confined(target, "/")), split(target)[1]
        if folder.has(ticket):
            if overwrite:
                folder.rename_to_private(ticket, name)
            else:
                folder.rename(ticket, folder, name)
            is_there = True
        folder.sync()
    yield is_there
