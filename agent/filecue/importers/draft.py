"""The configuration that an import builds up, with its notes on what did not carry over."""

import re
import shlex
from typing import Any

from filecue.model.text import one_line

Table = dict[str, Any]


class Draft:
    def __init__(self) -> None:
        self.tables: dict[str, dict[str, Table]] = {"monitors": {}, "chains": {}}
        self._secrets: dict[str, list[str]] = {}
        self.notes: dict[str, None] = {}

    def note(self, where: str, message: str) -> None:
        self.notes[one_line(f"{where}: {message}")] = None

    def withhold(self, variable: str, secret: str, where: str) -> str:
        """The variable that is to supply a secret. Two that differ do not share one."""
        known = self._secrets.setdefault(variable, [])
        known += [secret] if secret not in known else []
        supplier = variable if secret == known[0] else f"{variable}_{known.index(secret) + 1}"
        self.note(where, f"a password was not copied; set {supplier} in the agent's environment")
        return supplier

    def free_name(self, kind: str, wanted: str) -> str:
        name = stem = one_line(wanted)[:180] or "unnamed"
        number = 1
        while name in self.tables[kind]:
            number += 1
            name = f"{stem}-{number}"
        return name

    def failing(self, where: str, reason: str) -> Table:
        """The action that stands for what cannot carry over. It must never pass for a success."""
        self.note(where, f"{reason}; it has become a step that fails")
        return {"shell": f"echo {shlex.quote(one_line(f'not imported: {where}: {reason}'))} >&2; exit 1"}


def variable_name(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).upper()


def literal(text: str) -> str:
    """For a value in which placeholders are filled."""
    return re.sub(r"(?<!\$)\{[A-Za-z_][\w.-]*\}", r"{\g<0>}", text)
