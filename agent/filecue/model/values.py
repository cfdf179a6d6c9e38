"""Readers for single values, as people type them in flags, TOML or keyword arguments. Each raises ValueError."""

import os
import re
from collections.abc import Callable, Sequence, Set
from datetime import timedelta
from typing import TypeVar

from filecue.model.text import UNSEEN, suggestion
from filecue_backends.urls import address_of, is_url, root_of

T = TypeVar("T")

_NUMBER = r"(?:\d{1,18}(?:\.\d*)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1} | {
    prefix + ending: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_CENTURY = 100 * 365 * 86400
_SWITCH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _typed(value: object) -> str:
    if isinstance(value, float):
        return f"{value:f}"
    return str(value).strip().lower() if isinstance(value, str | int) else ""


def duration(value: object) -> float:
    typed = _typed(value.total_seconds() if isinstance(value, timedelta) else value)
    if re.fullmatch(_NUMBER, typed):
        seconds = float(typed)
    elif re.fullmatch(rf"(?:{_NUMBER} ?(?:{'|'.join(_SECONDS)}) ?){{1,6}}", typed):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(rf"({_NUMBER}) ?([a-z]+)", typed))
    else:
        raise ValueError("not a duration; write seconds (30, 0.5) or use units (500ms, 10m, 1h30m, 400d)")
    if seconds > _CENTURY:
        raise ValueError("longer than the limit of 100 years")
    return seconds


def interval(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError("must be longer than 0")
    return seconds


def size(value: object) -> int:
    match = re.fullmatch(rf"({_NUMBER}) ?([a-z]*)", _typed(value))
    if not match or match[2] not in _BYTES:
        raise ValueError("not a size; write bytes (1024) or use units (10KB, 1.5 MiB)")
    number = float(match[1]) * _BYTES[match[2]]
    if _BYTES[match[2]] == 1 and (number % 1 or (isinstance(value, str) and "." in value)):
        raise ValueError("not a whole number of bytes; write it without separators")
    if number > 2**60:
        raise ValueError("larger than the limit of 1 EiB")
    return round(number)


def whole(lowest: int, highest: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        match = re.fullmatch(r"([+-]?\d{1,18})(?:\.0|\.0{6})?", _typed(value))
        if not match or not lowest <= int(match[1]) <= highest:
            raise ValueError(f"not a whole number from {lowest:,} to {highest:,}")
        return int(match[1])

    return read


def switch(value: object) -> bool:
    if _typed(value) not in _SWITCH:
        raise ValueError("neither true nor false")
    return _SWITCH[_typed(value)]


def word(value: object) -> str:
    """Any text, the empty one too. A number stands for its digits."""
    if isinstance(value, os.PathLike | bytes):
        value = os.fsdecode(value)
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("not text; put it in quotes")
    if "\0" in str(value):
        raise ValueError("has a NUL character in it")
    return str(value)


def text(value: object) -> str:
    if isinstance(value, bool):
        raise ValueError("not text")
    if not (typed := word(value)):
        raise ValueError("must not be empty")
    return typed


def variable(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name := text(value), re.ASCII):
        raise ValueError("must be the name of an environment variable, not its value")
    return name


def path(value: object) -> str:
    typed = text(value)
    if re.match(r"[A-Za-z]:[\\/]|\\\\", typed):
        raise ValueError("a Windows path; write the path by which this host reaches it, with forward slashes")
    if re.match(r"[A-Za-z][A-Za-z\d+.-]+://|[\w.-]+@[\w.-]+:|[A-Za-z][\w.-]+:/", typed):
        raise ValueError("a URL or another host's path; mount it, and write the path by which this host reaches it")
    return _usable(typed)


def location(value: object) -> str:
    """A path, or the URL of one on a server."""
    if not (found := re.match(r"(?i)(sftp|s3)://([^/]*)", typed := text(value))):
        if re.match(r"[A-Za-z][A-Za-z\d+.-]+://|[\w.-]+@[\w.-]+:|(?i:sftp|s3):/", typed):
            raise ValueError(
                "another host's path or URL; write sftp://user@host/folder or s3://bucket/key, or mount it"
            )
        return path(typed)
    scheme, (user, at, host) = found[1].lower(), found[2].rpartition("@")
    if ":" in user or re.match(r"[^/@:]*:(?!\d+/)[^@]*@", typed[found.start(2) :]):
        raise ValueError("a URL must not hold a password; give it in a [remotes] table, by password_env")
    url = f"{scheme}://{user}{at}{host.lower() if scheme == 'sftp' else host}{typed[found.end() :]}"
    address_of(url)
    return _usable(url)


def location_if_url(typed: str) -> str:
    """For text that may be any file's name, however odd. Only a URL is checked."""
    return location(typed) if is_url(typed.lower()) else typed


def _usable(typed: str) -> str:
    if re.search(rf"^{UNSEEN}|{UNSEEN}($|--)", typed):  # Within a name it can be meant.
        raise ValueError("not a path as it seems")
    try:
        os.fsencode(re.sub(r"[\ud800-\udfff]", "", typed))  # Those stand for bytes, or for quoted wildcards.
    except UnicodeEncodeError as error:
        raise ValueError(f"not a path in this locale's encoding, {error.encoding}; set LC_ALL=C.UTF-8") from None
    if len(typed) > 4096:
        raise ValueError("longer than the limit of 4,096 characters")
    return typed


def absolute(typed: str, base: str) -> str:
    """Either may be a URL."""
    if root := root_of(typed):
        return root + absolute("/" + typed.removeprefix(root), "/").rstrip("/")
    if is_url(base) and not typed.startswith(("/", "~")):
        return absolute(f"{base}/{typed}", "/")
    return "/" + os.path.normpath(os.path.join(base, os.path.expanduser(typed))).lstrip("/")


def regex(value: object) -> str:
    try:
        unescaped = re.sub(r"\\.", "", typed := text(value))
        if re.search(r"\[[^\]]*(&&|\[:)", unescaped):  # Python would read these as plain characters.
            raise re.error("&& and [:class:] are not known within [..]")
        return re.compile(typed).pattern
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


def choice(*valid: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if _typed(value) not in valid:
            raise ValueError("not known" + suggestion(_typed(value), valid))
        return _typed(value)

    return read


def several(read_one: Callable[[object], T], *, at_least_one: bool = False) -> Callable[[object], tuple[T, ...]]:
    """A list, or one item by itself."""

    def read(value: object) -> tuple[T, ...]:
        given = items(value)
        if at_least_one and not given:
            raise ValueError("must not be empty")
        return tuple(map(read_one, given))

    return read


def items(value: object) -> list[object]:
    """Those of any sequence or set but a text. Anything else is one item."""
    return list(value) if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes) else [value]


def address(value: object) -> str:
    match = re.fullmatch(r"(?:\[[0-9A-Fa-f:]+\]|[\w.-]+):(\d{1,5})", text(value))
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError('not a host and a port, as in "127.0.0.1:9464"')
    return match[0]
