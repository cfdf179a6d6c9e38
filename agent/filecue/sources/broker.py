"""The connection to NATS JetStream."""

import asyncio
import contextlib
import hashlib
import logging
import ssl
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import anyio
import anyio.to_thread
import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api

from filecue.config.config import Config
from filecue.config.files import secret_from
from filecue.config.schema import Nats
from filecue.model.errors import ConfigError
from filecue.runs.context import StepError
from filecue.runs.rules.cursor import Postponed
from filecue.runtime.tasks import Pulse
from filecue.sources.nats_credentials import read_credentials
from filecue.sources.nats_streams import Streams

log = logging.getLogger("filecue")

FAILED_PREFIX = "filecue-failed"
_CLAIMS = "filecue-claims"
_CLAIM_SUBJECTS = f"$KV.{_CLAIMS}.>"
# All that a server that is down, slow or starting can raise. nats-py's timeouts are TimeoutErrors, and so OSErrors.
OUTAGE = (nats.errors.Error, OSError)
_TIMEOUT = 5.0
_MESSAGE_TOO_LARGE = 10054  # JetStream's error code.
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
        options["credentials_file"] = config.absolute(table.credentials_file)
        read_credentials(options["credentials_file"])  # So that a bad one stops the start or the reload.
    if table.tls_ca or table.tls_cert or any(url.startswith("tls:") for url in table.url):
        try:
            tls = options["tls"] = ssl.create_default_context(cafile=table.tls_ca and config.absolute(table.tls_ca))
            if table.tls_cert:
                key = table.tls_key and config.absolute(table.tls_key)
                tls.load_cert_chain(config.absolute(table.tls_cert), key, _refuse_passphrase)
        except OSError as error:
            raise ConfigError(f"[nats]: cannot use the TLS files: {error.strerror}") from None
    return options


def _refuse_passphrase() -> NoReturn:
    """Without this, OpenSSL would ask for it on the terminal, and wait."""
    raise ConfigError("[nats]: cannot use the TLS files: the key is encrypted with a passphrase")


def name_for(subject: str) -> str:
    """For a subject's stream and consumer, whose names can have no dots."""
    return f"filecue_{subject.replace('.', '_')}_{hashlib.sha256(subject.encode()).hexdigest()[:6]}"


class Broker:
    """`run` keeps one connection up. Nothing is buffered: without a connection, every call raises one of OUTAGE."""

    def __init__(self, table: Nats, options: dict[str, Any], history: float) -> None:
        self.table, self.options, self._history = table, options, history
        self._client = Client()
        self._streams = Streams()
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
                self._client, self._streams = Client(), Streams()
                try:
                    await self._stay_connected()
                except (*OUTAGE, ConfigError) as error:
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

        options = dict(self.options)
        if path := options.pop("credentials_file", None):  # It is read each time, since a JWT expires and is renewed.
            options |= await anyio.to_thread.run_sync(read_credentials, path, abandon_on_cancel=True)
        await self._client.connect(
            **options,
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
        # If the server hung up because of one of its limits, only `last_error` says so.
        why = f": {describe(self._client.last_error)}" if self._client.last_error else ""
        await self._on_error(ConnectionError(f"the connection was lost{why}"))

    async def _on_error(self, error: Exception) -> None:
        reason = describe(error)
        if reason not in self._logged and len(self._logged) < _REASONS_LOGGED:
            self._logged.add(reason)
            log.warning("NATS: %s", reason)
        if not self.is_connected and not isinstance(error, nats.errors.NoServersError):
            self.problem, self._has_tried = reason, True
        self.changed.fire()

    async def stream_for(self, subject: str) -> api.StreamConfig:
        return await self._streams.find(self.jetstream(), subject, self._wanted_for(subject))

    def _wanted_for(self, subject: str) -> api.StreamConfig:
        """The duplicate window is left to the server, which refuses one that is longer than its own limit."""
        config = api.StreamConfig(
            storage=api.StorageType.FILE, discard=api.DiscardPolicy.NEW, num_replicas=self.table.replicas
        )
        if subject == _CLAIM_SUBJECTS:  # A key-value bucket is a stream of this name and shape.
            return config.evolve(
                name=f"KV_{_CLAIMS}",
                subjects=[subject],
                max_age=self._history,
                max_msgs_per_subject=1,
                allow_rollup_hdrs=True,
                deny_delete=True,
            )
        if subject.startswith(FAILED_PREFIX + "."):
            return config.evolve(name=FAILED_PREFIX, subjects=[f"{FAILED_PREFIX}.>"], max_age=self._history)
        return config.evolve(name=name_for(subject), subjects=[subject], retention=api.RetentionPolicy.WORK_QUEUE)

    @contextlib.asynccontextmanager
    async def _storing(self, subject: str, size: int) -> AsyncIterator[JetStreamContext]:
        """The subject has a stream inside this, with room for that many bytes."""
        try:
            stream, jetstream = await self.stream_for(subject), self.jetstream()
            async with self._streams.room(jetstream, stream, size):
                yield jetstream
        except OUTAGE:
            self._streams.forget(subject)  # Someone may have deleted the stream.
            raise

    async def send(self, subject: str, message_id: str, data: bytes, headers: dict[str, str] | None = None) -> None:
        """Returns once the server has confirmed it. Raises one of OUTAGE."""
        headers = {"Nats-Msg-Id": message_id, **(headers or {})}
        async with self._storing(subject, len(data) + len(str(headers).encode())) as jetstream:
            await jetstream.publish(subject, data, headers=headers)

    async def send_failed(self, subject: str, message_id: str, data: bytes, reason: str) -> None:
        """It is cut to fit, since one that can never be stored would hold up the worker for ever.

        The server hangs up on a client whose data and headers exceed its `max_payload`. A stream has limits of its
        own, and one message must leave room in it for others.
        """
        stream = await self.stream_for(subject)
        limits = (self._client.max_payload, stream.max_msg_size or 0, (stream.max_bytes or 0) // 8)
        most = min(limit for limit in limits if limit > 0)
        headers = {"Filecue-Reason": reason[: min(1000, most // 16)]}
        await self.send(subject, message_id, data[: min(1 << 16, most // 2)], headers)

    async def claim(self, run_id: str, claimant: bytes) -> bool:
        """Whether the run is the claimant's, from now or from before. Raises one of OUTAGE."""
        with contextlib.suppress(nats.js.errors.NotFoundError):  # A claim that exists needs no room.
            return (await (await self.jetstream().key_value(_CLAIMS)).get(run_id)).value == claimant
        async with self._storing(_CLAIM_SUBJECTS, len(claimant)) as jetstream:
            claims = await jetstream.key_value(_CLAIMS)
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
        except OUTAGE as error:
            # Only a refusal of this very message fails the run. Any other, such as a full account, can pass.
            if isinstance(error, nats.errors.MaxPayloadError) or getattr(error, "err_code", 0) == _MESSAGE_TOO_LARGE:
                raise StepError(f"NATS refused it: {describe(error)}") from None
            raise Postponed(f"NATS: {self.problem or describe(error)}") from None


def describe(error: Exception) -> str:
    if isinstance(error, nats.js.errors.ServiceUnavailableError) and not error.description:
        return "JetStream is not enabled on the server, or has not started yet"
    return str(getattr(error, "description", None) or str(error).removeprefix("nats: ") or "no answer in time")
