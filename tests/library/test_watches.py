"""Batches, attempts, and watches side by side."""

import asyncio
import contextlib
import os
import pickle
import threading
import time

import psutil
import pytest

import filecue
from filecue.detect.waiting import supply
from filecue.store import deliveries
from filecue_backends.system import mapping

from harness import eventually


def named(changes):
    return sorted(change.path.name for change in changes)


async def test_a_full_batch_does_not_wait_and_is_acknowledged_as_one_change_is(site, options, left):
    for name in "abcde":
        site.write(f"in/{name}")
    with pytest.raises(KeyError):
        async with filecue.watch(site / "in", **options) as changes:
            batches = changes.batches(max_files=2, max_wait="1h")
            first, second = await anext(batches), await anext(batches)
            raise KeyError
    assert (len(first), len(second)) == (2, 2)
    assert await left() == sorted(set("abcde") - set(named(first)))


async def test_a_batch_comes_after_max_wait_however_impatient_its_consumer(site, options, left):
    site.write("in/a"), site.write("in/b")
    async with filecue.watch(site / "in", **options) as changes:
        batches, batch = changes.batches(max_wait=0.2), None
        while not batch:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    batch = await anext(batches)
        assert named(batch) == ["a", "b"]
        await changes.retry(pickle.loads(pickle.dumps(min(batch, key=lambda change: change.path))), after="1h")
    assert await left() == ["a"]
    assert not changes.active


async def test_a_cancelled_workers_batch_goes_to_another(site, options):
    site.write("in/a"), site.write("in/b")
    async with filecue.watch(site / "in", **options) as changes:
        batches, held = changes.batches(max_files=2, max_wait="1h"), []

        async def hold():
            held.extend(await anext(batches))
            await asyncio.Future()

        worker = asyncio.create_task(hold())
        await eventually(lambda: held)
        worker.cancel()
        again = await anext(batches)
    assert (set(again), [change.attempt for change in again]) == (set(held), [2, 2])


async def test_wrong_limits_are_named(site, options):
    with pytest.raises(filecue.ConfigError, match="max_files=0: not a whole number"):
        filecue.watch(site / "in", **options).batches(max_files=0)


async def test_a_retry_survives_a_restart_and_a_resend_starts_anew(site, options):
    site.write("in/a")
    async with filecue.watch(site / "in", **options) as changes:
        await changes.retry(await anext(changes))
        await changes.retry(second := await anext(changes), after="1h")
    async with filecue.watch(site / "in", **options) as changes:
        site.write("in/b")
        assert (second.attempt, (await anext(changes)).path.name) == (2, "b")
        assert [(held.path.name, held.reason) for held in changes.pending] == [("a", "waiting for its retry")]
        site.write("in/a", "mended")
        resent = await anext(changes)
        assert (resent.path.name, resent.attempt) == ("a", 1)
    assert site.query("SELECT count(*) FROM deliveries") == 0


async def test_a_reset_forgets_a_retry(site, options):
    site.write("in/a")
    async with filecue.watch(site / "in", **options) as changes:
        await changes.retry(await anext(changes), after="1h")
    site.cli("reset", "consumer")
    async with filecue.watch(site / "in", **options) as changes:
        assert (await anext(changes)).attempt == 1


@pytest.mark.parametrize("poll", [None, "1h"], ids=["by its event", "by the age of its look"])
async def test_a_file_that_was_looked_at_ahead_is_not_handed_on_once_it_is_rewritten(site, options, poll, monkeypatch):
    monkeypatch.setattr(supply.Supply, "_pace", lambda *_: 10)
    monkeypatch.setattr(supply, "FRESH_FOR", 0)
    paths = {site.write(f"in/{name}") for name in "abc"}
    async with filecue.watch(site / "in", poll=poll, **options) as changes:
        paths.remove((await anext(changes)).path)
        ahead = changes._turn.supply._ahead[0]
        with open(ahead.path, "w"):
            if not poll:
                monkeypatch.setattr(supply, "FRESH_FOR", 3600)
                await eventually(lambda: ahead.hinted)
            assert {(await anext(changes)).path, type(site.root)(ahead.path)} == paths


async def test_a_backlog_does_not_keep_the_loop_to_itself(site, options):
    for number in range(300):
        site.write(f"in/{number}")
    async with filecue.watch(site / "in", **options) as changes:
        await anext(changes)
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(280):
            await anext(changes)
        assert other.done()


def resources():
    links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    return psutil.Process().num_threads(), *(sum(end in link for link in links) for end in ("inotify", "state.db-wal"))


