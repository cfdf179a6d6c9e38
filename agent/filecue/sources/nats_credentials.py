"""Reading a NATS credentials file.

nats-py can read one itself, but does so on the event loop, and never returns from one that has no JWT. So it is only
ever given text that has been checked here. No message quotes the file, since any part of it may be the secret.
"""

import base64
import os
import re
from typing import Any

import msgspec
import nkeys  # type: ignore[import-untyped]
from nats.aio.client import RawCredentials

from filecue.config.files import read_text
from filecue.model.errors import ConfigError
from filecue.model.text import show

# These two are loose, so that a damaged seed or JWT is reported as damaged, and not as missing.
_SEED = re.compile(r"S[A-Z2-7]{15}")
_JWT = re.compile(r"eyJ")
_WHOLE_JWT = re.compile(r"[\w-]+\.([\w-]+)\.[\w-]{86}", re.ASCII)  # An Ed25519 signature takes 86 characters.


class _Claims(msgspec.Struct):
    sub: str  # The public key of the user whom the JWT is for.


def read_credentials(path: str) -> dict[str, Any]:
    """The options with which nats-py logs in. Blocks, and raises ConfigError."""
    if os.path.exists(path) and not os.path.isfile(path):  # Opening a pipe would wait for ever.
        raise ConfigError(f"[nats] credentials_file: {show(path)} is not a regular file")
    try:
        return _login(read_text(path, 1 << 20).split())
    except ConfigError as error:
        raise ConfigError(f"[nats] credentials_file: {error}") from None
    except ValueError as error:
        raise ConfigError(f"[nats] credentials_file: {show(path)} {error}") from None


def _login(words: list[str]) -> dict[str, Any]:
    if not words:
        raise ValueError("is empty")
    seeds, jwts = list(filter(_SEED.match, words)), list(filter(_JWT.match, words))
    if len(seeds) > 1 or len(jwts) > 1:
        raise ValueError("has more than one seed or JWT")
    if not seeds:
        raise ValueError("has no nkey seed")
    seed, user = seeds[0], _public_key(seeds[0])
    if set(words) <= {seed, user}:  # The `nk` tool can print the public key after the seed.
        return {"nkeys_seed_str": seed}
    if not jwts:
        raise ValueError("has no JWT; to log in with an nkey, leave only the seed in it")
    if _user_of(jwts[0]) != user:
        raise ValueError("has a JWT and a seed that are not of the same user")
    clean = f"-----BEGIN NATS USER JWT-----\n{jwts[0]}\n-----BEGIN USER NKEY SEED-----\n{seed}\n"
    return {"user_credentials": RawCredentials(clean)}


def _public_key(seed: str) -> str:
    try:
        kind, secret = nkeys.decode_seed(seed.encode())
        # nkeys does not look at the checksum when it decodes, but writes the right one when it encodes.
        is_whole = nkeys.encode_seed(secret, kind).decode() == seed
    except nkeys.NkeysError:
        is_whole = False
    if not is_whole:
        raise ValueError("has a damaged seed: its length or checksum is wrong")
    if kind != nkeys.PREFIX_BYTE_USER:
        raise ValueError('has a seed that is not a user\'s, which would start with "SU"')
    return str(nkeys.from_seed(seed.encode()).public_key.decode())


def _user_of(jwt: str) -> str:
    whole = _WHOLE_JWT.fullmatch(jwt)
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(whole[1] + "==" if whole else ""), type=_Claims).sub
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise ValueError("has a damaged JWT; it must be whole and on one line") from None
