"""The action `wait`."""

import msgspec

from filecue.actions import commands
from filecue.config import placeholders
from filecue.config.schema import Command
from filecue.detect.context import Spec
from filecue.detect.waiting.output import deliver
from filecue.detect.waiting.wait import Wait
from filecue.model import patterns
from filecue.model.options import WaitOptions
from filecue.model.runs import RunFile
from filecue.model.text import show
from filecue.runs.attempt import Trial
from filecue.runs.rules.progress import SUCCESS, Result, failure
from filecue.store import runs
from filecue.store.database import Db
from filecue_backends.system.processes import Process


async def run_wait(trial: Trial) -> Result:
    if trial.run.cursor.delivered:  # A crash came after the changes were taken, while a hook ran.
        return SUCCESS
    trial.give_up_slot()
    trial.is_waiting = True
    options, base, engine = _options(trial), trial.config.base, trial.site.engine
    # Each step is a consumer of its own, whatever else waits for the same files.
    name = f"{trial.run.chain}/{trial.step.name}:{Spec(options=options, base=base).snapshot_name()}"
    wait = Wait(engine, options, base, name=name, tell=trial.say, existing_as="existing = true")
    env = commands.environment(trial, trial.step, trial.job())

    def run(process: Process, argv: list[str]) -> int:
        return process.run(argv, cwd=base, env=env, output=trial.output)

    async with wait.outcome(explain=True) as result:
        trial.is_waiting = False
        for held in (*result.unavailable, *result.pending[:20]):
            trial.say(f"{show(held.path)}: {held.reason}")
        if wait.is_blind and not result.changes:
            return failure(f"timed out while {show(result.unavailable[0].path)} was unavailable", 4)
        if not result.changes:
            return failure("timed out", options.exit_code)
        await deliver(engine, wait, options, run)
        _take(trial, wait)
        await trial.journal.commit()
    return SUCCESS


def _options(trial: Trial) -> WaitOptions:
    options = trial.step.wait
    assert options

    def filled(text: str | None) -> str | None:
        return text and placeholders.fill(text, trial.value_of)

    return msgspec.structs.replace(
        options,
        # A value matches only itself, whatever wildcards a file's name has in it.
        path=tuple(placeholders.fill(text, lambda name: patterns.quote(trial.value_of(name))) for text in options.path),
        name=filled(options.name),
        output_file=filled(options.output_file),
        exec=tuple(commands.arguments(trial, Command(run=options.exec))) if options.exec else (),
        timeout=trial.step.timeout if options.timeout is None else options.timeout,
    )


def _take(trial: Trial, wait: Wait) -> None:
    """The changes are acknowledged in the transaction that gives them to the run."""
    journal, run = trial.journal, trial.run
    pairs = zip(wait.result.changes, wait.updates, strict=True)
    found = [RunFile(update.path, change.event, update.after and update.after.stat) for change, update in pairs]
    for file in found[:100]:
        trial.say(f"{file.event} {show(file.path)}")
    run.params |= {"wait_path": found[0].path, "wait_event": found[0].event, "wait_count": str(len(found))}
    run.cursor.delivered = True
    journal.note(wait.record_delivery)

    def adopt(db: Db) -> None:
        for file in found:
            runs.add_file(db, run.seq, run.source, file, None)

    if not journal.files:
        journal.files = found
        journal.note(adopt)
