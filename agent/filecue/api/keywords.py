"""The keyword arguments of `wait`, `claim` and `watch`: their types, and reading them into options."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from inspect import cleandoc
from typing import Any, Literal, TypedDict, TypeVar

from filecue.config.tables import Place, keyword
from filecue.model import values
from filecue.model.errors import ConfigError
from filecue.model.options import Table, WaitOptions, keys
from filecue.model.records import Event
from filecue.model.remotes import Remotes
from filecue.model.settings import Settings
from filecue.model.text import suggestion
from filecue.store import location

T = TypeVar("T", bound=Table)
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Any])
PathLike = str | os.PathLike[str]
Patterns = PathLike | Sequence[PathLike]
Duration = float | str | timedelta


class OptionKeywords(TypedDict, total=False):
    events: Event | Sequence[Event]
    min_size: int | str
    settle: Duration | None
    max_settle: Duration | None
    allow_open: bool
    poll: Duration | None
    existing: bool | None
    compare: Literal["stat", "content"]
    ignore: str | Sequence[str]
    default_ignores: bool
    ignore_case: bool
    regex: str | None
    outside_links: bool
    marker: str | None
    checksum: str | None
    requires: str | Sequence[str]
    unless: str | Sequence[str]
    unit: Literal["file", "folder"]
    set: Mapping[str, object] | None
    user: str | None
    password_env: str | None
    password_file: PathLike | None
    name: str | None


class MonitorKeywords(OptionKeywords, total=False):
    state: PathLike | None
    deny: PathLike | Sequence[PathLike]
    remotes: Mapping[str, Mapping[str, object]]
    fetch: PathLike | None


class WaitKeywords(MonitorKeywords, total=False):
    timeout: Duration | None
    batch: bool
    batch_only_backlog: bool
    settle_past_timeout: bool
    periodic: bool
    require_path: bool
    output_file: PathLike | None
    null: bool
    exec: str | Sequence[str]
    remember: bool


# For keywords that are no flag, or whose flag's help speaks of the command.
_HELP = {
    "events": 'What to report, of "create", "modify" and "delete". Default: create and modify.',
    "set": 'Report whole sets: {"members": ["EU_{day}.csv", "US_{day}.csv"]} or {"manifest": "*.md5"}.',
    "state": "The state file. Default: FILECUE_STATE, else in your state folder.",
    "deny": "Folders that are never looked into.",
    "remotes": 'How to log in for URLs, by any name: {"bank": {"url": "sftp://pay@bank", "key_file": "bank.key"}}.',
    "require_path": "Raise PathMissingError at once if the pattern's folder is missing.",
    "remember": "With False, report what is there and whole, delivered or not, and store nothing.",
}


def listed(keywords: type) -> Callable[[F], F]:
    """Ends a function's docstring with these options, in the words of `filecue wait --help`."""

    def add(function: F) -> F:
        said = {name: key.help.replace("; repeatable", "; one or several") for name, key in keys(WaitOptions).items()}
        lines = "".join(f"    {name}: {_HELP.get(name) or said[name]}\n" for name in keywords.__annotations__)
        units = 'A duration is seconds, a timedelta, or such as "10m". A size is bytes, or such as "10KB".'
        function.__doc__ = f"{cleandoc(function.__doc__ or '')}\n\n{units}\n\nKeyword Args:\n{lines}"
        return function

    return add


def one(name: str, value: object, reader: Callable[[object], V]) -> V:
    try:
        return reader(value)
    except ValueError as error:
        raise ConfigError(f"{name}={value!r}: {error}") from None


def switch(name: str, value: object, *, default: bool) -> bool:
    return default if value is None else one(name, value, values.switch)


def read(table: type[T], patterns: tuple[Any, ...], keywords: Mapping[str, Any], typed: type) -> tuple[T, Settings]:
    """`typed` has the keywords to suggest in place of one that is not known."""
    place = Place(spell=keyword)
    rest = dict(keywords)
    settings = place.read(Settings, {key: rest.pop(key, None) for key in ("state", "deny")})
    tables = place.read(Remotes, {"remotes": rest.pop("remotes", None)})
    if settings and settings.state == location.IN_MEMORY:
        place.complain(
            "would be a file of that name; to store nothing, wait with remember=False", "state", settings.state
        )
    known = {alias for name, key in keys(table).items() for alias in (name, *key.aliases)}
    for key in [key for key in rest if key not in known]:
        shown = value if isinstance(value := rest.pop(key), str | int | float) else None
        advice = f"; see set. {_HELP['set']}" if key in ("member", "members", "manifest") else None
        place.complain("unknown key" + (advice or suggestion(key, list(typed.__annotations__))), key, shown)
    flat = [item for pattern in patterns for item in values.items(pattern)]
    for item in flat:
        if isinstance(item, int | float):
            place.complain(f"{item!r} is no pattern; give options by name, as in timeout={item!r}")
    options = place.require(table, {"path": flat, **rest})
    assert settings and tables
    return options, settings.starting_at(os.getcwd()).with_remotes(tables.remotes, os.getcwd())
