"""Starting a chain when a file that was due has not come."""

import heapq
import logging
import math
import time
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import anyio

from filecue.config.config import Config
from filecue.config.schema import Expect
from filecue.model import clock, patterns
from filecue.runs import problems
from filecue.runs.rules import deadlines
from filecue.runtime.tasks import Pulse
from filecue.sources.base import Surroundings
from filecue.store import deadlines as stored
from filecue.store import definitions, runs
from filecue.store.database import Db

log = logging.getLogger("filecue")

_MOST_JUDGED = 10_000
_MONITORS_AT_ONCE = 2000
_UNKNOWN = 0.0  # As a monitor's next deadline. It is due at once, and then worked out.
_CHECK_CLOCK_EVERY = 0.5  # It can be set, and the machine can sleep.


class Verdicts(NamedTuple):
    upcoming: dict[str, float]  # Each monitor's next deadline.
    alarms: list[tuple[str, dict[str, str]]]  # The chains that have been queued, with their parameters.


class Expectations:
    """It knows each monitor's next deadline, and judges only those monitors whose deadline has passed."""

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._config: Config | None = None
        self._upcoming: list[tuple[float, str]] = []  # A heap.
        self._judging = anyio.Lock()
        self._rescheduled = Pulse()

    async def check(self) -> None:
        """Take up the configuration in force. Call once renamed monitors have taken over what is stored."""
        config, old = self._around.config.current, self._config
        if config is not old:
            async with self._judging:
                are_new = await self._around.engine.db.write(put_on_record, config, time.time())
                before = _expecting(old) if old else {}
                known = {name: due for due, name in self._upcoming if name not in are_new}
                self._upcoming = sorted(
                    (known.get(name, _UNKNOWN) if before.get(name) == its else _UNKNOWN, name)
                    for name, its in _expecting(config).items()
                )
                self._config = config
            self._rescheduled.fire()
        await self.judge_due()

    async def until_due(self) -> None:
        while True:
            await self._rescheduled.wait(time.monotonic() + _CHECK_CLOCK_EVERY if self._upcoming else math.inf)
            if self._upcoming and self._upcoming[0][0] <= time.time():
                return

    async def judge_due(self) -> None:
        async with self._judging:
            upcoming, now = self._upcoming, time.time()
            while self._config and upcoming and upcoming[0][0] <= now:
                due: dict[str, float] = {}
                while upcoming and upcoming[0][0] <= now and len(due) < _MONITORS_AT_ONCE:
                    deadline, name = heapq.heappop(upcoming)
                    due[name] = deadline
                verdicts = Verdicts(due, [])  # If the write fails, they are still due.
                try:
                    verdicts = await self._around.engine.db.write(judge, self._config, due, now)
                finally:
                    for name, deadline in verdicts.upcoming.items():
                        heapq.heappush(upcoming, (deadline, name))
                    self._rescheduled.fire()  # `until_due` may have found the heap empty meanwhile.
                for chain, params in verdicts.alarms:
                    log.warning("%s: %s", params["monitor"], params["detail"])
                    self._around.queue.queued("", chain)


def _expecting(config: Config) -> dict[str, Expect]:
    return {name: table.expect for name, table in config.monitors.items() if table.expect}


def put_on_record(db: Db, config: Config, now: float) -> Collection[str]:
    """Returns the monitors whose schedule is new. Such a one is not held against the past."""
    schedules = {name: f"{expect.by} {expect.timezone or ''}" for name, expect in _expecting(config).items()}
    recorded = stored.schedules(db)
    # A handler that was added while the agent last ran may be added again in a moment.
    coming = definitions.added_handlers(db) - config.monitors.keys()
    stored.forget(db, recorded.keys() - schedules.keys() - coming)
    stored.begin(db, new := {name: its for name, its in schedules.items() if recorded.get(name) != its}, now)
    return new


def judge(db: Db, config: Config, upcoming: Mapping[str, float], now: float) -> Verdicts:
    """Judge the deadlines that have passed, for the monitors in `upcoming`, which is what the last call gave for them.

    The mark of how far they are judged moves in the transaction that queues the chain, so each fires once. A monitor
    that has just been renamed has no mark, and is left for the configuration that knows its new name.
    """
    verdicts, spent, have_arrivals = Verdicts({}, []), {}, stored.with_arrivals(db, upcoming)
    for name, upto in stored.judged(db, upcoming).items():
        expect = config.monitors[name].expect
        assert expect
        deadline = upcoming[name] if upcoming[name] > upto else deadlines.next_deadline(expect, upto)
        passed: list[float] = []
        while deadline <= now:
            passed.append(deadline)
            deadline = deadlines.next_deadline(expect, deadline if len(passed) < _MOST_JUDGED else now)
        verdicts.upcoming[name] = deadline
        if expect.within is not None and deadline < math.inf:
            spent[name] = deadline - expect.within
        elif passed:
            spent[name] = passed[-1]
        missed = [one for one in passed if name not in have_arrivals or not _came(db, config, name, one)]
        if missed and (chain := expect.chain or config.settings.on_problem):
            due = datetime.fromtimestamp(missed[-1], clock.zone(expect.timezone)).isoformat()
            wanted = deadlines.name_due(expect, missed[-1])
            detail = f"no file {wanted + ' ' if expect.match else ''}was ready by {due}"
            params = problems.params("late", name, "", detail + ", when the agent was down" * (now - missed[-1] > 60))
            params |= {"deadline": due, "expected": wanted, "missed": str(len(missed))}
            runs.start_chain(db, chain, "expect", params, now)
            verdicts.alarms.append((chain, params))
    stored.advance(db, verdicts.upcoming, now)
    stored.drop_arrivals(db, {name: upto for name, upto in spent.items() if name in have_arrivals})
    return verdicts


def _came(db: Db, config: Config, name: str, deadline: float) -> bool:
    table = config.monitors[name]
    assert table.expect
    wanted = deadlines.name_due(table.expect, deadline)
    names = stored.arrivals(db, name, deadlines.span_start(table.expect, deadline), deadline)
    return any(patterns.name_matches(wanted, found, ignore_case=table.options.ignore_case) for found in names)
