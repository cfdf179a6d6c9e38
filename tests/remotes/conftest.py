import contextlib
import os

import pytest

from places import AWS, PROGRAMS, Bucket, Folder, Minio, SftpFolder, Sshd
from relay import Relay

KINDS = [pytest.param(kind, marks=pytest.mark.needs(*programs)) for kind, programs in PROGRAMS.items()]


@pytest.fixture(scope="session", autouse=True)
def _asked_for():
    if not os.environ.get("FILECUE_TEST_REMOTES"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs servers: make test-remotes")


@pytest.fixture(autouse=True)
def _nothing_of_the_users(site, monkeypatch):
    (home := site.root.parent / "home").mkdir()
    for name in [name for name in os.environ if name.startswith(("AWS_", "SSH_"))]:
        monkeypatch.delenv(name), site.env.pop(name)
    for name, value in (AWS | {"HOME": str(home)}).items():
        monkeypatch.setenv(name, value)
        site.env[name] = value


def _running(server):
    yield server.start()
    server.kill()


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    yield from _running(Sshd(tmp_path_factory.mktemp("sshd")))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    yield from _running(Minio(tmp_path_factory.mktemp("minio")))


@pytest.fixture
def place_of(request, tmp_path):
    """Makes a folder of that kind. One on a server is reached through its own `line`."""
    with contextlib.ExitStack() as stack:

        def make(kind, name="top", server=None):
            if kind == "local":
                return Folder(tmp_path / name)
            server = server or request.getfixturevalue("sshd" if kind == "sftp" else "minio")
            line = stack.enter_context(contextlib.closing(Relay(server.port)))
            made = SftpFolder(tmp_path / name, server, line.port) if kind == "sftp" else Bucket(server, line.port)
            made.line = line
            return made

        yield make


@pytest.fixture
def own_server(tmp_path):
    """Starts one that the test may kill, or set up in its own way."""
    with contextlib.ExitStack() as stack:

        def start(kind, *flags):
            server = (Sshd if kind == "sftp" else Minio)(tmp_path / "server", *flags).start()
            stack.callback(server.kill)
            return server

        yield start


@pytest.fixture(params=KINDS)
def place(request, place_of):
    return place_of(request.param)


@pytest.fixture(params=KINDS[1:])
def remote(request, place_of):
    return place_of(request.param)


@pytest.fixture(params=KINDS[1:2])
def sftp(request, place_of):
    return place_of(request.param)


@pytest.fixture(params=KINDS[2:])
def bucket(request, place_of):
    return place_of(request.param)


class Requests:
    """Counts what this process asks of servers. After the one that `fail_after` names, no answer comes back."""

    def __init__(self):
        self.count, self._last, self._then = 0, None, None

    def fail_after(self, more, then=lambda: None):
        self._last, self._then = self.count + more, then

    @property
    def has_failed(self):
        return self._last is not None and self.count >= self._last

    def mend(self):
        self._last = None

    def counted(self, method):
        from filecue_backends.filesystem import Unreachable

        async def ask(server, request):
            if self.has_failed:
                getattr(request, "close", lambda: None)()
                raise Unreachable("the line is dead")
            try:
                return await method(server, request)
            finally:
                self.count += 1
                if self.count == self._last:
                    self._then()
                    raise Unreachable("the line is dead")

        return ask


@pytest.fixture
def requests(monkeypatch):
    from filecue_backends.remote.s3_client import Client
    from filecue_backends.remote.sftp_session import Session

    made = Requests()
    monkeypatch.setattr(Session, "ask", made.counted(Session.ask))
    monkeypatch.setattr(Client, "call", made.counted(Client.call))
    return made
