"""Starting a chain at the times of its `schedule`. All of it runs inside a transaction."""

import math
from collections.abc import Collection, Mapping

from filecue.config.config import Config
from filecue.sources.timekeeper import Duty, Served, Started
from filecue.store import controls, runs
from filecue.store.database import Db
from filecue.store.marks import STARTS


def put_on_record(db: Db, config: Config, now: float) -> Collection[str]:
    schedules = {name: f"{sorted(times.lines)} {times.timezone or ''}" for name, times in config.schedules.items()}
    new, gone = STARTS.renew(db, schedules, now)
    STARTS.forget(db, gone)
    return new


def start(db: Db, config: Config, due: Mapping[str, float], now: float) -> Served:
    """However many of its times have passed, a chain gets one run. A pause is to it as downtime is."""
    paused = controls.paused(db).keys() & due.keys()
    served, marks = Served(dict.fromkeys(paused, math.inf), []), STARTS.of(db, due.keys() - paused)
    for chain, upto in marks.items():
        times = config.schedules[chain]
        if passed := times.passed(upto, now):
            latest = times.local(passed[-1])
            params = {"scheduled": latest.isoformat(), "times": str(len(passed))}
            params["previous_day"] = times.calendar.shift(latest.date(), -1).isoformat()
            runs.start_chain(db, chain, "schedule", params, now)
            served.started.append(Started(chain, params))
        served.upcoming[chain] = times.after(max(upto, now))
    STARTS.advance(db, marks, now)
    return served


SCHEDULES = Duty(lambda config: config.schedules, put_on_record, start)
