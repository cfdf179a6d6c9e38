"""Reading checksum files."""

import functools
import json
import os
import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from filecue.model.text import show, spellings

LIMIT = 1 << 20
_LONGEST_NAME = 255
_BY_LENGTH = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_TAG = r"(?P<tag>MD5|SHA[\d_/-]*|BLAKE2[bs][\d-]*)"
_HEX = r"(?P<hex>[0-9A-F]+)"
_FORMS = (
    r"(?P<hex>(?:[0-9A-F]{2} ){15,}[0-9A-F]{2})",  # certutil before Windows 10
    rf"\\?{_HEX}(?:[ \t][ \t*]?(?P<name>.+))?",  # sha256sum
    rf"\\?{_TAG} ?\((?P<name>.+)\) ?= ?{_HEX}",  # sha256sum --tag, BSD and OpenSSL
    rf"{_TAG} +{_HEX}(?: +(?P<name>.+))?",  # Get-FileHash as a table,
    rf'"{_TAG}"[,;]"{_HEX}"[,;]"(?P<name>.*)"',  # as CSV,
    rf"Hash +: {_HEX}",  # and as a list
)
# Lines that name the file of a digest which stands alone: certutil's comes before it, and Get-FileHash's after it.
_HEADING = re.compile(r"(?:SHA\d+|MD5) hash of (?:file )?(?P<name>.+):")
_PATH_LINE = re.compile(r"Path +: (?P<name>.+)")
_CUT_SHORT = re.compile(rf"(?m)^{_TAG} +[0-9A-F]+(\.\.\.|\u2026)")
_MEANT_AS_A_DIGEST = rf'(?i)\\?(?:[0-9A-F]+$|[0-9A-F]{{8}}|\w{{24,}}\s|"?{_TAG}(?:$| ?\(|"|\s+[0-9A-F]+\b))'
_USUAL = re.compile(rb"([0-9a-f]{64})(?: [ *][ -~]+)?\n?")  # What sha256sum writes for one file. Most are just that.
_ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}


class _Listed(NamedTuple):
    path: str
    algorithm: str
    digest: bytes


def _text(data: bytes) -> str:
    """Windows PowerShell writes UTF-16, with a BOM."""
    encoding = json.detect_encoding(data)
    return data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")


@functools.cache
def _forms() -> list[re.Pattern[str]]:
    return [re.compile(form, re.IGNORECASE) for form in _FORMS]


def _lines(text: str) -> list[_Listed]:
    listed: list[_Listed] = []
    forms, heading = _forms(), ""
    for line in map(str.strip, text.replace("\r", "\n").split("\n")):
        if not line:
            continue
        if match := next(filter(None, (form.fullmatch(line) for form in forms)), None):
            fields, digits = match.groupdict(), match["hex"].replace(" ", "")
            path = fields.get("name") or heading
            if line.startswith("\\"):
                path = re.sub(r"\\[\\nr]", lambda escape: _ESCAPES[escape[0]], path)
            if algorithm := _algorithm(fields.get("tag") or "", len(digits)):
                listed.append(_Listed(path, algorithm, bytes.fromhex(digits)))
            heading = ""
        elif match := _HEADING.fullmatch(line):
            heading = match["name"]
        elif (match := _PATH_LINE.fullmatch(line)) and listed:
            listed[-1] = listed[-1]._replace(path=match["name"])
    return listed


@functools.lru_cache(maxsize=64)
def _algorithm(tag: str, digits: int) -> str | None:
    """As hashlib names it. Without a tag that says otherwise, the length means MD5, SHA-1 or SHA-2."""
    if re.match(r"SHA-?3[-_]", tag, re.IGNORECASE):
        return f"sha3_{digits * 4}" if digits in (56, 64, 96, 128) else None
    if tag.lower().startswith("blake"):
        return tag[:7].lower() if (tag[6].lower(), digits) in (("b", 128), ("s", 64)) else None
    is_truncated = re.search(r"512[-_/]2", tag)  # SHA-512/256 has the length of SHA-256, and is another hash.
    return None if is_truncated else _BY_LENGTH.get(digits)


