"""The options of a monitor and of a wait. Flags, TOML keys and keyword arguments are all read from these."""

import functools
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

import msgspec

from filecue.model import naming, patterns, siblings, text, values
from filecue.model.records import EVENTS, Event
from filecue_backends.filesystem import Observation
from filecue_backends.paths import split
from filecue_backends.urls import is_url

SETTLE_WHERE_WRITERS_SHOW = 1.0
SETTLE_WHERE_THEY_DO_NOT = 10.0
# Once a file has been taken away, a writer that comes back cannot mend it. Scanners reopen their file for each page,
# and clients make an empty placeholder first.
SETTLE_BEFORE_ARCHIVING = 5.0
SETTLE_BEFORE_ARCHIVING_EMPTY = 10.0
SETTLE_OF_AN_UNMARKED_FOLDER = 5.0  # Between two of its files, no writer can be seen.
# A Linux NFS client keeps what it writes for up to 35 s, and meanwhile the server has an empty or unfilled file.
SETTLE_WHERE_WRITES_LAG = 40.0
# Only once its second is over does a further write move a file's mtime. No `settle` can be shorter than this there.
SETTLE_IN_WHOLE_SECONDS = 1.05
_SURELY_SENT_NS = 300 * 10**9  # With room for a server's clock that is not ours.


PathKind = Literal["path", "pattern", "dated folder"]


class Key(NamedTuple):
    """How a field is read and described. A field without one cannot be set by users."""

    read: Callable[[Any], Any]
    help: str = ""
    metavar: str = ""
    aliases: tuple[str, ...] = ()
    holds: PathKind | None = None  # In agent.toml, such a value takes `${NAME}`.


class Table(msgspec.Struct, frozen=True, kw_only=True):
    def conflicts(self) -> Iterator[str]:
        """What is wrong with these values together."""
        yield from ()


class Nested(NamedTuple):
    """In place of a reader of values: the key holds a table, a list of them, or a table of named ones."""

    table: type[Table]
    shape: type[list[Any] | dict[str, Any]] | None = None

    def __call__(self, value: object) -> object:
        raise NotImplementedError("only a Place can read this")


class Inline(Nested):
    """The keys of another table, written in this one."""


@functools.cache
def keys(table: type[Table]) -> dict[str, Key]:
    hints = get_type_hints(table, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}


def _command(value: object) -> tuple[str, ...]:
    return values.several(values.word, at_least_one=True)(shlex.split(value) if isinstance(value, str) else value)


class SetOptions(Table, frozen=True, kw_only=True):
    members: Annotated[
        tuple[str, ...],
        Key(
            values.several(naming.member, at_least_one=True),
            "Report whole sets, with a file of this name, as in EU_{day}.csv; repeatable.",
            "TEMPLATE",
        ),
    ] = ()
    manifest: Annotated[
        str | None, Key(naming.manifest, "Report whole sets, whose members a checksum list names, as in *.md5.", "NAME")
    ] = None
    within: Annotated[float | None, Key(values.interval)] = None

    def conflicts(self) -> Iterator[str]:
        if bool(self.members) == bool(self.manifest):
            yield "needs either members or manifest"
        yield from naming.conflicts(self.members)


