"""The sources that the configuration asks for: starting them, and replacing those that an edit has changed."""

import importlib
import logging
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from filecue.config.config import Config
from filecue.runs.rules.cursor import Postponed
from filecue.sources.base import Registry, SupervisedSource, Surroundings
from filecue.sources.monitor import MonitorSource
from filecue.sources.trigger_inbox import TriggerInbox
from filecue.store import renaming

if TYPE_CHECKING:
    from filecue.sources.broker import Broker

log = logging.getLogger("filecue")

# A monitor needs far more memory while it starts than afterwards, and the process would keep what all needed at once.
_WAVE = 100
_STRAGGLERS = 10  # A few big or hung monitors do not hold up the next wave.
_PATIENCE_WITH_A_WAVE = 2.0


class Supervisor:
    """It alone adds to the registry and takes from it. A source has ended before another takes its name or snapshot."""

    def __init__(self, around: Surroundings, sources: Registry, group: TaskGroup) -> None:
        self._around, self._sources, self._group = around, sources, group
        self.broker: Broker | None = None
        self._is_over = False
        self._held: dict[str, dict[str, Any]] = {}  # Each inbox's messages, which outlast a reload as their runs do.
        group.start_soon(self._stop_all_when_cancelled)

    async def broker_for(self, config: Config) -> "Broker | None":
        """The present one if it will do. Raises ConfigError before anything has been changed."""
        if config.nats is None:
            return None
        submit, table = self._around.engine.threads.submit, config.nats
        await submit(lambda: importlib.import_module("filecue.sources.nats_inbox"))
        from filecue.sources.broker import Broker, connect_options

        options = await submit(lambda: connect_options(table, config))
        if self.broker and self.broker.table == table:
            self.broker.options = options  # A secret or certificate may have been renewed.
            return self.broker
        return Broker(table, options, config.settings.history)

    async def publish(self, subject: str, message_id: str, data: bytes) -> None:
        if self.broker is None:
            raise Postponed("[nats] is not configured")
        await self.broker.publish(subject, message_id, data)

    async def update(self, broker: "Broker | None", restart: Collection[str] = ()) -> None:
        """Bring the sources in line with the configuration in force."""
        sources, changed = self._sources, self._around.changed
        await self._stop(
            [source for name, source in sources.items() if name in restart or not self._is_current(source)]
        )
        changed.fire()
        if broker is not self.broker:
            if self.broker:
                self.broker.scope.cancel()
            if broker:
                self._group.start_soon(broker.run)
            self.broker = broker
        await self._follow_renames()
        wave: list[SupervisedSource] = []
        for name in [name for name in self._around.config.current.sources if name not in sources]:
            if len(wave) == _WAVE:
                give_up = time.monotonic() + _PATIENCE_WITH_A_WAVE
                await changed.wait_for(lambda: sum(source.is_starting for source in wave) <= _STRAGGLERS, give_up)
                wave.clear()
            wave.append(self._start(name))

    async def update_one(self, name: str) -> None:
        """As `update`, at a cost that does not grow with the number of sources. It follows no rename."""
        if (source := self._sources.get(name)) and not self._is_current(source):
            await self._stop([source])
            self._around.changed.fire()
        if name in self._around.config.current.sources and name not in self._sources:
            self._start(name)

    async def stop_all(self) -> None:
        await self._stop(list(self._sources.values()))

    async def _stop_all_when_cancelled(self) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            self._is_over = True
            with anyio.CancelScope(shield=True):
                await self.stop_all()

    async def _follow_renames(self) -> None:
        around, renamed = self._around, self._sources.renamed
        for old, new in (await around.engine.db.write(renaming.follow, around.config.current)).items():
            log.info("%s has the patterns that %s had, and takes over its snapshot and its runs", new, old)
            renamed |= {name: new for name, its in (*renamed.items(), (old, old)) if its == old}
            if old in around.queue.paused:
                around.queue.paused.add(new)

    def _start(self, name: str) -> SupervisedSource:
        self._sources[name] = source = self._make(name)
        if not self._is_over:
            source.start()
        return source

    async def _stop(self, sources: list[SupervisedSource]) -> None:
        for source in sources:
            source.cancel()
        for source in sources:
            await source.ended()
            self._sources.pop(source.name, None)

    def _is_current(self, source: SupervisedSource) -> bool:
        config = self._around.config.current
        kind = self._kind(source.name) if source.name in config.sources else None
        return (
            type(source) is kind and source.identity == source.identity_in(config, source.name) and not source.failure
        )

    def _kind(self, name: str) -> type[SupervisedSource]:
        config = self._around.config.current
        if name in config.monitors:
            return MonitorSource
        if config.inboxes[name].triggers:
            return TriggerInbox
        from filecue.sources.nats_inbox import NatsInbox

        return NatsInbox

    def _make(self, name: str) -> SupervisedSource:
        kind = self._kind(name)
        if kind in (MonitorSource, TriggerInbox):
            return kind(self._around, name)
        from filecue.sources.nats_inbox import NatsInbox

        assert self.broker, "`check` has required a [nats] table"
        return NatsInbox(self._around, name, self.broker, self._held.setdefault(name, {}))
