"""Starting a chain when a file that was due has not come."""

import logging
import math
import time
from datetime import datetime

from filecue.config.config import Config
from filecue.model import clock, patterns
from filecue.runs import problems
from filecue.runs.rules import deadlines
from filecue.sources.base import Surroundings
from filecue.store import controls, runs
from filecue.store.database import Db

log = logging.getLogger("filecue")

_MOST_JUDGED = 10_000


class Expectations:
    """It judges again when the next deadline has passed or the configuration has changed, and is idle otherwise."""

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._config: Config | None = None
        self._next = 0.0

    async def check(self) -> None:
        config, now = self._around.config.current, time.time()
        if config is not self._config or now >= self._next:
            self._config = config
            self._next, alarms = await self._around.engine.db.write(judge, config, now)
            for chain, params in alarms:
                log.warning("%s: %s", params["monitor"], params["detail"])
                self._around.queue.queued("", chain)


def judge(db: Db, config: Config, now: float) -> tuple[float, list[tuple[str, dict[str, str]]]]:
    """Judge the deadlines that have passed since the last call. Returns the next one, and the chains that it queued.

    The mark of how far they are judged moves in the transaction that queues the chain, so each fires once.
    """
    judged, upcoming, alarms = controls.judged(db), math.inf, []
    expecting = {name: table.expect for name, table in config.monitors.items() if table.expect}
    for name in judged.keys() - expecting.keys():
        controls.forget_deadlines(db, name)
    for name, expect in expecting.items():
        schedule = f"{expect.by} {expect.timezone or ''}"
        known, upto = judged.get(name, ("", now))
        upto = upto if known == schedule else now  # A new schedule is not held against the past.
        missed = []
        for number, deadline in enumerate(deadlines.deadlines_after(expect, upto)):
            if deadline > now or number == _MOST_JUDGED:
                break
            upto = deadline
            if not _came(db, config, name, deadline):
                missed.append(deadline)
        following = deadlines.next_deadline(expect, upto := max(upto, now))
        upcoming = min(upcoming, following)
        controls.set_judged(db, name, schedule, upto)
        if following < math.inf:
            controls.drop_arrivals(db, name, deadlines.span_start(expect, following))
        if missed and (chain := expect.chain or config.settings.on_problem):
            due = datetime.fromtimestamp(missed[-1], clock.zone(expect.timezone)).isoformat()
            wanted = deadlines.name_due(expect, missed[-1])
            detail = f"no file {wanted + ' ' if expect.match else ''}was ready by {due}"
            params = problems.params("late", name, "", detail + ", when the agent was down" * (now - missed[-1] > 60))
            params |= {"deadline": due, "expected": wanted, "missed": str(len(missed))}
            runs.start_chain(db, chain, "expect", params, now)
            alarms.append((chain, params))
    return upcoming, alarms


def _came(db: Db, config: Config, name: str, deadline: float) -> bool:
    table = config.monitors[name]
    assert table.expect
    wanted = deadlines.name_due(table.expect, deadline)
    names = controls.arrivals(db, name, deadlines.span_start(table.expect, deadline), deadline)
    return any(patterns.name_matches(wanted, found, ignore_case=table.options.ignore_case) for found in names)
