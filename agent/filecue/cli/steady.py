"""`filecue steady`."""

import os
import sys

import anyio
import click

from filecue.cli import common
from filecue.detect.waiting.steady import still_changing
from filecue.model import text
from filecue_backends.blocking.threads import Threads
from filecue_backends.local.filesystem import LocalHost
from filecue_backends.urls import is_url


@click.command()
@click.argument("file", type=common.PATH)
@click.option("--timeout", type=common.DURATION, required=True, help="Give up after this: 30, 500ms, 10m.")
@click.option("--interval", type=common.INTERVAL, default="1s", show_default=True, help="The time between two looks.")
@click.option("--exit-code", type=click.IntRange(0, 255), default=1, show_default=True, help="If it keeps changing.")
def steady(file: str, timeout: float, interval: float, exit_code: int) -> None:
    """Wait until one file has stopped changing.

    Exits 0 once its size and mtime are the same at two looks in a row, and 3 if it is missing or goes. Keeps no state.

    \b
    Example:
      filecue steady export.csv --timeout 5m --interval 10s && ./load.sh export.csv
    """

    if is_url(file.lower()):
        raise click.UsageError("steady is for files on this host; for one on a server, use wait --no-remember")

    async def work() -> list[str]:
        threads = Threads()
        try:
            return await still_changing(LocalHost(threads).files(), [os.path.abspath(file)], timeout, interval)
        finally:
            with anyio.CancelScope(shield=True):
                await threads.close()

    if common.run_until_signal(work):
        common.say(f"{text.show(file)} is still changing after {text.duration(timeout)}")
        sys.exit(exit_code)
