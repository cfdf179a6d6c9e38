"""The connection to NATS JetStream."""

import asyncio
import contextlib
import hashlib
import logging
import ssl
from typing import Any

import anyio
import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api

from filecue.config.config import Config
from filecue.config.files import read_bytes, secret_from
from filecue.config.schema import Nats
from filecue.model.errors import ConfigError
from filecue.runs.context import StepError
from filecue.runs.rules.cursor import Postponed
from filecue.runtime.tasks import Pulse

log = logging.getLogger("filecue")

FAILED_PREFIX = "filecue-failed"
_CLAIMS = "filecue-claims"
# All that a server that is down, slow or starting can raise. nats-py's timeouts are TimeoutErrors, and so OSErrors.
OUTAGE = (nats.errors.Error, OSError)
_TIMEOUT = 5.0
_REASONS_LOGGED = 10  # For each outage, or each connection.


def connect_options(table: Nats, config: Config) -> dict[str, Any]:
    """Blocks, since it reads the secrets and certificates."""
    options: dict[str, Any] = {
        "servers": list(table.url),
        "user": table.user,
        "password": secret_from(table.password_env, table.password_file, config.base),
        "token": secret_from(table.token_env, table.token_file, config.base),
    }
    if table.credentials_file:
        read_bytes(credentials := config.absolute(table.credentials_file), 1 << 20)
        options["user_credentials"] = credentials
    if table.tls_ca or table.tls_cert or any(url.startswith("tls:") for url in table.url):
        try:
            tls = options["tls"] = ssl.create_default_context(cafile=table.tls_ca and config.absolute(table.tls_ca))
            if table.tls_cert:
                tls.load_cert_chain(config.absolute(table.tls_cert), table.tls_key and config.absolute(table.tls_key))
        except OSError as error:
            raise ConfigError(f"[nats]: cannot use the TLS files: {error.strerror}") from None
    return options


def name_for(subject: str) -> str:
    """For a subject's stream and consumer, whose names can have no dots."""
    return f"filecue_{subject.replace('.', '_')}_{hashlib.sha256(subject.encode()).hexdigest()[:6]}"


class Broker:
    """`run` keeps one connection up. Nothing is buffered: without a connection, every call raises one of OUTAGE."""

    def __init__(self, table: Nats, options: dict[str, Any], history: float) -> None:
        self.table, self.options, self._history = table, options, history
        self._client = Client()
        self._streams: dict[str, str] = {}
        self._is_up = False
        self._logged: set[str] = set()
        self.problem: str | None = "connecting"
        self._has_tried = False
        self.changed = Pulse()
        self.scope = anyio.CancelScope()

    @property
    def is_connected(self) -> bool:
        return self._is_up and self._client.is_connected

    async def has_tried(self) -> None:
        """Wait until it has connected for the first time, or has failed to."""
        await self.changed.wait_for(lambda: self._has_tried)

    def jetstream(self) -> JetStreamContext:
        if not self.is_connected:
            raise nats.errors.NoServersError
        return self._client.jetstream(timeout=_TIMEOUT)

    async def run(self) -> None:
        """Each connection is a new client. One that reconnects by itself would buffer what we take for unsent."""
        with self.scope:
            while True:
                self._client, self._streams = Client(), {}
                try:
                    await self._stay_connected()
                except OUTAGE as error:
                    await self._on_error(error)
                finally:
                    self._is_up = False
                    self.changed.fire()
                    with anyio.move_on_after(2, shield=True), contextlib.suppress(*OUTAGE, AssertionError):
                        await self._client.close()
                await anyio.sleep(0.5)

    async def _stay_connected(self) -> None:
        closed = asyncio.Event()

        async def on_closed() -> None:
            closed.set()

        await self._client.connect(
            **self.options,
            name="filecue",
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=1,
            ping_interval=10,
            error_cb=self._on_error,
            closed_cb=on_closed,
        )
        log.info("connected to NATS")
        self._is_up, self._has_tried, self.problem, self._logged = True, True, None, set()
        self.changed.fire()
        await closed.wait()
        await self._on_error(ConnectionError("the connection was lost"))

    async def _on_error(self, error: Exception) -> None:
        reason = describe(error)
        if reason not in self._logged and len(self._logged) < _REASONS_LOGGED:
            self._logged.add(reason)
            log.warning("NATS: %s", reason)
        if not self.is_connected and not isinstance(error, nats.errors.NoServersError):
            self.problem, self._has_tried = reason, True
        self.changed.fire()

    async def stream_for(self, subject: str) -> str:
        """A stream that already takes the subject is used as it is."""
        if subject not in self._streams:
            jetstream = self.jetstream()
            try:
                self._streams[subject] = await jetstream.find_stream_name_by_subject(subject)
            except nats.js.errors.NotFoundError:
                is_for_failures = subject.startswith(FAILED_PREFIX + ".")
                config = api.StreamConfig(
                    name=FAILED_PREFIX if is_for_failures else name_for(subject),
                    subjects=[f"{FAILED_PREFIX}.>" if is_for_failures else subject],
                    retention=api.RetentionPolicy.LIMITS if is_for_failures else api.RetentionPolicy.WORK_QUEUE,
                    max_age=self._history if is_for_failures else None,
                    storage=api.StorageType.FILE,
                    num_replicas=self.table.replicas,
                )
                await jetstream.add_stream(config)
                self._streams[subject] = config.name or ""
        return self._streams[subject]

    async def send(self, subject: str, message_id: str, data: bytes, headers: dict[str, str] | None = None) -> None:
        """Returns once the server has confirmed it. Raises one of OUTAGE."""
        try:
            await self.stream_for(subject)
            await self.jetstream().publish(subject, data, headers={"Nats-Msg-Id": message_id, **(headers or {})})
        except OUTAGE:
            self._streams.pop(subject, None)  # Someone may have deleted the stream.
            raise

    async def claim(self, run_id: str, claimant: bytes) -> bool:
        """Whether the run is the claimant's, from now or from before. Raises one of OUTAGE."""
        jetstream = self.jetstream()
        try:
            claims = await jetstream.key_value(_CLAIMS)
        except nats.js.errors.BucketNotFoundError:
            claims = await jetstream.create_key_value(bucket=_CLAIMS, ttl=self._history, replicas=self.table.replicas)
        try:
            await claims.create(run_id, claimant)
        except nats.js.errors.KeyWrongLastSequenceError:
            return (await claims.get(run_id)).value == claimant
        return True

    async def reply(self, message: Msg, answer: bytes, *, confirm: bool = False) -> None:
        """Not `message.ack()`: the connection that brought the message may be gone, and any other will do."""
        self.jetstream()
        if confirm:
            await self._client.request(message.reply, answer, timeout=_TIMEOUT)
        else:
            await self._client.publish(message.reply, answer)

    async def publish(self, subject: str, message_id: str, data: bytes) -> None:
        try:
            await self.send(subject, message_id, data)
        except nats.js.errors.BadRequestError as error:
            raise StepError(f"NATS refused it: {describe(error)}") from None
        except OUTAGE as error:
            raise Postponed(f"NATS: {self.problem or describe(error)}") from None


def describe(error: Exception) -> str:
    if isinstance(error, nats.js.errors.ServiceUnavailableError) and not error.description:
        return "JetStream is not enabled on the server, or has not started yet"
    return str(getattr(error, "description", None) or str(error).removeprefix("nats: ") or "no answer in time")
