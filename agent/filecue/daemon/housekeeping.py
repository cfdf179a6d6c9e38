"""Keeping the state bounded."""

import logging
import time
from collections.abc import Iterable

from filecue.config.config import Config
from filecue.model.settings import Settings
from filecue.model.text import count
from filecue.runtime.engine import Engine
from filecue.sources.base import SupervisedSource
from filecue.store import audit, deadlines, files, history, outbox, snapshots, transfers

log = logging.getLogger("filecue")

# Small transactions, so that runs and other users of the state are not kept waiting.
_RUNS_AT_ONCE = 500
_PAGES_AT_ONCE = 2000
_MESSAGES_WAIT_AT_LEAST = 7 * 86400


def interval(settings: Settings) -> float:
    return max(1.0, min(settings.history / 4, settings.retention / 4, 3600.0))


async def clean(engine: Engine, config: Config, sources: Iterable[SupervisedSource]) -> None:
    db, settings, now = engine.db, config.settings, time.time()
    await db.write(snapshots.touch, [source.snapshot for source in sources if source.snapshot])
    await engine.drop_unused_snapshots(keep=lambda owner, name: owner == "agent" and name in config.sources)
    await db.write(files.drop_releases_of_gone_files, now - settings.retention)
    await db.write(transfers.prune_left_behind, now - settings.retention)
    await db.write(deadlines.prune, now - settings.history, now - settings.retention)
    await db.write(audit.prune, now - settings.retention)
    if unsent := await db.write(outbox.prune, now - max(settings.history, _MESSAGES_WAIT_AT_LEAST)):
        log.error("gave up %s that could not be sent", count(unsent, "message"))
    while await db.write(history.prune, now - settings.history, _RUNS_AT_ONCE):
        pass
    while await db.write(history.give_space_back, _PAGES_AT_ONCE):
        pass
