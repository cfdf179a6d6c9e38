"""Reading a mapping into a struct, with every mistake in it named at once."""

import copy
import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec

from filecue.config.typed_paths import TypedPaths
from filecue.model import values
from filecue.model.errors import ConfigError
from filecue.model.options import Inline, Key, Nested, Table, WaitOptions, keys
from filecue.model.secrets import is_secret
from filecue.model.text import one_line, show, suggestion, with_cause

T = TypeVar("T", bound=Table)

_MAY_HOLD_SECRETS = ("env", "params", "url", "url_env", "password_env", "passphrase_env", "token_env")
_MAY_BE_GIVEN_A_URL = ("notify", "url_file", "on_problem")  # By mistake, and it has a token in it.
_TAKE_PLACEHOLDERS = ("path", "paths", "pattern", "output_file")  # In a wait step.


class _Layout(NamedTuple):
    fields: dict[str, str]  # By each key that may be written for them.
    inlines: dict[str, type[Table]]
    required: list[str]


@functools.cache
def _layout(table: type[Table]) -> _Layout:
    inlines = {name: key.read.table for name, key in keys(table).items() if isinstance(key.read, Inline)}
    fields = {alias: name for name, key in keys(table).items() if name not in inlines for alias in (name, *key.aliases)}
    return _Layout(fields, inlines, [field.name for field in msgspec.structs.fields(table) if field.required])


@functools.cache
def _declared(table: type[Table]) -> dict[str, tuple[str, Key]]:
    """By each key that may be written in it: the field, and how that is read."""
    fields, inlines, _ = _layout(table)
    own = {key: (name, keys(table)[name]) for key, name in fields.items()}
    return own | {key: its for inline in inlines.values() for key, its in _declared(inline).items()}


def field_of(table: type[Table], key: str) -> str:
    return _declared(table)[key][0] if key in _declared(table) else key


def is_a_switch(table: type[Table], key: str) -> bool:
    return _declared(table)[key][1].read is values.switch


def toml_key(key: str, shown: str | None) -> str:
    return key if shown is None else f"{key} = {shown}"


def keyword(key: str, shown: str | None) -> str:
    return key if shown is None else f"{key}={shown}"


