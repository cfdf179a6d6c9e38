"""The feeds that the configuration asks for: starting them, and replacing those that an edit has changed."""

import importlib
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from anyio.abc import TaskGroup

from filecue.config.config import Config
from filecue.runs.site import Site
from filecue.runtime.tasks import Pulse
from filecue.sources.base import Feed
from filecue.sources.monitor import MonitorFeed
from filecue.sources.trigger_inbox import TriggerInbox

if TYPE_CHECKING:
    from filecue.sources.broker import Broker

# A monitor needs far more memory while it starts than afterwards, and the process would keep what all needed at once.
_WAVE = 100
_PATIENCE_WITH_A_WAVE = 0.5


class Supervisor:
    def __init__(self, site: Site, group: TaskGroup) -> None:
        self._site, self._group = site, group
        self.feeds: dict[str, Feed] = {}
        self.changed = Pulse()
        self.broker: Broker | None = None
        self._held: dict[str, dict[str, Any]] = {}  # Each inbox's messages, which outlast a reload as their runs do.
        site.feeds = self.feeds

    async def broker_for(self, config: Config) -> "Broker | None":
        """The present one if it will do. Raises ConfigError before anything has been changed."""
        if config.nats is None:
            return None
        submit, table = self._site.engine.threads.submit, config.nats
        await submit(lambda: importlib.import_module("filecue.sources.nats_inbox"))
        from filecue.sources.broker import Broker, connect_options

        options = await submit(lambda: connect_options(table, config))
        if self.broker and self.broker.table == table:
            self.broker.options = options  # A secret or certificate may have been renewed.
            return self.broker
        return Broker(table, options, config.settings.history)

    async def update(self, broker: "Broker | None", restart: Collection[str] = ()) -> None:
        """Bring the feeds in line with the site's configuration."""
        stale = [feed for name, feed in self.feeds.items() if name in restart or not self._is_current(feed)]
        await self._stop(stale)
        self.changed.fire()
        if broker is not self.broker:
            if self.broker:
                self.broker.scope.cancel()
            if broker:
                self._group.start_soon(broker.run)
            self.broker, self._site.publish = broker, broker.publish if broker else None
        wave: list[Feed] = []
        for name in [name for name in self._site.config.sources if name not in self.feeds]:
            if len(wave) == _WAVE:
                give_up = time.monotonic() + _PATIENCE_WITH_A_WAVE
                await self.changed.wait_for(lambda: all(feed.is_ready or feed.failure for feed in wave), give_up)
                wave.clear()
            self.feeds[name] = feed = self._make(name)
            self._group.start_soon(feed.run)
            wave.append(feed)

    async def stop_all(self) -> None:
        await self._stop(list(self.feeds.values()))

    async def _stop(self, feeds: list[Feed]) -> None:
        for feed in feeds:
            feed.cancel()
        for feed in feeds:
            await feed.ended()
            del self.feeds[feed.name]

    def _is_current(self, feed: Feed) -> bool:
        kind = self._kind(feed.name) if feed.name in self._site.config.sources else None
        return type(feed) is kind and feed.identity == feed.identity_in(self._site, feed.name) and not feed.failure

    def _kind(self, name: str) -> type[Feed]:
        if name in self._site.config.monitors:
            return MonitorFeed
        if self._site.config.inboxes[name].triggers:
            return TriggerInbox
        from filecue.sources.nats_inbox import NatsInbox

        return NatsInbox

    def _make(self, name: str) -> Feed:
        kind = self._kind(name)
        extra = () if kind in (MonitorFeed, TriggerInbox) else (self.broker, self._held.setdefault(name, {}))
        return kind(self._site, name, self.changed, *extra)
