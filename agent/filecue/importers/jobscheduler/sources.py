"""`<file_order_source>` with its sinks, and `<start_when_directory_changed>`, as monitors."""

from filecue.importers.draft import Draft, Table, problem_in
from filecue.importers.jobscheduler import variables
from filecue.importers.jobscheduler.nodes import Nodes
from filecue.importers.jobscheduler.tags import Tag, Unfit
from filecue.model import patterns
from filecue.model.secrets import is_secret


def add_monitor(source: Tag, chain: str, nodes: Nodes | None, draft: Draft) -> None:
    """A job that watches a folder by itself has no nodes."""
    if is_secret("", folder := source.get("directory")):
        draft.add_failing_chain(f"{chain}-source", "its source for files has a login in its directory")
        return
    try:
        monitor, action = _watching(source, chain, draft), {"chain": chain}
        if nodes and (start := source.get("next_state")) and nodes.step_at(start) != nodes.step_at(nodes.first):
            action = draft.failing(chain, f"its files enter at the state {start}, not at the first")
        elif nodes:
            monitor |= _sinks(nodes, chain, draft)
        if problem := problem_in("monitors", monitor | {"run": ["true"]}):
            raise Unfit(problem)
    except Unfit as reason:
        draft.add_failing_chain(f"{chain}-source", f"its source for {folder}: {reason}")
    else:
        draft.tables["monitors"][draft.free_name("monitors", chain)] = monitor | action


def _watching(source: Tag, chain: str, draft: Draft) -> Table:
    regex, interval = source.raw("regex"), source.get("check_steady_state_interval")
    folder = variables.as_path(source.get("directory"), chain, draft)
    if not folder or patterns.has_wildcards(folder.replace("[", "")):
        raise Unfit("it has a wildcard in it" if folder else "it names no directory")
    # A job that only watches a folder starts on what is already there only if it has a regex.
    takes_existing = source.name == "file_order_source" or bool(regex)
    if source.name != "file_order_source":
        draft.note(chain, "it runs once for each new file, and not when one is deleted")
    monitor: Table = {"path": folder.rstrip("/") + "/*", "events": ["create"], "existing": takes_existing}
    return monitor | {"regex": regex or None, "settle": interval or None}


def _sinks(nodes: Nodes, chain: str, draft: Draft) -> Table:
    """The sink at the end of the main line archives, and any other quarantines."""
    end = nodes.end_of_main_line()
    moves = {state: node.get("move_to") for state, node in nodes.at.items() if node.get("move_to")}
    failures = {moves.get(nodes.land(node.get("error_state")) or "") for node in nodes.at.values()} - {None}
    if len({folder for state, folder in moves.items() if state != end}) > 1 or moves.get(end or "", "") in failures:
        draft.note(chain, "its sinks do not all carry over: a failed run's file can go to one quarantine")
    return {"archive" if at == end else "quarantine": variables.as_path(to, chain, draft) for at, to in moves.items()}
