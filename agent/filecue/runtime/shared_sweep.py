"""The tick that all monitors share.

A sweep of its own costs a small monitor far more in wake-ups than in stats. So one pass lists the folders of all
small monitors, and only those in which something differs are woken.
"""

import contextlib
import time
from typing import Protocol

import anyio

from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import scan

# Each tick finds any name that was made or removed unannounced.
TICK = 8.0
_WOKEN_AT_ONCE = 50  # A thousand walks at once would take more memory than their monitors do.


class Beat(Protocol):
    def on_tick(self) -> list[scan.Expected]:
        """What the patrol is to check. A monitor that sweeps by itself returns nothing."""

    def on_patrolled(self, differing: list[str]) -> None: ...


class SharedSweep:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.beats: set[Beat] = set()

    async def run(self) -> None:
        while True:
            await anyio.sleep(TICK - time.monotonic() % TICK)
            await self._pass()

    async def _pass(self) -> None:
        asked = [(beat, expected) for beat in self.beats if (expected := beat.on_tick())]
        same: list[bool] = []
        with contextlib.suppress(Stalled):  # Then each monitor finds out for itself which folder hangs.
            same = await self._disk.call(scan.are_unchanged, [one for _, its in asked for one in its]) if asked else []
        answers = iter(same)
        woken = 0
        for beat, expected in asked:
            beat.on_patrolled(differing := [one.visit.folder for one in expected if not next(answers, False)])
            if differing and (woken := woken + 1) % _WOKEN_AT_ONCE == 0:
                await anyio.sleep(0.05)
