"""The variables that JobScheduler gives a script: parameters, `<environment>` and its own `SCHEDULER_*`."""

import graphlib
import re
import shlex
from typing import Literal

from filecue.importers.draft import Draft, variable_name
from filecue.importers.jobscheduler import shell, variables
from filecue.importers.jobscheduler.params import Param, Params
from filecue.importers.jobscheduler.tags import Unfit
from filecue.importers.jobscheduler.variables import Pieces, Variable

PREFIX = "SCHEDULER_PARAM_"
TRIGGER_FILES = "SCHEDULER_TASK_TRIGGER_FILES"
_SET_BY_A_LINE = {
    "SCHEDULER_RETURN_VALUES": 'export SCHEDULER_RETURN_VALUES="$FILECUE_OUTPUT"',
    "SCHEDULER_HOST": 'export SCHEDULER_HOST="$(uname -n | cut -d. -f1)"',
    f"{PREFIX}SCHEDULER_FILE_PATH": f'export {PREFIX}SCHEDULER_FILE_PATH="${{FILECUE_PATH-}}"',
    # Scripts split this list at semicolons, so a sender could smuggle in the name of another file.
    TRIGGER_FILES: (
        "case ${FILECUE_PATH-} in *';'*) echo 'a trigger file cannot have a ; in its path' >&2; exit 1; esac\n"
        f'export {TRIGGER_FILES}="${{FILECUE_PATH-}}"'
    ),
}
_NUMBERS = ("SCHEDULER_TASK_ID", "SCHEDULER_ORDER_HISTORY_ID")
_OF_THE_INSTALLATION = ("SCHEDULER_HOME", "SCHEDULER_DATA", "SCHEDULER_ID")

Need = Literal["needed", "has a default", "only named"]


