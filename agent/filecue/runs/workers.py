"""Tasks that are used again, since making one in a task group costs a tenth of all that a short run does."""

import asyncio
from collections.abc import Awaitable, Callable

from anyio.abc import TaskGroup

_Work = Callable[[], Awaitable[None]]


class Workers:
    """Each piece of work gets a task to itself at once. Pieces begin in the order in which they were given."""

    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._idle: list[asyncio.Future[_Work | None]] = []

    def start_soon(self, work: _Work) -> None:
        while self._idle:
            if not (waiting := self._idle.pop()).cancelled():
                waiting.set_result(work)
                return
        self._group.start_soon(self._serve, work)

    def dismiss_idle(self) -> None:
        while self._idle:
            if not (waiting := self._idle.pop()).cancelled():
                waiting.set_result(None)

    async def _serve(self, work: _Work | None) -> None:
        loop = asyncio.get_running_loop()
        while work:
            await work()
            work = None  # Or an idle task would keep its last run's files alive.
            self._idle.append(waiting := loop.create_future())
            work = await waiting
