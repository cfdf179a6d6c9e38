"""The tables of agent.toml."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import time
from typing import Annotated, ClassVar, Literal, NamedTuple

from filecue.config import placeholders
from filecue.model import clock, dated, naming, patterns, siblings, values
from filecue.model.calendars import Calendar
from filecue.model.job import Job
from filecue.model.options import Inline, Key, MonitorOptions, Nested, Table, WaitOptions
from filecue.model.remotes import Remote
from filecue.model.settings import Settings

ALL_CHAINS = "*"
END = "end"
STEADY = "steady"
NOT_A_NAME = "a name must be 1 to 200 printable characters"


def _argv(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError('must be a list of arguments, as in ["./load.sh", "{path}"]; for a script, use shell')
    argv = values.several(values.word, at_least_one=True)(value)
    values.text(argv[0])
    return argv


def _script(value: object) -> str:
    return values.text(value).replace("\r\n", "\n")


def _function(value: object) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", values.text(value)):
        raise ValueError('must be written as "module:function"')
    return values.text(value)


def read_params(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError('must be a table, as in { region = "eu" }')
    for name in value:
        if not re.fullmatch(placeholders.PARAM, str(name), re.ASCII):
            raise ValueError(f"{str(name)[:60]!r} is not a name; use letters, digits, _, . and -")
    return {name: item.isoformat() if hasattr(item, "isoformat") else values.word(item) for name, item in value.items()}


def check_size(params: Mapping[str, str]) -> None:
    """Linux refuses to start a program with one variable over 128 KiB, or with all of them over 2 MiB."""
    sizes = {name: len(name) + len(os.fsencode(value)) + 24 for name, value in params.items()}
    for name, size in sizes.items():
        if size > 64 << 10:
            raise ValueError(f"the parameter {name} is longer than the limit of 64 KiB")
    if sum(sizes.values()) > 512 << 10:
        raise ValueError("the parameters together are larger than the limit of 512 KiB")


def _chain_names(value: object) -> tuple[str, ...]:
    return (ALL_CHAINS,) if value is True or value == [] else values.several(values.text)(value)


def _name_pattern(value: object) -> str:
    if "/" in (text := patterns.checked(value)):
        raise ValueError("is matched against the file's name, so it cannot have a /")
    return text


def _subject(value: object) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", text := values.text(value), re.ASCII) or len(text) > 200:
        raise ValueError('not a subject without wildcards, as in "files.billing"')
    return text


def _path_map(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(str(folder).startswith("/") for folder in value):
        raise ValueError('must map the sender\'s absolute folders to ours, as in { "/staging" = "/mnt/staging" }')
    return {values.absolute(theirs, "/"): values.path(ours) for theirs, ours in value.items()}


def is_a_name(name: str) -> bool:
    return 0 < len(name) <= 200 and name.isprintable()


def _lock_name(value: object) -> str:
    if not is_a_name(name := values.text(value)):
        raise ValueError(NOT_A_NAME)
    return name


def _lock_sizes(value: object) -> dict[str, int]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a table that says how many may hold each lock, as in [locks] database = 2")
    return {_lock_name(name): values.whole(1, 1000)(size) for name, size in value.items()}


def _server(value: object) -> str:
    if "@" in (url := values.text(value)):
        raise ValueError("must not hold credentials; use password_env, token_env or credentials_file")
    if not re.fullmatch(r"(?:(?:nats|tls)://)?(?:\[[0-9A-Fa-f:]+\]|[\w.-]+)(?::\d{1,5})?", url):
        raise ValueError('not a NATS address, as in "nats://127.0.0.1:4222"')
    return url if "://" in url else f"nats://{url}"


def _cron_lines(value: object) -> tuple[str, ...]:
    if len(values.items(value)) > 1000:
        raise ValueError("more than the limit of 1,000 lines")
    return values.several(clock.cron, at_least_one=True)(value)


class Handler(NamedTuple):
    """An application's function, as an action."""

    function: Callable[[Job], Awaitable[object]]
    is_added: bool = False  # By `Agent.add`, so an agent that starts without it may yet be given it.


