"""Why a file did or did not fire. It looks at the file now, by the monitor's own rules, so it needs no agent."""

import abc
import contextlib
import itertools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from filecue.config.config import Config
from filecue.detect.settle.diff import diff
from filecue.detect.spec import Spec, spec_for
from filecue.detect.waiting.misses import Misses
from filecue.model import text
from filecue.model.errors import FilecueError
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Event, Mark, Row, as_path
from filecue.model.reports import HeldFile, Report
from filecue.model.settings import Settings
from filecue.ops import passed_over, views
from filecue.ops.gathering import gather
from filecue.ops.inquiry import Inquiry, Stored, folders_of, is_below
from filecue.ops.passed_over import PassedOver
from filecue.ops.watches import NamedWatch
from filecue.runtime.engine import Engine
from filecue.sources.intake import why_out_of_turn
from filecue.store import controls, history, transfers
from filecue_backends.filesystem import Observation, Stat, Unreachable
from filecue_backends.paths import join, split, within
from filecue_backends.urls import is_url

_RUNS = 10
_PATIENCE = 3.0
_ITS_OWN = "it is the monitor's own: in its archive, quarantine or triggers, or its state or log"

State = Literal[
    "no match", "ignored", "denied", "absent", "unavailable", "too small", "baseline", "open", "link", "gate", "loop",
    "returning", "unfinished", "set", "sequence", "settling", "pending", "not listened for", "no route", "seen",
    "failed",
]  # fmt: skip
_STATES: dict[HoldKind, State] = {
    HoldKind.OPEN: "open",
    HoldKind.LINK: "link",
    HoldKind.LOOP: "loop",
    HoldKind.RETURNING: "returning",
    HoldKind.UNFINISHED: "unfinished",
    HoldKind.SET: "set",
    HoldKind.SEQUENCE: "sequence",
}


class Answer(msgspec.Struct, frozen=True):
    monitor: str
    state: State
    reason: str
    is_related: bool = True  # The file matches the monitor, or nearly does.
    # Of all the files that the monitor knows:
    too_small: int = 0
    no_route: int = 0


class Explanation(msgspec.Struct, frozen=True):
    path: Path
    agent_running: bool
    monitors: list[Answer]
    runs: list[views.RunView]


async def explain(engine: Engine, config: Config, path: str, agent_is_up: bool, named: list[NamedWatch]) -> Explanation:
    is_put_away = any(within(path, folder) for folder in config.move_folders)
    came_from = await engine.db.read(transfers.moved_to, path) if is_put_away else None
    questions: list[_Question] = [_ToMonitor(engine, config, name, agent_is_up) for name in config.monitors]
    questions += [_ToWatch(engine, watch) for watch in named]
    real = await _real_paths(engine, {path, split(path)[0], *(one for asked in questions for one in asked.folders)})
    answers = [await question.about(path, real) for question in questions]
    wanted = history.Filter(path=came_from[1] if came_from else path)
    runs = await engine.db.read(lambda db: [views.describe(db, run) for run in history.latest(db, wanted, _RUNS)])
    return Explanation(as_path(path), agent_is_up, answers, runs)


async def _real_paths(engine: Engine, paths: set[str]) -> dict[str, str]:
    """One that cannot be reached stays as it is."""
    fs, real = engine.files(), {path: path for path in paths}
    fs.patience = _PATIENCE
    for path in itertools.filterfalse(is_url, paths):
        with contextlib.suppress(Unreachable):
            real[path] = (await fs.resolve(path, split(path)[0])).real
    return real


