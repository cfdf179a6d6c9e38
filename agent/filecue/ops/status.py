"""How the agent and each of its monitors are doing."""

import json
import time
from typing import Any

from filecue.config.config import Config
from filecue.detect.monitor import Report
from filecue.model.records import as_json
from filecue.model.text import instant
from filecue.ops.operations import Desk
from filecue.store import controls, history, runs
from filecue.store.database import Db


async def status(desk: Desk) -> dict[str, Any]:
    """With no agent up, the monitors' part is what the last one saw."""
    is_up = desk.agent_is_up()
    return {"running": is_up, "state": as_json(desk.state), **await desk.db.read(_status, desk, is_up)}


def _status(db: Db, desk: Desk, is_up: bool) -> dict[str, Any]:
    reports, depths, paused = controls.reports(db), history.depths(db), controls.paused(db)
    failures = history.failures(db, time.time() - 86400)

    capped = _at_max_runs(db, desk.config)

    def queue(name: str) -> dict[str, Any]:
        queued, running, oldest, waiting = depths.get(name, history.Depth())
        oldest_queued = instant(oldest) if oldest else None
        counts = {"queued": queued, "running": running, "failed_today": failures.get(name, 0)}
        return {**counts, "oldest_queued": oldest_queued, "waiting": waiting or capped.get(name)}

    monitors = []
    for name in [*desk.config.sources, *sorted(depths.keys() - desk.config.sources.keys() - {""})]:
        scan, stored = reports.get(name, (None, ""))
        report = json.loads(stored) if stored else as_json(Report("starting" if is_up else "not started"))
        if name not in desk.config.sources:
            report = as_json(Report("not configured", "its runs wait until it is configured again, or are cancelled"))
        scanned = instant(scan) if scan else None
        monitors.append({"name": name, **report, "last_good_scan": scanned, "paused": name in paused, **queue(name)})
    skipping = {chain: "all but critical" if only else "optional" for chain, only in controls.skips(db).items()}
    return {"monitors": monitors, "submitted": queue(""), "skipping": skipping}


def _at_max_runs(db: Db, config: Config) -> dict[str, str]:
    """The reason, for each source that has runs queued behind a chain's `max_runs`."""
    limits = {name: chain.max_runs for name, chain in config.chains.items() if chain.max_runs}
    return {
        source: f"for its turn in the chain {chain}, which has max_runs = {limits[chain]}"
        for source, chain in runs.lanes(db, only_unbegun=True)
        if chain in limits and len(runs.under_way(db, chain)) >= limits[chain]
    }
