"""What the engine hands to its users, and how that looks as JSON."""

import base64
import enum
import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

import msgspec

from filecue.model.text import instant
from filecue_backends.filesystem import Stat, Version
from filecue_backends.value import Value

Event = Literal["create", "modify", "delete"]
EVENTS: tuple[Event, ...] = ("create", "modify", "delete")
_EPOCH = datetime.fromtimestamp(0, UTC)


class Change(msgspec.Struct, frozen=True, eq=False):
    """A change that has settled. A deleted file has no `size` and no `mtime`.

    `attempt` is 1, and one more for each time that a watch or a claim has handed this version on without its being
    acknowledged. A change that comes again is still the same change, so that number does not count for equality.
    """

    event: Event
    path: Path
    size: int | None
    mtime: datetime | None
    attempt: int = 1

    @classmethod
    def of(cls, event: Event, path: str, stat: Stat | None, attempt: int = 1) -> "Change":
        if stat is None:
            return cls(event, Path(path), None, None, attempt)
        return cls(event, Path(path), stat.size, _mtime(stat), attempt)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Change) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self.event, self.path, self.size, self.mtime

    def to_dict(self) -> dict[str, Any]:
        """As in the output of `filecue wait --json`, and with `attempt` if that is not the first."""
        return _fields_as_json(self, but="attempt" if self.attempt == 1 else "")


def _mtime(stat: Stat) -> datetime:
    return _EPOCH + timedelta(0, 0, stat.mtime // 1000)


def change_json(event: Event, path: str, stat: Stat | None) -> dict[str, Any]:
    """What `as_json` gives for that `Change`, without the cost of making one."""
    return {"event": event, **path_json(path), "size": stat and stat.size, "mtime": stat and instant(_mtime(stat))}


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
        return _fields_as_json(self, but="" if self.notes else "notes")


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


def _fields_as_json(record: msgspec.Struct, but: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = as_json({name: getattr(record, name) for name in record.__struct_fields__ if name != but})
    return fields
