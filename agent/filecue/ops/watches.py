"""The named watches and waits of a state, as an operator's command finds them."""

from typing import NamedTuple

from filecue.detect.spec import Spec
from filecue.runtime.engine import Engine
from filecue.store import location, watches
from filecue_backends.system.locks import Lock


class NamedWatch(NamedTuple):
    spec: Spec
    record: watches.Watch
    is_active: bool
    is_reset: bool


async def find_all(engine: Engine) -> list[NamedWatch]:
    stored = await engine.db.read(watches.by_name)
    active = await engine.threads.submit(lambda: {name for name in stored if is_active(engine, name)})
    found = []
    for name, (record, is_reset) in stored.items():
        spec = Spec(options=record.definition.options, base=record.definition.base, name=name)
        found.append(NamedWatch(spec, record, name in active, is_reset))
    return found


def is_active(engine: Engine, name: str) -> bool:
    """Blocks."""
    return Lock(location.turn_lock(engine.db.path, name)).is_held()
