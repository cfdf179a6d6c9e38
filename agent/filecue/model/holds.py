"""Why a file is not handed on. Logic goes by the kind; the detail is only for people."""

import enum
from typing import NamedTuple


class HoldKind(enum.Enum):
    UNAVAILABLE = "unavailable"  # It could not be looked at or read.
    DENIED = "denied"
    ABSENT = "absent"
    LINK = "link"
    RETURNING = "returning"
    LOOP = "loop"
    TOO_SMALL = "too small"
    OPEN = "open"
    SETTLING = "settling"
    GATE = "gate"  # A sibling is missing, or is not for this version.
    SIBLING_BUSY = "sibling busy"  # It is there, and is still open or settling.
    UNREAD = "unread"  # Only its content can tell, and that has yet to be read.
    CHECKSUM = "checksum"
    CONSUMER = "consumer"  # It is ready, and whoever took it has given it back.


class Hold(NamedTuple):
    kind: HoldKind
    detail: str

    @property
    def forbids_the_path(self) -> bool:
        """Whether the path now leads to a place that no job may be sent to."""
        return self.kind in (HoldKind.LINK, HoldKind.DENIED)

    @property
    def ends_by_itself(self) -> bool:
        """Whether time or a writer's close is all that it takes."""
        return self.kind in (HoldKind.OPEN, HoldKind.SETTLING, HoldKind.SIBLING_BUSY, HoldKind.UNREAD)
