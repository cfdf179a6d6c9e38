"""Deliveries in `wait`, `watch` and handlers."""

import asyncio

import pytest

import filecue

from delivery_tables import listing
from harness import eventually


@pytest.fixture
def options(site):
    return {"state": site.state, "settle": 0, "set": {"members": ["b{n}", "a{n}"]}}


def named(changes):
    return [change.path.name for change in changes]


async def test_wait_takes_sets_folders_and_unless(site, options):
    for name in ("a1", "b1", "a2", "b2", "a2.lock", "run/x"):
        site.write(f"in/{name}")
    result = await filecue.wait(site / "in", timeout=0, batch=True, unless="{name}.lock", **options)
    assert named(result.changes) == ["b1", "a1"] and "a2 (waiting for a2.lock to go)" in result.pending[1].reason
    result = await filecue.wait(site / "in/*", unit="folder", settle=0, timeout=0, remember=False)
    assert named(result.changes) == ["run"]


async def test_a_watch_acknowledges_a_set_with_its_last_member(site, options):
    site.write("in/a1"), site.write("in/b1")
    async with filecue.watch(site / "in", **options) as changes:
        assert named([await anext(changes)]) == ["b1"]
    async with filecue.watch(site / "in", **options) as changes:
        first, second = await anext(changes), await anext(changes)
        await changes.retry(second)
        again = [await anext(changes), await anext(changes)]
    assert again == [first, second] and [change.attempt for change in again] == [3, 3]
    assert not await filecue.wait(site / "in", timeout=0, **options)


async def test_a_member_that_changes_before_its_turn_starts_the_set_over(site, options):
    site.write("in/a1"), site.write("in/b1")
    async with filecue.watch(site / "in", **options) as changes:
        await anext(changes)
        site.write("in/a1", "longer")
        assert [(await anext(changes)).size for _ in range(2)] == [1, 6]


async def test_each_batch_is_one_set(site, options):
    async with filecue.watch(site / "in", **options | {"set": {"manifest": "*.md5"}}) as changes:
        site.write("in/1.md5", listing(c="c", a="a")), site.write("in/2.md5", listing(b="b"))
        for name in "abc":
            site.write(f"in/{name}.csv", name)
        batches = changes.batches(max_files=1, max_wait="1h")
        assert sorted([named(await anext(batches)) for _ in range(2)]) == [["b.csv"], ["c.csv", "a.csv"]]
    assert not (await filecue.wait(site / "in", timeout=0, **options | {"set": {"manifest": "*.md5"}})).pending


async def test_a_handler_has_all_of_it(site, options, monkeypatch):
    monkeypatch.chdir(site.root)
    agent, jobs = filecue.Agent(state=options.pop("state")), []

    @agent.on("in/*", sequence=r"(\d+)", duplicates="content", archive="done/{date:%Y}", **options)
    async def load(job):
        jobs.append((job.params["n"], named(job.files)))

    for name, data in {"a1": "1", "b1": "1", "a2": "1", "b2": "1", "a3": "3", "b3": "3", "a5": "5"}.items():
        site.write(f"in/{name}", data)
    async with agent:
        await eventually(lambda: site.query("SELECT count(finished) FROM runs") == 3)
        await asyncio.to_thread(site.cli, "release", "in/a5", "--state", site.state)
        await eventually(lambda: len(site.files("done")) == 5)
    assert jobs == [("1", ["b1", "a1"]), ("3", ["b3", "a3"]), ("5", ["a5"])]
    with pytest.raises(filecue.ConfigError, match="chooses a folder"):
        filecue.Agent(state=site.state).on("in/*", archive="done/{name}")(load)
