"""The actions `trigger` and `publish`."""

import errno
import time
from collections.abc import Awaitable, Callable

from filecue.model.messages import Message
from filecue.model.text import show
from filecue.runs import shares
from filecue.runs.context import StepContext, StepError
from filecue.runs.rules.cursor import SUCCESS, Postponed, Result
from filecue.runtime.engine import Engine
from filecue.store import triggers
from filecue_backends.filesystem import PASSING_ERRORS, Confined, Unreachable, describe
from filecue_backends.paths import Excluded, fit_name, join, split
from filecue_backends.urls import is_url

# It gets the subject, the message's id and its data. It raises `Postponed` or `StepError`.
Publish = Callable[[str, str, bytes], Awaitable[None]]

_MAY_PASS = PASSING_ERRORS | {errno.EIO, errno.ENOENT, errno.ENOSPC}


async def _messages(context: StepContext) -> list[Message]:
    if not context.files:
        raise StepError("this run has no file to hand on")
    if any(is_url(file.path) for file in context.files):
        raise StepError("its file is on a server, where no inbox can take it; use send")
    run, monitor = context.run, context.config.monitors.get(context.run.source)
    options = monitor.options if monitor else None
    vouches = options is not None and options.is_vouched_for and not options.takes_changing_files
    gated = vouches or (run.origin is not None and run.origin.gated)
    hashes = await context.custody.hashes() if gated else {}
    return [Message.of(run, context.step.name, one, gated=gated, digest=hashes.get(one.path)) for one in context.files]


async def write_triggers(engine: Engine, context: StepContext) -> Result:
    assert context.step.trigger
    folder, is_daily = context.config.absolute(context.step.trigger), context.step.trigger_counter_reset != "never"
    await shares.require(engine, folder)
    try:
        for message in await _messages(context):
            path = await _write_trigger(engine, folder, message, is_daily=is_daily)
            context.say(f"wrote {show(path)}, for the receiver's run {message.key}")
    except Unreachable as error:
        raise Postponed(f"{show(folder)}: {error}") from None
    except OSError as error:
        kind = Postponed if error.errno in _MAY_PASS else StepError
        raise kind(f"cannot write to {show(folder)}: {describe(error)}") from None
    return SUCCESS


async def _write_trigger(engine: Engine, folder: str, message: Message, *, is_daily: bool) -> str:
    while True:
        day = time.strftime("%y%m%d")
        number = await engine.db.write(triggers.next_number, folder, day, daily=is_daily)
        path = join(folder, fit_name(split(message.file)[1], f".{day}_j{number}.trigger"))
        try:
            await engine.files().create(Confined(path, folder), message.encode(), Excluded())
        except FileExistsError:  # Another sender shares the folder, and has this number.
            continue
        return path


async def publish(send: Publish, context: StepContext) -> Result:
    subject = context.step.publish
    assert subject
    for message in await _messages(context):
        await send(subject, message.key, message.encode())
        context.say(f"published to {subject}, for the receiver's run {message.key}")
    return SUCCESS
