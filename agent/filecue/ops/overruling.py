"""An operator's word on a file that is held: `release` gives it its run, and `cancel` gives it none."""

import time
from collections.abc import AsyncIterator, Sequence

import anyio

from filecue.config.config import Config
from filecue.detect.spec import spec_for
from filecue.model.deadlines import ReadyFile
from filecue.model.errors import ConfigError, PathMissingError, RefusedError
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import NO_VERSION, Mark, Row
from filecue.model.runs import Cursor, Run, RunFile, without_manifest
from filecue.model.text import show
from filecue.ops.gathering import Delivery, Part, gather
from filecue.ops.inquiry import Inquiry, folders_of, is_below
from filecue.runs import arrivals, queue
from filecue.runs.queue import Arrival
from filecue.runtime.engine import Engine
from filecue.sources import verdicts
from filecue.sources.intake import Intake
from filecue.store import files, runs, snapshots
from filecue.store.audit import Actor
from filecue.store.database import Db
from filecue_backends.filesystem import Unreachable
from filecue_backends.paths import split


async def monitors_of(engine: Engine, config: Config, path: str, only: str | None) -> AsyncIterator[Inquiry]:
    """Those that select it, and run jobs."""
    for name, table in config.monitors.items():
        spec = spec_for(config, name)
        # Opening each of many monitors would be slow.
        if only in (None, name) and table.actions() and is_below(path, folders_of(spec.criteria())):
            inquiry = await Inquiry.open(engine, spec)
            if inquiry.view.selection.matches(path):
                yield inquiry


def no_monitor_for(path: str) -> ConfigError:
    return ConfigError(f"no monitor has a job for {show(path)}; `filecue explain` says why")


async def release(engine: Engine, config: Config, actor: Actor, paths: Sequence[str], only: str | None) -> list[Run]:
    """In each monitor that holds them. Several may be members of one set, which then gets one run."""
    released: list[Run] = []
    covered: set[str] = set()
    for path in (path for path in paths if path not in covered):
        refusals: list[RefusedError] = []
        async for inquiry in monitors_of(engine, config, path, only):
            try:
                run, files_of_it = await _Overruling(engine, config, actor, inquiry, path).release(paths)
            except RefusedError as error:
                refusals.append(error)
            else:
                released.append(run)
                covered.update(files_of_it)
        if path not in covered:
            raise refusals[0] if refusals else no_monitor_for(path)
    return released


async def cancel_held(engine: Engine, config: Config, actor: Actor, inquiry: Inquiry, path: str) -> Run | None:
    """The run that records it, or None if that monitor has nothing to report of the path."""
    return await _Overruling(engine, config, actor, inquiry, path).cancel()


