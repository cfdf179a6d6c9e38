"""The SFTP and S3 servers that one event loop uses. All that log in alike at one share its connection."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from filecue.config.remotes import missing_clients, secrets_of
from filecue.model.remotes import Remote, remote_for
from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import Unreachable
from filecue_backends.urls import address_of, root_of

if TYPE_CHECKING:
    from filecue_backends.remote.server import Server


class Servers:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._known: dict[tuple[str, Remote | None], Server] = {}

    async def at(self, url: str, remotes: Iterable[Remote]) -> "Server":
        """It does not connect yet. Raises `Unreachable`."""
        key = root, remote = root_of(url), remote_for(url, remotes)
        if key not in self._known:
            await self._threads.submit(lambda: _load_client(root))
        if key not in self._known:
            self._known[key] = self._make(root, remote or Remote(url=root))
        return self._known[key]

    def _make(self, root: str, remote: Remote) -> "Server":
        if root.startswith("s3:"):
            from filecue_backends.remote.s3 import S3Server
            from filecue_backends.remote.s3_client import Access

            access = Access(remote.endpoint, remote.region, remote.profile, remote.ca_file, remote.timeout)
            return S3Server(access, self._threads)
        from filecue_backends.remote.sftp import SftpServer
        from filecue_backends.remote.ssh_login import Login, Secrets

        login = Login(address_of(root), lambda: Secrets(*secrets_of(remote)), remote.known_hosts)
        return SftpServer(login, self._threads, remote.timeout)

    async def close(self) -> None:
        for server in self._known.values():
            await server.close()


def _load_client(root: str) -> None:
    """Blocks. A URL that a parameter has filled, or that an old run has, has not been checked yet."""
    try:
        address_of(root)
    except ValueError as error:
        raise Unreachable(str(error)) from None
    for problem in missing_clients([root]):
        raise Unreachable(problem)
    importlib.import_module(f"filecue_backends.remote.{root.partition(':')[0]}")
