"""A configuration in several files: finding them, giving each one's monitors its `[defaults]`, and joining them."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from filecue.config.files import NAMED_TABLES, TOML_LIMIT, folder_of, read_toml
from filecue.config.schema import Document, MonitorTable
from filecue.config.tables import Place, field_of, is_a_switch
from filecue.config.typed_paths import TypedPaths
from filecue.model import patterns
from filecue.model.errors import ConfigError
from filecue.model.remotes import Remote
from filecue.model.text import composed, show

_MOST_FILES = 10_000


class Written(NamedTuple):
    """What stands in the files, whether or not it could be read."""

    tables: Mapping[str, Any] = {}  # Of them all, and with the defaults.
    files: Sequence[tuple[Place, Mapping[str, Any]]] = ()
    origins: Mapping[tuple[str, str], Place] = {}  # The file of each included table, by its kind and name.


class Joined(NamedTuple):
    document: Document
    written: Written


def read_all(raw: Mapping[str, Any], path: str, place: Place, only: Collection[str] = ()) -> Joined:
    """Blocks. `raw` is the content of `path`, and `place` collects the problems of every file."""
    document, written = _read(raw, place, only)
    files = [(place, raw)]
    origins: dict[tuple[str, str], Place] = {}
    tables = {kind: dict(getattr(document, kind)) for kind in NAMED_TABLES}
    for other in _files(document.include, path, place):
        its_place = place.of_file(other if os.path.isabs(path) else os.path.relpath(other), folder_of(other))
        try:
            its_raw = read_toml(its_place.path)
        except ConfigError as error:
            place.problems += error.problems
            continue
        for key in [key for key in ("include", "agent", "nats") if its_raw.pop(key, None) is not None]:
            its_place.complain(f"is for the whole agent, so it belongs in {show(path)}", key)
        its_document, its_written = _read(its_raw, its_place, only)
        files.append((its_place, its_raw))
        for kind in NAMED_TABLES:
            known = written[kind] = _table(written.get(kind))
            for name, table in _table(its_written.get(kind)).items():
                if name in known:
                    first = origins.get((kind, name), place).path
                    its_place.inside(kind, name).complain(f"is defined in {show(first)} too; give one another name")
                    continue
                known[name], origins[kind, name] = table, its_place
                if name in (read := getattr(its_document, kind)):
                    tables[kind][name] = read[name]
    return Joined(msgspec.structs.replace(document, **tables), Written(written, files, origins))


def read_remotes(path: str) -> dict[str, Remote]:
    """Blocks. For `wait`, which the rest of the files must not keep from running."""
    raw, place = read_toml(path), Place(path, paths=TypedPaths(os.environ.get))
    document = read_all(raw, path, place, only=("include", "remotes")).document
    place.raise_problems()
    return document.remotes


def _table(value: object) -> dict[str, Any]:
    """What is no table has been reported already."""
    return value if isinstance(value, dict) else {}


def _read(raw: Mapping[str, Any], place: Place, only: Collection[str]) -> tuple[Document, dict[str, Any]]:
    raw = {key: value for key, value in raw.items() if key in only} if only else raw
    written = {key: dict(value) if isinstance(value, dict) else value for key, value in raw.items()}
    if defaults := _sound_defaults(written.pop("defaults", {}), place.inside("defaults")):
        for name, own in _table(written.get("monitors")).items():
            written["monitors"][name] = _with_defaults(own, defaults) if isinstance(own, dict) else own
    # Or a team's chain would run as root when its schedule starts it, and as the team's user only for its monitors.
    for kind in ("chains", "inboxes") if "run_as" in defaults else ():
        for name, own in _table(written.get(kind)).items():
            written[kind][name] = {"run_as": defaults["run_as"], **own} if isinstance(own, dict) else own
    document = place.read(Document, written)
    assert document is not None
    return document, written


def _sound_defaults(raw: object, place: Place) -> dict[str, Any]:
    """A mistake in one is reported once, and not again for each monitor."""
    if not isinstance(raw, dict):
        place.complain("must be a table")
    return {key: value for key, value in _table(raw).items() if place.accepts(MonitorTable, key, value)}


def _with_defaults(own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    merged, given = dict(own), {field_of(MonitorTable, key): key for key in own}
    has_an_action = not given.keys().isdisjoint(MonitorTable.CHOICES)
    for key, default in defaults.items():
        if (own_key := given.get(field_of(MonitorTable, key))) is None:
            is_replaced = has_an_action and key in MonitorTable.CHOICES
            # A calendar or a zone is for those that have deadlines, and gives none to the others.
            if not (is_replaced or (key == "expect" and "by" not in default)):
                merged[key] = default
        elif own[own_key] is False and not is_a_switch(MonitorTable, key):  # TOML has no other word for "none".
            del merged[own_key]
        elif isinstance(default, dict) and isinstance(own[own_key], dict):
            merged[own_key] = default | own[own_key]
    if "notify" not in merged and "message" not in own:
        merged.pop("message", None)
    for key in () if "send" in merged else ("send_marker", "overwrite"):
        if key not in own:
            merged.pop(key, None)
    return merged


def _files(typed: tuple[str, ...], first: str, place: Place) -> list[str]:
    """Each once, however many patterns or links lead to it."""
    found, room = {os.path.realpath(first): first}, TOML_LIMIT
    for text in typed:
        pattern = patterns.parse(text, folder_of(first))
        try:
            for path in _matches(pattern.fixed, pattern.segments):
                if (real := os.path.realpath(path)) not in found:
                    found[real], room = path, room - os.path.getsize(path)
                if room < 0 or len(found) > _MOST_FILES:
                    limit = f"{TOML_LIMIT >> 20} MiB together" if room < 0 else f"{_MOST_FILES:,} files"
                    raise ConfigError(place.say(f"more than the limit of {limit}", "include", text))
        except OSError as error:
            place.complain(f"cannot read {show(error.filename)}: {error.strerror}", "include", text)
    return list(found.values())[1:]


def _matches(path: str, segments: tuple[str, ...]) -> Iterator[str]:
    """Unlike `glob`, it raises for a folder that cannot be read, whose monitors would otherwise silently stop."""
    if not segments:
        yield path
        return
    regex = re.compile(patterns.segment_regex(segments[0]), re.IGNORECASE)
    with os.scandir(path) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if is_deep := segments[0] == patterns.ANY_DEPTH:
        yield from _matches(path, segments[1:])
    for entry in (entry for entry in entries if regex.match(composed(entry.name))):
        if entry.is_dir(follow_symlinks=not is_deep) == bool(segments[1:]):
            yield from _matches(entry.path, segments if is_deep else segments[1:])
