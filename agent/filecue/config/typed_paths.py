"""Paths as people type them in agent.toml: filling `${NAME}`, and refusing what only looks as if it would be filled."""

import re
from collections.abc import Callable

from filecue.model.options import PathKind

ValueOf = Callable[[str], str | None]

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}", re.ASCII)
_AS_A_VARIABLE = "write a variable as ${NAME}"
_NO_DATES = "a path has no placeholders or dates"
# Each form, and what to say of it. All are legal in a name, but far more often a mistake.
_NEVER_FILLED = {
    r"\$\{[A-Za-z_]\w*[^\w.}][^}]*\}?|\$\([^)]*\)|`[^`/]+`": f"there is no shell here; {_AS_A_VARIABLE}",
    r"(?:^|(?<=/))\$(?:[A-Z_][A-Z\d_]+(?=/|$)|[A-Za-z_]\w*(?=/))|%[A-Z_][A-Z\d_]{2,}%": _AS_A_VARIABLE,
    r"%[Yy][-_./]?%[mjV]|%d[-_./]?%m|(?:^|(?<=/))%[YF](?=/|$)": _NO_DATES,
    r"\\(?=[*?])|(?<=\w)\\(?=\w)(?!x[\da-f]{2})": "a backslash is no separator or escape; write /, or [*] for a *",
}
_PLACEHOLDER = r"\$?\{[A-Za-z_]\w*(?:\.\w+)?(?:[-+]\d+)?(?::[^{},]*)?\}"
_WILDCARD = r"[*?]|\{[^{}]*,[^{}]*\}"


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
        forms = dict(_NEVER_FILLED)
        if not has_placeholders:
            forms[_PLACEHOLDER] = _NO_DATES + "; a wildcard matches any" * (kind == "pattern")
        if kind == "path":
            forms[_WILDCARD] = "this names one path, so it takes no wildcards"
        for form, advice in forms.items():
            if found := re.search(form, _VARIABLE.sub("-", value)):
                raise ValueError(f"{found[0]} would be taken literally: {advice}")
        return _VARIABLE.sub(self._variable, value)

    def _variable(self, match: re.Match[str]) -> str:
        is_escaped, name = match.groups()
        if is_escaped:
            return match[0][1:]
        if not (value := self._value_of(name)):  # An empty one would turn "${BASE}/in" into a folder at the root.
            raise ValueError(f"the environment variable {name} is {'not set' if value is None else 'empty'}")
        self.variables[name] = value
        return value
