"""Pausing and skipping. Each function is one transaction, which puts its command on the audit trail too."""

from collections.abc import Sequence
from datetime import datetime

from filecue.store import controls
from filecue.store.audit import Actor
from filecue.store.database import Db

_ALL = "(all)"


def pause(db: Db, actor: Actor, names: Sequence[str], until: float | None, *, is_all: bool) -> None:
    # One that has been paused for a reason of its own must not be let go when a pause of them all ends.
    longer = {name for name, end in controls.paused(db).items() if is_all and until and (end is None or end > until)}
    controls.pause(db, (name for name in names if name not in longer), until)
    actor.did(db, "pause", _ALL if is_all else ", ".join(names), _until(until))


def resume(db: Db, actor: Actor, name: str | None) -> list[str]:
    """With no name, it resumes all that are paused."""
    controls.resume(db, names := [name] if name else [*controls.paused(db)])
    actor.did(db, "resume", name or _ALL)
    return names


def skip(db: Db, actor: Actor, chains: Sequence[str], only_critical: bool, until: float | None) -> None:
    controls.skip(db, chains, only_critical, until)
    if chains:
        detail = ", ".join(filter(None, ("only critical steps run" * only_critical, _until(until))))
        actor.did(db, "skip", ", ".join(chains), detail or None)


def unskip(db: Db, actor: Actor, chains: Sequence[str]) -> None:
    controls.unskip(db, chains)
    if chains:
        actor.did(db, "unskip", ", ".join(chains))


def _until(until: float | None) -> str | None:
    return f"until {datetime.fromtimestamp(until).astimezone().isoformat(timespec='seconds')}" if until else None