class _Overruling:
    """For one monitor. It looks first and writes afterwards, so it writes only if the snapshot is as it was read."""

    def __init__(self, engine: Engine, config: Config, actor: Actor, inquiry: Inquiry, path: str) -> None:
        self._db, self._config, self._inquiry, self._path = engine.db, config, inquiry, path
        self._name, self._options, self._actor = inquiry.name, inquiry.view.options, actor

    async def release(self, named: Sequence[str]) -> tuple[Run, list[str]]:
        self._overruled(delivery := await self._gather(), named)
        delivery = await self._once_it_has_rested(delivery)
        overruled, parts = self._overruled(delivery, named), delivery.present
        hashes = [await self._hash_of(part) if self._options.hashes else None for part in parts]
        arrival = self._arrival(parts, hashes)

        def write(db: Db) -> Run:
            intake = self._acknowledge(db, parts, hashes)
            holds = [*overruled, intake.why_out_of_turn([part.path for part in parts])]
            if not (released := "; ".join(hold.detail.partition("; ")[0] for hold in holds if hold)):
                raise self._refusal("no gate, gap or set holds it")
            arrived = min(part.judged.seen.stat.ctime for part in parts if part.judged.seen.stat)
            if isinstance(run := intake.take(arrival, arrived, released=released), Hold):
                raise self._refusal(run.detail)
            members = {file.path: file.stat for file in without_manifest(arrival.files)}
            verdicts.note_arrivals(db, self._config, self._name, [ReadyFile.of(members, time.time())])
            self._actor.did(db, "release", show(self._path), f"run {run.id}; it was held: {released}")
            return self._finish(db, intake, run)

        return await self._db.write(write), [part.path for part in parts]

    async def cancel(self) -> Run | None:
        parts = (await self._gather()).present
        if not any(part.path == self._path for part in parts):
            return None
        arrival = self._arrival(parts, [None] * len(parts))
        # With a version on record, `replay` would take it for one that has been ready.
        unready = [file.at(None).replace(key=None) for file in arrival.files]

        def write(db: Db) -> Run:
            intake = self._acknowledge(db, parts, [None] * len(parts), has_passed=False)
            run = intake.pass_over(arrival.replace(file=unready[0], others=tuple(unready[1:])), Cursor(), "cancel")
            queue.end(db, run, "cancelled", on_problem=None)
            self._actor.did(db, "cancel", show(self._path), f"it was held by {self._name}")
            return self._finish(db, intake, run)

        return await self._db.write(write)

    async def _gather(self) -> Delivery:
        try:
            return await gather(self._inquiry, self._path)
        except Unreachable as error:
            raise self._refusal(f"could not look: {error}") from None

    def _overruled(self, delivery: Delivery, named: Sequence[str]) -> list[Hold]:
        """Raises unless it may go. A member that is held in its own right may be half there, so it has to be named."""
        own = next(part for part in delivery.parts if part.path == self._path)
        if own.judged.seen.kind == "absent":
            raise PathMissingError(f"there is no file {show(own.path)}")
        if own.event is None:
            is_new = own.judged.seen.stat is None or (own.hold and own.hold.kind is HoldKind.TOO_SMALL)
            raise self._refusal(
                own.hold.detail
                if own.hold and is_new
                else "it is not held; `filecue explain` says what has become of it"
            )
        for part in delivery.parts:
            if part.hold is None or part.hold.kind in (HoldKind.ABSENT, HoldKind.TOO_SMALL):
                continue
            subject = "" if part is own else f"the member {show(split(part.path)[1])} is held: "
            if not part.hold.may_be_overruled:
                raise self._refusal(subject + part.hold.detail)
            if part.path not in named and not self._options.is_manifest(self._path):
                raise self._refusal(f"{subject}{part.hold.detail}; name that file too, to release it")
        if self._options.is_manifest(delivery.present[0].path):
            raise self._refusal(delivery.problem.detail if delivery.problem else "none of its members is there")
        return [*filter(None, [delivery.hold if self._options.set else own.hold])]

    async def _once_it_has_rested(self, delivery: Delivery) -> Delivery:
        """A gate holds a file before anything has seen it settle."""
        rests = [0.0]
        for seen in (part.judged.seen for part in delivery.present):
            age = time.time() - seen.stat.ctime / 1e9 if seen.stat and seen.is_local else 0
            rests.append(self._options.settle_of(seen) - max(age, 0))
        if not max(rests):
            return delivery
        await anyio.sleep(max(rests))
        later = await self._gather()
        if [part.judged.seen.stat for part in later.parts] != [part.judged.seen.stat for part in delivery.parts]:
            raise self._refusal("it is still changing")
        return later

    async def _hash_of(self, part: Part) -> bytes:
        assert part.judged.seen.stat
        if isinstance(found := await self._inquiry.inspector.hash_of(part.path, part.judged.seen.stat), Hold):
            raise self._refusal(found.detail)
        return found

    def _arrival(self, parts: list[Part], hashes: list[bytes | None]) -> Arrival:
        by_content = self._options.compare == "content"
        run_files = [
            RunFile(part.path, part.event or "create", part.judged.seen.stat, digest if by_content else None)
            for part, digest in zip(parts, hashes, strict=True)
        ]
        of_members = hashes[:-1] if self._options.is_manifest(parts[-1].path) else hashes
        if (arrival := arrivals.of(self._config, self._name, run_files, of_members)) is None:
            raise self._refusal("no route matches its name")
        return arrival

    def _acknowledge(self, db: Db, parts: list[Part], hashes: list[bytes | None], *, has_passed: bool = True) -> Intake:
        if (snapshot := snapshots.find(db, "agent", self._name)) is None or snapshot.reset:
            raise self._refusal("the monitor has not run yet")
        updates = []
        for part, digest in zip(parts, hashes, strict=True):
            assert part.judged.seen.stat
            row, earlier = Row(part.judged.seen.stat, Mark.KNOWN, digest), part.stored.past.release
            release = part.judged.release or earlier  # Its markers are used up either way.
            release = release if has_passed or release is None else release.replace(file=NO_VERSION)
            updates.append(files.Update(part.path, part.stored.row, row, earlier, release))
        if files.advance(db, snapshot.id, updates, only_if_unchanged=True):
            raise self._refusal("the monitor has just taken it")
        return Intake(db, self._config, self._name, snapshot.id)

    def _finish(self, db: Db, intake: Intake, run: Run) -> Run:
        intake.finish()
        for seq in {run.seq, *(change.run.seq for change in intake.ended)}:
            runs.leave_unannounced(db, seq)
        return run

    def _refusal(self, why: str) -> RefusedError:
        return RefusedError(f"{show(self._path)} is left as it is in {self._name}: {why}")
