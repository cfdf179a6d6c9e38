"""What filecue needs of a file system, and the records that cross that line. Nothing here calls the system.

Calls take batches, since a call for each file would cost more than the work. A question has three answers: there, not
there, and could not look. The last must never pass for the second, or a lost share would read as a thousand deletes.
"""

import errno
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple, Protocol

from filecue_backends.listing import Expected, Listing, Stamp, Visit, Whole
from filecue_backends.paths import Excluded
from filecue_backends.value import Value

NO_ANSWER = "it does not answer"
SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM})
# Errors that pass by themselves: this host is short of something, or a server is away.
PASSING_ERRORS = SHORTAGES.union(
    {errno.ENOTCONN, errno.ESTALE, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ETIMEDOUT}
    | {errno.ECONNABORTED, errno.ECONNREFUSED, errno.ECONNRESET}
)


class Unreachable(Exception):
    """The call could not be made. That says nothing about the files."""


class Stalled(Unreachable):
    """The call made no progress for as long as the file system's `patience`."""

    def __init__(self, folder: str) -> None:
        super().__init__(NO_ANSWER)
        self.folder = folder


def describe(error: Exception) -> str:
    """The reason alone, without the system's error number or the path."""
    return error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)


# Versions of a file


class Stat(Value, frozen=True):
    """Times are in nanoseconds."""

    size: int
    mtime: int
    ctime: int
    inode: int

    @classmethod
    def fitted(cls, size: int, mtime: int, ctime: int, inode: int) -> "Stat":
        """Inodes, and times after the year 2262, can exceed SQLite's signed 64 bits."""
        if 0 <= mtime | ctime | inode < 2**63:
            return cls(size, mtime, ctime, inode)
        return cls(size, *((number + 2**63) % 2**64 - 2**63 for number in (mtime, ctime, inode)))

    def has_size_and_mtime_of(self, other: "Stat") -> bool:
        return self.size == other.size and self.mtime == other.mtime

    def may_be_a_copy_of(self, original: "Stat") -> bool:
        """As `has_size_and_mtime_of`, on a disk with coarser times: FAT keeps even seconds, and SMB 100 ns."""
        grain = 2 * 10**9 if self.mtime % 10**9 == 0 else 100
        return self.size == original.size and abs(self.mtime - original.mtime) <= grain

    def is_replaced_by(self, now: "Stat", birth: int | None) -> bool:
        """Whether another file has taken the name of the one that had this stat."""
        if now.ctime == self.ctime:
            return False
        if now.inode != self.inode:
            return True
        # ext4 gives a new file the inode of the one that was just deleted, so the birth time has to tell them apart.
        return birth > self.ctime if birth is not None else not self.has_size_and_mtime_of(now)


class Version(Value, frozen=True):
    """One state of a file. It has a SHA-256 `digest` where versions are compared by content."""

    stat: Stat
    digest: bytes | None = None

    def matches(self, now: Stat, birth: int | None) -> bool | None:
        """Whether the file is still this version. None means that only its hash can tell."""
        if now == self.stat:
            return True
        if self.digest is not None:
            return None if now.size == self.stat.size else False
        return self.stat.has_size_and_mtime_of(now) and not self.stat.is_replaced_by(now, birth)


# Mounts


class Mount(NamedTuple):
    """Files on a `remote` mount can change without this host knowing: no events, and no writer to be seen."""

    point: str
    remote: bool


def lost_mount(mount: Mount) -> str:
    return f"its mount, {mount.point}, is gone (if for good, see `filecue reset`)"


# Looking at single files


class Target(NamedTuple):
    """Files in one folder."""

    folder: str
    names: list[str]
    bases: tuple[str, ...]  # A file that resolves to a place below none of these is `outside`.
    last_mount: Mount | None = None  # If that has gone, the answer is "could not look".
    share: str | None = None  # The network mount that the folder is probably on.
    whole: Whole | None = None  # With it a folder is a "file", and a file is "other".


