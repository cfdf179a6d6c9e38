"""Looking at a folder that is taken whole: what in it is still being written, or leads elsewhere."""

import os
import time
from collections.abc import Generator, Iterator
from itertools import chain

from filecue_backends.filesystem import Inside, Observation, WriterCheck
from filecue_backends.listing import Whole
from filecue_backends.local import mounts
from filecue_backends.local.stats import ABSENT, status
from filecue_backends.local.trees import Survey, open_below
from filecue_backends.local.writers import Writers, ends_in_zeros, may_lease
from filecue_backends.paths import Excluded, within
from filecue_backends.system import procfs

# A lease takes ten times as long as a stat. In a larger tree the newest files get one, and /proc answers for the rest.
MOST_PROBED = 2000


def observe(
    fd: int, name: str, real: str, whole: Whole, excluded: Excluded, bases: list[str], *, probe: bool, blamed: str
) -> Generator[str, None, Observation]:
    """`real` is the real path of the name in the open folder. Links in it may lead to below the real `bases`."""
    if excluded.has_any_in(real):
        return Observation("excluded")
    top = open_below(fd, name)
    try:
        survey = Survey(real, whole, blamed)
        found, place = (yield from survey.take(top)), survey.place
        shows, writing = mounts.writes_show(real, place), _Writing(survey, may_lease(place, found.owner))
        if probe:
            yield from writing.probe(top, blamed)
    finally:
        os.close(top)
    targets = {link: os.path.realpath(f"{real}/{link}") for link in survey.links}
    outside = [link for link, target in targets.items() if not any(within(target, base) for base in bases)]
    denied = [link for link, target in targets.items() if excluded.excludes(target)]
    inside = Inside(
        files=survey.files + len(survey.links),
        newest=_newest(survey),
        open=writing.open,
        in_flight=survey.in_flight,
        outside=next(iter(outside), ""),
        denied=next(iter(denied), ""),
        seconds=time.monotonic() - survey.began,
    )
    return Observation(
        "file",
        found.stat,
        found.birth,
        writers_visible=writing.sees_all and shows == "at once",
        outside=bool(outside) or not any(within(real, base) for base in bases),
        open_for_writing=bool(writing.open),
        writer_check=writing.check,
        writes_show=shows,
        ends_in_zeros=writing.seems_unfilled,
        is_local=not place.mount.remote,
        inside=inside,
    )


def _newest(survey: Survey) -> str:
    latest = ((max(level.numbers[2::4]), at) for at, level in enumerate(survey.levels) if level.names)
    ctime, at = max(latest, default=(0, -1))
    level = survey.levels[at]
    return level.prefix + level.names[level.numbers[2::4].index(ctime)] if at >= 0 else ""


class _Writing:
    """Who still writes in a tree that has just been surveyed. What has changed since the survey counts as open."""

    def __init__(self, survey: Survey, is_leasable: bool) -> None:
        self._survey, self._is_large = survey, survey.files > MOST_PROBED
        self.sees_all = is_leasable and not self._is_large
        self.open, self.seems_unfilled = "", False
        self.check: WriterCheck = "quiet time"

    def probe(self, fd: int, blamed: str) -> Iterator[str]:
        survey, writers = self._survey, Writers()
        if self._is_large and (seen := self._open_in_proc()):
            self.open, self.check = seen, "/proc"
            return
        for below, ctime in self._newest_files():
            if self._is_written(fd, below, ctime, writers):
                self.open = below
                return
            yield blamed
        for level in () if survey.place.mount.remote else survey.levels:
            if _ctime(fd, level.prefix or "./") != level.ctime:
                self.open = level.prefix or "./"
                return

    def _is_written(self, fd: int, below: str, ctime: int, writers: Writers) -> bool:
        place, real, raw = self._survey.place, f"{self._survey.real}/{below}", os.fsencode(below)
        try:
            found = status(fd, raw, fresh=place.mount.remote)
            probe = writers.probe(fd, raw, real, place, found)
        except OSError as error:
            if error.errno not in ABSENT:
                raise
            return True
        self.check, self.sees_all = probe.check, self.sees_all and probe.sees_all
        if not probe.is_writing and (shows := mounts.writes_show(real, place)) != "at once":
            size = found.stat.size
            self.seems_unfilled |= ends_in_zeros(fd, raw, size) or (shows == "late" and not size)
        return probe.is_writing or (not place.mount.remote and (probe.status or found).stat.ctime != ctime)

    def _open_in_proc(self) -> str | None:
        top, paths = self._survey.real + "/", procfs.paths_open_for_writing() or frozenset()
        written = (path for path in paths | procfs.paths_mapped_for_writing()[0] if path.startswith(top))
        below = (path.removeprefix(top) for path in written if not path.endswith(" (deleted)"))
        return min(filter(self._survey.counts, below), default=None)

    def _newest_files(self) -> list[tuple[str, int]]:
        """With their ctimes, the latest first."""
        levels = self._survey.levels
        since = sorted(chain(*(level.numbers[2::4] for level in levels)))[-MOST_PROBED:][:1]
        newest = [
            (level.prefix + name, ctime)
            for level in levels
            for name, ctime in zip(level.names, level.numbers[2::4], strict=True)
            if ctime >= since[0]
        ]
        return sorted(newest, key=lambda file: -file[1])[:MOST_PROBED]


def _ctime(fd: int, below: str) -> int | None:
    try:
        return os.stat(below, dir_fd=fd).st_ctime_ns
    except (FileNotFoundError, NotADirectoryError):
        return None
