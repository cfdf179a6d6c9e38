"""The action `wait`."""

import functools
from collections.abc import Callable

import msgspec

from filecue.actions import commands
from filecue.config import placeholders
from filecue.config.schema import Chain, Command
from filecue.detect.spec import Spec
from filecue.detect.waiting.output import deliver, pass_on
from filecue.detect.waiting.wait import Wait
from filecue.model import patterns, values
from filecue.model.options import WaitOptions
from filecue.model.runs import FoundFile, RunFile
from filecue.model.text import show
from filecue.runs import found
from filecue.runs.context import StepContext, StepError
from filecue.runs.rules.cursor import SUCCESS, Result, failure
from filecue.runtime.engine import Engine
from filecue.store import run_files


async def run_wait(engine: Engine, context: StepContext) -> Result:
    if context.run.cursor.delivered:  # A crash came after the changes were taken, while a hook ran.
        return SUCCESS
    context.give_up_slot()
    context.is_waiting = True
    options, base = _options(context), context.config.base_of(context.step)
    # Each step is a consumer of its own, whatever else waits for the same files.
    name = f"{context.run.chain}/{context.step.name}:{Spec(options=options, base=base).snapshot_name()}"
    wait = Wait(engine, options, base, name=name, tell=context.say, existing_as="existing = true")
    env = commands.environment(context, context.step)

    async def run(argv: list[str], *, edits: bool) -> int:
        return (await context.launch(context.step, argv, env, None, edits=edits)).code

    if (
        context.run.cause == "replay"
        and context.journal.files
        and not options.fetch
        and (again := await _still_there(engine, context, options, name))
    ):
        context.is_waiting = False
        async with context.custody.editing(context.step.edits) as edits:
            paths, command = [one.file.path for one in again], functools.partial(run, edits=edits)
            if failed := await pass_on(engine.files(), paths, options, wait.output_file, command):
                return failure(failed)
            _take(context, options, again)
            await context.journal.commit()
        return SUCCESS

    async with wait.outcome(explain=True) as result:
        context.is_waiting = False
        for held in (*result.unavailable, *result.pending[:20]):
            context.say(f"{show(held.path)}: {held.reason}")
        if wait.is_blind and not result:
            return failure(f"timed out while {show((result.unavailable or result.pending)[0].path)} was unavailable", 4)
        if not result:
            return failure("timed out", options.exit_code)
        # The command is told of the run's own files too, and the last look at those was before the wait.
        if options.exec and not context.run.cursor.failed_step and not await context.custody.files_stand():
            return Result("skipped", "its file changed while it waited", starts_over=True)
        async with context.custody.editing(context.step.edits) as edits:
            await deliver(engine.files(), wait, options, functools.partial(run, edits=edits))
            context.journal.note(wait.record_delivery)
            _take(context, options, _found_by(context.step.name, options, wait), wait.found[0].copy)
            await context.journal.commit()
    return SUCCESS


async def _still_there(engine: Engine, context: StepContext, options: WaitOptions, name: str) -> list[FoundFile]:
    """What the step has delivered for this run's file before, if all of it stands unchanged."""
    base, own = context.config.base_of(context.step), context.journal.files[0].path
    named = [pattern.fixed for pattern in options.patterns_from(base) if not pattern.segments]
    earlier = await engine.db.read(found.earlier, context.step.name, options.name or name, own, named)
    compared = await found.compare(engine, Chain(steps=(context.step,)), base, earlier)
    stands = all(one.comparison.relation == "same" and not one.comparison.hold for one in compared)
    return earlier if stands and len(compared) == len(earlier) else []


def _options(context: StepContext) -> WaitOptions:
    options = context.step.wait
    assert options

    def filled(text: str | None) -> str | None:
        return text and placeholders.fill(text, context.value_of)

    def as_a_path(text: str, value_of: Callable[[str], str]) -> str:
        context.refuse_to_climb(text)
        path = placeholders.fill(text, value_of)
        return f"./{path}" if path.startswith("~") and not text.startswith("~") else path

    def literal(name: str) -> str:
        """A value matches only itself, whatever wildcards a file's name has in it."""
        return patterns.quote(context.value_of(name))

    return msgspec.structs.replace(
        options,
        path=tuple(_if_a_sound_url(as_a_path(text, literal)) for text in options.path),
        name=filled(options.name),
        output_file=options.output_file and as_a_path(options.output_file, context.value_of),
        exec=tuple(commands.arguments(context, Command(run=options.exec))) if options.exec else (),
        timeout=context.step.timeout if options.timeout is None else options.timeout,
    )


def _if_a_sound_url(pattern: str) -> str:
    """A parameter can make one, which `check` has not seen."""
    try:
        return values.location_if_url(pattern)
    except ValueError as error:
        raise StepError(f"cannot use its path: {error}") from None


def _found_by(step: str, options: WaitOptions, wait: Wait) -> list[FoundFile]:
    files = []
    for entry in wait.found:
        row, base = entry.update().after, min(entry.folder.scope.bases, key=len, default="/")
        stat, digest = (row.stat, row.digest if options.compare == "content" else None) if row else (None, None)
        files.append(FoundFile(step, wait.snapshot, base, RunFile(entry.path, entry.event, stat, digest)))
    return files


def _take(context: StepContext, options: WaitOptions, new: list[FoundFile], copy: str = "") -> None:
    """The changes are acknowledged in the transaction that gives them to the run. `copy` is that of the first."""
    journal, run, files = context.journal, context.run, [one.file for one in new]
    for file in files[:100]:
        context.say(f"{file.event} {show(file.path)}")
    run.params |= {} if options.batch else options.params_of([file.path for file in files])
    run.params |= {"wait_path": copy or files[0].path, "wait_event": files[0].event, "wait_count": str(len(files))}
    run.cursor.delivered = True
    # A later wait may be for the next version of what an earlier one found, and then the run has that one.
    newest = {one.file.path: one for one in new}
    journal.found = all_found = [*(one for one in journal.found if one.file.path not in newest), *newest.values()]
    journal.note(lambda db: run_files.save_found(db, run.seq, all_found))
    if not journal.files:
        journal.files = [file.replace(place=place) for place, file in enumerate(files, 1)] if options.set else files
        for file in journal.files:
            journal.note(functools.partial(run_files.add, run=run, file=file, slot=None))
