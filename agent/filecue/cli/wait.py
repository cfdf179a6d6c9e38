"""`filecue wait`."""

import asyncio
import gc
import json
import os
import sys
import time
from typing import Any

import anyio
import click
import msgspec

from filecue.cli import common
from filecue.cli.common import say
from filecue.config.files import folder_of, read_settings
from filecue.detect.monitor import Monitor
from filecue.detect.waiting.output import deliver
from filecue.detect.waiting.wait import Wait
from filecue.model import values
from filecue.model.errors import FilecueError
from filecue.model.options import SetOptions, WaitOptions, keys
from filecue.model.patterns import has_wildcards
from filecue.model.records import WaitResult
from filecue.model.remotes import near_misses
from filecue.model.settings import Settings
from filecue.model.text import show
from filecue.runtime.engine import Engine
from filecue_backends.system.processes import run_attached

_LISTED = 10
_NEGATABLE = ("existing", "default_ignores")
_REPEATABLE = ("events", "ignore", "requires", "unless", "members")
_OF_A_SET = ("members", "manifest")


def _option_flags(command: Any) -> Any:
    """One flag for each key of WaitOptions."""
    for name, key in reversed((keys(WaitOptions) | {name: keys(SetOptions)[name] for name in _OF_A_SET}).items()):
        spellings = (
            [name.removesuffix("s")] if name in ("events", "members") else [name, *filter(str.islower, key.aliases)]
        )
        flags = ["--" + spelling.replace("_", "-") for spelling in spellings]
        if key.read is values.switch:
            flag = f"{flags[0]}/--no-{flags[0][2:]}" if name in _NEGATABLE else flags[0]
            command = click.option(flag, name, is_flag=True, default=None, help=key.help)(command)
        elif name not in ("path", "set"):
            kind = common.PATH if key.metavar in ("FILE", "DIR") else None
            command = click.option(
                *flags,
                name,
                type=kind,
                metavar=key.metavar,
                multiple=name in _REPEATABLE,
                help=key.help,
                shell_complete=_completer(key.metavar) if "|" in key.metavar else None,
            )(command)
    return command


def _completer(choices: str) -> Any:
    return lambda _context, _param, typed: [choice for choice in choices.split("|") if choice.startswith(typed)]


@click.command()
@click.argument("patterns", nargs=-1, metavar="PATTERN...", type=common.PATH)
@_option_flags
@click.option("--no-remember", is_flag=True, help="Report what is there and whole, delivered or not; store nothing.")
@common.json_option
@click.option("--state", type=common.PATH, help="The state file. Default: FILECUE_STATE, else in your state folder.")
@click.option(
    "--config",
    "config_path",
    type=common.PATH,
    envvar="FILECUE_CONFIG",
    help="Take [agent] and [remotes] from this file.",
)
@click.option("--task", type=common.PATH, help="Run this UnO file monitor definition, in YAML or JSON.")
@common.uno_options
def wait(
    patterns: tuple[str, ...],
    no_remember: bool,
    as_json: bool,
    state: str | None,
    config_path: str | None,
    task: str | None,
    **flags: Any,
) -> None:
    """Wait for a file to land, print it and exit.

    What has been reported is remembered, so a file that came between two runs is not missed and none comes twice.
    Quote each PATTERN; it takes * ? [..] {a,b} and ** for any depth. A DURATION is seconds, or has units: 500ms, 10m,
    1h30m. A SIZE is bytes, or has units: 10KB, 1.5MiB.

    \b
    Examples:
      filecue wait /in/PAY_20261231.csv --timeout 2h
      filecue wait /in/PAY_20261231.csv --timeout 0 --no-remember
      filecue wait 'in/**/*.csv' --batch --exec ./load.sh
      filecue wait 'in/*.dat' --marker '{name}.done' --json
      filecue wait in --member 'EU_{day}.csv' --member 'US_{day}.csv'
      filecue wait 'runs/*' --unit folder --marker CopyComplete.txt
      filecue wait 'sftp://pay@bank.example/out/*.csv' --fetch in

    \b
    Exit codes: 0 found, 1 timed out, 2 wrong usage, 3 path missing, 4 any other failure.
    """
    override = common.take_uno_options(flags)
    settings = override(read_settings(config_path) if config_path else Settings())
    if state is not None:
        settings = msgspec.structs.replace(
            settings, state=common.flag_place().require(Settings, {"state": state}).state
        )
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    if of_a_set := {key: given.pop(key) for key in _OF_A_SET if key in given}:
        given["set"] = of_a_set
    if as_json and given.get("null"):
        raise click.UsageError("give --json or --null, not both")
    if bool(patterns) == bool(task):
        raise click.UsageError("give a PATTERN or --task, not both" if task else "give a PATTERN to wait for")
    if _looks_expanded(patterns):
        say("only these very paths are waited for; if you typed a pattern, put it in quotes")
    password = None
    if task:
        from filecue.importers import uno

        chosen = uno.choose(uno.read_definitions(task), given.pop("name", None), task)
        options, password = chosen.options(common.flag_place(), given, settings), chosen.password
    else:
        options = common.flag_place().require(WaitOptions, {"path": list(patterns), **given})
    if config_path and options.urls:
        from filecue.config.includes import read_remotes

        settings = settings.with_remotes(tables := read_remotes(config_path), folder_of(config_path))
        for name, why in near_misses(options.urls, tables):
            say(f"warning: the url of the remote {name} {why}")
    command = _Command(settings, options, as_json, password, remembers=not no_remember)
    gc.set_threshold(100_000)  # A backlog makes many objects that stay, and few cycles.
    sys.exit(common.run_until_signal(command.run, lambda: 0 if command.is_delivered else None))


