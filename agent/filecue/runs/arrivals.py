"""What the configuration makes of a file or a set that is to get a run: its job, parameters and first locks."""

from collections.abc import Sequence

from filecue.config.config import Config
from filecue.model.runs import MANIFEST, RunFile, lock_key
from filecue.runs import duplicates
from filecue.runs.queue import Arrival
from filecue_backends.paths import split


def of(config: Config, monitor: str, files: list[RunFile], hashes: Sequence[bytes | None] = ()) -> Arrival | None:
    """None if no route takes it. A manifest comes last among `files`, and has none of the `hashes`."""
    table, first = config.monitors[monitor], files[0]
    if (way := config.route_for(monitor, split(first.path)[1])) is None:
        return None
    options, locks = table.options, _first_locks(config, monitor, *way)
    if not (options.set or options.regex or table.duplicates or hashes):
        return Arrival(first, *way, locks)
    paths = [file.path for file in files]
    if options.set:
        files = [file.replace(place=place) for place, file in enumerate(files, 1)]
        files[-1] = files[-1].replace(place=MANIFEST) if files[1:] and options.is_manifest(paths[-1]) else files[-1]
    key = duplicates.key_for(table, paths, hashes) if first.event != "delete" else None
    params = {} if table.batch else options.params_of(paths)
    return Arrival(files[0].replace(key=key or first.key), *way, locks, tuple(params.items()), tuple(files[1:]))


def _first_locks(config: Config, monitor: str, chain: str, route: str | None) -> str:
    """A run that stands in line for them from the start is admitted only once. A chain may skip its first step."""
    job = config.job(monitor, route, chain)
    if not (job and job.steps[0].locks) or config.monitors[monitor].batch or not config.is_bare(monitor, route, chain):
        return ""
    return lock_key(job.steps[0].locks)
