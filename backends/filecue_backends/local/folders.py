"""Folders that are held open while files in them are changed.

Whoever may write to a watched folder can swap a subfolder for a link at any moment. So a folder is opened first, its
real place is checked then, and all further calls go through the descriptor.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from filecue_backends.filesystem import SHORTAGES, Confined
from filecue_backends.paths import Excluded, join, split, within
from filecue_backends.system import linux

# O_PATH also opens a drop box, which can be written to and not listed.
_OPEN = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


@contextlib.contextmanager
def tolerating_refusals() -> Iterator[None]:
    """For a call that may be impossible here. A shortage is no refusal, and is raised."""
    try:
        yield
    except OSError as error:
        if error.errno in SHORTAGES:
            raise


class OpenFolder:
    """A folder whose place has been checked. `path` is how the caller spells it, and `real` is where it is."""

    def __init__(self, fd: int, path: str) -> None:
        self.fd, self.path = fd, path
        self.real = linux.path_of(fd) or os.path.realpath(path)

    def has(self, name: str) -> bool:
        try:
            os.lstat(name, dir_fd=self.fd)
        except FileNotFoundError:
            return False
        return True

    def open(self, name: str, flags: int, mode: int = 0o600) -> int:
        # Without O_NONBLOCK, a FIFO put in the file's place would block the open for ever.
        return os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY, mode, dir_fd=self.fd)

    def unlink(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.fd)

    def are_one_file(self, name: str, other: str) -> bool:
        return self.has(name) and os.path.samestat(os.lstat(name, dir_fd=self.fd), os.lstat(other, dir_fd=self.fd))

    def rename_to_private(self, name: str, private_name: str) -> None:
        """Nobody else uses such a name, so this can be one step on any file system."""
        os.rename(name, private_name, src_dir_fd=self.fd, dst_dir_fd=self.fd)

    def rename(self, name: str, to: "OpenFolder", new_name: str) -> None:
        """Rename, or raise FileExistsError."""
        if linux.rename_unless_taken(self.fd, name, to.fd, new_name):
            return
        try:
            os.link(name, new_name, src_dir_fd=self.fd, dst_dir_fd=to.fd, follow_symlinks=False)
        except FileExistsError:
            # A crash can leave both names.
            if not os.path.samestat(os.lstat(name, dir_fd=self.fd), os.lstat(new_name, dir_fd=to.fd)):
                raise
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            # No hard links here either, so a check just before is the best there is.
            if to.has(new_name):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
            os.rename(name, new_name, src_dir_fd=self.fd, dst_dir_fd=to.fd)
            return
        os.unlink(name, dir_fd=self.fd)

    def sync(self) -> None:
        # A drop box cannot be opened for reading, and some shares cannot sync a folder.
        with tolerating_refusals():
            fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.fd)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)


class Folders(contextlib.ExitStack):
    """Opens the folders of confined paths, and closes them at its own end."""

    def __init__(self, excluded: Excluded) -> None:
        super().__init__()
        self._excluded = excluded

    def of(self, file: Confined) -> OpenFolder:
        self.callback(os.close, fd := os.open(split(file.path)[0], _OPEN))
        return self._checked(fd, file)

    def made_for(self, file: Confined, like: Confined | None = None, mode: int = 0o777) -> OpenFolder:
        """A folder that has to be made is no more open than the one at the same height above `like`, or `mode`."""
        missing: list[tuple[Confined, Confined | None]] = []
        while True:
            with contextlib.suppress(FileNotFoundError):
                fd = os.open(split(file.path)[0], _OPEN)
                break
            model = like and like._replace(path=split(like.path)[0])
            missing.append((file, model))
            # Above its base there is nothing more to go by, so the base stands for all that is higher.
            file, like = file._replace(path=split(file.path)[0]), like if model and model.path == model.base else model
        try:
            folder = self._checked(fd, file)
            for file, model in reversed(missing):
                name = split(split(file.path)[0])[1]
                self.check(join(folder.real, name), file._replace(within=()))
                _make(folder, name, os.stat(model.path) if model else None, mode)
                fd = os.open(name, _OPEN, dir_fd=folder.fd)
                os.close(folder.fd)  # An upload can be deeper than we may have descriptors.
                folder = self._checked(fd, file)
        finally:
            self.callback(os.close, fd)
        return folder

    def check(self, real: str, file: Confined) -> None:
        """Raise unless `real` is a place that the way to `file` may lead to."""
        if self._excluded.excludes(real):
            raise OSError(errno.EACCES, "it leads into a denied folder")
        for bound in file.within:
            if within(split(file.path)[0], bound) and not within(real, os.path.realpath(bound)):
                raise OSError(errno.EACCES, "a link leads out of its folder")

    def _checked(self, fd: int, file: Confined) -> OpenFolder:
        folder = OpenFolder(fd, split(file.path)[0])
        self.check(folder.real, file)
        return folder


def _make(parent: OpenFolder, name: str, model: os.stat_result | None, mode: int) -> None:
    try:
        os.mkdir(name, 0o700 | model.st_mode & (0o077 | stat.S_ISVTX) if model else mode, dir_fd=parent.fd)
    except FileExistsError:  # Another move was quicker.
        return
    if model:
        fd = parent.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            give_to_group(fd, model.st_gid, stat.S_IMODE(os.fstat(fd).st_mode))
        finally:
            os.close(fd)
    parent.sync()


def give_to_group(fd: int, group: int, mode: int) -> None:
    """If the group cannot be set, the one that it has instead gets no more than everybody does.

    A share may refuse either call, and still takes the file.
    """
    with contextlib.suppress(OSError):
        os.chown(fd, -1, group)
    if os.fstat(fd).st_gid != group:
        mode &= ~0o070 | (mode & 0o007) << 3
    with contextlib.suppress(OSError):
        os.chmod(fd, mode)
