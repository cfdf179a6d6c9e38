"""Files that wait for a sibling which is not there."""

import heapq
from collections.abc import Collection, Iterator
from typing import NamedTuple

from filecue.detect.settle.readiness import Role, waiting_for
from filecue.detect.tree import Folder
from filecue.model import siblings
from filecue.model.holds import Hold
from filecue.model.text import composed
from filecue_backends.paths import join, split


class Lack(NamedTuple):
    role: Role
    template: str
    since: float  # On the monotonic clock.

    def hold(self, name: str) -> Hold:
        return waiting_for(self.role, siblings.name_for(self.template, name))


class _InFolder:
    __slots__ = ("files", "folder", "owners")

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.files: dict[str, Lack] = {}
        self.owners: dict[str, str | set[str]] = {}  # By `_key`. Most siblings have one, and a set takes 200 bytes.

    def lacking(self, key: str) -> Collection[str]:
        owners = self.owners.get(key, ())
        return (owners,) if isinstance(owners, str) else owners


class Awaiting:
    """It keeps only their names, and nothing looks at them, so that very many cost little.

    Nothing else about such a file matters until its sibling comes. It then starts over, and settles together with that.
    An event tells of the coming, and so does the next listing of the folder.
    """

    __slots__ = ("_count", "_folders", "_heard", "_latest", "_oldest")

    def __init__(self) -> None:
        self._folders: dict[str, _InFolder] = {}
        self._heard: set[str] | None = None
        self._latest: Lack | None = None
        self._count, self._oldest = 0, 0.0

    def __len__(self) -> int:
        return self._count

    def names_in(self, folder: Folder) -> Collection[str]:
        return its.files if (its := self._folders.get(folder.path)) else ()

    def may_have_some(self, folder: Folder) -> bool:
        """Now, or once the look that is under way has ended."""
        return folder.path in self._folders or self._heard is not None

    def begin_look(self) -> None:
        """A sibling that is heard of from now on may have come too late for this look."""
        self._heard = set()

    def end_look(self) -> None:
        self._heard = None

    def add(self, folder: Folder, name: str, lack: Lack) -> bool:
        """False if the look that missed the sibling is out of date."""
        key = _key(siblings.name_for(lack.template, name))
        if self._heard is None or key in self._heard:
            return False
        if (its := self._folders.get(folder.path)) is None:
            its = self._folders[folder.path] = _InFolder(folder)
        its.files[name] = self._latest = self._latest if lack == self._latest else lack
        if isinstance(owners := its.owners.setdefault(key, name), set):
            owners.add(name)
        elif owners != name:
            its.owners[key] = {owners, name}
        self._oldest = min(self._oldest, lack.since) if self._count else lack.since
        self._count += 1
        folder.entries += 1
        return True

    def remove(self, folder: Folder, name: str) -> Lack | None:
        if (its := self._folders.get(folder.path)) is None or (lack := its.files.pop(name, None)) is None:
            return None
        owners = its.owners[key := _key(siblings.name_for(lack.template, name))]
        if isinstance(owners, set) and len(owners) > 1:
            owners.remove(name)
        else:
            del its.owners[key]
        self._count -= 1
        its.folder.entries -= 1
        if not its.files:
            del self._folders[folder.path]
        return lack

    def woken_by_event(self, path: str) -> list[tuple[Folder, str]]:
        folder, name = split(path)
        key = _key(name)
        if self._heard is not None:
            self._heard.add(key)
        return [(its.folder, owner) for owner in its.lacking(key)] if (its := self._folders.get(folder)) else []

    def woken_by_listing(self, folder: Folder, present: list[str]) -> list[str]:
        """Those whose sibling is among the folder's names, or which are not."""
        if (its := self._folders.get(folder.path)) is None:
            return []
        come = filter(its.owners.__contains__, map(_key, present))
        woken = [owner for key in come for owner in its.lacking(key)]
        if sum(map(its.files.__contains__, present)) < len(its.files):
            woken += its.files.keys() - present
        return woken

    def hold_of(self, path: str) -> Hold | None:
        folder, name = split(path)
        lack = its.files.get(name) if (its := self._folders.get(folder)) else None
        return lack and lack.hold(name)

    def first(self, limit: int) -> Iterator[tuple[str, Hold]]:
        """By path."""
        named = (
            (join(path, name), name, its.files[name])
            for path, its in self._folders.items()
            for name in heapq.nsmallest(limit, its.files)
        )
        return ((path, lack.hold(name)) for path, name, lack in heapq.nsmallest(limit, named))

    def since_before(self, moment: float) -> Iterator[tuple[str, Hold]]:
        for path, its in self._folders.items() if self._oldest <= moment else ():
            yield from ((join(path, name), lack.hold(name)) for name, lack in its.files.items() if lack.since <= moment)


def _key(name: str) -> str:
    """Some file systems take any letter case, or either form of an accent, for the same name."""
    return name.lower() if name.isascii() else composed(name).casefold()
