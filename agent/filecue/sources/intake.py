"""From a delivery that is ready to its run, for a monitor with sets, an order or a guard against duplicates.

The agent and `filecue release` both come through here. All of it runs inside one transaction.
"""

import time
from collections.abc import Collection

from filecue.config.config import Config
from filecue.config.schema import END, MonitorTable
from filecue.model import naming
from filecue.model.holds import Hold, HoldKind
from filecue.model.runs import Cause, Cursor, Position, Run, is_a_set
from filecue.model.text import show
from filecue.runs import duplicates, lifecycle, queue, turns
from filecue.runs.observer import StatusChange
from filecue.runs.queue import Arrival
from filecue.runs.rules import sequences
from filecue.sources.snapshot import SnapshotWriter
from filecue.store import files, lines, run_files, runs, snapshots
from filecue.store.database import Db
from filecue.store.run_files import Holder
from filecue_backends.paths import split

_NO_NUMBER = 0  # As a rank: one that is released goes first.


def needs_intake(table: MonitorTable) -> bool:
    """Otherwise its files are simply queued, many at once."""
    guards_its_archive = table.options.compare == "content" and table.archive
    return bool(table.options.set or table.is_ordered or table.duplicates or guards_its_archive)


def number_of(table: MonitorTable, paths: list[str]) -> int | None:
    names = [split(path)[1] for path in paths]
    return naming.number_in(table.sequence, names, ignore_case=table.options.ignore_case) if table.sequence else None


def rank_of(table: MonitorTable, paths: list[str], arrived: int) -> bytes:
    """Ranks are compared as bytes. The first tells the kind of order."""
    path = paths[0].encode(errors="surrogateescape")
    if table.order == "name":
        return b"n" + path.rpartition(b"/")[2] + b"\0" + path
    kind, number = (b"s", number_of(table, paths) or _NO_NUMBER) if table.sequence else (b"a", max(arrived, 0))
    return kind + number.to_bytes(8) + path


def why_out_of_turn(db: Db, config: Config, source: str, paths: list[str]) -> Hold | None:
    """For one who only asks. Before a sequence has begun, any number may be its first."""
    snapshot = snapshots.find(db, "agent", source)
    return snapshot and Intake(db, config, source, snapshot.id).why_out_of_turn(paths)


