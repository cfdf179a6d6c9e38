"""A real nats-server on loopback."""

import asyncio
import contextlib
import shutil

import nats
import nats.js.errors

from harness import free_port


class NatsServer:
    def __init__(self, site, *flags):
        self._site, self._flags, self.port = site, flags, free_port()
        self.url = f"nats://127.0.0.1:{self.port}"

    def start(self):
        program = shutil.which("nats-server") or "/usr/sbin/nats-server"
        argv = [program, "-js", "-sd", self._site / "nats", "-a", "127.0.0.1", "-p", self.port, *self._flags]
        return self._site.spawn(*argv).logged("Server is ready")

    def ask(self, question):
        async def connected():
            async with await nats.connect(self.url) as client:
                return await question(client.jetstream())

        return asyncio.run(connected())

    def stored(self, subject):
        """The number of messages in the subject's stream."""

        async def count(jetstream):
            with contextlib.suppress(nats.js.errors.NotFoundError):
                return (
                    await jetstream.stream_info(await jetstream.find_stream_name_by_subject(subject))
                ).state.messages
            return 0

        return self.ask(count)
