"""The configuration and the state, opened for one command."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from filecue.config.config import Config
from filecue.model.errors import ConfigError
from filecue.model.runs import Run
from filecue.model.text import show, suggestion
from filecue.runtime.engine import Engine
from filecue.store import history, location
from filecue.store.database import Database
from filecue_backends.system import bell
from filecue_backends.system.locks import Lock


class Desk(NamedTuple):
    config: Config
    engine: Engine
    db: Database
    state: str

    def agent_is_up(self) -> bool:
        return Lock(location.agent_lock(self.db.path)).is_held()

    async def run(self, given: str) -> Run:
        """The run with this id, or with the only id that begins so."""
        found = await self.db.read(history.starting_with, show(given).lower()) if given else []
        if len(found) != 1:
            raise ConfigError(
                f"more than one run begins with {show(given)}" if found else f"there is no run {show(given)}"
            )
        return found[0]

    def require_source(self, name: str) -> None:
        if name not in self.config.sources:
            raise ConfigError(f'there is no monitor or inbox "{show(name)}"' + suggestion(name, self.config.sources))


@contextlib.asynccontextmanager
async def open_desk(config: Config, *, changes: bool) -> AsyncIterator[Desk]:
    state = location.find(config.settings.state)
    with contextlib.ExitStack() as stack:
        used = state
        if not changes and _is_absent(state):
            # Were root's `status` to make the state file, the service's own user could not open it.
            used = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "empty.db")
        async with Engine.open(msgspec.structs.replace(config.settings, state=used)) as engine:
            engine.db.on_commit = lambda: bell.ring(location.bell(engine.db.path))
            yield Desk(config, engine, engine.db, state)


def _is_absent(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
