"""The base of the records that are made for every file or run."""

from typing import Any, Self

import msgspec


class Value(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """It is made five times as fast as a `NamedTuple`, and is encoded as one is.

    The garbage collector passes it over, so it must hold nothing that leads back to it.
    """

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def as_tuple(self) -> tuple[Any, ...]:
        return msgspec.structs.astuple(self)
