"""`<file_order_source>` with its sinks, and `<start_when_directory_changed>`, as monitors."""

import re

from filecue.config.schema import END
from filecue.importers.draft import Draft, Table, problem_in
from filecue.importers.jobscheduler import variables
from filecue.importers.jobscheduler.nodes import Nodes
from filecue.importers.jobscheduler.tags import Tag, Unfit
from filecue.model.secrets import is_secret

# A regex that ends in an in-flight ending, or in a choice that has one.
_ASKS_FOR_IN_FLIGHT = re.compile(
    r"(?i)(?:(?<![a-z])(?:tmp|part|partial|filepart|crdownload)|~)(?:\|\w+){0,20}\)*(?:\$|\Z)"
)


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
    path = _as_pattern(source.get("directory"), chain, draft)
    # A job that only watches a folder starts on what is already there only if it has a regex.
    takes_existing = source.name == "file_order_source" or bool(regex)
    if source.name != "file_order_source":
        draft.note(chain, "it runs once for each new file, and not when one is deleted")
    monitor: Table = {"path": path, "events": ["create"], "existing": takes_existing}
    if regex and _ASKS_FOR_IN_FLIGHT.search(regex) and not re.search(r"\(\?<?!", regex):
        draft.note(chain, "its regex asks for names that are usually in flight, so default_ignores is off")
        monitor["default_ignores"] = False
    if regex and regex.startswith(("^\\.", "^[.]")):
        draft.note(chain, "its regex asks for dot names, which * leaves out; end its path in .* instead")
    return monitor | {"regex": regex or None, "settle": interval or None}


def _as_pattern(directory: str, chain: str, draft: Draft) -> str:
    """For the files in that one folder, as JobScheduler knows no wildcards in its name."""
    if not directory:
        raise Unfit("it names no directory")
    pieces = variables.split(directory)
    plain = "".join(piece for piece in pieces if isinstance(piece, str))
    if re.search(r"\{[^/,]{0,255}+,[^/]{0,255}\}", plain):
        raise Unfit("it has a comma between braces, which no pattern can spell; watch a link to that folder")
    # A bracket or a brace is special only as one of a pair. `as_path` sees to a `${`.
    special = r"[*?]" + r"|\[" * ("]" in plain) + r"|(?<!\$)\{" * ("}" in plain)
    escaped = tuple(re.sub(special, r"[\g<0>]", piece) if isinstance(piece, str) else piece for piece in pieces)
    pattern = variables.as_path(escaped, chain, draft).rstrip("/") + "/*"
    if escaped != pieces:
        draft.note(chain, f"its folder is spelt {pattern}, so a file keeps that folder's name in an archive")
    return pattern


def _sinks(nodes: Nodes, chain: str, draft: Draft) -> Table:
    """The sink at the end of the main line archives, and one that a failure leads to quarantines."""
    success, failures = nodes.end_from(nodes.first), nodes.ends_after_a_failure()
    moves = {state: node.get("move_to") for state, node in nodes.at.items() if node.get("move_to")}
    for state in sorted(moves.keys() - failures - {success}):
        draft.note(chain, f"its sink at the state {state} is not imported, as no node leads there")
    quarantine = next((to for state, to in moves.items() if state in failures and state != success), None)
    # A sink that removes has become a step, which leaves no file to move.
    if any(moves.get(state or "") != quarantine for state in failures if nodes.step_at(state) == END):
        outcome = f"goes to {quarantine}" if quarantine else "stays where it is"
        draft.note(chain, f"its sinks do not all carry over: whichever job fails, the file {outcome}")
    folders = {"archive": moves.get(success or ""), "quarantine": quarantine}
    return {key: variables.as_path(variables.split(to), chain, draft) for key, to in folders.items() if to}
