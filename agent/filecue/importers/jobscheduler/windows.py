"""Telling a Windows batch script from a Unix one, and taking the Unix part from a script that is both."""

import os
import re
from typing import NamedTuple

from filecue.importers.jobscheduler import shell
from filecue.importers.jobscheduler.shell import Command, Script, Word
from filecue.model.secrets import is_secret

# A drive or a share, but not the "a:\n" of an echo.
_PATH = r"""(?:[A-Za-z]:(?!\\[nt][\WA-Z])[\\/](?!/)|\\\\[\w.$-]+\\(?=[\w$]))"""
# These are matched at the start of a command whose words have one blank between them.
_COMMAND = re.compile(
    rf"""
      @\w+ | :[a-z_]\w*$ | ::(?=[ ]) | [a-z]:$
    | (?:rem|goto|setlocal|endlocal|pause|cls|xcopy|robocopy|powershell|cscript|taskkill|echo[ ]off|echo\.)(?!\S)
    | (?:call|copy|move|del|erase|ren|md|rd|start)(?=[ ][^=]) | net[ ](?:use|start|stop)\b
    | set[ ](?:/[ap]\b|"?\w+=) | (?:exit|cmd|for|timeout|dir|rmdir)[ ]/[a-z](?!\S) | cd[ ]/d(?=[ ][^<>\d])
    | if[ ](?:/i[ ])?(?:not[ ])?(?:exist|errorlevel|defined)\b | ping[ ]-n[ ]\d+(?=[ ])
    | type[ ]\S+\.(?:txt|log|csv)\b
    | "?{_PATH}
    | (?:"[^"/$]{{1,260}}|[^\s"/=$]{{1,260}})\.exe"?(?!\S)  # With a slash, it may well be a program for Unix.
    | (?:"[^"/$][^"$]{{0,260}}|[^\s"/=$][^\s"=$]{{0,260}})\.(?:bat|cmd|ps1|vbs)"?(?!\S)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_JUMP = re.compile(r"(?i)@?goto\b|@?echo off")  # How a script for both systems leads cmd.exe past the Unix part.
# Outside quotes sh would drop such a backslash, so nobody writes one for sh.
_UNQUOTED = re.compile(r"(?<![\w.:%])[\w.:%]++\\[A-Za-z\d%][\w.]*|^%(?:\w\w+|[A-Z])%$|%~\w+|%SCHEDULER_\w+%")
_ARGUMENT = re.compile(
    rf"""
      (?:^|(?<=[=@]))"?{_PATH}[\w.]*
    | %(?![\dA-Fa-f]{{2}}\w*%[\dA-Fa-f]{{2}})[A-Za-z_]\w{{2,}}%  # Not the escapes of a URL.
    | ^"?%(?:[1-9*]|\w\w%)(?:"|$)
    """,
    re.VERBOSE,
)
_HAS_ITS_OWN_PERCENT = re.compile(r"""(?i)^"?\+|\blike\b""")  # A format for `date`, or a pattern in SQL.
# Their arguments are patterns, formats or another machine's paths, which can look like those of Windows.
_TAKES_ANY_TEXT = re.compile(
    r"printf|sed|[gmn]?awk|[ef]?grep|perl|tr|date|find|stat|git|expr|kill|wait|fg|bg"
    r"|ssh|scp|sftp|lftp|rsync|rclone|smbclient|winexe|wine|mount|docker|podman|kubectl"
)
_ONLY_IN_SH = re.compile(r"(?:fi|esac|done|\}|:|\.|source|export)(?!\S)|.*> /dev/null")
_LIKELY_IN_SH = re.compile(r"(?m)\$[A-Za-z_{(?]|^[ \t]*\w+=")
_PROSE = re.compile(r"(?im)^[ \t]*@?(?:echo|rem)\b.*")


class Sign(NamedTuple):
    """Something that belongs to Windows, for a message."""

    shown: str
    decides: bool  # If not, the script is for sh, and may have this in a branch of its own.


def unix_part(text: str) -> str:
    """Batch lines are cut only behind an `exit` that always runs, where sh never reads them."""
    script = Script(text)
    for command in script.commands:
        if command.is_unconditional and command.words[0].text == "exit":
            rest_of_line = re.compile(r"[ \t;]*(?:#.*)?\n").match(text, command.words[-1].end)
            if rest_of_line and not script.kinds.startswith(shell.OTHER, end := rest_of_line.end()):
                return text[:end] if sign_in(text[end:]) else text
    return text


def sign_in(text: str, *, was_cut: bool = False) -> Sign | None:
    script = Script(_PROSE.sub(_without_apostrophes, text))
    lines = [" ".join(word.text for word in command.words) for command in script.commands]
    is_for_sh = text.startswith("#!") or any(map(_ONLY_IN_SH.match, lines))
    is_likely_for_sh = is_for_sh or _LIKELY_IN_SH.search(script.only(shell.CODE, shell.GAP, shell.EXPANSION))
    signs = []
    for command, line in zip(script.commands, lines, strict=True):
        if is_for_sh and _JUMP.match(line) and (was_cut or not command.is_unconditional):
            continue
        by_name = _COMMAND.match(line) or _COMMAND.match(" ".join(word.text for word in command.proper))
        if found := by_name[0] if by_name else _in_arguments(command, script):
            shown = "a command with a password" if not by_name and is_secret(line, line) else found[:60]
            signs.append(Sign(shown, not (is_for_sh if by_name else is_likely_for_sh)))
    return max(signs, key=lambda sign: sign.decides, default=None)


def _without_apostrophes(line: re.Match[str]) -> str:
    """cmd.exe has no single quotes. Taken for one, the apostrophe of `echo it's late` would hide the next lines."""
    return re.sub(r"(?<=\w)'(?=\w)", "", line[0]) if line[0].count("'") % 2 else line[0]


def _in_arguments(command: Command, script: Script) -> str | None:
    takes_any_text = any(_TAKES_ANY_TEXT.fullmatch(os.path.basename(word.text)) for word in command.words)
    for before, word in zip([None, *command.words], command.words, strict=False):
        if before and before.text.startswith(">") and word.text.lower() == "nul":
            return ">nul"
        if found := _UNQUOTED.search(_only(word, script, shell.CODE)):
            return found[0]
        is_telling = not takes_any_text and not _HAS_ITS_OWN_PERCENT.search(word.text)
        if is_telling and (found := _ARGUMENT.search(_only(word, script, shell.CODE, shell.IN_DOUBLE_QUOTES))):
            return found[0].strip('"')
    return None


def _only(word: Word, script: Script, *kinds: str) -> str:
    """The commands that are substituted in a word are judged by themselves."""
    length = len(re.split(r"\$\(|`", word.text, maxsplit=1)[0])
    return script.only(*kinds, start=word.start, end=word.start + length)
