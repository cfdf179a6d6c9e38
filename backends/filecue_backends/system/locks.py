"""Locks between processes, which the kernel releases however their holder ends."""

import contextlib
import fcntl
import os

from filecue_backends.system import inheritance


class Lock:
    """Only its holder deletes the file. So a lock counts only if its file still has a name once it has been taken."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd: int | None = None
        self._is_ours = False

    def try_acquire(self, *, shared: bool = False, stays_open: bool = False) -> bool:
        """A file that `stays_open` after a failure makes the next try cheaper. `release` closes it."""
        while True:
            fd = self._open() if self._fd is None else self._fd
            try:
                fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                if not stays_open:
                    self.release()
                return False
            if os.fstat(fd).st_nlink:  # Otherwise its last holder removed it, and another may hold the new one.
                self._is_ours = True
                return True
            self.release()

    def _open(self) -> int:
        with inheritance.no_fork:
            self._fd = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
            inheritance.withheld.add(self)
        return self._fd

    def release(self) -> None:
        if self._fd is not None:
            # Closing alone would leave it held by a child that has been forked, and has not yet run.
            fcntl.flock(self._fd, fcntl.LOCK_UN)
            with inheritance.no_fork:
                self._close()

    def drop_in_child(self, *, was_at_rest: bool) -> None:
        """The copy of the descriptor would keep the lock held after the parent's death."""
        self._close()

    def _close(self) -> None:
        fd, self._fd, self._is_ours = self._fd, None, False
        if fd is not None:
            os.close(fd)

    def remove(self) -> None:
        """Delete the lock if we hold it, and let go of it."""
        if self._is_ours and self.is_in_place():  # Otherwise the file there may be another's.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)
        self.release()

    def is_in_place(self) -> bool:
        """Whether the file that we hold is still the one that others would find."""
        try:
            return self._fd is not None and os.path.samestat(os.fstat(self._fd), os.stat(self._path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def is_held(self) -> bool:
        if not os.path.exists(self._path):
            return False
        free = self.try_acquire(shared=True)
        self.release()
        return not free
