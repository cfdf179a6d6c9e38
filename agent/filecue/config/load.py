"""From agent.toml to a checked configuration."""

import os
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from filecue.config import includes
from filecue.config.checks import Checks
from filecue.config.config import Config
from filecue.config.files import folder_of, read_toml
from filecue.config.schema import MonitorTable
from filecue.config.tables import Place
from filecue.config.typed_paths import TypedPaths, ValueOf

Handlers = Mapping[str, MonitorTable]  # An application's monitors, by name.
NO_HANDLERS: Handlers = MappingProxyType({})


def load(path: str, *, follow_links: bool = False, handlers: Handlers = NO_HANDLERS) -> Config:
    """Blocks. Following links touches the watched folders, which can hang, so the agent leaves that to its monitors."""
    return from_tables(read_toml(path), path, os.path.realpath if follow_links else str, handlers=handlers)


def from_tables(
    raw: Mapping[str, Any],
    path: str,
    real: Callable[[str], str] = str,
    *,
    value_of: ValueOf = os.environ.get,
    handlers: Handlers = NO_HANDLERS,
) -> Config:
    """`value_of` gives what `${NAME}` in a path stands for."""
    paths = TypedPaths(value_of)
    place = Place(path, paths=paths)
    joined = includes.read_all(raw, path, place)
    document = msgspec.structs.replace(joined.document, monitors={**joined.document.monitors, **handlers})
    config = Config(os.path.abspath(path), folder_of(path), document, paths.variables)
    Checks(config, place, joined.written, real).run()
    place.raise_problems()
    return config
