"""One pass over a script for sh, which tells its code from its quotes, comments and here-documents."""

import re
from typing import NamedTuple

# The kinds of character. A quotation mark is itself CODE.
CODE = "c"
GAP = " "  # The blanks and operators between words.
EXPANSION = "$"  # A variable, or what opens a command substitution.
IN_SINGLE_QUOTES = "'"
IN_DOUBLE_QUOTES = '"'
COMMENT = "#"
OTHER = "?"  # A here-document, or another language.

_DEPTH_LIMIT = 30
_EXPANSION = r"""
      (?P<arithmetic>\$\(\((?:[^()\n]|\([^()\n]*\))*+\)\))
    | (?P<substitution>\$\(|`)
    | (?P<variable>\$(?:\{(?:[^{}"'`$\n]|\$\w|\$\{\w+\})*\}?|[A-Za-z_]\w*|[\d#?*@!$-]))
"""
_IN_QUOTES = re.compile(_EXPANSION + r"""| (?P<text>\\?.)""", re.VERBOSE | re.DOTALL)
_IN_A_WORD = re.compile(
    _EXPANSION + r"""| (?P<escapes>\$'(?:[^'\\]|\\.)*+'?) | (?P<single>'[^']*'?) | (?P<double>") | (?P<text>\\?.)""",
    re.VERBOSE | re.DOTALL,
)
_BETWEEN_WORDS = re.compile(
    r"""
      (?P<blank>[ \t]+|\\\n|\(\((?:[^()\n]|\([^()\n]*\))*+\)\))  # The << in ((a << b)) opens no here-document.
    | (?P<comment>\#.*)
    | <<(?P<tabs>-?)[ \t]*(?P<document>(?:'[^'\n]*'|"[^"\n]*"|[^\s;&|<>()'"`])+)
    | (?P<redirection><<<|[<>][>&|]?)
    | (?P<operator>&&|\|\||[;&|()\n])
    """,
    re.VERBOSE,
)
_OPENS, _CLOSES = ("if", "case", "for", "select", "while", "until", "{"), ("fi", "esac", "done", "}")
_BEFORE_A_COMMAND = ("if", "then", "elif", "else", "while", "until", "do", "{", "!")


class Word(NamedTuple):
    start: int
    end: int
    text: str


class Command(NamedTuple):
    """`words` has the keywords and redirections too."""

    words: list[Word]
    is_unconditional: bool  # It is in no block, function or subshell, and follows no && or the like.

    @property
    def proper(self) -> list[Word]:
        """From the command's name on."""
        first = next((at for at, word in enumerate(self.words) if word.text not in _BEFORE_A_COMMAND), 0)
        return self.words[first:]


class Script:
    """`kinds` has a character for each one of `text`, and `commands` has those in substitutions too."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.is_for_sh = not text.startswith("#!") or bool(re.match(r"#!.*[/ ](?:ba|da|k|z|a)?sh\b", text))
        self.commands: list[Command] = []
        self._at = 0
        self._kinds: list[str] = []
        self._documents: list[tuple[str, bool]] = []  # They begin on the next line: their ends, and whether by <<-.
        if self.is_for_sh:
            self._read_commands(closer=None, depth=0)
        else:
            for line in text.splitlines(keepends=True):
                self._mark(self._at + len(line), COMMENT if line.lstrip().startswith("#") else OTHER)
        self.kinds = "".join(self._kinds)

    def only(self, *kinds: str, start: int = 0, end: int | None = None) -> str:
        """The text, with blanks for all other kinds."""
        pairs = zip(self.text[start:end], self.kinds[start:end], strict=True)
        return "".join(char if kind in kinds else " " for char, kind in pairs)

    def word_end(self, position: int) -> int:
        return found if (found := self.kinds.find(GAP, position)) >= 0 else len(self.text)

    def _mark(self, end: int, kind: str) -> None:
        end = min(end, len(self.text))
        self._kinds.append(kind * (end - self._at))
        self._at = end

    def _read_commands(self, closer: str | None, depth: int) -> None:
        """Up to the end of the script, or of the substitution that `closer` ends."""
        words: list[Word] = []
        blocks: list[str] = []
        is_chained = False
        while True:
            start, char = self._at, self.text[self._at : self._at + 1]
            is_over = not char or (char == closer and (closer == "`" or not {"(", "case"} & set(blocks[-1:])))
            found = None if is_over else _BETWEEN_WORDS.match(self.text, start)
            if is_over or (found and found["operator"]):
                if words:
                    self.commands.append(Command(words, not (depth or blocks or is_chained)))
                if not found:
                    self._mark(start + 1, GAP)
                    return
                is_chained = found[0] in ("&&", "||", "|") or (is_chained and not words)
                words = []
            if found:
                self._read_gap(found, words, blocks)
            else:
                self._read_word(closer, depth)
                begins_command = not words or words[-1].text in _BEFORE_A_COMMAND
                words.append(word := Word(start, self._at, self.text[start : self._at]))
                if word.text == "{" or (begins_command and word.text in _OPENS):
                    blocks.append(word.text)
                elif begins_command and word.text in _CLOSES:
                    del blocks[-1:]

    def _read_gap(self, found: re.Match[str], words: list[Word], blocks: list[str]) -> None:
        self._mark(found.end(), COMMENT if found["comment"] else GAP)
        if found["redirection"]:
            words.append(Word(*found.span(), found[0]))
        elif found["document"]:
            self._documents.append((re.sub(r"""["'\\]""", "", found["document"]), bool(found["tabs"])))
        elif found[0] == "\n":
            self._read_documents()
        elif found[0] == "(":
            blocks.append("(")
        elif found[0] == ")" and blocks[-1:] == ["("]:  # Any other ends a pattern of `case`.
            blocks.pop()

    def _read_documents(self) -> None:
        for last_line, drops_tabs in self._documents:
            line = None
            while line != last_line and self._at < len(self.text):
                end = self.text.find("\n", self._at) + 1 or len(self.text)
                line = self.text[self._at : end].removesuffix("\n").lstrip("\t" * drops_tabs)
                self._mark(end, OTHER)
        self._documents.clear()

    def _read_word(self, closer: str | None, depth: int) -> None:
        is_quoted = False
        while found := (_IN_QUOTES if is_quoted else _IN_A_WORD).match(self.text, self._at):
            if not is_quoted and (found[0] in " \t\n;&|<>()" or found[0] == closer):
                return
            if found[0] == '"':
                is_quoted = not is_quoted
                self._mark(found.end(), CODE)
            elif found.lastgroup == "single":
                self._mark(self._at + 1, CODE)
                self._mark(max(found.end() - 1, self._at), IN_SINGLE_QUOTES)
                self._mark(found.end(), CODE)
            elif found.lastgroup == "text":
                self._mark(found.end(), IN_DOUBLE_QUOTES if is_quoted else CODE)
            elif found.lastgroup == "substitution" and depth < _DEPTH_LIMIT:
                self._mark(found.end(), EXPANSION)
                self._read_commands(")" if found[0] == "$(" else "`", depth + 1)
            elif found.lastgroup == "substitution":
                self._mark(len(self.text), OTHER)
            else:
                self._mark(found.end(), OTHER if found.lastgroup == "escapes" else EXPANSION)
