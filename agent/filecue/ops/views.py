"""Runs as the history shows them. The fields are those of `history --json`."""

import codecs
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from filecue.model.records import Change, Event
from filecue.model.runs import Attempt, Cause, Run, Status, StepStatus, without_manifest
from filecue.model.secrets import is_secret
from filecue.store import history, run_files, transfers
from filecue.store.database import Db
from filecue_backends.executor import Output


class FileView(msgspec.Struct, frozen=True):
    event: Event
    path: Path
    size: int | None
    mtime: datetime | None
    moved_to: str | None


class Sender(msgspec.Struct, frozen=True):
    host: str
    run_id: str
    step: str


class AttemptView(msgspec.Struct, frozen=True):
    attempt: int
    status: StepStatus
    note: str | None
    pid: int | None
    exit_code: int | None
    started: datetime | None
    finished: datetime | None
    duration: float | None


class StepView(AttemptView, frozen=True):
    """A step has the fields of its latest attempt."""

    name: str
    attempts: list[AttemptView]


class RunView(msgspec.Struct, frozen=True):
    id: str
    monitor: str | None
    chain: str
    status: Status
    cause: Cause
    paths: list[str]
    files: list[FileView]
    params: dict[str, str]  # With secrets masked.
    sender: Sender | None
    created: datetime
    started: datetime | None
    finished: datetime | None
    duration: float | None
    waiting: str | None
    error: str | None
    released: str | None  # The holds that an operator has overruled.
    duplicate_of: str | None
    steps: list[StepView]


class AttemptOutput(msgspec.Struct, frozen=True):
    step: str
    attempt: int
    status: StepStatus
    note: str | None
    output: str


class AuditView(msgspec.Struct, frozen=True):
    time: datetime
    who: str
    action: str
    target: str
    detail: str | None
    reason: str | None


def describe(db: Db, run: Run) -> RunView:
    moved = {one.source: one.moved_to for one in transfers.of_run(db, run.seq)} if run.cursor.phase == "moves" else {}
    files, views = without_manifest(run_files.of_run(db, run.seq)), []
    for file in files:
        change = Change.of(file.event, file.path, file.stat)
        views.append(FileView(change.event, change.path, change.size, change.mtime, moved.get(file.path)))
    steps: dict[str, list[AttemptView]] = {}
    for attempt in history.attempts(db, run.seq):
        steps[attempt.step] = [*steps.pop(attempt.step, ()), _attempt(attempt)]
    return RunView(
        run.id,
        run.source or None,
        run.chain,
        run.status,
        run.cause,
        [file.path for file in files],
        views,
        {name: "***" if is_secret(name, value) else value for name, value in run.params.items()},
        Sender(run.origin.host, run.origin.run_id, run.origin.step) if run.origin else None,
        moment(run.created),
        *_times(run.started, run.finished),
        run.waiting or ("for its batch to fill" if run.due and run.room else None),
        run.cursor.error,
        run.cursor.released,
        run.cursor.duplicate_of,
        [StepView(*msgspec.structs.astuple(made[-1]), name, made) for name, made in steps.items()],  # type: ignore[call-arg]
    )


def outputs(db: Db, run: Run) -> list[AttemptOutput]:
    return [
        AttemptOutput(
            one.step, one.attempt, one.status, one.note, history.output(db, run.seq, one).decode(errors="replace")
        )
        for one in history.attempts(db, run.seq)
    ]


class OutputFollower:
    """It gives each attempt with only what it has printed since the last call, and only if there is news of it."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, int], tuple[int, StepStatus]] = {}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")  # A save can come in mid-character.

    def news(self, db: Db, seq: int) -> list[AttemptOutput]:
        news = []
        for one in history.attempts(db, seq):
            before = self._seen.get((one.step, one.attempt))
            if before and before[1] != "running":
                continue
            data, size = Output.since(history.output(db, seq, one), before[0] if before else 0)
            self._seen[one.step, one.attempt] = now = size, one.status
            if now != before:
                text = self._decoder.decode(data, final=one.status != "running")
                news.append(AttemptOutput(one.step, one.attempt, one.status, one.note, text))
        return news


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _attempt(one: Attempt) -> AttemptView:
    return AttemptView(one.attempt, one.status, one.note, one.pid, one.exit_code, *_times(one.started, one.finished))


def _times(started: float | None, finished: float | None) -> tuple[datetime | None, datetime | None, float | None]:
    duration = round(finished - started, 3) if started and finished else None
    return moment(started) if started else None, moment(finished) if finished else None, duration
