"""Giving a command or a handler local copies of those of its files that are on a server."""

import contextlib
from collections.abc import AsyncIterator

from filecue.model.text import show
from filecue.runs.context import StepContext, StepError
from filecue.runs.rules.cursor import Postponed
from filecue_backends.endpoint import Changed, may_pass
from filecue_backends.filesystem import Stat, Unreachable, describe
from filecue_backends.system import accounts
from filecue_backends.urls import is_url

_TRIES = 3  # Admission lets a run go on whose file has gone after its first step.


@contextlib.asynccontextmanager
async def local_copies(context: StepContext, user: str | None) -> AsyncIterator[None]:
    """Within the block, the context gives the copies as the paths. Raises `Postponed` and `StepError`."""
    if context.fetched is None:  # Once for an attempt: an `after` hook sees what the step has left.
        context.fetched = await _fetch(context)
    ours = theirs = context.copies.folder_of(context.run)
    threads, link = context.engine.threads, ours + ".lent"
    try:
        if user:  # The state's folder is closed to others.
            try:
                theirs = await threads.finish(lambda: accounts.lend_copy(accounts.find(user), ours, link), lasting=True)
            except OSError as error:
                raise as_step_error(error, f"cannot copy its files to /tmp for {show(user)}") from None
        places = {url: context.copies.place_of(context.run, url) for url in context.fetched}
        context.local = {url: theirs + place.removeprefix(ours) for url, place in places.items()}
        yield
    finally:
        context.local = {}
        if user:
            await threads.finish(lambda: accounts.end_loan(link), lasting=True)


async def _fetch(context: StepContext) -> list[str]:
    versions = {file.path: file.stat for file in context.all_files if file.stat and is_url(file.path)}
    try:
        if versions:
            await context.copies.provide(
                context.run,
                await _siblings(context, list(versions)) | versions,
                may_change=context.files_may_change,
                may_lack=bool(context.run.cursor.failed_step),  # An error route runs whatever has become of the files.
            )
    except Changed:
        raise await after_a_change(context) from None
    except (Unreachable, OSError) as error:
        what = show(next(iter(versions))) if len(versions) == 1 else "its files"
        raise as_step_error(error, f"cannot fetch {what}") from None
    return list(versions)


async def _siblings(context: StepContext, urls: list[str]) -> dict[str, Stat]:
    """A job finds what its file's gates name beside that file, as it would on a disk."""
    stats = {}
    for path, seen in (await context.custody.look_at_siblings(urls)).items():
        if seen.kind == "unknown":
            raise Unreachable(seen.reason)
        if seen.stat:
            stats[path] = seen.stat
    return stats


async def after_a_change(context: StepContext) -> Exception:
    """What to raise for a file that was not its version when it was read. Mostly that is for admission to settle."""
    cursor = context.run.cursor
    cursor.restarts += 1
    if cursor.restarts > _TRIES and (cursor.failed_step or await context.custody.files_stand()):
        return StepError("its file has changed or gone")
    reason = Postponed("its file has changed while it was being read")
    reason.is_outage = False
    return reason


def as_step_error(error: Exception, what: str) -> Exception:
    return (Postponed if may_pass(error) else StepError)(f"{what}: {describe(error)}")
