"""Which state file a configuration has if it names none. All of this blocks.

The first configuration gets the default file, which waits use too. Each further one gets a file beside it. A note next
to each file says whose it is, and which patterns that configuration had, so that it is known again after a move.
"""

import contextlib
import fcntl
import glob
import hashlib
import itertools
import json
import os
import sqlite3
from collections.abc import Collection, Iterator
from os import fsencode
from typing import NamedTuple

from filecue.config.config import Config
from filecue.model import patterns
from filecue.model.errors import StateError
from filecue.model.text import show
from filecue.store import location, opening, renaming, snapshots
from filecue.store.database import Db
from filecue_backends.filesystem import describe
from filecue_backends.local import writing

_NOTE = ".owner"


class _Owner(NamedTuple):
    config: str
    patterns: list[str]
    sources: list[str]
    chains: list[str]

    @classmethod
    def of(cls, config: Config) -> "_Owner":
        watched = sorted({pattern for name in config.sources for pattern in config.patterns_of(name)})
        return cls(config.path, watched, sorted(config.sources), sorted(config.chains))

    def is_at(self, path: str) -> bool:
        """Links are followed anew each time, since a deployment may point the same path at another folder."""
        pairs = ((self.config, path), (os.path.dirname(self.config), os.path.dirname(path)))
        return all(os.path.realpath(ours) == os.path.realpath(theirs) for ours, theirs in pairs)

    def has_moved_to(self, other: "_Owner") -> bool:
        is_alike = self.patterns == other.patterns and (bool(self.patterns) or self.chains == other.chains)
        return is_alike and not os.path.exists(self.config)


def state_of(config: Config, *, creates: bool) -> str:
    """Unless it `creates` one, a configuration that has no state yet gets the path of a file that does not exist."""
    default = location.find(config.settings.state)
    if location.is_named(config.settings.state):
        return default
    folder, me = os.path.dirname(default), _Owner.of(config)
    if not creates and not os.path.isdir(folder):
        return default
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        with _locked(folder):
            owners = _owners(folder)
            spare = _spare_name(folder, config, owners)
            state = next((path for path, owner in owners.items() if owner.is_at(me.config)), None)
            if state:
                me = me._replace(config=owners[state].config)
            state = state or next((path for path, owner in owners.items() if owner.has_moved_to(me)), None)
            state = state or _take_from_the_default(default, owners.get(default), config, spare, creates=creates)
            if state is None and not creates:
                return spare if os.path.exists(default) else default
            if owners.get(state := state or spare) != me:
                _write_note(state, me)
            return state
    except OSError as error:
        raise StateError(f"cannot use the state folder {show(folder)}: {describe(error)}") from None
    except sqlite3.Error as error:
        raise opening.explain(error, default) from None


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def _spare_name(folder: str, config: Config, owners: Collection[str]) -> str:
    """Another configuration may have had this path, and have moved on with its state."""
    names = (hashlib.sha256(fsencode(f"{config.path} {number}")).hexdigest()[:12] for number in itertools.count())
    paths = (os.path.join(folder, f"agent-{name}.db") for name in names)
    return next(path for path in paths if path not in owners and not os.path.exists(path))


def _write_note(state: str, owner: _Owner) -> None:
    list(writing.replace(state + _NOTE, json.dumps(owner._asdict()).encode()))


def _owners(folder: str) -> dict[str, _Owner]:
    owners = {}
    for note in sorted(glob.glob(os.path.join(glob.escape(folder), "*" + _NOTE))):
        try:
            with open(note, "rb") as file:
                owners[note.removesuffix(_NOTE)] = _Owner(**json.load(file))
        except (ValueError, TypeError):
            raise StateError(f"{show(note)} is damaged; restore it, or name the state in the configuration") from None
    return owners


def _take_from_the_default(
    default: str, owner: _Owner | None, config: Config, spare: str, *, creates: bool
) -> str | None:
    """The default file, if it is free or has this configuration's things in it from before there were notes.

    If another configuration has claimed it first, this one's part is moved into the `spare` file.
    """
    if not os.path.exists(default):
        return default if creates and owner is None else None
    with contextlib.closing(opening.connect(default, lambda: False)) as db:
        sources, chains = _held_for(db, config)
        if owner is None:
            return default if sources or chains or not _is_used_by_an_agent(db) else None
        sources, chains = sources - set(owner.sources), chains - set(owner.chains)
        if not (sources or chains):
            return None
        # The copy is whole, and has its note, before anything is deleted from the original.
        os.close(os.open(spare, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        with contextlib.closing(opening.connect(spare, lambda: False)) as copy:
            db.backup(copy)
            _delete(copy, sources, chains, all_but=True)
        _write_note(spare, _Owner.of(config))
        opening.when_unlocked(lambda: _delete(db, sources, chains, all_but=False), lambda: False)
    return spare


def _is_used_by_an_agent(db: Db) -> bool:
    tables = ("snapshots WHERE owner = 'agent'", "runs", "paused", "skips")
    return any(db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in tables)


def _held_for(db: Db, config: Config) -> tuple[set[str], set[str]]:
    """The configuration's monitors, inboxes and chains of which the state has anything."""
    stored = renaming.stored_patterns(db)
    same_names = stored.keys() & config.sources.keys()
    sources = {name for name in same_names if _fixed_folders(stored[name]) & _fixed_folders(config.patterns_of(name))}
    if same_names and not sources:  # Another configuration with the same names, as production and test often are.
        return set(), set()
    named = {name for (name,) in db.execute("SELECT DISTINCT source FROM runs UNION SELECT source FROM paused")}
    chains = {name for (name,) in db.execute("SELECT chain FROM runs WHERE source = '' UNION SELECT chain FROM skips")}
    sources |= (named - stored.keys()) & config.sources.keys()
    # A chain of the same name, such as an alarm's, says little if the state's monitors are all another's.
    is_anothers = bool(stored and config.sources) and not sources
    return sources, set() if is_anothers else chains & config.chains.keys()


def _fixed_folders(watched: list[str]) -> set[str]:
    return {patterns.parse(text, "/").fixed for text in watched}


def _delete(db: Db, sources: set[str], chains: set[str], *, all_but: bool) -> None:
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