def names(data: bytes) -> set[str]:
    """The names of the files in a list. A lone digest is no list, whatever name stands beside it."""
    listed = _lines(_text(data))
    return {name for one in listed if len(name := _name_of(one)) <= _LONGEST_NAME} if len(listed) > 1 else set()


def members(data: bytes, but: Callable[[str], bool]) -> dict[str, tuple[str, bytes]]:
    """The algorithm and digest of each file that a manifest names, in its order. Raises ValueError, as `expected` does.

    Folders in the list are the sender's, and are left out. A damaged list must not pass for a shorter one.
    """
    found: dict[str, tuple[str, bytes]] = {}
    listed = _lines(text := _text(data))
    _require_digests(text, listed)
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        if re.match(_MEANT_AS_A_DIGEST, line) and not _lines(line):
            raise ValueError(f"its line {number} is damaged or cut short")
    if not all(one.path for one in listed):
        raise ValueError("a digest in it has no file's name")
    for one in listed:
        name, digest = _name_of(one), (one.algorithm, one.digest)
        if name in ("", ".", "..") or len(name) > _LONGEST_NAME or "\0" in name:
            raise ValueError("it lists something that is no file's name")
        if not but(name) and found.setdefault(name, digest) != digest:
            raise ValueError(f"it lists {show(name)} twice, with different digests")
    if not found:
        raise ValueError("it lists no file")
    return found


def _name_of(listed: _Listed) -> str:
    return os.fsdecode(re.split(r"[/\\]", listed.path)[-1].encode(errors="surrogateescape"))


def _require_digests(text: str, listed: list[_Listed]) -> None:
    if not listed and _CUT_SHORT.search(text):
        raise ValueError("PowerShell has cut its digest short to fit a table; write (Get-FileHash FILE).Hash instead")
    if not listed:
        raise ValueError("it has no MD5, SHA-1 or SHA-2 digest in it, nor one that is tagged as SHA-3 or BLAKE2")


@functools.lru_cache(maxsize=1)
def _parsed(data: bytes) -> tuple[str, list[_Listed], dict[str, list[_Listed]]]:
    """Its text, its lines, and those by `_ending`. One list may be asked about for each of thousands of files."""
    listed = _lines(text := _text(data))
    by_ending: dict[str, list[_Listed]] = {}
    for one in listed if len(listed) > 1 else ():
        by_ending.setdefault(_ending(one.path), []).append(one)
    return text, listed, by_ending


def _ending(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2].lower()


def _named(listed: list[_Listed], spelt: list[str], fold: Callable[[str], str]) -> list[_Listed]:
    endings = tuple(fold(separator + name) for separator in "/\\" for name in spelt)
    return [one for one in listed if fold("/" + one.path).endswith(endings)]


def expected(data: bytes, name: str) -> tuple[str, bytes]:
    """The algorithm and digest for the file `name`. The ValueError never quotes `data`, which may be anything."""
    if usual := _USUAL.fullmatch(data):
        return "sha256", bytes.fromhex(usual[1].decode())
    text, listed, by_ending = _parsed(data)
    _require_digests(text, listed)
    # A lone digest counts whatever name stands beside it: senders hash a file before they rename it.
    if len(listed) > 1:
        spelt = spellings(os.fsencode(name).decode(errors="surrogateescape"))
        listed = [one for ending in dict.fromkeys(map(_ending, spelt)) for one in by_ending.get(ending, ())]
        # A Windows sender may list it in another letter case.
        listed = _named(listed, spelt, str) or _named(listed, spelt, str.lower)
    if not listed:
        has_other_names = not name.isascii() and re.search(r"[\udc80-\udcff]", text)
        raise ValueError("it does not list this file" + "; save it as UTF-8" * bool(has_other_names))
    if len(listed) == 1:
        return listed[0].algorithm, listed[0].digest
    # The list may also have a file of this name in a subfolder. Ours is the one that lies highest.
    nearest = min(listed, key=lambda one: posixpath.normpath(one.path.replace("\\", "/")).count("/"))
    return nearest.algorithm, nearest.digest
