import asyncio
import contextlib
import os

import pytest

import filecue
from filecue_backends.system import linux

from harness import PATIENCE, eventually

SETTLE = 0.1


class Probe:
    """One snapshot, seen through `watch` and through `wait`. Changes read as "create a.csv", relative to in/."""

    def __init__(self, site, backend):
        self._site, self.sees_writers = site, backend != "unknown"
        self._poll = 0.03 if backend == "polling" else None
        self.use("in/**/*")

    def use(self, *patterns, **options):
        self._patterns = [f"{self._site.root}/{pattern}" for pattern in patterns]
        self._options = {
            "state": self._site.state,
            "settle": SETTLE,
            "events": ["create", "modify", "delete"],
        } | options

    def _spell(self, change):
        return f"{change.event} {os.path.relpath(change.path, self._site / 'in')}"

    async def look(self, **options):
        self.result = await filecue.wait(*self._patterns, timeout=0, batch=True, **self._options | options)
        return sorted(map(self._spell, self.result.changes))

    async def baseline(self):
        await asyncio.sleep(SETTLE + 0.02)  # What changed within one settle before a first run counts as new.
        assert await self.look() == []

    @contextlib.asynccontextmanager
    async def watching(self):
        """Afterwards, nothing may be left that the test did not take."""
        async with filecue.watch(*self._patterns, poll=self._poll, auto_ack=False, **self._options) as self.changes:
            yield self.changes
        assert await self.look() == []

    async def take(self, count=1):
        self.taken = []
        async with asyncio.timeout(PATIENCE):
            for _ in range(count):
                self.taken.append(await anext(self.changes))
                await self.changes.ack(self.taken[-1])
        return sorted(map(self._spell, self.taken))

    async def held(self, name, reason):
        await eventually(lambda: any(held.path.name == name and reason in held.reason for held in self.changes.pending))


@pytest.fixture(params=["events", "polling", "unknown"])
def probe(request, site, monkeypatch):
    """With "unknown", every Linux-only call answers as it does on macOS."""
    monkeypatch.setattr(linux, "AVAILABLE", linux.AVAILABLE and request.param != "unknown")
    return Probe(site, request.param)