class _Question(abc.ABC):
    """To one monitor or watch. They judge a file alike, and differ in what they do with a change."""

    def __init__(self, engine: Engine, spec: Spec, is_up: bool) -> None:
        self._engine, self._spec, self._name, self._is_up = engine, spec, spec.snapshot_name(), is_up
        self._criteria = spec.criteria()
        self.folders = folders_of(self._criteria)

    @abc.abstractmethod
    def _its_engine(self) -> contextlib.AbstractAsyncContextManager[Engine]:
        """One that denies the folders that it does."""

    @abc.abstractmethod
    async def _held(self) -> list[HeldFile]:
        """As its latest report has them."""

    @abc.abstractmethod
    async def _unchanged(self, row: Row | None, name: str) -> Answer: ...

    @abc.abstractmethod
    async def _not_held(self, path: str, event: Event, seen: Observation, settle: float) -> Answer: ...

    @abc.abstractmethod
    async def _passed_over(self) -> PassedOver: ...

    async def _why_out_of_turn(self, paths: list[str]) -> Hold | None:
        return None

    def _say(self, state: State, reason: str) -> Answer:
        return Answer(self._name, state, reason)

    async def about(self, given: str, real: Mapping[str, str]) -> Answer:
        answer = await self._answer(given, real)
        if not (answer.is_related or given in self.folders):
            return answer
        return msgspec.structs.replace(answer, is_related=True, **(await self._passed_over())._asdict())

    async def _answer(self, given: str, real: Mapping[str, str]) -> Answer:
        if any(within(given, folder) for folder in self._spec.own_folders):
            return self._say("ignored", _ITS_OWN)
        if (path := self._as_it_is_spelt_here(given, real)) is None:
            return self._no_match()
        async with self._its_engine() as engine:
            try:
                inquiry = await Inquiry.open(engine, self._spec)
            except FilecueError as error:
                return self._say("failed", f"the monitor cannot run: {error}")
            if any(within(real[given], denied) for denied in inquiry.view.denied):
                return self._say("denied", "it is in a denied folder, which is never read")
            if inquiry.view.excluded.excludes(real[given]):
                return self._say("ignored", _ITS_OWN)
            if (folder := inquiry.tree.reach(split(path)[0])) and folder.scope.wants(split(path)[1]):
                return await self._judge(inquiry, path)
            selection = inquiry.view.selection
            if selection.whole and (unit := next(filter(selection.matches, map(str, Path(path).parents)), None)):
                answer = await self._judge(inquiry, unit)
                return self._say(answer.state, f"it goes with the folder {text.show(unit)}: {answer.reason}")
        miss = Misses(inquiry.view.selection.criteria).why(path)
        return (
            self._say("ignored" if miss.is_ignored else "no match", f"it {miss.reason}") if miss else self._no_match()
        )

    def _no_match(self) -> Answer:
        patterns = ", ".join(text.show(str(pattern)) for pattern in self._criteria.patterns)
        return Answer(self._name, "no match", f"it does not match {patterns}", is_related=False)

    def _as_it_is_spelt_here(self, path: str, real: Mapping[str, str]) -> str | None:
        """The path below a pattern's fixed folder, also if one of the two goes through a link. None if it is not."""
        if is_below(path, self.folders):
            return path
        in_real_folder = join(real[split(path)[0]], split(path)[1])
        for folder in self.folders:
            if within(in_real_folder, real[folder]):
                return os.path.normpath(os.path.join(folder, os.path.relpath(in_real_folder, real[folder])))
        return None

    async def _judge(self, inquiry: Inquiry, path: str) -> Answer:
        options, stored = inquiry.view.options, await inquiry.stored(path)
        seen, hold, *_ = await inquiry.inspector.judge(path, stored.row, stored.past, must_rest=False, read=False)
        if hold and hold.kind is HoldKind.UNAVAILABLE:
            return self._say("unavailable", hold.detail)
        if hold and hold.kind is HoldKind.DENIED:
            return self._say("denied", hold.detail)
        verdict = diff(stored.row, seen.stat, seen.birth, options)
        if seen.stat is None and verdict is None:
            return self._say(
                "absent", "it matches, but is not there" if seen.kind == "absent" else f"it is not a {options.unit}"
            )
        if hold and hold.kind is HoldKind.TOO_SMALL:
            return self._say("too small", hold.detail)
        if not stored.has_snapshot and not options.existing:
            return self._say(
                "baseline", "the monitor has not run yet, and will not report what is there when it first does"
            )
        is_open_and_small = hold is not None and seen.stat is not None and seen.stat.size < options.min_size
        if not is_open_and_small and (verdict is None or (verdict.event is None and not verdict.must_settle)):
            return await self._unchanged(stored.row, split(path)[1])
        event = verdict and verdict.event
        if event is None and not is_open_and_small:
            return self._say(
                "not listened for", f"it has changed, but the monitor hears only {', '.join(options.events)}"
            )
        if hold and hold.kind is HoldKind.UNREAD:
            hold = await self._read(inquiry, path, stored)
        if seen.stat and (hold is None or hold.kind is HoldKind.UNREAD):
            hold = await self._of_its_delivery(inquiry, path) or hold
        if hold and seen.stat and hold.kind is not HoldKind.UNREAD:
            by = f" (seen by {seen.writer_check})" if hold.kind is HoldKind.OPEN else ""
            return self._say(_STATES.get(hold.kind, "gate"), f"{event or 'too small'}, held: {hold.detail}{by}")
        return await self._not_held(path, event or "create", seen, options.settle_of(seen))

    async def _of_its_delivery(self, inquiry: Inquiry, path: str) -> Hold | None:
        if not inquiry.view.options.set:
            return await self._why_out_of_turn([path])
        try:
            delivery = await gather(inquiry, path)
        except Unreachable as error:
            return Hold(HoldKind.SET, f"could not look at its set: {error}")
        return delivery.hold or await self._why_out_of_turn([part.path for part in delivery.parts])

    async def _read(self, inquiry: Inquiry, path: str, stored: Stored) -> Hold | None:
        if not inquiry.view.options.checksum:
            return None
        for held in await self._held() if self._is_up else ():
            if str(held.path) == path and held.kind is HoldKind.CHECKSUM:  # Spares hashing a big file again.
                return Hold(held.kind, held.reason)
        return (await inquiry.inspector.judge(path, stored.row, stored.past, must_rest=False)).hold


