"""The action `wait`."""

import functools

import msgspec

from filecue.actions import commands
from filecue.config import placeholders
from filecue.config.schema import Command
from filecue.detect.spec import Spec
from filecue.detect.waiting.output import deliver
from filecue.detect.waiting.wait import Wait
from filecue.model import patterns
from filecue.model.options import WaitOptions
from filecue.model.runs import FoundFile, RunFile
from filecue.model.text import show
from filecue.runs.context import StepContext
from filecue.runs.rules.cursor import SUCCESS, Result, failure
from filecue.runtime.engine import Engine
from filecue.store import run_files


async def run_wait(engine: Engine, context: StepContext) -> Result:
    if context.run.cursor.delivered:  # A crash came after the changes were taken, while a hook ran.
        return SUCCESS
    context.give_up_slot()
    context.is_waiting = True
    options, base = _options(context), context.config.base
    # Each step is a consumer of its own, whatever else waits for the same files.
    name = f"{context.run.chain}/{context.step.name}:{Spec(options=options, base=base).snapshot_name()}"
    wait = Wait(engine, options, base, name=name, tell=context.say, existing_as="existing = true")
    env = commands.environment(context, context.step)

    async def run(argv: list[str], *, edits: bool) -> int:
        return (await context.launch(argv, env, None, is_own=True, edits=edits)).code

    async with wait.outcome(explain=True) as result:
        context.is_waiting = False
        for held in (*result.unavailable, *result.pending[:20]):
            context.say(f"{show(held.path)}: {held.reason}")
        if wait.is_blind and not result:
            return failure(f"timed out while {show(result.unavailable[0].path)} was unavailable", 4)
        if not result:
            return failure("timed out", options.exit_code)
        # The command is told of the run's own files too, and the last look at those was before the wait.
        if options.exec and not context.run.cursor.failed_step and not await context.custody.files_stand():
            return Result("skipped", "its file changed while it waited", starts_over=True)
        async with context.custody.editing(context.step.edits) as edits:
            await deliver(engine.files(), wait, options, functools.partial(run, edits=edits))
            _take(context, wait)
            await context.journal.commit()
    return SUCCESS


def _options(context: StepContext) -> WaitOptions:
    options = context.step.wait
    assert options

    def filled(text: str | None) -> str | None:
        return text and placeholders.fill(text, context.value_of)

    def literal(name: str) -> str:
        """A value matches only itself, whatever wildcards a file's name has in it."""
        return patterns.quote(context.value_of(name))

    return msgspec.structs.replace(
        options,
        path=tuple(placeholders.fill(text, literal) for text in options.path),
        name=filled(options.name),
        output_file=filled(options.output_file),
        exec=tuple(commands.arguments(context, Command(run=options.exec))) if options.exec else (),
        timeout=context.step.timeout if options.timeout is None else options.timeout,
    )


def _take(context: StepContext, wait: Wait) -> None:
    """The changes are acknowledged in the transaction that gives them to the run."""
    journal, run, by_content = (
        context.journal,
        context.run,
        context.step.wait and context.step.wait.compare == "content",
    )
    files = []
    for entry, update in zip(wait.found, wait.updates, strict=True):
        row = update.after
        files.append(
            RunFile(update.path, entry.event, row.stat if row else None, row.digest if row and by_content else None)
        )
    for file in files[:100]:
        context.say(f"{file.event} {show(file.path)}")
    run.params |= {"wait_path": files[0].path, "wait_event": files[0].event, "wait_count": str(len(files))}
    run.cursor.delivered = True
    # A later wait may be for the next version of what an earlier one found, and then the run has that one.
    bases = {entry.path: min(entry.folder.scope.bases, key=len, default="/") for entry in wait.found}
    newest = {file.path: FoundFile(context.step.name, wait.snapshot, bases[file.path], file) for file in files}
    journal.found = found = [*(one for one in journal.found if one.file.path not in newest), *newest.values()]
    journal.note(wait.record_delivery)
    journal.note(lambda db: run_files.save_found(db, run.seq, found))
    if not journal.files:
        journal.files = files
        for file in files:
            journal.note(functools.partial(run_files.add, run=run, file=file, slot=None))