# "other" is a device, a FIFO or a link that leads nowhere. "unknown" is "could not look".
Kind = Literal["file", "absent", "folder", "folder link", "other", "excluded", "unknown"]
WriterCheck = Literal["lease", "/proc", "sharing", "quiet time"]
# When a write moves the stat. An NFS client sends what it has gathered only now and then. Under SMB the size may have
# been set beforehand, and the mtime stands still.
WritesShow = Literal["at once", "late", "on close"]


class Inside(Value, frozen=True):
    """What a look found below a folder that is taken whole. Each text is a path from there, or is empty."""

    files: int
    newest: str
    open: str
    in_flight: str
    outside: str  # A link that leads out,
    denied: str  # and one that leads into an excluded place.
    seconds: float  # That the look took.


class Observation(Value, frozen=True):
    """What one look found under a name. Only a file has a `stat`, and only "unknown" has a `reason`."""

    kind: Kind
    stat: Stat | None = None
    birth: int | None = None
    writers_visible: bool = False
    outside: bool = False
    open_for_writing: bool = False
    writer_check: WriterCheck = "quiet time"
    writes_show: WritesShow = "at once"
    ends_in_zeros: bool = False  # As one does whose size was set first. Asked by a probe, unless writes show at once.
    reason: str = ""
    is_link: bool = False
    is_local: bool = False  # No other host can change the file unseen by this one's kernel.
    inside: Inside | None = None
    may_hide_a_rewrite: bool = False  # Its times are whole seconds, and its second may not be over yet.


class Resolved(NamedTuple):
    real: str
    is_folder: bool
    exists: bool = False
    is_known: bool = True  # Otherwise it could not be looked at.


class Content(NamedTuple):
    """`data` is None if it could not be had; `problem` is then empty if the file merely changed meanwhile."""

    data: bytes | None
    problem: str = ""


# Changing files


class Confined(NamedTuple):
    """A path that may be changed only if no link on the way to it leads out of any of the folders in `within`.

    `base` is the configured folder that it lies below.
    """

    path: str
    base: str
    within: tuple[str, ...] = ()


class Move(NamedTuple):
    source: Confined
    target: Confined
    version: Version
    tag: str  # Unique to this move and the same when it is repeated: it names the steps between.
    leader: str | None = None  # If the move of this source comes earlier in the batch and fails, this one is not made.
    allow_open: bool = False
    needs_its_name: bool = False  # Otherwise it takes a second name if the target is taken.
    may_return: bool = True  # Whether a file that an earlier try left on its way may go back after a failure.
    whole: Whole | None = None


class Moved(NamedTuple):
    """With no `target` the file did not arrive: for a `problem` or a writer, or else that version is not there."""

    target: str | None
    landed: Observation | None = None
    problem: str = ""
    kept_at: str | None = None  # After a problem, the private name under which it waits, if it could not go back.
    has_writer: bool = False  # It is still that version, but somebody has it open for writing.


# Events


class Listener(Protocol):
    def on_hint(self, token: Any, name: str | None) -> None:
        """Something happened to `name` in the folder, or, with None, to the folder itself."""

    def on_deaf(self, token: Any) -> None:
        """The folder is watched no longer, and hints may have been lost."""


class EventSource(Protocol):
    """Hints about folders, by real path. It may lose them without a word, so whoever listens must also sweep."""

    def subscribe(self, folder: str, token: Hashable, listener: Listener, *, renew: bool = False) -> None:
        """Ask for hints from the next `arm` on. `renew` replaces a watch that may have died."""

    def unsubscribe(self, folder: str, token: Hashable) -> None: ...

    async def arm(self) -> None: ...

    def problem(self, folder: str) -> str | None:
        """Why the folder is not watched, or None if it is."""


class Traits(NamedTuple):
    """What a file system can do, outside its remote mounts."""

    sees_all_writers: bool
    is_direct: bool  # This process reaches the files itself, as its own user.


