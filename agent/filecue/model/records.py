"""What the engine hands to its users, and how that looks as JSON."""

import base64
import enum
import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path, PosixPath
from typing import Any, Literal

import msgspec

from filecue.model.text import instant
from filecue_backends.filesystem import Stat, Version
from filecue_backends.urls import is_url
from filecue_backends.value import Value

Event = Literal["create", "modify", "delete"]
EVENTS: tuple[Event, ...] = ("create", "modify", "delete")
_EPOCH = datetime.fromtimestamp(0, UTC)


class UrlPath(PosixPath):
    """A file on a server. It has a name and a suffix like any path, and its text is the URL. It cannot be opened."""

    __slots__ = ()

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)


def as_path(path: str) -> Path:
    return UrlPath(path) if is_url(path) else Path(path)


class Change(msgspec.Struct, frozen=True, eq=False):
    """A change that has settled. A deleted file has no `size` and no `mtime`.

    `attempt` is 1, and one more for each time that a watch or a claim has handed this version on without its being
    acknowledged. A change that comes again is still the same change, so that number does not count for equality.

    A file on a server has a `url`. Its `path` is the local copy if there is one, and otherwise spells the URL.
    """

    event: Event
    path: Path
    size: int | None
    mtime: datetime | None
    attempt: int = 1
    url: str | None = None

    @classmethod
    def of(cls, event: Event, path: str, stat: Stat | None, attempt: int = 1, copy: str | None = None) -> "Change":
        size, mtime = (stat.size, _mtime(path, stat)) if stat else (None, None)
        if is_url(path):
            return cls(event, as_path(copy or path), size, mtime, attempt, path)
        return cls(event, Path(path), size, mtime, attempt)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Change) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self.event, self.path, self.size, self.mtime, self.url

    def to_dict(self) -> dict[str, Any]:
        """As in the output of `filecue wait --json`. It has `attempt` if that is not the first, and any `url`."""
        return _fields_as_json(self, "attempt" if self.attempt == 1 else "", "" if self.url else "url")


def _mtime(path: str, stat: Stat) -> datetime:
    """A server tells only whole seconds. Any fraction in its stat is no time."""
    return _EPOCH + (timedelta(0, stat.mtime // 10**9) if is_url(path) else timedelta(0, 0, stat.mtime // 1000))


def change_json(event: Event, path: str, stat: Stat | None, copy: str | None = None) -> dict[str, Any]:
    """What `as_json` gives for that `Change`, without the cost of making one."""
    size, mtime = (stat.size, instant(_mtime(path, stat))) if stat else (None, None)
    fields = {"event": event, **path_json(copy or path), "size": size, "mtime": mtime}
    return fields | {"url": as_json(path)} if is_url(path) else fields


class Held(msgspec.Struct, frozen=True):
    """A change that is held back, or a folder that is unavailable, and why."""

    path: Path
    reason: str

    def to_dict(self) -> dict[str, Any]:
        """As in the output of `filecue wait --json`."""
        return _fields_as_json(self)


class WaitResult(msgspec.Struct, frozen=True):
    """It is false after a timeout. `notes` then says, for people, what came close or was delivered earlier."""

    status: Literal["found", "timeout"]
    first_run: bool
    changes: list[Change]
    pending: list[Held]
    unavailable: list[Held]
    notes: list[str] = []

    def __bool__(self) -> bool:
        return self.status == "found"

    def to_dict(self) -> dict[str, Any]:
        """What `filecue wait --json` prints."""
        return _fields_as_json(self, "" if self.notes else "notes")


class Mark(enum.IntEnum):
    """What the snapshot knows of a file besides its stat. The numbers are stored."""

    KNOWN = 0
    BASELINE = 1  # There on the first run, and never delivered.
    SMALL = 2  # Has never reached the minimum size.
    SMALL_REPLACEMENT = 3  # Took the name of a known file, and has not reached the minimum size.
    LEAVING = 4  # Being archived, so its going is no delete.
    OWED = 5  # A run waits for whatever stands here, so that is reported once it is ready, whatever `events` says.
    LOOPING = 6  # This version was written by its own job once too often, and is held.
    RETURNING = 7  # Being brought back, so its coming is no create.


# With these, a file is worth a look although its row says what the disk does.
UNDELIVERED = (Mark.OWED, Mark.LOOPING, Mark.RETURNING)


class Row(Value, frozen=True):
    """A file in the snapshot."""

    stat: Stat
    mark: Mark
    digest: bytes | None = None

    @property
    def version(self) -> Version:
        return Version(self.stat, self.digest)


NO_VERSION = Stat(-1, 0, 0, 0)  # As the `file` of a release: a gate has been added since.


class Release(Value, frozen=True):
    """What last let a path through its gates. It outlives the file, as a stale marker does."""

    siblings: tuple[str, ...]  # The versions of its marker, checksum file and required files.
    file: Stat | None = None  # The version that they let through, if that is known.
    has_left: bool = False  # That version has been archived or quarantined.


def path_json(path: str | os.PathLike[str]) -> dict[str, str]:
    raw = os.fsencode(path)
    try:
        return {"path": raw.decode()}
    except UnicodeDecodeError:
        return {"path": raw.decode(errors="replace"), "path_base64": base64.b64encode(raw).decode()}


def path_from_json(fields: Mapping[str, Any]) -> str:
    encoded = fields.get("path_base64")
    return os.fsdecode(base64.b64decode(encoded, validate=True)) if encoded else str(fields["path"])


def as_json(value: object) -> Any:
    """Records as plain data. A field that is a `Path` has `path_base64` beside it if it is not UTF-8."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return value if value.isascii() else os.fsencode(value).decode(errors="replace")
    if isinstance(value, Change | WaitResult):
        return value.to_dict()
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        fields: dict[str, Any] = {}
        for key, item in value.items():
            if isinstance(item, Path):
                fields |= path_json(item)
            else:
                fields[key] = as_json(item)
        return fields
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    return instant(value) if isinstance(value, datetime) else value


def _fields_as_json(record: msgspec.Struct, *but: str) -> dict[str, Any]:
    names = (name for name in record.__struct_fields__ if name not in but)
    fields: dict[str, Any] = as_json({name: getattr(record, name) for name in names})
    return fields
