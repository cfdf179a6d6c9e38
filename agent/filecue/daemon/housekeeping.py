"""Keeping the state bounded."""

import time
from collections.abc import Iterable

from filecue.config.config import Config
from filecue.model.options import Settings
from filecue.runtime.engine import Engine
from filecue.sources.base import SupervisedSource
from filecue.store import audit, deadlines, files, history, outbox, snapshots, transfers
from filecue.store.database import Db

# Small transactions, so that runs and other users of the state are not kept waiting.
_RUNS_AT_ONCE = 500
_PAGES_AT_ONCE = 2000


def interval(settings: Settings) -> float:
    return max(1.0, min(settings.history / 4, settings.retention / 4, 3600.0))


async def clean(engine: Engine, config: Config, sources: Iterable[SupervisedSource]) -> None:
    db, settings, now = engine.db, config.settings, time.time()
    await db.write(snapshots.touch, [source.snapshot for source in sources if source.snapshot])
    await engine.drop_unused_snapshots(keep=lambda owner, name: owner == "agent" and name in config.sources)
    await db.write(files.drop_releases_of_gone_files, now - settings.retention)
    await db.write(transfers.prune_left_behind, now - settings.retention)
    await db.write(_prune_records, now - settings.history, now - settings.retention)
    while await db.write(history.prune, now - settings.history, _RUNS_AT_ONCE):
        pass
    while await db.write(history.give_space_back, _PAGES_AT_ONCE):
        pass


def _prune_records(db: Db, history_begins: float, retention_begins: float) -> None:
    deadlines.prune(db, history_begins, retention_begins)
    audit.prune(db, retention_begins)
    outbox.prune(db, history_begins)
