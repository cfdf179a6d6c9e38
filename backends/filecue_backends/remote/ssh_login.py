"""Logging in to an SSH server: who we are, and whether it is who it says."""

import asyncio
import contextlib
import os
import shlex
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import asyncssh

from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import NO_ANSWER, Unreachable, describe
from filecue_backends.urls import Address

_AFTER_A_WRONG_PASSWORD = 900.0  # Trying it often would lock the account.
_AFTER_A_WRONG_KEY, _AFTER_MANY = 5.0, 300.0
_OWN_HOSTS = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
_COMMON_HOSTS = ("/etc/ssh/ssh_known_hosts",)
# asyncssh would choose ChaCha20, which takes it nearly twice as long.
_QUICK_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
_KEEPALIVE = 30


class Secrets(NamedTuple):
    key: str | None  # The text of a private key.
    passphrase: str | None
    password: str | None


class _Witness(asyncssh.SSHClient):
    """It trusts no key. It only notes the one that is about to be refused."""

    offered: asyncssh.SSHKey | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.offered = key
        return False


class _Trust(NamedTuple):
    files: list[str]
    hosts: asyncssh.SSHKnownHosts


class Login:
    """Whatever it is not given comes from the user's SSH configuration and agent, as for `ssh`.

    Files and secrets are read for each try, so that a new one needs no reload.
    """

    def __init__(self, address: Address, secrets: Callable[[], Secrets], known_hosts: str | None) -> None:
        """`secrets` blocks, and raises ValueError."""
        self._address, self._secrets, self._known_hosts = address, secrets, known_hosts
        self._refused: tuple[Secrets, float, str] | None = None  # What was, until when it is not tried, and why.
        self._pause = _AFTER_A_WRONG_KEY

    async def connect(self, threads: Threads) -> asyncssh.SSHClientConnection:
        """Raises `Unreachable`. The caller bounds the time."""
        try:
            secrets = await threads.submit(self._secrets)
            if self._refused and self._refused[0] == secrets and time.monotonic() < self._refused[1]:
                raise Unreachable(self._refused[2])
            options, trust = await threads.submit(lambda: self._options(secrets))
        except (OSError, ValueError) as error:
            place = f"cannot read {error.filename}: " if isinstance(error, OSError) and error.filename else ""
            raise Unreachable(place + describe(error)) from None
        witness, has_given_password = _Witness(), False

        def password() -> str:
            nonlocal has_given_password
            has_given_password = True
            return secrets.password or ""

        given: dict[str, Any] = self._where() | ({} if secrets.password is None else {"password": password})
        try:
            connection = await asyncssh.connect(**given, options=options, client_factory=lambda: witness)
        except asyncssh.PermissionDenied:
            raise self._refusal(secrets, options.username) from None
        except asyncssh.HostKeyNotVerifiable as error:
            raise Unreachable(_distrust(options, trust, witness.offered, error.reason)) from None
        except (asyncssh.Error, OSError, ValueError) as error:
            if has_given_password:  # Some servers answer a wrong one by hanging up.
                raise self._refusal(secrets, options.username) from None
            raise Unreachable(f"cannot connect: {_cause(error)}") from None
        self._refused, self._pause = None, _AFTER_A_WRONG_KEY
        return connection

    def _where(self) -> dict[str, Any]:
        return {"host": self._address.host, "port": self._address.port or ()}

    def _options(self, secrets: Secrets) -> tuple[asyncssh.SSHClientConnectionOptions, _Trust]:
        """Blocks."""
        given = self._where() | {"username": self._address.user or (), "agent_forwarding": False}
        given |= {"passphrase": secrets.passphrase}
        if secrets.key is not None:
            try:
                key = asyncssh.import_private_key(secrets.key, secrets.passphrase)
            except ValueError as error:
                raise ValueError(f"cannot use its key_file, which must be a private key: {_cause(error)}") from None
            given |= {"client_keys": [key], "agent_path": None}
        elif secrets.password is not None:  # Each other key that is offered counts as a failure.
            given |= {"client_keys": None, "agent_path": None}
        config = asyncssh.SSHClientConnectionOptions(**given | {"client_keys": None}).config
        for keyword, name, value in (
            ("Ciphers", "encryption_algs", _QUICK_CIPHERS),
            ("Compression", "compression_algs", ["none", "zlib@openssh.com", "zlib"]),
            ("ServerAliveInterval", "keepalive_interval", _KEEPALIVE),
        ):
            given |= {name: value} if config.get(keyword) is None else {}
        # They are always named, since asyncssh trusts every host if the configuration says "none".
        trust = _read_trust([self._known_hosts] if self._known_hosts else _usual_files(config))
        return asyncssh.SSHClientConnectionOptions(**given, known_hosts=trust.hosts, login_timeout=0), trust

    def _refusal(self, secrets: Secrets, user: str) -> Unreachable:
        reason = f"the login as {user} was refused"
        if secrets.password is None:
            pause, self._pause = self._pause, min(2 * self._pause, _AFTER_MANY)
        else:
            pause, reason = _AFTER_A_WRONG_PASSWORD, f"{reason}; this password is tried only every 15 minutes"
        self._refused = secrets, time.monotonic() + pause, reason
        return Unreachable(reason)


def _usual_files(config: Any) -> list[str]:
    own, common = config.get("UserKnownHostsFile") or _OWN_HOSTS, config.get("GlobalKnownHostsFile") or _COMMON_HOSTS
    return [os.path.expanduser(path) for path in (*own, *common)]


def _read_trust(files: list[str]) -> _Trust:
    hosts = asyncssh.SSHKnownHosts()
    for path in files:
        with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8-sig", errors="replace") as file:
            try:
                hosts.load(file.read())
            except ValueError:
                raise ValueError(f"{path} has a line that is no known host; is it saved as UTF-8?") from None
    return _Trust(files, hosts)


def _distrust(
    options: asyncssh.SSHClientConnectionOptions, trust: _Trust, key: asyncssh.SSHKey | None, reason: str
) -> str:
    """The command adds the very key whose fingerprint it shows, which a second look at the server might not."""
    if key is None:
        return f"its host key is refused: {reason}"
    host, file = options.host_key_alias or options.host, shlex.quote(trust.files[0])
    name = host if options.port == 22 else f"[{host}]:{options.port}"
    line = " ".join((name, *key.export_public_key().decode().split()[:2]))
    add, check = f"echo {shlex.quote(line)} >> {file}", f"if its owner confirms {key.get_fingerprint()}, run"
    if asyncssh.match_known_hosts(trust.hosts, host, "", None if options.port == 22 else options.port)[0]:
        return f"its host key has changed; {check}: ssh-keygen -R {shlex.quote(name)} -f {file}; {add}"
    return f"its host key is not known; {check}: {add}"


def _cause(error: Exception) -> str:
    if isinstance(error, asyncio.TimeoutError):
        return NO_ANSWER
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno).lower()  # asyncio puts the address in the place of the reason.
    text = describe(error)
    return text[:1].lower() + text[1:]
