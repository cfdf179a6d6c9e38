"""Tables of options as JSON, for the state. What is at its default is left out."""

import functools
import json
from typing import Any

import msgspec

from filecue.model.options import Table


@functools.cache
def _defaults(table: type[Table]) -> dict[str, Any]:
    fields = msgspec.structs.fields(table)
    return {
        one.name: one.default if one.default_factory is msgspec.NODEFAULT else one.default_factory() for one in fields
    }


def _given(table: Table) -> dict[str, Any]:
    return {
        name: value for name, default in _defaults(type(table)).items() if (value := getattr(table, name)) != default
    }


def dumps(value: object) -> str:
    """`msgspec.convert` reads the tables back. msgspec's own encoder refuses a path that is not UTF-8."""
    return json.dumps(value, default=_given)
