"""Queueing the runs of a monitor's changes, in the transaction that acknowledges them."""

from collections.abc import Callable
from typing import NamedTuple

from filecue.config.config import Config
from filecue.config.schema import MonitorTable
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry, with_others
from filecue.detect.settle.inspector import Inspector
from filecue.model.holds import Hold
from filecue.model.records import Mark
from filecue.model.runs import Position, RunFile
from filecue.runs import arrivals, duplicates, queue
from filecue.runs.observer import StatusChange
from filecue.runs.queue import Arrival
from filecue.runs.rules.cursor import MOST_ROUNDS
from filecue.sources import loops
from filecue.sources.intake import Intake, needs_intake, number_of, rank_of
from filecue.sources.snapshot import SnapshotWriter
from filecue.store.database import Db


class Queued(NamedTuple):
    changes: list[Entry]  # Those that are acknowledged.
    arrivals: list[Arrival]  # Those of them that have a run.
    looping: list[RunFile]
    ended: list[StatusChange]
    declined: dict[Entry, Hold]
    position: Position | None = None


def in_order(table: MonitorTable, entries: list[Entry]) -> list[Entry]:
    """As their runs are to start. Of two with the same content, the first is then the original."""
    entries.sort(key=lambda entry: (entry.stat.ctime if entry.stat else 0, entry.path))
    if table.sequence:
        entries.sort(key=lambda entry: _number(table, entry) or 0)
    elif table.order:
        entries.sort(key=lambda entry: rank_of(table, [entry.path], entry.arrived))
    return entries


def _number(table: MonitorTable, first: Entry) -> int | None:
    return number_of(table, [entry.path for entry in with_others([first])])


class Queueing:
    """For one batch of ready changes. It is made on the loop, and `store` runs inside the transaction."""

    def __init__(
        self,
        config: Config,
        name: str,
        monitor: Monitor,
        entries: list[Entry],
        rounds_of: Callable[[str, int], int],
        lowest_number: int | None,
    ) -> None:
        """`rounds_of` is `RecentRuns.rounds_by_deriving`."""
        self._config, self._name, self._table, self._context = config, name, config.monitors[name], monitor.context
        self._rounds_of, self._lowest_number = rounds_of, lowest_number
        self._may_loop = not self._table.options.takes_changing_files  # A log changes during every run.
        self._in_vain: set[int] = set()
        numbered = ((entry, _number(self._table, entry)) for entry in (entries if self._table.sequence else ()))
        self.numbers = {entry: number for entry, number in numbered if number is not None}
        self.offered = {entry: arrival for entry in entries if (arrival := self._arrival(entry))}

    def _arrival(self, first: Entry) -> Arrival | None:
        files, by_content = [], self._table.options.compare == "content"
        for entry in (first, *first.others):
            rounds = self._rounds_of(entry.path, entry.stat.ctime) if entry.stat and self._may_loop else 0
            files.append(RunFile(entry.path, entry.event, entry.stat, entry.digest if by_content else None, rounds))
        hashes = [entry.digest for entry in first.reported()] if self._context.options.hashes else ()
        return arrivals.of(self._config, self._name, files, hashes)

    async def check_originals(self, inspector: Inspector) -> None:
        """Or a file that is renamed while its run is queued would be a duplicate of itself, and get no job at all."""
        keys = [arrival.file.key for arrival in self.offered.values()]
        queued = await self._context.db.read(duplicates.yet_to_begin, self._name, keys)
        now = await inspector.compare({one.file.path: one.file.version for one in queued}, patient=False)
        self._in_vain = {one.run.seq for one in queued if now[one.file.path].relation in ("gone", "other")}

    def store(self, db: Db, current: list[Entry]) -> Queued:
        table, going, looping = self._table, {}, []
        for entry in current:
            if (arrival := self.offered.get(entry)) is None:
                continue
            if entry.row and entry.stat and self._may_loop:
                arrival = self._with_rounds(db, arrival, entry.stat.ctime)
                queue.end_pointless_delay(db, self._name, entry.path)
            if arrival.file.rounds < MOST_ROUNDS:
                going[entry] = arrival
            else:
                looping.append(file := arrival.file)
                assert file.version
                SnapshotWriter(db, self._context.snapshot).set(file.path, file.version, Mark.LOOPING)
        if not needs_intake(table):
            ended = queue.enqueue(db, self._name, [*going.values()], table.batch, self._config.settings.on_problem)
            return Queued(current, [*going.values()], looping, ended, {})
        intake, declined = Intake(db, self._config, self._name, self._context.snapshot, self._lowest_number), {}
        intake.in_vain = self._in_vain
        for entry in current:
            if (arrival := going.get(entry)) is None:
                if entry in self.numbers and entry not in self.offered:  # It has no route.
                    intake.fill(self.numbers[entry])
            elif isinstance(hold := intake.take(arrival, min(one.arrived for one in with_others([entry]))), Hold):
                declined[entry] = hold
        intake.finish()
        taken = [arrival for entry, arrival in going.items() if entry not in declined]
        changes = [entry for entry in current if entry not in declined]
        return Queued(changes, taken, looping, intake.ended, declined, intake.position)

    def _with_rounds(self, db: Db, arrival: Arrival, changed: int) -> Arrival:
        file = arrival.file
        rounds = loops.rounds_by_rewriting(db, [self._name, *self._config.editors], file.path, changed)
        return arrival.replace(file=file.replace(rounds=max(rounds, file.rounds)))