class Intake:
    """Call `finish` at the end. After the commit, announce what has `ended`."""

    def __init__(self, db: Db, config: Config, source: str, snapshot: int, lowest: int | None = None) -> None:
        """A sequence that has not begun starts at `lowest`, or else with the first number that is offered."""
        self._db, self._source, self._snapshot, self._lowest = db, source, snapshot, lowest
        self._table, self._settings = config.monitors[source], config.settings
        self.position = self._stored = lines.position(db, snapshot) if self._table.sequence else None
        self.ended: list[StatusChange] = []
        self.in_vain: Collection[int] = ()  # Queued runs whose files are no longer there, and which are no originals.

    def finish(self) -> None:
        if self.position and self.position != self._stored:
            lines.set_position(self._db, self._snapshot, self.position)

    def why_out_of_turn(self, paths: list[str]) -> Hold | None:
        if not self._table.sequence or turns.keeps_a_place(self._db, self._source, paths[0]):
            return None
        number = number_of(self._table, paths)
        return sequences.why_out_of_turn(number, self._position_for(number))

    def take(self, arrival: Arrival, arrived: int, *, released: str | None = None) -> Run | Hold:
        """Its run, or why it has none yet. One that is `released` is out of no turn."""
        db, paths = self._db, [file.path for file in arrival.files]
        original = self._original_of(arrival)
        if isinstance(original, Hold):
            return original
        if original:
            return self._set_aside(arrival, original)
        if not released and (hold := self.why_out_of_turn(paths)):
            return hold
        run = self._queue(arrival, "release" if released else "change")
        if released:
            run.cursor.released = released
            runs.save(db, run)
        if self._table.is_ordered and not lines.has_turn(db, run.seq):
            turns.stand_in_line(db, run, paths[0], rank_of(self._table, paths, arrived))
        if (number := number_of(self._table, paths)) is not None:
            self.position = sequences.after_a_run(self._position_for(number), number)
        return run

    def pass_over(self, arrival: Arrival, cursor: Cursor, cause: Cause) -> Run:
        """Queue a run that is to have no job. It takes no place in the line, and no newer version of its files."""
        run = arrival.new_run(self._source, cause, time.time())
        run.cursor = cursor
        queue.enqueue_apart(self._db, run, arrival.files)
        if (number := number_of(self._table, [file.path for file in arrival.files])) is not None:
            self.fill(number)
        return run

    def fill(self, number: int) -> None:
        """Its file has come, and gets no job."""
        self.position = sequences.after_no_run(self._position_for(number), number)

    def _position_for(self, number: int | None) -> Position:
        if self.position is None:  # A file that is still too small has been found too.
            small = files.names(self._db, self._snapshot, below=self._table.options.min_size)
            found = (number, self._lowest, *(number_of(self._table, [name]) for names in small for name in names))
            lowest = min((one for one in found if one is not None), default=None)
            self.position = None if lowest is None else Position(lowest)
        return self.position or Position(0)

    def _original_of(self, arrival: Arrival) -> Holder | Hold | None:
        file, under_way = arrival.file, None
        since = time.time() - self._settings.history
        for one in duplicates.originals(self._db, self._table, self._source, file, since):
            run = one.run
            if run.seq in self.in_vain and not run.cursor.is_bound:
                continue
            if one.file.path != file.path or lifecycle.has_done_its_job(run):
                return None if self._is_replayed(file.path) else one
            # A run whose own file has been sent again may yet be superseded, and then nothing would do its job.
            under_way = under_way or (None if lifecycle.gives_way(run) else run)
        return Hold(HoldKind.CONSUMER, f"it is a duplicate if run {under_way.id} succeeds") if under_way else None

    def _is_replayed(self, path: str) -> bool:
        """Whether an operator has asked for a run that has yet to be given a version of the file."""
        for run, _ in run_files.holders(self._db, self._source, path)[:1]:
            return run.cause == "replay" and run.status in ("queued", "superseded") and not run.cursor.is_bound
        return False

    def _set_aside(self, arrival: Arrival, original: Holder) -> Run:
        self._supersede_twins(arrival)
        cursor = Cursor(step=END, is_bound=True, duplicate_of=original.run.id, error=duplicates.describe(original))
        run = self.pass_over(arrival, cursor, "change")
        if not self._table.quarantine:  # With nothing to move, it need not wait for a slot.
            self.ended.append(queue.end(self._db, run, "duplicate", self._settings.on_problem))
        return run

    def _queue(self, arrival: Arrival, cause: Cause) -> Run:
        db, source = self._db, self._source
        if is_a_set(arrival.files):
            self._supersede_twins(arrival)
        self.ended += queue.enqueue(db, source, [arrival], self._table.batch, self._settings.on_problem, cause)
        twin = run_files.queued_for(db, source, arrival.file.path)
        run = runs.get(db, twin[0]) if twin else None
        assert run
        return run

    def _supersede_twins(self, arrival: Arrival) -> None:
        """The queued runs of its paths, which cannot take these versions. The rest of such a set is offered again."""
        db, paths = self._db, {file.path for file in arrival.files}
        for path in paths:
            if (twin := run_files.queued_for(db, self._source, path)) is None or not (run := runs.get(db, twin[0])):
                continue
            if run_files.is_a_batch(db, run.seq):  # It goes on without it.
                run_files.remove(db, run.seq, path)
                continue
            why = f"another version of {show(path)} has come"
            self.ended.append(ended := queue.end(db, run, "superseded", self._settings.on_problem, why))
            for file in ended.files:
                if file.path not in paths and file.version:
                    SnapshotWriter(db, self._snapshot).owe(run, file.path, file.version, None)
