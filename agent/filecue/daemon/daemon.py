"""The life of an agent: take the lock, recover, start everything, reload, and stop."""

import contextlib
import importlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable

import anyio

from filecue.config.config import Config
from filecue.config.load import load
from filecue.daemon import extras, housekeeping
from filecue.daemon.reporter import Reporter
from filecue.daemon.supervisor import Supervisor
from filecue.model import text
from filecue.model.errors import ConfigError, FilecueError, StateError
from filecue.runs.dispatcher import Dispatcher
from filecue.runs.recovery import recover
from filecue.runs.site import Site
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Pulse, task_group
from filecue.sources.expectations import Expectations
from filecue.store import controls, location, runs, snapshots
from filecue.store.database import Db
from filecue_backends.system import bell

log = logging.getLogger("filecue")

_LISTEN_UNASKED_EVERY = 3.0  # A command can be killed between its commit and ringing the bell.
_REPORT_EVERY = 0.5
_FEEDS_FOR_THAT = 200  # With more, reports come less often, and cost an idle agent no more.
_POSTPONEMENTS_ONCE_WAITS_OUT = 3


def load_for_running(path: str) -> Config:
    config = load(path)
    if missing := list(extras.missing(config)):
        raise ConfigError(*missing)
    return config


class Daemon:
    """Enter `running()`, wait for `ready()`, and call `drain()` to stop gracefully."""

    def __init__(self, site: Site, supervisor: Supervisor, *, once: bool) -> None:
        self.site, self.supervisor = site, supervisor
        self.dispatcher = Dispatcher(site, closes_batches=once)
        self.reporter = Reporter(site, supervisor.feeds)
        self._expectations = Expectations(site)
        self._changing = anyio.Lock()
        self._reconfigured = Pulse()
        self._grace = anyio.CancelScope()
        site.on_queued, site.on_opened = self.dispatcher.queued, self.dispatcher.opened

    @classmethod
    @contextlib.asynccontextmanager
    async def running(
        cls,
        config: Config,
        *,
        once: bool = False,
        has_host: bool = True,
        logs: tuple[str, ...] = (),
        on_standby: Callable[[], None] | None = None,
    ) -> AsyncIterator["Daemon"]:
        """With `on_standby`, it calls that and waits if another agent has the state; without, it is refused."""
        async with Engine.open(config.settings) as engine, _sole_agent(engine, on_standby):
            engine.has_host, engine.logs, engine.db.on_trouble = has_host, logs, _log_trouble
            try:
                await recover(engine)
                async with task_group(cancel_on_exit=True) as group:
                    site = Site(engine, config)
                    daemon = cls(site, Supervisor(site, group), once=once)
                    async with daemon._serving_metrics():
                        await daemon._apply(config)
                        for loop in (daemon.dispatcher.run, daemon._listen, daemon._report, daemon._keep_house):
                            group.start_soon(loop)
                        yield daemon
            finally:
                engine.db.stop_waiting()
            # So that no run shows as running while no agent is. The next start does this if it cannot be done now.
            with anyio.move_on_after(5), contextlib.suppress(StateError, OSError):
                await recover(engine)

    async def ready(self) -> None:
        """Wait until every monitor is armed and has its baseline, or cannot be. A wrong one ends the start."""
        feeds = self.supervisor.feeds
        for name in list(feeds):
            while (feed := feeds.get(name)) and not (feed.is_ready or feed.failure):
                await self.supervisor.changed.wait()
            if feed and isinstance(feed.failure, ConfigError):
                raise ConfigError(f"{text.show(self.site.config.path)}: {name}: {feed.failure}")
        async with self._changing:
            await self.reporter.publish()
        config = self.site.config
        inboxes = f", {len(config.inboxes)} inbox{'es' * (len(config.inboxes) > 1)}" if config.inboxes else ""
        log.info("ready: %s%s", text.count(len(config.monitors), "monitor"), inboxes)

    async def reload(self, adjust: Callable[[Config], None] = lambda _: None) -> None:
        """Raises ConfigError, and then nothing has changed."""
        old = self.site.config
        config = await self.site.engine.threads.submit(lambda: load_for_running(old.path))
        adjust(config)
        if config.settings.state != old.settings.state:
            raise ConfigError(f"{text.show(old.path)}: [agent] state: cannot change while the agent runs")
        for key in ("listen", "log_format"):
            if getattr(config.settings, key) != getattr(old.settings, key):
                log.warning("[agent] %s takes effect at the next start", key)
        await self._apply(config)
        log.info("reloaded %s", text.show(config.path))

    async def _apply(self, config: Config) -> None:
        site, broker = self.site, await self.supervisor.broker_for(config)
        async with self._changing:
            old = site.config.settings
            sees_otherwise = (old.deny, old.poll_interval) != (config.settings.deny, config.settings.poll_interval)
            site.use(config)
            site.engine.settings = config.settings
            for warning in config.warnings:
                log.warning("%s", warning)
            await self.supervisor.update(broker, restart=config.sources if sees_otherwise else ())
            self._obey_pauses(await site.db.read(controls.paused))
            await self.reporter.load()
            await self._expectations.check()
        self.dispatcher.reread()
        self._reconfigured.fire()

    async def work_once(self) -> None:
        """Run what the first scan found, and whatever was queued before."""
        async with task_group() as group:
            for feed in self.supervisor.feeds.values():
                group.start_soon(feed.catch_up)
        if broker := self.supervisor.broker:
            await broker.changed.wait_for(lambda: broker.problem != "connecting")
        while True:
            await self.dispatcher.changed.wait_for(lambda: self.dispatcher.is_idle)
            seen = self.dispatcher.changed.fired
            waits = await self.site.db.read(runs.soon_due, _POSTPONEMENTS_ONCE_WAITS_OUT)
            if not waits and self.dispatcher.is_idle and seen == self.dispatcher.changed.fired:
                return
            await anyio.sleep(0.05)

    async def drain(self) -> None:
        """Start no more steps, and let those that run finish within the grace period."""
        self.site.is_stopping = True
        runners, grace = self.dispatcher.runners, self.site.config.settings.grace
        for runner in runners.values():
            runner.stop_waiting()
        if busy := sum(runner.has_slot for runner in runners.values()):
            log.info("stopping: waiting up to %s for %s", text.duration(grace), text.count(busy, "run"))
        with self._grace:
            if not await self.dispatcher.changed.wait_for(lambda: not runners, time.monotonic() + max(grace, 0.2)):
                log.warning("cutting %s short; each goes on at the next start", text.count(len(runners), "run"))
        with anyio.move_on_after(5):
            for feed in list(self.supervisor.feeds.values()):
                await feed.clear_up()
            async with self._changing:
                await self.reporter.publish()
                await self.supervisor.stop_all()

    def cut_grace_short(self) -> None:
        self._grace.cancel()

    async def _listen(self) -> None:
        """Operators' commands write to the state, whether or not an agent is up; this is how a running one hears."""
        db, version, rung = self.site.db, -1, Pulse()
        with bell.listening(await self.site.engine.unhurried(lambda: bell.install(location.bell(db.path))), rung.fire):
            while True:
                heard = rung.fired
                if (current := await db.read(controls.version)) != version:
                    version = current
                    await self._obey(*await db.read(_orders))
                if rung.fired == heard:
                    await rung.wait(time.monotonic() + _LISTEN_UNASKED_EVERY)

    async def _obey(self, paused: set[str], cancelled: set[int], reset: set[str]) -> None:
        self._obey_pauses(paused)
        for seq in cancelled & self.dispatcher.runners.keys():
            self.dispatcher.runners[seq].cancel()
        if reset & self.supervisor.feeds.keys() and not self.site.is_stopping:
            async with self._changing:
                await self.supervisor.update(self.supervisor.broker, restart=reset)
        self.dispatcher.reread()

    def _obey_pauses(self, paused: set[str]) -> None:
        self.dispatcher.paused = paused
        for name, feed in self.supervisor.feeds.items():
            feed.set_paused(name in paused)

    async def _report(self) -> None:
        while True:
            await anyio.sleep(_REPORT_EVERY * max(1, len(self.supervisor.feeds) / _FEEDS_FOR_THAT))
            async with self._changing:
                await self.reporter.publish()
                await self._expectations.check()

    async def _keep_house(self) -> None:
        while True:
            await housekeeping.clean(self.site, self.supervisor.feeds)
            await self._reconfigured.wait(time.monotonic() + housekeeping.interval(self.site.config.settings))

    @contextlib.asynccontextmanager
    async def _serving_metrics(self) -> AsyncIterator[None]:
        if not (address := self.site.config.settings.listen):
            yield
            return
        await self.site.engine.threads.submit(lambda: importlib.import_module("filecue.daemon.metrics"))
        from filecue.daemon import metrics

        async with metrics.serving(address, self.site, self.supervisor.feeds, self.reporter):
            yield


def _orders(db: Db) -> tuple[set[str], set[int], set[str]]:
    return controls.paused(db), runs.to_cancel(db), snapshots.to_reset(db)


@contextlib.asynccontextmanager
async def _sole_agent(engine: Engine, on_standby: Callable[[], None] | None) -> AsyncIterator[None]:
    lock = location.agent_lock(engine.db.path)
    # Not at the first try: `status` holds the lock for an instant, to see whether an agent does.
    for until in (time.monotonic() + 0.5, math.inf):
        async with engine.holding(lock, until) as is_ours:
            if is_ours:
                yield
                return
        if on_standby is None:
            raise FilecueError(f"another agent is running on the state file {text.show(engine.db.path)}")
        on_standby()


def _log_trouble(error: StateError | None) -> None:
    if error:
        log.error("%s; nothing is lost, and the agent goes on when that is mended", error)
    else:
        log.info("the state file can be written again")
