"""The `[remotes]` tables: how to log in for the URLs that begin alike."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

import msgspec

from filecue.model import values
from filecue.model.options import Key, Nested, Table
from filecue_backends.paths import within
from filecue_backends.urls import is_url, root_of

_FILES = ("key_file", "passphrase_file", "password_file", "known_hosts", "ca_file")
_OF_SFTP = ("key_file", "passphrase_env", "passphrase_file", "password_env", "password_file", "known_hosts")
_OF_S3 = ("endpoint", "region", "profile", "ca_file")


def _url(value: object) -> str:
    if not is_url(url := values.location(value)) or re.search(r"[*?]", url):
        raise ValueError('must be how URLs begin, as in "sftp://user@host" or "s3://bucket"')
    return values.absolute(url, "/")


def _endpoint(value: object) -> str:
    if "@" in (url := values.text(value)):
        raise ValueError("must not hold credentials; use profile, or the AWS variables")
    if not re.fullmatch(r"(?i:https?)://[\w.\[\]:-]+(/[^\s?#]*)?", url):
        raise ValueError('not an address, as in "https://s3.example:9000"')
    return url


class Remote(Table, frozen=True, kw_only=True):
    url: Annotated[str, Key(_url, holds="path")]
    timeout: Annotated[float | None, Key(values.interval)] = None
    key_file: Annotated[str | None, Key(values.path, holds="path")] = None
    passphrase_env: Annotated[str | None, Key(values.variable)] = None
    passphrase_file: Annotated[str | None, Key(values.path, holds="path")] = None
    password_env: Annotated[str | None, Key(values.variable)] = None
    password_file: Annotated[str | None, Key(values.path, holds="path")] = None
    known_hosts: Annotated[str | None, Key(values.path, holds="path")] = None
    endpoint: Annotated[str | None, Key(_endpoint)] = None
    region: Annotated[str | None, Key(values.text)] = None
    profile: Annotated[str | None, Key(values.text)] = None
    ca_file: Annotated[str | None, Key(values.path, holds="path")] = None

    def conflicts(self) -> Iterator[str]:
        others, kind = (_OF_SFTP, "sftp") if self.url.startswith("s3:") else (_OF_S3, "s3")
        yield from (f"{key} is for {kind}:// URLs" for key in others if getattr(self, key))
        for secret in ("password", "passphrase"):
            if getattr(self, f"{secret}_env") and getattr(self, f"{secret}_file"):
                yield f"give {secret}_env or {secret}_file, not both"

    def starting_at(self, base: str) -> "Remote":
        """With relative paths made absolute."""
        files = {key: values.absolute(path, base) for key in _FILES if (path := getattr(self, key))}
        return msgspec.structs.replace(self, **files)


class Remotes(Table, frozen=True, kw_only=True):
    """For whoever reads these tables and no others."""

    remotes: Annotated[dict[str, Remote], Key(Nested(Remote, dict))] = {}


def remote_for(url: str, remotes: Iterable[Remote]) -> Remote | None:
    """The one that has most of the URL."""
    return max((one for one in remotes if within(url, one.url)), key=lambda one: len(one.url), default=None)


def near_misses(urls: Iterable[str], tables: Mapping[str, Remote]) -> Iterator[tuple[str, str]]:
    """For URLs that have no table, the name of one that is for the same host, and a warning about it."""

    def host(root: str) -> str:
        return root.rpartition("@")[2].rpartition("/")[2].partition(":")[0]

    for root in sorted({root_of(url) for url in urls if not remote_for(url, tables.values())}):
        for name in [name for name, table in tables.items() if host(root_of(table.url)) == host(root)][:1]:
            yield name, f"does not apply to {root}/..., which begins otherwise"