class Place:
    """Where in a document we are, and the list that collects its problems."""

    def __init__(
        self,
        path: str = "",
        spell: Callable[[str, str | None], str] = toml_key,
        table: str = "",
        problems: list[str] | None = None,
        paths: TypedPaths | None = None,
    ) -> None:
        """Without `paths` they are taken as they are, as from flags, which a shell has already filled."""
        self.path, self._spell, self._table, self._paths = path, spell, table, paths
        self.problems = [] if problems is None else problems
        self._base: str | None = None  # Where relative paths start, if not where the agent's do.
        self._is_partial = False  # Then no key is missed.

    def inside(self, *names: str | int) -> "Place":
        table = self._table
        for name in names:
            if isinstance(name, int):
                table += f" #{name + 1}"
            else:
                table += ("." if table else "") + (name if re.fullmatch(r"[\w-]+", name) else json.dumps(name))
        inner = Place(self.path, self._spell, table, self.problems, self._paths)
        inner._base, inner._is_partial = self._base, self._is_partial
        return inner

    def of_file(self, path: str, folder: str) -> "Place":
        """The top of an included file."""
        top = Place(path, problems=self.problems, paths=self._paths)
        top._base = folder
        return top

    def of_handler(self, name: str) -> "Place":
        """Its keys are keyword arguments, whatever the rest was written in."""
        return Place(f"the handler {name}", keyword, problems=self.problems)

    def say(self, message: str, key: str | None = None, value: object = None) -> str:
        where = [f"[{self._table}]"] if self._table else []
        if where and self._spell is not toml_key:  # Keyword arguments and flags have no [tables].
            where, key = [], self._table if key is None else f"{self._table}.{key}"
        if key is not None:
            is_hidden = value is None or key.lower() in _MAY_HOLD_SECRETS or is_secret(key, str(value))
            is_hidden |= key.lower() in _MAY_BE_GIVEN_A_URL and "://" in str(value)
            is_hidden |= bool(re.search(r"://[^/@]*:.*@", str(value)))  # A password may have a slash in it.
            where.append(self._spell(key, None if is_hidden else _shown(value)))
        return one_line(": ".join(filter(None, (show(self.path), " ".join(where), message))))

    def complain(self, message: str, key: str | None = None, value: object = None) -> None:
        typed = [key or "", *(value if isinstance(value, list | tuple) else [value])]
        message = with_cause(message, "".join(text for text in typed if isinstance(text, str)))
        self.problems.append(self.say(message, key, value))

    def raise_problems(self) -> None:
        if self.problems:
            raise ConfigError(*self.problems)

    def read(self, table: type[T], raw: object, **fixed: Any) -> T | None:
        """A bad value is reported and left at its default, so that checks between tables can still be made."""
        if not isinstance(raw, Mapping):
            some = ", ".join(f'"{name}": ...' for name in key_names(table)[:2])
            self.complain(f"must be a dict, as in {{{some}}}" if self._spell is keyword else "must be a table")
            return None
        known, (fields, inlines, required) = keys(table), _layout(table)
        if self._base and "base" in table.__struct_fields__:
            fixed["base"] = self._base
        for inline, its_table in inlines.items():
            inner = _layout(its_table).fields
            fixed[inline] = self.read(its_table, {k: v for k, v in raw.items() if k in inner})
            raw = {k: v for k, v in raw.items() if k not in inner}
        problems_before = len(self.problems)
        given: dict[str, Any] = {}
        seen: dict[str, str] = {}
        for key, value in raw.items():
            name = fields.get(key)
            if name is None and key == "include":
                self.complain("must stand at the top of the file, above every [table]", key)
            elif name is None:
                self.complain("unknown key" + suggestion(str(key), key_names(table)), str(key), _flat(value))
            elif seen.setdefault(name, key) != key:
                self.complain(f"says the same as {seen[name]}; keep one", key, value)
            elif value is not None and (result := self._value(table, known[name], key, value)) is not None:
                given[name] = result
        if self._is_partial:
            return None
        missing = [name for name in required if name not in given and name not in fixed]
        for name in missing:
            if name not in seen or raw[seen[name]] is None:
                self.complain("is required", name)
        if missing or any(fixed[name] is None for name in inlines):
            return None
        result = table(**given, **fixed)
        is_sound = len(self.problems) == problems_before
        for conflict in result.conflicts() if is_sound else ():
            self.complain(conflict)
        return result

    def accepts(self, table: type[Table], key: str, value: object) -> bool:
        """Whether this one key could stand in such a table. If not, that is reported."""
        partial, problems_before = copy.copy(self), len(self.problems)
        partial._is_partial = True
        partial.read(table, {key: value})
        return len(self.problems) == problems_before

    def require(self, table: type[T], raw: object, **fixed: Any) -> T:
        result = self.read(table, raw, **fixed)
        self.raise_problems()
        assert result is not None
        return result

    def _value(self, parent: type[Table], declared: Key, key: str, value: object) -> Any:
        if not isinstance(read := declared.read, Nested):
            try:
                if self._paths and declared.holds:
                    has_placeholders = parent is WaitOptions and key in _TAKE_PLACEHOLDERS
                    result = read(self._paths.fill(value, declared.holds, has_placeholders=has_placeholders))
                    # A pattern, and a path with placeholders, are given their start where they are used.
                    is_final = declared.holds != "pattern" and not has_placeholders
                    return _starting_at(self._base, result) if self._base and is_final else result
                return read(value)
            except ValueError as error:
                self.complain(str(error), key, value)
                return None
        if read.shape is None:
            return self.inside(key).read(read.table, value)
        if read.shape is list and isinstance(value, list):
            items = [self.inside(key, index).read(read.table, item) for index, item in enumerate(value)]
            return tuple(item for item in items if item is not None)
        if read.shape is dict and isinstance(value, Mapping):
            named = {name: self.inside(key, name).read(read.table, item) for name, item in value.items()}
            return {name: item for name, item in named.items() if item is not None}
        table = self.inside(key)._table
        self.complain("must be written as " + (f"[[{table}]]" if read.shape is list else f"[{table}.NAME]"), key)
        return None


def key_names(table: type[Table]) -> list[str]:
    names = []
    for name, key in keys(table).items():
        names += key_names(key.read.table) if isinstance(key.read, Inline) else [name.rstrip("_")]
    return names


def _starting_at(base: str, paths: Any) -> Any:
    if isinstance(paths, dict):
        return {key: values.absolute(path, base) for key, path in paths.items()}
    return values.absolute(paths, base) if isinstance(paths, str) else tuple(values.absolute(p, base) for p in paths)


def _flat(value: object) -> object:
    """An unknown table is not shown: it may be a misspelt `env`, full of secrets."""
    is_nested = isinstance(value, Mapping) or (isinstance(value, list) and any(isinstance(v, Mapping) for v in value))
    return None if is_nested else value


def _shown(value: object) -> str:
    shown = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return shown if len(shown) <= 100 else shown[:97] + "..."
