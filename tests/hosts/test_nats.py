"""Handing files on through a real nats-server."""

import asyncio
import json
import signal
import subprocess

import pytest

from filecue.config.schema import Nats
from filecue.runtime.tasks import task_group
from filecue.sources.broker import Broker

import soaks
from chain_tables import step
from harness import eventually, until
from servers import NatsServer
from version_tables import READ, once

pytestmark = pytest.mark.needs("nats-server")

SENDER = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\npublish = 'files.in'\n"
RECORD = "echo $FILECUE_RUN_ID >> {ran}"
UNTIL_GO = RECORD + "; until [ -e {go} ]; do sleep 0.02; done"


def nats(server, keys=""):
    return f"[nats]\nurl = '{server.url}'\nack_wait = 2\n{keys}\n"


def inbox(site, script=RECORD):
    script = script.format(ran=site / "ran", go=site / "go")
    return f"[inboxes.w]\nsubject = 'files.in'\nroots = ['{site / 'in'}']\nshell = '{script}'\n"


def started(site, *flags):
    server = NatsServer(site, *flags)
    server.process = server.start()
    return server


def dead_letter(server):
    until(lambda: server.stored("filecue-failed.files.in") and not server.stored("files.in"))
    return server.ask(lambda js: js.get_last_msg("filecue-failed", "filecue-failed.files.in")).headers["Filecue-Reason"]


def test_random_kills_of_workers_sender_and_server(site):
    assert soaks.crash_the_cluster(site, files=150, kills=5, seed=1)["handled"] == 150


def test_while_the_server_is_down_runs_wait_and_then_go_out(site, other_site):
    server = NatsServer(site)
    site.agent(nats(server) + SENDER)
    other_site.agent(nats(server) + inbox(site))
    site.write("in/a"), site.write("in/b")
    site.monitor("m", lambda m: m["queued"] == 2 and "NATS" in (m["waiting"] or ""))
    assert "NATS" in other_site.monitor("w")["failure"]
    server.start()
    assert {run["sender"]["run_id"] for run in other_site.ended(2)} == {run["id"] for run in site.ended(2)}
    assert other_site.monitor("w", lambda m: not m["failure"])["mode"] == "nats"


def test_a_long_job_keeps_its_message_and_a_dead_workers_goes_to_another(site, other_site):
    server = started(site)
    first = other_site.agent(nats(server) + inbox(site, UNTIL_GO))
    sender = site.agent(nats(server) + SENDER)
    site.write("in/a")
    site.has_lines("ran", 1)
    site.configure(nats(server) + SENDER + inbox(site))
    sender.signal(signal.SIGHUP)
    site.monitor("w", lambda m: m["last_good_scan"])
    site.cli("steady", "ran", "--interval", "4", "--timeout", "0")  # Twice ack_wait.
    first.kill()
    assert len(set(site.has_lines("ran", 2))) == 1
    until(lambda: not server.stored("files.in"))
    other_site.agent()
    assert [run["status"] for run in other_site.ended(1)] == ["cancelled"] and len(site.lines("ran")) == 2


def test_a_worker_that_is_stopped_finishes_and_acknowledges(site):
    server = started(site)
    agent = site.agent(nats(server) + SENDER + inbox(site, UNTIL_GO))
    site.write("in/a")
    site.has_lines("ran", 1)
    agent.signal(signal.SIGTERM)
    agent.logged("stopping: waiting")
    site.write("go")
    assert agent.end() == 0 and server.stored("files.in") == 0


def test_a_message_that_fails_or_is_malformed_ends_in_the_failed_stream(site):
    server = started(site)
    agent = site.agent(nats(server) + SENDER + inbox(site, "exit 7"))
    site.write("in/a")
    assert "exited with 7" in dead_letter(server)
    server.ask(lambda js: js.publish("files.in", b"rm -rf /"))
    agent.logged("moved a message", 2)
    assert "not a filecue message" in dead_letter(server)


def test_a_message_that_kills_every_worker_is_given_up(site, other_site):
    server = started(site)
    site.agent(nats(server) + SENDER)
    site.write("in/a")
    other_site.configure(nats(server, "max_deliveries = 2") + inbox(site, "kill -9 $PPID"))
    for deaths in range(6):  # The server's count of deliveries can be one off after a consumer has died.
        worker = other_site.start("run")
        until(lambda worker=worker: worker.process.poll() or "moved a message" in worker.log)
        if not worker.process.poll():
            assert deaths >= 1
            break
    assert "no worker finished it" in dead_letter(server)


def test_once_takes_what_waits_on_the_subject(site, other_site):
    server = started(site)
    site.configure(nats(server) + SENDER + "existing = true"), other_site.configure(nats(server) + inbox(site))
    for number in range(10):
        site.write(f"in/{number}")
    site.cli("run", "--once"), other_site.cli("run", "--once")
    assert len(site.lines("ran")) == 10 and server.stored("files.in") == 0


