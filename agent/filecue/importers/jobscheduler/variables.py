"""`$NAME` and `${NAME}` in values, as JobScheduler reads them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from filecue.importers.draft import Draft
from filecue.importers.jobscheduler.tags import Unfit

_OF_THE_ENVIRONMENT = re.compile(r"\\\$|\$\{([^}]{0,200})\}|\$([A-Za-z]\w*)", re.ASCII)
_OF_A_PARAMETER = re.compile(r"\\?\$\{([^}]{1,200})\}")


class Variable(NamedTuple):
    name: str
    may_be_a_parameter: bool = False


Pieces = tuple[str | Variable, ...]


def split(text: str) -> Pieces:
    r"""`\$` and `${}` are the two ways to write the sign itself."""
    return _split(text, _OF_THE_ENVIRONMENT, may_be_a_parameter=False)


def with_references(pieces: Pieces) -> Pieces:
    """JobScheduler's configuration monitor goes over the values a second time, and fills `${other_parameter}`."""
    return tuple(
        part
        for piece in pieces
        for part in (_split(piece, _OF_A_PARAMETER, may_be_a_parameter=True) if isinstance(piece, str) else [piece])
    )


def _split(text: str, pattern: re.Pattern[str], *, may_be_a_parameter: bool) -> Pieces:
    pieces: list[str | Variable] = []
    plain, position = "", 0
    for found in pattern.finditer(text):
        plain, position = plain + text[position : found.start()], found.end()
        if name := "".join(found.groups("")):
            pieces += [plain, Variable(name, may_be_a_parameter)]
            plain = ""
        else:
            plain += "$"
    return tuple(piece for piece in (*pieces, plain + text[position:]) if piece)


def plain_text(pieces: Pieces) -> str | None:
    """None if there is a variable among them."""
    texts = [piece for piece in pieces if isinstance(piece, str)]
    return "".join(texts) if len(texts) == len(pieces) else None


def in_pieces(pieces: Iterable[str | Variable]) -> list[Variable]:
    return [piece for piece in pieces if isinstance(piece, Variable)]


def is_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) is not None


def ask_for(name: str, where: str, draft: Draft) -> None:
    """Tell the user that the agent's environment has to supply a variable."""
    if not is_name(name):
        raise Unfit("it uses a variable whose name no shell would take")
    draft.note(where, f"it uses ${name}; set that in the agent's environment")


def as_path(pieces: Pieces, where: str, draft: Draft) -> str:
    """As agent.toml writes it."""
    for variable in in_pieces(pieces):
        ask_for(variable.name, where, draft)
    if any(isinstance(piece, str) and "\\" in piece for piece in pieces):
        raise Unfit("a Windows path; write the path by which this host reaches it, with forward slashes")
    if any(isinstance(piece, str) and piece.endswith("$") for piece in pieces[:-1]):
        raise Unfit("a $ stands right before a variable")
    return "".join(piece.replace("${", "$${") if isinstance(piece, str) else f"${{{piece.name}}}" for piece in pieces)
