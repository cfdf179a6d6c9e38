"""Looking at single files: there, not there or could not look, and whether anyone still writes."""

import functools
import os
import stat
from collections.abc import Callable, Iterator

from filecue_backends.filesystem import Kind, Observation, Resolved, Target, WriterCheck, describe, lost_mount
from filecue_backends.local import mounts
from filecue_backends.local.stats import ABSENT, open_folder, stat_of, status
from filecue_backends.paths import Excluded, join, split, within
from filecue_backends.system import linux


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
                    observations[join(target.folder, name)] = folder.observe(name)
                    yield target.folder
            finally:
                os.close(fd)
        if target.last_mount and mounts.is_lost(target.last_mount, real):
            observations = _all(target, Observation("unknown", reason=lost_mount(target.last_mount)))
        yield observations


def look_up(paths: list[str]) -> Iterator[list[Observation] | str]:
    observations = []
    for path in paths:
        yield split(path)[0]
        try:
            is_remote = mounts.holding(os.path.realpath(path)).remote
            found = status(-1, os.fsencode(path), follow=True, fresh=is_remote)  # An absolute path needs no folder.
        except OSError as error:
            observations.append(_failed(error))
        else:
            is_file = stat.S_ISREG(found.mode)
            observations.append(Observation("file", stat_of(found), found.birth) if is_file else Observation("other"))
    yield observations


def open_paths() -> Iterator[frozenset[str]]:
    yield linux.paths_open_for_writing() or frozenset()


def resolve(path: str, folder: str) -> Iterator[Resolved | str]:
    mount = mounts.holding(path)
    yield mount.point + "/" if mount.remote else folder
    yield Resolved(os.path.realpath(path), os.path.isdir(path))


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
        self._fd, self._real, self._excluded, self._open_paths = fd, real, excluded, open_paths
        self._remote = mounts.holding(real).remote
        self._bases = [real if base == target.folder else os.path.realpath(base) for base in target.bases]

    def observe(self, name: str) -> Observation:
        real, raw, remote = join(self._real, name), os.fsencode(name), self._remote
        if self._excluded.excludes(real):
            return Observation("excluded")
        is_link = False
        try:
            found = status(self._fd, raw, fresh=remote)
            if is_link := stat.S_ISLNK(found.mode):
                real = os.path.realpath(real)
                if self._excluded.excludes(real):
                    return Observation("excluded")
                remote = mounts.holding(real).remote
                found = status(self._fd, raw, follow=True, fresh=remote)
            if not stat.S_ISREG(found.mode):
                kind: Kind = "other" if not stat.S_ISDIR(found.mode) else "folder link" if is_link else "folder"
                return Observation(kind, writers_visible=linux.AVAILABLE and not remote)
            # NFSv4 refuses a lease whenever it has no delegation, which says nothing of writers.
            visible = not remote and linux.may_lease(found.owner)
            outside = not any(within(real, base) for base in self._bases)
            if self._open_paths is None:
                return Observation("file", stat_of(found), found.birth, visible, outside)
            writing, check = self._probe(raw, real, lease=visible)
            # After the probe, so that a writer who finished just before it shows in the stat.
            found = status(self._fd, raw, follow=is_link, fresh=remote)
        except OSError as error:
            failed = _failed(error)._replace(writers_visible=linux.AVAILABLE and not remote)
            return failed._replace(kind="other") if is_link and failed.kind == "absent" else failed
        visible = check == "lease" or (visible and check == "/proc" and os.geteuid() == 0)
        return Observation("file", stat_of(found), found.birth, visible, outside, writing, check)

    def _probe(self, raw: bytes, real: str, *, lease: bool) -> tuple[bool, WriterCheck]:
        assert self._open_paths
        # Closing the lease's descriptor would drop the POSIX locks that a host application holds on the file.
        if lease and real in (self._open_paths(True) or ()):
            return True, "lease"
        if lease and (writing := linux.lease_finds_writer(self._fd, raw)) is not None:
            return writing, "lease"
        paths = self._open_paths(False)
        return (False, "quiet time") if paths is None else (real in paths, "/proc")