@pytest.mark.needs("openssl")
def test_tls_and_a_password_which_reaches_no_log_or_job(site):
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    )
    subprocess.run(["openssl", *request.split()], cwd=site.root, check=True, capture_output=True)
    tls = "tls { cert_file: cert, key_file: key, ca_file: cert, verify: true }"
    site.write("nats.conf", tls + "\nauthorization { user: u, password: s3cret }")
    server = started(site, "-c", "nats.conf")
    keys = "user = 'u'\npassword_env = 'SECRET'\ntls_ca = 'cert'\ntls_cert = 'cert'\ntls_key = 'key'"
    site.env["SECRET"] = "s3cret-but-wrong"
    refused = site.agent(nats(server, keys) + SENDER + inbox(site, "env > {ran}")).logged("Authorization Violation")
    site.write("in/a")
    site.monitor("m", lambda m: m["queued"])
    refused.stop()
    site.env["SECRET"] = "s3cret"
    agent = site.agent()
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2
    assert "s3cret" not in refused.log + agent.log + (site / "ran").read_text()


def test_a_tls_address_never_falls_back_to_plain_text(site):
    server = started(site, "-DV")
    site.env["SECRET"] = "s3cret"
    agent = site.agent(nats(server, "token_env = 'SECRET'").replace("nats://", "tls://") + SENDER)
    until(lambda: "NATS" in agent.log)
    assert "connected to NATS" not in agent.log and "CONNECT" not in server.process.log


def test_a_reload_and_a_stop_give_no_begun_chain_to_another_worker(site, other_site):
    server = started(site)
    chain = step("first", shell=UNTIL_GO.format(ran=site / "ran", go=site / "go")) + step(
        "second", shell=f"echo >> {site / 'ran'}"
    )
    worker = nats(server) + f"[inboxes.w]\nsubject = 'files.in'\nroots = ['{site / 'in'}']\nchain = 'c'\n{chain}"
    first = site.agent(worker + SENDER)
    site.write("in/a")
    site.has_lines("ran", 1)
    other_site.agent(worker)
    site.configure("[agent]\ndeny = ['/etc']\n" + worker + SENDER)
    first.signal(signal.SIGHUP)
    first.logged("reloaded")
    site.cli("steady", "ran", "--interval", "4", "--timeout", "0")  # Twice ack_wait.
    first.signal(signal.SIGTERM)
    first.logged("stopping: waiting")
    site.write("go")
    assert first.end() == 0 and server.stored("files.in") == 0
    assert len(site.lines("ran")) == 2 and other_site.json("history") == []


def test_on_interrupt_fail_holds_across_workers(site, other_site):
    server = started(site)
    worker = nats(server) + inbox(site, RECORD + "; kill -9 $PPID") + "on_interrupt = 'fail'\n"
    first = site.agent(worker + SENDER)
    site.write("in/a")
    first.end()
    other_site.agent(worker)
    assert "forbids a repeat" in dead_letter(server) and len(site.lines("ran")) == 1


def test_on_interrupt_fail_holds_for_a_copy_that_the_server_takes_for_new(site, other_site):
    server = started(site)
    worker = nats(server) + inbox(site) + "on_interrupt = 'fail'\n"
    origin = {"version": 1, "host": "staging", "run_id": "1", "step": "m"}
    message = json.dumps(origin | {"event": "create", "path": str(site.write("in/a"))}).encode()
    first = site.agent(worker)
    server.ask(lambda js: js.publish("files.in", message))
    site.wait_for_ends(1)
    first.stop()
    other_site.agent(worker)
    server.ask(lambda js: js.publish("files.in", message))
    assert "forbids a repeat" in dead_letter(server) and len(site.lines("ran")) == 1
    other_site.cli("retry", "--failed")
    site.has_lines("ran", 2)


def test_on_interrupt_fail_lets_another_worker_have_a_run_that_has_not_begun(site, other_site):
    server = started(site)
    worker = nats(server) + inbox(site) + "on_interrupt = 'fail'\n"
    first = site.agent(worker + SENDER + "allow_open = true")
    with (site / "in/a").open("w"):
        site.monitor("w", lambda m: "open for writing" in (m["waiting"] or ""))
        first.stop()
    other_site.agent(worker)
    assert [run["status"] for run in other_site.ended(1)] == ["succeeded"]


def test_a_worker_knows_its_own_claim(site):
    async def claims(*claimants):
        table = Nats(url=(server.url,))
        broker = Broker(table, {"servers": [server.url]}, history=60)
        async with task_group(cancel_on_exit=True) as group:
            group.start_soon(broker.run)
            await eventually(lambda: broker.is_connected)
            return [await broker.claim("run", claimant) for claimant in claimants]

    server = started(site)
    assert asyncio.run(claims(b"one", b"other", b"one")) == [True, False, True]


def test_a_reload_takes_up_a_renewed_secret(site):
    server = started(site, "--auth", "new")
    site.write("token", "old")
    agent = site.agent(nats(server, "token_file = 'token'") + SENDER).logged("Authorization Violation")
    site.write("token", "new\n")
    agent.signal(signal.SIGHUP)
    assert agent.logged("connected to NATS").log.count("Authorization Violation") == 1


def test_a_superseded_message_is_acknowledged_and_its_version_runs_once(site):
    server = started(site)
    chain = step("one", shell=f"{READ}; {once('printf newer > in/a')}") + step("two", shell=READ)
    site.agent(nats(server) + SENDER + f"[inboxes.w]\nsubject = 'files.in'\nroots = ['in']\nchain = 'c'\n{chain}")
    site.write("in/a", "old")
    until(
        lambda: (
            site.query("SELECT count(*) = count(finished) AND count(*) > 3 FROM runs") and not server.stored("files.in")
        )
    )
    assert site.lines("ran") == ["one old", "one newer", "two newer"] and not server.stored("filecue-failed.files.in")
