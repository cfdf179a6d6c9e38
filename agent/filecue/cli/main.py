"""The `filecue` command. A command's module is imported only when it is used."""

import contextlib
import gc
import importlib
import os
import signal
import sys

import click

from filecue.model.errors import FilecueError
from filecue.model.text import one_line, suggestion, with_cause

_SECTIONS = {
    "Wait for files": {"wait": "wait", "steady": "steady"},
    "Run the agent": {"init": "setup", "check": "setup", "run": "run", "import": "importing"},
    "See what happens": dict.fromkeys(("status", "explain"), "inspect")
    | dict.fromkeys(("history", "logs"), "history")
    | dict.fromkeys(("due", "audit"), "oversight")
    | {"show": "chains"},
    "Steer it": dict.fromkeys(("submit", "skip", "unskip"), "chains")
    | dict.fromkeys(("retry", "replay", "release", "cancel", "pause", "resume", "reset"), "repair"),
    "Shell": {"completion": "setup"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


def _cause(error: OSError) -> str:
    """The error of `os.getcwd` names no file."""
    try:
        os.getcwd()
    except FileNotFoundError:
        if isinstance(error, FileNotFoundError) and not error.filename:
            return "the current folder has been deleted; change to another"
    return str(error)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            ctx.fail(one_line(f'there is no command "{cmd_name}"') + suggestion(cmd_name, _MODULES))
        found = vars(importlib.import_module(f"filecue.cli.{_MODULES[cmd_name]}")).values()
        return next(one for one in found if isinstance(one, click.Command) and one.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl([(f"{one.name:10}", one.get_short_help_str(66)) for one in commands])

    def invoke(self, ctx: click.Context) -> None:
        """Click would turn Ctrl-C and a closed pipe into exit code 1, which here means a timeout."""
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except FilecueError as error:
            for line in getattr(error, "problems", [str(error)]):
                click.echo(f"filecue: {one_line(line)}", err=True)
            sys.exit(error.exit_code)
        except click.UsageError as error:
            message = with_cause(error.format_message(), " ".join(sys.argv[1:]), "the command line")
            raise click.UsageError(message, error.ctx) from None
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python would fail again as it flushes at exit.
            if isinstance(error, BrokenPipeError):
                sys.exit(128 + signal.SIGPIPE)
            with contextlib.suppress(OSError):
                click.echo(f"filecue: {one_line(_cause(error))}", err=True)
            sys.exit(FilecueError.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="filecue")
def cli() -> None:
    """Act on files when they land.

    \b
    Examples:
      filecue wait 'in/*.csv' --timeout 10m     wait for one whole file, and print it
      filecue init && filecue run               run a job for every file
      filecue explain inbox/a.csv               why did it fire, or not?
    """


def main() -> None:
    gc.freeze()  # All that is imported stays, so no collection need walk it.
    gc.set_threshold(10_000)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If our parent has left it ignored, no exit code would reach us.
    try:
        cli(prog_name="filecue")
    except Exception:  # Python's own exit code for this would be 1, which a script takes for a timeout.
        import traceback

        traceback.print_exc()
        sys.exit(FilecueError.exit_code)
    finally:
        gc.freeze()  # With thousands of monitors, the collection at exit would take a second.
