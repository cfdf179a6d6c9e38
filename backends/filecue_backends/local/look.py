"""Looking at single files: there, not there or could not look, and whether anyone still writes."""

import functools
import os
import stat
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from filecue_backends.local import mounts
from filecue_backends.local.scan import lost_mount
from filecue_backends.local.stats import ABSENT, Stat, describe, open_folder, status
from filecue_backends.paths import Excluded, join, within
from filecue_backends.system import linux

Kind = Literal["file", "absent", "folder", "folder link", "fenced", "unknown"]
WriterCheck = Literal["lease", "/proc", "quiet time"]


class Target(NamedTuple):
    folder: str
    names: list[str]
    recorded_mount: mounts.Recorded | None
    bases: tuple[str, ...]  # A file that resolves to a place below none of these is `outside`.


class Observation(NamedTuple):
    kind: Kind
    stat: Stat | None = None
    birth: int | None = None
    writers_visible: bool = False
    outside: bool = False
    open_for_writing: bool = False
    writer_check: WriterCheck = "quiet time"
    reason: str = ""


def look(targets: list[Target], excluded: Excluded, probe: bool) -> Iterator[dict[str, Observation] | str]:
    """Yield, for each target, its observations by path. `probe` also checks for writers."""
    open_paths = functools.cache(linux.paths_open_for_writing)
    for target in targets:
        yield target.folder
        real = None
        observations: dict[str, Observation] = {}
        try:
            fd, real = open_folder(target.folder)
        except OSError as error:
            observations = _all(target, _failed(error)._replace(writers_visible=linux.AVAILABLE))
        else:
            try:
                folder = _OpenFolder(fd, real, target, excluded, open_paths if probe else None)
                for name in target.names:
                    observations[join(target.folder, name)] = folder.seen(name)
                    yield target.folder
            finally:
                os.close(fd)
        if mounts.is_lost(target.recorded_mount, real):
            observations = _all(target, Observation("unknown", reason=lost_mount(target.recorded_mount)))
        yield observations


def open_paths() -> Iterator[frozenset[str]]:
    yield linux.paths_open_for_writing() or frozenset()


def resolve(path: str, folder: str) -> Iterator[tuple[str, bool] | str]:
    """Yield the real path, and whether it is a folder. A hang is blamed on its share, or else on `folder`."""
    mount = mounts.table().holding(path)
    yield mount.point + "/" if mount.remote else folder
    yield os.path.realpath(path), os.path.isdir(path)


def _all(target: Target, seen: Observation) -> dict[str, Observation]:
    return {join(target.folder, name): seen for name in target.names}


def _failed(error: OSError) -> Observation:
    return Observation("absent") if error.errno in ABSENT else Observation("unknown", reason=describe(error))


class _OpenFolder:
    def __init__(
        self,
        fd: int,
        real: str,
        target: Target,
        excluded: Excluded,
        open_paths: Callable[[bool], frozenset[str] | None] | None,
    ) -> None:
        self._fd, self._real, self._fence, self._open_paths = fd, real, excluded, open_paths
        self._remote = mounts.table().holding(real).remote
        self._bases = [real if base == target.folder else os.path.realpath(base) for base in target.bases]

    def seen(self, name: str) -> Observation:
        real, raw, remote = join(self._real, name), os.fsencode(name), self._remote
        if self._fence.excludes(real):
            return Observation("fenced")
        try:
            found = status(self._fd, raw, fresh=remote)
            if is_link := stat.S_ISLNK(found.mode):
                real = os.path.realpath(real)
                if self._fence.excludes(real):
                    return Observation("fenced")
                remote = mounts.table().holding(real).remote
                found = status(self._fd, raw, follow=True, fresh=remote)
            if not stat.S_ISREG(found.mode):
                kind: Kind = "absent" if not stat.S_ISDIR(found.mode) else "folder link" if is_link else "folder"
                return Observation(kind, writers_visible=linux.AVAILABLE and not remote)
            # NFSv4 refuses a lease whenever it has no delegation, which says nothing of writers.
            visible = not remote and linux.may_lease(found.owner)
            outside = not any(within(real, base) for base in self._bases)
            if self._open_paths is None:
                return Observation("file", Stat.of(found), found.birth, visible, outside)
            writing, check = self._probe(raw, real, lease=visible)
            # After the probe, so that a writer who finished just before it shows in the stat.
            found = status(self._fd, raw, follow=is_link, fresh=remote)
        except OSError as error:
            return _failed(error)._replace(writers_visible=linux.AVAILABLE and not remote)
        visible = check == "lease" or (visible and check == "/proc" and os.geteuid() == 0)
        return Observation("file", Stat.of(found), found.birth, visible, outside, writing, check)

    def _probe(self, raw: bytes, real: str, *, lease: bool) -> tuple[bool, WriterCheck]:
        assert self._open_paths
        # Closing the lease's descriptor would drop the POSIX locks that a host application holds on the file.
        if lease and real in (self._open_paths(True) or ()):
            return True, "lease"
        if lease and (writing := linux.lease_finds_writer(self._fd, raw)) is not None:
            return writing, "lease"
        paths = self._open_paths(False)
        return (False, "quiet time") if paths is None else (real in paths, "/proc")
