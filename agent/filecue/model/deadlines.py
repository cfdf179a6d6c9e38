"""A deadline of `expect`, and the files that come for it. Times are seconds since 1970."""

import math
from collections.abc import Mapping
from typing import Literal, Self

from filecue_backends.filesystem import Stat
from filecue_backends.paths import split
from filecue_backends.value import Value

State = Literal["due", "arrived", "late", "missing"]


class ReadyFile(Value, frozen=True):
    """A file, a folder or a whole set."""

    ready: float
    names: list[str]  # Of all members. `path` is the first's.
    path: str
    size: int | None = None
    run: int | None = None
    late_for: float | None = None  # The missed deadline that it belongs to. It then counts for no other.
    landed: float = math.inf  # When it last changed. It is not stored.

    @classmethod
    def of(cls, members: Mapping[str, Stat | None], ready: float) -> Self:
        stats = [*filter(None, members.values())]
        size, landed = sum(stat.size for stat in stats), max(stat.ctime for stat in stats) / 1e9
        return cls(ready, [split(path)[1] for path in members], next(iter(members)), size, landed=landed)


class Verdict(Value, frozen=True):
    monitor: str
    deadline: float
    since: float  # A file counts for it if it became ready after this.
    expected: str
    wanted: int
    files: int = 0  # How many of those have come,
    size: int | None = None  # and their bytes.
    ready: float | None = None  # This and the next two are of the last of them.
    path: str | None = None
    run: int | None = None
    done_by: float | None = None
    is_overdue: bool | None = None  # None until `done_by` has been judged.

    @property
    def is_met(self) -> bool:
        return self.files == self.wanted

    @property
    def was_in_time(self) -> bool:
        return self.is_met and self.ready is not None and self.ready <= self.deadline

    def state(self, now: float) -> State:
        if self.is_met:
            return "arrived" if self.was_in_time else "late"
        return "due" if now < self.deadline else "missing"
