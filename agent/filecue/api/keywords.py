"""The keyword arguments of `wait` and `watch`: their types, and reading them into options."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict, TypeVar

from filecue.config.tables import Place
from filecue.model.options import Settings, Table
from filecue.model.records import Event

T = TypeVar("T", bound=Table)
PathLike = str | os.PathLike[str]
Duration = float | str | timedelta


class MonitorKeywords(TypedDict, total=False):
    events: Event | Sequence[Event]
    min_size: int | str
    settle: Duration | None
    max_settle: Duration | None
    allow_open: bool
    poll: Duration | None
    existing: bool | None
    compare: Literal["stat", "content"]
    ignore: str | list[str]
    default_ignores: bool
    ignore_case: bool
    regex: str | None
    outside_links: bool
    marker: str | None
    checksum: str | None
    requires: str | list[str]
    user: str | None
    password_env: str | None
    password_file: PathLike | None
    name: str | None
    state: PathLike | None
    deny: list[PathLike]


class WaitKeywords(MonitorKeywords, total=False):
    timeout: Duration | None
    batch: bool
    batch_only_backlog: bool
    settle_past_timeout: bool
    periodic: bool
    require_path: bool
    output_file: PathLike | None
    null: bool
    exec: str | list[str]


def read(table: type[T], patterns: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[T, Settings]:
    place = Place(spell=lambda key, shown: key if shown is None else f"{key}={shown}")
    rest = dict(keywords)
    settings = place.read(Settings, {key: rest.pop(key, None) for key in ("state", "deny")})
    flat = [one for pattern in patterns for one in (pattern if isinstance(pattern, list | tuple) else [pattern])]
    options = place.require(table, {"path": flat, **rest})
    assert settings
    return options, settings.starting_at(os.getcwd())
