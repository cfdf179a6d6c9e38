"""Whom filecue trusts, and how it logs in."""

import asyncio
import re
import subprocess
from pathlib import Path

import asyncssh
import pytest

import filecue

from harness import eventually
from places import new_key


def wait(site, remote, code=0, *, table=True):
    config = ("--config", site.write("agent.toml", remote.toml)) if table else ()
    return site.cli("wait", remote.put("a"), *config, "--settle", 0, "--timeout", 0, "--no-remember", code=code)


@pytest.mark.needs("ssh-keygen")
@pytest.mark.parametrize("trouble", ["is not known", "has changed"])
def test_a_host_key_is_refused_with_the_command_that_trusts_it(site, sftp, trouble):
    sftp.known_hosts.unlink()
    if trouble == "has changed":
        sftp.known_hosts.write_text(f"[127.0.0.1]:{sftp.line.port} {new_key(site / 'other')}\n")
    said = wait(site, sftp, code=4).stderr
    assert (
        f"its host key {trouble}" in said and asyncssh.import_public_key(sftp.server.host_key).get_fingerprint() in said
    )
    subprocess.run(re.search(r"run: (.*)", said)[1], shell=True, check=True, capture_output=True)
    wait(site, sftp)


@pytest.mark.needs("ssh-agent", "ssh-add")
def test_without_a_table_the_users_own_configuration_and_agent_apply(site, sftp):
    (ssh := Path(site.env["HOME"]) / ".ssh").mkdir()
    config = f"Host bank\nHostName 127.0.0.1\nPort {sftp.line.port}\nUser {sftp.server.user}\n"
    sftp.url = sftp.url.replace(sftp.root, "sftp://bank")
    for careless in ("UserKnownHostsFile none", "UserKnownHostsFile /dev/null\nStrictHostKeyChecking no"):
        (ssh / "config").write_text(config + careless)
        assert "host key is not known" in wait(site, sftp, code=4, table=False).stderr
    (
        (ssh / "config").write_text(config + "UserKnownHostsFile ~/.ssh/new/hosts"),
        sftp.known_hosts.rename(ssh / "known_hosts"),
    )
    subprocess.run(re.search(r"run: (.*)", wait(site, sftp, code=4, table=False).stderr)[1], shell=True, check=True)
    assert (ssh / "new/hosts").read_text() == (ssh / "known_hosts").read_text()
    assert "was refused" in wait(site, sftp, code=4, table=False).stderr
    site.env["SSH_AUTH_SOCK"] = str(socket := site / "s")
    site.spawn("ssh-agent", "-D", "-a", socket)
    asyncio.run(eventually(socket.exists))
    subprocess.run(["ssh-add", "-q", sftp.server.key_file], env=site.env, check=True)
    assert wait(site, sftp, table=False).stdout == f"create\t{sftp.url}/a\n"


def test_a_wait_says_at_once_what_keeps_it_and_goes_on_when_that_is_mended(site, sftp):
    sftp.known_hosts.rename(site / "hosts"), site.configure(sftp.toml), site.write("got")
    waiting = site.start(
        "wait", sftp.put("a"), "--config", "agent.toml", "--settle", 0, "--poll", 0.1, "--fetch", "got"
    )
    waiting.logged("host key is not known"), (site / "hosts").rename(sftp.known_hosts)
    waiting.logged("cannot fetch it: not a directory"), (site / "got").unlink()
    assert waiting.end() == 0 and site.files("got") == ["a"] and waiting.log.count("is not known") == 1


def test_a_jump_host_has_to_be_known_too(site, sftp):
    (ssh := Path(site.env["HOME"]) / ".ssh").mkdir()
    hop = f"Host hop\nHostName 127.0.0.1\nPort {sftp.server.port}\nUser {sftp.server.user}\nUserKnownHostsFile none\n"
    (ssh / "config").write_text(f"{hop}IdentityFile {sftp.server.key_file}\nHost 127.0.0.1\nProxyJump hop")
    said = wait(site, sftp, code=4).stderr
    assert "the jump host hop: its host key is not known" in said
    subprocess.run(re.search(r"run: (.*)", said)[1], shell=True, check=True), wait(site, sftp)
    (ssh / "config").write_text("ProxyJump 127.0.0.1:1")
    assert "in a circle" in wait(site, sftp, code=4).stderr


