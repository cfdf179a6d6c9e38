"""Moving and writing files so that a crash loses nothing and nothing is overwritten."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from filecue_backends.local import mounts
from filecue_backends.local.stats import Stat, describe, open_folder, status_of
from filecue_backends.paths import PRIVATE_PREFIX, fit_name, join, split
from filecue_backends.system import linux


class Move(NamedTuple):
    source: str
    target: str
    version: Stat
    tag: str  # Unique to this move and the same when it is repeated: it names the steps between.
    allow_open: bool = False
    needs_its_name: bool = False  # Otherwise it takes a second name if `target` is taken.


class Moved(NamedTuple):
    """With no `target` the file stayed: because of `problem`, or else because it is not that version any more."""

    target: str | None
    problem: str = ""


def move(moves: list[Move]) -> Iterator[list[Moved] | str]:
    """Carry out moves, or finish those that a crash cut short."""
    results, touched = [], set()
    for one in moves:
        folder = split(one.source)[0]
        yield folder
        try:
            for step in _move(one):
                if isinstance(step, Moved):
                    results.append(step)
                yield folder
        except OSError as error:
            with contextlib.suppress(OSError):
                _put_back(one)
            results.append(Moved(None, describe(error)))
        touched |= {folder, split(one.target)[0]}
    for folder in touched:
        with contextlib.suppress(OSError):
            sync_folder(folder)
    yield results


def remove(path: str, version: Stat | None) -> Iterator[str | None]:
    """Delete a file, unless it has become another version."""
    yield split(path)[0]
    if version is None or _is_version(path, version):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    yield None


def publish(path: str, data: bytes) -> Iterator[str | None]:
    """Write a new file, and its folder if need be."""
    yield split(path)[0]
    os.makedirs(split(path)[0], exist_ok=True)
    write_atomically(path, data, replace=False)
    yield None


def _move(one: Move) -> Iterator[Moved | None]:
    aside, destination = _aside(one), split(one.target)[0]
    copy = join(destination, f"{PRIVATE_PREFIX}{one.tag}.copy")
    if not os.path.lexists(copy):
        if not os.path.lexists(aside):
            if not _is_version(one.source, one.version) or (not one.allow_open and _has_writer(one.source)):
                yield Moved(_earlier_target(one))
                return
            if one.needs_its_name and os.path.lexists(one.target):
                yield Moved(None, "another file has its name")
                return
            os.makedirs(destination, exist_ok=True)
            os.rename(one.source, aside)
        # Checked again under a name that no sender knows: only now can it not be swapped for a newer one.
        if not _is_version(aside, one.version):
            _put_back(one)
            yield Moved(None)
            return
        try:
            if not os.path.islink(aside):  # A moved link may point nowhere, so its file is copied.
                yield Moved(_rename_to_free_name(aside, one.target, one.tag))
                return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        yield from _copy(aside, copy)
        if not _is_version(aside, one.version):
            os.unlink(copy)
            _put_back(one)
            yield Moved(None)
            return
    # The order matters: while the copy has its private name, a repeat knows that it is whole.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(aside)
        sync_folder(split(aside)[0])
    yield Moved(_rename_to_free_name(copy, one.target, one.tag))


def _aside(one: Move) -> str:
    return join(split(one.source)[0], PRIVATE_PREFIX + one.tag)


def _put_back(one: Move) -> None:
    _rename_to_free_name(_aside(one), one.source, one.tag)


def _second_name(path: str, tag: str) -> str:
    folder, name = split(path)
    stem, suffix = os.path.splitext(name)
    return join(folder, fit_name(stem, f".{tag}{suffix[:40]}"))


def _earlier_target(one: Move) -> str | None:
    """Where a move that was finished, but not recorded, put the file."""
    second = _second_name(one.target, one.tag)
    if os.path.lexists(second):
        return second
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        found = os.stat(one.target)
        same = found.st_size == one.version.size and abs(found.st_mtime_ns - one.version.mtime) <= _time_grain(found)
        if same and not _is_version(one.source, one.version):
            return one.target
    return None


def _time_grain(found: os.stat_result) -> int:
    """How far the file system may have rounded this mtime: FAT keeps even seconds, SMB 100 ns."""
    return 2 * 10**9 if found.st_mtime_ns % 10**9 == 0 else 100


def _is_version(path: str, version: Stat) -> bool:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    now = Stat.of(status_of(found))
    # A rename moves the ctime, and a share may number its inodes anew.
    same_inode = now.inode == version.inode or mounts.table().holding(os.path.realpath(path)).remote
    return stat.S_ISREG(found.st_mode) and now[:2] == version[:2] and same_inode


def _has_writer(path: str) -> bool:
    folder, name = split(path)
    fd, real = open_folder(folder)
    try:
        return not mounts.table().holding(real).remote and bool(linux.lease_finds_writer(fd, os.fsencode(name)))
    finally:
        os.close(fd)


def _copy(source: str, target: str) -> Iterator[None]:
    partial = target + ".part"
    try:
        with open(source, "rb") as reader, open(partial, "wb", opener=_private) as writer:
            while block := reader.read(1 << 20):
                writer.write(block)
                yield None
            writer.flush()
            found = os.fstat(reader.fileno())
            with contextlib.suppress(PermissionError):
                os.chown(writer.fileno(), found.st_uid, found.st_gid)
            with contextlib.suppress(PermissionError):
                os.chmod(writer.fileno(), found.st_mode & 0o777)
            os.utime(writer.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
            os.fsync(writer.fileno())
        os.rename(partial, target)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
    sync_folder(split(target)[0])


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _rename_to_free_name(source: str, target: str, tag: str) -> str:
    try:
        rename_new(source, target)
    except FileExistsError:
        rename_new(source, target := _second_name(target, tag))
    return target


def rename_new(source: str, target: str) -> None:
    """Rename, or raise FileExistsError."""
    if linux.rename_unless_taken(source, target):
        return
    try:
        os.link(source, target, follow_symlinks=False)
    except FileExistsError:
        if not os.path.samestat(os.lstat(source), os.lstat(target)):  # A crash can leave both names.
            raise
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # No hard links here either, so a check just before is the best there is.
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from None
        os.rename(source, target)
        return
    os.unlink(source)


def write_atomically(path: str, data: bytes, *, replace: bool) -> None:
    """Make `path` appear whole, or not at all. Without `replace`, a taken name raises FileExistsError."""
    folder = split(path)[0]
    draft = join(folder, PRIVATE_PREFIX + os.urandom(8).hex())
    try:
        with open(draft, "xb") as file:
            if replace:
                with contextlib.suppress(FileNotFoundError):
                    os.chmod(file.fileno(), os.stat(path).st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else rename_new)(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
    sync_folder(folder)


def sync_folder(folder: str) -> None:
    # A drop box cannot be opened for reading, and some shares cannot sync a folder.
    with contextlib.suppress(OSError):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
