"""Reading agent.toml for an operator, whose shell need not have the variables that the service was given."""

import contextlib
import os

from filecue.config.config import Config
from filecue.config.files import read_toml
from filecue.config.load import from_tables
from filecue.store import controls, opening, ownership


def load_as_the_agent_did(path: str) -> Config:
    """Blocks. A variable that is not set has the value that the agent last had."""
    raw, lacking = read_toml(path), set[str]()

    def stand_in(name: str) -> str:
        if not os.environ.get(name):
            lacking.add(name)
        return os.environ.get(name) or f"/${{{name}}}"

    config = from_tables(raw, path, value_of=stand_in)
    if not lacking:
        return config
    state = config.settings.state or ""
    last = {} if any(f"${{{name}}}" in state for name in lacking) else _last_values(config)
    return from_tables(raw, path, value_of=lambda name: os.environ.get(name) or last.get(name))


def _last_values(config: Config) -> dict[str, str]:
    state = ownership.state_of(config, creates=False)
    if not os.path.isfile(state):
        return {}
    try:
        with contextlib.closing(opening.connect(state, lambda: False)) as db:
            return opening.when_unlocked(lambda: controls.variables(db), lambda: False)
    except opening.ERRORS as error:
        raise opening.explain(error, state) from None
