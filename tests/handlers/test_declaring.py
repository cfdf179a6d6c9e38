"""Giving an agent its handlers: before it starts, while it runs, and while it stands by."""

import asyncio
import contextlib
import functools
import logging
import os

import pytest

import filecue
from filecue.api.agent_keywords import AgentKeywords, HandlerKeywords
from filecue.config.schema import MonitorTable
from filecue.config.tables import key_names
from filecue.model.settings import Settings

from harness import eventually


async def load(job): ...


def plain(job): ...


async def two(job, pool): ...


async def generator(job):
    yield


class Loader:
    async def __call__(self, job): ...

    async def method(self, job): ...


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (load, {"retrys": 1}, 'the handler load: retrys=1: unknown key; did you mean "retries"?'),
        (load, {"timeout": "soon"}, 'the handler load: timeout="soon": not a duration'),
        (load, {"batch": {"max_files": 0}}, "the handler load: batch.max_files=0: not a whole number"),
        (load, {"batch": 100}, 'batch: must be a dict, as in {"max_files": ...'),
        (load, {"run": ["true"]}, "has both handler and run"),
        (load, {"env": {"KEY": "hunter2"}}, "env: is for commands"),
        (load, {"params": "hunter2"}, "params: must be a table"),
        (load, {"archive": "."}, "is inside the monitor's own output folder"),
        (load, {"hooks": "audit"}, 'hooks="audit": there is no such hook'),
        (load, {"expect": {"by": "0 6 * * *"}}, "unless the agent has on_problem"),
        (load, {"name": "a\nb"}, "a name must be"),
        (load, {"name": "taken"}, "the handler taken: a monitor has this name already"),
        (plain, {}, "must be an async def"),
        (two, {}, "must take one argument"),
        (generator, {}, "must return, and not yield"),
        (lambda job: load(job), {}, "has no name of its own"),
        (Loader(), {}, "has no name of its own"),
        ("in/*", {}, "a handler is an async function, not a str"),
    ],
)
def test_a_mistake_is_raised_where_it_is_made(agent, function, keys, message):
    agent.on("other/*", name="taken")(load)
    with pytest.raises(filecue.ConfigError) as raised:
        agent.on("in/*", **keys)(function)
    assert message in str(raised.value) and "hunter2" not in str(raised.value)
    assert agent.on("in/*")(load) is load


def test_mistakes_around_the_handlers(agent):
    with pytest.raises(filecue.ConfigError, match="takes the patterns"):
        agent.on(load)
    with pytest.raises(filecue.ConfigError, match=r"path=.*: must not be empty"):
        agent.on()(load)
    with pytest.raises(filecue.ConfigError) as raised:
        filecue.Agent(concurrency=0, on_problem=plain, locks={"database": 0}, stat="x")
    assert [line.split("=")[0].split(":")[0] for line in raised.value.problems] == [
        "locks",
        "on_problem",
        "concurrency",
        "stat",
    ]


async def test_names(agent):
    functions = (functools.partial(two, pool=1), Loader().method, functools.wraps(load)(lambda job: load(job)))
    assert [await agent.add(function, "in/*") for function in functions] == ["two", "method", "load"]
    assert await agent.add(Loader(), "in/*", name="object") == "object"


def test_every_key_is_typed_and_described():
    for_commands = {"run", "shell", "call", "env", "trigger", "trigger_counter_reset", "publish", "chain", "routes"}
    for_commands |= {"notify", "message", "run_as", "send", "send_marker", "overwrite"}
    assert HandlerKeywords.__annotations__.keys() == set(key_names(MonitorTable)) - for_commands - {"path"} | {"name"}
    tables = {"locks", "calendars", "remotes"}
    assert AgentKeywords.__annotations__.keys() == set(key_names(Settings)) - {"timeout", "log_format"} | tables
    assert [key for key in HandlerKeywords.__annotations__ if key not in filecue.Agent.on.__doc__] == []
    assert [key for key in AgentKeywords.__annotations__ if key not in filecue.Agent.__init__.__doc__] == []


