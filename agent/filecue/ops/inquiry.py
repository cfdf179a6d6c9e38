"""Looking at a file as one monitor would, with no agent: its options, its user and its snapshot. It writes nothing."""

from typing import NamedTuple, Self

from filecue.config.config import Config
from filecue.detect.context import View, view
from filecue.detect.settle.gates import Gates, Past
from filecue.detect.settle.inspector import Inspector
from filecue.detect.spec import spec_for
from filecue.detect.tree import Tree
from filecue.model.records import Row
from filecue.runtime.engine import Engine
from filecue.store import files, snapshots
from filecue.store.database import Db
from filecue_backends.paths import split

_PATIENCE = 3.0


class Stored(NamedTuple):
    has_snapshot: bool = False
    row: Row | None = None
    past: Past = Past()


class Inquiry:
    def __init__(self, engine: Engine, name: str, seen_as: View, tree: Tree, inspector: Inspector) -> None:
        self._db, self.name, self.view, self.tree, self.inspector = engine.db, name, seen_as, tree, inspector

    @classmethod
    async def open(cls, engine: Engine, config: Config, name: str) -> Self:
        """Raises what would keep the monitor from running."""
        fs = engine.files()
        fs.patience = _PATIENCE
        seen_as, stored = (
            await view(engine, fs, spec_for(config, name)),
            await engine.db.read(snapshots.find, "agent", name),
        )
        tree = Tree(seen_as.selection)
        inspector = Inspector(fs, seen_as.options, seen_as.excluded, tree.target, stored.since if stored else 0)
        return cls(engine, name, seen_as, tree, inspector)

    async def stored(self, path: str) -> Stored:
        """Call before looking at the path, which then knows the mount that its folder was last on."""
        stored, folders = await self._db.read(self._read, path, self.inspector.gates)
        for folder in folders:
            self.tree.load(folder)
        return stored

    def _read(self, db: Db, path: str, gates: Gates) -> tuple[Stored, list[snapshots.FolderRow]]:
        if (snapshot := snapshots.find(db, "agent", self.name)) is None:
            return Stored(), []
        past = gates.pasts(db, snapshot.id, [path])[path]
        if snapshot.reset:
            return Stored(past=past), []
        row = files.rows(db, snapshot.id, [path]).get(path)
        return Stored(True, row, past), snapshots.folders(db, snapshot.id, only=split(path)[0])
