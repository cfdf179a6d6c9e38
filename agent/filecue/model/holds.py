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
    UNFINISHED = "unfinished"  # A folder is empty, or has an in-flight name in it.
    SET = "set"  # It is ready, and other members of its set are not.
    SEQUENCE = "sequence"  # It is ready, and its number is not the next.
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

    @property
    def may_be_overruled(self) -> bool:
        """By `filecue release`."""
        return self.kind in (HoldKind.GATE, HoldKind.CHECKSUM, HoldKind.UNFINISHED, HoldKind.SET, HoldKind.SEQUENCE)
