"""The sweep that all monitors share.

A sweep of its own costs a small monitor far more in wake-ups than in stats. So one pass lists the folders of all
small monitors, and only those in which something differs are woken.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Protocol

import anyio

from filecue_backends.filesystem import Expected, FileSystem

# Each tick finds any name that was made or removed unannounced.
TICK = 8.0
_WOKEN_AT_ONCE = 50  # A thousand walks at once would take more memory than their monitors do.


class Member(Protocol):
    def on_tick(self) -> list[Expected]:
        """What the shared sweep is to check. A monitor that sweeps by itself returns nothing."""

    def on_swept(self, differing: list[str]) -> None: ...

    def on_fault(self, error: Exception) -> None:
        """One of the calls above has raised this."""


class SharedSweep:
    """No error ends it. A member's own error goes back to it, and a pass that fails leaves each to look for itself."""

    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self.members: set[Member] = set()

    async def run(self) -> None:
        while True:
            await anyio.sleep(TICK - time.monotonic() % TICK)
            await self._pass()

    async def _pass(self) -> None:
        asked = []
        for member in self.members:
            with _blaming(member):
                if expected := member.on_tick():
                    asked.append((member, expected))
        same: list[bool] = []
        # Whether a folder hangs or trips a fault, its own monitor then meets that again, and reports it.
        with contextlib.suppress(Exception):
            same = await self._fs.are_unchanged([one for _, its in asked for one in its]) if asked else []
        answers = iter(same)
        woken = 0
        for member, expected in asked:
            differing = [one.visit.folder for one in expected if not next(answers, False)]
            with _blaming(member):
                member.on_swept(differing)
            if differing and (woken := woken + 1) % _WOKEN_AT_ONCE == 0:
                await anyio.sleep(0.05)


@contextlib.contextmanager
def _blaming(member: Member) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        member.on_fault(error)
