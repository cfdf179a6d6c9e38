"""Keeping a named watch or wait on record, since it has no agent.toml and no agent to report on it."""

import time
from typing import NoReturn

import anyio

from filecue.detect.monitor import Monitor
from filecue.detect.spec import Spec
from filecue.model.options import MonitorOptions
from filecue.store import watches

_HELD_ON_RECORD = 100
_AT_MOST_EVERY = 1.0
_AT_LEAST_EVERY = 30.0  # A scan that finds nothing wakes nobody, but its time is of interest.


async def keep_record(monitor: Monitor, spec: Spec) -> NoReturn:
    """Run it beside the monitor until that ends. Nothing waits for its writes, and one that fails is let go."""
    context, saved = monitor.context, None
    # Not the options that only a wait has: `exec` may have a secret in it.
    options = MonitorOptions(**{key: getattr(context.options, key) for key in MonitorOptions.__struct_fields__})
    definition = watches.Definition(options, spec.base, context.denied, context.engine.settings.remotes)

    def save() -> None:
        nonlocal saved
        if (watch := watches.Watch(definition, monitor.last_good_scan, monitor.report(_HELD_ON_RECORD))) != saved:
            saved = watch
            written = context.db.write_unsynced(lambda db: watches.save(db, context.snapshot, watch))
            written.add_done_callback(lambda done: done.exception())

    try:
        while True:
            seen, was_armed = monitor.progress.fired, monitor.is_armed
            save()
            if was_armed:
                await anyio.sleep(_AT_MOST_EVERY)
                await monitor.progress.wait_since(seen, time.monotonic() + _AT_LEAST_EVERY)
            else:
                await monitor.progress.wait_for(lambda: monitor.is_armed, time.monotonic() + _AT_MOST_EVERY)
    finally:
        save()