class MonitorOptions(Table, frozen=True, kw_only=True):
    path: Annotated[
        tuple[str, ...],
        Key(values.several(patterns.located, at_least_one=True), aliases=("paths", "pattern"), holds="pattern"),
    ]
    events: Annotated[
        tuple[Event, ...],
        Key(
            values.several(values.choice(*EVENTS), at_least_one=True),
            "What to report; repeatable. Default: create and modify.",
            "create|modify|delete",
            ("event",),
        ),
    ] = ("create", "modify")
    min_size: Annotated[int, Key(values.size, "Report no file smaller than this. Default: 0.", "SIZE")] = 0
    settle: Annotated[
        float | None,
        Key(
            values.duration,
            "How long a file must stay the same. Default: 1s, or 10s where its writers cannot be seen.",
            "DURATION",
            ("modification_completed_time", "modificationCompletedTime"),
        ),
    ] = None
    max_settle: Annotated[
        float | None, Key(values.interval, "Report a file that never rests, such as a log, after this.", "DURATION")
    ] = None
    allow_open: Annotated[bool, Key(values.switch, "Report files that are still open for writing.")] = False
    poll: Annotated[
        float | None,
        Key(values.interval, "Poll at this interval. Default: events where they work, else every 5s.", "DURATION"),
    ] = None
    existing: Annotated[
        bool | None,
        Key(
            values.switch,
            "Report files that were there before the first run. Default: on for one named file, a gate or a set.",
        ),
    ] = None
    compare: Annotated[
        Literal["stat", "content"],
        Key(values.choice("stat", "content"), "With content, a hash decides. Default: stat.", "stat|content"),
    ] = "stat"
    ignore: Annotated[
        tuple[str, ...],
        Key(values.several(patterns.located), "Names or paths to leave out; repeatable.", "PATTERN", holds="pattern"),
    ] = ()
    default_ignores: Annotated[
        bool, Key(values.switch, "Leave out in-flight names such as *.part and *.tmp. Default: on.")
    ] = True
    ignore_case: Annotated[bool, Key(values.switch, "Match names in any letter case.")] = False
    regex: Annotated[str | None, Key(values.regex, "Must be found in the file's name.", "REGEX")] = None
    outside_links: Annotated[bool, Key(values.switch, "Follow links that lead out of the pattern's folder.")] = False
    marker: Annotated[
        str | None, Key(siblings.checked, "Hold a file until this sibling comes, as in {name}.done.", "TEMPLATE")
    ] = None
    checksum: Annotated[
        str | None, Key(siblings.checked, "Hold a file until it matches this sibling, as in {name}.sha256.", "TEMPLATE")
    ] = None
    requires: Annotated[
        tuple[str, ...],
        Key(values.several(siblings.checked), "Hold a file until this sibling has settled; repeatable.", "TEMPLATE"),
    ] = ()
    unless: Annotated[
        tuple[str, ...],
        Key(values.several(siblings.checked), "Hold a file while this sibling exists; repeatable.", "TEMPLATE"),
    ] = ()
    unit: Annotated[
        Literal["file", "folder"],
        Key(values.choice("file", "folder"), "What the pattern matches. Default: file.", "file|folder"),
    ] = "file"
    set: Annotated[SetOptions | None, Key(Nested(SetOptions))] = None
    user: Annotated[str | None, Key(values.text, "Look at the files as this user, by polling.", "NAME")] = None
    password_env: Annotated[str | None, Key(values.text, "The variable with that user's password.", "NAME")] = None
    password_file: Annotated[
        str | None, Key(values.path, "The file with that user's password.", "FILE", holds="path")
    ] = None
    is_archived: bool = False  # Its consumer moves each file away.
    is_ordered: bool = False  # Its consumer asks what is held, and since when.
    never_baseline: tuple[str, ...] = ()  # Paths that are reported at a first run, if they are files.
    needs_hashes: bool = False  # Its consumer does, whatever `compare` says.

    def patterns_from(self, start: str) -> list[patterns.Pattern]:
        """Relative ones begin at `start`. A pattern for folders may end in a slash."""
        typed = (text.rstrip("/") or "/" for text in self.path) if self.unit == "folder" else self.path
        return sorted({patterns.parse(text, start) for text in typed})

    def is_manifest(self, path: str) -> bool:
        pattern = self.set.manifest if self.set else None
        return pattern is not None and naming.is_manifest(pattern, split(path)[1], ignore_case=self.ignore_case)

    def params_of(self, paths: Sequence[str]) -> dict[str, str]:
        """What the name of a file says, or the names of a set. A manifest comes last."""
        names = [split(path)[1] for path in paths]
        params: dict[str, str] = {}
        if self.regex:
            params |= naming.groups_in(self.regex, names[0], ignore_case=self.ignore_case)
        if self.set and self.set.manifest and self.is_manifest(paths[-1]):
            params["manifest"] = paths[-1]
            params |= naming.words_in((self.set.manifest,), names[-1:], ignore_case=self.ignore_case)
        elif self.set:
            params |= naming.words_in(self.set.members, names, ignore_case=self.ignore_case)
        return params

    @property
    def urls(self) -> list[str]:
        """Those of its patterns that are on servers."""
        return [*filter(is_url, self.path)]

    @property
    def hashes(self) -> bool:
        return self.needs_hashes or self.compare == "content"

    @property
    def expects_files(self) -> bool:
        """Whether those that are there at the first run are plainly meant to be reported."""
        return self.gated or self.is_archived or self.set is not None

    @property
    def gated(self) -> bool:
        return bool(self.marker or self.checksum or self.requires or self.unless)

    @property
    def is_vouched_for(self) -> bool:
        """Whether a sibling says of each single version that it is whole."""
        return bool(self.marker or self.checksum)

    @property
    def takes_changing_files(self) -> bool:
        """Whether its files are such as logs, which are expected to change under their jobs."""
        return self.allow_open or self.max_settle is not None

    def settle_for(self, writers_visible: bool, size: int | None = None) -> float:
        if self.settle is not None:
            return self.settle
        if not writers_visible:
            return SETTLE_WHERE_THEY_DO_NOT
        if self.is_archived and size is not None:
            return SETTLE_BEFORE_ARCHIVING if size else SETTLE_BEFORE_ARCHIVING_EMPTY
        return SETTLE_OF_AN_UNMARKED_FOLDER if self.unit == "folder" and not self.marker else SETTLE_WHERE_WRITERS_SHOW

    def settle_of(self, seen: Observation) -> float:
        if self.settle is None and seen.stat and not self.is_vouched_for:
            seems_unfilled = seen.ends_in_zeros or (seen.writes_show == "late" and not seen.stat.size)
            if seems_unfilled and time.time_ns() - seen.stat.ctime < _SURELY_SENT_NS:
                return SETTLE_WHERE_WRITES_LAG
        settle = self.settle_for(seen.writers_visible, seen.stat.size if seen.stat else None)
        return max(settle, SETTLE_IN_WHOLE_SECONDS) if seen.may_hide_a_rewrite else settle

    def conflicts(self) -> Iterator[str]:
        if self.max_settle is not None and self.settle is not None and self.max_settle < self.settle:
            yield f"max_settle ({text.duration(self.max_settle)}) is below settle ({text.duration(self.settle)})"
        if self.max_settle is not None and self.compare == "content":
            yield "max_settle is for a file that never rests, which cannot be hashed; leave out compare"
        if (self.password_env or self.password_file) and not self.user:
            yield "a password needs a user"
        if self.password_env and self.password_file:
            yield "give password_env or password_file, not both"
        for template in {*self.unless} & {self.marker, self.checksum, *self.requires}:
            yield f"unless has {text.show(template or '')}, which another gate waits for"
        if self.user and self.urls:
            yield "user is for this host's files; a URL has its own, as in sftp://user@host"
        if self.unit == "folder" and self.urls:
            yield 'unit = "folder" does not go with a URL; use a set with a manifest, or a batch'
        if self.unit == "folder":
            yield from (
                f'unit = "folder" does not go with {key}' for key in self._given("set", "checksum", "max_settle")
            )
        elif self.set:
            yield from self._conflicts_with(self.set)

    def _conflicts_with(self, sets: SetOptions) -> Iterator[str]:
        yield from (f"set does not go with {key}" for key in self._given("max_settle"))
        if "delete" in self.events or "create" not in self.events:
            yield "a set is made of files that come, so events must have create, and no delete"
        for key in self._given("marker", "checksum", "requires", "regex", "min_size") if sets.manifest else ():
            yield f"a manifest alone says which files are whole; leave out {key}"
        names = [pattern.segments[-1] if pattern.segments else "*" for pattern in self.patterns_from("/")]
        for member in sets.members:
            if not any(naming.may_match(name, member) for name in names):
                yield f"path can never match the member {text.show(member)}"

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name)]


