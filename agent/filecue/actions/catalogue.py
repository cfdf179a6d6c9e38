"""All the actions, by the key that asks for each."""

import functools
from collections.abc import Callable

from filecue.actions import commands, handlers, handoff, hooks, notify, waits
from filecue.runs.context import Action, StepContext
from filecue.runs.rules.cursor import SUCCESS, Result
from filecue.runtime.engine import Engine
from filecue.store import controls
from filecue.store.outbox import Topic


def all_actions(engine: Engine, publish: handoff.Publish, on_message: Callable[[Topic], None]) -> dict[str, Action]:
    bare: dict[str, Action] = {
        **dict.fromkeys(("run", "shell", "call"), commands.run_own_command),
        **dict.fromkeys(("skip", "unskip"), functools.partial(_switch_skipping, engine)),
        "handler": handlers.run_handler,
        "wait": functools.partial(waits.run_wait, engine),
        "trigger": functools.partial(handoff.write_triggers, engine),
        "send": _send,
        "notify": functools.partial(notify.notify, on_message),
        "publish": functools.partial(handoff.publish, publish),
    }
    return {key: functools.partial(hooks.run_with_hooks, engine, action) for key, action in bare.items()}


async def _send(context: StepContext) -> Result:
    from filecue.actions.send import send  # Few agents use it.

    return await send(context)


async def _switch_skipping(engine: Engine, context: StepContext) -> Result:
    step, config = context.step, context.config
    chains = config.chains_named(step.skip or step.unskip, step.exclude)
    if step.skip:
        await engine.db.write(controls.skip, config.able_to_skip(chains, step.only_critical), step.only_critical)
    else:
        await engine.db.write(controls.unskip, chains)
    return SUCCESS
