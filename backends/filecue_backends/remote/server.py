"""What a protocol has to offer, and what the protocols have in common."""

import math
import time
from typing import NamedTuple, Protocol, runtime_checkable

from filecue_backends.endpoint import Endpoint, Refused
from filecue_backends.filesystem import Observation, Stat, Unreachable

SECOND = 10**9
TIMEOUT = 30.0
_MOST_NAMES = 1_000_000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
ABSENT = Observation("absent")


class Contents(NamedTuple):
    """One listing of a folder."""

    files: dict[str, Stat]
    folders: list[str]
    unsure: list[str]  # Links, and whatever else only a look can tell.

    def require_bounds(self) -> None:
        if sum(map(len, self)) > _MOST_NAMES:
            raise Refused(f"it has more than the limit of {_MOST_NAMES:,} names")


def is_a_name(name: str) -> bool:
    """Whether it stays in its folder as part of a path. A server can list anything."""
    return name not in (".", "..") and "/" not in name and "\0" not in name


def stat_at(second: int, size: int, fraction: int = 0) -> Stat:
    """The ctime is the end of the second, so that a file never seems to have come before it did."""
    return Stat.fitted(min(size, 2**63 - 1), second * SECOND + fraction, (second + 1) * SECOND - 1, 0)


class Server(Endpoint, Protocol):
    """One login at one server, which all its users in a loop share. Paths are whole URLs.

    It connects when it is asked something. Each method raises `Unreachable`, or `Refused` for that path alone.
    """

    timeout: float | None  # As it was set, if it was.
    lists_every_name: bool  # Otherwise a name that a listing lacks may still be there.
    stats_miss_rewrites: bool  # Those with the same size, within the second of the write before.

    @property
    def heard(self) -> float:
        """When it last answered, on the monotonic clock."""

    async def contents(self, folder: str, limit: float = math.inf) -> Contents | None:
        """None if there is no such folder. It may stop once it has `limit` names."""

    async def look(self, path: str) -> Observation:
        """It has only its `kind`, `stat` and `is_link`."""

    async def is_folder(self, path: str) -> bool: ...

    async def real(self, path: str) -> str:
        """With its links followed. It is only good for comparing with another."""

    async def close(self) -> None: ...


@runtime_checkable
class Renames(Protocol):
    async def rename(self, path: str, target: str, folder_mode: int = 0o777) -> None:
        """It makes the folders. Raises FileExistsError and FileNotFoundError."""


@runtime_checkable
class Copies(Protocol):
    async def stage_copy(self, target: str, tag: str, source: str, expected: Stat) -> str:
        """As `stage`, from a file that does not have to leave the server. Raises `Changed`."""


class Outage:
    """After a failure to connect, calls fail at once for a while, which grows with the time that it has been down.

    Otherwise each of a thousand folders or runs would wait out a timeout of its own.
    """

    def __init__(self) -> None:
        self._since, self._until, self._reason = math.inf, 0.0, ""

    def raise_if_on(self) -> None:
        if time.monotonic() < self._until:
            raise Unreachable(self._reason)

    def note(self, reason: str, began: float) -> Unreachable:
        """`began` is when the call did that has failed."""
        now, self._since, self._reason = time.monotonic(), min(self._since, began), reason
        self._until = now + min(max((now - self._since) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return Unreachable(reason)

    def end(self) -> None:
        self._since, self._until = math.inf, 0.0
