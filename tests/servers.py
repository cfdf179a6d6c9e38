"""A real nats-server on loopback, and credentials for it."""

import asyncio
import base64
import contextlib
import json
import os
import shutil

import nats
import nats.js.errors
import nkeys

from harness import free_port

CREDENTIALS = """\
-----BEGIN NATS USER JWT-----
{jwt}
------END NATS USER JWT------

*** Keep the seed below to yourself. ***

-----BEGIN USER NKEY SEED-----
{seed}
------END USER NKEY SEED------
"""
UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    def __init__(self, kind=nkeys.PREFIX_BYTE_USER):
        self._pair = nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))
        self.seed, self.public = self._pair.seed.decode(), self._pair.public_key.decode()

    def jwt_for(self, subject, **claims):
        body = {"iss": self.public, "sub": subject.public, "iat": 1, "nats": {"version": 2, **claims}}
        signed = ".".join(_base64(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
        return f"{signed}.{_base64(self._pair.sign(signed.encode()))}"


class Operator:
    """It has one account, with these JetStream limits."""

    def __init__(self, **limits):
        self._key, self._account = Key(nkeys.PREFIX_BYTE_OPERATOR), Key(nkeys.PREFIX_BYTE_ACCOUNT)
        self._limits = UNLIMITED | {"conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1} | limits

    def configuration(self):
        sign, system = self._key.jwt_for, Key(nkeys.PREFIX_BYTE_ACCOUNT)
        accounts = {
            system.public: sign(system, type="account"),
            self._account.public: sign(self._account, type="account", limits=self._limits),
        }
        return (
            f"operator: '{sign(self._key, type='operator')}'\nsystem_account: {system.public}\n"
            f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}"
        )

    def user(self):
        """A new user's key, JWT and credentials file."""
        key = Key()
        jwt = self._account.jwt_for(key, type="user", **UNLIMITED)
        return key, jwt, CREDENTIALS.format(jwt=jwt, seed=key.seed)


class NatsServer:
    def __init__(self, site, *flags):
        self._site, self._flags, self.port = site, flags, free_port()
        self.url = f"nats://127.0.0.1:{self.port}"

    @classmethod
    def configured(cls, site, configuration):
        """One that has been started."""
        server = cls(site, "-c", site.write("nats.conf", configuration))
        server.process = server.start()
        return server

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
