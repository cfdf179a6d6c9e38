"""Path patterns: their syntax, and their segments as regular expressions."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from filecue.model import values
from filecue.model.text import composed, show
from filecue_backends.paths import within
from filecue_backends.urls import root_of

ANY_DEPTH = "**"
_MAX_ALTERNATIVES = 1000
_SPECIAL = "*?[]{},~"
# Code points that no file name decodes to stand in for special characters that are meant literally.
_QUOTE = {ord(char): chr(0xD800 + ord(char)) for char in _SPECIAL}
_UNQUOTE = {0xD800 + ord(char): char for char in _SPECIAL}
_UNQUOTE_IN_REGEX = {code: re.escape(char) for code, char in _UNQUOTE.items()}


class Pattern(NamedTuple):
    """`segments` is what follows the fixed folder. With none, `fixed` is a plain path: a file or a folder."""

    fixed: str
    segments: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join((self.fixed.rstrip("/"), *self.segments)).translate(_UNQUOTE) or "/"

    @property
    def as_a_plain_path(self) -> str | None:
        """The path that it spells, unless it has a * or ?. Brackets and braces are common in plain names too."""
        return None if re.search(r"[*?]", "".join(self.segments)) else str(self)

    def inside(self, real: str, denied: Iterable[str], own: Iterable[str]) -> str | None:
        """The complaint, if the fixed folder, whose real path is `real`, is in a place that is never read."""
        for folders, kind in ((denied, "the denied folder"), (own, "the monitor's own output folder")):
            for folder in folders:
                if within(real, folder):
                    return f"the pattern {show(str(self))} is inside {kind} {show(folder)}"
        return None


def quote(text: str) -> str:
    """`text` as a piece of a pattern that matches only itself."""
    return text.translate(_QUOTE)


def has_wildcards(segment: str) -> bool:
    return re.search(r"[*?]|\[.+\]|\{.*(,|\.\.).*\}", segment, re.DOTALL) is not None


def parse(text: str, base: str) -> Pattern:
    parts, root = text.split("/"), root_of(text)
    above = 3 if root else 0  # The parts of "sftp://[::1]" are no pattern.
    first = next((index for index, part in enumerate(parts) if index >= above and has_wildcards(part)), len(parts))
    fixed = values.absolute("/".join(parts[:first]) or ("/" if text.startswith("/") else "."), base)
    segments = [part for part in parts[first:] if part not in ("", ".")]
    if text.endswith("/") or segments[-1:] == [ANY_DEPTH] or (fixed == root and not segments):
        segments.append("*")
    return Pattern(fixed.translate(_UNQUOTE), tuple(segments))


def checked(value: object) -> str:
    """A reader of values, for patterns on this host."""
    return _sound(values.path(value))


def located(value: object) -> str:
    """As `checked`, for those that may be URLs."""
    return _sound(values.location(value))


def _sound(text: str) -> str:
    if re.search(r"\{[^{}/]*/[^{}]*,[^{}]*\}|\{[^{}/]*,[^{}]*/[^{}]*\}", text):
        raise ValueError("braces cannot span folders; give several patterns instead")
    segments = parse(text, "/").segments
    if ".." in segments:
        raise ValueError('".." cannot follow a wildcard')
    if re.search(r"\[:[a-z]+:\].*\]", text):
        raise ValueError("classes such as [:digit:] are not known; write a range, as in [0-9]")
    for segment in segments:
        if {".", ".."} & set(alternatives(segment)) or re.fullmatch(r"\{(,.*|.*,|.*,,.*)\}", segment):
            raise ValueError(f"{show(segment)} has a choice that is no name; give several patterns instead")
    return text


def alternatives(segment: str) -> list[str]:
    if "{" not in segment:
        return [segment]
    import bracex

    try:
        return bracex.expand(segment.replace("\\", "\\\\"), limit=_MAX_ALTERNATIVES)
    except (bracex.ExpansionLimitException, RecursionError):
        raise ValueError(f"its braces give more than the limit of {_MAX_ALTERNATIVES:,} names") from None


def glob_regex(glob: str, *, dot_names: bool) -> str:
    """For one alternative. As in a shell, only a dot matches a leading dot, unless `dot_names`."""
    body = fnmatch.translate(composed(glob).replace("[^", "[!")).translate(_UNQUOTE_IN_REGEX)
    return body if dot_names or glob.startswith(".") else r"(?!\.)" + body


def literal_regex(name: str) -> str:
    return re.escape(composed(name).translate(_UNQUOTE)) + r"\Z"


def segment_regex(segment: str, *, dot_names: bool = False) -> str:
    globs = (glob_regex(glob, dot_names=dot_names) for glob in alternatives(segment))
    return f"(?:{'|'.join([*globs, literal_regex(segment)])})"


def name_matches(segment: str, name: str, *, ignore_case: bool = False) -> bool:
    flags = re.IGNORECASE if ignore_case else 0
    return re.match(segment_regex(segment, dot_names=True), composed(name), flags) is not None


def path_matcher(text: str, base: str) -> Callable[[str], bool]:
    """For whole paths, which need not exist. A pattern with no slash is one for names, in any folder."""
    pattern = parse(text, base)
    segments = (
        (*map(quote, filter(None, pattern.fixed.split("/"))), *pattern.segments) if "/" in text else (ANY_DEPTH, text)
    )
    regexes = [None if one == ANY_DEPTH else re.compile(segment_regex(one, dot_names=True)) for one in segments]
    last = regexes[-1] if regexes else None

    def matches(path: str) -> bool:
        names = [*filter(None, composed(path).split("/"))]
        if last and not last.match(names[-1]):
            return False
        reached = {0}  # How many of the names the segments so far can have taken.
        for regex in regexes:
            if regex:
                reached = {at + 1 for at in reached if at < len(names) and regex.match(names[at])}
            elif reached:
                reached = set(range(min(reached), len(names) + 1))
        return len(names) in reached

    return matches
