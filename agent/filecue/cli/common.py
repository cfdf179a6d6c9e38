"""What the commands share: flags, signals and output."""

import asyncio
import contextlib
import json
import os
import signal
import stat
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import click
import msgspec

from filecue.config.tables import Place
from filecue.model import values
from filecue.model.errors import ConfigError
from filecue.model.records import as_json
from filecue.model.settings import Settings
from filecue.model.text import one_line
from filecue_backends.system import linux

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class _Path(click.Path):
    """It completes like a path. Click's own would also stat it, which can hang on a dead mount."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


_FLAGS = {"path": "PATTERN", "events": "--event", "set": "--member or --manifest"}
_FLAGS |= {"set.members": "--member", "set.manifest": "--manifest"}
DEFAULT_CONFIG = "agent.toml"
PATH = _Path()
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
config_option = click.option(
    "--config",
    "-c",
    "config_path",
    type=PATH,
    default=DEFAULT_CONFIG,
    envvar="FILECUE_CONFIG",
    help="The configuration. Default: FILECUE_CONFIG, else agent.toml.",
)


class Read(click.ParamType):  # type: ignore[type-arg]  # It takes no type argument in older click.
    """A flag that one of the readers of values reads."""

    def __init__(self, read: Callable[[object], Any], name: str) -> None:
        self._read, self.name = read, name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(value)
        except ValueError as error:
            self.fail(one_line(f'"{value}": {error}'), param, ctx)


DURATION = Read(values.duration, "duration")
INTERVAL = Read(values.interval, "duration")


def located(typed: str) -> str:
    """The absolute form of an argument that names a file, here or on a server."""
    try:
        return values.absolute(values.location_if_url(typed), os.getcwd())
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _days(value: object) -> float:
    return values.interval(f"{value}d" if str(value).strip().isdigit() else value)


def _folders(value: object) -> tuple[str, ...]:
    return tuple(values.absolute(values.path(one.strip()), os.getcwd()) for one in str(value).split(",") if one.strip())


def uno_options(command: F) -> F:
    """The options of a UnO agent, which override `[agent]` settings."""
    for names, kind, about in (
        (("-fmr", "--fileMonitor", "retention"), Read(_days, "days"), "As [agent] retention, in days."),
        (("-fmp", "--fileMonitorPolling", "poll_interval"), INTERVAL, "As [agent] poll_interval."),
        (("-fmt", "--fileMonitorTimeout", "default_timeout"), DURATION, "As [agent] timeout."),
        (("-bld", "--blacklistedDir", "deny"), Read(_folders, "folders"), "Add to [agent] deny; separated by commas."),
    ):
        command = click.option(*names, type=kind, help=about, multiple=names[-1] == "deny")(command)
    return command


def take_uno_options(flags: dict[str, Any]) -> Callable[[Settings], Settings]:
    denied = tuple(folder for folders in flags.pop("deny") for folder in folders)
    given = {key: flags.pop(key) for key in ("retention", "poll_interval")} | {"timeout": flags.pop("default_timeout")}
    given = {key: value for key, value in given.items() if value is not None}
    return lambda settings: msgspec.structs.replace(settings, deny=settings.deny + denied, **given)


def flag_place() -> Place:
    def spell(key: str, shown: str | None) -> str:
        flag = _FLAGS.get(key, "--" + key.replace("_", "-"))
        return f"{flag} {shown}" if shown else flag

    return Place(spell=spell)


def say(line: str) -> None:
    """For people, on stderr."""
    with contextlib.suppress(OSError):
        click.echo(f"filecue: {one_line(line)}", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(as_json(value)))


def own_logs() -> tuple[str, ...]:
    """The files that our output is redirected to, which a monitor must not report."""
    paths = []
    for fd in (1, 2):
        with contextlib.suppress(OSError):
            paths.append(linux.path_of(fd) if stat.S_ISREG(os.fstat(fd).st_mode) else None)
    return tuple(filter(None, paths))


def run_until_signal(work: Callable[[], Awaitable[T]], is_past_stopping: Callable[[], T | None] = lambda: None) -> T:
    """Run `work`. A signal cancels it, and once it has cleaned up the exit code is 128 and the signal's number."""

    async def guarded() -> T:
        received = []
        with anyio.CancelScope() as scope:

            def stop(number: int) -> None:
                received.append(number)
                scope.cancel()

            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                    asyncio.get_running_loop().add_signal_handler(number, stop, number)
            return await work()
        if (result := is_past_stopping()) is not None:
            return result
        sys.exit(128 + received[0])

    return asyncio.run(guarded())
