"""The critical path: which steps give way when time is short. Plain functions that are handed the time."""

import statistics
from collections.abc import Mapping, Sequence
from datetime import datetime, time, timedelta, tzinfo

from filecue.config.routes import Routes
from filecue.config.schema import Chain, Step
from filecue.model import clock

_OVERDUE_FOR = 6 * 3600


def may_give_way(step: Step, routes: Routes) -> bool:
    # A step that ends the skipping must not be skipped by it.
    return step.critical is not True and step.name not in routes.error_route and not step.unskip


def why_skip(
    step: Step,
    chain: Chain,
    routes: Routes,
    *,
    only_critical: bool | None,
    durations: Mapping[str, Sequence[float]],
    started: float,
    now: float,
) -> str | None:
    """`only_critical` is None unless `filecue skip` is in force for the chain."""
    if not may_give_way(step, routes):
        return None
    if only_critical and not chain.has_critical_step:  # Nothing would run at all, and its file would pass for done.
        only_critical = None
    if only_critical:
        return "only critical steps run, until `filecue unskip`"
    if step.critical is None:
        return None
    if only_critical is not None:
        return "optional steps are skipped, until `filecue unskip`"
    zone = clock.zone(chain.timezone)
    if chain.late and is_within(chain.late, datetime.fromtimestamp(started, zone).time()):
        return f"the run started late, between {chain.late[0]:%H:%M} and {chain.late[1]:%H:%M}"
    if chain.finish_by:
        deadline = finish_line(chain.finish_by, zone, started)
        if deadline <= started:
            return f"the run is overdue: it was to finish by {chain.finish_by:%H:%M}"
        if step.name in must_drop(routes.ahead(step.name), durations, deadline - now):
            return f"there is no time for it, to finish by {chain.finish_by:%H:%M}"
    return None


def is_within(window: tuple[time, time], moment: time) -> bool:
    start, end = window
    return start <= moment < end if start <= end else moment >= start or moment < end


def finish_line(finish_by: time, zone: tzinfo, started: float) -> float:
    """Its next occurrence, or the last one if that passed under six hours before the start."""
    today = datetime.fromtimestamp(started, zone).date()
    around = (datetime.combine(today + timedelta(days), finish_by, zone).timestamp() for days in (-1, 0, 1, 2))
    return next(moment for moment in around if moment > started - _OVERDUE_FOR)


def must_drop(ahead: Sequence[Step], durations: Mapping[str, Sequence[float]], time_left: float) -> set[str]:
    """The fewest optional steps without which the rest fits. A step that has never run is taken to need no time."""
    needs = {step.name: statistics.median(durations.get(step.name) or [0.0]) for step in ahead}
    excess = sum(needs.values()) - time_left
    optional = sorted((step.name for step in ahead if step.critical is False), key=lambda name: -needs[name])
    dropped: set[str] = set()
    for index, name in enumerate(optional):
        if excess <= 0:
            break
        if needs[name] >= excess:  # One more is enough, so it may as well be the shortest that is.
            return dropped | {[other for other in optional[index:] if needs[other] >= excess][-1]}
        dropped.add(name)
        excess -= needs[name]
    return dropped
