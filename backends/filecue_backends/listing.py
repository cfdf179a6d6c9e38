"""What a survey of folders is asked, and what it finds. Nothing here calls the system."""

import functools
import hashlib
import heapq
import itertools
import re
import unicodedata
import zlib
from array import array
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

from filecue_backends.paths import Excluded

if TYPE_CHECKING:
    from filecue_backends.filesystem import Mount

PAGE, _LONGEST_PAGE = 2048, 8192  # Names.
_compile = functools.lru_cache(maxsize=4096)(re.compile)


class Names(NamedTuple):
    """Regular expressions for the file names wanted: one to match, and one more to be found in the name.

    They see each name with its accents composed. macOS sends them decomposed, and the two look alike.
    """

    match: str
    search: str | None = None

    def filter(self, names: Collection[str]) -> Iterable[str]:
        if "".join(names).isascii():
            return self._filter(names)
        composed = [unicodedata.normalize("NFC", name) for name in names]
        wanted = set(self._filter(composed))
        return (name for name, its in zip(names, composed, strict=True) if its in wanted)

    def _filter(self, names: Iterable[str]) -> Iterable[str]:
        names = filter(_compile(self.match).match, names)
        return filter(_compile(self.search).search, names) if self.search else names


class Whole(NamedTuple):
    """Asks for folders in place of files, each as one thing with all that is below it. These are names below one."""

    left_out: Names  # They do not count.
    in_flight: Names


class Stamp(NamedTuple):
    """A folder's own stat. It moves when a name in it is made, removed or renamed."""

    device: int
    inode: int
    mtime: int
    ctime: int

    def is_of(self, other: "Stamp | None") -> bool:
        """Whether both are of the same folder."""
        return other is not None and (self.device, self.inode) == (other.device, other.inode)


class Known(NamedTuple):
    """An earlier listing that `lasts`. With `names`, from `pack_names`, the stats are compared too."""

    stamp: Stamp
    real: str
    digests: tuple[bytes, ...]
    names: bytes | None


def pack_names(of_pages: list[bytes]) -> bytes:
    return zlib.compress(b"/".join(filter(None, of_pages)), 1)


def unpack_names(packed: bytes) -> list[bytes]:
    """Damaged ones give no names, which fits only the digest of an empty folder."""
    try:
        joined = zlib.decompress(packed)
    except zlib.error:
        return []
    return joined.split(b"/") if joined else []


class Visit(NamedTuple):
    folder: str
    names: Names
    descend: bool
    last_mount: "Mount | None"
    sums_up: bool = False  # Whether `Listed.summary` is wanted.
    known: Known | None = None
    # All the names that the snapshot has, if they are few. Any other gets a look anyway, and so needs no stat.
    recorded: frozenset[bytes] | None = None
    whole: Whole | None = None


class Listed(NamedTuple):
    """The folder is there. Its pages follow."""

    folder: str
    real: str
    mount: "Mount"
    stamp: Stamp
    is_settled: bool  # The stamp is so old that any further change will move it.
    subfolders: dict[str, bool]  # name: whether it is a symbolic link
    files: int
    all_utf8: bool
    # It differs once the name or stat of any file in it does, wanted or not. Only where a listing gives that for free.
    summary: bytes | None = None
    lasts: bool = False  # The same files and subfolders are there for as long as the stamp and `real` stay.


class Unchanged(NamedTuple):
    """The folder is as the visit knew it, and on the same mount. No pages follow."""

    folder: str


class Missing(NamedTuple):
    folder: str


class LeftOut(NamedTuple):
    """The folder leads to an excluded place."""

    folder: str


class Unavailable(NamedTuple):
    folder: str
    reason: str


class Page(NamedTuple):
    """The wanted files with `after` < name <= `upto`, packed so that an unchanged page is never unpacked."""

    folder: str
    after: bytes
    upto: bytes | None  # None on a folder's last page
    digest: bytes
    names: bytes
    numbers: bytes

    @classmethod
    def of(cls, folder: str, after: bytes, upto: bytes | None, names: list[bytes], numbers: bytes) -> "Page":
        joined = b"/".join(names)
        digest = hashlib.sha256(b"\0".join((after, upto or b"", joined, numbers))).digest()[:16]
        return cls(folder, after, upto, digest, joined, numbers)

    @classmethod
    def empty(cls, folder: str) -> "Page":
        return cls.of(folder, b"", None, [], b"")

    def newest_ctime(self) -> int:
        return max(array("q", self.numbers)[2::4])

    def columns(self) -> tuple[list[bytes], "array[int]", "array[int]", "array[int]", "array[int]"]:
        """Names, sizes, mtimes, ctimes and inodes. The size is -1 where only a look can tell."""
        numbers = array("q", self.numbers)
        return self.names.split(b"/") if self.names else [], numbers[::4], numbers[1::4], numbers[2::4], numbers[3::4]


def paginate(runs: list[list[bytes]]) -> Iterator[tuple[bytes, bytes | None, list[bytes]]]:
    """Cut sorted names into pages at names that their own hash picks, so that a new file disturbs one page."""
    if sum(map(len, runs)) <= PAGE:
        yield b"", None, runs[0] if len(runs) == 1 else sorted(itertools.chain.from_iterable(runs))
        return
    after = b""
    page: list[bytes] = []
    # One sort of a huge folder would hold the GIL for as long as it takes; a merge lets go between names.
    for name in heapq.merge(*runs):
        page.append(name)
        if zlib.crc32(name) % (PAGE // 2) == 0 or len(page) == _LONGEST_PAGE:
            yield after, name, page
            after, page = name, []
    yield after, None, page


Finding = Listed | Page | Unchanged | Missing | LeftOut | Unavailable


class Expected(NamedTuple):
    """How a folder was when it was last listed."""

    visit: Visit
    excluded: Excluded
    stamp: Stamp | None
    digests: tuple[bytes, ...]


class Listing(Protocol):
    finished: bool
    busy: float  # Seconds spent on the disk.

    async def next(self) -> list[Finding]:
        """The findings of a short stretch of work. Raises `Unreachable`."""

    def salvage(self) -> list[Finding]:
        """After `Stalled`, the findings that came before it."""
