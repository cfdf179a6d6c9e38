"""The configuration that an import builds up, with its notes on what did not carry over."""

import re
import shlex
from typing import Any

from filecue.config.config import Config
from filecue.config.load import from_tables
from filecue.model.errors import ConfigError
from filecue.model.secrets import masked
from filecue.model.text import one_line

Table = dict[str, Any]


class Draft:
    def __init__(self) -> None:
        self.tables: dict[str, Table] = {"locks": {}, "calendars": {}, "monitors": {}, "chains": {}}
        self._secrets: dict[str, list[str]] = {}
        self._origins: dict[str, str] = {}  # Of each chain, by its name.
        self.notes: dict[str, None] = {}

    def note(self, where: str, message: str) -> None:
        self.notes[_said(where, message)] = None

    def withhold(self, variable: str, secret: str, where: str) -> str:
        """The variable that is to supply a secret. Two that differ do not share one."""
        known = self._secrets.setdefault(variable, [])
        known += [secret] if secret not in known else []
        supplier = variable if secret == known[0] else f"{variable}_{known.index(secret) + 1}"
        self.note(where, f"a password was not copied; set {supplier} in the agent's environment")
        return supplier

    def free_name(self, kind: str, wanted: str) -> str:
        name = stem = printable(wanted)[:180] or "unnamed"
        number = 1
        while name in self.tables[kind]:
            number += 1
            name = f"{stem}-{number}"
        return name

    def chain_name(self, wanted: str, origin: str) -> str:
        """A free name. If another has the wanted one, a note says which chain is which."""
        name = self.free_name("chains", wanted)
        if name != wanted and wanted in self._origins:
            self.note(origin, f"it has become the chain {name}, as the chain {wanted} is {self._origins[wanted]}")
        self._origins[name] = origin
        return name

    def failing(self, where: str, reason: str) -> Table:
        """The action that stands for what cannot carry over. It must never pass for a success."""
        self.note(where, f"{reason}; it has become a step that fails")
        return {"shell": f"echo {shlex.quote('not imported: ' + _said(where, reason))} >&2; exit 1"}

    def add_failing_chain(self, wanted_name: str, reason: str) -> None:
        name = self.free_name("chains", wanted_name)
        self.tables["chains"][name] = {"steps": [{"name": "not-imported", **self.failing(name, reason)}]}

    def finished(self) -> Table:
        """A lock needs a line only if more than one may hold it, and only if a step has come to name it."""
        steps = [step for chain in self.tables["chains"].values() for step in chain["steps"]]
        named = {lock for step in steps for lock in step.get("locks", ())}
        locks = {name: size for name, size in self.tables["locks"].items() if size > 1 and name in named}
        tables: Table = _without_empties(self.tables | {"locks": locks})
        return tables


def _said(where: str, message: str) -> str:
    """A message may quote any attribute, and so a URL with a login in it."""
    return one_line(masked(f"{where}: {message}"))


def checked(tables: Table) -> Config:
    """Raises ConfigError. Variables in paths are for the agent's environment, so here any value does."""
    return from_tables(tables, "the result", value_of=lambda name: f"/{name}")


def problem_in(kind: str, table: Table, name: str = "it") -> str | None:
    """What `filecue check` would say of one table, so that it alone fails, and not the whole import."""
    try:
        checked({kind: {name: _without_empties(table)}})
    except ConfigError as error:
        return re.sub(r"^the result: \[.*?\]:? ", "", error.problems[0])
    return None


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: _without_empties(item) for key, item in value.items()}
        return {key: item for key, item in kept.items() if item is not None and item != {}}
    if isinstance(value, list):
        return [_without_empties(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def printable(name: str) -> str:
    return "".join(char if char.isprintable() else "_" for char in one_line(name))


def variable_name(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).upper()


def literal(text: str) -> str:
    """For a value in which placeholders are filled."""
    return re.sub(r"(?<!\$)\{[A-Za-z_][\w.-]*\}", r"{\g<0>}", text)
