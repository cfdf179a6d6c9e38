"""Starting chains at their times, for deadlines and for schedules."""

import heapq
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import anyio

from filecue.config.config import Config
from filecue.runtime.tasks import Pulse
from filecue.sources.base import Surroundings
from filecue.store.database import Db

log = logging.getLogger("filecue")

UNKNOWN = 0.0  # As a next time. It is due at once, and then worked out.
_AT_ONCE = 2000
_CHECK_CLOCK_EVERY = 0.5  # It can be set, and the machine can sleep.


class Started(NamedTuple):
    chain: str
    params: dict[str, str]


class Served(NamedTuple):
    upcoming: dict[str, float]  # The next time of each. One that is left out is no longer known.
    started: list[Started]


class Duty(NamedTuple):
    plans: Callable[[Config], Mapping[str, object]]  # By name. One that differs after a reload is worked out anew.
    put_on_record: Callable[[Db, Config, float], Collection[str]]  # Returns the names whose timetable is new.
    serve: Callable[[Db, Config, Mapping[str, float], float], Served]  # It gets the names that are due, and since when.


class Timekeeper:
    """It knows the next time of each name, and serves only those whose time has passed."""

    def __init__(self, around: Surroundings, duty: Duty) -> None:
        self._around, self._duty = around, duty
        self._config: Config | None = None
        self._upcoming: list[tuple[float, str]] = []  # A heap.
        self._serving = anyio.Lock()
        self._rescheduled = Pulse()

    async def check(self) -> None:
        """Take up the configuration in force. Call once renamed monitors have taken over what is stored."""
        config, old, duty = self._around.config.current, self._config, self._duty
        if config is not old:
            before, plans = duty.plans(old) if old else {}, duty.plans(config)
            # Up to now, the old plan counts. Otherwise a day that an edit opens would fire for a time that is past.
            await self._serve_anew(lambda name, _: plans.get(name, before[name]) != before[name])
            async with self._serving:
                are_new = await self._around.engine.db.write(duty.put_on_record, config, time.time())
                known = {name: due for due, name in self._upcoming if name not in are_new}
                self._upcoming = sorted(
                    (known.get(name, UNKNOWN) if before.get(name) == its else UNKNOWN, name)
                    for name, its in plans.items()
                )
                self._config = config
            self._rescheduled.fire()
        await self.serve_due()

    async def reconsider(self) -> None:
        """Work out anew those that have no next time, as while they are paused."""
        await self._serve_anew(lambda _, due: due == math.inf)

    async def _serve_anew(self, is_chosen: Callable[[str, float], bool]) -> None:
        async with self._serving:
            self._upcoming = sorted((UNKNOWN if is_chosen(name, due) else due, name) for due, name in self._upcoming)
        await self.serve_due()

    async def until_due(self) -> None:
        while (left := self._upcoming[0][0] - time.time() if self._upcoming else None) is None or left > 0:
            await self._rescheduled.wait(math.inf if left is None else time.monotonic() + min(left, _CHECK_CLOCK_EVERY))

    async def serve_due(self) -> None:
        async with self._serving:
            upcoming, now = self._upcoming, time.time()
            while self._config and upcoming and upcoming[0][0] <= now:
                due: dict[str, float] = {}
                while upcoming and upcoming[0][0] <= now and len(due) < _AT_ONCE:
                    moment, name = heapq.heappop(upcoming)
                    due[name] = moment
                served = Served(due, [])  # If the write fails, they are still due.
                try:
                    served = await self._around.engine.db.write(self._duty.serve, self._config, due, now)
                finally:
                    for name, moment in served.upcoming.items():
                        heapq.heappush(upcoming, (moment, name))
                    self._rescheduled.fire()  # `until_due` may have found the heap empty meanwhile.
                for chain, params in served.started:
                    if "problem" in params:
                        log.warning("%s: %s", params["monitor"], params["detail"])
                    self._around.queue.queued("", chain)
