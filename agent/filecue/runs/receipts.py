"""A note of each job in a convoy that has succeeded, so that a crash before the convoy's commit does not repeat it."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator

from filecue.store import location

_WIDTH = 32
_KEPT = 16_384  # More than can await their commit at the highest concurrency.


class Receipts:
    """A ring in one file. It is never synced: a receipt that is lost only lets its job repeat. Every method blocks."""

    def __init__(self, state: str) -> None:
        self._path = os.path.join(location.scratch(state), "receipts")
        self._places = itertools.count()

    @contextlib.contextmanager
    def writer(self) -> Iterator[Callable[[str], None]]:
        fd = -1

        def write(stem: str) -> None:
            with contextlib.suppress(OSError):
                os.pwrite(fd, os.path.basename(stem).encode().ljust(_WIDTH), next(self._places) % _KEPT * _WIDTH)

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.callback(os.close, fd := os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))
            yield write

    def read(self) -> set[str]:
        """The stems of the attempts."""
        with contextlib.suppress(FileNotFoundError), open(self._path, encoding="latin-1") as file:
            return {os.path.join(os.path.dirname(self._path), name) for name in file.read().replace("\0", " ").split()}
        return set()
