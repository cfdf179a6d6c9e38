"""Many monitors in one process. The thresholds are lowered, so that a few take the ways that thousands would."""

import asyncio
import contextlib
import math
import signal
import threading
import time
from unittest.mock import Mock

import anyio
import pytest

import filecue
from filecue.daemon import supervisor
from filecue.detect.monitor import Monitor
from filecue.detect.spec import Spec
from filecue.model.options import MonitorOptions
from filecue.model.settings import Settings
from filecue.runtime import shared_sweep
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Chore, Crew
from filecue_backends.blocking.threads import Threads
from filecue_backends.local.events import Events

from harness import eventually, until


async def test_a_chore_that_is_woken_during_a_round_has_one_more_and_then_no_task():
    rounds, idle, go_on = [], len(asyncio.all_tasks()), asyncio.Event()

    async def one_round():
        rounds.append(None)
        await go_on.wait()
        return time.monotonic() + 0.01 if len(rounds) == 2 else math.inf

    async with Crew.open() as crew:
        (chore := Chore(crew, one_round)).wake()
        await eventually(lambda: rounds)
        chore.wake(), chore.wake(), go_on.set()
        await eventually(lambda: len(rounds) == 3 and len(asyncio.all_tasks()) == idle)
    chore.wake()
    assert len(asyncio.all_tasks()) == idle


async def test_a_crowd_of_chores_takes_turns_and_those_that_hang_keep_out_no_other():
    begun = []

    async def hang():
        begun.append(None)
        await anyio.sleep_forever()

    async with Crew.open() as crew:
        for _ in range(450):
            Chore(crew, hang).wake()
        await asyncio.sleep(0)
        assert 0 < len(begun) < 450
        await eventually(lambda: len(begun) == 450)


async def test_chores_that_wait_for_a_share_take_no_turn_from_others():
    begun = []

    async def hang():
        begun.append(None)
        await anyio.sleep_forever()

    async with Crew.open() as on_a_share, Crew.open() as local:
        on_a_share.may_wait_long = True
        for crew in (*[on_a_share] * 450, local):
            Chore(crew, hang).wake()
        await asyncio.sleep(0)
        assert len(begun) == 451


async def test_an_error_ends_the_whole_crew_and_waits_for_its_clean_up():
    cleaned = []

    async def careful():
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            cleaned.append(True)

    async def faulty():
        raise OSError("a fault")

    with pytest.raises(OSError, match="a fault"):
        async with Crew.open() as crew:
            crew.start_soon(careful), crew.start_soon(faulty)
            await anyio.sleep_forever()
    assert cleaned


