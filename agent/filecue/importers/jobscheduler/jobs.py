"""A JobScheduler `<job>`, as the action of a step."""

import os
import re
from typing import NamedTuple

from filecue.config.routes import ERROR_STATE
from filecue.config.schema import STEADY, check_size
from filecue.importers.draft import Draft, Table, printable
from filecue.importers.jobscheduler import environment, params, passwords, scripts, variables
from filecue.importers.jobscheduler.environment import Environment, Need
from filecue.importers.jobscheduler.includes import Includes
from filecue.importers.jobscheduler.live import CONTAINER, Item, Live
from filecue.importers.jobscheduler.locks import Locks
from filecue.importers.jobscheduler.params import STEADY_MONITOR, Param, Params
from filecue.importers.jobscheduler.tags import Tag, Unfit
from filecue.model import values

_CONFIGURATION_MONITORS = (".ConfigurationOrderMonitor", ".JobchainNodeSubstituteMonitor")
_PREFIX_SETTINGS = ("scheduler.variable_name_prefix", "scheduler_variable_name_prefix")


class Use(NamedTuple):
    """One place where a job runs."""

    chain: Item | None
    order_id: str | None
    has_file: bool
    of_order: Params
    of_node: Params


class Jobs:
    def __init__(self, live: Live, includes: Includes, draft: Draft) -> None:
        self._live, self._includes, self._draft = live, includes, draft
        self._locks = Locks(live, draft)
        self._global: Params = {}
        self._global_problem: str | None = None
        self._prefix = environment.PREFIX
        for file in live.of_kind(CONTAINER):
            self._read_global_params(file)

    def _read_global_params(self, file: Item) -> None:
        """The parameters in scheduler.xml reach every script, unless they are settings of JobScheduler itself."""
        for config in (file.tag, *file.tag.children("config")):
            try:
                found = params.read(config, file, self._includes, takes_variables=True)
            except Unfit as reason:
                self._global_problem = f"{file.name}: {reason}"
                continue
            for key, param in found.items():
                if key in _PREFIX_SETTINGS:
                    self._prefix = (param.written or environment.PREFIX).replace("*NONE", "").upper()
                    self._draft.note(file.name, "its prefix applies only to the parameters that these files define")
                elif key.startswith("scheduler."):
                    self._draft.note(file.name, f"not imported: the setting {param.name}")
                else:
                    self._global[key] = param

    def action(self, job: Item, use: Use) -> Table:
        """Raises Unfit."""
        try:
            return self._action(job, use)
        except Unfit:
            cover(job)
            raise

    def _action(self, job: Item, use: Use) -> Table:
        if not job.tag.switch("enabled", True):
            raise Unfit("it is disabled")
        script = scripts.read(job, self._includes, self._draft)
        if job.tag.peek("login") or job.tag.get("credentials_key"):
            raise Unfit("it has a <login> or a credentials_key, to run as another user")
        hooks, fills_references = self._monitors(job)
        merged = self._params(job, use, fills_references)
        if hooks and any(key.startswith(STEADY_MONITOR) and p.fixed_value is None for key, p in merged.items()):
            raise Unfit(f"a parameter of {STEADY_MONITOR} uses a variable")
        script, suppliers = passwords.withhold(script, job.path, self._draft)
        # The steady hook's error state is for the agent alone, which takes it only where it names a step.
        env = self._environment(job, use, {key: p for key, p in merged.items() if key != ERROR_STATE}, script)
        for supplier in suppliers:
            env.require(supplier, supplier)
        step: Table = {"shell": "".join(f"{line}\n" for line in env.lines) + scripts.for_sh(script)}
        scripts.check_size(step["shell"])
        # An order's parameters are the chain's, which lose to a step's. So a step has only those that beat them.
        fixed = {key: param for key, param in merged.items() if param.fixed_value is not None}
        step["params"] = {p.name: p.fixed_value for key, p in fixed.items() if p != use.of_order.get(key)}
        try:
            check_size({param.name: param.written for param in fixed.values()})
        except ValueError as error:
            raise Unfit(str(error)) from None
        step |= {"env": env.table, "timeout": _seconds(job.tag.get("timeout")), "hooks": hooks or None}
        return step | {"locks": self._locks.of_job(job)}

    def _monitors(self, job: Item) -> tuple[list[str], bool]:
        """The hooks, and whether the job has the monitor that brings node parameters."""
        hooks, has_configuration_monitor = [], False
        for tag in job.tag.children("monitor", "monitor.use"):
            name = tag.get("monitor") or tag.get("name")
            if tag.name == "monitor.use" and os.path.basename(name) == STEADY_MONITOR:
                hooks = [STEADY]
            elif is_configuration_monitor(self._definition(tag, job)):
                has_configuration_monitor = True
            else:
                raise Unfit(f"it uses the monitor {name}" if name else "it has a <monitor>")
            tag.settle()
        return hooks, has_configuration_monitor

    def _definition(self, monitor: Tag, job: Item) -> Tag:
        found = self._live.find("monitor", monitor.get("monitor"), job) if monitor.name == "monitor.use" else None
        return found.tag if found else monitor

    def _params(self, job: Item, use: Use, fills_references: bool) -> Params:
        if self._global_problem:
            raise Unfit(self._global_problem)
        own = params.read(job.tag, job, self._includes, takes_variables=True)
        merged = self._global | own | use.of_order | use.of_node
        if use.of_node and not fills_references:
            self._draft.note(job.path, "it gets its node's parameters, although it has no configuration monitor")
        for key, param in merged.items():
            params.check_name(param)
            if fills_references or key in use.of_node:
                merged[key] = param = param._replace(pieces=variables.with_references(param.pieces))
            is_unfilled = any(re.search(r"\$[{A-Za-z]", piece) for piece in param.pieces if isinstance(piece, str))
            if is_unfilled and key in use.of_order | use.of_node and not param.is_secret:
                said = f"the $ in its parameter {param.name} stays text, as JobScheduler does not fill it there"
                self._draft.note(param.owner, said)
        return merged

    def _environment(self, job: Item, use: Use, merged: Params, script: str) -> Environment:
        env = Environment(job.path, self._draft, self._prefix)
        own = _environment_variables(job)
        _set_the_names(env, job, use, self._prefix)
        defined = {*map(env.variable_of, merged.values()), *(variable.name for variable in own)}
        for name, need in _asked_for(use, [*merged.values(), *own], script).items():
            if name.startswith("SCHEDULER_") and variables.is_name(name) and name not in defined:
                env.provide(name, need, _places(job, use.chain))
        env.add_params(merged, {key: param for key, param in use.of_order.items() if param.fixed_value is not None})
        env.add_variables(own)
        return env


