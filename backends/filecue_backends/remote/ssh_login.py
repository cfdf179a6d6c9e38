"""Logging in to an SSH server: who we are, and what follows from a refusal."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import asyncssh

from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import NO_ANSWER, Unreachable, describe
from filecue_backends.remote.known_hosts import KnownHosts, usual_files
from filecue_backends.urls import Address, address_of

_AFTER_A_WRONG_PASSWORD = 900.0  # Trying it often would lock the account.
_AFTER_A_WRONG_KEY, _AFTER_MANY = 5.0, 300.0
_MOST_HOPS = 5
# asyncssh would choose ChaCha20, which takes it nearly twice as long.
_QUICK_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
_KEEPALIVE = 30


class Secrets(NamedTuple):
    key: str | None = None  # The text of a private key.
    passphrase: str | None = None
    password: str | None = None


class _Witness(asyncssh.SSHClient):
    """It trusts no key. It only notes the one that is about to be refused."""

    offered: asyncssh.SSHKey | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.offered = key
        return False


class _Plan(NamedTuple):
    """How a connection is to be made, with the user's SSH configuration applied."""

    arguments: dict[str, Any]
    seen: asyncssh.SSHClientConnectionOptions  # What an alias stands for, and the jump hosts.
    known_hosts: KnownHosts


class _Refusal(NamedTuple):
    reason: str
    until: float
    pause: float


# They outlast a login, or a program that waits in a loop would try its wrong password each time.
_refusals: dict[tuple[Address, int], _Refusal] = {}


class Login:
    """Whatever it is not given comes from the user's SSH configuration and agent, as for `ssh`.

    Files and secrets are read for each try, so that a new one needs no reload.
    """

    def __init__(
        self, address: Address, secrets: Callable[[], Secrets] = Secrets, known_hosts: str | None = None
    ) -> None:
        """`secrets` blocks, and raises ValueError."""
        self._address, self._secrets, self._known_hosts = address, secrets, known_hosts

    async def connect(self, threads: Threads, via: str = "", depth: int = 0) -> asyncssh.SSHClientConnection:
        """Raises `Unreachable`. The caller bounds the time. `via` names jump hosts, in place of the configuration's."""
        try:
            secrets = await threads.submit(self._secrets)
            if (refusal := _refusals.get((self._address, hash(secrets)))) and time.monotonic() < refusal.until:
                raise Unreachable(refusal.reason)
            plan = await threads.submit(lambda: self._plan(secrets))
        except (OSError, ValueError) as error:
            place = f"cannot read {error.filename}: " if isinstance(error, OSError) and error.filename else ""
            raise Unreachable(place + describe(error)) from None
        if not isinstance(hops := via or plan.seen.tunnel, str) or hops.lower() == "none":
            return await self._log_in(plan, secrets, None)
        tunnel = await _jump(threads, hops, depth + 1)
        try:
            connection = await self._log_in(plan, secrets, tunnel)
        except BaseException:
            tunnel.abort()
            raise
        connection.set_tunnel(tunnel)  # They end together.
        return connection

    async def _log_in(
        self, plan: _Plan, secrets: Secrets, tunnel: asyncssh.SSHClientConnection | None
    ) -> asyncssh.SSHClientConnection:
        witness, has_given_password = _Witness(), False

        def password() -> str | None:
            nonlocal has_given_password
            has_given_password = secrets.password is not None
            return secrets.password

        arguments = plan.arguments.copy()
        arguments.update(password=None if secrets.password is None else password, tunnel=tunnel)
        try:
            connection = await asyncssh.connect(**arguments, client_factory=lambda: witness)
        except asyncssh.HostKeyNotVerifiable as error:
            advice = witness.offered and plan.known_hosts.why_refused(plan.seen, witness.offered)
            raise Unreachable(advice or f"its host key is refused: {error.reason}") from None
        except (asyncssh.Error, OSError, ValueError) as error:
            # Some servers answer a wrong password by hanging up.
            if has_given_password or isinstance(error, asyncssh.PermissionDenied):
                raise self._note_refusal(secrets, plan.seen.username, has_given_password) from None
            raise Unreachable(f"cannot connect: {_cause(error)}") from None
        _refusals.pop((self._address, hash(secrets)), None)
        return connection

    def _plan(self, secrets: Secrets) -> _Plan:
        """Blocks."""
        user, host, port = self._address
        given: dict[str, Any] = {"host": host, "port": port or (), "username": user or (), "config": ()}
        seen = asyncssh.SSHClientConnectionOptions(**given, client_keys=None)
        if secrets.key is not None:
            try:
                key = asyncssh.import_private_key(secrets.key, secrets.passphrase)
            except ValueError as error:
                raise ValueError(f"cannot use its key_file, which must be a private key: {_cause(error)}") from None
            given |= {"client_keys": [key], "agent_path": None}
        elif secrets.password is not None:  # Each other key that is offered counts as a failure.
            given |= {"client_keys": None, "agent_path": None}
        for keyword, name, value in (
            ("Ciphers", "encryption_algs", _QUICK_CIPHERS),
            ("Compression", "compression_algs", ["none", "zlib@openssh.com", "zlib"]),
            ("ServerAliveInterval", "keepalive_interval", _KEEPALIVE),
        ):
            given |= {name: value} if seen.config.get(keyword) is None else {}
        # They are always named, since asyncssh trusts every host if the configuration says "none".
        known = KnownHosts([self._known_hosts] if self._known_hosts else usual_files(seen))
        given |= {"known_hosts": known.hosts, "passphrase": secrets.passphrase}
        return _Plan(given | {"agent_forwarding": False, "login_timeout": 0}, seen, known)

    def _note_refusal(self, secrets: Secrets, user: str, was_a_password: bool) -> Unreachable:
        reason, key = f"the login as {user} was refused", (self._address, hash(secrets))
        if secrets == Secrets():
            reason += "; no [remotes] table gives it a key or a password"
        if was_a_password:
            pause, reason = _AFTER_A_WRONG_PASSWORD, f"{reason}; this password is tried only every 15 minutes"
        else:
            pause = min(2 * _refusals[key].pause, _AFTER_MANY) if key in _refusals else _AFTER_A_WRONG_KEY
        _refusals[key] = _Refusal(reason, time.monotonic() + pause, pause)
        return Unreachable(reason)


async def _jump(threads: Threads, hops: str, depth: int) -> asyncssh.SSHClientConnection:
    """asyncssh would do this itself, but not by our rules for host keys."""
    earlier, _, hop = hops.rpartition(",")
    try:
        if depth > _MOST_HOPS:
            raise ValueError("ProxyJump leads round in a circle")
        address = address_of("sftp://" + hop.strip().removeprefix("ssh://"))
        return await Login(address).connect(threads, earlier, depth)
    except (Unreachable, ValueError) as error:
        raise Unreachable(f"the jump host {hop}: {error}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, asyncio.TimeoutError):
        return NO_ANSWER
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno).lower()  # asyncio puts the address in the place of the reason.
    text = describe(error)
    return text[:1].lower() + text[1:]
