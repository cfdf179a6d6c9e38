"""What the `<run_time>` of a job or an order comes to, with its named `<schedule>` and what scheduler.xml adds."""

from typing import NamedTuple

from filecue.importers.draft import Draft
from filecue.importers.jobscheduler import periods
from filecue.importers.jobscheduler.holidays import HolidayReader, Holidays
from filecue.importers.jobscheduler.includes import Includes
from filecue.importers.jobscheduler.live import CONTAINER, Item, Live
from filecue.importers.jobscheduler.periods import DAY, EVERY_WEEKDAY, Period, Plan
from filecue.importers.jobscheduler.tags import Tag, Unfit


class RunTime(NamedTuple):
    plan: Plan
    periods: frozenset[Period]
    own_holidays: Holidays
    takes_global_holidays: bool
    zone: str = ""

    @property
    def starts(self) -> bool:
        return any(period.starts for period in self.periods)

    @property
    def is_always_open(self) -> bool:
        """Apart from holidays."""
        whole_days = {period for period in self.periods if (period.begin, period.end) == (0, DAY)}
        return all(whole_days & days.get(day, frozenset()) for days in self.plan.values() for day in EVERY_WEEKDAY)


class RunTimes:
    def __init__(self, live: Live, includes: Includes, draft: Draft) -> None:
        self._live, self._holidays = live, HolidayReader(includes)
        self._known: dict[Item, RunTime | str] = {}
        self._global_holidays, self._global_zones = Holidays(), set[str]()
        self._global_problem: str | None = None
        for file in live.of_kind(CONTAINER):
            for config in (file.tag, *file.tag.children("config")):
                self._read_config(config, file, draft)
        references = {one: one.tag.get("substitute") for one in live.of_kind("schedule")}
        self._substitutes = {live.find("schedule", other, one): one for one, other in references.items() if other}

    def _read_config(self, config: Tag, file: Item, draft: Draft) -> None:
        self._global_zones |= {config.get("time_zone")} - {""}
        tags = config.children("holidays", "holiday")
        try:
            found = self._holidays.read(tags, file)
            self._global_holidays = self._global_holidays.joined(found)
            if not found.are_none:
                draft.note(file.name, "its holidays apply to schedules only; files and `filecue submit` do not wait")
        except Unfit as reason:
            self._global_problem = f"{file.name}: {reason}"
            draft.note(file.name, f"its holidays are not imported: {reason}")
        for tag in tags:
            tag.settle()

    def of(self, item: Item) -> RunTime:
        """For a job, an order or a named schedule. Raises Unfit."""
        if item not in self._known:
            tags = [item.tag] if item.kind == "schedule" else item.tag.children("run_time")
            try:
                self._known[item] = self._read(tags, item)
            except Unfit as reason:
                self._known[item] = str(reason)
            for tag in tags:
                tag.settle()
        if isinstance(found := self._known[item], str):
            raise Unfit(found)
        return found

    def was_read(self, item: Item) -> bool:
        return item in self._known

    def holidays(self, run_time: RunTime) -> Holidays:
        """Those that it minds. Raises Unfit."""
        if all(period.when_holiday == "ignore_holiday" for period in run_time.periods):
            return Holidays()
        if run_time.takes_global_holidays and self._global_problem:
            raise Unfit(self._global_problem)
        return run_time.own_holidays.joined(self._global_holidays if run_time.takes_global_holidays else Holidays())

    def zone(self, run_time: RunTime) -> str | None:
        if not run_time.zone and len(self._global_zones) > 1:
            raise Unfit("the configuration files name several time zones")
        return run_time.zone or min(self._global_zones, default=None)

    def _read(self, tags: list[Tag], owner: Item) -> RunTime:
        # JobScheduler keeps the holidays of scheduler.xml from an order's own <run_time>.
        takes_global = owner.kind in ("job", "schedule")
        if not tags:
            return RunTime(periods.ALWAYS, frozenset([Period()]), Holidays(), takes_global)
        if len(tags) > 1:
            raise Unfit("there are several")
        top, zone = tags[0], tags[0].get("time_zone")
        if owner.kind != "schedule" and (reference := top.get("schedule")):
            return self._named(reference, owner)._replace(zone=zone)  # All else in the element counts for nothing.
        if owner.kind == "schedule" and (zone or top.get("substitute")):
            raise Unfit("it has a time_zone or a substitute, with which JobScheduler refuses it")
        plan, listed = periods.read(top), top.children("holidays", "holiday")
        # Each <holidays> replaces all before it, those of scheduler.xml too. A bare <holiday> adds to them.
        last = max((number for number, tag in enumerate(listed) if tag.name == "holidays"), default=None)
        holidays = self._holidays.read(listed[last:], owner)
        for tag in (*listed, *top.children("calendars")):  # The latter is only what an editor made the days from.
            tag.settle()
        if unknown := next(top.unread(), None):
            raise Unfit(f"it has {unknown}")
        every_period = frozenset[Period]().union(*{found for days in plan.values() for found in days.values()})
        return RunTime(plan, every_period, holidays, takes_global and last is None, zone)

    def _named(self, reference: str, owner: Item) -> RunTime:
        if not (schedule := self._live.find("schedule", reference, owner)):
            raise Unfit(f"its schedule, {reference}, is not among the files")
        try:
            found = self.of(schedule)
        except Unfit as reason:
            raise Unfit(f"its schedule, {schedule.path}: {reason}") from None
        if substitute := self._substitutes.get(schedule):
            raise Unfit(f"the schedule {substitute.path} stands in for {schedule.path} at times")
        return found
