"""The types of the keyword arguments of `Agent` and of its handlers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, Required, TypedDict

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
    listen: str | None
    locks: Mapping[str, int]


class BatchKeywords(TypedDict, total=False):
    max_files: int
    max_wait: Duration


class ExpectKeywords(TypedDict, total=False):
    by: Required[str]
    within: Duration
    timezone: str
    match: str
    chain: str


class HandlerKeywords(OptionKeywords, total=False):
    timeout: Duration | None
    retries: int
    retry_delay: Duration
    on_interrupt: Literal["repeat", "fail"]
    archive: PathLike | None
    quarantine: PathLike | None
    edits_file: bool
    concurrency: int | None
    batch: BatchKeywords | None
    locks: str | Sequence[str]
    params: Mapping[str, object]
    expect: ExpectKeywords | None
    hooks: str | Sequence[str]