class FileSystem(Protocol):
    """One user's way to the files. No call blocks the loop. Unless it says otherwise, each raises `Unreachable`.

    `share` names the network mount that a call is known to touch, so that a hung one ties up only a few threads.
    """

    patience: float  # Seconds without progress after which a call is given up.

    @property
    def traits(self) -> Traits: ...

    async def log_in(self, user: str, password: str | None) -> None:
        """See the files as that user from now on."""

    def is_stuck(self, share_or_folder: str) -> bool:
        """Whether an earlier call there has still not come back."""

    def events(self, settle: float) -> EventSource:
        """Hints that come soon enough for a change that has to rest for `settle`."""

    def survey(self, visits: list[Visit], excluded: Excluded, share: str | None) -> Listing:
        """For each visit, `Listed` and then its pages, or one of `Missing`, `LeftOut` and `Unavailable`."""

    def in_parallel(self) -> AbstractAsyncContextManager[list["FileSystem"]]:
        """Several ways to the same files whose surveys run side by side, or none if that would be no faster."""

    async def stamps(self, folders: list[str], share: str | None) -> list[Stamp | None]:
        """None for a folder that is not there or cannot be looked at."""

    async def moved_stamps(self, folders: list[str], expected: list[Stamp | None]) -> list[int]:
        """The indexes of the folders whose stamp is not known to be the expected one."""

    async def are_unchanged(self, folders: list[Expected]) -> list[bool]: ...

    async def names(self, folder: str, share: str | None, limit: int | None = None) -> list[str]:
        """The names of the files in a folder, wanted or not. Empty if it cannot be listed."""

    async def look(self, targets: list[Target], excluded: Excluded, *, probe: bool) -> dict[str, Observation]:
        """One observation for each name, by path. `probe` also checks for writers. It never raises."""

    async def look_up(self, paths: list[str], whole: Whole | None = None) -> list[Observation]:
        """Observations that follow any link, and check for no writer. With `whole`, a folder is a "file" too."""

    async def resolve(self, path: str, blamed: str) -> Resolved:
        """A path that is not there resolves as far as it exists. A hang is blamed on its share, or else on `blamed`."""

    async def mount_of(self, folder: str, known: list[Mount]) -> tuple[Mount, str | None]:
        """The mount that a folder is on, and the reason if one of `known`, or an automount, is absent from under it."""

    async def being_written(self) -> dict[str, set[str]]:
        """By real folder, the names that were seen open for writing within the last second."""

    async def read(self, path: str, expected: Stat, limit: int, share: str | None = None) -> Content:
        """The bytes of exactly that version, or none."""

    async def digest(
        self, path: str, expected: Stat, algorithm: str, share: str | None = None, whole: Whole | None = None
    ) -> Content:
        """The hash of exactly that version, or none."""

    async def read_all(self, files: list[tuple[str, Stat]], limit: int, share: str | None = None) -> list[Content]:
        """As `read`, in one trip."""

    async def digest_all(
        self, files: list[tuple[str, Stat, str]], share: str | None = None, whole: Whole | None = None
    ) -> list[Content]:
        """As `digest`, in one trip."""

    async def create(self, file: Confined, data: bytes, excluded: Excluded) -> None:
        """Make a file appear whole, with its folders. Raises OSError, and FileExistsError if the name is taken."""

    async def replace(self, path: str, data: bytes | None) -> None:
        """Replace a file in one step, or write to a device. With None it only finds out if it could. Raises OSError."""

    async def move(self, batch: list[Move], excluded: Excluded) -> list[Moved]:
        """Carry out moves, or finish those that a crash cut short. What it reports survives a power cut.

        After `Unreachable`, which a passing error gives too, any of them may be half done, and all must be repeated.
        """

    async def remove(self, file: Confined, version: Version | None, excluded: Excluded) -> None:
        """Delete a file, unless it is gone or has become another version. Raises OSError."""
