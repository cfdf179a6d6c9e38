"""Waiting until files stop changing, with no state."""

import os
import stat
from collections.abc import Iterator

import anyio

from filecue.model.errors import FilecueError, PathMissingError
from filecue.model.text import show
from filecue_backends import mounts, stats
from filecue_backends.disk import Disk, Stalled
from filecue_backends.paths import split


async def still_changing(disk: Disk, paths: list[str], timeout: float, interval: float) -> list[str]:
    """The files whose size and mtime were not the same at any two looks in a row. There is always a second look."""
    disk.patience = min(disk.patience, max(timeout, 2))
    restless = {path: await _look(disk, path) for path in paths}
    for _ in range(max(1, int(timeout / interval + 1e-9))):
        await anyio.sleep(interval)
        restless = {path: now for path, before in restless.items() if (now := await _look(disk, path)) != before}
        if not restless:
            break
    return list(restless)


async def _look(disk: Disk, path: str) -> tuple[int, int]:
    try:
        return await disk.call(_size_and_mtime, path)
    except Stalled as error:
        raise FilecueError(f"cannot look at {show(path)}: {error}") from None
    except OSError as error:
        if error.errno in stats.ABSENT:
            raise PathMissingError(f"{show(path)} does not exist") from None
        raise FilecueError(f"cannot look at {show(path)}: {stats.describe(error)}") from None


def _size_and_mtime(path: str) -> Iterator[tuple[int, int] | str]:
    yield split(path)[0]
    is_remote = mounts.table().holding(os.path.realpath(path)).remote
    found = stats.status(-1, os.fsencode(path), follow=True, fresh=is_remote)  # An absolute path needs no folder.
    if not stat.S_ISREG(found.mode):
        raise PathMissingError(f"{show(path)} is not a regular file")
    yield found.size, found.mtime
