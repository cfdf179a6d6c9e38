"""Remembering listings, so that a folder whose own stamp has not moved need not be read again."""

import functools
import hashlib
from collections.abc import Collection, Iterable
from os import fsdecode, fsencode

import msgspec

from filecue.detect.context import Context
from filecue.detect.settle.diff import reports_existing
from filecue.detect.tree import Folder
from filecue.model.options import MonitorOptions
from filecue.store import files, listings
from filecue.store.database import Db
from filecue.store.listings import Record, Stored
from filecue_backends.listing import Known, Listed, Names, pack_names

# Listing fewer files and folders than this takes less time than asking the state about them.
WORTH_ASKING = 64
_FEW_FOLDERS, _FEW_FILES = 4, 2000

New = tuple[Record, list[bytes]]  # A listing to be stored, with the names of each of its pages.


class Recalled(msgspec.Struct, gc=False):
    record: Record
    known: Known | None  # What the visit is told. With None, the folder is listed all the same.
    writes: int  # The folder's count of them from before the state was read.

    def as_listed(self, folder: Folder) -> Listed:
        record, known, mount = self.record, self.known, folder.last_mount
        assert known and mount
        subfolders = dict.fromkeys(fsdecode(record.subfolders).split("/"), False) if record.subfolders else {}
        return Listed(
            folder.path, known.real, mount, known.stamp, True, subfolders, record.files, record.all_utf8, lasts=True
        )


def minds_writes(options: MonitorOptions) -> bool:
    """Whether a write in place, to a file that is known and large enough, must be seen.

    Also if nobody listens for it, it can use a marker up, or give the hash that a replacement is compared with.
    """
    return "modify" in options.events or options.gated or options.compare == "content"


class Recall:
    __slots__ = ("_context", "_idle_from_size", "_salt")

    def __init__(self, context: Context, salt: bytes) -> None:
        self._context, self._salt = context, salt
        self._idle_from_size = None if minds_writes(context.options) else context.options.min_size

    @staticmethod
    def is_worth_it(folders: Iterable[Folder]) -> bool:
        """A first visit has to ask the state anyway."""
        return sum(folder.files + 1 if folder.visited else WORTH_ASKING for folder in folders) >= WORTH_ASKING

    async def read(self, folders: Iterable[Folder], *, thorough: bool) -> dict[Folder, Recalled]:
        context = self._context
        asked = {folder: folder.writes for folder in folders if _goes_by_its_rows(folder)}
        if not asked:
            return {}
        found = await context.db.read(listings.read, context.snapshot, [folder.path for folder in asked])
        return {
            folder: Recalled(stored.record, None if thorough else self._known(folder, stored), writes)
            for folder, writes in asked.items()
            if (stored := found.get(folder.path))
        }

    async def names_where_few(self, folders: Collection[Folder]) -> dict[Folder, frozenset[bytes]]:
        """The names in the snapshot, which spare a backlog its stats. For a walk through many, it would not pay."""
        context, asked = self._context, [*filter(_goes_by_its_rows, folders)]
        if not asked or len(folders) > _FEW_FOLDERS:
            return {}
        paths = [folder.path for folder in asked]
        found = await context.db.read(files.names_where_few, context.snapshot, paths, _FEW_FILES)
        return {folder: found[folder.path] for folder in asked if folder.path in found}

    async def names_of_trees(self, folders: Collection[Folder]) -> dict[Folder, frozenset[bytes]]:
        """As `names_where_few`, for a monitor of whole folders, where each stat that is spared is a survey."""
        context = self._context
        asked = [folder for folder in folders if not folder.baselines or reports_existing(context.options)]
        found = await context.db.read(files.names_where_few, context.snapshot, [one.path for one in asked], 10**9)
        return {folder: found[folder.path] for folder in asked}

    def _known(self, folder: Folder, stored: Stored) -> Known | None:
        record = stored.record
        if record.terms != self._terms(folder):
            return None
        return Known(record.stamp, fsdecode(record.real) if record.real else folder.path, record.digests, stored.names)

    def record(self, folder: Folder, listed: Listed, digests: list[bytes]) -> Record:
        real = b"" if listed.real == folder.path else fsencode(listed.real)
        subfolders = fsencode("/".join(listed.subfolders))
        return Record(self._terms(folder), listed.stamp, real, subfolders, listed.files, listed.all_utf8, (*digests,))

    def save(self, db: Db, new: dict[str, New]) -> None:
        packed = {path: Stored(record, pack_names(names)) for path, (record, names) in new.items()}
        listings.save(db, self._context.snapshot, packed, self._salt, self._idle_from_size)

    def _terms(self, folder: Folder) -> bytes:
        return _hashed(
            folder.scope.names, folder.scope.descends, self._salt, self._context.options.min_size, self._idle_from_size
        )


def _goes_by_its_rows(folder: Folder) -> bool:
    return bool(folder.saved) and not (folder.baselines or folder.remote)


@functools.lru_cache(maxsize=256)
def _hashed(names: Names, *others: object) -> bytes:
    return hashlib.sha256(ascii((*names, *others)).encode()).digest()[:16]
