"""The two ends of a transfer, which may be this host or a server. Nothing here calls the system."""

import asyncio
import contextlib
import errno
import hashlib
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import anyio

from filecue_backends.filesystem import PASSING_ERRORS, Stat, Unreachable

T = TypeVar("T")
R = TypeVar("R")

Blocks = AsyncGenerator[bytes, None]
NO_FILE = Stat(-1, 0, 0, 0)  # Of a folder, or whatever else takes up a name.
FILES_AT_ONCE = 16


class Changed(Exception):
    """The file is not the version that was asked for, or has not stayed so. What was read of it is worthless."""


class Refused(OSError):
    """The server is there, and will not do this."""


class Kept(NamedTuple):
    """What a copy keeps of its original. The umask applies to the modes too."""

    mtime: int | None = None
    mode: int = 0o666
    folder_mode: int = 0o777  # Of any folder that has to be made for it.


AS_NEW = Kept()


def may_pass(error: Exception) -> bool:
    """Whether waiting is the answer to it."""
    is_passing = isinstance(error, OSError) and error.errno in (*PASSING_ERRORS, errno.ENOSPC, errno.EDQUOT)
    return is_passing or isinstance(error, Unreachable)


class Endpoint(Protocol):
    """A file arrives in two steps. It is *staged* where no receiver takes it, and then *published* under its name.

    The *ticket* stands for the draft in between, also after a crash. Each method raises `Unreachable` or OSError.
    """

    may_lose_a_draft: bool  # If it fails in the middle of `publish`, neither the draft nor the file may be left.
    has_folders: bool  # Otherwise there are only names with slashes in them.

    async def stat(self, path: str) -> Stat | None:
        """None if the name is free."""

    async def mode_of(self, path: str) -> int:
        """Its permission bits. Where there are none, it counts as private."""

    def blocks(self, path: str, expected: Stat, *, may_change: bool = False) -> Blocks:
        """The content of exactly that version. It can raise `Changed` as late as after the last block.

        Of a file that `may_change`, such as a log, it gives what is there.
        """

    async def stage(self, target: str, tag: str, content: Blocks, size: int, kept: Kept = AS_NEW) -> str:
        """Returns the ticket. It makes the folders, and leaves no draft if it fails and can still tidy up."""

    async def publish(self, target: str, ticket: str, *, overwrite: bool = False) -> bool:
        """False if there is no such draft, as after it has been published. Raises FileExistsError."""

    async def abandon(self, target: str, ticket: str) -> None: ...

    async def delete(self, path: str, expected: Stat) -> None:
        """Unless it has gone, or is found to be another version."""

    async def came_by(self, target: str, tag: str, original: Stat) -> bool:
        """Whether the file there is what the move with this tag has made of the original."""


async def digest_of(content: Blocks, algorithm: str = "sha256") -> bytes:
    so_far = hashlib.new(algorithm, usedforsecurity=False)
    async with contextlib.aclosing(content):
        async for block in content:
            so_far.update(block)
    return so_far.digest()


async def blocks_of(data: bytes) -> Blocks:
    yield data


async def side_by_side(work: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int = FILES_AT_ONCE) -> list[R]:
    """The results in order. Each request waits for the network, so several are kept on their way.

    After an error no more is begun. The first is raised as it is, once what was under way has ended.
    """
    if len(items) <= 1:
        return [await work(item) for item in items]
    results: dict[int, R] = {}
    errors: list[Exception] = []
    waiting = itertools.takewhile(lambda _: not errors, enumerate(items))

    async def work_through() -> None:
        try:
            for index, item in waiting:
                results[index] = await work(item)
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as group:
        for _ in range(min(at_once, len(items))):
            group.start_soon(work_through)
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def unheeded(task: "asyncio.Future[T]") -> "asyncio.Future[T]":
    """For one that may never be awaited, whose error asyncio would otherwise log."""
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task
