"""What other tools would fill in or expand, and filecue would take literally.

Each form is legal in a file's name, but is far more often a mistake, after which a monitor waits for ever.
"""

import re
from typing import NamedTuple


class Form(NamedTuple):
    regex: str
    kind: str


UNFILLED = (
    Form(r"\$\{[A-Za-z_]\w*[^\w.}][^}]*\}?", "shell"),  # ${BASE:-/tmp}
    Form(r"\$\([^)]*\)|`[^`/]+`", "shell"),  # $(date)
    Form(r"\$(?!RECYCLE\.BIN)[A-Z_][A-Z\d_]+(?![a-z])", "variable"),  # report_$DATE
    Form(r"(?<![^\W_])(?<![~*])\$(?!recycle\.bin)[a-z]\w*+(?!\$)", "variable"),  # $today, but not ~$a or a_$folder$
    Form(r"%(?![\dA-F]{2}%)[A-Za-z_]\w*%(?![\dA-F]{2}|[a-zA-Z](?![a-z]))", "variable"),  # %DATE%, but not %C3%A9_a%20
    Form(r"%[Yy][-_./]?%[mjV]|%[YymdFjH](?![A-Za-z\d])", "placeholder"),  # %Y%m%d
    Form(r"\{\{[^{},]*\}\}|<\w+>", "placeholder"),  # {{ ds }} and <date>
    Form(r"\\(?=[*?])|(?<=\w)\\(?=\w)(?!x[\da-f]{2})", "backslash"),  # in\*.csv, but not systemd's a\x2db
)
OF_PATHS = (
    Form(r"\*\.\w+ *[,;|](?!.*\})(?=.*[*/])|^!(?=.*\*\.)", "list"),  # *.csv,*.xml and !*.bak
    Form(r"\(\w+(?:\|\w+)+\)|\\\.", "regex"),  # *.(csv|xml) and .*\.csv
    Form(r"""^ | $|^["'\u2018\u201c](?=.*["'\u2019\u201d]$)""", "pasted"),  # A space or quotes around it.
    Form(r"^//[\w.-]+/", "share"),  # //server/share
)
# {today}, {date-1:%Y} and {yyyy-MM-dd}, but not a range or a GUID
PLACEHOLDER = Form(r"(?<!\$)\{(?![\dA-Fa-f]{8}-)(?![^{}]*\.\.)[A-Za-z_][^{},]*\}", "placeholder")
WILDCARD = Form(r"[*?]|\{[^{}]*,[^{}]*\}", "wildcard")
# Brackets are common in plain names, so only what looks like a choice of characters counts: [0-9] or [oO].
BRACKETS = Form(r"\[(?:\w-\w)+\]|\[(?=[a-z][A-Z]|[A-Z][a-z])(\w)(?i:\1)\]", "wildcard")
VARIABLE = Form(r"\$\{\w+\}", "variable")


def refuse(text: str, forms: tuple[Form, ...], advice: dict[str, str]) -> None:
    """`advice` says, for each kind of form, what to write instead."""
    for regex, kind in forms:
        if found := re.search(regex, text):
            raise ValueError(f'"{found[0]}" would be taken literally: {advice[kind]}')
