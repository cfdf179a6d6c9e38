"""Looking at single files: there, not there or could not look, and whether anyone still writes."""

import contextlib
import os
import stat
import sys
from array import array
from collections.abc import Generator, Iterator

from filecue_backends.filesystem import (
    Kind,
    Observation,
    Resolved,
    Target,
    WriterCheck,
    WritesShow,
    describe,
    lost_mount,
)
from filecue_backends.listing import Whole
from filecue_backends.local import mounts, tree_looks, trees
from filecue_backends.local.stats import ABSENT, TOO_LONG, is_too_long, open_folder, status, why_unavailable
from filecue_backends.local.writers import Writers, by_lease, ends_in_zeros, may_lease
from filecue_backends.paths import Excluded, join, split, within
from filecue_backends.system import bulk_statx, linux, procfs

_ENCODING = sys.getfilesystemencoding()
_LONGEST_NAME = 1024  # In bytes, on any file system.
_NAMES_IN_A_STEP = 128  # On a local disk.
_WORTH_BULK = 16


def look(targets: list[Target], excluded: Excluded, probe: bool) -> Iterator[list[Observation] | str]:
    """Yield, for each target, the observations of its names. `probe` also checks for writers."""
    writers = Writers() if probe else None
    for target in targets:
        yield target.folder
        last = target.last_mount
        was_lost = last is not None and mounts.is_lost(last, None)
        real, observations = yield from _look_into(target, excluded, writers)
        if was_lost and last and not mounts.is_lost(last, real):  # That may have been the bare mount point.
            real, observations = yield from _look_into(target, excluded, writers)
        if last and mounts.is_lost(last, real):
            observations = [Observation("unknown", reason=lost_mount(last))] * len(target.names)
        yield observations


def _look_into(
    target: Target, excluded: Excluded, writers: Writers | None
) -> Generator[str, None, tuple[str | None, list[Observation]]]:
    """The folder's real path if it could be opened, and the observations."""
    real, observations = None, []
    try:
        fd, real = open_folder(target.folder)
        try:
            folder = _OpenFolder(fd, real, target, excluded, writers)
            step = 1 if folder.is_remote or target.whole else _NAMES_IN_A_STEP
            for start in range(0, len(target.names), step):
                if target.whole:
                    observations.append((yield from folder.observe_whole(target.names[start], target.whole)))
                else:
                    observations += folder.observe(target.names[start : start + step])
                yield target.folder
        finally:
            os.close(fd)
    except OSError as error:
        reason = why_unavailable(target.folder, error) or ""
        failed = Observation("unknown" if reason else "absent", writers_visible=linux.AVAILABLE, reason=reason)
        return real, [failed] * len(target.names)
    return real, observations


def look_up(paths: list[str], whole: Whole | None = None) -> Iterator[list[Observation] | str]:
    observations = []
    for path in paths:
        yield split(path)[0]
        try:
            place = mounts.place_of(real := os.path.realpath(path))
            # An absolute path needs no folder.
            found = status(-1, os.fsencode(path), follow=True, fresh=place.mount.remote)
            is_folder = stat.S_ISDIR(found.mode)
            tree = (yield from trees.status_of(-1, real, real, whole, split(path)[0])) if whole and is_folder else None
            found = tree or found
            seen = Observation("file", found.stat, found.birth, writes_show=mounts.writes_show(real, place))
        except OSError as error:
            observations.append(_failed(error))
        else:
            observations.append(
                seen if tree or stat.S_ISREG(found.mode) else Observation("folder" if is_folder else "other")
            )
    yield observations


def open_paths() -> Iterator[frozenset[str]]:
    yield procfs.paths_open_for_writing() or frozenset()


def resolve(path: str, folder: str) -> Iterator[Resolved | str]:
    yield mounts.blamed_for(path, folder)
    yield Resolved(os.path.realpath(path), os.path.isdir(path), os.path.lexists(path))


def _failed(error: OSError) -> Observation:
    return Observation("absent") if error.errno in ABSENT else Observation("unknown", reason=describe(error))


