"""The ways through a chain: what follows each step, and which steps lie on an error route."""

import graphlib
from collections.abc import Mapping

from filecue.config.schema import END, Chain, Step

ERROR_STATE = "monitor_file_change_error_state"


class Routes:
    def __init__(self, chain: Chain, run_params: Mapping[str, str] | None = None) -> None:
        self.steps = {step.name: step for step in chain.steps}
        self.first = chain.steps[0].name
        self._on_failure = {step.name: self._failure_targets(step, chain, run_params or {}) for step in chain.steps}
        self.error_route = self._error_route(chain.steps)
        self._next: dict[str, str] = {}
        following = END
        for step in reversed(chain.steps):
            is_main = step.name not in self.error_route
            self._next[step.name] = step.next or (following if is_main else END)
            following = step.name if is_main else following

    def _failure_targets(self, step: Step, chain: Chain, run_params: Mapping[str, str]) -> list[str]:
        error_state = {**chain.params, **step.params, **run_params}.get(ERROR_STATE)
        targets = (step.on_error, error_state if error_state != step.name else None)
        return [target for target in targets if target is not None and target in self.steps]

    def _error_route(self, steps: tuple[Step, ...]) -> set[str]:
        """The targets of failures, and the steps that only they lead to."""
        targets = {target for named in self._on_failure.values() for target in named}
        # Start from all that a failure can lead to, then take out whatever the main line reaches as well.
        route = set()
        for name in targets:
            while name in self.steps and name not in route:
                route.add(name)
                name = self.steps[name].next or END
        route -= {self.first} - targets
        while shared := {
            (step.next or following.name)
            for step, following in zip(steps, (*steps[1:], steps[-1]), strict=True)
            if step.name not in route and (step.next or following.name) in route - targets
        }:
            route -= shared
        return route

    def after(self, name: str) -> str:
        return self._next[name]

    def on_failure(self, name: str) -> list[str]:
        # Once on an error route, the steady hook's error state would lead back to where the run already is.
        step = self.steps[name]
        return [t for t in self._on_failure[name] if name not in self.error_route or t == step.on_error]

    def ahead(self, name: str) -> list[Step]:
        """This step and those after it, if all go well."""
        way: dict[str, Step] = {}
        while name in self.steps and name not in way:
            way[name] = self.steps[name]
            name = self.after(name)
        return list(way.values())

    def unreached(self) -> list[str]:
        reached, frontier = set(), [self.first]
        while frontier:
            if (name := frontier.pop()) in self.steps and name not in reached:
                reached.add(name)
                frontier += [self.after(name), *self.on_failure(name)]
        return [name for name in self.steps if name not in reached]

    def cycle(self) -> list[str] | None:
        try:
            graphlib.TopologicalSorter(
                {name: [self.after(name), *self.on_failure(name)] for name in self.steps}
            ).prepare()
        except graphlib.CycleError as error:
            return list(reversed(error.args[1]))
        return None
