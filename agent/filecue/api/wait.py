"""`filecue.claim`, and `filecue.wait`, which is a claim with an empty block."""

import asyncio
import contextlib
import functools
import logging
import os
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Unpack

from filecue.api import keywords
from filecue.api.keywords import Patterns, WaitKeywords
from filecue.detect.waiting.output import deliver
from filecue.detect.waiting.wait import Wait
from filecue.model.options import WaitOptions
from filecue.model.records import WaitResult
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Apart, Pulse
from filecue.store import files
from filecue_backends.system.processes import run_attached

log = logging.getLogger("filecue")


@keywords.listed(WaitKeywords)
async def wait(*patterns: Patterns, **options: Unpack[WaitKeywords]) -> WaitResult:
    """Wait for a change, as `filecue wait` does. What it returns counts as delivered; if it is cancelled, nothing does.

    A timeout is no error: the result is then false, and its `status` is "timeout".
    """
    claimed = _Claim(patterns, options, is_an_attempt=False)
    try:
        async with claimed as result:
            return result
    except asyncio.CancelledError:  # If that came in the last moment, the caller still never sees the result.
        await Apart(claimed.take_back).join()
        raise


@keywords.listed(WaitKeywords)
def claim(*patterns: Patterns, **options: Unpack[WaitKeywords]) -> contextlib.AbstractAsyncContextManager[WaitResult]:
    """As `wait`, but what it finds counts as delivered only if the block ends normally.

    Use it as `async with filecue.claim(...) as result:`. The block runs after a timeout too, with a false result.
    """
    return _Claim(patterns, options, is_an_attempt=True)


class _Claim:
    def __init__(self, patterns: tuple[Patterns, ...], options: Mapping[str, Any], *, is_an_attempt: bool) -> None:
        """An empty block cannot fail, so it need not be counted."""
        options, self._is_an_attempt, self._pid = dict(options), is_an_attempt, 0
        self._remembers = keywords.switch("remember", options.pop("remember", None), default=True)
        self._options, self._settings = keywords.read(WaitOptions, patterns, options, WaitKeywords)
        self._base = os.getcwd()
        self._apart: Apart[None] | None = None
        self._pulse = Pulse()
        self._result: WaitResult | None = None
        self._has_succeeded: bool | None = None  # Whether the block has, once it has ended.
        self._delivered: Wait | None = None

    async def __aenter__(self) -> WaitResult:
        if self._apart:
            raise RuntimeError("a claim can be entered only once")
        self._apart = apart = Apart(self._run)
        self._pid = os.getpid()
        apart.task.add_done_callback(lambda _: self._pulse.fire())
        try:
            await self._pulse.wait_for(lambda: self._result is not None or apart.task.done())
        except BaseException:
            await apart.stop()
            raise
        if apart.task.done():
            apart.task.result()
        assert self._result is not None
        return self._result

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._apart
        if os.getpid() != self._pid:  # A forked child is on its way out. Its parent's block is the one that counts.
            return
        if kind and not issubclass(kind, Exception):
            await self._apart.stop()
            return
        self._has_succeeded = kind is None
        self._pulse.fire()
        await self._apart.join()
        if kind is None:
            self._apart.task.result()

    async def take_back(self) -> None:
        if (waiter := self._delivered) and self._remembers:
            async with Engine.open(self._settings) as engine:
                updates = [update.reversed() for update in waiter.updates]
                await engine.db.write(files.advance, waiter.snapshot, updates, only_if_unchanged=True)

    async def _run(self) -> None:
        options, base = self._options, self._base
        async with Engine.open(self._settings, remembers=self._remembers) as engine:
            waiter = Wait(engine, options, base, tell=log.info, again_as="remember=False", counts=self._is_an_attempt)
            async with waiter.outcome(explain=True) as result:
                if result:
                    run = functools.partial(run_attached, engine.threads, cwd=base)
                    await deliver(engine.files(), waiter, options, run)
                self._result = waiter.result()
                self._pulse.fire()
                await self._pulse.wait_for(lambda: self._has_succeeded is not None)
                if result and self._has_succeeded:
                    self._delivered = waiter  # Already, since the write happens even if this task is cancelled.
                    await waiter.acknowledge()
                elif result:  # Or one file that always fails would keep all others waiting.
                    await waiter.send_to_back()