class _OpenFolder:
    """What holds for all names in the folder is worked out once. Only a link needs more."""

    def __init__(self, fd: int, real: str, target: Target, excluded: Excluded, writers: Writers | None) -> None:
        self._fd, self._excluded, self._writers = fd, excluded, writers
        self._prefix, self._real_prefix = join(target.folder, ""), join(real, "")
        self._bases = [real if base == target.folder else os.path.realpath(base) for base in target.bases]
        self._left_out = set(target.names) if excluded.excludes(real) else excluded.children_of(real, target.names)
        self._where = self._locate(real)
        self.is_remote = self._where[0].mount.remote
        self._may_be_too_long = is_too_long(self._prefix + "x" * _LONGEST_NAME)

    def _locate(self, real: str) -> tuple[mounts.Place, WritesShow, bool]:
        """Its place, when writes show there, and whether it lies outside."""
        place = mounts.place_of(real)
        return place, mounts.writes_show(real, place), not any(within(real, base) for base in self._bases)

    def observe(self, names: list[str]) -> list[Observation]:
        at_rest = self._those_at_rest(names) if len(names) >= _WORTH_BULK else {}
        return [at_rest.get(name) or self._observe(name) for name in names]

    def observe_whole(self, name: str, whole: Whole) -> Generator[str, None, Observation]:
        if (seen := self._observe(name)).kind != "folder":
            return Observation("other", writers_visible=seen.writers_visible) if seen.stat else seen
        real, probe, blamed = self._real_prefix + name, self._writers is not None, split(self._prefix + name)[0]
        try:
            return (
                yield from tree_looks.observe(
                    self._fd, name, real, whole, self._excluded, self._bases, probe=probe, blamed=blamed
                )
            )
        except OSError as error:
            return _failed(error)

    def _those_at_rest(self, names: list[str]) -> dict[str, Observation]:
        """Among regular files of which a lease tells all, the first stats can be taken in bulk."""
        place, shows, outside = self._where
        if not self._writers or self.is_remote or place.is_overlay or shows != "at once" or self._may_be_too_long:
            return {}
        raws = os.fsencode("/".join(names)).split(b"/")
        if not (self._left_out.isdisjoint(names) and (packed := bulk_statx.of_regular_files(self._fd, raws))):
            return {}
        ctimes, inodes = (numbers := array("q", packed))[2::4], numbers[3::4]
        if self._writers.has_one_of_ours([self._real_prefix + name for name in names], max(ctimes)):
            return {}
        at_rest = {}
        with contextlib.suppress(OSError):
            for name, raw, ctime, inode in zip(names, raws, ctimes, inodes, strict=True):
                if (probe := by_lease(self._fd, raw)) is None:  # The next would hardly get one either.
                    break
                if (found := probe.status) and found.stat.ctime == ctime and found.stat.inode == inode:
                    at_rest[name] = Observation(
                        "file", found.stat, found.birth, True, outside, False, probe.check, is_local=True
                    )
        return at_rest

    def _observe(self, name: str) -> Observation:
        if name in self._left_out:
            return Observation("excluded")
        fd, real, raw = self._fd, self._real_prefix + name, name.encode(_ENCODING, "surrogateescape")
        place, shows, outside = self._where
        is_link, remote = False, self.is_remote
        try:
            found = status(fd, raw, False, remote)
            if not stat.S_ISREG(found.mode):
                if is_link := stat.S_ISLNK(found.mode):
                    real = os.path.realpath(real)
                    if self._excluded.excludes(real):
                        return Observation("excluded")
                    place, shows, outside = self._locate(real)
                    remote = place.mount.remote
                    found = status(fd, raw, follow=True, fresh=remote)
                if not stat.S_ISREG(found.mode):
                    kind: Kind = "other" if not stat.S_ISDIR(found.mode) else "folder link" if is_link else "folder"
                    return Observation(kind, writers_visible=linux.AVAILABLE and not remote)
            if self._may_be_too_long and is_too_long(self._prefix + name):
                return Observation("unknown", reason=TOO_LONG)
            check: WriterCheck = "quiet time"
            if self._writers:
                probe = self._writers.probe(fd, raw, real, place, found)
                is_writing, check, sees_all, before = probe.is_writing, probe.check, probe.sees_all, found
                if probe.status and shows == "at once":
                    found, is_unfilled = probe.status, False
                else:
                    is_unfilled = shows != "at once" and not is_writing and ends_in_zeros(fd, raw, found.stat.size)
                    # After the probe, so that a writer who finished just before it shows in the stat.
                    found = status(fd, raw, is_link, remote, found)
                # A writer who came just before or after the probe shows only so. On a share, the probe can move a stat.
                if found is not before and not self.is_remote and found.stat != before.stat:
                    is_writing = True
            else:
                is_writing, is_unfilled, sees_all = False, False, may_lease(place, found.owner)
        except OSError as error:
            if error.errno not in ABSENT:
                return Observation("unknown", writers_visible=linux.AVAILABLE and not remote, reason=describe(error))
            return Observation("other" if is_link else "absent", None, None, linux.AVAILABLE and not remote)
        visible = sees_all and shows == "at once"
        return Observation(
            "file",
            found.stat,
            found.birth,
            visible,
            outside,
            is_writing,
            check,
            shows,
            is_unfilled,
            "",
            is_link,
            not remote,
        )
