"""A JobScheduler `<job_chain>` with one of its orders, as a chain."""

import itertools
from collections.abc import Callable

from filecue.config.routes import ERROR_STATE, Routes
from filecue.config.schema import END, STEADY, Chain, Step
from filecue.importers.draft import Draft, Table, problem_in
from filecue.importers.jobscheduler.jobs import Jobs, Use, cover
from filecue.importers.jobscheduler.live import Item
from filecue.importers.jobscheduler.nodes import Nodes, step_name
from filecue.importers.jobscheduler.params import OrderParams
from filecue.importers.jobscheduler.tags import Unfit

_SWITCHES = {"activate_critical_path": "skip", "deactivate_critical_path": "unskip"}


class ChainImport:
    def __init__(
        self, name: str, nodes: Nodes, jobs: Jobs, find_job: Callable[[str], Item | None], draft: Draft
    ) -> None:
        self._name, self._nodes, self._jobs, self._find_job, self._draft = name, nodes, jobs, find_job, draft

    def table(self, use: Use, order: OrderParams) -> Table:
        """Raises Unfit if the chain as a whole cannot carry over."""
        nodes = self._nodes
        if not nodes.are_distinct:
            raise Unfit("two of its nodes have the same state")
        if (first := nodes.step_at(nodes.first)) == END:
            raise Unfit("it runs no job")
        for state in sorted(order.by_state.keys() - nodes.at.keys()):
            self._draft.note(self._name, f"there are parameters for the state {state}, which is not in the chain")
        steps = [
            self._step(state, use._replace(of_order=order.everywhere, of_node=order.of_node(state)))
            for state in nodes.at
            if nodes.step_at(state) == step_name(state)
        ]
        steps.sort(key=lambda step: step["name"] != first)
        shared = {param.name: param.fixed_value for key, param in order.everywhere.items() if key != ERROR_STATE}
        chain: Table = {"params": shared, "steps": steps}
        if len({step["name"] for step in steps}) < len(steps) or len(steps) > 1000:
            raise Unfit("it has more than 1,000 steps, or two of them would get the same name")
        self._cut_cycles(steps)
        if problem := problem_in("chains", chain, self._name):
            raise Unfit(problem)
        return chain

    def _step(self, state: str, use: Use) -> Table:
        nodes, node, where = self._nodes, self._nodes.at[state], f"{self._name}/{state}"
        step: Table = {"name": step_name(state)}
        if state[:1] in ("+", "-"):
            step["critical"] = state[0] == "+"
        is_sink = node.name == "file_order_sink"
        following, on_error = None if is_sink else nodes.after(state), node.get("error_state")
        try:
            if following is not None and following not in nodes.at:
                raise Unfit(f"its next state, {following}, is not in the chain")
            # With -f, because an earlier job may have moved the file.
            step |= {"run": ["rm", "-f", "--", "{path}"]} if is_sink else self._action(state, use)
        except Unfit as reason:
            step |= self._draft.failing(f"{where} ({node.get('job') or node.get('job_chain')})", str(reason))
        # The steady hook's error state is a state's name in JobScheduler, and has to be a step's here.
        error_state = step.get("params", {}).pop(ERROR_STATE, None)
        if error_state is None and ERROR_STATE in use.of_order:
            error_state = use.of_order[ERROR_STATE].fixed_value
        if error_state and STEADY in (step.get("hooks") or ()):
            step["params"][ERROR_STATE] = nodes.step_at(error_state)
        step["next"] = nodes.step_at(following)
        if on_error and nodes.step_at(on_error) != END:
            step["on_error"] = nodes.step_at(on_error)
            if step["on_error"] == step["next"]:
                self._draft.note(where, "it goes on after an error, but the run then ends as failed, and skips nothing")
        if on_error and on_error not in nodes.at:
            self._draft.note(where, f"its error state, {on_error}, is not in the chain; a failure ends the run")
        return step

    def _action(self, state: str, use: Use) -> Table:
        node, name = self._nodes.at[state], self._nodes.job_name(state)
        if node.get("job_chain"):
            raise Unfit("it is a nested job chain")
        job = self._find_job(node.get("job"))
        if obstacles := node.children("on_return_codes", "params"):
            for tag in obstacles:
                tag.settle()
            if job:
                cover(job)
            raise Unfit(f"its node has <{obstacles[0].name}>")
        if name in _SWITCHES:
            if job is not None:
                if any(params.children() for params in job.tag.children("params")):
                    self._draft.note(f"{self._name}/{state}", "its parameters are not imported; it switches this chain")
                job.tag.settle()
            return {_SWITCHES[name]: [self._name]}
        if job is None:
            raise Unfit("its job is not among the files")
        return self._jobs.action(job, use)

    def _cut_cycles(self, steps: list[Table]) -> None:
        """Each way back leads to a step that fails instead."""
        by_name = {step["name"]: step for step in steps}
        while cycle := _routes(steps).cycle():
            edges = [(by_name[here], there) for here, there in itertools.pairwise(cycle)]
            by_error = [edge for edge in edges if edge[0]["next"] != edge[1]]
            step, target = (by_error or edges)[-1]
            name = f"{step['name']}-loop"
            while name in by_name:
                name += "_"
            loop = {"name": name, **self._draft.failing(f"{self._name}/{step['name']}", f"it leads back to {target}")}
            for table, key in ((step, "next"), (step, "on_error"), (step.get("params", {}), ERROR_STATE)):
                if table.get(key) == target:
                    table[key] = name
            steps.append(by_name.setdefault(name, loop | {"next": END}))


def _routes(steps: list[Table]) -> Routes:
    bare = (Step(name=s["name"], next=s["next"], on_error=s.get("on_error"), params=s.get("params", {})) for s in steps)
    return Routes(Chain(steps=tuple(bare)))
