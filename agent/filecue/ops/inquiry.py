"""Looking at a file as one monitor or watch would: with its options, user and snapshot. It writes nothing."""

from typing import NamedTuple, Self

from filecue.detect.context import View, view
from filecue.detect.settle.gates import Gates, Past
from filecue.detect.settle.inspector import Inspector
from filecue.detect.spec import Spec
from filecue.detect.tree import Tree
from filecue.model.records import Row
from filecue.model.selection import Criteria
from filecue.model.text import composed
from filecue.runtime.engine import Engine
from filecue.store import files, snapshots
from filecue.store.database import Db
from filecue_backends.paths import split, within

_PATIENCE = 3.0


def folders_of(criteria: Criteria) -> list[str]:
    """Those at which its patterns start."""
    return [one.fixed if one.segments else split(one.fixed)[0] for one in criteria.patterns]


def is_below(path: str, folders: list[str]) -> bool:
    return any(within(composed(path), composed(folder)) for folder in folders)


class Stored(NamedTuple):
    has_snapshot: bool = False
    row: Row | None = None
    past: Past = Past()


class Inquiry:
    def __init__(self, engine: Engine, spec: Spec, seen_as: View, tree: Tree, inspector: Inspector) -> None:
        self._db, self._owner, self.name = engine.db, spec.owner, spec.snapshot_name()
        self.view, self.tree, self.inspector = seen_as, tree, inspector

    @classmethod
    async def open(cls, engine: Engine, spec: Spec) -> Self:
        """Raises what would keep the monitor from running."""
        fs = engine.files()
        fs.patience = _PATIENCE
        seen_as = await view(engine, fs, spec)
        stored = await engine.db.read(snapshots.find, spec.owner, spec.snapshot_name())
        tree = Tree(seen_as.selection)
        inspector = Inspector(fs, seen_as.options, seen_as.excluded, tree.target, stored.since if stored else 0)
        return cls(engine, spec, seen_as, tree, inspector)

    async def stored(self, path: str) -> Stored:
        """Call before looking at the path, which then knows the mount that its folder was last on."""
        stored, folders = await self._db.read(self._read, path, self.inspector.gates)
        for folder in folders:
            self.tree.load(folder)
        return stored

    def _read(self, db: Db, path: str, gates: Gates) -> tuple[Stored, list[snapshots.FolderRow]]:
        if (snapshot := snapshots.find(db, self._owner, self.name)) is None:
            return Stored(), []
        past = gates.pasts(db, snapshot.id, [path])[path]
        if snapshot.reset:
            return Stored(past=past), []
        row = files.rows(db, snapshot.id, [path]).get(path)
        return Stored(True, row, past), snapshots.folders(db, snapshot.id, only=split(path)[0])