async def test_watches_share_until_the_last_has_ended(site, options):
    before, tasks, threads = resources(), asyncio.all_tasks(), set(threading.enumerate())
    folders = [site.write(f"{number}/.keep").parent for number in range(15)]
    async with contextlib.AsyncExitStack() as stack:
        async with filecue.watch(site / "in", **options):  # The first to come is not the last to go.
            watches = [filecue.watch(one, **options | {"name": one.name}) for one in folders * 2]
            await asyncio.gather(*map(stack.enter_async_context, watches))
        more = [now - then for now, then in zip(resources(), before, strict=True)]
        assert more[0] <= 30 and more[1] <= 10 and more[2] == 1
        active = [one for one in watches if one.active]
        made = {site.write(folder / "a") for folder in folders}
        assert {(await anext(one)).path for one in active} == made
    assert (asyncio.all_tasks(), set(threading.enumerate())) == (tasks, threads)


async def test_each_keeps_its_own_state_and_deny(site, options):
    site.write("in/secret/a")
    other = options | {"state": site / "other.db"}
    async with filecue.watch(site / "in/**", deny=[site / "in/secret"], **options) as denying:
        assert named((await filecue.wait(site / "in/**", **other)).changes) == ["a"]
        assert named((await filecue.wait(site / "in/**", **options | {"name": "b"})).changes) == ["a"]
        site.write("in/b")
        assert (await anext(denying)).path.name == "b"


async def test_unnamed_watches_with_other_gates_part_and_repeat_nothing(site, options, left):
    def watch(marker):
        return filecue.watch(site / "in/*.csv", marker=marker, **options | {"name": None})

    def send(name):
        for ending in ("", ".done", ".ok"):
            site.write(f"in/{name}{ending}")

    send("old.csv")
    async with watch("{name}.done") as alone:
        await anext(alone)
    assert site.query("SELECT count(*) FROM snapshots WHERE name NOT LIKE '%+%'") == 1
    for name, markers in (("a.csv", ("{name}.ok", "{name}.done")), ("b.csv", ("{name}.done", "{name}.ok"))):
        send(name)
        async with watch(markers[0]) as one, watch(markers[1]) as other, watch(markers[1]) as twin:
            assert (one.active, other.active, twin.active) == (True, True, False)
            for changes in (one, other):
                assert named(await anext(changes.batches(max_wait=0.1))) == [name]
    assert site.query("SELECT count(*) FROM snapshots") == 2


async def test_a_watch_that_has_parted_can_have_its_gates_edited_again(site, options):
    def watch(**gates):
        return filecue.watch(site / "in/*.csv", **gates, **options | {"name": None})

    for name in ("a.csv", "a.csv.done", "a.csv.meta"):
        site.write(f"in/{name}")
    async with contextlib.AsyncExitStack() as later:
        async with watch():
            parted = await later.enter_async_context(watch(marker="{name}.done"))
        await anext(parted)
    edited = options | {"name": None, "marker": "{name}.done", "requires": "{name}.meta"}
    assert not await filecue.wait(site / "in/*.csv", timeout=0, **edited)
    async with watch() as ungated:  # It still has its own snapshot, and has yet to get the file.
        assert (await anext(ungated)).path.name == "a.csv"


@pytest.mark.parametrize("how", ["watch", "claim"])
async def test_a_file_that_is_rewritten_while_the_state_is_busy_is_not_handed_on(site, options, how, monkeypatch):
    async def receive():
        if how == "claim":
            async with filecue.claim(site / "in", **options) as result:
                return result.changes[0]
        async with filecue.watch(site / "in", **options) as changes:
            return await anext(changes)

    def rewrite_meanwhile(db, snapshot, newer):
        if newer and not rewritten:
            rewritten.append(site.write("in/a", "sent again"))
            time.sleep(2 * supply.FRESH_FOR)
        save(db, snapshot, newer)

    rewritten, save = [], deliveries.save_attempts
    monkeypatch.setattr(deliveries, "save_attempts", rewrite_meanwhile)
    monkeypatch.setattr(mapping, "_WRITE_IN_PLACE", ())  # So each note waits for its commit, as on Btrfs.
    site.write("in/a")
    change = await receive()
    assert (change.size, change.attempt) == (len("sent again"), 1)


async def test_a_batch_can_be_answered_as_a_whole(site, options, left):
    site.write("in/a"), site.write("in/b")
    async with filecue.watch(site / "in", auto_ack=False, **options) as changes:
        batches = changes.batches(max_files=2, max_wait="1h")
        await changes.retry(await anext(batches))
        await changes.ack(await anext(batches))
    assert await left() == []
