"""What must hold in a configuration for files on servers, and for `send`."""

from collections.abc import Callable

from filecue.config.config import Config
from filecue.config.tables import Place
from filecue.model.remotes import near_misses
from filecue_backends.urls import is_url, root_of


def of_tables(config: Config, place_of: Callable[[str], Place]) -> None:
    first: dict[str, str] = {}
    for name, remote in config.remotes.items():
        if first.setdefault(remote.url, name) != name:
            place_of(name).complain(f"has the same url as {first[remote.url]}; keep one")
    for name, why in near_misses(config.urls if config.remotes else (), config.remotes):
        config.warnings.append(place_of(name).say(why, "url"))


def of_source(config: Config, place: Place, name: str) -> None:
    source, monitor = config.sources[name], config.monitors.get(name)
    roots = {root_of(text) for text in monitor.options.path} if monitor else {""}
    for key, folder in (("archive", source.archive), ("quarantine", source.quarantine)):
        if folder and is_url(folder) and roots != {root_of(folder)}:
            advice = "its URL must begin as those of the files do; to deliver them elsewhere, use send"
            place.complain(f"must be on this host, or on the server that has the files: {advice}", key, folder)
    if monitor is None:
        return
    options, tasks = monitor.options, list(config.tasks_of(name))
    if any(task.send for task in tasks):
        if options.unit == "folder":
            place.complain("send delivers files, and no folder", "unit", "folder")
        if options.user:
            place.complain("send would read the files as the agent's user, and not as this one", "user", options.user)
    if options.urls and any(task.trigger or task.publish for task in tasks):
        place.complain("trigger and publish hand on a path, and a job's copy of a server's file is private; use send")
    if options.urls and name in config.editors:
        place.complain("edits_file is for this host's files, and an edit of a copy would be lost; write another file")
