"""Reading the files that people write."""

import os
import re
from typing import Any

from filecue.config.tables import Place
from filecue.config.typed_paths import TypedPaths
from filecue.model import values
from filecue.model.errors import ConfigError
from filecue.model.settings import Settings
from filecue.model.text import one_line, show, with_cause

TOML_LIMIT = 8 << 20
NAMED_TABLES = ("monitors", "inboxes", "chains", "hooks", "locks", "calendars", "notifiers", "remotes")
_MOST_IN_A_KEY, _MOST_KEYS = 64, 250_000
_KEY_PART = r"""(?>[\w-]+|'[^'\n]*'|"(?>[^"\\\n]+|\\.)*")"""  # a, 'a' or "a"
_DOTTED = rf"{_KEY_PART}(?:[ \t]*+\.[ \t]*+{_KEY_PART}){{,{_MOST_IN_A_KEY}}}"  # Up to one part too many.
_WHERE_KEYS_BEGIN = r"(?m:^|(?<=[\[{,]))"
# It only looks ahead, so that a quote in a comment or a string hides nothing. A complete key ends in = or ].
_KEY = rf"{_WHERE_KEYS_BEGIN}(?=[ \t]*+({_DOTTED})[ \t]*+([=\]])?)"


def read_bytes(path: str, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {show(path)}: {error.strerror}") from None
    if len(data) > limit:
        raise ConfigError(f"{show(path)}: larger than the limit of {limit >> 20} MiB")
    return data


def read_text(path: str, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{show(path)}: line {line} is not UTF-8; save the file in the UTF-8 encoding") from None


def read_secret(path: str) -> str:
    return read_text(path, 1 << 20).rstrip("\r\n")


def secret_from(variable: str | None, file: str | None, base: str) -> str | None:
    if variable and variable not in os.environ:
        # A name that does not look like one may be the secret itself, typed in the wrong place.
        named = show(variable) if re.fullmatch(r"[A-Z_]+\d?|[A-Z][A-Z\d]*_[A-Z\d_]+", variable) else "that it names"
        raise ConfigError(f"the environment variable {named} is not set")
    return os.environ[variable] if variable else read_secret(values.absolute(file, base)) if file else None


def read_toml(path: str) -> dict[str, Any]:
    import tomllib

    text = read_text(path, TOML_LIMIT)
    _refuse_costly_keys(path, text)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{show(path)}: nested too deeply") from None
    except ValueError as error:
        advice = "; a backslash needs 'single quotes'" if "\\" in str(error) or "hex value" in str(error) else ""
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1 if at else -1]
        message = with_cause(f"{show(path)}: not valid TOML: {error}{advice}", line, "that line")
        raise ConfigError(one_line(message)) from None


def _refuse_costly_keys(path: str, text: str) -> None:
    """tomllib takes a kilobyte for each part of a key, and time and memory by the square of the parts of one key."""
    parts = 0
    for key, is_complete in (found.groups() for found in re.finditer(_KEY, text)):
        if key.count(".") >= _MOST_IN_A_KEY and len(re.findall(_KEY_PART, key)) > _MOST_IN_A_KEY:
            raise ConfigError(f"{show(path)}: a dotted key is deeper than the limit of {_MOST_IN_A_KEY} parts")
        if (parts := parts + (key.count(".") + 1 if is_complete else 0)) > _MOST_KEYS:
            raise ConfigError(f"{show(path)}: more than the limit of {_MOST_KEYS:,} keys")


def folder_of(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))


def read_settings(path: str) -> Settings:
    """Only the `[agent]` table, which is all that `wait` takes from a configuration."""
    raw, place = read_toml(path), Place(path, paths=TypedPaths(os.environ.get))
    for table in raw.keys() - {"agent", "nats", "include", "defaults", *NAMED_TABLES}:
        place.complain('unknown key; settings belong in the table "[agent]"', table)
    return place.inside("agent").require(Settings, raw.get("agent", {})).starting_at(folder_of(path))
