"""Starting a chain when a file that was due has not come, or is not done. All of it runs inside a transaction."""

import math
from collections.abc import Collection, Iterator, Mapping

from filecue.config.config import Config
from filecue.model.deadlines import Verdict
from filecue.runs import problems
from filecue.runs.rules import deadlines
from filecue.runs.rules.deadlines import Deadlines
from filecue.sources import verdicts
from filecue.sources.timekeeper import UNKNOWN, Duty, Served, Started
from filecue.store import deadlines as stored
from filecue.store import definitions, runs
from filecue.store.database import Db
from filecue.store.marks import DEADLINES

_SURELY_DOWN = 60.0  # An agent that is up judges a deadline far sooner.


def put_on_record(db: Db, config: Config, now: float) -> Collection[str]:
    expects = {name: table.expect for name, table in config.monitors.items() if table.expect}
    new, gone = DEADLINES.renew(db, {name: f"{one.by} {one.timezone or ''}" for name, one in expects.items()}, now)
    # A handler that was added while the agent last ran may be added again in a moment.
    stored.forget(db, gone - (definitions.added_handlers(db) - config.monitors.keys()))
    return new


def judge(db: Db, config: Config, due: Mapping[str, float], now: float) -> Served:
    """A monitor that has just been renamed has no mark, and is left for the configuration that knows its new name."""
    served, last_arrivals = Served({}, []), stored.last_arrivals(db, due)
    rules = [(Deadlines.of(config, name), upto) for name, upto in DEADLINES.of(db, due).items()]
    passed = {
        rule.monitor: verdicts.weigh(db, rule, rule.times.passed(upto, now), last_arrivals.get(rule.monitor))
        for rule, upto in rules
    }
    stored.add(db, (verdict for its in passed.values() for verdict in its))
    for rule, upto in rules:
        name, chain = rule.monitor, rule.expect.chain or config.settings.on_problem
        if due[name] == UNKNOWN:  # Its `done_by` may have been edited.
            waiting = stored.pending(db, name, math.inf)
            stored.save(db, (one.replace(done_by=rule.done_by(one.deadline)) for one in waiting))
        for params in (*_late(db, rule, passed[name], now), *_overdue(db, rule, now)):
            assert chain, "`check` has required one"
            runs.start_chain(db, chain, "expect", params, now)
            served.started.append(Started(chain, params))
        done_by = stored.next_done_by(db, name) if rule.expect.done_by else math.inf
        served.upcoming[name] = min(rule.times.after(max(upto, now)), done_by)
    DEADLINES.advance(db, served.upcoming, now)
    return served


def _late(db: Db, rule: Deadlines, passed: list[Verdict], now: float) -> Iterator[dict[str, str]]:
    if missed := [verdict for verdict in passed if not verdict.was_in_time]:
        last = missed[-1]
        what = f"{last.expected} " * bool(rule.expect.match)
        lack = f"no file {what}was" if last.wanted == 1 else f"fewer than {last.wanted:,} files {what}were"
        detail = f"{lack} ready by {rule.times.shown(last.deadline)}"
        detail += ", when the agent was down" * (now - last.deadline > _SURELY_DOWN)
        yield _params("late", rule, missed, detail + verdicts.what_is_held(db, rule, last))


def _overdue(db: Db, rule: Deadlines, now: float) -> Iterator[dict[str, str]]:
    pending = stored.pending(db, rule.monitor, now) if rule.expect.done_by else []
    undone = [(one, its) for one in pending if (its := verdicts.undone(db, rule, one, one.done_by or now))]
    if pending:
        overdue = {verdict.deadline for verdict, _ in undone}
        stored.save(db, (one.replace(is_overdue=one.deadline in overdue) for one in pending))
    for last, (why, path, run) in undone[-1:]:
        done_by = rule.times.shown(last.done_by or now)
        params = _params("overdue", rule, [one for one, _ in undone], f"not done by {done_by}: {why}")
        yield params | {"done_by": done_by, "path": path} | ({"run": run.id, "chain": run.chain} if run else {})


def _params(kind: str, rule: Deadlines, missed: list[Verdict], detail: str) -> dict[str, str]:
    deadline = rule.times.shown(missed[-1].deadline)
    more = {"deadline": deadline, "expected": missed[-1].expected, "missed": str(len(missed))}
    return problems.params(kind, rule.monitor, "", detail) | more


EXPECTATIONS = Duty(deadlines.all_of, put_on_record, judge)
