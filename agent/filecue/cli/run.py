"""`filecue run`."""

import asyncio
import signal
import sys
from collections.abc import Callable
from typing import Any

import anyio
import click

from filecue.cli import common, logs
from filecue.config.config import Config
from filecue.daemon.daemon import Daemon, load_for_running, log
from filecue.model import text
from filecue.model.errors import ConfigError, FilecueError
from filecue.model.settings import Settings
from filecue.runtime.tasks import Pulse, task_group
from filecue.store import history
from filecue_backends.system import linux, systemd


@click.command()
@common.config_option
@click.option("--once", is_flag=True, help="Run what is there now, name what is left, and exit.")
@click.option("--log-format", type=click.Choice(["text", "json"]), help="Default: [agent] log_format, else text.")
@common.uno_options
def run(config_path: str, once: bool, log_format: str | None, **flags: Any) -> None:
    """Run the agent: a job for every file that lands.

    SIGHUP reloads the configuration. SIGTERM or Ctrl-C lets running steps finish within [agent] grace; a second one
    ends them now. With --once the exit code is 1 if a run failed, and 4 if a monitor could not look at its folder.
    """
    linux.share_one_heap()
    service = _Service(common.take_uno_options(flags), once)
    config = load_for_running(config_path)
    service.adjust(config)
    logs.set_up(log_format or config.settings.log_format)
    sys.exit(asyncio.run(service.run(config)))


class _Service:
    def __init__(self, override: Callable[[Settings], Settings], once: bool) -> None:
        self._override, self._once = override, once
        self._daemon: Daemon | None = None
        self._hangups = Pulse()
        self._exit_code = 0

    def adjust(self, config: Config) -> None:
        config.settings = self._override(config.settings)

    async def run(self, config: Config) -> int:
        loop = asyncio.get_running_loop()
        starting, working = anyio.CancelScope(), anyio.CancelScope()

        def stop() -> None:
            if self._daemon and working.cancel_called:
                self._daemon.cut_grace_short()
            (working if self._daemon else starting).cancel()

        for number, handler in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, self._hangups.fire)):
            loop.add_signal_handler(number, handler)
        with starting:
            async with Daemon.running(config, once=self._once, shares_loop=False, logs=common.own_logs()) as daemon:
                self._daemon = daemon
                with working:
                    await self._work(daemon)
                systemd.notify("STOPPING=1")
                await daemon.drain()
                self._exit_code = 1 if self._once and daemon.counters.failures else self._exit_code
        log.info("stopped")
        return self._exit_code

    async def _work(self, daemon: Daemon) -> None:
        async with task_group(cancel_on_exit=True) as group:
            group.start_soon(self._reload_on_hangup, daemon)
            await daemon.ready()
            systemd.notify("READY=1")
            if not self._once:
                await anyio.sleep_forever()
            await daemon.work_once()
            self._exit_code = await _name_what_is_left(daemon)

    async def _reload_on_hangup(self, daemon: Daemon) -> None:
        served = 0
        while True:
            await self._hangups.wait_since(served)
            served = self._hangups.fired
            systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={int(anyio.current_time() * 1e6)}")
            try:
                await daemon.reload(self.adjust)
            except ConfigError as error:
                for problem in error.problems:
                    log.error("%s", problem)
                log.error("not reloaded; the old configuration goes on")
            systemd.notify("READY=1")


async def _name_what_is_left(daemon: Daemon) -> int:
    """Returns the exit code."""
    is_blind = False
    for name, report in daemon.reports().items():
        is_blind |= bool(report.failure or report.unavailable)
        for held in report.held:
            log.warning("%s: left %s: %s", name, text.show(held.path), held.reason)
        if report.held_count > len(report.held):
            log.warning("%s: left %s more", name, f"{report.held_count - len(report.held):,}")
    for name, depth in (await daemon.engine.db.read(history.depths)).items():
        why = "it is paused" if name in daemon.queue.paused else depth.waiting or "see `filecue status`"
        log.warning("%s: left %s in the queue: %s", name or "submitted", text.count(depth.queued, "run"), why)
    return FilecueError.exit_code if is_blind or daemon.queue.stopped_by_outages else 0
