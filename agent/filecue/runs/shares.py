"""Telling an absent share from an empty folder, in the places that no monitor's snapshot covers."""

import os
from collections.abc import Iterator

from filecue.model.text import show
from filecue.runs.rules.progress import Postponed
from filecue.runs.site import Site
from filecue.store import shares
from filecue.store.database import Database
from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import mounts, scan


async def require(site: Site, folder: str) -> None:
    """Postpones a write to `folder`. Under the mount point of an absent share, it would never be seen."""
    try:
        reason = await why_lost(site.db, Disk(site.engine.traffic), folder, folder)
    except Stalled as error:
        reason = str(error)
    if reason:
        raise Postponed(f"{show(folder)}: {reason}")


async def why_lost(db: Database, disk: Disk, configured: str, folder: str) -> str | None:
    """The reason, if `folder`, at or below a configured one, was on a share that has gone. Raises `Stalled`."""
    if disk.is_stuck(folder):
        raise Stalled(folder)
    known = await db.read(shares.of, configured)
    lost, mount = await disk.call(_look, folder, known)
    if mount.remote and mount.point not in known:
        await db.write(shares.add, configured, mount.point)
    return scan.lost_mount(lost) if lost else None


def _look(folder: str, known: list[str]) -> Iterator[tuple[mounts.Recorded | None, mounts.Mount] | str]:
    yield folder
    real, recorded = os.path.realpath(folder), (mounts.Recorded(point, remote=True) for point in known)
    yield next((one for one in recorded if mounts.is_lost(one, real)), None), mounts.table().holding(real)
