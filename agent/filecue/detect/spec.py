"""A monitor as its consumer describes it, before anything has been looked at."""

import hashlib
import json
from typing import TYPE_CHECKING

import msgspec

from filecue.model.options import MonitorOptions
from filecue.model.selection import Criteria
from filecue.store import snapshots

if TYPE_CHECKING:  # `wait` reads no configuration, and should not pay for importing one.
    from filecue.config.config import Config


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    options: MonitorOptions
    base: str  # Where relative paths start.
    owner: snapshots.Owner = "wait"
    name: str | None = None
    own_folders: tuple[str, ...] = ()
    own_alike: tuple[tuple[str, str], ...] = ()  # As `Excluded.alike`.
    own_files: tuple[str, ...] = ()
    password: str | None = None

    def __repr__(self) -> str:
        return f"<Spec {self.name or self.options.path}>"

    def criteria(self) -> Criteria:
        return Criteria.of(self.options, self.base)

    def snapshot_name(self) -> str:
        if self.name is not None:
            return self.name
        options, criteria = self.options, self.criteria()
        # The spelling of `ignore` stands for it, so that the name does not depend on the current folder.
        filters = (sorted(options.ignore), options.default_ignores, options.ignore_case, options.regex)
        units = [(criteria.members, criteria.manifest, options.unit)] if options.set or criteria.takes_folders else []
        identity = json.dumps((criteria.patterns, sorted(set(options.events)), options.min_size, filters, *units))
        return f"{criteria.patterns[0]}#{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def name_with_gates(self) -> str:
        """For an unnamed watch that has had to part from one which differs only in its gates."""
        options = self.options
        gates = json.dumps((options.marker, options.checksum, sorted(set(options.requires)), *sorted(options.unless)))
        return f"{self.snapshot_name()}+{hashlib.sha256(gates.encode()).hexdigest()[:8]}"


def spec_for(config: "Config", name: str) -> Spec:
    """A monitor of the agent."""
    table = config.monitors[name]
    options = msgspec.structs.replace(
        table.options,
        is_archived=bool(table.archive),
        is_ordered=table.is_ordered,
        needs_hashes=table.duplicates == "content",
        existing=True if table.sequence and table.options.existing is None else table.options.existing,
    )
    own, alike, base = config.own_folders(name), config.own_alike(name), config.base_of(table)
    return Spec(options=options, base=base, owner="agent", name=name, own_folders=own, own_alike=alike)
