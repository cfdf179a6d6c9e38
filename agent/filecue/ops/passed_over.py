"""Counting the files that a monitor knows, and that get no run without being held."""

from typing import NamedTuple

from filecue.config.config import Config
from filecue.model import patterns
from filecue.store import files, snapshots
from filecue.store.database import Db
from filecue_backends.listing import Names


class PassedOver(NamedTuple):
    too_small: int = 0
    no_route: int = 0


def count(db: Db, owner: snapshots.Owner, name: str, config: Config | None = None) -> PassedOver:
    """Without a `config` that has it, no routes are known."""
    table = config.monitors.get(name) if config else None
    if config and not (table and (table.routes or table.options.min_size)):
        return PassedOver()
    if (snapshot := snapshots.find(db, owner, name)) is None:
        return PassedOver()
    no_route = 0
    if table and table.routes and not table.options.set and all(route.match != "*" for route in table.routes):
        any_route = "|".join(patterns.segment_regex(route.match, dot_names=True) for route in table.routes)
        unrouted = Names("(?i)" * table.options.ignore_case + f"(?!{any_route})")
        known = files.names(db, snapshot.id, at_least=snapshot.min_size)
        no_route = sum(len([*unrouted.filter(names)]) for names in known)
    return PassedOver(files.count_small(db, snapshot.id, snapshot.min_size), no_route)
