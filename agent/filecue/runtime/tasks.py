"""Small tools for structured concurrency."""

import asyncio
import contextlib
import math
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, ClassVar, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


class Pulse:
    """Wakes all who wait at this moment, so that they check their conditions again."""

    __slots__ = ("_waiters", "fired", "listener")

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []
        self.fired = 0
        self.listener: Callable[[], None] | None = None  # For one who keeps no task waiting.

    def fire(self) -> None:
        self.fired += 1
        for waiter in self._waiters:
            _wake(waiter)
        if self.listener:
            self.listener()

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

    async def wait_since(self, seen: int, until: float = math.inf) -> None:
        """Returns at once if it has fired since `fired` was `seen`."""
        if self.fired == seen:
            await self.wait(until)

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
        await _join([self.task])


class Crew:
    """Tasks that fail and end together, as in a task group. It needs no task to hold it open, so idle it is tiny.

    The first error cancels the other tasks, and is told to `on_error`. Its owner must `stop` it in the end.
    """

    __slots__ = ("_on_error", "_tasks", "_timers", "error", "is_cancelled", "may_wait_long")

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._tasks: dict[asyncio.Task[None], anyio.CancelScope | None] = {}  # None until it has begun.
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self.error: Exception | None = None
        self.is_cancelled = False
        self.may_wait_long = False  # As for a share. Its chores then keep no place from others at the turnstile.

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls) -> AsyncIterator["Crew"]:
        """For the length of a block. An error in a task cancels the block, and is raised from it."""
        with anyio.CancelScope() as scope:
            crew = cls(lambda _: scope.cancel())
            try:
                yield crew
            finally:
                await crew.stop()
        if crew.error:
            raise crew.error

    def start_soon(self, work: Callable[[], Awaitable[object]]) -> "asyncio.Task[None] | None":
        """Once it has been cancelled, it starts nothing."""
        if self.is_cancelled:
            return None
        task = asyncio.create_task(self._run(work), name="filecue")
        self._tasks.setdefault(task)  # With an eager task factory, it has begun already.
        task.add_done_callback(self._dismiss)
        return task

    def call_at(self, when: float, callback: Callable[[], None]) -> None:
        """At that monotonic time, and not at one that was given for it before. With infinity, never."""
        if timer := self._timers.pop(callback, None):
            timer.cancel()
        if when < math.inf and not self.is_cancelled:
            self._timers[callback] = asyncio.get_running_loop().call_later(when - time.monotonic(), callback)
        elif not self._timers:
            self._timers.clear()  # Which gives the table's memory back.

    def cancel(self) -> None:
        self.is_cancelled = True
        for timer in self._timers.values():
            timer.cancel()
        for scope in filter(None, self._tasks.values()):
            scope.cancel()

    async def stop(self) -> None:
        """Cancel the tasks and wait for their end. A cancellation that comes meanwhile is raised after it."""
        self.cancel()
        await _join(list(self._tasks))

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        task = asyncio.current_task()
        assert task
        # Not in `start_soon`, which callbacks call: older anyio cannot make a scope outside a task.
        self._tasks[task] = scope = anyio.CancelScope()
        try:
            with scope:
                if not self.is_cancelled:
                    await work()
        except Exception as error:
            if self.error is None:
                self.error = error
                self.cancel()
                self._on_error(error)

    def _dismiss(self, task: "asyncio.Task[None]") -> None:
        del self._tasks[task]
        if not self._tasks:
            self._tasks.clear()


class Chore:
    """Work that has a task only while there is something to do. One round of it runs at a time.

    A round returns the monotonic time at which the next is due, or infinity. A `wake` during a round brings another.
    """

    __slots__ = ("_crew", "_is_running", "_is_wanted", "_round")

    def __init__(self, crew: Crew, one_round: Callable[[], Awaitable[float]]) -> None:
        self._crew, self._round = crew, one_round
        self._is_running = self._is_wanted = False

    def wake(self) -> None:
        self._is_wanted = True
        if not self._is_running:
            self._is_running = True
            if self._crew.may_wait_long:
                self._crew.start_soon(self._run)
            else:
                _Turnstile.of_this_loop().enter(lambda: self._crew.start_soon(self._run))

    async def _run(self) -> None:
        due = 0.0
        while (self._is_wanted or due <= time.monotonic()) and not self._crew.is_cancelled:
            self._is_wanted = False
            due = await self._round()
        self._is_running = False
        self._crew.call_at(due, self.wake)


_Start = Callable[[], "asyncio.Task[None] | None"]


class _Turnstile:
    """It lets only so many chores work at once. Thousands would end no sooner, and need more memory than all else.

    When few end, those at work are taken to wait for something slow, such as a hung disk, and no longer count.
    """

    _AT_ONCE, _FEW, _CHECK_EVERY = 200, 10, 0.2
    _by_loop: ClassVar["weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Turnstile]"] = weakref.WeakKeyDictionary()

    def __init__(self) -> None:
        self._waiting: deque[_Start] = deque()
        self._at_work: set[object] = set()
        self._ended = 0
        self._is_checking = False

    @classmethod
    def of_this_loop(cls) -> "_Turnstile":
        loop = asyncio.get_running_loop()
        return cls._by_loop.get(loop) or cls._by_loop.setdefault(loop, cls())

    def enter(self, start: _Start) -> None:
        self._waiting.append(start)
        self._let_in()

    def _let_in(self) -> None:
        while self._waiting and len(self._at_work) < self._AT_ONCE:
            if task := self._waiting.popleft()():
                self._at_work.add(task)
                task.add_done_callback(self._leave)
        if self._waiting and not self._is_checking:
            self._is_checking, self._ended = True, 0
            asyncio.get_running_loop().call_later(self._CHECK_EVERY, self._check)

    def _leave(self, task: object) -> None:
        self._at_work.discard(task)
        self._ended += 1
        self._let_in()

    def _check(self) -> None:
        self._is_checking = False
        if self._ended < self._FEW:
            self._at_work.clear()
        self._let_in()


async def _join(tasks: "Iterable[asyncio.Task[Any]]") -> None:
    cancelled = None
    for task in tasks:
        with anyio.CancelScope(shield=True):
            while not task.done():
                try:
                    await asyncio.wait([task])
                except asyncio.CancelledError as error:
                    cancelled = error
    if cancelled:
        raise cancelled
