"""Which files and folders a monitor's patterns and filters select. Nothing here touches the disk."""

import functools
import itertools
import json
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from filecue.model import naming, patterns, siblings
from filecue.model.options import MonitorOptions
from filecue.model.patterns import ANY_DEPTH, Pattern
from filecue.model.text import composed
from filecue_backends.listing import Names, Whole
from filecue_backends.paths import PRIVATE_PREFIX, split, within

_IN_FLIGHT_ENDINGS = (".part", ".partial", ".filepart", ".crdownload", ".tmp", "~")
_IN_FLIGHT_START = "~$"
# What Windows and Synology put into other people's folders.
_CLUTTER = r"(?i:thumbs\.db|desktop\.ini|@eadir)\Z"
_is_clutter = re.compile(_CLUTTER).match
_NOTHING = "(?!)"
_OF_DELIVERIES = ("members", "manifest", "takes_folders")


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
    members: tuple[str, ...] = ()
    manifest: str | None = None
    takes_folders: bool = False

    @classmethod
    def of(cls, options: MonitorOptions, start: str) -> "Criteria":
        """Relative paths begin at `start`."""
        found = tuple(options.patterns_from(start))
        # A path to ignore may start at the pattern's fixed folder, or where the pattern itself starts.
        bases = {start, *(pattern.fixed for pattern in found)}
        paths = {patterns.parse(text.rstrip("/"), base) for text in options.ignore if "/" in text for base in bases}
        takes_folders = options.unit == "folder"
        return cls(
            found,
            _ignored_names(options),
            tuple(sorted(paths)),
            options.default_ignores,
            options.ignore_case,
            options.regex,
            () if takes_folders else tuple(filter(None, (options.marker, options.checksum, *options.unless))),
            members=options.set.members if options.set else (),
            manifest=options.set.manifest if options.set else None,
            takes_folders=takes_folders,
        )

    def dumps(self) -> str:
        """Another text counts as an edit, so a monitor of plain files leaves out what is only for deliveries."""
        return json.dumps({key: value for key, value in self._asdict().items() if value or key not in _OF_DELIVERIES})

    @classmethod
    def loads(cls, stored: str) -> "Criteria":
        fields = {key: tuple(item) if isinstance(item, list) else item for key, item in json.loads(stored).items()}
        for key in ("patterns", "ignore_paths"):
            fields[key] = tuple(Pattern(fixed, tuple(segments)) for fixed, segments in fields[key])
        return cls(**fields)  # type: ignore[arg-type]


def _ignored_names(options: MonitorOptions) -> tuple[str, ...]:
    return tuple(sorted({text.rstrip("/") for text in options.ignore if "/" not in text.rstrip("/")}))


def whole_for(options: MonitorOptions) -> Whole | None:
    """How its folders are taken, if it takes folders."""
    if options.unit != "folder":
        return None
    return _whole(_ignored_names(options), options.default_ignores, options.ignore_case)


@functools.lru_cache(maxsize=256)
def _whole(ignore_names: tuple[str, ...], default_ignores: bool, ignore_case: bool) -> Whole:
    left_out = [patterns.segment_regex(name, dot_names=True) for name in ignore_names]
    left_out += [_CLUTTER, r"\.DS_Store\Z"] if default_ignores else []
    endings = "|".join(f"(?<={re.escape(end)})" for end in _IN_FLIGHT_ENDINGS)
    in_flight = f"(?is){re.escape(_IN_FLIGHT_START)}|.*+(?:{endings})" if default_ignores else _NOTHING
    return Whole(Names("(?i)" * ignore_case + ("|".join(left_out) or _NOTHING)), Names(in_flight))


class _Rule(NamedTuple):
    """A pattern as steps from `/`. The first `depth` are the plain names that lead to the folder where it starts."""

    steps: tuple[str, ...]
    depth: int
    base: str
    ignores: bool = False


def _rule(start: str, segments: tuple[str, ...], base: str, *, ignores: bool = False) -> _Rule:
    names = _names_in(start)
    return _Rule(tuple(map(sys.intern, names + segments)), len(names), base, ignores)


def _names_in(path: str) -> tuple[str, ...]:
    return tuple(filter(None, composed(path).split("/")))


def _common_start(ways: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*ways, strict=False))
    return tuple(names[0] for names in shared)


_Place = tuple[_Rule, int]


