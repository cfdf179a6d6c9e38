"""Which state file a configuration has if it names none. All of this blocks.

The first configuration gets the default file, which waits use too. Each further one gets a file beside it. A note next
to each file says whose it is, and which patterns that configuration had, so that it is known again after a move.

An application's agent has no agent.toml, and never gets the default file. It is known by the source file that makes it,
together with its patterns, since one program can be started for different folders.
"""

import contextlib
import fcntl
import glob
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from os import fsencode
from typing import NamedTuple

from filecue.config.config import Config
from filecue.model.errors import ConfigError, StateError
from filecue.model.text import show
from filecue.store import location, opening, parts
from filecue_backends.filesystem import describe
from filecue_backends.local import writing
from filecue_backends.paths import within
from filecue_backends.system import inheritance

log = logging.getLogger("filecue")

_NEW_STATE = (
    "%s names no state, and gets a new one: %s. To go on where an earlier form of it left off, set `state` to that "
    "one's file in %s"
)
_OF_A_FILE, _OF_AN_APPLICATION = "agent-", "app-"  # How the names of further state files begin.


class _Owner(NamedTuple):
    config: str
    patterns: list[str]
    sources: list[str]
    chains: list[str]

    @classmethod
    def of(cls, config: Config) -> "_Owner":
        watched = sorted({pattern for name in config.sources for pattern in config.patterns_of(name)})
        return cls(_as_typed(config.path), watched, sorted(config.sources), sorted(config.chains))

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
            owners = _owners(folder, of_applications=not config.has_file)
            if not config.has_file:
                return _state_of_application(folder, config, me, owners)
            spare = _spare_name(folder, config, owners)
            state = next((path for path, owner in owners.items() if owner.is_at(me.config)), None)
            if state:
                me = me._replace(config=owners[state].config)
            state = state or next((path for path, owner in owners.items() if owner.has_moved_to(me)), None)
            state = state or _take_from_the_default(default, owners.get(default), config, spare, creates=creates)
            if state is None and not creates:
                return spare if os.path.exists(default) else default
            if state is None:
                log.warning(_NEW_STATE, show(config.path), show(state := spare), show(folder))
            if creates and owners.get(state) != me:  # A command that only looks claims nothing.
                _write_note(state, me)
            return state
    except OSError as error:
        raise StateError(f"cannot use the state folder {show(folder)}: {describe(error)}") from None
    except opening.ERRORS as error:
        raise opening.explain(error, default) from None


def _state_of_application(folder: str, config: Config, me: _Owner, owners: Mapping[str, _Owner]) -> str:
    if not me.patterns:
        raise ConfigError('an agent that starts with no handler needs a state, as in Agent(state="state.db")')
    alike = {path: owner for path, owner in owners.items() if set(owner.patterns) & set(me.patterns)}
    state = next((path for path, owner in alike.items() if owner.is_at(me.config)), None)
    state = state or next((path for path, owner in alike.items() if owner.has_moved_to(me)), None)
    if state is None:
        state = _spare_name(folder, config, owners)
        if alike or any(owner.is_at(me.config) for owner in owners.values()):
            log.warning(_NEW_STATE, show(config.path), show(state), show(folder))
    if owners.get(state) != me:
        _write_note(state, me)
    return state


def _as_typed(path: str) -> str:
    """The current folder as the shell has it, which may be a link such as `current` that each deployment moves on."""
    with contextlib.suppress(OSError, KeyError):
        if os.path.samefile(typed := os.environ["PWD"], real := os.getcwd()) and within(path, real):
            return os.path.abspath(os.path.join(typed, os.path.relpath(path, real)))
    return path


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # Closing alone would leave it held by a child that was forked meanwhile.
        os.close(fd)


def _spare_name(folder: str, config: Config, owners: Collection[str]) -> str:
    """Another configuration may have had this path, and have moved on with its state."""
    names = (hashlib.sha256(fsencode(f"{config.path} {number}")).hexdigest()[:12] for number in itertools.count())
    kind = _OF_A_FILE if config.has_file else _OF_AN_APPLICATION
    paths = (os.path.join(folder, f"{kind}{name}.db") for name in names)
    return next(path for path in paths if path not in owners and not os.path.exists(path))


def _write_note(state: str, owner: _Owner) -> None:
    list(writing.replace(state + location.OWNER_NOTE, json.dumps(owner._asdict()).encode()))


def _owners(folder: str, *, of_applications: bool) -> dict[str, _Owner]:
    owners = {}
    for note in sorted(glob.glob(os.path.join(glob.escape(folder), "*" + location.OWNER_NOTE))):
        if os.path.basename(note).startswith(_OF_AN_APPLICATION) != of_applications:
            continue
        try:
            with open(note, "rb") as file:
                owners[note.removesuffix(location.OWNER_NOTE)] = _Owner(**json.load(file))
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
    with inheritance.no_fork, contextlib.closing(opening.connect(default, lambda: False)) as db:
        sources, chains = parts.held_for(db, config)
        if owner is None:
            return default if sources or chains or not parts.is_used_by_an_agent(db) else None
        sources, chains = sources - set(owner.sources), chains - set(owner.chains)
        if not (sources or chains):
            return None
        # The copy is whole, and has its note, before anything is deleted from the original.
        os.close(os.open(spare, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        with contextlib.closing(opening.connect(spare, lambda: False)) as copy:
            db.backup(copy)
            parts.delete(copy, sources, chains, all_but=True)
        _write_note(spare, _Owner.of(config))
        opening.when_unlocked(lambda: parts.delete(db, sources, chains, all_but=False), lambda: False)
    return spare
