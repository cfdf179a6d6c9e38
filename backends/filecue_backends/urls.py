"""Paths on servers. Such a path is a whole URL, in which all after the host is as plain as in any other path."""

import re
from typing import NamedTuple

_SCHEMES = ("sftp://", "s3://")
_SFTP = r"sftp://(?:(?P<user>[^\x00-\x1f:/]+)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<v6>[\da-f:.]+)\])(?::(?P<port>\d{1,5}))?"


class Address(NamedTuple):
    user: str | None
    host: str  # Or the bucket.
    port: int | None


def is_url(path: str) -> bool:
    return path.startswith(_SCHEMES)


def root_of(path: str) -> str:
    """The URL up to its path. It is empty for a path on this host."""
    return "/".join(path.split("/", 3)[:3]) if is_url(path) else ""


def address_of(url: str) -> Address:
    """Raises ValueError, which never quotes the URL."""
    root = root_of(url)
    if root.startswith("s3://"):
        if not re.fullmatch(r"s3://\w[\w.-]*", root, re.ASCII):
            raise ValueError("not a bucket, as in s3://bucket/folder; a server's address goes in endpoint")
        return Address(None, root.removeprefix("s3://"), None)
    if not (found := re.fullmatch(_SFTP, root)) or not 0 < int(found["port"] or 22) < 65536:
        raise ValueError("not a server, as in sftp://user@host:22/folder, with a number for its port and no wildcards")
    return Address(found["user"], found["host"] or found["v6"], int(found["port"]) if found["port"] else None)
