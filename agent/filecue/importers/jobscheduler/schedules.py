"""A chain's `schedule`, which starts it just when JobScheduler would have. If that cannot be, it gets none."""

import json
import re
from collections.abc import Callable, Iterable

from filecue.importers.draft import Draft, Table, problem_in
from filecue.importers.jobscheduler.cron_lines import lines_of
from filecue.importers.jobscheduler.holidays import Holidays
from filecue.importers.jobscheduler.live import Item
from filecue.importers.jobscheduler.run_times import RunTime, RunTimes
from filecue.importers.jobscheduler.tags import Unfit

# `check` may have to try each line on each holiday.
_SEARCH_LIMIT = 20_000
_SET_BY_A_SCHEDULE = re.compile(r"\bFILECUE_PARAM_(SCHEDULED|PREVIOUS_DAY|TIMES)\b")
_RESTRICTS = "limits when it may run, which is not imported"


class Schedules:
    def __init__(self, run_times: RunTimes, draft: Draft) -> None:
        self._run_times, self._draft = run_times, draft
        self._calendars: dict[Holidays, str] = {}
        self._served: set[Item] = set()

    def add_for_job(self, chain: str, job: Item) -> None:
        def refuse(_: Holidays) -> None:
            if job.tag.switch("order"):
                raise Unfit("it is a job for orders, and its chain is not among the files")
            if _never_runs(job):
                raise Unfit("the job is disabled, or its tasks is 0")

        self._add(chain, job, refuse)

    def add_for_order(self, chain: str, order: Item, jobs: Iterable[Item] | None) -> None:
        """`jobs` are those that it passes, or None if its chain did not carry over."""

        def refuse(holidays: Holidays) -> None:
            if jobs is None:
                raise Unfit("its chain did not carry over")
            if order.tag.switch("suspended") or order.tag.get("at"):
                raise Unfit("the order is suspended, or waits for the time in its at")
            for job in jobs:
                self._refuse_a_wait(job, holidays)

        self._add(chain, order, refuse)

    def note_the_rest(self, item: Item) -> None:
        """Call for the named schedules last."""
        if item.kind == "schedule" and not self._run_times.was_read(item):
            self._draft.note(f"schedule {item.path}", "it is not imported, as no imported job or order names it")
            item.tag.settle()
        elif item.kind == "job" and item not in self._served:
            try:
                run_time = self._run_times.of(item)
            except Unfit as reason:
                self._draft.note(item.path, f"its <run_time> is not imported: {reason}")
                return
            if run_time.starts:
                self._draft.note(item.path, "its <run_time> is not imported, as the job has become a step of a chain")
            elif _restricts(run_time):
                self._draft.note(item.path, f"its <run_time> only {_RESTRICTS}")

    def _add(self, name: str, owner: Item, refuse: Callable[[Holidays], None]) -> None:
        self._served.add(owner)
        chain, hint = self._draft.tables["chains"][name], ""
        try:
            if not (run_time := self._run_times.of(owner)).starts:
                if _restricts(run_time):
                    self._draft.note(owner.path, f"its <run_time> only {_RESTRICTS}")
                return
            holidays = self._holidays_of_starts(run_time)
            lines = lines_of(run_time.plan, holidays.weekdays)
            if not lines:
                raise Unfit("none of its times ever comes")
            keys: Table = {"schedule": lines if lines[1:] else lines[0], "timezone": self._run_times.zone(run_time)}
            keys["max_runs"] = 1  # JobScheduler does not start a job or an order by the clock while it still runs.
            _check(name, chain | keys, len(lines), holidays)
            hint = _nearest(keys, holidays) if len(lines) <= 3 else ""
            refuse(holidays)
            if any(period.repeat for period in run_time.periods):
                raise Unfit("its repeat counts from the end of each run, so a schedule would start it more often")
        except Unfit as reason:
            self._draft.note(owner.path, f"its <run_time> is not imported, so {name} has no schedule: {reason}{hint}")
            return
        chain |= keys | {"calendar": self._calendar(holidays, name)}
        if owner.kind == "job" and owner.tag.peek("start_when_directory_changed") and _restricts(run_time):
            self._draft.note(owner.path, "a new file starts it at any time, and not only within its <run_time>")
        elif not all(period.starts for period in run_time.periods):
            self._draft.note(owner.path, f"a period of its <run_time> only {_RESTRICTS}")

    def _holidays_of_starts(self, run_time: RunTime) -> Holidays:
        rules = {period.when_holiday for period in run_time.periods if period.starts}
        if rules == {"ignore_holiday"} or (holidays := self._run_times.holidays(run_time)).are_none:
            return Holidays()
        if moving := rules - {"suppress", "ignore_holiday"}:
            raise Unfit(f"its when_holiday is {min(moving)[:60]}, and a calendar never moves a start")
        if len(rules) > 1:
            raise Unfit("only some of its periods ignore holidays, and a chain has one calendar")
        return holidays

    def _refuse_a_wait(self, job: Item, holidays: Holidays) -> None:
        """An order waits at a job that may not run, and misses its starts meanwhile. A run would not."""
        try:
            run_time = self._run_times.of(job)
            is_closed = _never_runs(job) or not run_time.is_always_open
            its_holidays = self._run_times.holidays(run_time)
        except Unfit as reason:
            raise Unfit(f"it may have to wait for the job {job.path}: {reason}") from None
        if is_closed:
            raise Unfit(f"it waits for the job {job.path}, which is disabled or may run only at certain times")
        if not its_holidays.are_among(holidays):
            raise Unfit(f"it waits out the holidays of the job {job.path}, and a calendar never moves a start")

    def _calendar(self, holidays: Holidays, chain: str) -> str | None:
        """It is named after the first chain that has it, so that those of separate imports do not clash."""
        if not holidays.are_none and holidays not in self._calendars:
            name = self._calendars[holidays] = self._draft.free_name("calendars", f"{chain}-holidays")
            self._draft.tables["calendars"][name] = holidays.as_calendar()
        return self._calendars.get(holidays)


def _check(name: str, chain: Table, line_count: int, holidays: Holidays) -> None:
    if len(holidays.weekdays) == 7:
        raise Unfit("every day is a holiday")
    if line_count * len(holidays.dates) > _SEARCH_LIMIT:
        raise Unfit(f"its cron lines times its holidays are more than the limit of {_SEARCH_LIMIT:,}")
    for step in chain["steps"]:
        if taken := _SET_BY_A_SCHEDULE.search(step.get("shell", "")):
            raise Unfit(f"a schedule would set its parameter {taken[1].lower()}")
    if problem := problem_in("chains", chain, name):
        raise Unfit(problem)


def _nearest(keys: Table, holidays: Holidays) -> str:
    written = ", ".join(f"{key} = {json.dumps(keys[key])}" for key in ("schedule", "timezone") if keys[key])
    return f"; the nearest is {written}" + ("" if holidays.are_none else ", with a calendar")


def _restricts(run_time: RunTime) -> bool:
    return not (run_time.is_always_open and run_time.own_holidays.are_none)


def _never_runs(job: Item) -> bool:
    return not job.tag.switch("enabled", True) or job.tag.number("tasks") == 0
