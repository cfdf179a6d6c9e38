"""The actions `trigger` and `publish`."""

import time

from filecue.jobs.attempt import StepError, Trial
from filecue.jobs.messages import Message
from filecue.jobs.progress import SUCCESS, Postponed, Result
from filecue.model.text import show
from filecue.store import triggers
from filecue_backends import moves
from filecue_backends.disk import Disk, Stalled
from filecue_backends.paths import fit_name, join, split
from filecue_backends.stats import describe


def _messages(trial: Trial) -> list[Message]:
    if not trial.journal.files:
        raise StepError("this run has no file to hand on")
    return [Message.of(trial.run, trial.step.name, file) for file in trial.journal.files]


async def write_triggers(trial: Trial) -> Result:
    assert trial.step.trigger
    folder, disk = trial.config.absolute(trial.step.trigger), Disk(trial.site.engine.traffic)
    is_daily = trial.step.trigger_counter_reset != "never"
    for message in _messages(trial):
        while True:
            day = time.strftime("%y%m%d")
            number = await trial.site.db.write(triggers.next_number, folder, day, daily=is_daily)
            path = join(folder, fit_name(split(message.file)[1], f".{day}_j{number}.trigger"))
            try:
                if disk.is_stuck(folder):
                    raise Stalled(folder)
                await disk.call(moves.publish, path, message.encode())
            except FileExistsError as error:
                if error.filename == folder:
                    raise StepError(f"{show(folder)} is not a folder") from None
                continue  # Another sender shares the folder.
            except Stalled as error:
                raise Postponed(f"{show(folder)}: {error}") from None
            except OSError as error:
                raise StepError(f"cannot write {show(path)}: {describe(error)}") from None
            trial.say(f"wrote {show(path)}, for the receiver's run {message.key}")
            break
    return SUCCESS


async def publish(trial: Trial) -> Result:
    subject, send = trial.step.publish, trial.site.publish
    if not (subject and send):
        raise Postponed("[nats] is not configured")
    for message in _messages(trial):
        await send(subject, message.key, message.encode())
        trial.say(f"published to {subject}, for the receiver's run {message.key}")
    return SUCCESS
