"""One connection to an SFTP server, with one channel, which is given up when it stops answering."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable
from typing import TypeVar

import asyncssh

from filecue_backends.blocking.threads import Threads
from filecue_backends.endpoint import Refused, unheeded
from filecue_backends.filesystem import NO_ANSWER, Unreachable
from filecue_backends.remote.ssh_login import Login

T = TypeVar("T")

_IDLE_FOR = 300.0
_CUT = "the connection was cut"


class Session:
    """Requests queue behind each other, so on a slow line a late one may wait long through no fault of the server's.

    So the timeout is for the oldest request, and counts from when it became that.
    """

    def __init__(self, connection: asyncssh.SSHClientConnection, sftp: asyncssh.SFTPClient, timeout: float) -> None:
        self.sftp, self._connection, self._timeout = sftp, connection, timeout
        self.heard = self._since = time.monotonic()
        self.has_hung = False
        self._waiting: OrderedDict[object, None] = OrderedDict()
        self._unawaited: set[asyncio.Future[None]] = set()
        self._is_closed = False
        self._watch()

    @classmethod
    async def open(cls, login: Login, threads: Threads, timeout: float) -> "Session":
        """Raises `Unreachable`."""
        connection = None
        try:
            async with asyncio.timeout(timeout):
                connection = await login.connect(threads)
                return cls(connection, await connection.start_sftp_client(path_encoding=None), timeout)
        except BaseException as error:
            if connection:
                connection.abort()
            if isinstance(error, TimeoutError):
                raise Unreachable(NO_ANSWER) from None
            if isinstance(error, asyncssh.Error | OSError | EOFError):
                raise Unreachable(f"it does not start SFTP: {error}") from None
            raise

    @property
    def is_open(self) -> bool:
        return not (self._is_closed or self._connection.is_closed())

    async def ask(self, request: Awaitable[T]) -> T:
        """Raises `Unreachable`, `Refused` and FileNotFoundError."""
        if not self._waiting:
            self._since = time.monotonic()
        self._waiting[token := object()] = None
        try:
            return await request
        except (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath):
            raise FileNotFoundError("there is no such file or folder") from None
        except (asyncssh.Error, OSError, EOFError) as error:
            is_cut = isinstance(error, asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection)
            if isinstance(error, asyncssh.SFTPError) and self.is_open and not is_cut:
                raise Refused(f'the server says "{error.reason[:200]}"') from None
            self.close()
            raise Unreachable(NO_ANSWER if self.has_hung else _CUT) from None
        finally:
            self.heard = time.monotonic()
            if next(iter(self._waiting)) is token:
                self._since = self.heard
            del self._waiting[token]

    def tell(self, request: Awaitable[None]) -> None:
        """For one whose answer is of no interest. It goes out even if its caller is being cancelled."""
        self._unawaited.add(task := unheeded(asyncio.ensure_future(self.ask(request))))
        task.add_done_callback(self._unawaited.discard)

    def close(self) -> None:
        self._is_closed = True
        self._timer.cancel()
        self._connection.abort()

    async def end(self) -> None:
        """In good order, as far as that takes only a moment."""
        if self._unawaited:
            await asyncio.wait(self._unawaited, timeout=0.5)
        self._timer.cancel()
        self._connection.close()
        await asyncio.wait([closed := asyncio.ensure_future(self._connection.wait_closed())], timeout=0.5)
        self.close()
        await asyncio.wait([closed, *self._unawaited], timeout=0.5)

    def _watch(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(self._timeout / 4, 5), self._watch)
        if time.monotonic() - self._since > (self._timeout if self._waiting else _IDLE_FOR):
            self.has_hung = bool(self._waiting)
            self.close()
