"""The configuration that an operator's command goes by: agent.toml, what the state has on record, or both.

All of this blocks.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TypeVar

import msgspec

from filecue.config import application
from filecue.config.config import Config
from filecue.config.files import read_toml
from filecue.config.load import from_tables
from filecue.config.schema import Document
from filecue.model.errors import ConfigError
from filecue.model.text import show
from filecue.store import controls, definitions, opening, ownership, watches
from filecue.store.database import Db

T = TypeVar("T")


def load_as_the_agent_did(path: str, state: str | None = None) -> Config:
    """A variable that the operator's shell does not have gets the value that the agent last had."""
    raw = read_toml(path)
    settings = raw.get("agent")
    named = settings.get("state") if isinstance(settings, dict) else None
    last = functools.cache(lambda: _read(state or _state_named(path, named), controls.variables) or {})
    try:
        return from_tables(raw, path, value_of=lambda name: os.environ.get(name) or last().get(name))
    except ConfigError as error:
        if state or not os.path.isfile(used := _state_named(path, named) or ""):
            raise
        raise ConfigError(
            *error.problems, f"meanwhile, status, history and pause work with --state {show(used)}"
        ) from None


def on_record(state: str, tell: Callable[[str], None]) -> Config:
    """That of the agent which last had the state, but for its handlers. With no such agent, it is empty."""
    agent = _read(state, definitions.agent)
    config = Config(state, "/", Document(), {}, has_file=False)
    if agent and agent.settings:
        chains = application.problem_chain(definitions.STAND_IN) if agent.settings.on_problem else {}
        remotes = {remote.url: remote for remote in agent.settings.remotes}
        document = Document(agent=agent.settings, chains=chains, calendars=agent.calendars, remotes=remotes)
        config = Config(agent.path, agent.base, document, {}, has_file=False)
    elif agent:
        try:
            config = load_as_the_agent_did(agent.path, state)
        except ConfigError as error:  # Handlers, watches and the history can do without it.
            tell(f"going on without the agent's file: {error.problems[0]}")
            config = Config(agent.path, agent.base, Document(), {}, has_file=False)
            config.unread = error.problems[0]
    config.settings = msgspec.structs.replace(config.settings, state=state)
    return config


def needs_no_file(state: str) -> bool:
    """Whether the state is in use by something that has no agent.toml."""
    agent = _read(state, definitions.agent)
    return bool((agent and agent.settings) or _read(state, watches.are_any))


def _state_named(path: str, named: object) -> str | None:
    try:
        return ownership.state_of(from_tables({"agent": {"state": named}}, path), creates=False)
    except ConfigError:  # It is reported with the rest of the file's mistakes.
        return None


def _read(state: str | None, query: Callable[[Db], T]) -> T | None:
    if not (state and os.path.isfile(state)):
        return None
    try:
        with contextlib.closing(opening.connect(state, lambda: False)) as db:
            return opening.when_unlocked(lambda: query(db), lambda: False)
    except opening.ERRORS as error:
        raise opening.explain(error, state) from None
