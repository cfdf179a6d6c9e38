"""The files that a run's wait steps found. The run keeps to their versions, as it does to its own files'."""

import itertools
from typing import NamedTuple

from filecue.config.schema import Chain
from filecue.detect.context import inspector_for
from filecue.detect.settle.inspector import Comparison, Inspector
from filecue.model.options import MonitorOptions
from filecue.model.records import Mark, Row
from filecue.model.runs import FoundFile, RunFile
from filecue.runtime.engine import Engine
from filecue.store import files, run_files, snapshots
from filecue.store.database import Db
from filecue_backends.filesystem import Stat
from filecue_backends.paths import split


class Compared(NamedTuple):
    found: FoundFile
    comparison: Comparison
    inspector: Inspector

    @property
    def has_changed(self) -> bool:
        may_change = self.inspector.options.takes_changing_files and self.comparison.hold is None
        return self.comparison.relation == "other" and not may_change


def load(db: Db, seq: int, chain: Chain) -> list[FoundFile]:
    first_wait = next((step.name for step in chain.steps if step.wait), "")
    return [one._replace(step=one.step or first_wait) for one in run_files.found(db, seq)]


async def compare(engine: Engine, chain: Chain, base: str, found: list[FoundFile]) -> list[Compared]:
    """Each by the options of the step that found it. `base` is where the configuration's relative paths start."""
    waits = {step.name: (step.wait, step.base or base) for step in chain.steps if step.wait}
    compared = []
    present = sorted((one for one in found if one.file.stat), key=lambda one: (one.step, one.base))
    for (step, folder), group in itertools.groupby(present, key=lambda one: (one.step, one.base)):
        its = list(group)
        options, start = waits.get(step) or (MonitorOptions(path=()), base)
        inspector = await inspector_for(engine, options, start, (folder,))
        comparisons = await inspector.compare({one.file.path: one.file.version for one in its}, patient=False)
        compared += [Compared(one, comparisons[one.file.path], inspector) for one in its]
    return compared


def earlier(db: Db, step: str, snapshot_name: str, own: str, named: list[str]) -> list[FoundFile]:
    """What a wait step has found for the latest run of the file `own`, or else has delivered of the `named` files."""
    if (snapshot := snapshots.find(db, "wait", snapshot_name)) is None:
        return []
    if seq := run_files.last_to_find(db, own, snapshot.id):
        return [one._replace(step=step) for one in run_files.found(db, seq) if one.snapshot == snapshot.id]
    delivered = ((path, row) for path, row in files.rows(db, snapshot.id, named).items() if row.mark is Mark.KNOWN)
    return [FoundFile(step, snapshot.id, split(path)[0], RunFile(path, "create", row.stat)) for path, row in delivered][
        :1
    ]


def record_edits(db: Db, edited: list[FoundFile]) -> None:
    """A wait step must not find the run's own edit the next time."""
    for _, snapshot, _, file in edited:
        if snapshot and file.stat and snapshots.exists(db, snapshot):
            files.set_row(db, snapshot, file.path, Row(file.stat, Mark.KNOWN, file.digest))


def give_back(db: Db, seq: int, found: list[FoundFile]) -> None:
    """Have their wait steps find these files again, as they are then."""
    for one in found:
        if not (one.snapshot and snapshots.exists(db, one.snapshot)):
            continue
        row = files.rows(db, one.snapshot, [one.file.path]).get(one.file.path)
        if row and not run_files.was_found_later(db, seq, one, row.stat):
            files.set_row(db, one.snapshot, one.file.path, row.replace(mark=Mark.OWED))
        elif row is None and one.file.event == "delete":  # Any row will do to have the file missed again.
            files.set_row(db, one.snapshot, one.file.path, Row(Stat(0, 0, 0, 0), Mark.KNOWN))
