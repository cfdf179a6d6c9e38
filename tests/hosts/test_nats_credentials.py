"""Credentials files, good and bad, with a real nats-server in operator mode."""

import os
import signal
import subprocess

import nkeys
import pytest

from filecue.config.load import load
from filecue.model.errors import ConfigError
from filecue.runtime.tasks import task_group
from filecue.sources.broker import Broker, connect_options

from harness import until
from servers import Key, NatsServer, Operator

OPERATOR = Operator()
USER, JWT, CLEAN = OPERATOR.user()
SEED = USER.seed
SENDER = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\npublish = 'files.in'\n"

BAD = {
    "empty": ("", "is empty"),
    "blank": ("\ufeff \r\n", "is empty"),
    "no JWT": (CLEAN[CLEAN.index("***") :], "has no JWT"),
    "blank JWT": (CLEAN.replace(JWT, ""), "has no JWT"),
    "no seed": (CLEAN.replace(SEED, ""), "has no nkey seed"),
    "bare JWT": (JWT, "has no nkey seed"),
    "checksum": (CLEAN.replace(SEED, SEED[:30] + "AB"[SEED[30] == "A"] + SEED[31:]), "damaged seed"),
    "cut seed": (CLEAN[: CLEAN.index(SEED) + 56], "damaged seed"),
    "odd seed": (SEED[:30] + "é" + SEED[31:], "damaged seed"),
    "wrapped JWT": (CLEAN.replace(JWT, f"{JWT[:70]}\n{JWT[70:]}"), "damaged JWT"),
    "cut JWT": (CLEAN.replace(JWT, JWT[:-1]), "damaged JWT"),
    "no claims": (CLEAN.replace(JWT.split(".")[1], "AAAA"), "damaged JWT"),
    "account seed": (Key(nkeys.PREFIX_BYTE_ACCOUNT).seed, "not a user's"),
    "mixed": (CLEAN.replace(SEED, Key().seed), "not of the same user"),
    "two": (CLEAN + OPERATOR.user()[2], "more than one"),
    "not text": (CLEAN + "\udcff", "not UTF-8"),
    "huge": (CLEAN + " " * (1 << 20), "larger than"),
}


def configure(site, url="127.0.0.1:1", rest=""):
    site.configure(f"[nats]\nurl = '{url}'\ncredentials_file = 'creds'\n{rest}")


def options_of(site):
    config = load(str(site / "agent.toml"))
    return config.nats, connect_options(config.nats, config)


async def problem_of(site):
    broker = Broker(*options_of(site), history=60)
    async with task_group(cancel_on_exit=True) as group:
        group.start_soon(broker.run)
        await broker.has_tried()
        return broker.problem


def has_a_secret(text):
    return SEED[2:18] in text or JWT[-40:-20] in text


@pytest.mark.needs("nats-server")
async def test_a_file_works_however_it_was_saved(site):
    configure(site, NatsServer.configured(site, OPERATOR.configuration()).url)
    cut = CLEAN[: CLEAN.index(SEED)] + SEED
    for text in (
        CLEAN,
        "\ufeff" + CLEAN,
        cut,
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \t\n", "\n\n  ")),
    ):
        site.write("creds", text)
        assert await problem_of(site) is None
    site.write("creds", Operator().user()[2])
    assert "Authorization Violation" in await problem_of(site)


@pytest.mark.needs("nats-server")
async def test_a_bare_seed_logs_in_as_an_nkey(site):
    configure(site, NatsServer.configured(site, f"authorization {{ users: [{{ nkey: {USER.public} }}] }}").url)
    for text in (SEED, f"\ufeff{SEED} \r\n", f"{SEED}\n{USER.public}\n"):
        site.write("creds", text)
        assert await problem_of(site) is None


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_refused_with_its_cause_and_without_its_content(site, kind):
    text, cause = BAD[kind]
    configure(site), site.write("creds", text)
    with pytest.raises(ConfigError, match=f"credentials_file: .*creds.*{cause}") as refusal:
        options_of(site)
    assert not has_a_secret(str(refusal.value))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: os.symlink(path, path), "read"),
    ],
)
def test_what_cannot_be_read_is_refused(site, make, cause):
    configure(site), make(site / "creds")
    with pytest.raises(ConfigError, match=f"credentials_file: .*{cause}"):
        options_of(site)


@pytest.mark.parametrize("command", ["check", "run"])
def test_check_and_run_name_the_cause(site, command):
    configure(site), site.write("creds", BAD["no JWT"][0])
    assert "creds has no JWT" in site.cli(command, code=2).stderr


@pytest.mark.needs("openssl")
def test_a_tls_key_with_a_passphrase_is_refused_and_not_asked_about(site):
    request = "req -x509 -newkey ed25519 -passout pass:secret -subj /CN=test -keyout key -out cert"
    subprocess.run(["openssl", *request.split()], cwd=site.root, check=True, capture_output=True)
    configure(site, rest="tls_cert = 'cert'\ntls_key = 'key'"), site.write("creds", CLEAN)
    with pytest.raises(ConfigError, match="passphrase"):
        options_of(site)


@pytest.mark.needs("nats-server")
def test_a_file_that_goes_bad_under_the_agent_holds_runs_until_it_is_renewed(site):
    server = NatsServer.configured(site, OPERATOR.configuration())
    configure(site, server.url, SENDER), site.write("creds", CLEAN)
    agent = site.agent().logged("connected to NATS")
    site.write("creds", BAD["no JWT"][0])
    agent.signal(signal.SIGHUP)
    agent.logged("has no JWT")
    server.process.kill()
    server.start()
    agent.logged("NATS: [nats] credentials_file")
    site.write("in/a")
    until(lambda: site.query("SELECT count(*) FROM runs WHERE instr(waiting, 'has no JWT')"))
    site.write("creds", OPERATOR.user()[2])
    assert [run["status"] for run in site.ended(1)] == ["succeeded"] and not has_a_secret(agent.log)
