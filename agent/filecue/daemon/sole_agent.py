"""Becoming the one agent on a state, at once or after standing by."""

import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from filecue.config.config import Config
from filecue.model import text
from filecue.model.errors import FilecueError
from filecue.runtime.engine import Engine
from filecue.store import definitions, location
from filecue_backends.system.locks import Lock

log = logging.getLogger("filecue")


class Takeover(NamedTuple):
    """What an agent starts with after it has stood by."""

    config: Config
    wanted_since: dict[str, int]  # For each monitor, in ns. If it is new, a file that has landed since is no baseline.


# It is told the state and the configuration as the agent begins to stand by. What it returns is called when that ends.
OnStandby = Callable[[str, Config], Callable[[], Takeover]]


@contextlib.asynccontextmanager
async def sole_agent(
    engine: Engine, config: Config, on_standby: OnStandby | None
) -> AsyncIterator[tuple[Lock, Takeover | None]]:
    take_over = None
    # Not at the first try: `status` holds the lock for an instant, to see whether an agent does.
    for until in (time.monotonic() + 0.5, math.inf):
        async with engine.holding(location.agent_lock(engine.db.path), until) as lock:
            if lock:
                yield lock, take_over() if take_over else None
                return
        if on_standby is None:
            raise FilecueError(f"another agent is running on the state file {text.show(engine.db.path)}")
        state = text.show(engine.db.path)
        if await engine.db.read(definitions.is_anothers, config):
            log.warning("standing by for an agent with other monitors, which has %s; give each its own state", state)
        else:
            log.info("standing by: another agent has %s", state)
        take_over = on_standby(engine.db.path, config)
