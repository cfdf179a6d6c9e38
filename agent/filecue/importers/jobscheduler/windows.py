"""Telling a Windows batch script from a Unix one, and taking the Unix part from a script that is both."""

import re
from typing import Literal

# A script for both systems hides its batch lines from sh in a block that never runs, or behind an `exit`.
_HIDDEN_FROM_SH = re.compile(
    r"""
      ^[ \t]*(?::;[ \t]*)?if[ ]false[ \t]*;[ \t]*then[ \t:]*\n
      (?:(?![ \t]*(?::;[ \t]*)?(?:fi|else|elif|if[ ]false)\b).*\n){1,50}[ \t]*(?::;[ \t]*)?fi[ \t]*\n
    | ^[ \t]*:;?[ \t]*<<[ \t]*(["']?)(?P<end>[\w:]+)\1[ \t]*\n(?:(?!(?P=end)\n).*\n){1,500}(?P=end)\n
    """,
    re.MULTILINE | re.VERBOSE,
)
_EXIT = re.compile(r"(?:^|;)\s*exit(?:\s+[\w$?\"{}]+)?\s*(?:#.*)?$")
_BEGINS_BATCH = re.compile(r"(?i):[A-Za-z_]\w*$|@echo\b")

_NOT_COMMANDS = re.compile(
    r"""
      <<-?[ \t]*["'\\]?(?P<end>\w+).*\n(?s:.*?)(?:^[ \t]*(?P=end)$|\Z)  # A here-document.
    | (?<!\S)\#.*
    | '[^']*'
    | (?P<short>"(?:[^"\n])*")
    | "[^"]*"
    """,
    re.MULTILINE | re.VERBOSE,
)
# A drive or a share, but not the "a:\n" of a printf.
_WINDOWS_PATH = r"[a-z]:(?!\\[nt]\W)(?:\\\\?|/)(?:[\w$%]{2}|\w[\\/.]|\s|$)|\\\\[\w.$-]+\\[\w$]"
_BATCH_COMMAND = re.compile(
    rf"""
    (?:^|&&|\|\|)[ \t]*(?:
        @\w | :[a-z_]\w*[ \t]*$ | ::[ ] | [a-z]:[ \t]*$
      | (?:rem|goto|setlocal|endlocal|pause|cls|xcopy|robocopy|powershell|cscript|taskkill|echo[ ]off|echo\.)(?!\S)
      | (?:call|copy|move|del|erase|ren|md|rd)[ \t]+[^\s(=]
      | set[ \t]+(?:/[ap]\b|"?\w+=) | (?:exit|cmd|for|start|timeout)[ \t]+/(?:[a-z]|wait|min)(?!\S)
      | if[ \t]+(?:not[ \t]+)?(?:exist|errorlevel|defined)\b | ping[ \t]+-n[ \t]+\d+[ \t]
      | "?(?:{_WINDOWS_PATH}|%\w+%|%~|[\w.-]+\\[\w.])
      | (?:"[^"\n]{{1,260}}|[^\s"/=]{{1,260}})\.(?:exe|bat|cmd|ps1|vbs)"?(?!\S)
    ) | >[ \t]*nul\b
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_BATCH_ARGUMENT = re.compile(
    rf"""
      (?<![^\s"=>])(?i:{_WINDOWS_PATH})
    | (?<!\S)[\w.]+(?:\\\w+)+\.\w{{2,4}}(?!\S)  # As in jobs\load.py.
    | (?<!')%(?:[A-Z_][A-Z\d_]{{2,}}|(?i:errorlevel|date|time|temp|scheduler_\w+))%  # In SQL, '%A%' is a pattern.
    """,
    re.MULTILINE | re.VERBOSE,
)
_SH_BLOCK = re.compile(r"(?m)(?:^|;)[ \t]*(?:fi|esac|done)(?![^\s;])|\(\)\s*\{")
_SH_VALUE = re.compile(r"\$[A-Za-z_{(?]")


def unix_part(script: str) -> str:
    lines = _HIDDEN_FROM_SH.sub(_unless_for_sh, script).splitlines(keepends=True)
    has_exited = False
    for number, line in enumerate(map(str.strip, lines)):
        if has_exited and _BEGINS_BATCH.match(line):
            return "".join(lines[:number]).strip() + "\n"
        if line and not line.startswith("#"):
            has_exited = _EXIT.search(line) is not None
    return "".join(lines).strip() + "\n"


def _unless_for_sh(block: re.Match[str]) -> str:
    """A block that sh's own author has switched off stays, since what surrounds it may need a command there."""
    return "" if _BATCH_COMMAND.search(block[0]) else block[0]


def system_of(script: str) -> Literal["unix", "windows", "mixed"]:
    """`mixed` is a script for sh that mentions Windows things, perhaps in a branch of their own."""
    if script.startswith("#!") and not re.match(r"#!.*[/ ](?:ba|da|k|z|a)?sh\b", script):
        return "unix"
    code = _NOT_COMMANDS.sub(lambda found: found["short"] or '""', script).replace("\\\n", " ")
    has_command = _BATCH_COMMAND.search(code)
    if not has_command and not _BATCH_ARGUMENT.search(code):
        return "unix"
    is_for_sh = script.startswith("#!") or _SH_BLOCK.search(code) or (not has_command and _SH_VALUE.search(code))
    return "mixed" if is_for_sh else "windows"
