"""Archiving, quarantining and bringing back a run's files: record the intent, move, record the result."""

import logging
from collections.abc import Sequence

from filecue.detect.settle.readiness import OPEN
from filecue.model.holds import HoldKind
from filecue.model.runs import Transfer
from filecue.model.text import show
from filecue.runs import shares
from filecue.runs.journal import Journal
from filecue.runs.rules.cursor import Postponed
from filecue.runs.source import Source
from filecue.runtime.engine import Engine
from filecue.store import transfers
from filecue_backends.filesystem import Confined, Move, Moved, Unreachable
from filecue_backends.paths import split, within

log = logging.getLogger("filecue")

_WAITS_FOR_A_DOUBT = 5  # Postponements, which come to about eight seconds.


class Archive:
    """The moves of one run. Each is in the state before it begins, so that whoever comes after a crash finishes it.

    Its methods return what went wrong, if anything did, and raise `Postponed` while either end cannot be reached.
    """

    def __init__(self, engine: Engine, journal: Journal, source: Source, folders: Sequence[str]) -> None:
        """`folders` are all that files are moved into."""
        self._engine, self._journal, self._source, self._folders = engine, journal, source, folders
        self.touched: set[str] = set()  # The source should look at these again once the result is committed.

    async def put_away(self, folder: str | None) -> str | None:
        journal, run, home = self._journal, self._journal.run, await self._source.home()
        if not (folder or run.cursor.phase == "moves" or home.may_have_siblings(journal.files)):
            return None
        earlier = (
            await journal.db.read(transfers.of_run, run.seq)
            if run.cursor.phase == "moves" or run.cursor.has_moved
            else []
        )
        planned = earlier
        if run.cursor.phase != "moves":
            async with home.planning(run, journal.files, folder, earlier) as plan:
                if plan is None:
                    return None
                planned = [*(one for one in earlier if one.has_arrived), *plan.transfers]
                journal.note(lambda db: transfers.save(db, run.seq, planned))
                journal.note(plan.record)
                self.touched.update(plan.doubted)
                run.cursor.phase, run.cursor.postponed = "moves", 0
                await journal.commit()
        return await self._carry_out(planned)

    async def _carry_out(self, planned: list[Transfer]) -> str | None:
        journal, run, home = self._journal, self._journal.run, await self._source.home()
        inspector, open_ones = await self._source.inspector(), [one for one in planned if not one.has_arrived]
        if not open_ones:
            return None
        may_return = await journal.db.read(home.may_return, [one.source for one in open_ones])
        moves = []
        for one in open_ones:
            source = home.confine(one.source)
            move = Move(source, self._confine(one.target, source), one.version, one.tag, one.leader)
            moves.append(move._replace(allow_open=inspector.options.allow_open, may_return=one.source in may_return))
        results = dict(zip(open_ones, await self._move(moves, {move.target.base for move in moves}), strict=True))
        done = [_with_result(one, moved) for one, moved in results.items()]
        unmoved = {one.source: one.version for one, moved in results.items() if not (moved.target or moved.problem)}
        stayed = await inspector.compare(unmoved, patient=False)
        # A file on an absent share seems gone, and one that is being sent again may turn out to be the same.
        is_patient = run.cursor.postponed < _WAITS_FOR_A_DOUBT
        held = {
            path: found.hold
            for path, found in stayed.items()
            if found.hold
            and found.relation in ("same", "unsure")
            and (is_patient or found.hold.kind is HoldKind.UNAVAILABLE)
        }
        # Its writer may close it unchanged, however late, and nothing else would ever move it.
        held |= {one.source: OPEN for one, moved in results.items() if moved.has_writer}
        final = [one for one in done if one.source not in held and one.leader not in held]
        journal.note(lambda db: transfers.save(db, run.seq, [*(one for one in planned if one.has_arrived), *done]))
        journal.note(lambda db: home.record_moved(db, run, final, stayed))
        self.touched.update(one.source for one in final)
        if held:
            raise Postponed.by_hold(*next(iter(held.items())))
        for one in open_ones:
            if one.source in stayed and one.leader is None:
                log.info("run %s did not move %s: it has changed or gone since the run began", run.id, show(one.source))
        for one, moved in results.items():
            if moved.problem:
                return f"cannot move {show(one.source)} to {show(split(one.target)[0])}: {_trouble(moved)}"
        return None

    async def bring_back(self) -> str | None:
        """Carry out the moves that `retry` or `replay` recorded, so that the source knows the files again."""
        journal, run, home = self._journal, self._journal.run, await self._source.home()
        intended = await journal.db.read(transfers.of_run, run.seq)
        looked = await (await self._source.inspector()).look(one.target for one in intended)
        for one in intended:
            if looked[one.target].kind == "unknown":
                raise Postponed(f"{show(one.target)}: could not look: {looked[one.target].reason}")
        vacant = {one.target for one in intended if looked[one.target].kind == "absent"}
        journal.note(lambda db: home.record_returning(db, intended, vacant))
        await journal.commit()
        self.touched.update(one.target for one in intended)
        moves = []
        for one in intended:
            target = home.confine(one.target)
            source = self._confine(one.source, target)
            moves.append(Move(source, target, one.version, one.tag, one.leader, needs_its_name=True))
        results = dict(zip(intended, await self._move(moves, {move.source.base for move in moves}), strict=True))
        landed = {one.target: moved.landed for one, moved in results.items() if moved.target and moved.landed}
        # Our own move makes no other version. A file that was changed while it was away keeps the one on record.
        intact = {one.target: one.version.digest for one in intended if one.is_intact and one.target in landed}
        journal.update_files(
            file.replace(stat=landed[file.path].stat, digest=intact[file.path])
            for file in journal.files
            if file.path in intact
        )
        # A sibling that cannot come back is no failure: its file has passed the gate, and the name may have a new one.
        failed = {one: moved for one, moved in results.items() if one.leader is None and one.target not in landed}
        stuck = {one.source for one in failed}
        remaining = [
            one._replace(source=results[one].kept_at or one.source)
            for one in intended
            if stuck & {one.source, one.leader}
        ]
        journal.note(lambda db: transfers.save(db, run.seq, remaining))
        journal.note(lambda db: home.record_returned(db, intended, landed))
        if not failed:
            return None
        first, moved = next(iter(failed.items()))
        return f"cannot bring back {show(first.source)}: {_trouble(moved) or 'it has changed or gone'}"

    def _confine(self, path: str, at_home: Confined) -> Confined:
        """An archive inside the watched folder is in the uploaders' hands, so it must not lead out of that either."""
        base = max((folder for folder in self._folders if within(path, folder)), key=len, default=split(path)[0])
        return Confined(path, base, (base, *at_home.within))

    async def _move(self, moves: list[Move], away: set[str]) -> list[Moved]:
        for folder in away:
            await shares.require(self._engine, folder)
        inspector = await self._source.inspector()
        if whole := inspector.gates.whole:
            moves = [move._replace(whole=whole) for move in moves]
        try:
            return await inspector.fs.move(moves, (await self._source.home()).denied)
        except Unreachable as error:
            raise Postponed(f"moving its files: {error}") from None


def _with_result(transfer: Transfer, moved: Moved) -> Transfer:
    landed = moved.landed.stat if moved.landed else None
    return transfer._replace(moved_to=moved.target or moved.kept_at, landed=landed, is_stranded=bool(moved.kept_at))


def _trouble(moved: Moved) -> str:
    return moved.problem + (f"; it waits as {show(moved.kept_at)} for `filecue retry`" if moved.kept_at else "")
