"""Reading the files that people write."""

import os
from typing import Any

from filecue.config.tables import Place
from filecue.config.typed_paths import TypedPaths
from filecue.model import values
from filecue.model.errors import ConfigError
from filecue.model.options import Settings
from filecue.model.text import one_line, show

TOML_LIMIT = 8 << 20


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
        raise ConfigError(f"the environment variable {show(variable)} is not set")
    return os.environ[variable] if variable else read_secret(values.absolute(file, base)) if file else None


def read_toml(path: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path, TOML_LIMIT))
    except RecursionError:
        raise ConfigError(f"{show(path)}: nested too deeply") from None
    except ConfigError:
        raise
    except ValueError as error:
        advice = "; a backslash needs 'single quotes'" if "\\" in str(error) or "hex value" in str(error) else ""
        raise ConfigError(one_line(f"{show(path)}: not valid TOML: {error}{advice}")) from None


def folder_of(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))


def read_settings(path: str) -> Settings:
    """Only the `[agent]` table, which is all that `wait` takes from a configuration."""
    raw, place = read_toml(path), Place(show(path), paths=TypedPaths(os.environ.get))
    for table in raw.keys() - {"agent", "monitors", "inboxes", "chains", "hooks", "locks", "nats"}:
        place.complain('unknown key; settings belong in the table "[agent]"', table)
    return place.inside("agent").require(Settings, raw.get("agent", {})).starting_at(folder_of(path))