async def test_removing_lets_a_run_finish_and_keeps_the_rest_for_when_it_is_added_again(site, agent):
    handled, may_end = [], asyncio.Event()

    async def slow(job):
        handled.append(job.path.name)
        await may_end.wait()

    keys = {"settle": 0, "concurrency": 1, "archive": "done"}
    async with agent:
        await agent.add(slow, "in/*", **keys)
        site.write("in/a")
        await eventually(lambda: handled)
        site.write("in/b")
        await eventually(lambda: site.query("SELECT count(*) = 2 FROM runs"))
        await agent.remove("slow")
        site.write("in/c")
        may_end.set()
        await eventually(lambda: site.query("SELECT count(finished) FROM runs"))
        (status,) = (await asyncio.to_thread(site.json, "status"))["monitors"]
        assert (handled, site.files("done"), status["mode"], status["queued"]) == (["a"], ["a"], "not configured", 1)
        with pytest.raises(filecue.ConfigError, match='there is no handler "slow"'):
            await agent.remove("slow")
        with pytest.raises(filecue.ConfigError, match="takes the name"):
            await agent.remove(slow)
        assert "a queued run waits" in (await asyncio.to_thread(site.cli, "explain", "in/b")).stdout
        assert "Forgot" in (await asyncio.to_thread(site.cli, "reset", "slow")).stdout
        await agent.add(slow, "in/*", **keys)
        await eventually(lambda: site.files("done") == ["a", "b", "c"])
    assert handled == ["a", "b", "c"]
    await agent.add(slow, "in/*", **keys)  # For the next time.
    site.write("in/d")
    async with agent:
        await eventually(lambda: handled[3:] == ["d"])


async def test_a_handler_removes_itself_also_while_the_agent_stops(site, agent):
    began, is_leaving = asyncio.Event(), asyncio.Event()

    async def once(job):
        if job.monitor == "late":
            began.set()
            await is_leaving.wait()
        await agent.remove(job.monitor)

    for name in ("early", "late"):
        agent.on(site.write(f"in/{name}"), name=name, settle=0, archive="done")(once)
    async with agent:
        await began.wait()
        await eventually(lambda: site.files("done"))
        asyncio.get_running_loop().call_later(0.02, is_leaving.set)
    assert site.files("done") == ["early", "late"]


async def test_an_add_that_fails_or_is_cancelled_leaves_all_as_it_was(site):
    (site / "secret").mkdir()
    (site / "link").symlink_to("secret")
    jobs = asyncio.Queue()
    async with filecue.Agent(state=site.state, deny=[site / "secret"]) as agent:
        with pytest.raises(filecue.FilecueError, match=r"await agent\.add"):
            agent.on(site / "in")(load)
        with pytest.raises(filecue.ConfigError, match=r"the handler put: .* inside the denied folder"):
            await agent.add(jobs.put, site / "link/*")
        for turns in range(0, 12, 3):
            adding = asyncio.create_task(agent.add(jobs.put, site / "in"))
            for _ in range(turns):
                await asyncio.sleep(0)
            adding.cancel()
            with pytest.raises(asyncio.CancelledError):
                await adding
        assert site.query("SELECT count(*) FROM handlers WHERE is_current") == 0
        twice = (agent.add(jobs.put, site / "in", settle=0) for _ in range(2))
        added, refused = await asyncio.gather(*twice, return_exceptions=True)
        assert added == "put" and "has this name already" in str(refused)
        site.write("in/a")
        assert (await jobs.get()).path.name == "a"


async def test_what_is_added_and_removed_on_standby_holds_after_the_takeover(site, agent, caplog):
    jobs, second = asyncio.Queue(), filecue.Agent(state=site.state)
    for one in (agent, second):
        one.on("in/*", existing=True, settle=0)(load)
    async with contextlib.AsyncExitStack() as later:
        async with agent:
            with pytest.raises(filecue.FilecueError, match="another agent"):
                await filecue.Agent(state=site.state, standby=False).__aenter__()
            await later.enter_async_context(second)
            await second.add(jobs.put, "in/*", existing=True, settle=0)
            await second.remove("load")
            assert (agent.active, second.active, caplog.records) == (True, False, [])
        site.write("in/a")
        assert (await jobs.get()).path.name == "a"
    assert site.query("SELECT group_concat(source) FROM runs") == "put"