class Command(Table, frozen=True, kw_only=True):
    run: Annotated[tuple[str, ...], Key(_argv)] = ()
    shell: Annotated[str | None, Key(_script)] = None
    call: Annotated[str | None, Key(_function)] = None
    env: Annotated[dict[str, str], Key(read_params)] = {}
    timeout: Annotated[float | None, Key(values.interval)] = None
    edits_file: Annotated[bool | None, Key(values.switch)] = None
    run_as: Annotated[str | None, Key(values.text)] = None
    base: str | None = None  # The folder of the included file that has this table.

    CHOICES: ClassVar[tuple[str, ...]] = ("run", "shell", "call")  # The keys that ask for an action.

    def actions(self) -> list[str]:
        return [key for key in self.CHOICES if getattr(self, key)]

    def conflicts(self) -> Iterator[str]:
        if len(actions := self.actions()) > 1:
            yield f"has both {' and '.join(actions)}; keep one"
        elif not actions and not isinstance(self, MonitorTable):
            yield f"needs one of {', '.join(self.CHOICES)}"


class Task(Command, frozen=True, kw_only=True):
    """What steps, routes, monitors and inboxes have in common. None means: as in the table around it."""

    trigger: Annotated[str | None, Key(values.path, holds="path")] = None
    trigger_counter_reset: Annotated[Literal["daily", "never"] | None, Key(values.choice("daily", "never"))] = None
    publish: Annotated[str | None, Key(_subject)] = None
    send: Annotated[str | None, Key(dated.folder, holds="dated folder")] = None
    send_marker: Annotated[str | None, Key(siblings.checked)] = None
    overwrite: Annotated[bool, Key(values.switch)] = False
    notify: Annotated[tuple[str, ...], Key(values.several(values.text, at_least_one=True))] = ()
    message: Annotated[str | None, Key(_script)] = None
    retries: Annotated[int | None, Key(values.whole(0, 1000))] = None
    retry_delay: Annotated[float | None, Key(values.duration)] = None
    on_interrupt: Annotated[Literal["repeat", "fail"] | None, Key(values.choice("repeat", "fail"))] = None
    params: Annotated[dict[str, str], Key(read_params)] = {}
    hooks: Annotated[tuple[str, ...], Key(values.several(values.text))] = ()
    locks: Annotated[tuple[str, ...], Key(values.several(_lock_name))] = ()
    handler: Handler | None = None  # It has no key, since only an application can give one.

    CHOICES: ClassVar[tuple[str, ...]] = (*Command.CHOICES, "trigger", "publish", "send", "notify")

    def actions(self) -> list[str]:
        return ["handler", *super().actions()] if self.handler else super().actions()

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        if self.message and not self.notify:
            yield "message goes with notify"
        yield from (
            f"{key} goes with send" for key in ("send_marker", "overwrite") if getattr(self, key) and not self.send
        )


class Step(Task, frozen=True, kw_only=True):
    name: Annotated[str, Key(values.text)]
    wait: Annotated[WaitOptions | None, Key(Nested(WaitOptions))] = None
    skip: Annotated[tuple[str, ...], Key(_chain_names)] = ()
    unskip: Annotated[tuple[str, ...], Key(_chain_names)] = ()
    exclude: Annotated[tuple[str, ...], Key(values.several(values.text))] = ()
    only_critical: Annotated[bool, Key(values.switch)] = False
    critical: Annotated[bool | None, Key(values.switch)] = None
    on_error: Annotated[str | None, Key(values.text)] = None
    next: Annotated[str | None, Key(values.text)] = None

    CHOICES: ClassVar[tuple[str, ...]] = (*Task.CHOICES, "wait", "skip", "unskip")

    @property
    def edits(self) -> bool:
        """A step takes `edits_file` from its monitor too, but only a command or a handler can edit anything."""
        does_work = self.run or self.shell or self.call or self.handler or (self.wait and self.wait.exec)
        return bool(self.edits_file and does_work)


