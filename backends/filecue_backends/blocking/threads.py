"""Threads for blocking calls.

anyio's worker threads outlive the call that made them, and an executor's are joined at exit, for ever if one is
stuck in a hung mount. These end with their owner, and a stuck one is left behind.
"""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import anyio

T = TypeVar("T")

_EAGER_THREADS = 2
_GROW_AFTER = 0.02
_LONG_QUEUE = 8
_SHORT_JOB = 0.005


class Mailbox(Generic[T]):
    """Carries items from any thread to the event loop, waking it once for as many as pile up."""

    def __init__(self, receive: Callable[[T], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._receive = receive
        self._items: deque[T] = deque()
        self._announced = False

    def post(self, item: T) -> None:
        self._items.append(item)
        self.announce()

    def leave(self, item: T) -> None:
        """It stays until somebody calls `announce` or `post`."""
        self._items.append(item)

    def announce(self) -> None:
        if self._items and not self._announced:
            self._announced = True
            with contextlib.suppress(RuntimeError):  # A thread that was stuck can outlive the loop.
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._announced = False
        for _ in range(min(len(self._items), 2000)):
            self._receive(self._items.popleft())
        if self._items:
            self._loop.call_soon(self._deliver)


async def join(threads: Iterable[threading.Thread], patience: float) -> None:
    give_up = time.monotonic() + patience
    for thread in threads:
        while thread.is_alive() and time.monotonic() < give_up:
            await asyncio.sleep(0.001)


def start(target: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"filecue-{name}", daemon=True)
    thread.start()
    return thread


_Job = tuple[Callable[[], Any], "asyncio.Future[Any]", bool]


class Threads:
    """A pool that stays small, because threads that share the GIL slow each other, and grows when it is stuck.

    Threads that are busy together pass the GIL to and fro at every system call, which can double the cost of short
    jobs. So a long queue of those is left to one thread, and the loop collects their results at the watchdog's pace.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._done: Mailbox[tuple[_Job, Any, Exception | None]] = Mailbox(self._finish)
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._lasting = 0
        self._started = 0
        self._foremost = 0  # The thread that works on a long queue.
        self._watchdog: asyncio.TimerHandle | None = None

    def submit(self, function: Callable[[], T], *, lasting: bool = False) -> "asyncio.Future[T]":
        """Call `function` in a thread. It runs even if the future is cancelled. A `lasting` call gets its own."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._jobs.put((function, future, lasting))
        self._unfinished += 1
        self._lasting += lasting
        if len(self._threads) < min(self._unfinished, self._lasting + _EAGER_THREADS):
            self._threads.append(start(self._work, "worker"))
        if self._watchdog is None:
            self._grow_if_stuck(-1)
        return future

    async def finish(self, function: Callable[[], T], *, lasting: bool = False) -> T:
        """Call a blocking function that ends soon, and wait for it even when cancelled."""
        future = self.submit(function, lasting=lasting)
        with anyio.CancelScope(shield=True):
            await future
        return future.result()

    async def close(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        for _ in self._threads:
            self._jobs.put(None)
        await join(self._threads, patience=0.5)

    def _grow_if_stuck(self, started_before: int) -> None:
        self._watchdog = None
        if started_before >= 0:
            self._done.announce()
        if self._unfinished > min(len(self._threads), _LONG_QUEUE):
            if self._started == started_before and self._unfinished > len(self._threads) and not self._jobs.empty():
                self._threads.append(start(self._work, "worker"))
            self._watchdog = self._loop.call_later(_GROW_AFTER, self._grow_if_stuck, self._started)

    def _work(self) -> None:
        while job := self._jobs.get():
            self._started += 1
            began = time.monotonic()
            try:
                self._done.leave((job, job[0](), None))
            except Exception as error:
                self._done.leave((job, None, error))
            del job  # Or an idle thread would keep the last call's data alive.
            if self._jobs.qsize() > _LONG_QUEUE and time.monotonic() - began < _SHORT_JOB:
                self._give_way()
            else:
                self._done.announce()
        self._done.announce()

    def _give_way(self) -> None:
        """To the foremost thread, for as long as that gets through a long queue quickly."""
        while self._foremost != threading.get_ident() and self._jobs.qsize() > _LONG_QUEUE:
            started_before = self._started
            time.sleep(_SHORT_JOB)
            if self._started - started_before < 2:
                self._foremost = threading.get_ident()

    def _finish(self, done: tuple[_Job, Any, Exception | None]) -> None:
        (_, future, lasting), result, error = done
        self._unfinished -= 1
        self._lasting -= lasting
        if future.done():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
