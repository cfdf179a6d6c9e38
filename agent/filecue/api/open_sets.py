"""The sets that a watch is handing on, one change for each member."""

from collections import deque

from filecue.api.receivers import Given
from filecue.detect.settle.entries import Entry


class OpenSets:
    """A set is acknowledged with the last of its members. If any is given back, all of them come again.

    The monitor knows a set by the entry of its first member.
    """

    def __init__(self) -> None:
        self.ahead: deque[Given] = deque()  # Members that nobody has asked for yet.
        self._first_of: dict[Entry, Entry] = {}
        self._unacknowledged: dict[Entry, dict[Entry, Given]] = {}

    def open(self, first: Entry, attempt: int) -> None:
        self._unacknowledged[first] = members = {one: (one.change(attempt), one) for one in first.reported()}
        self._first_of |= dict.fromkeys(members, first)
        self.ahead += members.values()

    def has(self, member: Entry) -> bool:
        return member in self._first_of

    def completed_by(self, acknowledged: list[Entry]) -> list[Entry]:
        done = []
        for member in acknowledged:
            first = self._first_of.pop(member)
            del self._unacknowledged[first][member]
            if not self._unacknowledged[first]:
                del self._unacknowledged[first]
                done.append(first)
        return done

    def close(self, member: Entry) -> tuple[Entry, list[Given]] | None:
        """Forget its set, if that is still open. Returns the first member, and those that were not acknowledged."""
        if (first := self._first_of.get(member)) is None:
            return None
        left = self._unacknowledged.pop(first)
        for one in left:
            del self._first_of[one]
        self.ahead = deque(given for given in self.ahead if given[1] not in left)
        return first, list(left.values())
