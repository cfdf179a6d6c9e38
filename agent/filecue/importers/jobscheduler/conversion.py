"""From all the objects that were found to the tables of a draft, and a note on all that was left unread."""

import os
from collections import defaultdict

from filecue.config.routes import ERROR_STATE
from filecue.importers.draft import Draft, Table
from filecue.importers.jobscheduler import params, sources
from filecue.importers.jobscheduler.chains import ChainImport
from filecue.importers.jobscheduler.includes import Includes
from filecue.importers.jobscheduler.jobs import Jobs, Use, cover, is_configuration_monitor
from filecue.importers.jobscheduler.live import CONTAINER, NODE_PARAMS, Item, Live
from filecue.importers.jobscheduler.nodes import DO_NOTHING, Nodes, step_name
from filecue.importers.jobscheduler.run_times import RunTimes
from filecue.importers.jobscheduler.schedules import Schedules
from filecue.importers.jobscheduler.tags import Unfit


class Conversion:
    def __init__(self, live: Live, draft: Draft) -> None:
        self._live, self._draft, self._includes = live, draft, Includes(draft)
        self._jobs = Jobs(live, self._includes, draft)
        self._schedules = Schedules(RunTimes(live, self._includes, draft), draft)
        self._used: set[Item] = set()

    def run(self) -> None:
        orders = self._orders_by_chain()
        for chain in self._live.of_kind("job_chain"):
            self._chains_of(chain, orders[chain])
        for job in self._live.of_kind("job"):
            if job.name in DO_NOTHING:
                job.tag.settle()
            elif job not in self._used:
                self._job_alone(job)
        for item in (*self._live.of_kind("job"), *self._live.of_kind("schedule")):
            self._schedules.note_the_rest(item)
        for item in self._live.items:
            self._note_the_rest(item)
        for path, reason in self._live.passed_over.items():
            if os.path.realpath(path) not in self._includes.used:
                self._draft.note(path, reason)

    def _orders_by_chain(self) -> dict[Item, list[Item]]:
        chains, orders = self._live.of_kind("job_chain"), defaultdict(list)
        for order in self._live.of_kind("order", "add_order"):
            reference = order.tag.get("job_chain") or order.name.rpartition(",")[0]
            only_chain = chains[0] if len(chains) == 1 else None
            if chain := self._live.find("job_chain", reference, order) if reference else only_chain:
                orders[chain].append(order)
            else:
                self._draft.note(order.path, "this order is not imported: its job chain is not among the files")
                order.tag.settle()
        return orders

    def _chains_of(self, chain: Item, orders: list[Item]) -> None:
        nodes, file_sources = Nodes(chain.tag), chain.tag.children("file_order_source")
        # Files make orders of their own, which must not take the parameters of a standing one.
        if len(orders) == 1 and not file_sources:
            self._add_chain(chain.name, chain, nodes, orders[0])
            return
        name = self._add_chain(chain.name, chain, nodes, None)
        for source in file_sources:
            sources.add_monitor(source, name, nodes, self._draft)
        for order in orders:
            self._add_chain(f"{chain.name}.{_order_id(order)}", chain, nodes, order)
        if orders and chain.tag.get("max_orders"):
            self._draft.note(name, "each of its orders has become a chain, and max_orders now applies to each apart")

    def _add_chain(self, wanted_name: str, chain: Item, nodes: Nodes, order: Item | None) -> str:
        name = self._draft.chain_name(wanted_name, chain.path)
        try:
            table = self._chain_table(name, chain, nodes, order)
        except Unfit as reason:
            self._draft.add_failing_chain(name, str(reason))
            for state in nodes.at:  # These jobs are part of a chain, and must not become chains of their own.
                if job := self._find_job(nodes.at[state].get("job"), chain):
                    cover(job)
            jobs = None
        else:
            self._draft.tables["chains"][name] = table
            references = filter(None, (node.get("job") for node in nodes.at.values()))
            jobs = filter(None, (self._live.find("job", reference, chain) for reference in references))
        if order:
            self._schedules.add_for_order(name, order, jobs)
        return name

    def _chain_table(self, name: str, chain: Item, nodes: Nodes, order: Item | None) -> Table:
        order_id = _order_id(order) if order else None
        settings = self._live.beside(NODE_PARAMS, f"{chain.name},{order_id}", chain) if order else None
        settings = settings or self._live.beside(NODE_PARAMS, chain.name, chain)
        self._used.update([settings] if settings else [])
        if chain.tag.get("process_class") or chain.tag.get("file_watching_process_class"):
            raise Unfit("it has a process class")
        if (limit := chain.tag.number("max_orders")) == 0:
            raise Unfit("its max_orders is 0")
        if order and (order.tag.get("end_state") or order.tag.get("state") not in ("", nodes.first)):
            raise Unfit(f"the order {order.name} has its own state or end_state")
        given = params.of_order(order, settings, chain, self._includes)
        use = Use(chain, order_id, bool(chain.tag.peek("file_order_source")) and not order, {}, {})
        steps = ChainImport(name, nodes, self._jobs, lambda reference: self._find_job(reference, chain), self._draft)
        return {"max_runs": limit and min(limit, 100_000)} | steps.table(use, given)

    def _find_job(self, reference: str, chain: Item) -> Item | None:
        job = self._live.find("job", reference, chain) if reference else None
        self._used.update([job] if job else [])
        return job

    def _job_alone(self, job: Item) -> None:
        """A job that is in no chain becomes a chain of one step, with a monitor for each folder that it watches."""
        name = self._draft.chain_name(job.name, job.path)
        watched = job.tag.children("start_when_directory_changed")
        step = {"name": step_name(job.name.lstrip("+-"))} | self._action_alone(job, has_file=bool(watched))
        self._draft.tables["chains"][name] = {"steps": [step]}
        self._schedules.add_for_job(name, job)
        for source in watched:
            sources.add_monitor(source, name, None, self._draft)

    def _action_alone(self, job: Item, *, has_file: bool) -> Table:
        try:
            action = self._jobs.action(job, Use(chain=None, order_id=None, has_file=has_file, of_order={}, of_node={}))
        except Unfit as reason:
            return self._draft.failing(job.path, str(reason))
        action["params"].pop(ERROR_STATE, None)  # Outside a chain there is no state to go to.
        return action

    def _note_the_rest(self, item: Item) -> None:
        """Whatever the conversion has not read is named here, so nothing that it does not know goes unsaid."""
        if item.kind == "monitor":
            if item.name != params.STEADY_MONITOR and not is_configuration_monitor(item.tag):
                self._draft.note(item.path, "this monitor is not imported; write it as a hook")
            return
        if item.kind == NODE_PARAMS and item not in self._used:
            self._draft.note(item.file, "these node parameters are not imported: their chain or order is not there")
            return
        if item.kind == "process_class" and not item.name and (limit := item.tag.get("max_processes")):
            self._draft.note(
                _described(item), f"it runs at most {limit} jobs at once; for that set [agent] concurrency"
            )
        if item.kind in ("lock", "process_class"):  # Their limits matter only through a job that has become a step.
            item.tag.ignore("max_non_exclusive", "max_processes")
        if unread := list(dict.fromkeys(item.tag.unread())):
            self._draft.note(_described(item), f"not imported: {', '.join(unread)}")


def _described(item: Item) -> str:
    if item.kind in (CONTAINER, NODE_PARAMS):
        return item.file
    return "the default process class" if item.kind == "process_class" and not item.name else f"{item.kind} {item.path}"


def _order_id(order: Item) -> str:
    """The file's name beats the attribute."""
    written = order.tag.get("id")
    return order.name.rpartition(",")[2] if "," in order.name else written or order.name
