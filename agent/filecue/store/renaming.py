"""Letting a monitor that has been renamed keep what the state has under its old name."""

from os import fsencode

from filecue.config.config import Config
from filecue.model.selection import Criteria
from filecue.store import snapshots
from filecue.store.database import Db

# Each table that goes by the name of a monitor or inbox, and its column for that.
BY_SOURCE = {
    "runs": "source",
    "run_files": "source",
    "paused": "source",
    "problems": "source",
    "reports": "source",
    "arrivals": "monitor",
    "deadlines": "monitor",
}


def stored_patterns(db: Db) -> dict[str, list[str]]:
    """What each monitor and trigger inbox with a snapshot last watched, as `Config.patterns_of` spells it."""
    stored = snapshots.of_agent(db)
    return {name: sorted(map(str, Criteria.loads(criteria).patterns)) for name, criteria in stored.items()}


def follow(db: Db, config: Config) -> dict[str, str]:
    """Give each new name the snapshot of a name that has gone and had the same patterns. Returns new names by old."""
    known = snapshots.of_agent(db)
    if not known.keys() - config.sources.keys():
        return {}
    orphans = {name: patterns for name, patterns in stored_patterns(db).items() if name not in config.sources}
    renamed = {}
    for new in (name for name in config.sources if name not in known):
        patterns = config.patterns_of(new)
        if old := next((name for name, its in orphans.items() if its == patterns), None):
            del orphans[old]
            renamed[old] = new
            query = "UPDATE snapshots SET name = ? WHERE owner = 'agent' AND name = ?"
            db.execute(query, (fsencode(new), fsencode(old)))
            for table, column in BY_SOURCE.items():
                # What is left under the old name is what an operator has already done under the new one.
                db.execute(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", (new, old))
    return renamed