class Chain(Table, frozen=True, kw_only=True):
    steps: Annotated[tuple[Step, ...], Key(Nested(Step, list))]
    max_runs: Annotated[int | None, Key(values.whole(1, 100_000))] = None
    params: Annotated[dict[str, str], Key(read_params)] = {}
    late: Annotated[tuple[time, time] | None, Key(clock.window)] = None
    finish_by: Annotated[time | None, Key(clock.time_of_day)] = None
    timezone: Annotated[str | None, Key(clock.zone_name)] = None
    schedule: Annotated[tuple[str, ...], Key(_cron_lines)] = ()
    calendar: Annotated[str | None, Key(values.text)] = None
    run_as: Annotated[str | None, Key(values.text)] = None  # For steps that get none from their monitor.

    @property
    def has_critical_step(self) -> bool:
        return any(step.critical for step in self.steps)

    def conflicts(self) -> Iterator[str]:
        if not 0 < len(self.steps) <= 1000:
            yield "needs from 1 to 1,000 steps"
        if self.calendar and not self.schedule:
            yield "calendar goes with schedule"


class Hook(Table, frozen=True, kw_only=True):
    before: Annotated[Command | None, Key(Nested(Command))] = None
    after: Annotated[Command | None, Key(Nested(Command))] = None
    edits_file: Annotated[bool, Key(values.switch)] = False  # For both parts, unless one says otherwise.
    order: Annotated[int, Key(values.whole(-(10**6), 10**6))] = 0
    enforce: Annotated[tuple[str, ...], Key(values.several(values.text))] = ()
    except_: Annotated[tuple[str, ...], Key(values.several(values.text), aliases=("except",))] = ()

    @property
    def edits(self) -> bool:
        return self.edits_file or any(part and part.edits_file for part in (self.before, self.after))


class Work(Task, frozen=True, kw_only=True):
    chain: Annotated[str | None, Key(values.text)] = None

    CHOICES: ClassVar[tuple[str, ...]] = (*Task.CHOICES, "chain")


class Route(Work, frozen=True, kw_only=True):
    match: Annotated[str, Key(_name_pattern, holds="pattern")]


class Source(Work, frozen=True, kw_only=True):
    """A monitor or an inbox: what is done with the files that it brings."""

    routes: Annotated[tuple[Route, ...], Key(Nested(Route, list))] = ()
    concurrency: Annotated[int | None, Key(values.whole(1, 1000))] = None
    archive: Annotated[str | None, Key(dated.folder, holds="dated folder")] = None
    quarantine: Annotated[str | None, Key(dated.folder, holds="dated folder")] = None

    CHOICES: ClassVar[tuple[str, ...]] = (*Work.CHOICES, "routes")


class Batch(Table, frozen=True, kw_only=True):
    max_files: Annotated[int, Key(values.whole(1, 100_000))] = 500
    max_wait: Annotated[float, Key(values.duration)] = 30.0


class Expect(Table, frozen=True, kw_only=True):
    by: Annotated[str, Key(lambda value: "\n".join(_cron_lines(value)))]  # One text, as the state has it.
    within: Annotated[float | None, Key(values.interval)] = None
    timezone: Annotated[str | None, Key(clock.zone_name)] = None
    chain: Annotated[str | None, Key(values.text)] = None
    match: Annotated[str | None, Key(values.text)] = None
    calendar: Annotated[str | None, Key(values.text)] = None
    count: Annotated[int, Key(values.whole(1, 100_000))] = 1
    done_by: Annotated[str | None, Key(clock.cron)] = None


class MonitorTable(Source, frozen=True, kw_only=True):
    options: Annotated[MonitorOptions, Key(Inline(MonitorOptions))]
    batch: Annotated[Batch | None, Key(Nested(Batch))] = None
    expect: Annotated[Expect | None, Key(Nested(Expect))] = None
    order: Annotated[Literal["arrival", "name"] | None, Key(values.choice("arrival", "name"))] = None
    sequence: Annotated[str | None, Key(naming.sequence)] = None
    duplicates: Annotated[Literal["content", "name"] | None, Key(values.choice("content", "name"))] = None
    fetch: Annotated[bool, Key(values.switch)] = True

    @property
    def is_ordered(self) -> bool:
        return bool(self.order or self.sequence)

    @property
    def has_several_files(self) -> bool:
        """Whether a run may have."""
        return bool(self.batch or self.options.set)

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        if (self.archive or self.quarantine or self.batch) and not self.actions():
            yield "archive, quarantine and batch need an action"
        if self.expect and self.expect.done_by and not self.actions():
            yield "done_by is about runs, so it needs an action"
        options, given = self.options, [key for key in ("order", "sequence", "duplicates") if getattr(self, key)]
        yield from (f"{key} is about runs, so it needs an action" for key in given if not self.actions())
        if self.order and self.sequence:
            yield "a sequence has its own order; leave out order"
        if self.batch and options.set:
            yield "a set has a run of its own; leave out batch"
        if self.is_ordered and (self.batch or (self.concurrency or 1) > 1):
            yield f"{given[0]} runs one at a time; leave out {'batch' if self.batch else 'concurrency'}"
        if self.sequence and ("delete" in options.events or "create" not in options.events):
            yield "a sequence is made of files that come, so events must have create, and no delete"
        for key in ("sequence", "duplicates") if options.max_settle else ():
            if key in given:
                yield f"max_settle reports one file again and again, which {key} would refuse"