async def test_a_renamed_function_keeps_its_snapshot_and_none_takes_that_of_one_that_is_added_later(site):
    jobs = asyncio.Queue()
    for name, file in (("old", None), ("new", "a"), ("newer", "b")):
        agent = filecue.Agent(state=site.state)
        agent.on(site / "in", name=name, settle=0)(jobs.put)
        if file:
            site.write(f"in/{file}")
        if name == "newer":
            agent.on(site / "in", name="newcomer", settle=0)(jobs.put)
        async with agent:
            await agent.add(jobs.put, site / "in", name="added", settle=0)
            got = [await jobs.get() for _ in range(2 if file else 0)]
        assert {(job.monitor, job.path.name) for job in got} == ({(name, file), ("added", file)} if file else set())


async def test_handlers_beside_a_file_outlast_its_reload(site):
    monitor = "[monitors.{}]\npath = 'other/*'\nrun = ['true']\n"
    rest = (
        f"[agent]\nstate = '{site.state}'\n[hooks.audit]\nafter = {{ shell = 'echo $FILECUE_PARAM_ROWS >> audit' }}\n"
    )
    site.configure(rest + monitor.format("first"))
    agent = filecue.Agent.from_file(site / "agent.toml")

    @agent.on("in/*", settle=0, hooks="audit")
    async def count(job):
        return {"rows": 7}

    async with agent:
        await agent.add(load, "third/*")
        site.configure(rest + monitor.format("count"))
        with pytest.raises(filecue.ConfigError, match="the handler count: the file has a monitor"):
            await agent.reload()
        site.configure(rest + monitor.format("second"))
        await agent.reload()
        with pytest.raises(filecue.ConfigError, match="second is no handler"):
            await agent.remove("second")
        site.write("in/a")
        assert await eventually(lambda: site.lines("audit")) == ["7"]
    for flags in ((), ("--state", site.state)):
        assert [one["name"] for one in site.json("status", *flags)["monitors"]] == ["second", "count", "load"]


def application(site, program, *patterns, **settings):
    """An agent that has been made in that source file."""
    agent = eval(compile("filecue.Agent(**settings)", site.write(program), "eval"), globals(), {"settings": settings})
    for number, pattern in enumerate(patterns):
        agent.on(site / pattern, name=f"{program}{number}")(load)
    return agent


async def test_applications_that_name_no_state_each_have_their_own(site, monkeypatch, caplog):
    monkeypatch.delenv("FILECUE_STATE", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(site / "home"))
    site.configure("[monitors.m]\npath = 'in/*'\nrun = ['true']")
    async with contextlib.AsyncExitStack() as stack:
        agents = [
            application(site, "a.py", "in/*"),
            filecue.Agent.from_file(site / "agent.toml"),
            application(site, "b.py", "in/*"),
            application(site, "a.py", "elsewhere/*"),
            application(site, "a.py", "in/*", "more/*"),
        ]
        for agent in agents:
            await stack.enter_async_context(agent)
        assert [agent.active for agent in agents] == [True, True, True, True, False]
        assert agents[0].state == agents[4].state and agents[1].state == site / "home/filecue/state.db"
    os.remove(site / "b.py")
    async with application(site, "moved.py", "in/*") as moved:
        assert moved.state == agents[2].state
    with pytest.raises(filecue.ConfigError, match="needs a state"):
        await filecue.Agent().__aenter__()


async def test_standing_by_for_another_application_is_said_aloud(site, caplog):
    async with application(site, "a.py", "in/*", state=site.state), application(site, "b.py", "b/*", state=site.state):
        assert [(record.levelno, "other monitors" in record.message) for record in caplog.records] == [
            (logging.WARNING, True)
        ]


def test_an_agent_can_be_entered_again_as_an_applications_tests_do(site, agent):
    handled = []

    @agent.on("in/*", settle=0)
    async def note(job):
        handled.append(job.path.name)

    async def lifespan(name):
        async with agent:
            await agent.add(load, "other/*")
            site.write(f"in/{name}")
            await eventually(lambda: name in handled)

    for name in "ab":
        asyncio.run(lifespan(name))
    assert handled == ["a", "b"]
