"""A run, and how far it has come."""

import os
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, NamedTuple, TypeVar, get_args

import msgspec

from filecue.model.records import Event
from filecue_backends.filesystem import Stat, Version
from filecue_backends.value import Value

Status = Literal["queued", "running", "succeeded", "failed", "vanished", "superseded", "cancelled", "duplicate"]
StepStatus = Literal["running", "succeeded", "failed", "skipped"]
Cause = Literal["change", "replay", "submit", "schedule", "expect", "problem", "trigger", "nats", "release", "cancel"]
Moment = Annotated[float, msgspec.Meta(ge=0, lt=1e11)]  # Seconds since 1970, as far as a date can show them.
STATUSES: tuple[Status, ...] = get_args(Status)
IN_LINE = -1.0  # As a run's `due`: it waits for its turn among the runs of a monitor with an order.
MANIFEST = 2**31  # As a file's `place`: it names the members of the set, and no job is told of it.


def new_run_id() -> str:
    return new_run_ids(1)[0]


def new_run_ids(count: int) -> list[str]:
    return os.urandom(8 * count).hex(" ", 8).split()


def lock_key(names: Iterable[str]) -> str:
    return "\n".join(sorted(set(names)))


def lock_names(key: str) -> list[str]:
    return key.split("\n") if key else []


class Lane(NamedTuple):
    """The queued runs of one source and one chain that wait for the same locks, or for none."""

    source: str
    chain: str
    locks: str = ""


class Position(NamedTuple):
    """How far a sequence has come."""

    awaited: int
    filled: frozenset[int] = frozenset()  # From there on, the numbers that it need not wait for.


class Cursor(msgspec.Struct, omit_defaults=True, gc=False):
    """All that is needed to go on after a crash. It is stored before each thing that must not be done unrecorded.

    It is stored as JSON, so a field that is renamed needs a migration.
    """

    phase: Literal["restore", "steps", "moves"] = "steps"
    step: str | None = None  # None before the first.
    attempt: int = 0  # The number of the latest at this step.
    failures: int = 0  # At this step; an attempt that a crash cut short is none.
    restarts: int = 0  # Of this step, because its files changed while its `before` hooks ran, or while they were read.
    interrupted: bool = False
    delivered: bool = False  # This step is a wait that has taken its changes, or has sent or queued what it had to.
    sent: dict[str, str] = {}  # The tickets of a `send` that is under way, by their tags,
    sent_at: float | None = None  # and when they were first committed.
    passed: list[str] = []  # The steps that are behind it,
    skipped: list[str] = []  # and those of them that did not run.
    is_bound: bool = False  # An action has started, so the run keeps to the versions that it has.
    edited_until: int | None = None  # Changes to its files up to then (ns) are its own, and not yet on record.
    has_moved: bool = False  # Some of its files were moved before a `retry` of the move.
    failed_step: str | None = None
    error: str | None = None
    postponed: int = 0
    leased: bool = False  # A message broker holds it for us, and gives it to another worker if we stop.
    given_back: bool = False  # That has happened.
    released: str | None = None  # The holds that an operator has overruled for it.
    duplicate_of: str | None = None  # The id of the original. Such a run has no step, and only moves its files.

    @property
    def has_finished_a_step(self) -> bool:
        return len(self.passed) > len(self.skipped)


class Named(NamedTuple):
    """The version of a file as a message gives it."""

    size: int | None
    mtime: int | None
    inode: int | None


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The run on another host that handed a file on."""

    host: str
    run_id: str
    step: str
    named: Named | None = None  # None if that is not known.
    gated: bool = False  # Only the sender can tell that another version is whole.
    sha256: str | None = None
    follows: str | None = None  # The superseded run, if no message has asked for this one.

    @property
    def params(self) -> dict[str, str]:
        return {"sender_host": self.host, "sender_run": self.run_id}


class Run(msgspec.Struct, kw_only=True, gc=False):
    """Only `runs/lifecycle.py` sets its status."""

    seq: int = 0
    id: str = msgspec.field(default_factory=new_run_id)
    source: str = ""  # The monitor or inbox.
    chain: str
    route: str | None = None
    cause: Cause
    status: Status = "queued"
    created: Moment
    started: Moment | None = None
    finished: Moment | None = None
    due: float = 0  # Not before then,
    delay: float = 0  # which was this long ahead when it was set.
    room: int = 0  # For more files, in a batch.
    waiting: str | None = None
    cancel: bool = False
    cursor: Cursor = msgspec.field(default_factory=Cursor)
    params: dict[str, str] = {}
    origin: Origin | None = None
    locks: str = ""  # While it is queued for locks: their names, as `lock_key` joins them.

    def follower(self, cause: Cause, now: float) -> "Run":
        """A new run of the same job, for a newer version of its files. No message has asked for it."""
        origin = self.origin and msgspec.structs.replace(self.origin, named=None, sha256=None, follows=self.id)
        params = origin.params if origin else {}
        return Run(
            source=self.source,
            chain=self.chain,
            route=self.route,
            cause=cause,
            created=now,
            params=params,
            origin=origin,
        )


class RunFile(Value, frozen=True):
    """A file of a run, in a version that has been ready.

    There is no `stat` for a delete, for a file that the run has yet to be given a version of, and for one that a step
    with `edits_file` has taken away.
    """

    path: str
    event: Event
    stat: Stat | None
    digest: bytes | None = None
    rounds: int = 0  # How many runs in a row have each written the file of the next, up to this one.
    place: int = 0  # In its set, from 1.
    key: bytes | None = None  # What a duplicate has in common with it. Of a set, the first file has that of all.

    @property
    def version(self) -> Version | None:
        return Version(self.stat, self.digest) if self.stat else None

    def at(self, version: Version | None) -> "RunFile":
        stat, digest = (version.stat, version.digest) if version else (None, None)
        return RunFile(self.path, self.event, stat, digest, self.rounds, self.place, self.key)


_Files = TypeVar("_Files", list[RunFile], tuple[RunFile, ...])


def is_a_set(files: Sequence[RunFile]) -> bool:
    return bool(files) and files[0].place > 0


def without_manifest(files: _Files) -> _Files:
    return files[:-1] if files and files[-1].place == MANIFEST else files


class FoundFile(NamedTuple):
    """A file that a wait step found."""

    step: str
    snapshot: int | None  # That step's.
    base: str  # The fixed folder of its pattern.
    file: RunFile


class Attempt(msgspec.Struct, kw_only=True):
    step: str
    attempt: int
    status: StepStatus = "running"
    note: str | None = None
    pid: int | None = None
    exit_code: int | None = None
    started: Moment
    finished: Moment | None = None


class Transfer(NamedTuple):
    """The intent to archive, quarantine or bring back a file, and then where it went."""

    source: str
    target: str
    version: Version
    tag: str
    leader: str | None = None  # For a sibling: the source of the file that it goes with.
    is_intact: bool = True  # On the way back: it is the version that the run had.
    moved_to: str | None = None
    landed: Stat | None = None  # Its stat there.
    is_stranded: bool = False  # The move failed, and `moved_to` is the private name under which the file waits.

    @property
    def has_arrived(self) -> bool:
        return self.moved_to is not None and not self.is_stranded
