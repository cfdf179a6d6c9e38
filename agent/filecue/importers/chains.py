"""A JobScheduler `<job_chain>`, as a chain and the monitors that start it."""

import itertools
from collections.abc import Callable
from xml.etree.ElementTree import Element

from filecue.config.routes import ERROR_STATE, Routes
from filecue.config.schema import END, STEADY, Chain
from filecue.config.tables import Place
from filecue.importers import jobs
from filecue.importers.draft import Draft, Table
from filecue.importers.jobs import Params, Unfit
from filecue.model import patterns, values
from filecue.model.text import one_line

_NODES = ("job_chain_node", "job_chain_node.job_chain", "job_chain_node.end", "file_order_sink")
_DO_NOTHING = ("JobChainStart", "JobChainEnd")
_SWITCHES = {"activate_critical_path": "skip", "deactivate_critical_path": "unskip"}


class ChainImport:
    def __init__(self, element: Element, name: str, draft: Draft, find_job: Callable[[str], Element | None]) -> None:
        self._element, self._draft, self._find_job = element, draft, find_job
        self._name = draft.free_name("chains", name)
        self._nodes = {node.get("state", "").strip(): node for node in element if node.tag in _NODES}
        states = list(self._nodes)
        self._following = dict(zip(states, [*states[1:], None], strict=False))
        self._sources = element.findall("file_order_source")

    def run(self, order: Params, refusal: str | None = None) -> None:
        """`refusal` says why the order that this chain is made for cannot carry over."""
        if len(self._nodes) < sum(node.tag in _NODES for node in self._element):
            refusal = "two of its nodes have the same state"
        if any(self._element.get(name) for name in ("process_class", "file_watching_process_class")):
            refusal = "it has a process class"
        if (limit := self._element.get("max_orders", "").strip()) and not (
            limit.isdecimal() and 0 < int(limit[:6]) <= 100_000
        ):
            refusal, limit = f"its max_orders is {limit}", ""
        first = self._step_at(next(iter(self._nodes), None))
        steps = [self._step(state, order) for state in self._nodes if self._step_at(state) == _step_name(state)]
        steps.sort(key=lambda step: step["name"] != first)
        if refusal or first == END:
            steps = [{"name": "not-imported", **self._draft.failing(self._name, refusal or "it runs no job")}]
        chain: Table = {"params": {name: value for name, value in order.values.items() if name != ERROR_STATE}}
        if limit:
            chain["max_runs"] = int(limit)
        chain["steps"] = steps
        self._draft.tables["chains"][self._name] = chain
        self._cut_cycles(chain)
        for source in self._sources:
            self._monitor(source, first)

    def _job_name(self, state: str) -> str:
        return self._nodes[state].get("job", "").strip().rpartition("/")[2]

    def _next_state(self, state: str) -> str | None:
        return self._nodes[state].get("next_state", "").strip() or self._following[state]

    def _land(self, state: str | None) -> str | None:
        """The first state from this one on that is not a job which does nothing."""
        passed = set()
        while state in self._nodes and state not in passed and self._job_name(state) in _DO_NOTHING:
            passed.add(state)
            state = self._next_state(state)
        return None if state in passed else state

    def _step_at(self, state: str | None) -> str:
        state = self._land(state)
        if state is None or state not in self._nodes:
            return END
        node = self._nodes[state]
        acts = node.get("job") or node.get("job_chain") or node.get("remove", "").lower() in ("yes", "true")
        return _step_name(state) if acts else END

    def _step(self, state: str, order: Params) -> Table:
        node, where = self._nodes[state], f"{self._name}/{state}"
        step: Table = {"name": _step_name(state)}
        if state[:1] in ("+", "-"):
            step["critical"] = state[0] == "+"
        is_sink = node.tag == "file_order_sink"
        following, on_error = None if is_sink else self._next_state(state), node.get("error_state", "").strip()
        try:
            if following is not None and following not in self._nodes:
                raise Unfit(f"its next state, {following}, is not in the chain")
            step |= {"run": ["rm", "--", "{path}"]} if is_sink else self._action(state, order)
        except Unfit as reason:
            step |= self._draft.failing(f"{where} ({node.get('job') or node.get('job_chain')})", str(reason))
        error_state = step.get("params", {}).pop(ERROR_STATE, None)
        if STEADY in step.get("hooks", ()) and (error_state := order.values.get(ERROR_STATE, error_state)):
            step["params"][ERROR_STATE] = self._step_at(error_state)
        step.get("env", {}).pop(f"SCHEDULER_PARAM_{ERROR_STATE.upper()}", None)
        step["next"] = self._step_at(following)
        if on_error and self._step_at(on_error) != END:
            step["on_error"] = self._step_at(on_error)
            if step["on_error"] == step["next"]:
                self._draft.note(where, "it goes on after an error, but the run then ends as failed, and skips nothing")
        if on_error and on_error not in self._nodes:
            self._draft.note(where, f"its error state, {on_error}, is not in the chain; a failure ends the run")
        for attribute in node.attrib.keys() & {"on_error", "delay", "suspend"}:
            self._draft.note(where, f"its attribute {attribute} is not imported")
        return step

    def _action(self, state: str, order: Params) -> Table:
        node, name = self._nodes[state], self._job_name(state)
        if node.get("job_chain") or len(node):
            raise Unfit("it is a nested job chain" if node.get("job_chain") else f"its node has <{node[0].tag}>")
        job = self._find_job(node.get("job", "").strip())
        if name in _SWITCHES:
            if job is not None and job.find("params/*") is not None:
                self._draft.note(f"{self._name}/{state}", "its parameters are not imported; it switches this chain")
            return {_SWITCHES[name]: [self._name]}
        if job is None:
            raise Unfit("its job is not among the files")
        return jobs.action_of(job, order, bool(self._sources), f"{self._name}/{state}", self._draft)

    def _cut_cycles(self, chain: Table) -> None:
        steps = {step["name"]: step for step in chain["steps"]}
        while cycle := Routes(Place(self._name).require(Chain, chain)).cycle():
            edges = [(steps[here], there) for here, there in itertools.pairwise(cycle)]
            by_error = [edge for edge in edges if edge[0]["next"] != edge[1]]
            step, target = (by_error or edges)[-1]
            name = f"{step['name']}-loop"
            loop = {"name": name, **self._draft.failing(f"{self._name}/{step['name']}", f"it leads back to {target}")}
            for table, key in ((step, "next"), (step, "on_error"), (step.get("params", {}), ERROR_STATE)):
                if table.get(key) == target:
                    table[key] = name
            if name not in steps:
                chain["steps"].append(steps.setdefault(name, loop | {"next": END}))

    def _monitor(self, source: Element, first: str) -> None:
        folder = source.get("directory", "").strip()
        try:
            if "${" in folder or patterns.has_wildcards(folder.replace("[", "")):
                raise ValueError("has a variable or a wildcard in it")
            monitor: Table = {
                "path": patterns.checked(folder).rstrip("/") + "/*",
                "events": ["create"],
                "existing": True,
            }
            if regex := source.get("regex"):
                monitor["regex"] = values.regex(regex)
            if interval := source.get("check_steady_state_interval"):
                monitor["settle"] = values.duration(interval)
            monitor |= self._sinks()
        except ValueError as error:
            step = {"name": "not-imported", **self._draft.failing(self._name, f"its source for {folder}: {error}")}
            self._draft.tables["chains"][self._draft.free_name("chains", f"{self._name}-source")] = {"steps": [step]}
            return
        if (start := source.get("next_state")) and self._step_at(start) != first:
            monitor = {key: value for key, value in monitor.items() if key not in ("archive", "quarantine")}
            monitor |= self._draft.failing(self._name, f"its files enter at the state {start}, not at the first")
        else:
            monitor["chain"] = self._name
        self._draft.tables["monitors"][self._draft.free_name("monitors", self._name)] = monitor

    def _sinks(self) -> Table:
        """The sink at the end of the main line archives, and any other quarantines."""
        state, passed = next(iter(self._nodes), None), set()
        while state in self._nodes and state not in passed and self._nodes[state].get("job"):
            passed.add(state)
            state = self._next_state(state)
        moves = {at: node.get("move_to") for at, node in self._nodes.items() if node.get("move_to")}
        failures = {moves.get(self._land(node.get("error_state")) or "") for node in self._nodes.values()} - {None}
        if len({folder for at, folder in moves.items() if at != state}) > 1 or moves.get(state or "", "") in failures:
            self._draft.note(
                self._name, "its sinks do not all carry over: a failed run's file can go to one quarantine"
            )
        return {"archive" if at == state else "quarantine": values.path(folder) for at, folder in moves.items()}


def _step_name(state: str) -> str:
    return f"{state}_" if state in (END, "") else one_line(state)
