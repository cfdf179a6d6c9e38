"""Small tools for structured concurrency."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


class Pulse:
    """Wakes all who wait at this moment, so that they check their conditions again."""

    __slots__ = ("_waiters", "fired")

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []
        self.fired = 0

    def fire(self) -> None:
        self.fired += 1
        for waiter in self._waiters:
            _wake(waiter)

    async def wait(self, until: float = math.inf) -> None:
        """`until` is on the monotonic clock."""
        loop = asyncio.get_running_loop()
        self._waiters.append(waiter := loop.create_future())
        timer = loop.call_later(until - time.monotonic(), _wake, waiter) if until < math.inf else None
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)
            if timer:
                timer.cancel()

    async def wait_for(self, condition: Callable[[], object], until: float = math.inf) -> bool:
        while not condition():
            if time.monotonic() >= until:
                return False
            await self.wait(until)
        return True


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


@contextlib.asynccontextmanager
async def task_group(*, cancel_on_exit: bool = False) -> AsyncIterator[TaskGroup]:
    """An anyio task group that raises its first error as itself, which is what callers can handle."""
    try:
        async with anyio.create_task_group() as group:
            yield group
            if cancel_on_exit:
                group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


class Apart(Generic[T]):
    """Work in a task of its own.

    A host application's `task.cancel()` gets through anyio's shields and would cut our clean-up short. Here it only
    ever reaches the waiter, which passes it on as a cancel scope and stays until the work has ended.
    """

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(work), name="filecue")

    async def _run(self, work: Callable[[], Awaitable[T]]) -> T | None:
        with self._scope:
            return await work()
        return None

    async def stop(self) -> None:
        self._scope.cancel()
        await self.join()

    async def join(self) -> None:
        """Wait for the end. A cancellation that comes meanwhile is raised after it."""
        cancelled = None
        with anyio.CancelScope(shield=True):
            while not self.task.done():
                try:
                    await asyncio.wait([self.task])
                except asyncio.CancelledError as error:
                    cancelled = error
        if cancelled:
            raise cancelled
