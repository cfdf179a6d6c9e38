"""Paths as people type them in agent.toml: filling `${NAME}`, and refusing what only looks as if it would be filled."""

import os
import re
from collections.abc import Callable

from filecue.model import dated, lookalikes, patterns
from filecue.model.options import PathKind

ValueOf = Callable[[str], str | None]

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}", re.ASCII)
_ADVICE = {
    "shell": "there is no shell here; write a variable as ${NAME}",
    "variable": "write a variable as ${NAME}; a name that really has this can come in one",
    "placeholder": "a path has no placeholders or dates",
    "backslash": "a backslash is no separator or escape; write /, or give such a name in a ${VARIABLE}",
    "wildcard": "this names one path, so it takes no wildcards",
    "list": 'write several as a list, as in ["in/*.csv", "in/*.xml"], and what to leave out under ignore',
    "regex": "a pattern is no regular expression; write {a,b} for a choice, or see regex",
    "pasted": "leave it out",
    "share": "mount the share, and write the path by which this host reaches it",
}
ONLY_DATES = "only a date is filled here, as in {date:%Y/%m}; nothing from a file's name chooses a folder"
_OF_DATED = _ADVICE | {"placeholder": ONLY_DATES}


class TypedPaths:
    """A variable's value is not checked, so a name that really has one of the refused forms can come that way."""

    def __init__(self, value_of: ValueOf) -> None:
        self._value_of = value_of
        self.variables: dict[str, str] = {}  # Those that have been used.

    def fill(self, value: object, kind: PathKind, *, has_placeholders: bool) -> object:
        """Raises ValueError. What is not text is left for the key's reader to refuse."""
        if isinstance(value, list):
            return [self.fill(item, kind, has_placeholders=has_placeholders) for item in value]
        if isinstance(value, dict):
            return {key: self.fill(item, kind, has_placeholders=has_placeholders) for key, item in value.items()}
        if not isinstance(value, str) or len(value) > 4096 or re.match(r"[A-Za-z]:\\|\\\\", value):
            return value
        forms = (*([] if has_placeholders else [lookalikes.PLACEHOLDER]), *lookalikes.UNFILLED, *lookalikes.OF_PATHS)
        # With placeholders, {{word}} is how to write the text {word}.
        typed = _VARIABLE.sub("-", re.sub(r"\{\{\w+\}\}", "-", value) if has_placeholders else value)
        typed, advice = (dated.DATE.sub("-", typed), _OF_DATED) if kind == "dated folder" else (typed, _ADVICE)
        lookalikes.refuse(typed, forms if kind == "pattern" else (*forms, lookalikes.WILDCARD), advice)
        if re.match(r"~[\w.-]+/", value) and os.path.expanduser(value) == value:
            raise ValueError(f"there is no user {value[1:].partition('/')[0]}")
        return _VARIABLE.sub(lambda match: self._variable(match, kind), value)

    def _variable(self, match: re.Match[str], kind: PathKind) -> str:
        is_escaped, name = match.groups()
        if is_escaped:
            return match[0][1:]
        if not (value := self._value_of(name)):  # An empty one would turn "${BASE}/in" into a folder at the root.
            raise ValueError(f"the environment variable {name} is {'not set' if value is None else 'empty'}")
        self.variables[name] = value
        if kind == "pattern" and not re.search(r"[*?]", value):  # It is a plain name, whatever brackets it has.
            return re.sub(r"[][{}]", lambda bracket: patterns.quote(bracket[0]), value)
        return value
