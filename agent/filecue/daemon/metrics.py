"""`/metrics` and `/healthz`. Labels are names from the configuration, never names of files."""

import asyncio
import contextlib
import itertools
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping

import anyio
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from filecue.config.config import Config
from filecue.daemon.reporter import Reporter
from filecue.model.errors import FilecueError
from filecue.model.records import EVENTS
from filecue.model.reports import Report
from filecue.runs.counters import BUCKETS
from filecue.runs.rules import deadlines
from filecue.runtime.tasks import task_group
from filecue.sources import verdicts
from filecue.sources.base import SupervisedSource, Surroundings
from filecue.store import history, outbox
from filecue.store.database import Db
from filecue_backends.filesystem import describe
from filecue_backends.system import inheritance

log = logging.getLogger("filecue")

_STALE_AFTER = 120.0
_TRY_EVERY = 0.5
_TRIES_WITHOUT_A_WORD = 4  # A killed agent lets go of its lock and of its port at nearly the same time.


class _Metrics(Collector):
    def __init__(self, around: Surroundings, sources: Mapping[str, SupervisedSource], reporter: Reporter) -> None:
        self._around, self._db, self._sources, self._reporter = around, around.engine.db, sources, reporter
        self._depths: dict[str, history.Depth] = {}
        self._standings: dict[str, verdicts.Standing] = {}
        self._unsent: dict[str, int] = {}

    async def scrape(self, _: web.Request) -> web.Response:
        self._depths = await self._db.read(history.depths)
        self._standings, self._unsent = await self._db.read(_what_is_amiss, self._around.config.current, time.time())
        return web.Response(body=generate_latest(self), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(self, _: web.Request) -> web.Response:
        problems = {name: problem for name in self._sources if (problem := self._problem(name))}
        state = "cannot be written" if self._db.trouble else "ok"
        is_healthy = not problems and not self._db.trouble
        body = {"healthy": is_healthy, "state": state, "problems": problems}
        return web.json_response(body, status=200 if is_healthy else 503)

    def _problem(self, name: str) -> str | None:
        """With no paths in it: the endpoint asks for no password."""
        source, report = self._sources[name], self._reporter.reports.get(name, Report())
        if report.failure:
            return "it has failed"
        if report.unavailable:
            return "a folder is unavailable"
        if not source.is_ready:
            return "it is starting"
        allowed = _STALE_AFTER + 3 * source.poll_interval
        return "its last good scan is too old" if time.time() - (source.last_good_scan() or 0) > allowed else None

    def collect(self) -> Iterator[Metric]:
        yield from self._of_monitors()
        yield from self._of_runs()
        unsent = GaugeMetricFamily("filecue_unsent_messages", "Messages that cannot be sent.", labels=["notifier"])
        for notifier, number in self._unsent.items():
            unsent.add_metric([notifier], number)
        yield unsent
        is_writable = not self._db.trouble
        yield GaugeMetricFamily("filecue_state_writable", "Whether the state file can be written.", value=is_writable)

    def _of_monitors(self) -> Iterator[Metric]:
        now = time.time()
        reports = {name: self._reporter.reports.get(name, Report()) for name in self._sources}
        depths = dict.fromkeys(("", *reports), history.Depth()) | self._depths
        gauges: dict[tuple[str, str], Mapping[str, float]] = {
            ("files", "Files that match."): {name: report.files for name, report in reports.items()},
            ("held_files", "Changes that are held back."): {name: r.held_count for name, r in reports.items()},
            ("unavailable_folders", "Folders that cannot be read."): {
                n: len(r.unavailable) for n, r in reports.items()
            },
            ("healthy", "Whether scans succeed."): {name: self._problem(name) is None for name in reports},
            ("paused", "Whether runs are held."): {name: source.is_paused for name, source in self._sources.items()},
            ("last_good_scan_timestamp_seconds", "When every folder was last looked at."): {
                name: source.last_good_scan() or 0 for name, source in self._sources.items()
            },
            ("missing_files", "Files that the last deadline still lacks."): {
                name: missing.wanted - missing.files if missing else 0 for name, (missing, _) in self._standings.items()
            },
            ("overdue", "Whether done_by has passed, and the work is still not done."): {
                name: overdue is not None for name, (_, overdue) in self._standings.items()
            },
            ("queued_runs", "Runs in the queue."): {name: depth.queued for name, depth in depths.items()},
            ("running_runs", "Runs under way."): {name: depth.running for name, depth in depths.items()},
            ("queue_age_seconds", "Age of the oldest queued run."): {
                n: now - (d.oldest or now) for n, d in depths.items()
            },
        }
        for (name, about), by_monitor in gauges.items():
            gauge = GaugeMetricFamily(f"filecue_{name}", about, labels=["monitor"])
            for monitor, value in by_monitor.items():
                gauge.add_metric([monitor], value)
            yield gauge
        changes = CounterMetricFamily("filecue_changes", "Changes that became ready.", labels=["monitor", "event"])
        for labels in itertools.product(reports, EVENTS):
            changes.add_metric(labels, self._around.counters.changes[labels])
        yield changes

    def _of_runs(self) -> Iterator[Metric]:
        config, counters = self._around.config.current, self._around.counters
        # A series that first appears at 1 shows no increase, so an alert would miss the first failure.
        jobs = [(source, chain) for source in config.sources for chain, _ in config.jobs_of(source)]
        jobs += [("", chain) for chain in config.chains]
        counts = {(*job, status): 0 for job in jobs for status in ("succeeded", "failed")} | counters.runs
        ended = CounterMetricFamily("filecue_runs", "Runs that have ended.", labels=["monitor", "chain", "status"])
        for labels, number in counts.items():
            ended.add_metric(labels, number)
        yield ended
        durations = HistogramMetricFamily("filecue_run_duration_seconds", "From start to end.", labels=["chain"])
        for chain, buckets in counters.durations.items():
            cumulative = zip(map(floatToGoString, BUCKETS), itertools.accumulate(buckets), strict=True)
            durations.add_metric([chain], list(cumulative), counters.seconds[chain])
        yield durations


def _what_is_amiss(db: Db, config: Config, now: float) -> tuple[dict[str, verdicts.Standing], dict[str, int]]:
    standings = {name: verdicts.standing(db, rule, now) for name, rule in deadlines.all_of(config).items()}
    return standings, dict.fromkeys(config.notifiers, 0) | {name: n for name, (n, _) in outbox.stuck(db).items()}


class _Port:
    """A forked child must not keep its sockets, or the next agent could not listen while that child lives."""

    def __init__(self, address: str, protocol: Callable[[], asyncio.BaseProtocol]) -> None:
        self._address, self._protocol = address, protocol
        self._server: asyncio.Server | None = None

    async def open(self) -> None:
        host, _, port = self._address.rpartition(":")
        create = asyncio.get_running_loop().create_server
        try:
            self._server = await create(self._protocol, host.strip("[]"), int(port), start_serving=False)
            inheritance.withheld.add(self)
            await self._server.start_serving()
        except OSError as error:
            self.close()
            raise FilecueError(f"cannot listen on {self._address}: {describe(error)}") from None

    async def open_when_free(self) -> None:
        for tries in itertools.count():
            try:
                await self.open()
                return
            except FilecueError as error:
                if tries == _TRIES_WITHOUT_A_WORD:
                    log.error("%s; the agent goes on, and keeps trying", error)
            await anyio.sleep(_TRY_EVERY)

    def close(self) -> None:
        if self._server:
            self._server.close()

    def drop_in_child(self, *, was_at_rest: bool) -> None:
        """The descriptors stay taken, since the child's copies of the sockets will close them some day."""
        with open(os.devnull, "rb") as nothing:
            for listening in self._server.sockets if self._server else ():
                os.dup2(nothing.fileno(), listening.fileno(), inheritable=False)


@contextlib.asynccontextmanager
async def serving(
    address: str, around: Surroundings, sources: Mapping[str, SupervisedSource], reporter: Reporter, *, is_patient: bool
) -> AsyncIterator[None]:
    """If it `is_patient`, a port that is taken is no error, and is listened on once it is free."""
    metrics = _Metrics(around, sources, reporter)
    app = web.Application()
    app.add_routes([web.get("/metrics", metrics.scrape), web.get("/healthz", metrics.health)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    assert runner.server
    port = _Port(address, runner.server)
    try:
        async with task_group(cancel_on_exit=True) as group:
            if is_patient:
                group.start_soon(port.open_when_free)
            else:
                await port.open()
            yield
    finally:
        port.close()
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
