"""Telling apart what several configurations have left in one state file, as they could in format 2."""

import json

from filecue.config.config import Config
from filecue.store import renaming, snapshots
from filecue.store.database import Db


def is_used_by_an_agent(db: Db) -> bool:
    tables = ("snapshots WHERE owner = 'agent'", "runs", "paused", "skips")
    return any(db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in tables)


def held_for(db: Db, config: Config) -> tuple[set[str], set[str]]:
    """The configuration's monitors, inboxes and chains of which the state has anything."""
    stored = renaming.stored_patterns(db)
    same_names = stored.keys() & config.sources.keys()
    sources = {name for name in same_names if renaming.share_a_folder(stored[name], config.patterns_of(name))}
    if same_names and not sources:  # Another configuration with the same names, as production and test often are.
        return set(), set()
    named = {name for (name,) in db.execute("SELECT DISTINCT source FROM runs UNION SELECT source FROM paused")}
    chains = {name for (name,) in db.execute("SELECT chain FROM runs WHERE source = '' UNION SELECT chain FROM skips")}
    sources |= (named - stored.keys()) & config.sources.keys()
    # A chain of the same name, such as an alarm's, says little if the state's monitors are all another's.
    is_anothers = bool(stored and config.sources) and not sources
    return sources, set() if is_anothers else chains & config.chains.keys()


def delete(db: Db, sources: set[str], chains: set[str], *, all_but: bool) -> None:
    """The snapshots of waits stay in both files, until they have gone unused for long enough."""
    test = f"{'NOT ' * all_but}IN (SELECT value FROM json_each(?))"
    with db:
        db.execute("BEGIN IMMEDIATE")
        for name in snapshots.of_agent(db):
            if (name in sources) != all_but and (stored := snapshots.find(db, "agent", name)):
                snapshots.drop(db, stored.id)
        for table, column in renaming.BY_SOURCE.items():
            db.execute(f"DELETE FROM {table} WHERE {column} != '' AND {column} {test}", (json.dumps(list(sources)),))
        for rows in ("runs WHERE source = '' AND", "skips WHERE"):
            db.execute(f"DELETE FROM {rows} chain {test}", (json.dumps(list(chains)),))
