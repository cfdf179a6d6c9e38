"""Keeping the line of a monitor with an order moving, by what the monitor has found and holds."""

import functools
import math
from collections.abc import Iterable

from filecue.config.schema import MonitorTable
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.model.holds import Hold, HoldKind
from filecue.model.records import Mark
from filecue.model.runs import Position, Run, RunFile
from filecue.runs import turns
from filecue.runs.rules import sequences
from filecue.runs.turns import Unready
from filecue.sources.base import Surroundings
from filecue.sources.intake import number_of, rank_of
from filecue.sources.snapshot import SnapshotWriter
from filecue.store import lines
from filecue.store.database import Db


class Line:
    """No turn is given before all that has been heard of has had a look, or a run could overtake a file unseen."""

    def __init__(self, around: Surroundings, name: str, table: MonitorTable, monitor: Monitor) -> None:
        self._around, self._name, self._table, self._monitor = around, name, table, monitor
        self._is_stale, self._turn = True, turns.Turn()
        self._unready: dict[str, Unready] = {}
        self._known: dict[Entry, tuple[Hold | None, Unready]] = {}  # Thousands may be held through many turns.
        self._position: Position | None = None
        self._out_of_turn: dict[Entry, int] = {}

    async def open(self) -> None:
        """Call before its runs may start. Files that came while it was down may belong ahead of them."""

        def write(db: Db) -> None:
            lines.unrank_but(db, self._name, rank_of(self._table, ["/"], 0)[:1])
            turns.take_back(db, self._name)
            lines.join_all(db, self._name)

        await self._around.engine.db.write_unsynced(write)

    def stir(self) -> None:
        """Call when one of its runs has been queued or has ended, or an operator may have done something."""
        self._is_stale = True

    @property
    def may_move(self) -> bool:
        return self._is_stale or not self._turn.is_empty

    async def move(self) -> None:
        monitor, db = self._monitor, self._around.engine.db
        await monitor.pending.all_hints_served()
        if not (self.may_move and monitor.has_scanned):
            return
        known = self._known
        self._known = {
            entry: its if (its := known.get(entry)) and its[0] is entry.hold else (entry.hold, self._as_unready(entry))
            for entry in self._coming()
        }
        unready = {entry.path: its[1] for entry, its in self._known.items()}
        if not self._is_stale and unready == self._unready:
            return
        self._is_stale, self._unready = False, unready
        self._turn, position = await db.write_unsynced(functools.partial(self._pass_on, unready))
        if run := self._turn.given_to:
            self._around.queue.queued(run.source, run.chain)
        self.reached(position)

    def _pass_on(self, unready: dict[str, Unready], db: Db) -> tuple[turns.Turn, Position | None]:
        turn = turns.pass_on(db, self._name, unready, self._is_owed, self._rank_of)
        if turn.waiting != turns.FOR_ITS_TURN or turn.waiting != self._turn.waiting:
            lines.say_why(db, self._name, turn.waiting)
        return turn, lines.position(db, self._monitor.context.snapshot)

    def _coming(self) -> Iterable[Entry]:
        """The changes that may get a run. A file that is still too small may be the start of one."""
        config = self._around.config.current
        table = config.monitors.get(self._name)
        has_routes = table and table.routes and not table.options.set  # A set goes by its first member.
        for entry in self._monitor.pending.entries.values():
            verdict = entry.verdict
            may_be_reported = verdict is None or verdict.event or verdict.mark is Mark.SMALL
            if may_be_reported and (not has_routes or config.route_for(self._name, entry.name)):
                yield entry

    def _as_unready(self, entry: Entry) -> Unready:
        """In a sequence, no file that has yet to get its run is ahead of one that has."""
        is_ahead = self._table.order and entry.arrived and not (entry.hold and entry.hold.kind is HoldKind.CONSUMER)
        rank = rank_of(self._table, [self._monitor.first_path(entry)], entry.arrived) if is_ahead else None
        return Unready(rank, entry.hold.detail if entry.hold else "it is about to be queued")

    def _is_owed(self, db: Db, path: str) -> bool:
        row = SnapshotWriter(db, self._monitor.context.snapshot).row(path)
        return row is not None and row.mark is Mark.OWED

    def _rank_of(self, run: Run, files: list[RunFile]) -> bytes:
        """For a run that an operator has queued, or that was queued before the monitor had an order."""
        stat = files[0].stat if run.cause == "change" else None
        return rank_of(self._table, [file.path for file in files], stat.ctime if stat else int(run.created * 1e9))

    # A sequence

    def lowest_number(self) -> int | None:
        """Among the files that it has found. It is asked only until the sequence has begun."""
        coming = self._coming() if self._table.sequence and not self._position else ()
        numbers = (number_of(self._table, [self._monitor.first_path(entry), entry.path]) for entry in coming)
        return min((number for number in numbers if number is not None), default=None)

    def note_out_of_turn(self, entries: Iterable[Entry], number: int) -> None:
        self._out_of_turn |= dict.fromkeys(entries, number)

    def reached(self, position: Position | None) -> None:
        """Wake the files that are next now, and tell the others what they wait for."""
        if position == self._position:
            return
        self._position, pending = position, self._monitor.pending
        held = {one: number for one, number in self._out_of_turn.items() if one.stage != "done"}
        # With no position, it has been reset, and any of them may be the first.
        first = position.awaited if position else 0
        last = sequences.first_missing(position, set(held.values())) if position else math.inf
        self._out_of_turn = {one: number for one, number in held.items() if not first <= number <= last}
        pending.wake(sorted(held.keys() - self._out_of_turn.keys(), key=held.__getitem__))
        for entry, number in self._out_of_turn.items():
            if position and entry.hold and entry.hold.kind is HoldKind.SEQUENCE:
                entry.hold = sequences.why_out_of_turn(number, position)
        pending.progress.fire()
