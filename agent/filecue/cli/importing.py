"""`filecue import`."""

import click

from filecue.cli import common


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=common.PATH)
def import_(files: tuple[str, ...]) -> None:
    """Print UnO or JobScheduler definitions as agent.toml tables.

    A FILE is a UnO definition in YAML or JSON, JobScheduler 1.x XML, or a folder of such XML. Give a job chain
    together with its jobs, orders and locks. What does not carry over is named on stderr, and a job that cannot run
    as written becomes a step that fails.

    \b
    Example:
      filecue import live/billing/ >> agent.toml
    """
    from filecue.importers.convert import convert

    text, notes = convert(files)
    for note in notes:
        common.say(note)
    click.echo(text.encode(), nl=False)
