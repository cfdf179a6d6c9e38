"""A job's `<script>`, as text for /bin/sh."""

import re
import textwrap

from filecue.importers.draft import Draft, variable_name
from filecue.importers.jobscheduler import windows
from filecue.importers.jobscheduler.includes import Includes
from filecue.importers.jobscheduler.live import Item
from filecue.importers.jobscheduler.params import INCLUDE_LIMIT
from filecue.importers.jobscheduler.tags import Tag, Unfit
from filecue.model.secrets import is_secret

SIZE_LIMIT = 127 << 10  # Linux starts no program with an argument of 128 KiB.
_ASSIGNMENT = re.compile(r"""(?<![^\s;-])([A-Za-z_]\w*)=("[^"$`\n]+"|'[^'\n]+'|[^\s$`"';]+(?![^\s;]))""")


def read(job: Item, includes: Includes, draft: Draft) -> str:
    scripts = job.tag.children("script")
    if len(scripts) != 1:
        raise Unfit("it has several <script>" if scripts else "it has no <script>")
    (script,) = scripts
    language = script.get("language").lower() or ("java" if script.get("java_class") else "shell")
    if language != "shell" or script.get("java_class"):
        raise Unfit(f"it is a {'java' if language == 'shell' else language} job {script.get('java_class')}".rstrip())
    if not script.get("language"):
        draft.note(job.path, "its <script> names no language, and was taken for a shell script; check that")
    text = _with_includes(script, job, includes).lstrip("\n")
    if "\0" in text:
        raise Unfit("its script has a NUL character in it; save what it includes in the UTF-8 encoding")
    # A here-document's lines must stay as they are.
    text = windows.unix_part((text if "<<" in text else textwrap.dedent(text)).strip() + "\n")
    if not text.strip():
        raise Unfit("its script has no command for Unix")
    if (system := windows.system_of(text)) == "windows":
        raise Unfit("its script is for Windows")
    if system == "mixed":
        draft.note(job.path, "its script is for sh, but has Windows commands, paths or variables in it; check those")
    return text


def _with_includes(script: Tag, job: Item, includes: Includes) -> str:
    text, children = script.text if script.text.strip() else "", script.children()
    if len(children) > INCLUDE_LIMIT:
        raise Unfit(f"its script includes more than the limit of {INCLUDE_LIMIT} files")
    for child in children:
        if child.name != "include":
            raise Unfit(f"its script has <{child.name}> in it")
        text = text.rstrip(" \t") + includes.text(child, job).removesuffix("\n") + "\n"
        text += child.tail if child.tail.strip() else ""
        check_size(text)
    check_size(text)
    return text


def check_size(script: str) -> None:
    if len(script.encode()) > SIZE_LIMIT:
        raise Unfit(f"its script is larger than the limit of {SIZE_LIMIT >> 10} KiB")


def without_secrets(script: str, where: str, draft: Draft) -> tuple[str, list[str]]:
    """The script, and the variables that now have to supply what it had as `PASSWORD=value`."""
    suppliers = []

    def replace(found: re.Match[str]) -> str:
        if not is_secret(found[1], found[2]) or re.fullmatch(r"\d|true|false|yes|no", found[2]):
            return found[0]
        before = script[: found.start()]
        may_be_quoted = "<<" in before or before.count("'") % 2 or before.count('"') % 2
        if may_be_quoted or (script.startswith("#!") and not re.match(r"#!.*sh\b", script)):
            raise Unfit("its script has a password in it")
        suppliers.append(draft.withhold(f"IMPORTED_{variable_name(found[1])}", found[2], where))
        return f'{found[1]}="${suppliers[-1]}"'

    return _ASSIGNMENT.sub(replace, script), suppliers


def for_sh(script: str) -> str:
    """A script that names another interpreter is handed to that."""
    interpreter = script.partition("\n")[0].removeprefix("#!").strip()
    if not script.startswith("#!") or interpreter == "/bin/sh":
        return script
    end = "END_OF_IMPORTED_SCRIPT"
    end += "_" * max((len(taken) + 1 for taken in re.findall(f"{end}(_*)", script)), default=0)
    return f"exec {interpreter} /dev/fd/3 3<<'{end}'\n{script}{end}\n"
