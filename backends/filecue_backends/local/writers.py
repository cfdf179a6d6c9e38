"""Whether anyone still writes a file, by the best check that its place allows."""

import contextlib
import errno
import os
import time
from typing import NamedTuple

from filecue_backends.filesystem import WriterCheck
from filecue_backends.local.mounts import Place
from filecue_backends.local.stats import TO_READ
from filecue_backends.system import linux, procfs
from filecue_backends.value import Value

_CLOCK_TICK_NS = 10**7  # By which a file's times can be behind.
_TAIL = 256  # Bytes. Few finished files end in so many zeros, but for tar archives and disk images.


class Probe(Value, frozen=True):
    is_writing: bool
    check: WriterCheck
    sees_all: bool = False  # Of this host's writers.
    status: linux.Status | None = None  # At a moment in which the file could have no writer.


_REFUSED = Probe(True, "lease", sees_all=True)


class Writers:
    """For one batch of files, which shares each pass over /proc."""

    def __init__(self) -> None:
        self._open_paths: frozenset[str] | None = None
        self._ours, self._has_own_pass = _our_own.recent(), False

    def probe(self, folder_fd: int, name: bytes, real: str, place: Place, found: linux.Status) -> Probe:
        if may_lease(place, found.owner):
            leased = _REFUSED if self.has_one_of_ours([real], found.stat.ctime) else by_lease(folder_fd, name, found)
            if leased and not leased.is_writing and place.is_overlay:
                mapped, is_complete = _mappings.recent()
                return Probe(real in mapped, "/proc" if real in mapped else "lease", is_complete)
            if leased:
                return leased
        if (paths := self._open_paths) is None:
            paths = self._open_paths = procfs.paths_open_for_writing()
        if paths is not None and real in paths:
            return Probe(True, "/proc")
        if place.is_smb:
            return Probe(_denies_sharing(folder_fd, name), "sharing")
        return Probe(False, "quiet time" if paths is None else "/proc")

    def has_one_of_ours(self, reals: list[str], last_change: int) -> bool:
        """Whether this process writes to any of these. Closing a lease's descriptor would drop its POSIX locks on that.

        An earlier batch's pass will do for files that were not open then, and have not changed since.
        """
        ours = self._ours
        is_sure = ours and ours.paths.isdisjoint(reals) and last_change < ours.taken_at - _CLOCK_TICK_NS
        if not (is_sure or self._has_own_pass):
            ours = self._ours = _our_own.look()
            self._has_own_pass = True
        return ours is not None and not ours.paths.isdisjoint(reals)


def by_lease(folder_fd: int, name: bytes, earlier: linux.Status | None = None) -> Probe | None:
    """For a file on a local disk. None if no lease can be had."""
    try:
        fd = os.open(name, TO_READ, dir_fd=folder_fd)
    except BlockingIOError:  # Somebody holds a lease for writing.
        return _REFUSED
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        return None
    try:
        if not (is_granted := linux.take_lease(fd)):
            return None if is_granted is None else _REFUSED
        try:
            return Probe(False, "lease", True, linux.statx_of_open(fd, earlier))
        finally:
            linux.end_lease(fd)
    finally:
        os.close(fd)


def may_lease(place: Place, owner: int) -> bool:
    """NFSv4 refuses a lease whenever it has no delegation, and SMB grants one beside a writer."""
    return not place.mount.remote and linux.may_lease(owner)


def _denies_sharing(folder_fd: int, name: bytes) -> bool:
    """As a Windows copy does. The open also makes the server fetch what another client has written and still holds."""
    try:
        os.close(os.open(name, TO_READ, dir_fd=folder_fd))
    except PermissionError:
        return False
    except OSError as error:
        if error.errno == errno.EBUSY:
            return True
        raise
    return False


def ends_in_zeros(folder_fd: int, name: bytes, size: int) -> bool:
    with contextlib.suppress(OSError):
        fd = os.open(name, TO_READ, dir_fd=folder_fd)
        try:
            return os.pread(fd, _TAIL, max(size - _TAIL, 0)) == bytes(_TAIL)
        finally:
            os.close(fd)
    return False


class _Pass(NamedTuple):
    """Times are in ns, as those of files."""

    paths: frozenset[str]
    taken_at: int
    good_until: int


class _OurOwn:
    """What this process has open for writing. One pass over its descriptors serves a burst of short looks."""

    def __init__(self) -> None:
        self._latest = _Pass(frozenset(), 0, 0)

    def recent(self) -> _Pass | None:
        latest = self._latest
        return latest if latest.taken_at <= time.time_ns() < latest.good_until else None

    def look(self) -> _Pass:
        began = time.time_ns()
        paths = procfs.paths_open_for_writing(only_ours=True) or frozenset()
        self._latest = found = _Pass(paths, began, began + min(20 * (time.time_ns() - began), 5 * _CLOCK_TICK_NS))
        return found


class _Mappings:
    """On overlayfs a mapping holds the file beneath the overlay, so a lease does not see it.

    A pass over all processes is too slow to make for each job of a burst, so it serves for ten times its duration.
    """

    def __init__(self) -> None:
        self._found, self._good_until = (frozenset[str](), False), 0.0

    def recent(self) -> tuple[frozenset[str], bool]:
        if (began := time.monotonic()) >= self._good_until:
            self._found = procfs.paths_mapped_for_writing()
            self._good_until = began + min(10 * (time.monotonic() - began), 0.5)
        return self._found


_mappings, _our_own = _Mappings(), _OurOwn()
