"""What the consumer of a wait or a watch has been given."""

from os import fsdecode

from filecue.model.records import Mark
from filecue.store.database import Db
from filecue_backends.paths import join


def delivered(db: Db, snapshot: int, among: int) -> list[str]:
    """Those of the snapshot's first so many files that are neither baseline nor too small."""
    found = db.execute(
        """SELECT path, name FROM (
               SELECT path, name, mark FROM folders JOIN files ON files.folder = folders.id WHERE snapshot = ? LIMIT ?
           ) WHERE mark = ?""",
        (snapshot, among, int(Mark.KNOWN)),
    )
    return [join(fsdecode(folder), fsdecode(name)) for folder, name in found]
