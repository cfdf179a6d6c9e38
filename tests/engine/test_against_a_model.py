"""Random file operations and restarts, checked against a model: nothing is lost and nothing comes twice."""

import asyncio
import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import filecue

from harness import PATIENCE

NAMES = st.sampled_from(["a", "b", "x/a", "x/b", "x/y/a", "z/a"])
FOLDERS = st.sampled_from(["x", "z"])


class Folder(RuleBasedStateMachine):
    """Every write has a size of its own, so a change says exactly which version it reports."""

    poll = None

    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.root = self.top / "in"
        self.root.mkdir()
        self.options = {"state": self.top / "state.db", "settle": 0.01, "events": ["create", "modify", "delete"]}
        self.loop, self.stack = asyncio.Runner(), contextlib.AsyncExitStack()
        self.sizes, self.told, self.changes = itertools.count(1), {}, None

    def on_disk(self):
        return {path: path.stat().st_size for path in self.root.rglob("*") if path.is_file()}

    def hear(self, change):
        assert (change.event == "create") == (change.path not in self.told), change
        assert change.size != self.told.get(change.path), f"{change} came twice"
        self.told[change.path] = change.size
        if change.event == "delete":
            del self.told[change.path]

    def place(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def bump(self, path):
        os.truncate(path, next(self.sizes))

    @initialize()
    def start(self):
        watch = filecue.watch(self.root / "**/*", poll=self.poll, auto_ack=False, **self.options)
        self.changes = self.loop.run(self.stack.enter_async_context(watch))

    @rule(name=NAMES)
    def write(self, name):
        self.place(name).write_bytes(b"x" * next(self.sizes))

    @rule(name=NAMES)
    def deliver_by_rename(self, name):
        (self.top / "draft").write_bytes(b"x" * next(self.sizes))
        (self.top / "draft").rename(self.place(name))

    @rule(name=NAMES)
    def delete(self, name):
        (self.root / name).unlink(missing_ok=True)

    @rule(old=NAMES, new=NAMES)
    def rename(self, old, new):
        if (self.root / old).exists():
            self.bump((self.root / old).rename(self.place(new)))

    @rule(old=FOLDERS, new=FOLDERS)
    def move_folder(self, old, new):
        shutil.rmtree(self.root / new, ignore_errors=True)
        if (self.root / old).exists():
            for path in (self.root / old).rename(self.root / new).rglob("?"):
                if path.is_file():
                    self.bump(path)

    @rule(name=NAMES)
    def chmod(self, name):
        with contextlib.suppress(FileNotFoundError):
            (self.root / name).chmod(0o640)

    @rule(acknowledge=st.booleans())
    def restart(self, acknowledge):
        if self.told != self.on_disk():
            self.loop.run(self.take(acknowledge))
        self.loop.run(self.stack.aclose())
        self.start()

    async def take(self, acknowledge=True):
        change = await asyncio.wait_for(anext(self.changes), PATIENCE)
        if acknowledge:
            self.hear(change)
            await self.changes.ack(change)

    @rule()
    def catch_up(self):
        while self.told != self.on_disk():
            self.loop.run(self.take())

    def teardown(self):
        try:
            self.loop.run(self.stack.aclose())
            result = self.loop.run(filecue.wait(self.root / "**/*", timeout=0, batch=True, **self.options))
            for change in result.changes:
                self.hear(change)
            assert self.told == self.on_disk()
        finally:
            self.loop.close()
            shutil.rmtree(self.top)


@pytest.mark.parametrize("poll", [None, 0.01], ids=["events", "polling"])
def test_nothing_is_lost_or_doubled(poll):
    machine = type("Machine", (Folder,), {"poll": poll})
    run_state_machine_as_test(machine, settings=settings(max_examples=20, stateful_step_count=30))