def _environment_variables(job: Item) -> list[Param]:
    tags = [tag for section in job.tag.children("environment") for tag in section.children("variable")]
    written = [(tag.get("name"), tag.raw("value") or "") for tag in tags]
    return [Param(name, value, variables.split(value), job.path) for name, value in written]


def _set_the_names(env: Environment, job: Item, use: Use, prefix: str) -> None:
    """A program that the script starts may read these, so they are set whether or not the script names them."""
    env.set_text("SCHEDULER_JOB_NAME", printable(job.name))
    if not use.chain:
        return
    env.set_text("SCHEDULER_JOB_CHAIN", printable(use.chain.name))
    if use.order_id:
        env.set_text("SCHEDULER_ORDER_ID", printable(use.order_id))
    else:  # The id of a file's order is the file's path.
        env.set_placeholder("SCHEDULER_ORDER_ID", "path" if use.has_file else "run_id")
    if use.has_file:
        env.set_placeholder(f"{prefix}SCHEDULER_FILE_PATH", "path")


def _asked_for(use: Use, given: list[Param], script: str) -> dict[str, Need]:
    """The variables that the script or a value names. A job that watches a folder always gets its trigger file."""
    names = [environment.TRIGGER_FILES] if use.has_file and not use.chain else []
    names += [variable.name for param in given for variable in variables.in_pieces(param.pieces)]
    named: dict[str, Need] = dict.fromkeys(names, "only named")
    return named | environment.mentioned(script)


def cover(job: Item) -> None:
    """The note on a step that fails covers all that says how its job would have run."""
    job.tag.ignore("enabled", "tasks", "timeout", "process_class", "credentials_key")
    for tag in job.tag.children("script", "params", "environment", "monitor", "monitor.use", "lock.use", "login"):
        tag.settle()


def is_configuration_monitor(monitor: Tag) -> bool:
    return any(script.get("java_class").endswith(_CONFIGURATION_MONITORS) for script in monitor.children("script"))


def _places(job: Item, chain: Item | None) -> dict[str, str]:
    """Outside a chain, those of a chain are empty. A folder whose name cannot be written in TOML is left out."""
    known = {"CONFIGURATION_DIRECTORY": job.root, "JOB_CONFIGURATION_DIRECTORY": job.folder}
    known |= {"JOB_CHAIN_CONFIGURATION_DIRECTORY": chain.folder if chain else "", "JOB_CHAIN": "", "ORDER_ID": ""}
    return {f"SCHEDULER_{name}": value for name, value in known.items() if value.isprintable()}


def _seconds(timeout: str) -> float | None:
    if not timeout:
        return None
    try:
        parts = [values.duration(part) for part in timeout.split(":")]
        scales = {1: (1,), 2: (3600, 60), 3: (3600, 60, 1)}[len(parts)]
        return values.interval(sum(part * scale for part, scale in zip(parts, scales, strict=True)))
    except (ValueError, KeyError):
        raise Unfit(f"its timeout, {timeout}, is not understood") from None
