"""Locks between processes, which the kernel releases however their holder ends."""

import contextlib
import fcntl
import os


class Lock:
    """Only its holder deletes the file. So a lock counts only if its file still has a name once it has been taken."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd: int | None = None

    def try_acquire(self, *, shared: bool = False) -> bool:
        while True:
            fd = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
            try:
                fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(fd)
                return False
            if os.fstat(fd).st_nlink:  # Otherwise its last holder removed it, and another may hold the new one.
                self._fd = fd
                return True
            os.close(fd)

    def release(self) -> None:
        if self._fd is not None:
            # Closing alone would leave it held by a child that was forked meanwhile.
            fcntl.flock(self._fd, fcntl.LOCK_UN)
            os.close(self._fd)
            self._fd = None

    def remove(self) -> None:
        """Delete a lock that we hold."""
        if self.is_in_place():  # Otherwise the file there may be another's.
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
