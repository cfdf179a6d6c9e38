"""Waiting until files stop changing, with no state."""

import contextlib
import heapq
import itertools

import anyio

from filecue.model.errors import FilecueError, PathMissingError
from filecue.model.text import show
from filecue_backends.filesystem import FileSystem, Observation, Unreachable


async def still_changing(fs: FileSystem, paths: list[str], timeout: float, interval: float) -> list[str]:
    """The files whose size and mtime were not the same at any two looks one interval apart.

    On a share where those can stand still under a writer, the content counts too.
    """
    fs.patience = min(fs.patience, max(timeout, 2))
    step, end = max(round(interval * 1000), 1), round(max(timeout, interval) * 1000)
    # In ms. The last two make a pair that ends at the timeout, whether or not that is a multiple of the interval.
    moments = (moment for moment, _ in itertools.groupby(heapq.merge(range(0, end, step), (max(end - step, 0), end))))
    looks: dict[int, dict[str, object]] = {}
    for before, moment in itertools.pairwise(itertools.chain([0], moments)):
        await anyio.sleep((moment - before) / 1000)
        now = looks[moment] = {path: await _look(fs, path) for path in paths}
        earlier = looks.pop(moment - step, {})
        if not (paths := [path for path in paths if now[path] != earlier.get(path)]):
            break
    return paths


async def _look(fs: FileSystem, path: str) -> object:
    try:
        (seen,) = await fs.look_up([path])
    except Unreachable as error:
        seen = Observation("unknown", reason=str(error))
    if seen.kind == "unknown":
        raise FilecueError(f"cannot look at {show(path)}: {seen.reason}")
    if seen.stat is None:
        raise PathMissingError(f"{show(path)} {'does not exist' if seen.kind == 'absent' else 'is not a regular file'}")
    if seen.writes_show == "on close":
        with contextlib.suppress(Unreachable):
            if digest := (await fs.digest(path, seen.stat, "sha256")).data:
                return seen.stat.mtime, digest
        return object()  # It is equal to no other look. A writer can keep others from reading.
    return seen.stat.size, seen.stat.mtime
