"""Taking the passwords out of a script, without changing what it does."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from filecue.importers.draft import Draft, variable_name
from filecue.importers.jobscheduler import shell
from filecue.importers.jobscheduler.shell import Script
from filecue.importers.jobscheduler.tags import Unfit
from filecue.model import secrets

_MOST = 100
_ASSIGNMENT = re.compile(r"(?<![\w.-])(?:-D|-+)?+([\w.-]++)=(?!=)")
_DEFAULT = re.compile(r"\$\{(\w+):?[-=]([^\s$`{}]+)\}")
_QUOTED = re.compile(r""""[^"$`\\]+"|'[^']+'""")
_IN_TEXT = re.compile(r"""\\?["']?([^\s"';&,|)\\]{0,200})""")
_IN_A_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|\S*""")
# A switch, a format, a pattern, or what only says where the password comes from.
_STANDS_IN = re.compile(
    r"""(?:\d|true|false|yes|no|on|off|\W*|%s|(?:\$\w++[^\w$]*+)+)\Z|\$[({]|`|\.[*+]|\\?[(\[{<]|file:|env:"""
)
_RUNS_ITS_ARGUMENTS = re.compile(
    r"(?:^|[ /])(?:(?:eval|trap|ssh)(?: |$)|(?:\w{0,2}sh|su|runuser) (?:\S+ ){0,4}-\w*c\b)"
)
_SUPPLIED = {shell.CODE: '"${}"', shell.IN_DOUBLE_QUOTES: "${{{}}}", shell.IN_SINGLE_QUOTES: "'\"${}\"'"}


class _Password(NamedTuple):
    start: int
    end: int
    name: str


def withhold(text: str, where: str, draft: Draft) -> tuple[str, list[str]]:
    """The script, and the variables that now have to supply its passwords. Raises Unfit where that is not safe."""
    script, pieces, suppliers, done = Script(text), [], [], 0
    found = [*itertools.islice(itertools.chain(_assigned(script), _in_logins(script)), _MOST + 1)]
    if len(found) > _MOST:
        raise Unfit(f"its script has more than the limit of {_MOST} passwords in it")
    for start, end, name in sorted(found, key=lambda one: (one.start, -one.end)):
        if end <= done:
            continue
        if start < done:
            raise _refusal(script, start)
        if script.kinds[start] == shell.COMMENT:
            draft.note(where, "a password in a comment was not copied")
            replacement = "..."
        elif _is_run_again(script, start):
            raise _refusal(script, start)
        else:
            form = _SUPPLIED[_kind_of_whole(script, start, end)]
            suppliers.append(draft.withhold(f"IMPORTED_{variable_name(name)}", text[start:end].strip("\"'"), where))
            replacement = form.format(suppliers[-1])
        pieces += [text[done:start], replacement]
        done = end
    return "".join(pieces) + text[done:], list(dict.fromkeys(suppliers))


def _refusal(script: Script, position: int) -> Unfit:
    line = script.text.count("\n", 0, position) + 1
    return Unfit(f"its script has a password in it, on line {line}, that no variable can safely replace")


def _kind_of_whole(script: Script, start: int, end: int) -> str:
    """It must be plain text that lies inside one pair of quotes, or has all its quotes inside itself."""
    kinds = script.kinds[start:end]
    is_whole = set(script.kinds[start - 1 : start + 1] + script.kinds[end - 1 : end + 1]) <= {shell.CODE, shell.GAP}
    is_inside = len(set(kinds)) == 1 and not re.search(r"""["'\\]""", script.text[start:end])
    if not set(kinds) <= _SUPPLIED.keys() or not (is_whole or is_inside):
        raise _refusal(script, start)
    return kinds[0]


def _stands_in(script: Script, start: int, end: int) -> bool:
    value = script.text[start:end].strip("\"'\\")
    opens_single_quotes = script.kinds.startswith(shell.CODE + shell.IN_SINGLE_QUOTES, start)  # No $ counts in those.
    return not opens_single_quotes and bool(_STANDS_IN.match(value))


def _is_written_out(script: Script, start: int, end: int) -> bool:
    """For a login's password. A $ that sh does not expand, or a bracket that stays open, is part of it."""
    value, kinds = script.text[start:end].strip("\"'"), set(script.kinds[start:end])
    is_plain_text = not kinds & {shell.EXPANSION, shell.OTHER, shell.COMMENT}
    is_odd = re.fullmatch(r"\\?\$[a-z]\w*|[({\[][^)}\]]+", value) is not None
    return (is_plain_text and is_odd and not _is_run_again(script, start)) or not _stands_in(script, start, end)


def _is_run_again(script: Script, position: int) -> bool:
    """Whether it is in a command that hands its arguments to another shell, which would take a value for code."""
    words = next((one.words for one in script.commands if one.words[0].start <= position < one.words[-1].end), [])
    before = " ".join(word.text for word in words if word.end <= position)
    return _RUNS_ITS_ARGUMENTS.search(before) is not None


def _in_logins(script: Script) -> Iterator[_Password]:
    for start, end in secrets.passwords_in(script.text):
        if _is_written_out(script, start, end):
            yield _Password(start, end, "password")
    for found in _DEFAULT.finditer(script.text):
        if secrets.is_secret_by_name(found[1], found[2]) and not _stands_in(script, *found.span(2)):
            yield _Password(*found.span(2), found[1])


def _assigned(script: Script) -> Iterator[_Password]:
    """The values of `NAME=value`, wherever that stands."""
    text, done = script.text, 0
    for found in _ASSIGNMENT.finditer(text):
        name, start, kind = found[1], found.end(), script.kinds[found.end() - 1]
        if start <= done:
            continue
        value = _IN_TEXT.match(text, start)
        assert value  # It matches the empty text too.
        if not secrets.is_secret_by_name(name, value[1]):
            # A connection string in quotes goes as a whole.
            quoted = _QUOTED.match(text, start) if kind == shell.CODE else None
            if quoted and re.search(r"(?i)(?:password|pwd)=\w", quoted[0]):
                yield _Password(start, done := quoted.end(), name)
        elif kind == shell.CODE:
            if (end := _end_in_code(script, found)) is not None:
                yield _Password(start, done := end, name)
        elif not _stands_in(script, *value.span(1)):
            if kind != shell.COMMENT:  # Another program will read this text, by rules that are not known here.
                raise _refusal(script, start)
            yield _Password(start, done := (_IN_A_COMMENT.match(text, start) or value).end(), name)


def _end_in_code(script: Script, assignment: re.Match[str]) -> int | None:
    """None if the value has no password written in it."""
    text, start = script.text, assignment.end()
    end = script.word_end(start)
    if text.startswith(("$(", '"$(', "`", '"`'), start):
        return None
    is_in_a_list = text.endswith((",", " -o "), 0, assignment.start())  # As in `mount -o user=a,password=b,ro`.
    comma = text.find(",", start, end)
    if comma >= 0 and script.kinds[comma] == shell.CODE:
        if is_in_a_list:
            end = comma
        elif re.compile(r",\w+=").match(text, comma):
            raise _refusal(script, start)
    if shell.EXPANSION not in script.kinds[start:end]:
        value = text[start:end].strip("\"'")
        return None if re.fullmatch(r"\d|true|false|yes|no|on|off|\*?|(?:file|env):.*", value) else end
    written = script.only(shell.CODE, shell.IN_SINGLE_QUOTES, shell.IN_DOUBLE_QUOTES, start=start, end=end)
    is_only_variables = re.fullmatch(r"""(?i)\W*+(?:bearer|basic)?\W*|["\s]*/[^=]*""", written)
    return None if is_only_variables and not _DEFAULT.search(text, start, end) else end
