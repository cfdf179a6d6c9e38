"""A JobScheduler `<job>`, as the action of a step."""

import re
import textwrap
from typing import NamedTuple
from xml.etree.ElementTree import Element

from filecue.config import placeholders
from filecue.config.schema import STEADY
from filecue.importers.draft import Draft, Table, literal, variable_name
from filecue.model import values
from filecue.model.secrets import is_secret

_ASSIGNMENT = re.compile(r"""(?<![^\s;-])([A-Za-z_]\w*)=("[^"$`\n]+"|'[^'\n]+'|[^\s$`"';]+(?![^\s;]))""")
_FILE_PATH = "SCHEDULER_PARAM_SCHEDULER_FILE_PATH"
_HARMLESS = ("description", "settings", "run_time", "params", "script", "environment", "monitor.use")
_END_OF_SCRIPT = "END_OF_IMPORTED_SCRIPT"


class Unfit(Exception):
    """Why something cannot carry over."""


class Params(NamedTuple):
    values: dict[str, str]
    secrets: dict[str, str]  # Each variable, and the one in the agent's own environment that has to supply it.

    def under(self, stronger: "Params") -> "Params":
        return Params(self.values | stronger.values, self.secrets | stronger.secrets)


NO_PARAMS = Params({}, {})


def read_params(owner: Element, where: str, draft: Draft) -> Params:
    plain, secrets = {}, {}
    for param in owner.findall("params/*"):
        name, value = param.get("name", ""), param.get("value", "")
        if param.tag != "param" or not re.fullmatch(placeholders.PARAM, name, re.ASCII):
            raise Unfit(f"its parameters have <{param.tag}> {name}".rstrip())
        if is_secret(name, value):
            variable = f"SCHEDULER_PARAM_{variable_name(name)}"
            secrets[variable] = draft.withhold(variable, value, where)
        elif "${" in value:
            raise Unfit(f"its parameter {name} uses a variable")
        else:
            plain[name] = value
    return Params(plain, secrets)


def note_schedule(owner: Element, where: str, draft: Draft) -> None:
    if any(len(time) or time.attrib.keys() - {"let_run"} for time in owner.findall("run_time")):
        draft.note(where, "its <run_time> is not imported; start it from cron with `filecue submit`")


def action_of(job: Element, order: Params, has_file: bool, where: str, draft: Draft) -> Table:
    """Raises Unfit."""
    script = _script(job)
    for child in job:
        if child.tag not in _HARMLESS:
            raise Unfit(f"it has <{child.tag}>")
    if job.get("process_class") or job.get("enabled", "yes").lower() in ("no", "false"):
        raise Unfit("it has a process class" if job.get("process_class") else "it is disabled")
    note_schedule(job, where, draft)
    own = read_params(job, where, draft)
    params = own.under(order)
    env = {f"SCHEDULER_PARAM_{variable_name(name)}": f"{{params.{name}}}" for name in params.values}
    env |= {_FILE_PATH: "{path}"} if has_file else {}
    secrets = dict(params.secrets)
    for variable in job.findall("environment/variable"):
        name, value = variable.get("name", ""), variable.get("value", "")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or ("$" in value and not is_secret(name, value)):
            raise Unfit(f"its variable {name} is not plain text")
        if is_secret(name, value):
            secrets[name] = draft.withhold(name, value, where)
        else:
            env[name] = literal(value)

    def without_secret(found: re.Match[str]) -> str:
        if not is_secret(found[1], found[2]) or re.fullmatch(r"\d|true|false|yes|no", found[2]):
            return found[0]
        before = script[: found.start()]
        may_be_quoted = "<<" in before or before.count("'") % 2 or before.count('"') % 2
        if may_be_quoted or (script.startswith("#!") and not re.match(r"#!.*sh\b", script)):
            raise Unfit("its script has a password in it")
        supplier = draft.withhold(f"IMPORTED_{variable_name(found[1])}", found[2], where)
        secrets[supplier] = supplier
        return f'{found[1]}="${supplier}"'

    script = _ASSIGNMENT.sub(without_secret, script)
    guards = "".join(
        f'export {n}="${{{secrets[n]}:?was not imported; set it for the agent}}"\n' for n in sorted(secrets)
    )
    step: Table = {"shell": guards + _for_sh(_with_our_variables(script, {*env, *secrets}))}
    # An order's parameters beat a job's, while a chain's lose to a step's.
    step |= {"params": {name: value for name, value in own.values.items() if name not in order.values}, "env": env}
    if timeout := job.get("timeout"):
        step["timeout"] = _seconds(timeout)
    for use in job.findall("monitor.use"):
        if use.get("monitor", "").rpartition("/")[2] != "monitor_file_change":
            raise Unfit(f"it uses the monitor {use.get('monitor')}")
        step["hooks"] = [STEADY]
    return step


def _script(job: Element) -> str:
    script = job.find("script")
    if script is None:
        raise Unfit("it has no <script>")
    language = script.get("language", "java" if script.get("java_class") else "shell").strip().lower()
    if language != "shell":
        raise Unfit(f"it is a {language} job {script.get('java_class', '')}".rstrip())
    if len(script):
        raise Unfit("its script includes a file")
    first, _, rest = (script.text or "").lstrip("\n").partition("\n")
    is_indented_alike = (
        _END_OF_SCRIPT not in rest and "<<" not in rest
    )  # A here-document's lines must stay as they are.
    text = (textwrap.dedent(f"{first}\n{rest}") if is_indented_alike else f"{first}\n{rest}").strip()
    if not text:
        raise Unfit("its script is empty")
    if re.search(r"(?im)^\s*@echo\b|%SCHEDULER_\w+%|%errorlevel%", text):
        raise Unfit("its script is for Windows")
    return text + "\n"


def _with_our_variables(script: str, provided: set[str]) -> str:
    def ours(found: re.Match[str]) -> str:
        name = found[2]
        if name in provided:
            return found[0]
        renamed = {_FILE_PATH: "FILECUE_PATH", "SCHEDULER_RETURN_VALUES": "FILECUE_OUTPUT"}.get(name)
        if not renamed and not name.startswith("SCHEDULER_PARAM_"):
            raise Unfit(f"its script uses ${name}")
        return found[1] + (renamed or name.replace("SCHEDULER", "FILECUE", 1))

    return re.sub(r"(\$\{?)(SCHEDULER_\w+)", ours, script)


def _for_sh(script: str) -> str:
    interpreter = script.partition("\n")[0].removeprefix("#!").strip()
    if not script.startswith("#!") or interpreter == "/bin/sh":
        return script
    return f"exec {interpreter} /dev/fd/3 3<<'{_END_OF_SCRIPT}'\n{script}{_END_OF_SCRIPT}\n"


def _seconds(timeout: str) -> float:
    try:
        parts = [values.duration(part) for part in timeout.split(":")]
        scales = {1: (1,), 2: (3600, 60), 3: (3600, 60, 1)}[len(parts)]
        return values.interval(sum(part * scale for part, scale in zip(parts, scales, strict=True)))
    except (ValueError, KeyError):
        raise Unfit(f"its timeout, {timeout}, is not understood") from None
