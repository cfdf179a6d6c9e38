"""The life of an agent: take the lock, recover, start everything, reload, and stop."""

import contextlib
import functools
import importlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator

import anyio
from anyio.abc import TaskGroup

from filecue.actions.catalogue import all_actions
from filecue.config import application
from filecue.config.config import Config, LiveConfig
from filecue.config.load import NO_HANDLERS, Handlers, load
from filecue.config.schema import MonitorTable
from filecue.daemon import extras, housekeeping, orders
from filecue.daemon.audit import AuditLog
from filecue.daemon.notifiers import Notifiers
from filecue.daemon.reporter import Reporter
from filecue.daemon.sole_agent import OnStandby, Takeover, sole_agent
from filecue.daemon.supervisor import Supervisor
from filecue.model import text
from filecue.model.errors import ConfigError, FilecueError, StateError, WriteRefusedError
from filecue.model.reports import Report
from filecue.runs import shares
from filecue.runs.copies import Copies
from filecue.runs.counters import Counters
from filecue.runs.dispatcher import Dispatcher
from filecue.runs.queue import RunQueue
from filecue.runs.recovery import recover
from filecue.runs.runner import Services
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Pulse, task_group
from filecue.sources.base import Registry, SupervisedSource, Surroundings
from filecue.sources.expectations import EXPECTATIONS
from filecue.sources.neighbours import SharedFolders
from filecue.sources.schedules import SCHEDULES
from filecue.sources.timekeeper import Timekeeper
from filecue.store import controls, definitions, lines, location, ownership, runs
from filecue.store.database import Db
from filecue_backends.executor import Executor
from filecue_backends.system.executor import PosixExecutor
from filecue_backends.system.locks import Lock

log = logging.getLogger("filecue")

_CHECK_STATE_EVERY = 1.0
_REPORT_EVERY = 0.5
_BETWEEN_ROUNDS = 1.0  # Of housekeeping, which goes through all monitors, while handlers may be added one by one.
_POSTPONEMENTS_ONCE_WAITS_OUT = 3
_CATCH_UPS_ONCE_MAKES = 3


def load_for_running(path: str, handlers: Handlers = NO_HANDLERS) -> Config:
    return extras.required_by(load(path, handlers=handlers))


