"""A FIFO by which one process wakes another, which then need not poll."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator


def install(path: str) -> int | None:
    """Blocks. None if this file system has no FIFOs."""
    try:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)  # As a writer too, or each ringer's close would read as EOF.
    except OSError:
        return None


@contextlib.contextmanager
def listening(fd: int | None, on_ring: Callable[[], None]) -> Iterator[None]:
    """Closes the descriptor at the end."""

    def hear(bell: int) -> None:
        os.read(bell, 4096)
        on_ring()

    with contextlib.ExitStack() as stack:
        if fd is not None:
            loop = asyncio.get_running_loop()
            loop.add_reader(fd, hear, fd)
            stack.callback(os.close, fd)
            stack.callback(loop.remove_reader, fd)
        yield


def ring(path: str) -> None:
    """Does nothing if nobody listens."""
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(fd, b"!")
        finally:
            os.close(fd)
