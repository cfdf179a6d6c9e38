"""Why a file did or did not fire. It looks at the file now, by the monitor's own rules, so it needs no agent."""

import contextlib
import os
import time
from pathlib import Path
from typing import Literal

import msgspec

from filecue.config.config import Config
from filecue.detect.settle.diff import diff
from filecue.detect.spec import spec_for
from filecue.detect.waiting.misses import Misses
from filecue.model import text
from filecue.model.errors import FilecueError
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Event, Mark, Row
from filecue.model.reports import Report
from filecue.ops import views
from filecue.ops.inquiry import Inquiry, Stored
from filecue.runtime.engine import Engine
from filecue.store import controls, history, transfers
from filecue_backends.filesystem import Observation, Unreachable
from filecue_backends.paths import split, within

_RUNS = 10
_PATIENCE = 3.0

State = Literal[
    "no match", "ignored", "denied", "absent", "unavailable", "too small", "baseline", "open", "link", "gate", "loop",
    "returning", "settling", "pending", "not listened for", "no route", "seen", "failed",
]  # fmt: skip
_STATES: dict[HoldKind, State] = {
    HoldKind.OPEN: "open",
    HoldKind.LINK: "link",
    HoldKind.LOOP: "loop",
    HoldKind.RETURNING: "returning",
}


class Answer(msgspec.Struct, frozen=True):
    monitor: str
    state: State
    reason: str
    is_related: bool = True  # The file matches the monitor, or nearly does.


class Explanation(msgspec.Struct, frozen=True):
    path: Path
    agent_running: bool
    monitors: list[Answer]
    runs: list[views.RunView]


async def explain(engine: Engine, config: Config, path: str, agent_is_up: bool) -> Explanation:
    is_put_away = any(within(path, folder) for folder in config.move_folders)
    came_from = await engine.db.read(transfers.moved_to, path) if is_put_away else None
    verdicts = [await _Question(engine, config, name, agent_is_up).about(path) for name in config.monitors]
    wanted = history.Filter(path=came_from[1] if came_from else path)
    runs = await engine.db.read(lambda db: [views.describe(db, run) for run in history.latest(db, wanted, _RUNS)])
    return Explanation(Path(path), agent_is_up, verdicts, runs)


class _Question:
    """To one monitor."""

    def __init__(self, engine: Engine, config: Config, name: str, agent_is_up: bool) -> None:
        self._engine, self._config, self._name, self._agent_is_up = engine, config, name, agent_is_up
        self._spec, self._fs = spec_for(config, name), engine.files()
        self._fs.patience = _PATIENCE

    def _say(self, state: State, reason: str) -> Answer:
        return Answer(self._name, state, reason)

    async def about(self, given: str) -> Answer:
        own = self._say(
            "ignored", "it is the monitor's own: in its archive, quarantine or triggers, or its state or log"
        )
        if any(within(given, folder) for folder in self._spec.own_folders):
            return own
        patterns = ", ".join(text.show(str(pattern)) for pattern in self._spec.criteria().patterns)
        no_match = Answer(self._name, "no match", f"it does not match {patterns}", is_related=False)
        if (path := await self._as_the_monitor_spells_it(given)) is None:
            return no_match
        try:
            inquiry = await Inquiry.open(self._engine, self._config, self._name)
        except FilecueError as error:
            return self._say("failed", f"the monitor cannot run: {error}")
        real, folder = await self._real(path), inquiry.tree.reach(split(path)[0])
        if any(within(real, denied) for denied in inquiry.view.denied):
            return self._say("denied", "it is in a denied folder, which is never read")
        if inquiry.view.excluded.excludes(real):
            return own
        if folder and folder.scope.wants(split(path)[1]):
            return await self._judge(inquiry, path)
        miss = Misses(inquiry.view.selection.criteria).why(path)
        return self._say("ignored" if miss.is_ignored else "no match", f"it {miss.reason}") if miss else no_match

    async def _real(self, path: str) -> str:
        with contextlib.suppress(Unreachable):
            return (await self._fs.resolve(path, split(path)[0])).real
        return path

    async def _as_the_monitor_spells_it(self, path: str) -> str | None:
        """The path below a pattern's fixed folder, also if one of the two goes through a link. None if it is not."""
        fixed = [p.fixed if p.segments else split(p.fixed)[0] for p in self._spec.criteria().patterns]
        if any(within(text.composed(path), text.composed(folder)) for folder in fixed):
            return path
        real = os.path.join(await self._real(split(path)[0]), split(path)[1])
        for folder in fixed:
            if within(real, real_folder := await self._real(folder)):
                return os.path.normpath(os.path.join(folder, os.path.relpath(real, real_folder)))
        return None

    async def _judge(self, inquiry: Inquiry, path: str) -> Answer:
        options, stored = inquiry.view.options, await inquiry.stored(path)
        seen, hold, _, _ = await inquiry.inspector.judge(path, stored.row, stored.past, must_rest=False, read=False)
        if hold and hold.kind is HoldKind.UNAVAILABLE:
            return self._say("unavailable", hold.detail)
        if hold and hold.kind is HoldKind.DENIED:
            return self._say("denied", hold.detail)
        verdict = diff(stored.row, seen.stat, seen.birth, options)
        if seen.stat is None and verdict is None:
            return self._say("absent", "it matches, but is not there" if seen.kind == "absent" else "it is not a file")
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
        if hold and seen.stat and hold.kind is not HoldKind.UNREAD:
            by = f" (seen by {seen.writer_check})" if hold.kind is HoldKind.OPEN else ""
            return self._say(_STATES.get(hold.kind, "gate"), f"{event or 'too small'}, held: {hold.detail}{by}")
        return self._settling(event or "create", seen, options.settle_of(seen))

    async def _read(self, inquiry: Inquiry, path: str, stored: Stored) -> Hold | None:
        if not inquiry.view.options.checksum:
            return None
        report = (await self._engine.db.read(controls.reports)).get(self._name)
        for held in Report.loads(report[1]).held if report and self._agent_is_up else ():
            if str(held.path) == path and held.kind is HoldKind.CHECKSUM:  # Spares hashing a big file again.
                return Hold(held.kind, held.reason)
        return (await inquiry.inspector.judge(path, stored.row, stored.past, must_rest=False)).hold

    async def _unchanged(self, row: Row | None, name: str) -> Answer:
        if row and row.mark is Mark.BASELINE:
            return self._say("baseline", "it was there on the first run; `existing = true` or `filecue replay` runs it")
        if self._config.route_for(self._name, name) is None:
            return self._say("no route", "no route matches its name, so nothing ran")
        is_paused = self._name in await self._engine.db.read(controls.paused)
        return self._say("seen", "this version has been taken note of" + "; the monitor is paused" * is_paused)

    def _settling(self, event: Event, seen: Observation, settle: float) -> Answer:
        reason = f"{event}, to be run once it has stayed the same for {text.duration(settle)}"
        if seen.stat:
            age = max(time.time() - seen.stat.ctime / 1e9, 0)
            reason += f"; it last changed {text.duration(age)} ago; writers are checked by {seen.writer_check}"
        return (
            self._say("settling", reason)
            if self._agent_is_up
            else self._say("pending", f"{reason}; no agent is running")
        )
