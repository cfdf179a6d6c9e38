"""A configuration that has been read, and the questions that the agent asks of it."""

import fnmatch
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from filecue.config.files import secret_from
from filecue.config.routes import ERROR_STATE, Routes
from filecue.config.schema import (
    ALL_CHAINS,
    STEADY,
    Chain,
    Command,
    Document,
    Expect,
    Hook,
    MonitorTable,
    Route,
    Source,
    Step,
    Task,
    Work,
)
from filecue.model import dated, patterns, values
from filecue.model.calendars import EVERY_DAY
from filecue.model.errors import ConfigError
from filecue.model.options import MonitorOptions
from filecue.model.text import show, suggestion
from filecue.model.timetable import Timetable
from filecue_backends.paths import within
from filecue_backends.urls import is_url

TRIGGER_NAMES = ("*.trigger", ".*.trigger")
_INHERITED = ("timeout", "retries", "retry_delay", "on_interrupt", "trigger_counter_reset", "edits_file", "run_as")
_MOST_CACHED = 512

K = TypeVar("K")
V = TypeVar("V")


class _Cache(dict[K, V]):
    """It starts over when it is full, or each of 10,000 monitors would keep a kilobyte for the one job that it had."""

    def get_or_make(self, key: K, make: Callable[..., V], *args: Any) -> V:
        try:
            return self[key]
        except KeyError:
            if len(self) >= _MOST_CACHED:
                self.clear()
        self[key] = made = make(*args)
        return made


