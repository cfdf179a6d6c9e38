"""Reading checksum files."""

import os
import re

LIMIT = 1 << 20
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}
_GNU = re.compile(r"\\?(?P<hex>[0-9A-Fa-f]+)(?:[ \t][ \t*]?(?P<name>.+))?")
_TAGGED = re.compile(r"\\?(?:MD5|SHA[\d-]+) ?\((?P<name>.+)\) ?= ?(?P<hex>[0-9A-Fa-f]+)", re.IGNORECASE)
_ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}


def _lines(data: bytes) -> list[tuple[str, str]]:
    """The path and the digest of each line that has one."""
    listed: list[tuple[str, str]] = []
    for line in os.fsdecode(data).removeprefix("\ufeff").replace("\r", "\n").split("\n"):
        match = _GNU.fullmatch(line.strip()) or _TAGGED.fullmatch(line.strip())
        if match and len(match["hex"]) in _ALGORITHMS:
            path = match["name"] or ""
            if line.startswith("\\"):
                path = re.sub(r"\\[\\nr]", lambda escape: _ESCAPES[escape[0]], path)
            listed.append((path, match["hex"]))
    return listed


def names(data: bytes) -> set[str]:
    """The names of the files in a list. A lone digest is no list, whatever name stands beside it."""
    listed = _lines(data)
    return {re.split(r"[/\\]", path)[-1] for path, _ in listed} if len(listed) > 1 else set()


def expected(data: bytes, name: str) -> tuple[str, bytes]:
    """The algorithm and digest for the file `name`. The ValueError never quotes `data`, which may be anything."""
    listed = _lines(data)
    if not listed:
        raise ValueError("it has no MD5, SHA-1 or SHA-2 digest in it, as ASCII or UTF-8 text")
    # A lone digest counts whatever name stands beside it: senders hash a file before they rename it.
    if len(listed) > 1:
        listed = [(path, digest) for path, digest in listed if path == name] or [
            (path, digest) for path, digest in listed if path.endswith(("/" + name, "\\" + name))
        ]
    if not listed:
        raise ValueError("it does not list this file")
    return _ALGORITHMS[len(listed[0][1])], bytes.fromhex(listed[0][1])