class WaitOptions(MonitorOptions, frozen=True, kw_only=True):
    timeout: Annotated[
        float | None, Key(values.duration, "Give up after this; 0 looks once. Default: never.", "DURATION")
    ] = None
    batch: Annotated[bool, Key(values.switch, "Report all that are ready, not only the first by path.")] = False
    periodic: Annotated[bool, Key(values.switch, "Poll through the whole timeout, and report at its end.")] = False
    require_path: Annotated[bool, Key(values.switch, "Exit 3 at once if the pattern's folder is missing.")] = False
    name: Annotated[
        str | None, Key(values.text, "The snapshot's name. Default: derived from patterns, events and filters.", "NAME")
    ] = None
    output_file: Annotated[
        str | None, Key(values.path, "On success, replace this file with the paths, one a line.", "FILE", holds="path")
    ] = None
    fetch: Annotated[
        str | None,
        Key(values.path, "Copy files from a server into this folder, and report the copies.", "DIR", holds="path"),
    ] = None
    null: Annotated[bool, Key(values.switch, "Write raw paths, each ended by NUL.")] = False
    exec: Annotated[
        tuple[str, ...],
        Key(_command, "Run this, with no shell, on the paths. They count as delivered only if it exits 0.", "COMMAND"),
    ] = ()
    exit_code: Annotated[int, Key(values.whole(0, 255), "The exit code for a timeout. Default: 1.", "N")] = 1
    # Two ways in which a UnO task differs.
    batch_only_backlog: Annotated[bool, Key(values.switch, "Batch only the changes from before this run.")] = False
    settle_past_timeout: Annotated[bool, Key(values.switch, "Let what settles at the timeout finish.")] = False

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        if self.timeout and self.settle is not None and self.timeout < self.settle:
            yield f"timeout ({text.duration(self.timeout)}) is below settle ({text.duration(self.settle)})"
        if self.timeout and self.poll is not None and self.timeout <= self.poll:
            yield f"timeout ({text.duration(self.timeout)}) is not above poll ({text.duration(self.poll)})"
