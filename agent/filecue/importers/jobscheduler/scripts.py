"""A job's `<script>`, as text for /bin/sh."""

import re
import textwrap

from filecue.importers.draft import Draft
from filecue.importers.jobscheduler import shell, windows
from filecue.importers.jobscheduler.includes import Includes
from filecue.importers.jobscheduler.live import Item
from filecue.importers.jobscheduler.params import INCLUDE_LIMIT
from filecue.importers.jobscheduler.tags import Tag, Unfit

SIZE_LIMIT = 127 << 10  # Linux starts no program with an argument of 128 KiB.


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
    if not text.strip():
        raise Unfit("its script is empty")
    return _for_unix(_dedented(text).strip() + "\n", job.path, draft)


def _dedented(text: str) -> str:
    """The lines of a here-document, of a quoted text and of a continued command must stay as they are."""
    quoted = shell.Script(text.strip()).only(shell.IN_SINGLE_QUOTES, shell.IN_DOUBLE_QUOTES)
    return text if "<<" in text or "\\\n" in text or "\n" in quoted else textwrap.dedent(text)


def _for_unix(whole: str, where: str, draft: Draft) -> str:
    text = windows.unix_part(whole)
    if (sign := windows.sign_in(text, was_cut=text != whole)) and sign.decides:
        raise Unfit(f"its script is for Windows, as it has {sign.shown}")
    if sign:
        draft.note(where, f"its script is for sh, but has {sign.shown}, which looks meant for Windows; check that")
    if text != whole:
        last = text.count("\n")
        draft.note(where, f"what follows the exit on line {last} of its script is for Windows, and was left out")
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


def for_sh(script: str) -> str:
    """A script that names another interpreter is handed to that."""
    interpreter = script.partition("\n")[0].removeprefix("#!").strip()
    if not script.startswith("#!") or interpreter == "/bin/sh":
        return script
    end = "END_OF_IMPORTED_SCRIPT"
    end += "_" * max((len(taken) + 1 for taken in re.findall(f"{end}(_*)", script)), default=0)
    return f"exec {interpreter} /dev/fd/3 3<<'{end}'\n{script}{end}\n"