class Environment:
    """What is known beforehand goes into `table`, a step's `env`. The rest is set by `lines`, ahead of the script.

    In those lines all text is quoted, and a variable is expanded once, so no value can become code.
    """

    def __init__(self, where: str, draft: Draft, prefix: str) -> None:
        self._where, self._draft, self._prefix = where, draft, prefix
        self.table: dict[str, str] = {}
        self.lines: list[str] = []
        self._provided: set[str] = set()
        self._params: Params = {}

    def set_placeholder(self, name: str, placeholder: str) -> None:
        self.table[name] = f"{{{placeholder}}}"
        self._provided.add(name)

    def set_text(self, name: str, text: str) -> None:
        # In `env`, a brace could pass for a placeholder, and a value would lose to one that a line has set.
        if "{" in text or name in self._provided:
            self._export(name, shlex.quote(text))
        else:
            self.table[name] = text
            self._provided.add(name)

    def require(self, name: str, supplier: str) -> None:
        """The step fails unless the agent's environment has `supplier`."""
        self._export(name, f'"${{{supplier}:?was not imported; set it for the agent}}"')

    def provide(self, name: str, need: Need, known: dict[str, str]) -> None:
        """Set one of JobScheduler's own variables, if it has a meaning here. `known` has those with a fixed value."""
        if name in self._provided:
            return
        if name in known:
            self.set_text(name, known[name])
        elif name in _SET_BY_A_LINE:
            self.lines.append(_SET_BY_A_LINE[name])
        elif name in _NUMBERS:
            self._draft.note(self._where, f"${name} is the run's id, which has letters and is the same in all steps")
            self.set_placeholder(name, "run_id")
        elif name in _OF_THE_INSTALLATION and need != "has a default":
            variables.ask_for(name, self._where, self._draft)
            self.require(name, name)
        elif name.startswith(PREFIX):  # An earlier step may return it.
            ours = "FILECUE_PARAM_" + name.removeprefix(PREFIX)
            self.lines.append(f'[ -z "${{{ours}+set}}" ] || export {name}="${ours}"')
        elif need == "needed":
            raise Unfit(f"its script uses ${name}")
        else:
            if need == "has a default":
                self._draft.note(self._where, f"${name} has the script's default, unless it is set for the agent")
            return
        self._provided.add(name)

    def variable_of(self, param: Param) -> str:
        return self._prefix + variable_name(param.name)

    def add_params(self, params: Params, of_chain: Params) -> None:
        """`of_chain` has those that are in the chain's table."""
        self._params = params
        needs = {
            key: [v.name.lower() for v in variables.in_pieces(param.pieces) if self._meant_by(v)]
            for key, param in params.items()
        }
        try:
            ordered = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise Unfit(f"its parameter {params[error.args[1][0]].name} refers to itself") from None
        for key in ordered:
            param, name = params[key], self.variable_of(params[key])
            if not variables.is_name(name):
                raise Unfit(f"a script cannot have the variable {name}")
            # Through the variable, and not {params.NAME}, so that a value counts in whichever letter case it is given.
            ours = f"FILECUE_PARAM_{variable_name(param.name)}"
            if param.is_secret:
                self.require(name, self._draft.withhold(name, param.written, param.owner))
            elif param.fixed_value is not None:
                self._export(name, f"${ours}")
            else:  # As with any parameter, the run's own value comes first. The chain's does not.
                if key in of_chain:
                    beaten = shlex.quote(of_chain[key].fixed_value or "")
                    self.lines.append(f'[ "${ours}" != {beaten} ] || unset {ours}')
                self._export(name, f"${{{ours}-{self._word(param.pieces)}}}")

    def add_variables(self, given: list[Param]) -> None:
        """Those of `<environment>`. One may build on those before it, or on what it was, as `$PATH:/opt/bin` does."""
        are_independent = all(variable.fixed_value is not None for variable in given)
        for variable in {one.name: one for one in given}.values() if are_independent else given:
            name = variable.name
            if not variables.is_name(name):
                raise Unfit(f'a script cannot have the variable "{name}"')
            if variable.is_secret:
                self.require(name, self._draft.withhold(name, variable.written, self._where))
            elif are_independent:
                self.set_text(name, variable.fixed_value or "")
            else:
                self._export(name, self._word(variable.pieces, extended=name))

    def _export(self, name: str, word: str) -> None:
        self.lines.append(f"{name}={word}; export {name}")  # Some shells split `export NAME=value` into words.
        self._provided.add(name)

    def _meant_by(self, variable: Variable) -> Param | None:
        return self._params.get(variable.name.lower()) if variable.may_be_a_parameter else None

    def _word(self, pieces: Pieces, extended: str = "") -> str:
        words = (shlex.quote(p) if isinstance(p, str) else f'"{self._expansion(p, extended)}"' for p in pieces)
        return "".join(words) or "''"

    def _expansion(self, variable: Variable, extended: str) -> str:
        name = variable.name
        if param := self._meant_by(variable):
            return f"${{{self.variable_of(param)}}}"
        if name == extended or name in self._provided:
            return f"${{{name}-}}"
        if variable.may_be_a_parameter and name.lower() == "scheduler_file_path":
            return "${FILECUE_PATH-}"
        # JobScheduler takes an unset variable as empty, which would turn $BASE/in into a folder at the root.
        variables.ask_for(name, self._where, self._draft)
        required = f"${{{name}?is not set for the agent}}"
        return f"${{FILECUE_PARAM_{variable_name(name)}-{required}}}" if variable.may_be_a_parameter else required


def mentioned(script: str) -> dict[str, Need]:
    """The `SCHEDULER_*` names in a script. One is needed if the script reads it, and never gives it a value."""
    scanned = shell.Script(script)
    code = scanned.only(*set(scanned.kinds) - {shell.COMMENT})

    def names(form: str) -> set[str]:
        return set(re.findall(form, code, re.ASCII))

    read_as_it_is = names(r"\$(\w+)") | names(r"\$\{#?(\w++)(?!:?[-=+])")
    given_a_default = names(r"\$\{(\w+):?=") | (names(r"\$\{(\w+):?[-+]") - read_as_it_is)
    needed = read_as_it_is - names(r"\b(\w+)=")
    return {
        name: "has a default" if name in given_a_default else "needed" if name in needed else "only named"
        for name in re.findall(r"\bSCHEDULER_\w+", code, re.ASCII)
    }