class Selection:
    __slots__ = ("_scopes", "_top", "_way_to_top", "criteria", "roots", "whole")

    def __init__(self, criteria: Criteria, folders: frozenset[str] = frozenset()) -> None:
        """`folders` holds those patterns without wildcards that are known to name a folder."""
        self.criteria = criteria
        self.roots: dict[Pattern, str] = {}
        filters = (criteria.ignore_names, criteria.default_ignores, criteria.ignore_case)
        self.whole = _whole(*filters) if criteria.takes_folders else None
        rules = []
        for pattern in criteria.patterns:
            if pattern.segments or pattern.fixed in folders or pattern.fixed == "/":
                self.roots[pattern] = pattern.fixed
                rules.append(_rule(pattern.fixed, pattern.segments or ("*",), pattern.fixed))
                if pattern.segments and not self.whole and (plain := pattern.as_a_plain_path):
                    rules.append(_rule(pattern.fixed, (*map(patterns.quote, pattern.segments), "*"), plain))
            else:  # It may yet turn out to be either.
                parent, name = split(pattern.fixed)
                self.roots[pattern] = parent
                rules.append(_rule(parent, (patterns.quote(name),), parent))
                rules += [] if self.whole else [_rule(parent, (patterns.quote(name), "*"), pattern.fixed)]
        for root in set(self.roots.values()):
            rules += [_rule(root, (ANY_DEPTH, name), root, ignores=True) for name in criteria.ignore_names]
        for pattern in criteria.ignore_paths:
            parent, name = split(pattern.fixed)
            start, segments = (
                (pattern.fixed, pattern.segments) if pattern.segments else (parent, (patterns.quote(name),))
            )
            rules.append(_rule(start, segments, start, ignores=True))
        self._scopes: dict[tuple[_Place, ...], Scope] = {}
        # Nothing is wanted above the deepest folder that every rule leads through.
        self._way_to_top = _common_start(rule.steps[: rule.depth] for rule in rules)
        self._top = self.scope_of({(rule, len(self._way_to_top)) for rule in rules})

    def scope_of(self, places: set[_Place]) -> "Scope":
        for rule, index in list(places):
            while index >= rule.depth and rule.steps[index] == ANY_DEPTH and index + 1 < len(rule.steps):
                places.add((rule, index := index + 1))
        key = tuple(sorted(places))
        scope = self._scopes.get(key) or Scope(self, key)
        return self._scopes.setdefault(key, scope) if scope.listed else scope

    def scope(self, folder: str) -> "Scope | None":
        """What is wanted of a folder, if no link leads to it; None if it is never listed."""
        scope, names, depth = self._top, _names_in(folder), len(self._way_to_top)
        if names[:depth] != self._way_to_top:
            return None
        for name in names[depth:]:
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

    __slots__ = ("_below", "_heeds_names", "_names", "_places", "_selection", "bases", "descends", "listed")

    def __init__(self, selection: Selection, places: tuple[_Place, ...]) -> None:
        self._selection, self._places = selection, places
        active = [(rule, index) for rule, index in places if index >= rule.depth and not rule.ignores]
        self.listed = bool(active)
        self.descends = any(index + 1 < len(rule.steps) for rule, index in active)
        self.bases = tuple(sorted({rule.base for rule, index in active if index + 1 == len(rule.steps)}))
        # Under `**` alone, every ordinary subfolder has the same scope.
        self._heeds_names = any(
            index < rule.depth or (rule.steps[index] != ANY_DEPTH and (rule.ignores or index + 1 < len(rule.steps)))
            for rule, index in places
        )
        self._below: Scope | None = None
        self._names: Names | None = None

    @property
    def names(self) -> Names:
        if self._names is None:
            criteria = self._selection.criteria
            last = sorted((r.ignores, r.steps[i]) for r, i in self._places if i >= r.depth and i + 1 == len(r.steps))
            filters = (criteria.default_ignores, criteria.ignore_case, criteria.regex, criteria.sibling_templates)
            self._names = _names(tuple(last), *filters, criteria.members, criteria.manifest)
        return self._names

    @property
    def whole(self) -> Whole | None:
        return self._selection.whole

    def wants(self, name: str) -> bool:
        return name in self.names.filter((name,))

    def child(self, name: str, *, is_link: bool) -> "Scope | None":
        scope = self.step(name, is_link=is_link)
        return scope if scope.listed else None

    def step(self, name: str, *, is_link: bool) -> "Scope":
        if self._heeds_names or is_link or self._selection.whole or name.startswith(".") or _is_clutter(name):
            return self._step(name, is_link)
        self._below = self._below or self._step(name, is_link)
        return self._below

    def _step(self, name: str, is_link: bool) -> "Scope":
        places: set[_Place] = set()
        named: set[_Place] = set()  # Of patterns that start here or further down, which no `ignore` can stop.
        name, criteria = composed(name), self._selection.criteria
        ignored = criteria.takes_folders and self.wants(name)  # No pattern goes on inside what is taken whole.
        is_clutter = criteria.default_ignores and _is_clutter(name) is not None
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
def _names(
    last: tuple[tuple[bool, str], ...],
    default_ignores: bool,
    ignore_case: bool,
    regex: str | None,
    sibling_templates: tuple[str, ...],
    members: tuple[str, ...],
    manifest: str | None,
) -> Names:
    """`last` has the last segments of patterns, each after whether it is one to ignore."""
    globs = [segment for ignores, segment in last if not ignores]
    if manifest and globs:  # A pattern that matches only the manifests leaves it to them which files are meant.
        globs.append("*" if naming.as_a_glob(manifest) in globs else naming.as_a_glob(manifest))
    wanted = [_file_regex(segment, default_ignores) for segment in globs]
    fits = f"(?={'|'.join(map(naming.regex_of, members))})" if members else ""
    unwanted = [patterns.segment_regex(segment, dot_names=True) for ignores, segment in last if ignores]
    unwanted += [*map(siblings.regex, sibling_templates), re.escape(PRIVATE_PREFIX)]
    flags = "(?i)" if ignore_case else ""
    match = f"{flags}(?!{'|'.join(unwanted)}){fits}(?:{'|'.join(wanted) or _NOTHING})"
    return Names(match, regex and flags + composed(regex))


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
