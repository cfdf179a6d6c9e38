"""The named watches and waits of a state, as an operator's command finds them."""

import time
from typing import NamedTuple

from filecue.detect.spec import Spec
from filecue.model.text import duration
from filecue.runtime.engine import Engine
from filecue.store import watches
from filecue_backends.filesystem import Stat


class NamedWatch(NamedTuple):
    spec: Spec
    record: watches.Watch
    is_active: bool
    is_reset: bool
    retries: dict[str, tuple[Stat, float]]  # By path: the version, and when it is due.

    def retry_of(self, path: str, stat: Stat | None = None) -> str | None:
        """As the reason for a hold. A file that has another `stat` by now waits for no retry."""
        if path not in self.retries or stat not in (None, self.retries[path][0]):
            return None
        return f"waiting for its retry, which is due in {duration(max(self.retries[path][1] - time.time(), 0))}"


async def find_all(engine: Engine) -> list[NamedWatch]:
    stored = await engine.db.read(watches.by_name)
    active = await engine.threads.submit(lambda: set(filter(engine.is_turn_taken, stored)))
    retries, found = await engine.db.read(watches.retries, time.time()), []
    for name, (record, is_reset) in stored.items():
        spec = Spec(options=record.definition.options, base=record.definition.base, name=name)
        found.append(NamedWatch(spec, record, name in active, is_reset, retries.get(name, {})))
    return found
