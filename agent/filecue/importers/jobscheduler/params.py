"""`<params>`, from each of the places that can have them."""

import re
from typing import NamedTuple

from filecue.config import placeholders
from filecue.importers.jobscheduler import variables
from filecue.importers.jobscheduler.includes import Includes
from filecue.importers.jobscheduler.live import Item
from filecue.importers.jobscheduler.tags import Tag, Unfit
from filecue.importers.jobscheduler.variables import Pieces
from filecue.model.secrets import is_secret

INCLUDE_LIMIT = 100
STEADY_MONITOR = "monitor_file_change"


class Param(NamedTuple):
    name: str
    written: str
    pieces: Pieces
    owner: str
    is_hidden: bool = False

    @property
    def looks_secret(self) -> bool:
        return bool(self.written) and (self.is_hidden or is_secret(self.name, self.written))

    @property
    def is_secret(self) -> bool:
        """A value that is nothing but a variable only says where the secret is."""
        points = variables.in_pieces(self.pieces) and re.fullmatch(r"\\?\$\{\w+\}|\$[A-Z_]+", self.written)
        return self.looks_secret and not points

    @property
    def fixed_value(self) -> str | None:
        """None if it is only known when the job runs."""
        return None if self.looks_secret else variables.plain_text(self.pieces)


Params = dict[str, Param]
"""By their names in lower case, as JobScheduler ignores the case."""


def read(parent: Tag, owner: Item, includes: Includes, *, takes_variables: bool) -> Params:
    """JobScheduler fills in environment variables in the parameters of some objects only."""
    entries = [entry for params in parent.children("params") for entry in params.children("param", "include")]
    if sum(entry.name == "include" for entry in entries) > INCLUDE_LIMIT:
        raise Unfit(f"its parameters include more than the limit of {INCLUDE_LIMIT} files")
    found = {}
    for entry in entries:
        for tag in includes.params(entry, owner) if entry.name == "include" else [entry]:
            name, written = tag.get("name"), tag.text.strip() if (value := tag.raw("value")) is None else value
            # The steady hook knows its parameters in lower case only.
            name = re.sub(rf"(?i){STEADY_MONITOR}\w*", lambda found: found[0].lower(), name)
            pieces = variables.split(written) if takes_variables else (written,)
            found[name.lower()] = Param(name, written, pieces, owner.path, tag.switch("hidden"))
    return found


def check_name(param: Param) -> None:
    if not re.fullmatch(placeholders.PARAM, param.name, re.ASCII):
        raise Unfit(f'a parameter cannot have the name "{param.name}" here')


class OrderParams(NamedTuple):
    """What an order has at each state, before the job's own parameters are added."""

    everywhere: Params
    configured: Params  # For the whole chain, by its file of node parameters.
    by_state: dict[str, Params]

    def of_node(self, state: str) -> Params:
        """These beat the order's own."""
        return self.configured | self.by_state.get(state, {})


def of_order(order: Item | None, settings: Item | None, chain: Item, includes: Includes) -> OrderParams:
    """`settings` is the file CHAIN.config.xml. An order's parameter named STATE/NAME beats what that has."""
    found = OrderParams({}, {}, {})
    if settings:
        for tag in _configured_orders(settings.tag, chain.name):
            found.configured.update(read(tag, settings, includes, takes_variables=False))
            for process in tag.children("process"):
                own = read(process, settings, includes, takes_variables=False)
                found.by_state.setdefault(process.get("state"), {}).update(own)
    if order:
        for key, param in read(order.tag, order, includes, takes_variables=order.kind == "add_order").items():
            state, _, name = param.name.rpartition("/")
            if state:
                found.by_state.setdefault(state, {})[name.lower()] = param._replace(name=name)
            else:
                check_name(param)
                found.everywhere[key] = param
    return found


def _configured_orders(top: Tag, chain: str) -> list[Tag]:
    sections = [top] if top.name == "job_chain" else top.children("job_chain", "application")
    if other := next((name for section in sections if (name := section.get("name")) not in (chain, "")), None):
        if not any(section.get("name") == chain for section in sections):
            raise Unfit(f"its file of node parameters is written for the chain {other}")
        sections = [section for section in sections if section.get("name") == chain]
    return [order for section in sections for order in section.children("order")]