def _looks_expanded(arguments: tuple[str, ...]) -> bool:
    """By the words alone, since a stat can hang. The names that a shell gives for one pattern are alike."""
    shapes = {(os.path.dirname(argument), os.path.splitext(argument)[1]) for argument in arguments}
    return len(arguments) > 1 and len(shapes) == 1 and bool(shapes.pop()[1]) and not any(map(has_wildcards, arguments))


class _Command:
    def __init__(
        self, settings: Settings, options: WaitOptions, as_json: bool, password: str | None, *, remembers: bool
    ) -> None:
        self._settings, self._options, self._as_json, self._password = settings, options, as_json, password
        self._remembers = remembers
        self.is_delivered = False

    async def run(self) -> int:
        options = self._options
        async with Engine.open(self._settings, remembers=self._remembers, logs=common.own_logs()) as engine:
            waiter = Wait(
                engine,
                options,
                os.getcwd(),
                password=self._password,
                tell=say,
                existing_as="--existing",
                again_as="--no-remember",
            )
            async with waiter.outcome(explain=True, during=_progress) as result:
                return await self._report(engine, waiter, result)

    async def _report(self, engine: Engine, waiter: Wait, result: WaitResult) -> int:
        options = self._options
        for held in result.unavailable[:_LISTED]:
            say(f"{show(held.path)} is unavailable: {held.reason}")
        if not result:
            await engine.threads.submit(lambda: self._print(waiter))
            _explain_timeout(result)
            return FilecueError.exit_code if waiter.is_blind else options.exit_code
        stdout = 2 if self._as_json or options.null else None  # The command must not spoil what a program reads.
        await deliver(engine.files(), waiter, options, lambda argv: run_attached(engine.threads, argv, stdout=stdout))
        printing = engine.threads.submit(lambda: self._print(waiter), lasting=True)
        with anyio.move_on_after(1, shield=True):  # A signal waits for this, unless the reader is stuck.
            await asyncio.wait([printing])
        await printing
        await waiter.acknowledge()
        self.is_delivered = True
        return 0

    def _print(self, waiter: Wait) -> None:
        if self._as_json:
            data = json.dumps(waiter.result().to_dict()).encode() + b"\n"
        elif self._options.null:
            data = b"".join(os.fsencode(change.handed_on_as) + b"\0" for change in waiter.found)
        else:
            data = os.fsencode("".join(f"{change.event}\t{show(change.handed_on_as)}\n" for change in waiter.found))
        if sys.stdout is None:
            raise BrokenPipeError
        # Not through sys.stdout, whose lock a thread that is stuck on a full pipe would hold at exit.
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            stdout.write(data)


def _explain_timeout(result: WaitResult) -> None:
    for held in result.pending[:_LISTED]:
        say(f"{show(held.path)} is held: {held.reason}")
    if len(result.pending) > _LISTED:
        say(f"{len(result.pending) - _LISTED:,} more are held")
    say("timed out")


async def _progress(monitor: Monitor) -> None:
    """Show how far a long first scan has come."""
    await anyio.sleep(0.7)
    if monitor.has_scanned or not os.isatty(2):
        return
    from rich.console import Console

    with Console(stderr=True).status("scanning") as status:
        while not monitor.has_scanned:
            walk = monitor.sweeper.first_walk
            status.update(f"scanning: {walk.files:,} files in {walk.folders:,} folders")
            await monitor.progress.wait_for(lambda: monitor.has_scanned, time.monotonic() + 0.2)
