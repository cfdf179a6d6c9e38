"""`filecue.wait`."""

import asyncio
import functools
import logging
import os
from typing import Unpack

from filecue.api import keywords
from filecue.api.keywords import PathLike, WaitKeywords
from filecue.detect.waiting.output import deliver
from filecue.detect.waiting.wait import Wait
from filecue.model.options import WaitOptions
from filecue.model.records import WaitResult
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Apart
from filecue.store import files
from filecue_backends.system.processes import run_attached

log = logging.getLogger("filecue")


async def wait(*patterns: PathLike | list[PathLike], **options: Unpack[WaitKeywords]) -> WaitResult:
    """Wait for a change, as `filecue wait` does. What it returns counts as delivered; if it is cancelled, nothing does.

    A timeout is no error: the result's `status` is then "timeout".
    """
    chosen, settings = keywords.read(WaitOptions, patterns, options)
    base = os.getcwd()
    acknowledged: list[Wait] = []

    async def work() -> WaitResult:
        async with Engine.open(settings) as engine:
            waiter = Wait(engine, chosen, base, tell=log.info)
            async with waiter.outcome() as result:
                if result.changes:
                    await deliver(
                        engine.files(), waiter, chosen, functools.partial(run_attached, engine.threads, cwd=base)
                    )
                    await waiter.acknowledge()
                    acknowledged.append(waiter)
            return result

    async def take_back() -> None:
        async with Engine.open(settings) as engine:
            updates = [update.reversed() for update in acknowledged[0].updates]
            await engine.db.write(files.advance, acknowledged[0].snapshot, updates, only_if_unchanged=True)

    apart = Apart(work)
    try:
        result = await asyncio.shield(apart.task)
    except asyncio.CancelledError:
        try:
            await apart.stop()
        finally:
            if acknowledged:  # In the last moment, but the caller will never see the result.
                await Apart(take_back).join()
        raise
    assert result is not None
    return result
