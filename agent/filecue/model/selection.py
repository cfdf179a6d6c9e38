"""Which files and folders a monitor's patterns and filters select. Nothing here touches the disk."""

import functools
import json
import re
from typing import NamedTuple

from filecue.model import patterns, siblings
from filecue.model.options import MonitorOptions
from filecue.model.patterns import ANY_DEPTH, Pattern
from filecue.model.text import composed
from filecue_backends.filesystem import Names
from filecue_backends.paths import PRIVATE_PREFIX, split, within

_IN_FLIGHT_ENDINGS = (".part", ".partial", ".filepart", ".crdownload", ".tmp", "~")
_IN_FLIGHT_START = "~$"
# What Windows and Synology put into other people's folders.
_CLUTTER = r"(?i:thumbs\.db|desktop\.ini|@eadir)\Z"
_NOTHING = "(?!)"


class Criteria(NamedTuple):
    """All that decides which files are selected. It is stored, to tell what an edit has newly selected."""

    patterns: tuple[Pattern, ...]
    ignore_names: tuple[str, ...] = ()
    ignore_paths: tuple[Pattern, ...] = ()
    default_ignores: bool = True
    ignore_case: bool = False
    regex: str | None = None
    sibling_templates: tuple[str, ...] = ()
    fenced: tuple[str, ...] = ()  # Denied folders, and the monitor's own. The name is stored.

    @classmethod
    def of(cls, options: MonitorOptions, start: str) -> "Criteria":
        """Relative paths begin at `start`."""
        found = tuple(sorted({patterns.parse(text, start) for text in options.path}))
        # A path to ignore may start at the pattern's fixed folder, or where the pattern itself starts.
        bases = {start, *(pattern.fixed for pattern in found)}
        paths = {patterns.parse(text.rstrip("/"), base) for text in options.ignore if "/" in text for base in bases}
        return cls(
            found,
            tuple(sorted({text.rstrip("/") for text in options.ignore if "/" not in text.rstrip("/")})),
            tuple(sorted(paths)),
            options.default_ignores,
            options.ignore_case,
            options.regex,
            tuple(template for template in (options.marker, options.checksum) if template),
        )

    def dumps(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def loads(cls, stored: str) -> "Criteria":
        fields = {key: tuple(item) if isinstance(item, list) else item for key, item in json.loads(stored).items()}
        for key in ("patterns", "ignore_paths"):
            fields[key] = tuple(Pattern(fixed, tuple(segments)) for fixed, segments in fields[key])
        return cls(**fields)  # type: ignore[arg-type]


class _Rule(NamedTuple):
    """A pattern as steps from `/`. The first `depth` are the plain names that lead to the folder where it starts."""

    steps: tuple[str, ...]
    depth: int
    base: str
    ignores: bool = False


def _rule(start: str, segments: tuple[str, ...], base: str, *, ignores: bool = False) -> _Rule:
    names = tuple(filter(None, composed(start).split("/")))
    return _Rule(names + segments, len(names), base, ignores)


_Place = tuple[_Rule, int]


class Selection:
    def __init__(self, criteria: Criteria, folders: frozenset[str] = frozenset()) -> None:
        """`folders` holds those patterns without wildcards that are known to name a folder."""
        self.criteria = criteria
        self.roots: dict[Pattern, str] = {}
        rules = []
        for pattern in criteria.patterns:
            if pattern.segments or pattern.fixed in folders or pattern.fixed == "/":
                self.roots[pattern] = pattern.fixed
                rules.append(_rule(pattern.fixed, pattern.segments or ("*",), pattern.fixed))
                if pattern.segments and (plain := pattern.as_a_plain_path):
                    rules.append(_rule(pattern.fixed, (*map(patterns.quote, pattern.segments), "*"), plain))
            else:  # It may yet turn out to be either.
                parent, name = split(pattern.fixed)
                self.roots[pattern] = parent
                rules.append(_rule(parent, (patterns.quote(name),), parent))
                rules.append(_rule(parent, (patterns.quote(name), "*"), pattern.fixed))
        for root in set(self.roots.values()):
            rules += [_rule(root, (ANY_DEPTH, name), root, ignores=True) for name in criteria.ignore_names]
        for pattern in criteria.ignore_paths:
            parent, name = split(pattern.fixed)
            start, segments = (
                (pattern.fixed, pattern.segments) if pattern.segments else (parent, (patterns.quote(name),))
            )
            rules.append(_rule(start, segments, start, ignores=True))
        self._scopes: dict[frozenset[_Place], Scope] = {}
        self._top = self.scope_of({(rule, 0) for rule in rules})

    def scope_of(self, places: set[_Place]) -> "Scope":
        for rule, index in list(places):
            while index >= rule.depth and rule.steps[index] == ANY_DEPTH and index + 1 < len(rule.steps):
                places.add((rule, index := index + 1))
        key = frozenset(places)
        scope = self._scopes.get(key) or Scope(self, key)
        return self._scopes.setdefault(key, scope) if scope.listed else scope

    def scope(self, folder: str) -> "Scope | None":
        """What is wanted of a folder, if no link leads to it; None if it is never listed."""
        scope = self._top
        for name in filter(None, folder.split("/")):
            scope = scope.step(name, is_link=False)
        return scope if scope.listed else None

    def matches(self, path: str) -> bool:
        folder, name = split(path)
        scope = self.scope(folder)
        return scope is not None and scope.wants(name) and not any(within(path, f) for f in self.criteria.fenced)

    def base_of(self, path: str) -> str:
        """The fixed folder of the outermost pattern that can select this file."""
        folder = split(path)[0]
        scope = self.scope(folder)
        return min(scope.bases if scope and scope.bases else (folder,), key=len)


class Scope:
    """How far each pattern has come in one folder. Folders in the same position share one."""

    def __init__(self, selection: Selection, places: frozenset[_Place]) -> None:
        self._selection, self._places = selection, places
        active = [(rule, index) for rule, index in places if index >= rule.depth and not rule.ignores]
        self.listed = bool(active)
        self.descends = any(index + 1 < len(rule.steps) for rule, index in active)
        self.bases = tuple(sorted({rule.base for rule, index in active if index + 1 == len(rule.steps)}))

    @functools.cached_property
    def names(self) -> Names:
        criteria = self._selection.criteria
        last = sorted((r.ignores, r.steps[i]) for r, i in self._places if i >= r.depth and i + 1 == len(r.steps))
        wanted = [_file_regex(segment, criteria.default_ignores) for ignores, segment in last if not ignores]
        unwanted = [patterns.segment_regex(segment, dot_names=True) for ignores, segment in last if ignores]
        unwanted += [*map(siblings.regex, criteria.sibling_templates), re.escape(PRIVATE_PREFIX)]
        flags = "(?i)" if criteria.ignore_case else ""
        match = f"{flags}(?!{'|'.join(unwanted)})(?:{'|'.join(wanted) or _NOTHING})"
        return Names(match, criteria.regex and flags + composed(criteria.regex))

    def wants(self, name: str) -> bool:
        return any(True for _ in self.names.filter((name,)))

    def child(self, name: str, *, is_link: bool) -> "Scope | None":
        scope = self.step(name, is_link=is_link)
        return scope if scope.listed else None

    def step(self, name: str, *, is_link: bool) -> "Scope":
        places: set[_Place] = set()
        named: set[_Place] = set()  # Of patterns that start here or further down, which no `ignore` can stop.
        ignored, name, criteria = False, composed(name), self._selection.criteria
        is_clutter = criteria.default_ignores and re.match(_CLUTTER, name) is not None
        for rule, index in self._places:
            step, is_last = rule.steps[index], index + 1 == len(rule.steps)
            if index < rule.depth:
                if step == name:
                    named.add((rule, index + 1))
            elif is_clutter and not rule.ignores and name not in step:
                continue
            elif step == ANY_DEPTH:
                if rule.ignores or not (is_link or name.startswith(".")):
                    places.add((rule, index))
            elif is_last and not rule.ignores:
                continue
            elif _folder_regex(step, rule.ignores, criteria.ignore_case).match(name):
                ignored |= is_last
                places |= set() if is_last else {(rule, index + 1)}
        return self._selection.scope_of(named | {place for place in places if place[0].ignores or not ignored})


@functools.lru_cache(maxsize=1024)
def _folder_regex(segment: str, dot_names: bool, ignore_case: bool) -> re.Pattern[str]:
    return re.compile(patterns.segment_regex(segment, dot_names=dot_names), re.IGNORECASE if ignore_case else 0)


@functools.lru_cache(maxsize=1024)
def _file_regex(segment: str, default_ignores: bool) -> str:
    choices = []
    for glob in patterns.alternatives(segment):
        regex = patterns.glob_regex(glob, dot_names=False)
        if default_ignores and patterns.has_wildcards(glob):
            # Looking behind from the end costs a scan far less than a search for each ending would.
            endings = (end for end in _IN_FLIGHT_ENDINGS if not glob.lower().endswith(end))
            regex = f"(?!{_CLUTTER}){regex}(?i:{''.join(f'(?<!{re.escape(end)})' for end in endings)})"
            regex = regex if glob.startswith(_IN_FLIGHT_START) else f"(?!{re.escape(_IN_FLIGHT_START)}){regex}"
        choices.append(regex)
    return "|".join([*choices, patterns.literal_regex(segment)])