class Inbox(Source, frozen=True, kw_only=True):
    roots: Annotated[tuple[str, ...], Key(values.several(values.path, at_least_one=True), holds="path")]
    triggers: Annotated[str | None, Key(values.path, holds="path")] = None
    subject: Annotated[str | None, Key(_subject)] = None
    path_map: Annotated[dict[str, str], Key(_path_map, holds="path")] = {}
    poll: Annotated[float | None, Key(values.interval)] = None

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        if bool(self.triggers) == bool(self.subject):
            yield "needs either triggers or subject"


class Nats(Table, frozen=True, kw_only=True):
    url: Annotated[tuple[str, ...], Key(values.several(_server, at_least_one=True))]
    user: Annotated[str | None, Key(values.text)] = None
    password_env: Annotated[str | None, Key(values.text)] = None
    password_file: Annotated[str | None, Key(values.path, holds="path")] = None
    token_env: Annotated[str | None, Key(values.text)] = None
    token_file: Annotated[str | None, Key(values.path, holds="path")] = None
    credentials_file: Annotated[str | None, Key(values.path, holds="path")] = None
    tls_ca: Annotated[str | None, Key(values.path, holds="path")] = None
    tls_cert: Annotated[str | None, Key(values.path, holds="path")] = None
    tls_key: Annotated[str | None, Key(values.path, holds="path")] = None
    ack_wait: Annotated[float, Key(values.interval)] = 30.0
    max_deliveries: Annotated[int, Key(values.whole(1, 1000))] = 10
    replicas: Annotated[int, Key(values.whole(1, 5))] = 1

    def conflicts(self) -> Iterator[str]:
        if bool(self.user) != bool(self.password_env or self.password_file):
            yield "user goes with password_env or password_file"
        if self.tls_key and not self.tls_cert:
            yield "tls_key needs tls_cert"


class Notifier(Table, frozen=True, kw_only=True):
    url_env: Annotated[str | None, Key(values.variable)] = None
    url_file: Annotated[str | None, Key(values.path, holds="path")] = None

    def conflicts(self) -> Iterator[str]:
        if bool(self.url_env) == bool(self.url_file):
            yield "needs either url_env or url_file"


class Document(Table, frozen=True, kw_only=True):
    include: Annotated[tuple[str, ...], Key(values.several(patterns.checked), holds="pattern")] = ()
    defaults: Annotated[None, Key(lambda _: None)] = None  # They are given to the monitors before those are read.
    agent: Annotated[Settings, Key(Nested(Settings))] = Settings()
    monitors: Annotated[dict[str, MonitorTable], Key(Nested(MonitorTable, dict))] = {}
    inboxes: Annotated[dict[str, Inbox], Key(Nested(Inbox, dict))] = {}
    chains: Annotated[dict[str, Chain], Key(Nested(Chain, dict))] = {}
    hooks: Annotated[dict[str, Hook], Key(Nested(Hook, dict))] = {}
    locks: Annotated[dict[str, int], Key(_lock_sizes)] = {}
    nats: Annotated[Nats | None, Key(Nested(Nats))] = None
    calendars: Annotated[dict[str, Calendar], Key(Nested(Calendar, dict))] = {}
    notifiers: Annotated[dict[str, Notifier], Key(Nested(Notifier, dict))] = {}
    remotes: Annotated[dict[str, Remote], Key(Nested(Remote, dict))] = {}
