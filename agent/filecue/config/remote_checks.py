"""What must hold in a configuration for files on servers, and for `send`."""

from collections.abc import Callable

from filecue.config.config import Config
from filecue.config.tables import Place
from filecue.model.remotes import remote_for
from filecue_backends.urls import is_url, root_of


def of_tables(config: Config, place_of: Callable[[str], Place]) -> None:
    first: dict[str, str] = {}
    for name, remote in config.remotes.items():
        if first.setdefault(remote.url, name) != name:
            place_of(name).complain(f"has the same url as {first[remote.url]}; keep one")
    # A table that none of these needs may be for `wait`. One that differs only by a user or a port is a slip.
    untabled = {root_of(url) for url in config.urls if not remote_for(url, config.settings.remotes)}
    for name, remote in config.remotes.items():
        for root in sorted(root for root in untabled if _host(root) == _host(root_of(remote.url))):
            config.warnings.append(place_of(name).say(f"does not apply to {root}/..., which begins otherwise", "url"))


def _host(root: str) -> str:
    return root.rpartition("@")[2].rpartition("/")[2].partition(":")[0]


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
