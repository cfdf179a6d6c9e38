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
            tag.get("next_state"), tag.get("error_state")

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
        return step_name(state) if node.get("job") or node.get("job_chain") or removes else END

    def end_of_main_line(self) -> str | None:
        state, passed = self.first, set()
        while state in self.at and state not in passed and self.at[state].get("job"):
            passed.add(state)
            state = self.after(state)
        return state


def step_name(state: str) -> str:
    return f"{state}_" if state in (END, "") else printable(state)
