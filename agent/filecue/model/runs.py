"""A run, and how far it has come."""

import os
from typing import Literal, NamedTuple

import msgspec

from filecue.model.records import Event
from filecue_backends.local.stats import Stat

Status = Literal["queued", "running", "succeeded", "failed", "vanished", "cancelled"]
StepStatus = Literal["running", "succeeded", "failed", "skipped"]
Cause = Literal["change", "replay", "submit", "expect", "problem", "trigger", "nats"]
STATUSES: tuple[Status, ...] = ("queued", "running", "succeeded", "failed", "vanished", "cancelled")
UNFINISHED = ("queued", "running")


def new_run_id() -> str:
    return os.urandom(8).hex()


class Cursor(msgspec.Struct, omit_defaults=True):
    """All that is needed to go on after a crash. It is stored before each thing that must not be done unrecorded."""

    phase: Literal["restore", "steps", "moves"] = "steps"
    step: str | None = None  # None before the first.
    attempt: int = 0  # Begun at this step.
    failures: int = 0  # At this step; an attempt that a crash cut short is none.
    interrupted: bool = False
    delivered: bool = False  # This step is a wait, and has taken its changes.
    passed: list[str] = []
    failed_step: str | None = None
    error: str | None = None
    postponed: int = 0
    retried: bool = False  # So its steps may have been attempted before.
    leased: bool = False  # A message broker holds it for us, and gives it to another worker if we stop.
    given_back: bool = False  # That has happened.


class Origin(msgspec.Struct, frozen=True):
    """The run on another host that handed a file on."""

    host: str
    run_id: str
    step: str


class Run(msgspec.Struct, kw_only=True):
    seq: int = 0
    id: str = msgspec.field(default_factory=new_run_id)
    source: str = ""  # The monitor or inbox.
    chain: str
    route: str | None = None
    cause: Cause
    status: Status = "queued"
    created: float
    started: float | None = None
    finished: float | None = None
    due: float = 0  # Not before then.
    room: int = 0  # For more files, in a batch.
    waiting: str | None = None
    cancel: bool = False
    cursor: Cursor = msgspec.field(default_factory=Cursor)
    params: dict[str, str] = {}
    origin: Origin | None = None


class RunFile(NamedTuple):
    path: str
    event: Event
    stat: Stat | None


class Attempt(msgspec.Struct, kw_only=True):
    step: str
    attempt: int
    status: StepStatus = "running"
    note: str | None = None
    pid: int | None = None
    exit_code: int | None = None
    started: float
    finished: float | None = None
