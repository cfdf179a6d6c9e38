"""The actions `trigger` and `publish`."""

import errno
import time

from filecue.model.messages import Message
from filecue.model.text import show
from filecue.runs import shares
from filecue.runs.attempt import StepError, Trial
from filecue.runs.rules.progress import SUCCESS, Postponed, Result
from filecue.store import triggers
from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import moves
from filecue_backends.local.stats import describe
from filecue_backends.paths import fit_name, join, split, within

_OUTAGES = (errno.EIO, errno.ENOENT, errno.ENOSPC, errno.ENOTCONN, errno.ESTALE, errno.EHOSTDOWN, errno.ETIMEDOUT)


def _messages(trial: Trial) -> list[Message]:
    if not trial.journal.files:
        raise StepError("this run has no file to hand on")
    return [Message.of(trial.run, trial.step.name, file) for file in trial.journal.files]


async def write_triggers(trial: Trial) -> Result:
    assert trial.step.trigger
    folder, disk = trial.config.absolute(trial.step.trigger), Disk(trial.site.engine.traffic)
    await shares.require(trial.site, folder)
    try:
        for message in _messages(trial):
            path = await _write_trigger(trial, disk, folder, message)
            trial.say(f"wrote {show(path)}, for the receiver's run {message.key}")
    except Stalled as error:
        raise Postponed(f"{show(folder)}: {error}") from None
    except OSError as error:
        kind = Postponed if error.errno in _OUTAGES else StepError
        raise kind(f"cannot write to {show(folder)}: {describe(error)}") from None
    return SUCCESS


async def _write_trigger(trial: Trial, disk: Disk, folder: str, message: Message) -> str:
    is_daily = trial.step.trigger_counter_reset != "never"
    while True:
        day = time.strftime("%y%m%d")
        number = await trial.site.db.write(triggers.next_number, folder, day, daily=is_daily)
        path = join(folder, fit_name(split(message.file)[1], f".{day}_j{number}.trigger"))
        try:
            await disk.call(moves.publish, path, message.encode())
        except FileExistsError as error:
            if error.filename and within(folder, error.filename):
                raise StepError(f"{show(error.filename)} is not a folder") from None
        else:  # Otherwise another sender shares the folder, and has this number.
            return path


async def publish(trial: Trial) -> Result:
    subject, send = trial.step.publish, trial.site.publish
    if not (subject and send):
        raise Postponed("[nats] is not configured")
    for message in _messages(trial):
        await send(subject, message.key, message.encode())
        trial.say(f"published to {subject}, for the receiver's run {message.key}")
    return SUCCESS
