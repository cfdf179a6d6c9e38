"""Telling an absent share from an empty folder, in the places that no monitor's snapshot covers."""

from filecue.config.config import Config
from filecue.model.text import show
from filecue.runs.rules.cursor import Postponed
from filecue.runtime.engine import Engine
from filecue.store import shares
from filecue_backends.filesystem import Mount, Unreachable
from filecue_backends.urls import is_url


async def require(engine: Engine, folder: str) -> None:
    """Postpones a write to `folder`. Under the mount point of an absent share, it would never be seen."""
    if reason := await why_unavailable(engine, folder, folder):
        raise Postponed(f"{show(folder)}: {reason}")


async def take_note(engine: Engine, config: Config) -> None:
    """Learn which shares are mounted now, so that one is missed even if it goes before its first use."""
    roots = (config.absolute(root) for inbox in config.inboxes.values() for root in inbox.roots)
    for folder in {*roots, *(folder for source in config.sources for folder in config.own_folders(source))}:
        await why_unavailable(engine, folder, folder)


async def why_unavailable(engine: Engine, configured: str, folder: str) -> str | None:
    """The reason, if `folder`, at or below a configured one, hangs or was on a share that has gone."""
    if is_url(folder):  # A server that is away cannot pass for an empty folder.
        return None
    known = await engine.db.read(shares.of, configured)
    try:
        mount, lost = await engine.files().mount_of(folder, [Mount(point, remote=True) for point in known])
    except Unreachable as error:
        return str(error)
    if mount.remote and mount.point not in known:
        await engine.db.write(shares.add, configured, mount.point)
    return lost
