"""The types of the keyword arguments of `Agent` and of its handlers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, TypedDict

from filecue.api.keywords import Duration, OptionKeywords, PathLike
from filecue.model.job import Job

HandlerFunction = Callable[[Job], Awaitable[object]]


class AgentKeywords(TypedDict, total=False):
    state: PathLike | None
    concurrency: int
    deny: Sequence[PathLike]
    retention: Duration
    history: Duration
    poll_interval: Duration
    grace: Duration
    on_problem: HandlerFunction | None
    held_alarm: Duration
    listen: str | None
    locks: Mapping[str, int]
    calendars: Mapping[str, Mapping[str, object]]
    remotes: Mapping[str, Mapping[str, object]]


class HandlerKeywords(OptionKeywords, total=False):
    timeout: Duration | None
    retries: int
    retry_delay: Duration
    on_interrupt: Literal["repeat", "fail"]
    archive: PathLike | None
    quarantine: PathLike | None
    edits_file: bool
    fetch: bool
    concurrency: int | None
    order: Literal["arrival", "name"] | None
    sequence: str | None
    duplicates: Literal["content", "name"] | None
    # No TypedDicts, which a dict that several handlers share would not pass for.
    batch: Mapping[str, object] | None
    locks: str | Sequence[str]
    params: Mapping[str, object]
    expect: Mapping[str, object] | None
    hooks: str | Sequence[str]
