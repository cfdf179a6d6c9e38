"""Things that all users in one event loop have in common, from when the first comes until the last has gone."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Hashable
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class _InUse(Generic[T]):
    def __init__(self) -> None:
        self.users = 0
        self.value: T | None = None
        self.making = asyncio.Lock()
        self.ending = contextlib.AsyncExitStack()


class Shared(Generic[T]):
    def __init__(self) -> None:
        self._in_use: dict[tuple[asyncio.AbstractEventLoop, Hashable], _InUse[T]] = {}

    @contextlib.asynccontextmanager
    async def use(
        self, key: Hashable, make: Callable[[], contextlib.AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[T]:
        """What `make` gives is entered by the first user with this key and left by the last, maybe in another task."""
        where, pid = (asyncio.get_running_loop(), key), os.getpid()
        one = self._in_use.setdefault(where, _InUse())
        one.users += 1
        try:
            async with one.making:
                if one.value is None:
                    one.value = await one.ending.enter_async_context(make())
            yield one.value
        finally:
            one.users -= 1
            if not one.users and os.getpid() == pid:  # A forked child would wait for threads that it does not have.
                del self._in_use[where]
                with anyio.CancelScope(shield=True):
                    await one.ending.aclose()
