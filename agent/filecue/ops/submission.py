"""Starting a chain by hand."""

import time
from collections.abc import Mapping

from filecue.actions import outputs
from filecue.config.config import Config
from filecue.config.schema import read_params
from filecue.model.errors import ConfigError
from filecue.model.runs import Run
from filecue.model.text import show, suggestion
from filecue.runs import queue
from filecue.store.database import Db


def require_chain(config: Config, chain: str) -> None:
    if chain not in config.chains:
        raise ConfigError(f'there is no chain "{show(chain)}"' + suggestion(chain, config.chains))


def checked(config: Config, chain: str, params: Mapping[str, object]) -> dict[str, str]:
    require_chain(config, chain)
    try:
        outputs.check_size(read := read_params(params))
    except ValueError as error:
        raise ConfigError(f"parameters: {error}") from None
    return read


def submit(db: Db, chain: str, params: dict[str, str]) -> Run:
    return queue.start_chain(db, chain, "submit", params, time.time())
