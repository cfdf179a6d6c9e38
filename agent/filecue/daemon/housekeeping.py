"""Keeping the state bounded."""

import time
from collections.abc import Mapping

from filecue.model.options import Settings
from filecue.runs.site import Site
from filecue.sources.base import Feed
from filecue.store import files, history, snapshots

# Small transactions, so that runs and other users of the state are not kept waiting.
_RUNS_AT_ONCE = 500
_PAGES_AT_ONCE = 2000


def interval(settings: Settings) -> float:
    return max(1.0, min(settings.history / 4, settings.retention / 4, 3600.0))


async def clean(site: Site, feeds: Mapping[str, Feed]) -> None:
    db, settings, now = site.db, site.config.settings, time.time()
    in_use = [feed.monitor.context.snapshot for feed in feeds.values() if feed.monitor and feed.monitor.is_open]
    await db.write(snapshots.touch, in_use)
    await site.engine.drop_unused_snapshots(keep=lambda owner, name: owner == "agent" and name in site.config.sources)
    await db.write(files.drop_markers_of_gone_files, now - settings.retention)
    while await db.write(history.prune, now - settings.history, _RUNS_AT_ONCE):
        pass
    while await db.write(history.give_space_back, _PAGES_AT_ONCE):
        pass
