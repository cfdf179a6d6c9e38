"""What the runs of a monitor write into its snapshot. All of this runs inside a transaction."""

from collections.abc import Iterable

import msgspec

from filecue.model.records import UNDELIVERED, Mark, Release, Row
from filecue.model.runs import Run
from filecue.store import files, run_files, snapshots
from filecue.store.database import Db
from filecue.store.run_files import Holder
from filecue_backends.filesystem import Version


def is_same(known: Version | None, found: Version, birth: int | None) -> bool:
    if known and known.digest and found.digest:
        return known.digest == found.digest
    return known is not None and bool(known.matches(found.stat, birth))


def later_holder(db: Db, run: Run, path: str, found: Version, birth: int | None) -> Holder | None:
    """A later run of the same source that has this version, or has had it."""
    later = (one for one in run_files.holders(db, run.source, path) if one.run.seq > run.seq)
    return next((one for one in later if is_same(one.file.version, found, birth)), None)


class SnapshotWriter:
    """After a commit, the monitor has to `look_again` at each path. A change that it found before is then dropped."""

    def __init__(self, db: Db, snapshot: int) -> None:
        self._db, self._id = db, snapshot

    @classmethod
    def of(cls, db: Db, monitor: str) -> "SnapshotWriter | None":
        stored = snapshots.find(db, "agent", monitor)
        return cls(db, stored.id) if stored else None

    def row(self, path: str) -> Row | None:
        return files.rows(self._db, self._id, [path]).get(path)

    def release(self, path: str) -> Release | None:
        return files.releases(self._db, self._id, [path]).get(path)

    def set(self, path: str, version: Version, mark: Mark) -> None:
        files.set_row(self._db, self._id, path, Row(version.stat, mark, version.digest))

    def set_release(self, path: str, release: Release | None) -> None:
        files.set_release(self._db, self._id, path, release)

    def add_to_release(self, path: str, file: Version | None, siblings: Iterable[str]) -> None:
        """These siblings now go with that version, beside those that did before."""
        earlier = self.release(path)
        versions = dict.fromkeys((*(earlier.siblings if earlier else ()), *siblings))
        self.set_release(path, Release(tuple(versions), file.stat if file else None))

    def owe(self, run: Run, path: str, found: Version, birth: int | None) -> None:
        """Have the monitor report the version that stands there once it is ready, unless a run has it already."""
        db, row = self._db, self.row(path)
        run = msgspec.structs.replace(run, source=snapshots.name_of(db, self._id))
        twin = run_files.queued_for(db, run.source, path)
        if (twin and twin[0] != run.seq) or later_holder(db, run, path, found, birth):
            return
        if row is None or row.mark not in UNDELIVERED:
            self.set(path, row.version if row else found, Mark.OWED)

    def deliver(self, path: str, version: Version, birth: int | None) -> None:
        """A run has this version without the monitor's doing, so the monitor must not report it as well."""
        row = self.row(path)
        if row is None or (row.mark is not Mark.KNOWN and is_same(row.version, version, birth)):
            self.set(path, version, Mark.KNOWN)

    def mark_leaving(self, path: str, version: Version) -> None:
        """From now on the monitor does not take this file's going for a delete, even after a crash."""
        row = self.row(path)
        if row and row.mark in (Mark.KNOWN, Mark.BASELINE) and is_same(row.version, version, None):
            self.set(path, row.version, Mark.LEAVING)

    def end_leaving(self, path: str, *, has_left: bool) -> None:
        row = self.row(path)
        if row and row.mark is Mark.LEAVING:
            files.set_row(self._db, self._id, path, None if has_left else row.replace(mark=Mark.KNOWN))

    def end_returning(self, path: str) -> None:
        """It has not come, so whatever stands there is new."""
        row = self.row(path)
        if row and row.mark is Mark.RETURNING:
            files.set_row(self._db, self._id, path, None)