def test_key_files_as_people_save_them(site, sftp):
    key, table = asyncssh.read_private_key(sftp.server.key_file), sftp.remotes["there"]
    table["key_file"] = site.write("key", "\ufeff" + key.export_private_key().decode().replace("\n", "\r\n"))
    sftp.known_hosts.write_text("\ufeff# bank\r\n" + sftp.known_hosts.read_text().replace("\n", "\r\n"))
    wait(site, sftp), site.write("key", key.export_private_key(passphrase="open sesame"))
    assert "passphrase" in wait(site, sftp, code=4).stderr
    table["passphrase_file"] = site.write("phrase", "open sesame\r\n")
    wait(site, sftp), site.write("key", key.export_public_key())
    assert "must be a private key" in wait(site, sftp, code=4).stderr


async def test_a_wrong_password_is_tried_once_and_a_new_one_at_once(site, caplog):
    """OpenSSH checks passwords only as root, against the host's accounts, so the server here is asyncssh's."""
    tried, key = [], asyncssh.generate_private_key("ssh-ed25519")

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, user, password):
            tried.append(password)
            return (user, password) == ("pay@corp", "s3cret")

    class Hostile(asyncssh.SFTPServer):
        async def scandir(self, path):
            async for entry in super().scandir(path):
                yield entry
                for name in (b"../../out", b"/abs", b"", b"nul\0"):
                    yield asyncssh.SFTPName(name, attrs=entry.attrs)

    listening = asyncssh.listen(
        "127.0.0.1",
        0,
        server_factory=Server,
        server_host_keys=[key],
        sftp_factory=lambda on: Hostile(on, bytes(site / "in")),
    )
    async with listening as server:
        url = f"sftp://pay@corp@127.0.0.1:{server.get_port()}"
        hosts = site.write("hosts", f"[127.0.0.1]:{server.get_port()} {key.export_public_key().decode()}")
        remotes = {"bank": {"url": url, "password_file": site.write("secret", "wr0ng"), "known_hosts": hosts}}
        options = {"state": site.state, "remotes": remotes, "settle": 0, "poll": 0.02, "existing": True}
        site.write("in/a", "data")
        assert not await filecue.wait(f"{url}/*", **options | {"timeout": 0})
        async with filecue.watch(f"{url}/~/**", fetch=site / "deep/got", **options) as changes:
            assert "was refused" in changes.unavailable[0].reason
            assert not await filecue.wait(f"{url}/*", **options | {"timeout": 1.5})
            site.write("secret", "s3cret\n")
            assert (await anext(changes)).path.read_text() == "data" and not changes.pending
    assert tried == ["wr0ng", "s3cret"] and site.files("deep") == ["got/a"]
    assert not [record for record in caplog.records if record.levelname != "DEBUG" and "s3cret" in record.getMessage()]


def test_the_usual_aws_variables_and_files_apply(site, bucket):
    site.env["AWS_ENDPOINT_URL"] = bucket.remotes["there"]["endpoint"]
    wait(site, bucket, table=False)
    site.env["AWS_SECRET_ACCESS_KEY"] = "wr0ng-key"
    assert "SignatureDoesNotMatch" in (said := wait(site, bucket, code=4).stderr) and "wr0ng" not in said
    del site.env["AWS_ACCESS_KEY_ID"], site.env["AWS_SECRET_ACCESS_KEY"]
    assert "no AWS credentials" in wait(site, bucket, code=4).stderr
    profile = "[pay]\naws_access_key_id = test\naws_secret_access_key = testtest"
    site.env["AWS_SHARED_CREDENTIALS_FILE"], bucket.remotes["there"]["profile"] = (
        str(site.write("keys", profile)),
        "pay",
    )
    wait(site, bucket)


@pytest.mark.needs("minio", "openssl")
def test_tls_is_verified(site, tmp_path, own_server):
    (certificates := tmp_path / "server/certificates").mkdir(parents=True)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout private.key -out public.crt -subj /CN=test -days 1"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=certificates, check=True, capture_output=True
    )
    server = own_server("s3")
    table = f"[remotes.lake]\nurl = 's3://lake'\nendpoint = 'https://127.0.0.1:{server.port}'\n"
    asking = ("wait", "s3://lake/*", "--timeout", 0, "--config", site.write("agent.toml", table))
    assert "CERTIFICATE_VERIFY_FAILED" in site.cli(*asking, code=4).stderr
    site.configure(f"{table}ca_file = '{certificates}/public.crt'")
    assert "NoSuchBucket" in site.cli(*asking, code=4).stderr
