"""Servers and accounts with limits."""

import asyncio
import contextlib
import json

import pytest

from filecue.config.schema import Nats
from filecue.runs.context import StepError
from filecue.runs.rules.cursor import Postponed
from filecue.runtime.tasks import task_group
from filecue.sources.broker import OUTAGE, Broker

from harness import eventually, until
from servers import NatsServer, Operator

pytestmark = pytest.mark.needs("nats-server")

WORKER = "[inboxes.w]\nsubject = 'files.in'\nroots = ['in']\n"
FAILED = "filecue-failed.files.in"


def limited(site, account="", server=""):
    accounts = f"accounts {{ A {{ jetstream {{ {account} }}, users: [{{ user: u, password: p }}] }} }}"
    return NatsServer.configured(site, f"{server}\n{accounts}\nno_auth_user: u")


@contextlib.asynccontextmanager
async def connected(server):
    broker = Broker(Nats(url=(server.url,)), {"servers": [server.url]}, history=3600)
    async with task_group(cancel_on_exit=True) as group:
        group.start_soon(broker.run)
        await broker.has_tried()
        yield broker


async def fill(broker, subject, size, sender=""):
    """The number of messages that were confirmed, and why the next was not."""
    for number in range(1000):
        try:
            await broker.publish(subject, f"{sender}{number:03}", bytes(size))
        except Postponed as reason:
            return number, str(reason)
    pytest.fail("it never filled up")


def reported(site, text):
    """Wait for it in what `status` shows."""
    until(lambda: site.query(f"SELECT count(*) FROM reports WHERE instr(report, '{text}')"))


def hand_on(site, server, name):
    origin = {"version": 1, "host": "staging", "run_id": name, "step": "m"}
    message = json.dumps(origin | {"event": "create", "path": str(site.write(f"in/{name}"))}).encode()
    server.ask(lambda js: js.publish("files.in", message))


def test_every_stream_works_in_an_operators_account_with_every_limit(site):
    operator = Operator(
        max_bytes_required=True, disk_storage=1 << 20, disk_max_stream_bytes=300_000, max_ack_pending=5, streams=3
    )
    server = NatsServer.configured(site, operator.configuration())
    site.write("creds", operator.user()[2])
    sender = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\npublish = 'files.in'\n"
    job = "run = ['grep', 'good', '{path}']\non_interrupt = 'fail'\n"
    agent = site.agent(f"[nats]\nurl = '{server.url}'\ncredentials_file = 'creds'\n{sender}{WORKER}{job}")
    site.write("in/a", "good"), site.write("in/b", "bad")
    agent.logged("moved a message")
    assert sorted(run["status"] for run in site.ended(4)) == ["failed", "succeeded", "succeeded", "succeeded"]


@pytest.mark.parametrize(
    ("account", "server", "size"),
    [
        ("max_file: 1MB", "jetstream { limits { duplicate_window: '10s' } }", -1),
        ("max_bytes_required: true", "jetstream { max_file_store: 1GB }", 64 << 20),
        ("max_bytes_required: true", "jetstream { max_file_store: 1MB }", 256 << 10),
        ("max_bytes_required: true, max_file: 1MB", "", 256 << 10),
        ("max_bytes_required: true, disk_max_stream_bytes: 1MB", "", 256 << 10),
    ],
)
async def test_a_stream_gets_a_size_only_if_it_must_and_leaves_room_for_more(site, account, server, size):
    async with connected(limited(site, account, server)) as broker:
        for subject in ("files.in", "files.other", FAILED):
            await broker.publish(subject, "1", b"x")
        assert [await broker.claim("run", claimant) for claimant in (b"one", b"other")] == [True, False]
        assert (await broker.stream_for("files.in")).max_bytes == size


async def test_a_full_stream_loses_nothing_whatever_the_size_of_its_messages(site):
    server = limited(site, "max_bytes_required: true, disk_max_stream_bytes: 64KB")
    async with connected(server) as one, connected(server) as other:
        # With some of these sizes, nats-server 2.9 takes a message for which it has no room, and drops the oldest.
        for size in range(940, 964, 2):
            stream = (await one.stream_for(subject := f"files.{size}")).name
            ends = await asyncio.gather(*(fill(broker, subject, size, n) for n, broker in enumerate([one, other] * 2)))
            state = (await one.jetstream().stream_info(stream)).state
            assert (state.first_seq, state.messages) == (1, sum(count for count, _ in ends))
            assert all(f"{stream} is full" in reason for _, reason in ends)
            await one.jetstream().delete_stream(stream)