async def test_idle_monitors_keep_no_task_and_each_still_hears(site, monkeypatch):
    monkeypatch.setattr(supervisor, "_WAVE", 12)
    count, before = 40, len(asyncio.all_tasks())
    monkeypatch.setenv("FILECUE_STATE", str(site.state))
    site.configure("".join(f"[monitors.m{n}]\npath = 'in{n}/*'\nsettle = 0\nrun = ['true']\n" for n in range(count)))
    for number in range(count):
        (site / f"in{number}").mkdir()
    async with filecue.Agent.from_file(site / "agent.toml"):
        await eventually(lambda: len(asyncio.all_tasks()) < before + count // 2)
        for number in range(count):
            site.write(f"in{number}/a")
        await eventually(lambda: site.query("SELECT count(DISTINCT source) FROM runs") == count)
    assert len(asyncio.all_tasks()) == before


@pytest.mark.parametrize("change", ["a new name", "a write in place"])
async def test_a_sweep_in_parts_finds_what_no_event_announced(site, monkeypatch, change):
    monkeypatch.setattr(Events, "_dispatch", lambda *_: None)
    for name, value in {"TICK": 0.05, "REST": 10**9, "_MEMBERS_AT_ONCE": 2}.items():
        monkeypatch.setattr(shared_sweep, name, value)
    folders = [site.write(f"in{number}/a").parent for number in range(7)]
    async with Engine.open(Settings(state=str(site.state))) as engine, contextlib.AsyncExitStack() as stack:
        specs = [Spec(options=MonitorOptions(path=(f"{one}/*",), settle=0), base="/") for one in folders]
        monitors = [await stack.enter_async_context(Monitor.running(engine, spec)) for spec in specs]
        await eventually(lambda: all(one.is_armed and one.context.tree.roots[0].stamp for one in monitors))
        assert not any(one.has_ready for one in monitors)
        if change == "a new name":  # The stamps alone must find it.
            monkeypatch.setattr(type(engine.files()), "are_unchanged", _all_unchanged)
        for folder in folders:
            (folder / ("b" if change == "a new name" else "a")).write_text("other")
        await eventually(lambda: all(one.has_ready for one in monitors))


async def _all_unchanged(_, folders):
    return [True] * len(folders)


async def test_those_who_arm_together_are_armed_even_if_the_first_is_cancelled(tmp_path):
    events, folders = Events(step_ms=100, folders_per_watcher=8), [tmp_path / str(number) for number in range(20)]

    async def arm(folder):
        folder.mkdir()
        events.subscribe(str(folder), folder, Mock())
        await events.arm()
        return events.problem(str(folder))

    try:
        first, *others = (asyncio.create_task(arm(folder)) for folder in folders)
        await asyncio.sleep(0)
        first.cancel()
        assert await asyncio.gather(*others) == [None] * 19
    finally:
        await events.close()


async def test_calls_that_hang_in_a_long_queue_keep_back_no_other_result():
    threads, released = Threads(), threading.Event()
    try:
        quick = [threads.submit(int) for _ in range(50)]
        hanging = [threads.submit(released.wait) for _ in range(12)]
        quick += [threads.submit(int) for _ in range(50)]
        await eventually(lambda: all(one.done() for one in quick))
        assert not any(one.done() for one in hanging)
    finally:
        released.set()
        await threads.close()


def test_each_deadline_fires_once_across_a_reload_that_renames_changes_and_removes(site):
    def tables(**schedules):
        expect = "expect = {{ by = '{}', chain = 'page' }}\n".format
        monitors = (f"[monitors.{name}]\npath = '{name[0]}/*'\n{expect(by)}" for name, by in schedules.items())
        return "".join(monitors) + "[[chains.page.steps]]\nname = 'page'\nrun = ['true']\n"

    def alarms(name):
        return site.query(f"SELECT count(*) FROM runs WHERE json_extract(params, '$.monitor') = '{name}'")

    often, never = "* * * * * *", "0 0 29 2 *"
    agent = site.agent(tables(a=often, b=often, c=never, d=often))
    until(lambda: alarms("a"))
    site.configure(tables(a=often, b2=often, c=often))
    agent.signal(signal.SIGHUP)
    agent.logged("reloaded")
    of_the_removed = alarms("d")
    until(lambda: alarms("b2") and alarms("c"))
    agent.stop()
    fired = [run["params"] for run in site.json("history")]
    assert len({(one["monitor"][0], one["deadline"]) for one in fired}) == len(fired)
    missed = {name: sum(int(one["missed"]) for one in fired if one["monitor"][0] == name) for name in "ab"}
    assert missed["a"] == missed["b"]
    assert alarms("d") == of_the_removed


async def test_a_folder_with_a_link_is_listed_at_every_tick(site, monkeypatch):
    for name, value in {"TICK": 0.05, "REST": 10**9, "_MEMBERS_AT_ONCE": 1}.items():
        monkeypatch.setattr(shared_sweep, name, value)
    sweep = shared_sweep.SharedSweep._sweep
    monkeypatch.setattr(shared_sweep.SharedSweep, "_sweep", lambda self, members, _: sweep(self, members, False))
    (site / "in/a").symlink_to(site / "in/store/a")
    (site / "in/store").mkdir()
    spec = Spec(options=MonitorOptions(path=(f"{site.root}/in/*",), settle=0), base="/")
    async with Engine.open(Settings(state=str(site.state))) as engine, Monitor.running(engine, spec) as monitor:
        await eventually(lambda: monitor.is_armed and monitor.context.tree.roots[0].stamp)
        site.write("in/store/a")
        await eventually(lambda: monitor.has_ready)
        assert [entry.name for entry in monitor.take_unconfirmed(5)] == ["a"]


async def test_a_handler_that_is_added_again_answers_for_the_deadlines_that_it_missed(site):
    alarms = []

    async def alarm(job):
        alarms.append(job.params)

    async def live(until):
        async with filecue.Agent(state=site.state, on_problem=alarm) as agent:
            await agent.add(alarm, site / "in", name="m", expect={"by": "* * * * * *"})
            await eventually(until)

    await live(until=lambda: True)
    site.execute("UPDATE deadlines SET judged = judged - 100")
    await live(until=lambda: any(int(one["missed"]) >= 100 for one in alarms))


async def test_the_count_of_files_follows_their_archiving(site, monkeypatch):
    go_on = asyncio.Event()

    async def patient(job):
        await go_on.wait()

    def counted():
        return site.query("SELECT json_extract(report, '$.files') FROM reports")

    monkeypatch.setattr(shared_sweep, "TICK", 0.05)
    site.write("in/a"), site.write("in/b")
    async with filecue.Agent(state=site.state) as agent:
        await agent.add(patient, site / "in/*", settle=0, archive=site / "done")
        await eventually(lambda: counted() == 2)
        go_on.set()
        await eventually(lambda: counted() == 0)
