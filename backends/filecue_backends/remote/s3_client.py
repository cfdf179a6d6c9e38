"""Requests to an S3 server. botocore blocks, so each is made in a thread, where its parsing stalls no loop."""

import asyncio
import errno
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import botocore.session
from botocore import exceptions, utils
from botocore.config import Config

from filecue_backends.blocking.threads import Threads
from filecue_backends.endpoint import FILES_AT_ONCE, Refused
from filecue_backends.filesystem import NO_ANSWER, Unreachable
from filecue_backends.remote.server import TIMEOUT, Outage

T = TypeVar("T")

_TRIES = 3
# These say nothing of one object. Credentials are read anew after them, since they may have been renewed.
_OF_THE_LOGIN = frozenset(
    {"AuthorizationHeaderMalformed", "ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "InvalidTokenId"}
    | {"RequestTimeTooSkewed", "SignatureDoesNotMatch", "TokenRefreshRequired"}
)
_PASSING = frozenset({"ConditionalRequestConflict", "IncompleteBody", "InvalidPart", "NoSuchBucket", "RequestTimeout"})


class Access(NamedTuple):
    """What is None comes from the usual AWS variables and files."""

    endpoint: str | None = None
    region: str | None = None
    profile: str | None = None
    ca_file: str | None = None
    timeout: float | None = None


class ConditionFailed(OSError):
    """An `If-Match` or `If-None-Match` did not hold."""


class Client:
    """botocore's timeouts are for each read and write on the socket, and so on progress."""

    def __init__(self, access: Access, threads: Threads) -> None:
        self._access, self._threads = access, threads
        self._client: Any = None
        self._making = threading.Lock()
        self._turns = asyncio.Semaphore(FILES_AT_ONCE)
        self._outage = Outage()
        self.heard = 0.0

    async def call(self, request: Callable[[Any], T]) -> T:
        """`request` gets botocore's client. Raises `Unreachable`, `Refused`, `ConditionFailed`, FileNotFoundError."""
        async with self._turns:
            self._outage.raise_if_on()
            began = time.monotonic()
            try:
                result = await self._threads.submit(lambda: request(self._made()), lasting=True)
            except exceptions.ClientError as error:
                self.heard = time.monotonic()
                raise self._answered(error.response, began) from None
            except (exceptions.ParamValidationError, UnicodeEncodeError) as error:
                is_name = isinstance(error, UnicodeEncodeError)
                raise Refused("S3 takes only names in UTF-8" if is_name else " ".join(str(error).split())) from None
            except Exception as error:  # A reply that is cut or garbled raises those of several libraries.
                self._client = self._client if isinstance(error, exceptions.HTTPClientError) else None
                raise self._outage.note(_cause(error), began) from None
        self.heard = time.monotonic()
        self._outage.end()
        return result

    def tidy(self, request: Callable[[Any], object]) -> None:
        """For one whose answer is of no interest. It goes out even if its caller is being cancelled."""
        if client := self._client:
            self._threads.submit(lambda: request(client), lasting=True).add_done_callback(lambda done: done.exception())

    async def close(self) -> None:
        if self._client:
            await self._threads.submit(self._client.close)

    def _made(self) -> Any:
        access, timeout = self._access, self._access.timeout or TIMEOUT
        with self._making:
            if (client := self._client) is None:
                session = botocore.session.Session(profile=access.profile)
                session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_moment)
                config = Config(
                    connect_timeout=timeout,
                    read_timeout=timeout,
                    retries={"mode": "standard", "total_max_attempts": _TRIES},
                    max_pool_connections=4 * FILES_AT_ONCE,
                    # Many servers that are not Amazon's refuse the checksums that botocore would add.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                client = self._client = session.create_client(
                    "s3", access.region, verify=access.ca_file, endpoint_url=access.endpoint, config=config
                )
        return client

    def _answered(self, response: Any, began: float) -> Exception:
        error, about = response.get("Error", {}), response.get("ResponseMetadata", {})
        status = about.get("HTTPStatusCode", 0)
        code = error.get("Code") or str(status)
        reason = f'the server says "{code}: {(error.get("Message") or "")[:200]}"'
        if code in _OF_THE_LOGIN:
            self._client = None
            return self._outage.note(reason, began)
        if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
            return Unreachable(reason)
        if about.get("RetryAttempts") and (status == 412 or code == "NoSuchUpload"):
            return Unreachable("the connection was cut")  # An earlier try may have gone through.
        if status == 412:
            return ConditionFailed(errno.EEXIST, reason)
        return FileNotFoundError(reason) if status == 404 else Refused(reason)


def _moment(text: str) -> datetime:
    """botocore's own parser would take most of the time of a listing."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        parsed: datetime = utils.parse_timestamp(text)
        return parsed


def _cause(error: Exception) -> str:
    """Without the request's URL, which differs from call to call."""
    if isinstance(error, exceptions.ConnectTimeoutError | exceptions.ReadTimeoutError):
        return NO_ANSWER
    if isinstance(error, exceptions.SSLError):
        return f"TLS has failed (for a private CA, see ca_file): {error.kwargs['error']}"
    if isinstance(error, exceptions.EndpointConnectionError):
        return "cannot connect to " + "/".join(error.kwargs["endpoint_url"].split("/")[:3])
    if isinstance(error, exceptions.HTTPClientError | exceptions.IncompleteReadError):
        return "the connection was cut"
    if isinstance(error, exceptions.NoCredentialsError):
        return "there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a profile"
    return str(error).partition("\n")[0][:200] or type(error).__name__