class Daemon:
    """Enter `running()`, wait for `ready()`, and call `drain()` to stop gracefully.

    It holds the agent's lock throughout, and stops if that or the state is deleted, since a second agent could then
    start beside it. One change of the configuration or of the set of sources is made at a time.
    """

    def __init__(
        self,
        engine: Engine,
        config: Config,
        executor: Executor,
        copies: Copies,
        group: TaskGroup,
        *,
        once: bool,
        takeover: Takeover | None,
    ) -> None:
        # Nobody is there to be told of a mistake at a takeover, and the work of the other monitors must go on.
        self._has_taken_over = takeover is not None
        self.engine, self.config = engine, LiveConfig(config)
        self.counters, self._sources = Counters(), Registry()
        self.queue = RunQueue(self.config, (AuditLog(), self.counters, self._sources, copies))
        folders, since = SharedFolders(engine), takeover.wanted_since if takeover else {}
        self._around = Surroundings(engine, self.config, self.queue, self.counters, folders, Pulse(), since)
        self._supervisor = Supervisor(self._around, self._sources, group)
        self._notifiers = Notifiers(engine, self.config, group)
        actions = all_actions(engine, self._supervisor.publish, self._notifiers.on_queued)
        services = Services(engine, self.config, self.queue, self._sources, executor, actions, copies)
        self._dispatcher = Dispatcher(services, closes_batches=once)
        self._reporter = Reporter(self._around, self._sources)
        self._expectations, self._schedules = (Timekeeper(self._around, duty) for duty in (EXPECTATIONS, SCHEDULES))
        self._editing = anyio.Lock()  # Held from reading the configuration in force to applying the next.
        self._changing = anyio.Lock()
        self._reconfigured = Pulse()
        self._grace = anyio.CancelScope()
        self._refusal: str | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def running(
        cls,
        config: Config,
        *,
        once: bool = False,
        shares_loop: bool = True,
        logs: tuple[str, ...] = (),
        on_standby: OnStandby | None = None,
    ) -> AsyncIterator["Daemon"]:
        """With `on_standby`, it waits if another agent has the state, and without it is refused."""
        opening = Engine.open(
            config.settings,
            locate=lambda: ownership.state_of(config, creates=True),
            logs=logs,
            shares_loop=shares_loop,
            on_trouble=_log_trouble,
        )
        async with opening as engine, sole_agent(engine, config, on_standby) as (lock, takeover):
            config = takeover.config if takeover else config
            executor = PosixExecutor(engine.threads, location.scratch(engine.db.path))
            copies = Copies(engine)
            try:
                await recover(engine.db, executor)
                await copies.clear()
                async with task_group(cancel_on_exit=True) as group:
                    daemon = cls(engine, config, executor, copies, group, once=once, takeover=takeover)
                    group.start_soon(daemon._guard_state, lock)
                    async with daemon._serving_metrics():
                        await daemon._apply(config)
                        group.start_soon(daemon._dispatcher.run)
                        group.start_soon(orders.listen, engine, daemon._obey)
                        for keeper in (daemon._expectations, daemon._schedules):
                            group.start_soon(daemon._keep_time, keeper)
                        for loop in (daemon._report, daemon._keep_house):
                            group.start_soon(loop)
                        await daemon._notifiers.resume()
                        yield daemon
            finally:
                engine.db.stop_waiting()
                await executor.close()
                await copies.clear()
            # So that no run shows as running while no agent is. The next start does this if it cannot be done now.
            with anyio.move_on_after(5), contextlib.suppress(StateError, OSError):
                await recover(engine.db, executor)

    async def ready(self) -> None:
        """Wait until every monitor is armed and has its baseline, or cannot be. A wrong one ends a first start."""
        for name in list(self._sources):
            await self._until(name, lambda source: source.is_ready)
            if not self._has_taken_over:
                self._refuse_if_wrong(name)
        async with self._changing:
            await self._reporter.publish()
        config = self.config.current
        inboxes = f", {len(config.inboxes)} inbox{'es' * (len(config.inboxes) > 1)}" if config.inboxes else ""
        log.info("ready: %s%s", text.count(len(config.monitors), "monitor"), inboxes)

    async def _until(self, name: str, is_far_enough: Callable[[SupervisedSource], bool]) -> None:
        while (source := self._sources.get(name)) and not (is_far_enough(source) or source.failure):
            await self._around.changed.wait()

    def _refuse_if_wrong(self, name: str) -> None:
        if (source := self._sources.get(name)) and isinstance(source.failure, ConfigError):
            config = self.config.current
            is_handler = name in config.monitors and config.monitors[name].handler
            where = "the handler" if is_handler else f"{text.show(config.path)}:"
            raise ConfigError(f"{where} {name}: {source.failure}")

    def reports(self) -> dict[str, Report]:
        return {name: source.report() for name, source in self._sources.items()}

    async def reload(self, adjust: Callable[[Config], None] = lambda _: None) -> None:
        """Raises ConfigError, and then nothing has changed."""
        async with self._editing:
            await self._reload(adjust)

    async def _reload(self, adjust: Callable[[Config], None]) -> None:
        old, submit = self.config.current, self.engine.threads.submit
        config = await submit(functools.partial(load_for_running, old.path, old.handlers))
        adjust(config)
        if config.settings.state != old.settings.state:
            raise ConfigError(f"{text.show(old.path)}: [agent] state: cannot change while the agent runs")
        for key in ("listen", "log_format"):
            if getattr(config.settings, key) != getattr(old.settings, key):
                log.warning("[agent] %s takes effect at the next start", key)
        await self._apply(config)
        with contextlib.suppress(StateError):  # Its new patterns go on record, in case the file is moved later.
            await submit(lambda: ownership.state_of(config, creates=True))
        log.info("reloaded %s", text.show(config.path))

    async def add(self, name: str, table: MonitorTable) -> None:
        """Start a handler's monitor, and wait for its baseline. Call `take_back` if that fails or is cancelled."""
        async with self._editing, self._changing:
            if self.queue.is_closing:
                raise FilecueError("this agent is stopping")
            self.config.current = application.adding(self.config.current, name, table)
            await self._apply_to(name, table)
        # Not until it is armed: that is followed by another scan, and is far cheaper for many monitors at once.
        await self._until(name, lambda source: not source.is_starting)
        self._refuse_if_wrong(name)
        async with self._changing:
            await self._reporter.publish_one(name)

    async def take_back(self, name: str, table: MonitorTable) -> None:
        """Undo as much of `add` as was done. What the state had under that name is still kept for it."""
        with contextlib.suppress(FilecueError):
            if self.config.current.monitors.get(name) is table:
                await self.remove(name, may_return=True)

    async def remove(self, name: str, *, may_return: bool = False) -> None:
        """Stop a handler's monitor. Its snapshot and its queued runs stay, and those under way go on."""
        async with self._editing, self._changing:
            before = self.config.current
            self.config.current = application.removing(before, name)
            await self._apply_to(name, before.monitors[name], may_return=may_return)
            await self._reporter.publish_one(name)

    async def _apply_to(self, name: str, table: MonitorTable, *, may_return: bool = False) -> None:
        """As `_apply`, when only this handler has come or gone. It costs the same with any number of monitors."""
        config, db = self.config.current, self.engine.db
        with anyio.CancelScope(shield=True):
            if name in config.monitors:
                await db.write_unsynced(functools.partial(_put_handler_on_record, name, table))
            else:
                await db.write(definitions.drop_handler, name, may_return=may_return)
            if not self.queue.is_closing:
                await self._supervisor.update_one(name)
            if table.expect:
                await self._expectations.check()
        self.queue.reread()
        self._reconfigured.fire()

    async def _apply(self, config: Config) -> None:
        broker = await self._supervisor.broker_for(config)
        async with self._changing:
            old = self.config.current.settings
            sees_otherwise = (old.deny, old.poll_interval) != (config.settings.deny, config.settings.poll_interval)
            self.config.current, self.engine.settings = config, config.settings
            for warning in config.warnings:
                log.warning("%s", warning)
            await self.engine.db.write(_put_on_record, config)
            if config.variables:
                await self.engine.db.write(controls.save_variables, config.variables)
            self.queue.paused = (await orders.take(self.engine.db)).paused
            await self._supervisor.update(broker, restart=config.sources if sees_otherwise else ())
            await self._reporter.load()
            await self._expectations.check()
            await self._schedules.check()
        self.queue.reread()
        self._reconfigured.fire()

    async def work_once(self) -> None:
        """Run what the first scan found, and whatever was queued before."""
        sources = list(self._sources.values())
        # A run can ask its monitor for a file, as a replay or a superseded one does. That is part of its work.
        for _ in range(_CATCH_UPS_ONCE_MAKES):
            async with task_group() as group:
                for source in sources:
                    group.start_soon(source.catch_up)
            if broker := self._supervisor.broker:
                await broker.has_tried()
            await self._empty_the_queue()
            if not (sources := [source for source in sources if source.has_work_for_a_run]):
                return

    async def _empty_the_queue(self) -> None:
        dispatcher = self._dispatcher
        while True:
            await dispatcher.changed.wait_for(lambda: dispatcher.is_idle)
            seen = dispatcher.changed.fired
            for source in list(self._sources.values()):
                await source.pass_the_turn()
            waits = await self.engine.db.read(runs.soon_due, _POSTPONEMENTS_ONCE_WAITS_OUT)
            if not waits and dispatcher.is_idle and seen == dispatcher.changed.fired:
                return
            await anyio.sleep(0.05)

    async def drain(self) -> None:
        """Start no more steps, and let those that run finish within the grace period."""
        self.queue.is_closing = True
        runners, grace = self._dispatcher.runners, self.config.current.settings.grace
        for runner in runners.values():
            runner.stop_waiting()
        if busy := self._dispatcher.busy:
            log.info("stopping: waiting up to %s for %s", text.duration(grace), text.count(busy, "run"))
        with self._grace:
            end = time.monotonic() + max(grace, 0.2)
            if not await self._dispatcher.changed.wait_for(lambda: not runners, end):
                log.warning("cutting %s short; each goes on at the next start", text.count(len(runners), "run"))
            await self._notifiers.flush(end)
        with anyio.move_on_after(5):
            for source in list(self._sources.values()):
                await source.clear_up()
            async with self._changing:
                await self._reporter.publish()
                await self._supervisor.stop_all()

    def cut_grace_short(self) -> None:
        self._grace.cancel()

    async def _guard_state(self, lock: Lock) -> None:
        state, submit = self.engine.db.path, self.engine.threads.submit
        identity = await submit(lambda: location.identity(state))
        while await submit(lambda: location.identity(state) == identity and lock.is_in_place()):
            await anyio.sleep(_CHECK_STATE_EVERY)
        raise StateError(
            f"the state file {text.show(state)} or the folder {text.show(location.scratch(state))} has been deleted or "
            "replaced, so the agent stops; restore the state, or start again from a new baseline"
        )

    async def _obey(self) -> None:
        with self._surviving_refusals():
            await self._carry_out(*await orders.take(self.engine.db))
            await self._schedules.reconsider()

    async def _carry_out(self, paused: set[str], cancelled: set[int], reset: set[str], has_unannounced: bool) -> None:
        resumed, self.queue.paused = self.queue.paused - paused, paused
        for source in filter(None, map(self._sources.get, resumed)):
            source.wake()
        for seq in cancelled & self._dispatcher.runners.keys():
            self._dispatcher.runners[seq].cancel()
        if reset & self._sources.keys() and not self.queue.is_closing:
            async with self._changing:
                await self._supervisor.update(self._supervisor.broker, restart=reset)
        self.queue.reread()
        for source in self._sources.values():
            source.on_orders()
        for run, files in await self.engine.db.write(orders.take_unannounced) if has_unannounced else ():
            self.queue.announce(run, files)
            if its := self._sources.find(run.source):  # `release` and `cancel` write to its snapshot too.
                its.look_again(file.path for file in files)

    async def _report(self) -> None:
        while True:
            await anyio.sleep(_REPORT_EVERY)
            async with self._changing:
                with self._surviving_refusals():
                    await self._reporter.publish_news()
                    await self._reporter.look_for_stuck_runs()

    async def _keep_time(self, keeper: Timekeeper) -> None:
        while True:
            await keeper.until_due()
            with self._surviving_refusals():
                await keeper.serve_due()
                continue
            await anyio.sleep(_BETWEEN_ROUNDS)  # What could not be written is still due.

    async def _keep_house(self) -> None:
        while True:
            seen = self._reconfigured.fired
            with self._surviving_refusals():
                await shares.take_note(self.engine, self.config.current)
                await housekeeping.clean(self.engine, self.config.current, self._sources.values())
            due = time.monotonic() + housekeeping.interval(self.config.current.settings)
            await anyio.sleep(_BETWEEN_ROUNDS)
            await self._reconfigured.wait_since(seen, due)

    @contextlib.contextmanager
    def _surviving_refusals(self) -> Iterator[None]:
        """The state is sound, so the monitors and their runs have no reason to stop."""
        try:
            yield
        except WriteRefusedError as error:
            if str(error) != self._refusal:
                self._refusal = str(error)
                log.error("%s", error)

    @contextlib.asynccontextmanager
    async def _serving_metrics(self) -> AsyncIterator[None]:
        if not (address := self.config.current.settings.listen):
            yield
            return
        await self.engine.threads.submit(lambda: importlib.import_module("filecue.daemon.metrics"))
        from filecue.daemon import metrics

        async with metrics.serving(
            address, self._around, self._sources, self._reporter, is_patient=self._has_taken_over
        ):
            yield


def _put_on_record(db: Db, config: Config) -> None:
    definitions.save_agent(db, config)
    lines.dissolve(db, {name for name, table in config.monitors.items() if not table.is_ordered})


def _put_handler_on_record(name: str, table: MonitorTable, db: Db) -> None:
    definitions.save_handlers(db, {name: table})
    lines.dissolve(db, () if table.is_ordered else (name,))


def _log_trouble(error: StateError | None) -> None:
    if error:
        log.error("%s; nothing is lost, and the agent goes on when that is mended", error)
    else:
        log.info("the state file can be written again")
