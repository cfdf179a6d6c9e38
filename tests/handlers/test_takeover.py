"""What a worker that has stood by starts with."""

import asyncio
import contextlib
import os
import socket
import warnings

import filecue

from harness import eventually, free_port


@contextlib.asynccontextmanager
async def standing_by(agent, other):
    """Yields the way to stop the other."""
    async with contextlib.AsyncExitStack() as first:
        await first.enter_async_context(other)
        async with agent:
            assert not agent.active
            yield first.aclose


async def test_what_lands_for_a_new_handler_while_it_stands_by_is_news(site, agent):
    jobs = asyncio.Queue()

    def land(*names):
        for name in names:
            site.write(name)

    land("in/old")
    (site / "tenant").mkdir()
    agent.on("in/*", name="deployed", settle=0)(jobs.put)
    async with standing_by(agent, filecue.Agent(state=site.state)) as stop_the_other:
        await asyncio.sleep(0.05)  # A file's times can be a tick behind the clock.
        land("in/new", "tenant/old")
        await asyncio.sleep(0.05)
        await agent.add(jobs.put, "tenant/*", name="added", settle=0)
        await asyncio.sleep(0.05)
        land("tenant/new")
        await stop_the_other()
        async with asyncio.timeout(30):
            assert {(await jobs.get()).path for _ in range(2)} == {site / "in/new", site / "tenant/new"}
        await eventually(lambda: agent.active)
        await asyncio.to_thread(site.cli, "reset", "added")  # Its next baseline is not dated back.
    assert site.query("SELECT count(*) FROM runs") == 2


async def test_a_wrong_handler_fails_by_itself(site):
    (site / "secret").mkdir()
    (site / "link").symlink_to("secret")
    agent, jobs = filecue.Agent(state=site.state, deny=[site / "secret"]), asyncio.Queue()
    agent.on(site / "in", name="good", settle=0)(jobs.put)
    async with standing_by(agent, filecue.Agent(state=site.state)) as stop_the_other:
        await agent.add(jobs.put, site / "link/*", name="wrong")
        await stop_the_other()
        await eventually(lambda: agent.active)
        site.write("in/a")
        assert (await jobs.get()).monitor == "good"
    assert "inside the denied folder" in site.query("SELECT report FROM reports WHERE source = 'wrong'")


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def forked_child():
    """It has come back from the fork when the block begins, and lives until that ends."""
    ours, theirs = socket.socketpair()
    with ours, theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if (child := os.fork()) == 0:
            try:
                theirs.send(b"x")
                theirs.recv(1)
            finally:
                os._exit(0)
        try:
            ours.recv(1)
            yield
        finally:
            ours.send(b"x")
            os.waitpid(child, 0)


async def test_a_forked_child_does_not_keep_the_port(site):
    port = free_port()
    with contextlib.ExitStack() as later:
        async with filecue.Agent(state=site.state, listen=f"127.0.0.1:{port}"):
            later.enter_context(forked_child())
            assert is_listening(port)
        assert not is_listening(port)


async def test_a_port_that_is_taken_does_not_stop_a_takeover(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        agent = filecue.Agent(state=site.state, listen=f"127.0.0.1:{port}")
        async with standing_by(agent, filecue.Agent(state=site.state)) as stop_the_other:
            await stop_the_other()
            await eventually(lambda: agent.active)
            taken.close()
            await eventually(lambda: is_listening(port))
