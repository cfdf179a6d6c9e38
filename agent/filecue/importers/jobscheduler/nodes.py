"""The nodes of a `<job_chain>`, and which step each state leads to."""

import os

from filecue.config.schema import END
from filecue.importers.draft import printable
from filecue.importers.jobscheduler.tags import Tag

DO_NOTHING = ("JobChainStart", "JobChainEnd")


class Nodes:
    def __init__(self, chain: Tag) -> None:
        tags = chain.children("job_chain_node", "job_chain_node.job_chain", "job_chain_node.end", "file_order_sink")
        self.at = {tag.get("state"): tag for tag in tags}
        self.are_distinct = len(self.at) == len(tags)
        self.first = next(iter(self.at), None)
        self._following = dict(zip(self.at, [*list(self.at)[1:], None], strict=False))
        for tag in tags:  # Also where a node does not become a step, these only say where it leads.
            tag.ignore("next_state", "error_state")

    def job_name(self, state: str) -> str:
        return os.path.basename(self.at[state].get("job"))

    def after(self, state: str) -> str | None:
        return self.at[state].get("next_state") or self._following[state]

    def land(self, state: str | None) -> str | None:
        """The first state from this one on that is not a job which does nothing."""
        passed = set()
        while state in self.at and state not in passed and self.job_name(state) in DO_NOTHING:
            passed.add(state)
            state = self.after(state)
        return None if state in passed else state

    def step_at(self, state: str | None) -> str:
        """Raises Unfit."""
        state = self.land(state)
        if state is None or state not in self.at:
            return END
        node = self.at[state]
        removes = node.name == "file_order_sink" and node.switch("remove") and not node.get("move_to")
        return step_name(state) if self._has_work(state) or removes else END

    def end_from(self, state: str | None) -> str | None:
        """Where an order in this state comes to rest, if no further job fails."""
        passed = set()
        while state in self.at and state not in passed and self._has_work(state):
            passed.add(state)
            state = self.after(state)
        return state

    def ends_after_a_failure(self) -> set[str | None]:
        """Of the jobs that an order can reach. None stands for a job that has no error state."""
        ends, reached, waiting = set(), set(), [self.first]
        while waiting:
            state = waiting.pop()
            if state in self.at and state not in reached and self._has_work(state):
                reached.add(state)
                waiting.append(self.after(state))
                if self.job_name(state) not in DO_NOTHING:
                    waiting.append(self.at[state].get("error_state") or None)
                    ends.add(waiting[-1])
        return {self.end_from(state) for state in ends}

    def _has_work(self, state: str) -> bool:
        return bool(self.at[state].get("job") or self.at[state].get("job_chain"))


def step_name(state: str) -> str:
    return f"{state}_" if state in (END, "") else printable(state)
