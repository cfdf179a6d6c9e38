"""Waiting until files stop changing, with no state."""

import heapq
import itertools
import os
import stat
from collections.abc import Iterator

import anyio

from filecue.model.errors import FilecueError, PathMissingError
from filecue.model.text import show
from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import mounts, stats
from filecue_backends.paths import split


async def still_changing(disk: Disk, paths: list[str], timeout: float, interval: float) -> list[str]:
    """The files whose size and mtime were not the same at any two looks one interval apart."""
    disk.patience = min(disk.patience, max(timeout, 2))
    step, end = max(round(interval * 1000), 1), round(max(timeout, interval) * 1000)
    # In ms. The last two make a pair that ends at the timeout, whether or not that is a multiple of the interval.
    moments = (moment for moment, _ in itertools.groupby(heapq.merge(range(0, end, step), (max(end - step, 0), end))))
    looks: dict[int, dict[str, tuple[int, int]]] = {}
    for before, moment in itertools.pairwise(itertools.chain([0], moments)):
        await anyio.sleep((moment - before) / 1000)
        now = looks[moment] = {path: await _look(disk, path) for path in paths}
        earlier = looks.pop(moment - step, {})
        if not (paths := [path for path in paths if now[path] != earlier.get(path)]):
            break
    return paths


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
