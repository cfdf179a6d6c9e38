"""Writing and deleting single files, so that nobody sees half of one."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator

from filecue_backends.filesystem import Confined, Version
from filecue_backends.local.folders import Folders, OpenFolder
from filecue_backends.local.stats import status
from filecue_backends.paths import PRIVATE_PREFIX, Excluded, split

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2, "/dev/fd/1": 1, "/dev/fd/2": 2}


def create(file: Confined, data: bytes, excluded: Excluded) -> Iterator[str | None]:
    yield split(file.path)[0]
    with Folders(excluded) as folders, _draft(folder := folders.made_for(file), data) as draft:
        folder.rename(draft, folder, split(file.path)[1])
    yield None


def replace(path: str, data: bytes | None) -> Iterator[str | None]:
    yield split(path)[0]
    # Neither a device nor the log that our output is redirected to must be replaced.
    if path in _STREAMS or (os.path.exists(path) and not os.path.isfile(path)):
        if os.path.isdir(path):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if data is not None:
            with open(_STREAMS.get(path, path), "wb", closefd=path not in _STREAMS) as device:
                device.write(data)
    elif data is None:
        tempfile.TemporaryFile(prefix=PRIVATE_PREFIX, dir=split(os.path.realpath(path))[0]).close()
    else:
        real = os.path.realpath(path)
        mode = os.stat(real).st_mode & 0o777 if os.path.exists(real) else None
        with Folders(Excluded()) as folders, _draft(folder := folders.of(Confined(real, "/")), data, mode) as draft:
            os.replace(draft, split(real)[1], src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
    yield None


def remove(file: Confined, version: Version | None, excluded: Excluded) -> Iterator[str | None]:
    path, name = split(file.path)
    yield path
    with Folders(excluded) as folders, contextlib.suppress(FileNotFoundError):
        folder = folders.of(file)
        found = status(folder.fd, os.fsencode(name), follow=version is not None)
        if version is None or version.matches(found.stat, found.birth):
            folder.unlink(name)
    yield None


@contextlib.contextmanager
def _draft(folder: OpenFolder, data: bytes, mode: int | None = None) -> Iterator[str]:
    """The private name of a file that is whole on the disk. The block gives it its real name."""
    name = PRIVATE_PREFIX + os.urandom(8).hex()
    try:
        with open(folder.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), "wb") as file:
            if mode is not None:
                os.chmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield name
    except OSError:
        with contextlib.suppress(OSError):
            folder.unlink(name)
        raise
    folder.sync()
