"""`{path}` and its kin in commands: finding them, and refusing them where a value would become code."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence

from filecue.model.text import suggestion

OF_ONE_FILE = ("path", "url", "name", "stem", "dir", "event", "size")
NAMES = (*OF_ONE_FILE, "paths", "run_id")
PARAM = r"[A-Za-z_][\w.-]*"
_FOUND = re.compile(rf"\{{(\{{{PARAM}\}})\}}|(\$?)\{{({PARAM})\}}", re.ASCII)
# Programs that take code as an argument, and the options that say so.
_INTERPRETERS = {
    r"(?:r?ba|da|a|z|m?k|t?c|fi)?sh|su|runuser|flock": r"-[A-Za-z]*c[A-Za-z]*|--command",
    r"python[\d.]*": r"-[A-Za-z]*c",
    r"perl|ruby|node": r"-[A-Za-z]*[eE]|--eval",
}


def is_known(name: str) -> bool:
    return name in NAMES or name.startswith("params.")


def _name(match: re.Match[str]) -> str | None:
    """None for `{{escaped}}`, and for `${HOME}`, which is a shell's. So is `${url}`, a common name in scripts."""
    return match[3] if match[3] and (not match[2] or (is_known(match[3]) and match[3] != "url")) else None


def names_in(text: str) -> list[str]:
    return [name for match in _FOUND.finditer(text) if (name := _name(match))]


def fill(text: str, value_of: Callable[[str], str]) -> str:
    """In one pass, so that a value that looks like a placeholder stays as it is."""
    return _FOUND.sub(lambda m: m[2] + value_of(name) if (name := _name(m)) else m[1] or m[0], text)


def mistakes(text: str, *, is_argument: bool = False) -> Iterator[str]:
    for name in names_in(text):
        if not is_known(name):
            nearest = suggestion(name, (*NAMES, "params.NAME"))
            yield f"{{{name}}} is not a placeholder (write {{{{{name}}}}} for the text itself){nearest}"
        elif name == "paths" and not (is_argument and text == "{paths}"):
            yield "{paths} must be a whole argument of run"


@functools.lru_cache(maxsize=256)
def _option_for_code(program: str) -> str | None:
    return next((o for p, o in _INTERPRETERS.items() if re.fullmatch(p, os.path.basename(program))), None)


def scripts_in(argv: Sequence[str]) -> Iterator[str]:
    """The arguments that an interpreter would run as code, also behind `env`, `sudo` or `timeout`."""
    for index, program in enumerate(argv):
        option = _option_for_code(program)
        takes_operand_first = os.path.basename(program) in ("su", "runuser", "flock")
        expects_script = is_value = False
        for argument in argv[index + 1 :] if option else ():
            if is_value:
                is_value = False
            elif argument[:1] in ("-", "+") and " " not in argument:
                expects_script |= re.fullmatch(option or "", argument) is not None
                is_value = re.fullmatch(r"[-+][A-Za-z]*[oO]", argument) is not None  # As in `-euo pipefail`.
            elif expects_script:
                yield argument
                break
            elif not takes_operand_first:  # A script's file, and what follows is its own.
                break
