"""Running file operations off the event loop, on file systems that may never answer."""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from filecue_backends.blocking.helpers import Helpers
from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import Stalled

T = TypeVar("T")

PATIENCE = 30.0
_SLICE = 0.03
_CALLS_PER_SHARE = 4
_CHECK_EVERY = 0.25


class Traffic:
    """What all users of the disk share, so that a hung share costs a few threads however many folders it holds."""

    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.stuck: set[str] = set()
        self.calls_on: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_CALLS_PER_SHARE))
        self.awaited = 0
        self.in_threads: set[Stream[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None

    def watch_for_stalls(self) -> None:
        """With one timer: one for each call that waits for a thread would take the time that the threads need."""
        if self.awaited and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_CHECK_EVERY, self._check)

    def _check(self) -> None:
        self._timer = None
        for stream in self.in_threads.copy():
            stream.give_up_if_stalled()
        self.watch_for_stalls()


class Disk:
    """One user's way to the disk. An operation is a generator of results, and of strings that report progress."""

    def __init__(self, traffic: Traffic, helpers: Helpers | None = None) -> None:
        self.traffic = traffic
        self.helpers = helpers
        self.patience = PATIENCE

    def is_stuck(self, share_or_folder: str) -> bool:
        """A name that is stuck stands for all below it too if it ends with a slash."""
        stuck, below = self.traffic.stuck, share_or_folder + "/"
        return share_or_folder in stuck or any(name.endswith("/") and below.startswith(name) for name in stuck)

    def stream(
        self,
        operation: Callable[..., Iterator[T | str]],
        *args: Any,
        share: str | None = None,
        helpers: Helpers | None = None,
    ) -> "Stream[T]":
        """`share` is the mount point, if the operation is known to touch a network mount."""
        helpers = helpers or self.helpers
        return Stream(self, helpers.call(operation, args) if helpers else operation(*args), share)

    async def call(self, operation: Callable[..., Iterator[T | str]], *args: Any, share: str | None = None) -> T:
        """The last result of an operation. Raises `Stalled`."""
        return (await self.stream(operation, *args, share=share).next(math.inf))[-1]


class Stream(Generic[T]):
    """One operation, run in a thread a stretch at a time.

    Its generator is in at most one thread at once. One that has made no progress for too long is given up, and is not
    driven again.
    """

    def __init__(self, disk: Disk, source: Iterator[T | str], share: str | None) -> None:
        self._disk, self._source, self._share = disk, source, share
        self._folder = share or ""
        self._progress = math.inf
        self._abandoned = False
        self._results: list[T] = []
        self._waiter: asyncio.Future[None] | None = None
        self.finished = False
        self.busy = 0.0

    async def next(self, seconds: float = _SLICE) -> list[T]:
        """The results of about `seconds` of work. After `Stalled`, `salvage` has those that came before."""
        if self._share is None:
            return await self._pull(seconds)
        async with self._disk.traffic.calls_on[self._share]:
            if self._disk.is_stuck(self._share):
                raise Stalled(self._folder)
            return await self._pull(seconds)

    def salvage(self) -> list[T]:
        return self._results[:]

    async def _pull(self, seconds: float) -> list[T]:
        self._results, self._progress = [], math.inf
        traffic = self._disk.traffic
        job = traffic.threads.submit(lambda: self._advance_watched(seconds))
        self._waiter = waiter = job.get_loop().create_future()
        job.add_done_callback(self._wake)
        traffic.awaited += 1
        traffic.watch_for_stalls()
        try:
            await waiter
        finally:
            traffic.awaited -= 1
            self._abandoned = not job.done()
        if self._abandoned:
            stuck, key = traffic.stuck, self._share or self._folder
            stuck.add(key)
            job.add_done_callback(lambda _: stuck.discard(key))
            raise Stalled(self._folder)
        job.result()
        return self._results

    def _wake(self, job: "asyncio.Future[None] | None" = None) -> None:
        if job is not None:
            job.exception()  # Nobody else asks an abandoned job, and asyncio would log its error.
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def give_up_if_stalled(self) -> None:
        if time.monotonic() - self._progress > self._disk.patience:
            self._wake()

    def _advance_watched(self, seconds: float) -> None:
        self._disk.traffic.in_threads.add(self)
        try:
            self._advance(seconds)
        finally:
            self._disk.traffic.in_threads.discard(self)

    def _advance(self, seconds: float) -> None:
        self._progress = began = time.monotonic()
        for item in () if self._abandoned else self._source:
            self._progress = now = time.monotonic()
            if isinstance(item, str):
                self._folder = item
            else:
                self._results.append(item)
            if self._abandoned or now - began > seconds:
                break
        else:
            self.finished = True
        self.busy += time.monotonic() - began
        if self._abandoned:
            with contextlib.suppress(AttributeError):
                self._source.close()  # type: ignore[attr-defined]
