"""Waiting for locks that others hold.

A blocking `flock` takes a thread for each lock, and cannot be cancelled. So one thread tries them all in turn, and the
event loop hears nothing until one has been taken.
"""

import asyncio
import math
import threading
import time

from filecue_backends.blocking import threads
from filecue_backends.system.locks import Lock

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_USUAL_PAUSE = 0.25
_PAUSE_FOR_EACH = 0.005


class Standby:
    def __init__(self) -> None:
        self._waiting: dict[Lock, asyncio.Future[OSError | None]] = {}
        self._news = threads.Mailbox(_pass_on)
        self._trying = threading.Lock()
        self._woken = threading.Event()
        self._thread: threading.Thread | None = None
        self._newest = 0.0
        self._is_closed = False

    async def acquire(self, lock: Lock, until: float) -> bool:
        """Try until that monotonic time. However it ends, the lock may have been taken, so call `leave`."""
        self._waiting[lock] = outcome = asyncio.get_running_loop().create_future()
        self._newest = time.monotonic()
        self._thread = self._thread or threads.start(self._run, "standby")
        self._woken.set()
        await asyncio.wait([outcome], timeout=until - time.monotonic() if until < math.inf else None)
        if outcome.done() and (error := outcome.result()):
            raise error
        return outcome.done()

    def leave(self, lock: Lock) -> None:
        """Give up a lock, or the wait for it. Blocks."""
        with self._trying:
            self._waiting.pop(lock, None)
        lock.remove()
        if self._waiting:  # One of those may be next.
            self._woken.set()

    async def close(self) -> None:
        self._is_closed = True
        self._woken.set()
        await threads.join(filter(None, [self._thread]), patience=0.5)

    def _run(self) -> None:
        while not self._is_closed:
            if self._woken.wait(self._pause()):
                self._woken.clear()
            with self._trying:
                for lock in list(self._waiting):
                    try:
                        if lock.try_acquire(stays_open=True):
                            self._news.post((self._waiting.pop(lock), None))
                    except OSError as error:
                        self._news.post((self._waiting.pop(lock), error))

    def _pause(self) -> float | None:
        """Short at first, since waits take short turns. It grows with the locks, so that the cost does not."""
        if not self._waiting:
            return None
        by_age = min((time.monotonic() - self._newest) / 4, _USUAL_PAUSE)
        return min(max(_SHORTEST_PAUSE, by_age, len(self._waiting) * _PAUSE_FOR_EACH), _LONGEST_PAUSE)


def _pass_on(news: "tuple[asyncio.Future[OSError | None], OSError | None]") -> None:
    outcome, error = news
    outcome.set_result(error)
