"""Real OpenSSH and MinIO on loopback, and a folder on each that is reached behind filecue's back."""

import concurrent.futures
import contextlib
import getpass
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import urllib.request

import psutil

from harness import free_port, until

# Made-up keys, and nothing of whoever runs the tests.
AWS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "testtest",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}
PROGRAMS = {"local": [], "sftp": ["sshd", "unshare"], "s3": ["minio"]}


class _Server:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self.process = folder, free_port(), None

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self._argv(), stdout=log, stderr=log, env=os.environ | self._env())
        until(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, self.log
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def kill(self):
        if self.process.poll() is None:
            for process in (*psutil.Process(self.process.pid).children(recursive=True), self.process):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self.process.wait()

    def _env(self):
        return {}


class Sshd(_Server):
    """Root's runs as another user in a user namespace, where it needs nothing of the host, and permissions count."""

    def __init__(self, folder, *sftp_flags):
        super().__init__(folder)
        self._flags, self.user = sftp_flags, pwd.getpwuid(1).pw_name if os.geteuid() == 0 else getpass.getuser()
        self.host_key, self.key_file = new_key(folder / "host"), folder / "client"
        new_key(self.key_file)

    def _argv(self):
        options = [f"ListenAddress=127.0.0.1:{self.port}", f"AuthorizedKeysFile={self.key_file}.pub", "PidFile=none"]
        options += [
            "StrictModes=no",
            "PasswordAuthentication=no",
            f"Subsystem=sftp internal-sftp {' '.join(self._flags)}",
        ]
        sshd = [shutil.which("sshd"), "-De", "-f", os.devnull, "-h", self.folder / "host", *(f"-o{o}" for o in options)]
        return ["unshare", "--map-user=1", "--map-group=1", *sshd] if os.geteuid() == 0 else sshd

    def _answers(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            return connection.recv(3) == b"SSH"


def new_key(path):
    """Returns its public part."""
    import asyncssh

    key = asyncssh.generate_private_key("ssh-ed25519")
    path.touch(0o600)
    key.write_private_key(path)
    key.write_public_key(f"{path}.pub")
    return key.export_public_key().decode().strip()


class Minio(_Server):
    def _argv(self):
        address, certificates = f"127.0.0.1:{self.port}", self.folder / "certificates"
        return ["minio", "server", "--quiet", "--certs-dir", certificates, "--address", address, self.folder / "data"]

    def _env(self):
        off = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        return off | {"MINIO_ROOT_USER": "test", "MINIO_ROOT_PASSWORD": "testtest", "MINIO_CI_CD": "on"}

    def _answers(self):
        has_tls = (certificate := self.folder / "certificates/public.crt").exists()
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate) if has_tls else None)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        with (
            contextlib.suppress(OSError),
            direct.open(f"http{'s' * has_tls}://127.0.0.1:{self.port}/minio/health/cluster"),
        ):
            return True


class Folder:
    """On this host. `url` is how filecue names it, `remotes` how it logs in, and `toml` the same as a table."""

    kind, remotes, _count = "local", {}, 0

    def __init__(self, top):
        top.mkdir(parents=True, exist_ok=True)
        self.top, self.url = top, str(top)

    @property
    def toml(self):
        tables = (
            (name, "".join(f'{key} = "{value}"\n' for key, value in its.items())) for name, its in self.remotes.items()
        )
        return "".join(f"[remotes.{name}]\n{keys}" for name, keys in tables)

    def put(self, name, data="x", age=2 * 86400):
        """An old file need not wait for its second to pass. Each has another time, as if they had come in turn."""
        path, draft = self.top / name, self.top / ".draft"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(os.fsencode(data))
        self._count += 1
        if age:
            os.utime(draft, (moment := draft.stat().st_mtime - age + 10 * self._count, moment))
        draft.rename(path)
        return f"{self.url}/{name}"

    def fill(self, folder, count):
        names = {str(number) for number in range(count)}
        with concurrent.futures.ThreadPoolExecutor(4 if self.kind == "s3" else 1) as threads:
            list(threads.map(self.put, [f"{folder}/{name}" for name in names]))
        return names

    def get(self, name):
        return os.fsdecode((self.top / name).read_bytes())

    def remove(self, name):
        (self.top / name).unlink()

    def files(self, folder=""):
        top = self.top / folder
        return sorted(os.path.relpath(f"{place}/{name}", top) for place, _, names in os.walk(top) for name in names)


class SftpFolder(Folder):
    kind = "sftp"

    def __init__(self, top, server, port=None):
        super().__init__(top)
        self.server, self.root = server, f"sftp://{server.user}@127.0.0.1:{port or server.port}"
        self.url, self.known_hosts = f"{self.root}{top}", top.with_name(f"{top.name}.known_hosts")
        self.known_hosts.write_text(f"[127.0.0.1]:{port or server.port} {server.host_key}\n")
        self.remotes = {"there": {"url": self.url, "key_file": server.key_file, "known_hosts": self.known_hosts}}


class Bucket(Folder):
    kind = "s3"

    def __init__(self, server, port=None):
        import botocore.config
        import botocore.session

        self.server, self.name = server, f"bucket-{os.urandom(6).hex()}"
        self.url = self.root = f"s3://{self.name}"
        self.remotes = {"there": {"url": self.url, "endpoint": f"http://127.0.0.1:{port or server.port}"}}
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{server.port}",
            aws_access_key_id="test",
            aws_secret_access_key="testtest",
            config=botocore.config.Config(proxies={}),
        )
        self.client.create_bucket(Bucket=self.name)

    def put(self, name, data="x", age=None):
        self.client.put_object(Bucket=self.name, Key=name, Body=os.fsencode(data))
        return f"{self.url}/{name}"

    def get(self, name):
        return os.fsdecode(self.client.get_object(Bucket=self.name, Key=name)["Body"].read())

    def remove(self, name):
        self.client.delete_object(Bucket=self.name, Key=name)

    def files(self, folder=""):
        prefix = f"{folder}/" if folder else ""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return sorted(one["Key"].removeprefix(prefix) for page in pages for one in page.get("Contents", ()))
