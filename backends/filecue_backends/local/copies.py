"""Copying a file or a tree to another file system, and deleting a tree. They yield `blamed` as they make progress."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from filecue_backends.local.folders import give_to_group
from filecue_backends.local.stats import TO_READ
from filecue_backends.local.trees import entries_of, open_below


def copy_file(reader: BinaryIO, target_fd: int, name: str, blamed: str) -> Iterator[str]:
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target_fd), "wb") as writer:
        while block := reader.read(1 << 20):
            writer.write(block)
            yield blamed
        writer.flush()
        _copy_attributes(os.fstat(reader.fileno()), writer.fileno())
        os.fsync(writer.fileno())


def copy_tree(source_fd: int, name: str, target_fd: int, new_name: str, blamed: str, depth: int = 0) -> Iterator[str]:
    """A link is copied as a link. FIFOs, sockets and devices have no content, and are left out."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, source := open_below(source_fd, name))
        if os.fstat(source).st_dev != os.fstat(source_fd).st_dev:  # It could not be deleted afterwards.
            raise OSError(errno.EXDEV, "another file system is mounted in it")
        os.mkdir(new_name, 0o700, dir_fd=target_fd)
        stack.callback(os.close, target := open_below(target_fd, new_name))
        files, folders, others = yield from entries_of(source, blamed, depth)
        for file in files:
            with open(os.open(file, TO_READ | os.O_NOFOLLOW, dir_fd=source), "rb") as reader:
                yield from copy_file(reader, target, file, blamed)
            yield blamed
        for other in others:
            if stat.S_ISLNK(os.lstat(other, dir_fd=source).st_mode):
                os.symlink(os.readlink(other, dir_fd=source), other, dir_fd=target)
        for folder in folders:
            yield from copy_tree(source, folder, target, folder, blamed, depth + 1)
        _copy_attributes(os.fstat(source), target)
        with contextlib.suppress(OSError):  # Some shares cannot sync a folder.
            os.fsync(target)


def remove_tree(parent_fd: int, name: str, blamed: str, depth: int = 0) -> Iterator[str]:
    with writable(parent_fd, name) as fd:
        files, folders, others = yield from entries_of(fd, blamed, depth)
        for file in files + others:
            os.unlink(file, dir_fd=fd)
            yield blamed
        for folder in folders:
            yield from remove_tree(fd, folder, blamed, depth + 1)
    os.rmdir(name, dir_fd=parent_fd)


@contextlib.contextmanager
def writable(parent_fd: int, name: str) -> Iterator[int]:
    """Instruments make their finished folders read-only, and such a one can neither be emptied nor leave its parent."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, fd := open_below(parent_fd, name))
        if not (mode := stat.S_IMODE(os.fstat(fd).st_mode)) & stat.S_IWUSR:
            with contextlib.suppress(OSError):
                os.chmod(fd, mode | stat.S_IWUSR)
                stack.callback(os.chmod, fd, mode)
        yield fd


def _copy_attributes(original: os.stat_result, fd: int) -> None:
    """As far as they are taken: a share that refuses owners or times still gets the file."""
    with contextlib.suppress(OSError):
        os.utime(fd, ns=(original.st_atime_ns, original.st_mtime_ns))
    give_to_group(fd, original.st_gid, original.st_mode & 0o777)
    with contextlib.suppress(OSError):
        os.chown(fd, original.st_uid, -1)
