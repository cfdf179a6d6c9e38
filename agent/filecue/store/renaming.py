"""Letting a monitor that has been renamed keep what the state has under its old name."""

from os import fsencode

from filecue.config.config import Config
from filecue.model import patterns
from filecue.model.selection import Criteria
from filecue.store import definitions, snapshots
from filecue.store.database import Db

# Each table that goes by the name of a monitor or inbox, and its column for that.
BY_SOURCE = {
    "runs": "source",
    "run_files": "source",
    "line": "source",
    "paused": "source",
    "problems": "source",
    "reports": "source",
    "arrivals": "monitor",
    "deadlines": "monitor",
    "verdicts": "monitor",
}


def stored_patterns(db: Db) -> dict[str, list[str]]:
    """What each monitor and trigger inbox with a snapshot last watched, as `Config.patterns_of` spells it."""
    stored = snapshots.of_agent(db)
    return {name: sorted(map(str, Criteria.loads(criteria).patterns)) for name, criteria in stored.items()}


def share_a_folder(some: list[str], others: list[str]) -> bool:
    """Whether two lists of patterns have a fixed folder in common, as a monitor's do before and after most edits."""
    fixed = {patterns.parse(text, "/").fixed for text in some}
    return any(patterns.parse(text, "/").fixed in fixed for text in others)


def follow(db: Db, config: Config) -> dict[str, str]:
    """Give each new name the snapshot of the one that had its patterns. Returns new names by old.

    The old name may have gone, or may be in use for other folders. Handlers that come by `Agent.add` take no part,
    since one that is missing now may be added in a moment.
    """
    known, added = snapshots.of_agent(db), definitions.added_handlers(db)
    newcomers = [name for name in config.sources if name not in known and name not in added]
    if not (newcomers and known):
        return {}
    orphans = {
        name: watched
        for name, watched in stored_patterns(db).items()
        if name not in added and (name not in config.sources or not share_a_folder(watched, config.patterns_of(name)))
    }
    by_patterns: dict[tuple[str, ...], list[str]] = {}
    for old, watched in orphans.items():
        by_patterns.setdefault(tuple(watched), []).append(old)
    pairs = [(old, new) for new in newcomers if orphans for old in by_patterns.get(tuple(config.patterns_of(new)), ())]
    # Monitors that watch the same patterns differ by their filters.
    pairs.sort(key=lambda pair: not _has_filters_of(config, pair[1], Criteria.loads(known[pair[0]])))
    renamed: dict[str, str] = {}
    taken: set[str] = set()
    for old, new in pairs:
        if old not in renamed and new not in taken:
            renamed[old] = new
            taken.add(new)
            query = "UPDATE snapshots SET name = ? WHERE owner = 'agent' AND name = ?"
            db.execute(query, (fsencode(new), fsencode(old)))
            for table, column in BY_SOURCE.items():
                # What is left under the old name is what an operator has already done under the new one.
                db.execute(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", (new, old))
    return renamed


def _has_filters_of(config: Config, name: str, stored: Criteria) -> bool:
    monitor = config.monitors.get(name)
    return monitor is None or Criteria.of(monitor.options, config.base_of(monitor)) == stored._replace(fenced=())
