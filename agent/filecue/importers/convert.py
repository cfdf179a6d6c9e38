"""From a set of files to the text of a configuration."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import tomli_w

from filecue.config.load import from_tables
from filecue.importers import jobs, uno
from filecue.importers.chains import ChainImport
from filecue.importers.documents import FORMS, read_xml
from filecue.importers.draft import Draft, literal, variable_name
from filecue.model.errors import ConfigError
from filecue.model.text import show

_KINDS = ("job_chain", "job", "order", "add_order", "monitor")


class _Found(NamedTuple):
    element: Element
    name: str
    folder: str


def convert(paths: Iterable[str]) -> tuple[str, list[str]]:
    """The TOML, which has passed the checks, and a line for each thing that did not carry over."""
    draft, found = Draft(), list[_Found]()
    for path in _files(paths, draft):
        if path.lower().endswith(".xml"):
            found += _objects(path)
        else:
            for definition in uno.read_definitions(path):
                _import_task(definition, os.path.splitext(os.path.basename(path))[0], draft)
    _import_job_scheduler(found, draft)
    tables = _without_empties(draft.tables)
    if not tables:
        raise ConfigError("there is no job chain, job or task in these files", *draft.notes)
    warnings = from_tables(tables, "the result").warnings
    return tomli_w.dumps(tables, multiline_strings=True), [*draft.notes, *warnings]


def _files(paths: Iterable[str], draft: Draft) -> Iterator[str]:
    for path in paths:
        if not os.path.isdir(path):
            yield path
        for folder, _, names in sorted(os.walk(path)):
            yield from (os.path.join(folder, name) for name in sorted(names) if name.lower().endswith(".xml"))
            for name in (name for name in sorted(names) if name.lower().endswith((".yaml", ".yml", ".json"))):
                draft.note(os.path.join(folder, name), "only XML is taken from a folder; give a UnO definition by name")


def _import_task(definition: uno.Definition, file_stem: str, draft: Draft) -> None:
    name = draft.free_name("chains", definition.name or file_stem)
    if definition.type != "filemonitor":
        step = {"name": "not-imported", **draft.failing(name, f"its type is {definition.type}, not filemonitor")}
    else:
        keys = definition.keys()
        keys |= {key: literal(keys[key]) for key in ("path", "output_file") if key in keys}
        if definition.password is not None:
            keys["password_env"] = f"{variable_name(name)}_PASSWORD"
            draft.note(name, f"a password was not copied; set {keys['password_env']} in the agent's environment")
        step = {"name": "wait", "wait": keys | {"name": definition.full_name and literal(definition.full_name)}}
    draft.tables["chains"][name] = {"steps": [step]}


def _objects(path: str) -> list[_Found]:
    """In a live folder an object has its file's name. A configuration file holds many, each with a name attribute."""
    root, folder = read_xml(path), os.path.dirname(os.path.abspath(path))
    if root.tag in _KINDS:
        stem = os.path.basename(path)[: -len(".xml")]
        name = stem[: -len(root.tag) - 1] if stem.lower().endswith("." + root.tag) else root.get("name") or stem
        return [_Found(root, name, folder)]
    inner = [element for element in root.iter() if element.tag in _KINDS[:-1]]
    if not inner and root.tag not in ("process_class", "lock", "schedule", "settings"):
        raise ConfigError(f"{show(path)}: <{show(root.tag)}> holds no JobScheduler job chain, job or order", FORMS)
    return [_Found(element, element.get("name") or element.get("id", ""), folder) for element in inner]


def _lookup(candidates: list[_Found], reference: str, folder: str) -> _Found | None:
    """By the last part of its path, and among several by the folder."""
    named = [one for one in candidates if one.name == reference.rpartition("/")[2]]
    if len(named) > 1:
        named = [one for one in named if _is_at(one, reference, folder)]
    return named[0] if len(named) == 1 else None


def _is_at(found: _Found, reference: str, folder: str) -> bool:
    above = reference.rpartition("/")[0]
    return found.folder.endswith(os.path.normpath(above if above.startswith("/") else os.path.join(folder, above)))


def _import_job_scheduler(found: list[_Found], draft: Draft) -> None:
    chains, known_jobs = ([one for one in found if one.element.tag == tag] for tag in ("job_chain", "job"))
    used: set[Element] = set()

    def finder(folder: str) -> Any:
        def find_job(reference: str) -> Element | None:
            job = _lookup(known_jobs, reference, folder)
            if job and reference.rpartition("/")[0] and not _is_at(job, reference, folder):
                draft.note(reference, f"the only job of that name is in {job.folder}, and was taken; check that")
            used.update([job.element] if job else [])
            return job.element if job else None

        return find_job

    orders: dict[Element, list[_Found]] = {}
    for order in (one for one in found if one.element.tag.endswith("order")):
        reference = order.element.get("job_chain") or order.name.rpartition(",")[0]
        chain = _lookup(chains, reference, order.folder) if reference else chains[0] if len(chains) == 1 else None
        if chain:
            orders.setdefault(chain.element, []).append(order)
        else:
            draft.note(order.name, "this order is not imported: its job chain is not among the files")
    for chain in chains:
        its_orders = orders.get(chain.element, [])
        # Files make orders of their own, which must not take the parameters of a standing one.
        shares_name = len(its_orders) == 1 and chain.element.find("file_order_source") is None
        if not shares_name:
            ChainImport(chain.element, chain.name, draft, finder(chain.folder)).run(jobs.NO_PARAMS)
        for order in its_orders:
            name = chain.name if shares_name else f"{chain.name}.{order.name.rpartition(',')[2]}"
            bare = Element("job_chain", chain.element.attrib)
            bare.extend(child for child in chain.element if child.tag != "file_order_source")
            ChainImport(bare, name, draft, finder(chain.folder)).run(*_order_params(order, draft))
    for job in known_jobs:
        if job.element not in used and job.name not in ("JobChainStart", "JobChainEnd"):
            alone = Element("job_chain")
            alone.append(Element("job_chain_node", state=job.name.lstrip("+-"), job=job.name))
            ChainImport(alone, job.name, draft, {job.name: job.element}.get).run(jobs.NO_PARAMS)
    for monitor in (one for one in found if one.element.tag == "monitor" and one.name != "monitor_file_change"):
        draft.note(monitor.name, "this monitor is not imported; write it as a hook")


def _order_params(order: _Found, draft: Draft) -> tuple[jobs.Params, str | None]:
    jobs.note_schedule(order.element, order.name, draft)
    if order.element.get("state") or order.element.get("end_state"):
        return jobs.NO_PARAMS, f"the order {order.name} has its own state or end_state"
    try:
        return jobs.read_params(order.element, order.name, draft), None
    except jobs.Unfit as reason:
        return jobs.NO_PARAMS, f"the order {order.name}: {reason}"


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: _without_empties(item) for key, item in value.items()}
        return {key: item for key, item in kept.items() if item is not None and item != {}}
    if isinstance(value, list):
        return [_without_empties(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