class _ToMonitor(_Question):
    def __init__(self, engine: Engine, config: Config, name: str, agent_is_up: bool) -> None:
        super().__init__(engine, spec_for(config, name), agent_is_up)
        self._config = config

    def _its_engine(self) -> contextlib.AbstractAsyncContextManager[Engine]:
        return contextlib.nullcontext(self._engine)

    async def _held(self) -> list[HeldFile]:
        report = await self._engine.db.read(controls.report, self._name)
        return Report.loads(report).held if report else []

    async def _passed_over(self) -> PassedOver:
        return await self._engine.db.read(passed_over.count, "agent", self._name, self._config)

    async def _why_out_of_turn(self, paths: list[str]) -> Hold | None:
        return await self._engine.db.read(why_out_of_turn, self._config, self._name, paths)

    async def _unchanged(self, row: Row | None, name: str) -> Answer:
        if row and row.mark is Mark.BASELINE:
            return self._say("baseline", "it was there on the first run; `existing = true` or `filecue replay` runs it")
        if not self._spec.options.set and self._config.route_for(self._name, name) is None:
            return self._say("no route", "no route matches its name, so nothing ran")
        is_paused = self._name in await self._engine.db.read(controls.paused)
        return self._say("seen", "this version has been taken note of" + "; the monitor is paused" * is_paused)

    async def _not_held(self, path: str, event: Event, seen: Observation, settle: float) -> Answer:
        reason = f"{event}, to be run {_once_settled(seen, settle)}"
        return self._say("settling", reason) if self._is_up else self._say("pending", f"{reason}; no agent is running")


class _ToWatch(_Question):
    def __init__(self, engine: Engine, watch: NamedWatch) -> None:
        super().__init__(engine, watch.spec, watch.is_active)
        self._watch, self._record = watch, watch.record

    def _its_engine(self) -> contextlib.AbstractAsyncContextManager[Engine]:
        definition = self._record.definition
        return Engine.open(Settings(state=self._engine.db.path, deny=definition.denied, remotes=definition.remotes))

    async def _held(self) -> list[HeldFile]:
        return self._record.report.held

    async def _passed_over(self) -> PassedOver:
        return await self._engine.db.read(passed_over.count, "wait", self._name)

    async def _unchanged(self, row: Row | None, name: str) -> Answer:
        if row and row.mark is Mark.BASELINE:
            return self._say("baseline", "it was there on the first run; `existing` reports such files")
        return self._say("seen", "this version has been delivered, or taken note of")

    async def _not_held(self, path: str, event: Event, seen: Observation, settle: float) -> Answer:
        retry = self._watch.retry_of(path, seen.stat)
        reason = f"{event}, held: {retry}" if retry else f"{event}, to be reported {_once_settled(seen, settle)}"
        if not self._is_up:
            return self._say("pending", f"{reason}; no watch or wait of this name is active")
        if retry:
            return self._say("pending", reason)
        for held in await self._held():
            if str(held.path) == path and held.kind is HoldKind.CONSUMER:
                return self._say("pending", f"{event}, held: {held.reason}")
        if seen.stat and _age(seen.stat) <= settle:
            return self._say("settling", reason)
        return self._say("pending", f"{event}, ready, and not yet acknowledged by its consumer")


def _age(stat: Stat) -> float:
    return max(time.time() - stat.ctime / 1e9, 0)


def _once_settled(seen: Observation, settle: float) -> str:
    when = f"once it has stayed the same for {text.duration(settle)}"
    if seen.stat is None:
        return when
    subject = f"{text.show(seen.inside.newest)} in it" if seen.inside and seen.inside.newest else "it"
    age = text.duration(_age(seen.stat))
    return f"{when}; {subject} last changed {age} ago; writers are checked by {seen.writer_check}"
