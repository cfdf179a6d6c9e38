"""Asking the system for the status of a file."""

import errno
import os

from filecue_backends.filesystem import Stat, describe
from filecue_backends.local import mounts
from filecue_backends.system import linux

# The errors that mean "not there". Any other means "could not look".
ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG})
# Without O_NONBLOCK, a FIFO put in the file's place would block the open for ever.
TO_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
_PATH_MAX = os.pathconf("/", "PC_PATH_MAX")
TOO_LONG = f"its path is too long: the system's limit is {_PATH_MAX - 1:,} bytes"


def is_too_long(path: str) -> bool:
    """Whether no job could open it, although it can be reached from its folder."""
    return len(path) * 4 >= _PATH_MAX and len(os.fsencode(path)) >= _PATH_MAX


def stat_of(found: os.stat_result) -> Stat:
    return Stat.fitted(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def status(
    folder_fd: int, name: bytes, follow: bool = False, fresh: bool = False, earlier: linux.Status | None = None
) -> linux.Status:
    found = linux.statx(folder_fd, name, follow, fresh, earlier)
    return found or _portable(os.stat(name, dir_fd=folder_fd, follow_symlinks=follow))


def _portable(found: os.stat_result) -> linux.Status:
    born = getattr(found, "st_birthtime", None)
    return linux.Status(found.st_mode, found.st_uid, stat_of(found), int(born * 10**9) if born else None)


def open_folder(path: str) -> tuple[int, str]:
    """A descriptor for the folder, and its real path."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    return fd, linux.path_of(fd) or os.path.realpath(path)


def refresh_listing(fd: int, place: mounts.Place) -> None:
    """Call before listing a folder, so that a share's client does not answer from its cache."""
    if place.lists_stats:
        linux.drop_cached(fd)  # A cached listing brings no stats, and the client would then ask for each by itself.
    elif place.mount.remote:
        status(fd, b".", fresh=True)  # Drops the client's cached listing if the server's is newer.


def why_unavailable(folder: str, error: OSError) -> str | None:
    """For a folder that could not be opened. None means that it is not there."""
    if is_too_long(folder):
        return TOO_LONG
    if error.errno not in ABSENT:
        return describe(error)
    # An automounter answers "no such file" when it cannot reach the server.
    return mounts.NOT_MOUNTED if mounts.place_of(os.path.realpath(folder)).is_unmounted else None