class Config:
    def __init__(
        self, path: str, base: str, document: Document, variables: Mapping[str, str], *, has_file: bool = True
    ) -> None:
        """`path` is agent.toml, or else the source file in which an application makes its agent."""
        self.path, self.base, self.has_file = path, base, has_file
        self._document = document
        self.settings = document.agent.starting_at(base).with_remotes(document.remotes, base)
        self.remotes = dict(zip(document.remotes, self.settings.remotes, strict=True))
        self.monitors, self.inboxes, self.chains = document.monitors, document.inboxes, document.chains
        self.hooks = {STEADY: Hook(), **document.hooks}
        self.nats, self.locks = document.nats, document.locks
        self.calendars, self.notifiers = document.calendars, document.notifiers
        self.variables = variables  # What `${NAME}` stood for.
        self.sources: dict[str, Source] = {**self.monitors, **self.inboxes}
        self._routes: _Cache[int, tuple[Routes, Chain]] = _Cache()
        self._hooks: _Cache[tuple[str, str, tuple[str, ...]], list[tuple[str, Hook]]] = _Cache()
        self._works: _Cache[tuple[str, str | None, str], Work | None] = _Cache()
        self.warnings: list[str] = []
        self.users: dict[str, str] = {}  # Those that `run_as` names, each with where it first does.
        self.unread: str | None = None  # Why it lacks the agent's file, for a command that was given only the state.
        self._jobs: _Cache[tuple[str, str | None, str], Chain | None] = _Cache()

    def with_monitors(self, monitors: dict[str, MonitorTable]) -> "Config":
        """The same but for its monitors, which are not checked."""
        document = msgspec.structs.replace(self._document, agent=self.settings, monitors=monitors)
        other = Config(self.path, self.base, document, self.variables, has_file=self.has_file)
        other.warnings, other.users, other.unread = [*self.warnings], self.users, self.unread
        return other

    @property
    def handlers(self) -> dict[str, MonitorTable]:
        """The monitors that an application has made."""
        return {name: table for name, table in self.monitors.items() if table.handler}

    @functools.cached_property
    def has_gates(self) -> bool:
        return any(table.options.gated for table in self.monitors.values())

    def absolute(self, path: str) -> str:
        return values.absolute(path, self.base)

    def base_of(self, table: Command) -> str:
        """The folder of the file that has it, where its patterns start and its command runs."""
        return table.base or self.base

    def deadlines_of(self, expect: Expect) -> Timetable:
        return self._timetable(tuple(expect.by.splitlines()), expect)

    @functools.cached_property
    def schedules(self) -> dict[str, Timetable]:
        return {name: self._timetable(chain.schedule, chain) for name, chain in self.chains.items() if chain.schedule}

    def _timetable(self, lines: tuple[str, ...], table: Expect | Chain) -> Timetable:
        return Timetable(lines, table.timezone, self.calendars.get(table.calendar or "", EVERY_DAY))

    @functools.cached_property
    def alarm_chains(self) -> frozenset[str]:
        named = (self.settings.on_problem, *(table.expect.chain for table in self.monitors.values() if table.expect))
        return frozenset(filter(None, named))

    def route_for(self, source: str, file_name: str) -> tuple[str, str | None] | None:
        """The name of the chain for a file and the `match` of its route, or None if no route takes it."""
        table = self.sources[source]
        ignore_case = isinstance(table, MonitorTable) and table.options.ignore_case
        for route in table.routes:
            if patterns.name_matches(route.match, file_name, ignore_case=ignore_case):
                return route.chain or source, route.match
        return None if table.routes else (table.chain or source, None)

    def job(self, source: str, route: str | None, chain: str) -> Chain | None:
        """The steps of a run, with what they take from the monitor and the route. None if they are not configured."""
        return self._jobs.get_or_make((source, route, chain), self._make_job, source, route, chain)

    def _make_job(self, source: str, route: str | None, chain: str) -> Chain | None:
        table, work, named = self.sources.get(source), self._work_for(source, route, chain), self.chains.get(chain)
        if table and work:
            return _build_job(source, table, work, named if work.chain else None)
        # A chain stands even if the monitor now leads elsewhere.
        return _build_job(source, table, table, named) if table and named else named and _with_users(named)

    def _work_for(self, source: str, route: str | None, chain: str) -> Work | None:
        return self._works.get_or_make((source, route, chain), self._find_work, source, route, chain)

    def _find_work(self, source: str, route: str | None, chain: str) -> Work | None:
        works = _works(self.sources[source]) if source in self.sources else ()
        known = (work for work in works if work.actions() and (not work.chain or work.chain in self.chains))
        return next((work for work in known if (_match(work), work.chain or source) == (route, chain)), None)

    def leads_to(self, source: str, route: str | None, chain: str) -> bool:
        return self._work_for(source, route, chain) is not None

    def is_bare(self, source: str, route: str | None, chain: str) -> bool:
        """Whether the job is a monitor's or a route's own action, and not a named chain."""
        work = self._work_for(source, route, chain)
        return work is not None and not work.chain

    def routes(self, chain: Chain, params: Mapping[str, str]) -> Routes:
        if ERROR_STATE in params:
            return Routes(chain, params)
        # The chain is kept too, so that no other gets its id.
        return self._routes.get_or_make(id(chain), lambda: (Routes(chain), chain))[0]

    def jobs_of(self, source: str) -> Iterator[tuple[str, Chain]]:
        for work in _works(self.sources[source]):
            name = work.chain or source
            if work.actions() and (job := self.job(source, _match(work), name)):
                yield name, job

    def tasks_of(self, source: str) -> Iterator[Task]:
        """The tables that its jobs are made of. It is for questions to every monitor, since a job is built and kept."""
        table = self.sources[source]
        for work in (table, *table.routes):
            yield work
            if chain := self.chains.get(work.chain or ""):
                yield from chain.steps

    def own_folders(self, source: str) -> tuple[str, ...]:
        table = self.sources[source]
        triggers = [task.trigger for task in self.tasks_of(source)]
        moved = (one for one in (table.archive, table.quarantine) if one and not self._stands_among_others(source, one))
        own = (*map(dated.fixed_part, moved), *triggers, *self._sent_to(source))
        return tuple(self.absolute(folder) for folder in own if folder)

    def _sent_to(self, source: str) -> Iterator[str]:
        """Not a folder above what it watches: of that, it may well send to one corner and watch another."""
        for template in (task.send for task in self.tasks_of(source) if task.send and source in self.monitors):
            folder, monitor = self.absolute(dated.fixed_part(template)), self.monitors[source]
            watched = [pattern.fixed for pattern in monitor.options.patterns_from(self.base_of(monitor))]
            is_dated = dated.DATE.search(template) is not None
            if not any(within(fixed, folder) and (is_dated or fixed != folder) for fixed in watched):
                yield folder

    @functools.cached_property
    def urls(self) -> list[str]:
        """All that name a server, as they were written."""
        steps = [step for chain in self.chains.values() for step in chain.steps]
        tasks = [*steps, *(work for table in self.sources.values() for work in (table, *table.routes))]
        watched = [*(table.options for table in self.monitors.values()), *(step.wait for step in steps if step.wait)]
        named = [text for options in watched for text in options.path] + [task.send for task in tasks]
        named += [folder for table in self.sources.values() for folder in (table.archive, table.quarantine)]
        return [text for text in named if text and is_url(text)]

    def own_alike(self, source: str) -> tuple[tuple[str, str], ...]:
        """Its dated folders that are in none of `own_folders`: where they lie, and a regex for their names."""
        table = self.sources[source]
        moved = (one for one in (table.archive, table.quarantine) if one and self._stands_among_others(source, one))
        return tuple((self.absolute(dated.fixed_part(one)), dated.first_name(one)) for one in moved)

    def _stands_among_others(self, source: str, template: str) -> bool:
        """As `in/done-{date}` does, and `in/{date}` where `in` is watched. All of `in/done` is the monitor's own."""
        if not (dated.DATE.search(template) and source in self.monitors):
            return False
        above, monitor = self.absolute(dated.fixed_part(template)), self.monitors[source]
        watched = monitor.options.patterns_from(self.base_of(monitor))
        return not dated.starts_a_name(template) or any(within(pattern.fixed, above) for pattern in watched)

    def hooks_for(self, chain: str, step: Step) -> list[tuple[str, Hook]]:
        """In the order in which their `before` parts run."""
        return self._hooks.get_or_make((chain, step.name, step.hooks), self._find_hooks, chain, step)

    def _find_hooks(self, chain: str, step: Step) -> list[tuple[str, Hook]]:
        def names(globs: Iterable[str]) -> bool:
            subjects = (f"{chain}/{step.name}", chain)
            return any(fnmatch.fnmatchcase(subject, glob) for glob in globs for subject in subjects)

        chosen = (
            (n, h) for n, h in self.hooks.items() if n in step.hooks or (names(h.enforce) and not names(h.except_))
        )
        return sorted(chosen, key=lambda named: named[1].order)

    def has_before_hooks(self, chain: str, step: Step) -> bool:
        return any(name == STEADY or hook.before for name, hook in self.hooks_for(chain, step))

    @functools.cached_property
    def move_folders(self) -> tuple[str, ...]:
        """All archive and quarantine folders."""
        named = (folder for table in self.sources.values() for folder in (table.archive, table.quarantine))
        return tuple({self.absolute(dated.fixed_part(folder)) for folder in named if folder})

    def url_of(self, notifier: str) -> str:
        """Blocks, and raises ConfigError. It is read for each message, so that a new one needs no reload."""
        if (table := self.notifiers.get(notifier)) is None:
            raise ConfigError("it is not in the configuration")
        if not (url := (secret_from(table.url_env, table.url_file, self.base) or "").strip()):
            raise ConfigError("its URL is empty")
        return url

    def require_chain(self, name: str) -> None:
        if name not in self.chains:
            raise ConfigError(f'there is no chain "{show(name)}"' + suggestion(name, self.chains))

    def require_source(self, name: str) -> None:
        if name not in self.sources:
            raise ConfigError(f'there is no monitor or inbox "{show(name)}"' + suggestion(name, self.sources))

    def patterns_of(self, source: str) -> list[str]:
        """What it watches, in absolute form. It tells a monitor or inbox apart whatever its name is."""
        if monitor := self.monitors.get(source):
            return sorted(set(map(str, monitor.options.patterns_from(self.base_of(monitor)))))
        inbox = self.inboxes[source]
        if inbox.triggers:
            return [f"{self.absolute(inbox.triggers)}/{name}" for name in TRIGGER_NAMES]
        return [inbox.subject or ""]

    @functools.cached_property
    def editors(self) -> list[str]:
        """The monitors and inboxes that have a step or a hook with `edits_file`."""

        def edits(chain: str, step: Step) -> bool:
            return step.edits or any(hook.edits for _, hook in self.hooks_for(chain, step))

        any_hook_edits = any(hook.edits for hook in self.hooks.values())
        able = (name for name in self.sources if any_hook_edits or any(task.edits_file for task in self.tasks_of(name)))
        jobs = ((source, name, job) for source in able for name, job in self.jobs_of(source))
        return [source for source, name, job in jobs if any(edits(name, step) for step in job.steps)]

    def able_to_skip(self, chains: Iterable[str], only_critical: bool) -> list[str]:
        """With `only_critical`, a chain that marks no step critical would do nothing at all, so it is left alone."""
        return [name for name in chains if not only_critical or self.chains[name].has_critical_step]

    def chains_named(self, names: Iterable[str], exclude: Iterable[str]) -> list[str]:
        return [name for name in (self.chains if ALL_CHAINS in names else names) if name not in exclude]

    @functools.cached_property
    def secret_variables(self) -> frozenset[str]:
        """Those that jobs must not inherit."""
        waits = [step.wait for chain in self.chains.values() for step in chain.steps if step.wait]
        names = [options.password_env for options in (*(m.options for m in self.monitors.values()), *waits)]
        names += [self.nats.password_env, self.nats.token_env] if self.nats else []
        names += [name for remote in self.settings.remotes for name in (remote.password_env, remote.passphrase_env)]
        names += [notifier.url_env for notifier in self.notifiers.values()]
        return frozenset(name for name in names if name)


