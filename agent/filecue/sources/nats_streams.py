"""The streams that filecue makes, and keeping them within the limits of the server and the account."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator

import anyio
import nats.errors
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

# JetStream's error codes.
_NEEDS_MAX_BYTES = 10113
_TOO_LARGE = (10005, 10047, 10122)  # For every server of a cluster, for the storage that is left, for one stream.

_SIZES = [1 << power for power in range(28, 15, -1)]  # From 256 MiB down to 64 KiB.
_MOST_KEPT_FREE = 1 << 20


class NoRoom(nats.errors.Error):
    """A stream is full, or cannot be made. It is an outage like any other: the work waits until that has passed."""


class Streams:
    """What one connection has learnt of the streams."""

    def __init__(self) -> None:
        self._found: dict[str, api.StreamConfig] = {}
        self._making = anyio.Lock()
        self._storing: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def find(self, jetstream: JetStreamContext, subject: str, wanted: api.StreamConfig) -> api.StreamConfig:
        """A stream that already takes the subject is used as it is. If there is none, `wanted` is made."""
        if subject not in self._found:
            try:
                name = await jetstream.find_stream_name_by_subject(subject)
            except NotFoundError:
                async with self._making:  # While one is being sized, the next would find too little room.
                    name = await _make(jetstream, subject, wanted)
            self._found[subject] = (await jetstream.stream_info(name)).config
        return self._found[subject]

    def forget(self, subject: str) -> None:
        self._found.pop(subject, None)

    @contextlib.asynccontextmanager
    async def room(self, jetstream: JetStreamContext, stream: api.StreamConfig, size: int) -> AsyncIterator[None]:
        """Store one message inside this. Raises NoRoom if the stream is nearly full.

        The server's own refusal cannot be relied on. nats-server 2.9 leaves its overhead out when it checks whether a
        message fits, and then drops the oldest message to make up the difference. So we stay clear of the limit, by
        enough for what other hosts store at the same moment.
        """
        if not stream.name or stream.discard != api.DiscardPolicy.NEW or (stream.max_bytes or 0) <= 0:
            yield
            return
        async with self._storing[stream.name]:
            now = await jetstream.stream_info(stream.name)
            limit = now.config.max_bytes or 0
            if 0 < limit < now.state.bytes + size + min(limit // 8, _MOST_KEPT_FREE):
                raise NoRoom(f"the stream {stream.name} is full: its max_bytes is {limit}")
            yield


async def _make(jetstream: JetStreamContext, subject: str, wanted: api.StreamConfig) -> str:
    try:
        await _add(jetstream, wanted)
    except APIError as error:
        with contextlib.suppress(NotFoundError):  # Another agent may have been quicker.
            return await jetstream.find_stream_name_by_subject(subject)
        raise NoRoom(f"cannot make the stream {wanted.name}: {error.description}") from None
    return wanted.name or ""


async def _add(jetstream: JetStreamContext, wanted: api.StreamConfig) -> None:
    """Only an account that insists gets a size, since the server sets all of it aside at once.

    No request tells a client every limit, nor what other streams have set aside. So we try ever smaller sizes, and
    keep a quarter of the first that fits, which leaves room for the streams that come later.
    """
    for size in (None, *_SIZES):
        try:
            await jetstream.add_stream(wanted.evolve(max_bytes=size))
        except APIError as error:
            if size == _SIZES[-1] or error.err_code not in (_TOO_LARGE if size else (_NEEDS_MAX_BYTES,)):
                raise
        else:
            if size:
                await jetstream.update_stream(wanted.evolve(max_bytes=size // 4))
            return
