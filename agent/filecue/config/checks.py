"""What must hold between the tables of a configuration."""

import functools
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from typing import Any

from filecue.config import placeholders, remote_checks
from filecue.config.config import Config
from filecue.config.includes import Written
from filecue.config.routes import ERROR_STATE, Routes
from filecue.config.schema import (
    ALL_CHAINS,
    END,
    NOT_A_NAME,
    STEADY,
    Chain,
    Command,
    Expect,
    MonitorTable,
    Source,
    Step,
    Task,
    Work,
    is_a_name,
)
from filecue.config.tables import Place
from filecue.model import dated, patterns
from filecue.model.calendars import EVERY_DAY
from filecue.model.options import MonitorOptions
from filecue.model.text import show, suggestion, unseen_in
from filecue.model.timetable import Timetable
from filecue_backends.urls import is_url

_OF_A_SHELL = ("|", "||", "&&", ">", ">>", "2>", "2>&1", "<")


class Checks:
    def __init__(self, config: Config, place: Place, written: Written, real: Callable[[str], str]) -> None:
        self._config, self._place = config, place
        self._real: Callable[[str], str] = lambda path: path if is_url(path) else real(path)
        self._raw, self._files, self._origins = written

    def run(self) -> None:
        config, top = self._config, self._place
        self._check_names()
        for place, raw in () if top.problems else self._files:  # Only then are they no deeper than their schema.
            self._unseen_characters(place, raw)
        self._alert_chain(top.inside("agent") if config.has_file else top, "on_problem", config.settings.on_problem)
        for name, hook in config.hooks.items():
            place = self._at("hooks", name)
            if name == STEADY and hook.before:
                place.complain("is built in; it takes only order, enforce, except and after", "before")
            if name != STEADY and not self._raw["hooks"][name].keys() & {"before", "after"}:
                place.complain("needs before or after")
            for part, command in (("before", hook.before), ("after", hook.after)):
                if command:
                    self._command(place.inside(part), command)
        for name, chain in config.chains.items():
            self._chain(name, chain)
        if config.has_file:  # An application may yet add the handler that names a lock.
            self._unused_tables()
        remote_checks.of_tables(config, functools.partial(self._at, "remotes"))
        for name, source in config.sources.items():
            if not source.handler:
                self._source(self._at("monitors" if name in config.monitors else "inboxes", name), name, source)
            elif name in self._written("monitors") or name in self._written("inboxes"):
                top.of_handler(name).complain("the file has a monitor or inbox of this name; give the handler another")
            else:
                self.run_on_handler(name)

    def run_on_handler(self, name: str) -> None:
        self._source(self._place.of_handler(name), name, self._config.monitors[name])

    def _at(self, kind: str, name: str) -> Place:
        return self._origins.get((kind, name), self._place).inside(kind, name)

    def _written(self, kind: str) -> Mapping[str, Any]:
        tables = self._raw.get(kind)
        return tables if isinstance(tables, Mapping) else {}

    def _declared(self, kind: str) -> Collection[str]:
        """Tables that were written, even if they could not be read: naming one of those is no second mistake."""
        return self._written(kind) or getattr(self._config, kind)

    def _refer(self, place: Place, key: str, name: str | None, noun: str, valid: Collection[str]) -> None:
        if name is not None and name not in valid:
            place.complain(f"there is no such {noun}" + suggestion(name, valid), key, name)

    def _warn(self, place: Place, message: str) -> None:
        self._config.warnings.append(place.say(message))

    def _check_names(self) -> None:
        for kind in ("monitors", "inboxes", "chains", "hooks", "calendars", "notifiers", "remotes"):
            for name in self._written(kind):
                if not is_a_name(name):
                    self._at(kind, name).complain(NOT_A_NAME)
                if kind == "inboxes" and name in self._written("monitors"):
                    self._at(kind, name).complain("a monitor has the same name")

    def _unseen_characters(self, place: Place, table: Mapping[str, Any]) -> None:
        """They can be meant, as in a file's name. More often they have been pasted in place of a space."""
        for key, value in table.items():
            for index, item in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(item, Mapping):
                    self._unseen_characters(place.inside(key, index) if item is not value else place.inside(key), item)
                elif isinstance(item, str) and (unseen := unseen_in(item)):
                    self._config.warnings.append(place.say(f"has {unseen} in it, which is not a plain space", key))

    def _unused_tables(self) -> None:
        config = self._config
        if not config.locks and not any(hook.enforce for hook in config.hooks.values()):
            return
        jobs = [*config.chains.items(), *(job for source in config.sources for job in config.jobs_of(source))]
        reached = {hook for name, job in jobs for step in job.steps for hook, _ in config.hooks_for(name, step)}
        for name in (name for name, hook in config.hooks.items() if hook.enforce and name not in reached):
            self._warn(self._at("hooks", name), "enforce matches no step")
        named = {lock for _, job in jobs for step in job.steps for lock in step.locks}
        for name in (name for name in config.locks if name not in named):
            self._warn(self._at("locks", name), "no action names this lock" + suggestion(name, named))

    def _note_user(self, place: Place, user: str | None) -> None:
        """Only the host can tell whether there is one."""
        if user and user not in self._config.users:
            self._config.users[user] = place.say("", "run_as", user)

    def _command(self, place: Place, command: Command) -> None:
        self._note_user(place, command.run_as)
        scripts = set(placeholders.scripts_in(command.run))
        for argument in command.run:
            for mistake in placeholders.mistakes(argument, is_argument=True):
                place.complain(mistake, "run", argument)
            if argument in scripts and any(map(placeholders.is_known, placeholders.names_in(argument))):
                advice = 'use shell and "$FILECUE_PATH", or pass the value as a further argument'
                place.complain(
                    f"a placeholder in a script would let a file's name run as code; {advice}", "run", argument
                )
        if operator := next((argument for argument in command.run if argument in _OF_A_SHELL), None):
            self._warn(place, f"run has no shell, so {operator} is only an argument; use shell for a script")
        for variable, value in command.env.items():
            for mistake in placeholders.mistakes(value):
                place.inside("env").complain(mistake, variable)
        if found := re.search(rf"(?<!\$)\{{({'|'.join(placeholders.NAMES)}|params\.\w+)\}}", command.shell or ""):
            self._warn(place, f'shell does not fill {found[0]}; a script gets values as in "$FILECUE_PATH"')

    def _task(self, place: Place, task: Task) -> None:
        self._command(place, task)
        for hook in task.hooks:
            self._refer(place, "hooks", hook, "hook", [STEADY, *self._declared("hooks")])
        if task.publish and "nats" not in self._raw:
            place.complain("needs a [nats] table", "publish", task.publish)
        for notifier in task.notify:
            self._refer(place, "notify", notifier, "notifier", self._declared("notifiers"))
        for mistake in placeholders.mistakes(task.message or ""):
            place.complain(mistake, "message", task.message)
        if isinstance(task, Work):
            self._refer(place, "chain", task.chain, "chain", self._declared("chains"))

    def _chain(self, name: str, chain: Chain) -> None:
        place = self._at("chains", name)
        if name not in self._written("chains"):  # It is an application's function.
            return
        written = self._raw["chains"][name]["steps"]
        names = [str(step["name"]) for step in written if isinstance(step, Mapping) and "name" in step]
        problems_before = len(place.problems)
        for twice in (name for name, number in Counter(names).items() if number > 1):
            place.complain("two steps have this name", "name", twice)
        for step in chain.steps:
            self._step(place.inside("steps", names.index(step.name)), chain, step, names)
        if chain.steps and len(chain.steps) == len(written) and len(place.problems) == problems_before:
            routes = Routes(chain)
            if cycle := routes.cycle():
                place.complain(f"this route never ends: {' -> '.join(cycle)}")
            for unreached in routes.unreached():
                self._warn(place, f'nothing leads to the step "{unreached}"')
        self._note_user(place, chain.run_as)
        if chain.schedule:
            self._timetable(place, chain.calendar, self._config.schedules[name])
            self._has_no_file(place, "schedule", name, "")

    def _timetable(self, place: Place, calendar: str | None, timetable: Timetable) -> None:
        self._refer(place, "calendar", calendar, "calendar", self._declared("calendars"))
        if calendar and timetable.after(time.time() // 3600 * 3600) == math.inf:
            self._warn(place, f"none of its times to come falls on a working day of {calendar}")

    def _step(self, place: Place, chain: Chain, step: Step, names: list[str]) -> None:
        self._task(place, step)
        if step.edits_file and not step.edits:
            self._warn(place, "edits_file has no effect, since the step runs no command")
        if step.name == END or not step.name.isprintable():
            place.complain("cannot be a step's name", "name", step.name)
        self._refer(place, "next", step.next, "step", [*names, END])
        self._refer(place, "on_error", step.on_error, "step", [*names, END])
        self._refer(place, ERROR_STATE, (chain.params | step.params).get(ERROR_STATE), "step", [*names, END])
        for key in ("skip", "unskip", "exclude"):
            for other in set(getattr(step, key)) - {ALL_CHAINS}:
                self._refer(place, key, other, "chain", self._declared("chains"))
        if (
            step.wait
            and step.wait.periodic
            and not (step.wait.timeout or step.timeout or self._config.settings.timeout)
        ):
            self._warn(place, "periodic needs a timeout, here or in [agent]")
        if step.wait:
            self._command(place.inside("wait"), Command(run=step.wait.exec))
            for text in _wait_texts(step):
                for mistake in placeholders.mistakes(text):
                    place.inside("wait").complain(mistake, "path", text)

    def _source(self, place: Place, name: str, source: Source) -> None:
        config = self._config
        self._task(place, source)
        for index, route in enumerate(source.routes):
            self._task(place.inside("routes", index), route)
        if any(work.chain and (work.edits_file or source.edits_file) for work in (source, *source.routes)):
            advice = "so a resend during any of them passes for its edit; set it on the step that rewrites the file"
            self._warn(place, f"edits_file applies to every step of the chain, {advice}")
        if source.archive and any(task.trigger or task.publish for task in config.tasks_of(name)):
            advice = "the receiver would not find it; let the inbox archive it"
            place.complain(
                f"this would move a file that has only been handed on, so {advice}", "archive", source.archive
            )
        if folder := getattr(source, "triggers", None):
            taking = (
                n for n, i in config.inboxes.items() if config.absolute(i.triggers or "/") == config.absolute(folder)
            )
            if (first := next(taking)) != name:
                place.complain(f"the inbox {first} takes these already; use routes in one inbox", "triggers", folder)
        remote_checks.of_source(config, place, name)
        if isinstance(source, MonitorTable):
            self._monitor(place, name, source)
        elif config.inboxes[name].subject and "nats" not in self._raw:
            place.complain("needs a [nats] table", "subject", config.inboxes[name].subject)

    def _monitor(self, place: Place, name: str, monitor: MonitorTable) -> None:
        config = self._config
        denied, own = ([*map(self._real, paths)] for paths in (config.settings.deny, config.own_folders(name)))
        for text in monitor.options.path if denied or own else ():
            pattern = patterns.parse(text, config.base_of(monitor))
            if problem := pattern.inside(self._real(pattern.fixed), denied, own):
                place.complain(problem, "path", text)
        for chain, job in config.jobs_of(name) if monitor.has_several_files else ():
            key = "batch" if monitor.batch else "set"
            for use in dict.fromkeys(self._uses_of_one_file(chain, job)):
                place.complain(f"a {key} has many files, but {use}; use {{paths}} or FILECUE_RUN_FILE", key)
        if monitor.options.unit == "folder" and any(task.trigger or task.publish for task in config.tasks_of(name)):
            place.complain("trigger and publish hand on files, and an inbox takes no folder", "unit", "folder")
        if monitor.expect:
            self._expect(place.inside("expect"), name, monitor, monitor.expect)

    def _expect(self, place: Place, name: str, monitor: MonitorTable, expect: Expect) -> None:
        self._alert_chain(place, "chain", expect.chain)
        written = {} if monitor.handler else self._raw["monitors"][name]["expect"]
        if not (expect.chain or self._config.settings.on_problem or "chain" in written):
            place.complain(
                f"is required, unless {'the agent' if monitor.handler else '[agent]'} has on_problem", "chain"
            )
        self._timetable(place, expect.calendar, self._config.deadlines_of(expect))
        try:
            due = patterns.checked(dated.fill_name(expect.match or "*", datetime.now(), EVERY_DAY.shift))
        except ValueError as error:
            place.complain(str(error), "match", expect.match)
        else:
            if expect.match and (doubt := _why_never_met(expect.match, due, expect.count, monitor.options)):
                self._config.warnings.append(place.say(doubt, "match", expect.match))

    def _alert_chain(self, place: Place, key: str, name: str | None) -> None:
        self._refer(place, key, name, "chain", self._declared("chains"))
        if name in self._config.chains:
            self._has_no_file(place, key, name, "; use {params.path}")

    def _has_no_file(self, place: Place, key: str, name: str, advice: str) -> None:
        chain = self._config.chains[name]
        if not any(step.wait for step in chain.steps):
            for use in self._uses_of_one_file(name, chain, in_scripts=False):
                place.complain(f"this run has no file, but {use}{advice}", key, name if advice else None)

    def _uses_of_one_file(self, name: str, chain: Chain, *, in_scripts: bool = True) -> Iterator[str]:
        for step in chain.steps:
            hooks = [part for _, hook in self._config.hooks_for(name, step) for part in (hook.before, hook.after)]
            for command in filter(None, (step, *hooks)):
                who = f'the step "{step.name}"' if command is step else f'a hook of the step "{step.name}"'
                texts = [*command.run, *command.env.values(), *(_texts_of(step) if command is step else ())]
                for found in (found for text in texts for found in placeholders.names_in(text)):
                    if found in placeholders.OF_ONE_FILE:
                        yield f"{who} uses {{{found}}}"
                if in_scripts and re.search(r"\bFILECUE_PATH\b", "\n".join((command.shell or "", *command.run))):
                    yield f"{who} uses FILECUE_PATH"


def _wait_texts(step: Step) -> list[str]:
    return [*step.wait.path, step.wait.name or "", step.wait.output_file or ""] if step.wait else []


def _texts_of(step: Step) -> list[str]:
    """Those with placeholders that only a step has, and no hook."""
    return [*_wait_texts(step), step.message or ""]


def _why_never_met(match: str, due: str, count: int, options: MonitorOptions) -> str | None:
    """`due` is `match` with today's date."""
    formats = re.findall(r"\{date[^{}:]*:([^{}]*)\}", match)
    if "%" in due or re.search(r"\$\w|YY|yy", due) or any("%M" in one and "%H" not in one for one in formats):
        return f"gives {show(due)}; write a date as in {{date:%Y%m%d}}"
    watched = [pattern.segments or ("*",) for pattern in options.patterns_from("/")]
    if patterns.has_wildcards(due):
        return None
    if not any(patterns.name_matches(segments[-1], due, ignore_case=True) for segments in watched):
        return f"gives {show(due)}, which path does not match"
    is_one_folder = [*map(len, watched)] == [1]
    return f"names one file, and count asks for {count:,}" if count > 1 and is_one_folder else None
