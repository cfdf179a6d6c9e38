"""What a file's name says: the set that it belongs to, its number in a sequence, and parameters."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from filecue.model import lookalikes, patterns, values
from filecue.model.text import composed, show

_WORD = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
_TAKEN_LITERALLY = (lookalikes.WILDCARD, lookalikes.BRACKETS, lookalikes.VARIABLE, *lookalikes.UNFILLED)
_ADVICE = {form.kind: "write what varies as a {word}, as in EU_{day}.csv" for form in _TAKEN_LITERALLY}
_MOST_MEMBERS = 1000
_MOST_DIGITS = 18  # SQLite's numbers have 63 bits.


# Readers of values


def member(value: object) -> str:
    template = values.text(value)
    if "/" in template or len(template) > 255:
        raise ValueError("must be a file's name; a set lies in one folder")
    lookalikes.refuse(template, _TAKEN_LITERALLY, _ADVICE)
    if re.search(r"[{}]", _WORD.sub("", template)):
        raise ValueError("a {word} has letters, digits and _ only, and no format")
    words = _WORD.findall(template)
    if "}{" in template or len(set(words)) < len(words):
        raise ValueError("each {word} can stand only once, with some text between two of them")
    return template


def manifest(value: object) -> str:
    """A pattern for names, or else a template with words."""
    if "/" in (typed := values.text(value)):
        raise ValueError("must match a file's name; a set lies in one folder")
    if not re.sub(r"[*?]", "", _WORD.sub("", typed)):
        raise ValueError('needs text of its own, as in "*.md5"')
    return member(typed) if _WORD.search(typed) else patterns.checked(typed)


def sequence(value: object) -> str:
    if re.compile(regex := values.regex(value)).groups != 1:
        raise ValueError(r"needs exactly one group, around the number, as in 'PAY_(\d+)\.csv'")
    return regex


def conflicts(members: Sequence[str]) -> Iterator[str]:
    if len(members) > _MOST_MEMBERS:
        yield f"has more than the limit of {_MOST_MEMBERS:,} members; use a manifest"
        return
    shapes, words = [_WORD.sub("{}", one) for one in members], [set(_WORD.findall(one)) for one in members]
    if twice := next((one for one, shape in zip(members, shapes, strict=True) if shapes.count(shape) > 1), None):
        yield f"no name could tell {show(twice)} from another member"
    if words and set().union(*words) not in words:
        yield "one member must have every {word} of the others, or nothing says which files belong together"


def may_match(glob: str, template: str) -> bool:
    """False only if the fixed beginnings or endings of the two rule each other out."""
    own = _WORD.split(composed(template).lower())
    for choice in patterns.alternatives(composed(glob).lower()):
        its = re.split(r"[][*?\ud800-\udfff]", choice)
        starts, ends = sorted((own[0], its[0]), key=len), sorted((own[-1], its[-1]), key=len)
        if starts[1].startswith(starts[0]) and ends[1].endswith(ends[0]):
            return True
    return False


# Sets


class Fit(NamedTuple):
    """Which member a name is, and what its words stand for."""

    member: int
    words: dict[str, str]


def regex_of(template: str, *, captures: bool = False) -> str:
    """A word ends where the text after it first comes, so that no name can make the search take long."""
    start, *rest = _WORD.split(composed(template))
    pairs, regex = list(zip(rest[::2], rest[1::2], strict=True)), re.escape(start)
    for at, (word, text) in enumerate(pairs, 1):
        piece = (f"(?P<{word}>.+?)" if captures else ".+?") + re.escape(text)
        regex += piece if at == len(pairs) else f"(?>{piece})"
    return rf"(?s:{regex})\Z"


def as_a_glob(manifest: str) -> str:
    return _WORD.sub("*", manifest)


class Members:
    """The templates of a set's members."""

    def __init__(self, templates: tuple[str, ...], ignore_case: bool) -> None:
        self._templates, flags = templates, re.IGNORECASE if ignore_case else 0
        # `1_meta.csv` fits `{id}_meta.csv` better than it does `{id}.csv`.
        best_first = sorted(enumerate(templates), key=lambda one: -len(_WORD.sub("", one[1])))
        self._regexes = [(at, re.compile(regex_of(one, captures=True), flags)) for at, one in best_first]
        self._words = {word for template in templates for word in _WORD.findall(template)}

    def fit(self, name: str) -> Fit | None:
        for at, regex in self._regexes:
            if found := regex.match(composed(name)):
                return Fit(at, found.groupdict())
        return None

    def tells_its_set(self, fit: Fit) -> bool:
        """A member that lacks a word can serve any set that agrees in the others."""
        return len(fit.words) == len(self._words)

    def names(self, words: Mapping[str, str]) -> list[str]:
        """Of all members, in their order. A word that is not known stays as it is."""
        return [_WORD.sub(lambda word: words.get(word[1], word[0]), composed(one)) for one in self._templates]


members = functools.lru_cache(maxsize=256)(Members)


def is_manifest(pattern: str, name: str, *, ignore_case: bool) -> bool:
    return _manifests(pattern, ignore_case).match(composed(name)) is not None


@functools.lru_cache(maxsize=256)
def _manifests(pattern: str, ignore_case: bool) -> re.Pattern[str]:
    return re.compile(patterns.segment_regex(as_a_glob(pattern)), re.IGNORECASE if ignore_case else 0)


def words_in(templates: tuple[str, ...], names: Sequence[str], *, ignore_case: bool) -> dict[str, str]:
    """Where names differ in their letter case, the first counts."""
    fits = filter(None, map(members(templates, ignore_case).fit, reversed(names)))
    return {word: value for fit in fits for word, value in fit.words.items()}


# Regular expressions


def groups_in(regex: str, name: str, *, ignore_case: bool) -> dict[str, str]:
    """The named ones. One that has taken no part in the match is empty."""
    found = _search(regex, name, ignore_case)
    return found.groupdict("") if found else {}


def number_in(regex: str, names: Sequence[str], *, ignore_case: bool) -> int | None:
    """In the first name that has one."""
    digits = (found[1] or "" for name in names if (found := _search(regex, name, ignore_case)))
    return next((int(one) for one in digits if one.isdecimal() and len(one.lstrip("0")) <= _MOST_DIGITS), None)


def _search(regex: str, name: str, ignore_case: bool) -> re.Match[str] | None:
    return re.search(composed(regex), composed(name), re.IGNORECASE if ignore_case else 0)