class LiveConfig:
    """The configuration in force. A reload replaces `current`, and whoever must not be disturbed keeps the old one."""

    def __init__(self, config: Config) -> None:
        self.current = config


def _works(table: Source) -> tuple[Work, ...]:
    return table.routes or (table,)


def _match(work: Work) -> str | None:
    return work.match if isinstance(work, Route) else None


def _inherit(step: Step, outer: Work) -> Step:
    taken: dict[str, Any] = {key: getattr(outer, key) for key in _INHERITED if getattr(step, key) is None}
    merged = {"env": outer.env | step.env, "params": step.params | outer.params, "hooks": (*outer.hooks, *step.hooks)}
    only_waits = step.wait is not None and not step.wait.exec  # It would keep the others out for hours.
    return msgspec.structs.replace(step, **taken, **merged, locks=step.locks + (() if only_waits else outer.locks))


def _build_job(source: str, table: Source, work: Work, chain: Chain | None) -> Chain:
    if chain is None:
        chain = Chain(steps=(Step(name=source, **{key: getattr(work, key) for key in Task.__struct_fields__}),))
    steps = [_inherit(step, work) for step in chain.steps]
    if work is not table:  # A route's parameters beat its monitor's, as a monitor's beat a step's.
        outer = msgspec.structs.replace(table, params=table.params | work.params)
        steps = [_inherit(step, outer) for step in steps]
    user = _owner(table.options) if isinstance(table, MonitorTable) else None
    return _with_users(msgspec.structs.replace(chain, steps=tuple(steps)), user)


def _with_users(chain: Chain, monitors: str | None = None) -> Chain:
    """Each step with the user that it runs as."""

    def with_user(step: Step) -> Step:
        user = step.run_as or (step.wait and _owner(step.wait)) or monitors or chain.run_as
        return step if user == step.run_as else msgspec.structs.replace(step, run_as=user)

    return msgspec.structs.replace(chain, steps=tuple(map(with_user, chain.steps)))


def _owner(options: MonitorOptions) -> str | None:
    """That user decides what is in the files, and where their links lead, so root must not run jobs on them."""
    return options.user if options.user and os.geteuid() == 0 else None
