"""Reading agent.toml for an operator, whose shell need not have the variables that the service was given."""

import contextlib
import functools
import os

from filecue.config.config import Config
from filecue.config.files import read_toml
from filecue.config.load import from_tables
from filecue.model.errors import ConfigError
from filecue.store import controls, opening, ownership


def load_as_the_agent_did(path: str) -> Config:
    """Blocks. A variable that is not set has the value that the agent last had."""
    raw = read_toml(path)
    settings = raw.get("agent")
    last = functools.cache(lambda: _last_values(path, settings.get("state") if isinstance(settings, dict) else None))
    return from_tables(raw, path, value_of=lambda name: os.environ.get(name) or last().get(name))


def _last_values(path: str, named_state: object) -> dict[str, str]:
    try:
        state = ownership.state_of(from_tables({"agent": {"state": named_state}}, path), creates=False)
    except ConfigError:  # It is reported with the rest of the file's mistakes.
        return {}
    if not os.path.isfile(state):
        return {}
    try:
        with contextlib.closing(opening.connect(state, lambda: False)) as db:
            return opening.when_unlocked(lambda: controls.variables(db), lambda: False)
    except opening.ERRORS as error:
        raise opening.explain(error, state) from None
