"""`filecue init`, `check` and `completion`."""

import importlib.resources
import os
import shutil
import sys
from collections.abc import Iterator

import click
from click.shell_completion import get_completion_class

from filecue.cli import common
from filecue.config import placeholders
from filecue.config.config import Config
from filecue.config.load import load
from filecue.daemon import extras
from filecue.model.errors import ConfigError
from filecue.model.text import count, show
from filecue_backends.system import accounts


@click.command()
@common.config_option
@common.json_option
def init(config_path: str, as_json: bool) -> None:
    """Write a starter configuration, and make its inbox."""
    starter = importlib.resources.files("filecue.config").joinpath("starter.toml").read_bytes()
    folder = os.path.dirname(os.path.abspath(config_path))
    if os.path.lexists(config_path):
        raise ConfigError(f"{show(config_path)} exists; it was left as it is")
    os.makedirs(os.path.join(folder, "inbox"), exist_ok=True)
    with open(config_path, "xb") as file:
        file.write(starter)
    if as_json:
        common.print_json({"config": os.path.abspath(config_path)})
    else:
        click.echo(f"Wrote {show(config_path)}. Start `filecue run`, then drop a CSV file into inbox/.")


@click.command()
@common.config_option
@common.json_option
def check(config_path: str, as_json: bool) -> None:
    """Report every error in the configuration."""
    errors: tuple[str, ...] = ()
    warnings: list[str] = []
    try:
        config = load(config_path, follow_links=True)
        warnings = [*config.warnings, *extras.missing(config), *_missing_programs(config)]
        if mistakes := [*_unknown_users(config), *_unusable_urls(config)]:
            raise ConfigError(*mistakes)
        if config.nats and config.nats.credentials_file and not any(extras.missing_packages(config)):
            from filecue.sources.nats_credentials import read_credentials

            read_credentials(config.absolute(config.nats.credentials_file))
    except ConfigError as error:
        if not as_json:
            raise
        errors = error.problems
    if as_json:
        common.print_json({"ok": not errors, "errors": errors, "warnings": warnings})
        sys.exit(ConfigError.exit_code if errors else 0)
    for warning in warnings:
        common.say(f"warning: {warning}")
    parts = [count(len(config.monitors), "monitor"), count(len(config.chains), "chain")]
    inboxes = [f"{len(config.inboxes)} inbox{'es' * (len(config.inboxes) > 1)}"] if config.inboxes else []
    click.echo(f"{show(config_path)} is valid: {', '.join(parts + inboxes)}")


def _unknown_users(config: Config) -> Iterator[str]:
    for user, where in config.users.items():
        try:
            accounts.find(user)
        except OSError as error:
            yield f"{where}: {error.strerror}"


def _unusable_urls(config: Config) -> Iterator[str]:
    """One that cannot be read from here has a warning already."""
    if not config.notifiers or any(extras.missing_packages(config)):
        return
    from filecue.daemon import notifiers

    yield from common.run_until_signal(lambda: notifiers.unusable(config))


def _missing_programs(config: Config) -> Iterator[str]:
    jobs = [*config.chains.values(), *(job for source in config.sources for _, job in config.jobs_of(source))]
    hooks = (command for hook in config.hooks.values() for command in (hook.before, hook.after) if command)
    commands = [*(step for job in jobs for step in job.steps if "PATH" not in step.env), *hooks]
    for program, base in sorted({(command.run[0], config.base_of(command)) for command in commands if command.run}):
        located = os.path.join(base, program) if "/" in program else program
        if not placeholders.names_in(program) and not shutil.which(located):
            yield f"{show(program)} is not found, or is not executable"


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    \b
    Example, for ~/.bashrc:
      eval "$(filecue completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "filecue", "_FILECUE_COMPLETE").source())