async def test_a_full_bucket_refuses_a_new_claim_and_keeps_the_old_ones(site):
    async with connected(limited(site, "max_bytes_required: true, disk_max_stream_bytes: 64KB")) as broker:
        with pytest.raises(OUTAGE, match="filecue-claims is full"):
            for number in range(100):
                await broker.claim(f"run{number}", bytes(1000))
        assert await broker.claim("run0", bytes(1000)) and not await broker.claim("run0", b"other")


async def test_a_full_account_makes_the_sender_wait_and_takes_the_message_later(site):
    async with connected(limited(site, "max_file: 64KB, max_streams: 1")) as broker:
        count, reason = await fill(broker, "files.in", 4000)
        assert "resource limits exceeded" in reason
        assert "maximum number of streams" in (await fill(broker, "files.other", 1))[1]
        stream = (await broker.stream_for("files.in")).name
        await broker.jetstream().purge_stream(stream)
        await broker.publish("files.in", f"{count:03}", bytes(4000))
        assert (await broker.jetstream().stream_info(stream)).state.messages == 1


async def test_max_payload_fails_a_message_that_is_too_large_and_cuts_a_failed_one(site):
    async with connected(limited(site, server="max_payload: 2048")) as broker:
        with pytest.raises(StepError, match="maximum payload"):
            await broker.publish("files.in", "1", bytes(2049))
        await broker.send_failed(FAILED, "1", bytes(2048), "why " * 500)
        assert (await broker.jetstream().get_last_msg("filecue-failed", FAILED)).data == bytes(1024)


async def test_a_failed_message_is_cut_to_leave_room_in_a_small_stream(site):
    async with connected(limited(site, "max_bytes_required: true, disk_max_stream_bytes: 64KB")) as broker:
        for number in range(5):
            await broker.send_failed(FAILED, str(number), bytes(20_000), "why " * 500)
        assert (await broker.jetstream().get_last_msg("filecue-failed", FAILED)).data == bytes(1024)


async def test_a_server_that_hangs_up_over_a_limit_is_quoted(site):
    async with connected(limited(site, server="max_subscriptions: 1")) as broker:
        await broker.stream_for("files.in")
        await broker.jetstream().pull_subscribe_bind("any", "any")
        assert "maximum subscriptions" in await eventually(lambda: broker.problem)


def test_once_takes_all_that_max_ack_pending_holds_back_and_status_says_why(site):
    server = limited(site, server="jetstream { limits { max_ack_pending: 1 } }")
    server.ask(lambda js: js.add_stream(name="files", subjects=["files.in"], retention="workqueue"))
    hand_on(site, server, "a"), hand_on(site, server, "b")
    job = "shell = 'until [ -e go ]; do sleep 0.02; done'"
    site.configure(f"[agent]\nconcurrency = 4\n[nats]\nurl = '{server.url}'\n{WORKER}{job}")
    worker = site.start("run", "--once").logged("ready: ")
    reported(site, "max_ack_pending")
    site.write("go")
    assert worker.end() == 0 and server.stored("files.in") == 0


def test_a_failed_message_that_has_nowhere_to_go_stays_with_a_reason(site):
    server = limited(site, "max_streams: 2")
    server.ask(lambda js: js.add_stream(name="files", subjects=["files.in"], retention="workqueue"))
    server.ask(lambda js: js.add_stream(name="other"))
    hand_on(site, server, "a")
    worker = f"[agent]\nconcurrency = 1\n[nats]\nurl = '{server.url}'\n{WORKER}run = ['false']"
    agent = site.agent(worker).logged("cannot answer")
    reported(site, "cannot make the stream filecue-failed")
    assert server.stored("files.in") == 1
    server.ask(lambda js: js.delete_stream("other"))
    agent.stop()
    assert (server.stored(FAILED), server.stored("files.in")) == (1, 0)
