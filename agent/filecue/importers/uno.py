"""HCL UnO file monitor definitions, as the options of a wait."""

from collections.abc import Callable
from typing import Any

import msgspec

from filecue.config.tables import Place
from filecue.importers.documents import FORMS, Mapping, read_yaml_or_json
from filecue.model import patterns, text, values
from filecue.model.errors import ConfigError
from filecue.model.options import WaitOptions
from filecue.model.records import EVENTS
from filecue.model.settings import Settings


def _switch(value: object) -> bool:
    return value == {} or not str(value).strip() or values.switch(value)


def _event(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if isinstance(value, list) or sum(event in str(value).lower() for event in EVENTS) > 1:
        raise ValueError("a task monitors one event: create, modify or delete")
    return values.choice(*EVENTS)(value)


def _path(value: object) -> str:
    path = values.path(values.text(value).strip())
    if "\\" in path and "/" not in path:
        raise ValueError("a Windows path; write the path by which this host reaches it, with forward slashes")
    if "${" in path:
        raise ValueError("has a variable in it, which only the scheduler can fill")
    return path


def _seconds(value: object) -> float:
    whole, _, fraction = str(value).strip().partition(".")
    if len(fraction) == 3 and fraction.isdigit() and whole.strip("0"):
        raise ValueError("could be thousands or a fraction; write the seconds without a separator")
    return values.duration(value)


# UnO's name: ours, and how to read it
_Attributes = dict[str, tuple[str, Callable[[object], Any]]]
_ATTRIBUTES: _Attributes = {
    "event": ("events", _event),
    "filePath": ("path", lambda value: patterns.checked(_path(value))),
    "minFileSize": ("min_size", values.size),
    "timeOut": ("timeout", _seconds),
    "modificationCompletedTime": ("settle", _seconds),
    "exitOnPathToMonitorNotFound": ("require_path", _switch),
    "outputFile": ("output_file", _path),
    "batch": ("batch", _switch),
}
_PERIODIC: _Attributes = {
    "polling": ("poll", lambda value: values.interval(_seconds(value))),
    "username": ("user", values.text),
    "password": ("password", values.word),
}
_ENVELOPE = ("def", "task", "filemonitor", "action", "queryinfo")
_OF_A_QUERY = {"pollingtype", *map(str.lower, _ATTRIBUTES)}
_SCHEDULERS_OWN = ("kind", "workstation", "folder", "name", "type", "recovery", "description")


class Definition(msgspec.Struct):
    place: Place
    name: str | None
    full_name: str | None
    type: str
    query: Any
    password: str | None = None

    def __repr__(self) -> str:
        return f"<Definition {self.full_name}>"

    def keys(self, flags: dict[str, Any] | None = None) -> dict[str, Any]:
        """Its attributes as keys of a wait. The password is kept apart."""
        place = self.place
        if not isinstance(self.query, Mapping) or not self.query.keys() & _OF_A_QUERY:
            raise ConfigError(place.say("there are no file monitor attributes (filePath, event) in it"), FORMS)
        keys = _read(place, self.query, _ATTRIBUTES, ("pollingType",)) | self._polling(self.query.get("pollingtype"))
        for required in ("event", "filePath"):
            if not _has_content(self.query.get(required.lower())):
                place.complain("is required", required)
        self._check_times(keys, keys.get("timeout"))
        if "password" in keys and "user" not in keys:
            place.complain("needs a username", "password")
        place.raise_problems()
        self.password = keys.pop("password", None)
        given = keys | (flags or {})
        batches_backlog = given.get("batch") and not given.get("periodic")
        return keys | {"existing": False, "settle_past_timeout": True, "batch_only_backlog": batches_backlog or None}

    def options(self, flags_place: Place, flags: dict[str, Any], settings: Settings) -> WaitOptions:
        """Flags that are given beside the definition beat it."""
        keys = self.keys(flags)
        if "timeout" not in keys | flags:
            self._check_times(keys, settings.timeout)
            self.place.raise_problems()
        if flags.keys() & {"password_env", "password_file"}:
            self.password = None
        return flags_place.require(WaitOptions, keys | {"name": self.full_name} | flags)

    def _check_times(self, keys: dict[str, Any], timeout: float | None) -> None:
        if timeout is not None:
            limit = f"the timeout of {text.duration(timeout)}"
            if keys.get("poll", -1) >= timeout:
                self.place.complain(f"must be below {limit}", "polling", f"{keys['poll']:g}")
            if keys.get("settle", 0) > timeout:
                self.place.complain(f"must not be above {limit}", "modificationCompletedTime", f"{keys['settle']:g}")

    def _polling(self, given: Any) -> dict[str, Any]:
        kinds = Mapping([(given.strip(), "")]) if isinstance(given, str) and given else given or Mapping()
        if not isinstance(kinds, Mapping):
            self.place.complain("must be eventDriven or periodic", "pollingType")
            return {}
        _read(self.place, kinds, {}, ("eventDriven", "periodic", *_PERIODIC))
        for name in _PERIODIC:  # Blank ones, as the template has them, say nothing wherever they stand.
            if _has_content(kinds.get(name)):
                self.place.complain("belongs inside periodic; check its indentation", name)
        chosen = [kind for kind in ("eventdriven", "periodic") if kind in kinds]
        chosen = [kind for kind in chosen if kinds[kind] is not None] or chosen
        chosen = [kind for kind in chosen if _has_content(kinds[kind])] or chosen
        if len(chosen) > 1:
            self.place.complain("has both eventDriven and periodic; keep one", "pollingType")
        inner = kinds[chosen[0]] or Mapping() if chosen else Mapping()
        if not isinstance(inner, Mapping):
            self.place.complain("takes attributes, as in {polling: 5}, or no value", kinds.spelling[chosen[0]])
        elif chosen == ["periodic"]:
            return _read(self.place, inner, _PERIODIC) | {"periodic": True}
        elif _has_content(inner):  # UnO's template lists periodic's attributes here too, and leaves them blank.
            self.place.complain(f"takes no attributes; {', '.join(_PERIODIC)} go with periodic", "eventDriven")
        return {}


def _has_content(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_content, value.values()))
    return value is not None and bool(str(value).strip())


def _read(place: Place, given: Mapping, attributes: _Attributes, others: tuple[str, ...] = ()) -> dict[str, Any]:
    known = {name.lower(): attribute for name, attribute in attributes.items()}
    keys = {}
    unknown: dict[tuple[str, str | None], None] = {}
    for key, value in given.items():
        if key in known:
            ours, read = known[key]
            try:
                if value is not None and (str(value).strip() or read is _switch):
                    keys[ours] = read(value)
            except ValueError as error:
                place.complain(str(error), given.spelling[key], None if isinstance(value, dict) else value)
        elif key not in map(str.lower, others):
            # A slip in the syntax can make a key of a password, or of a part of it.
            is_safe = attributes is _ATTRIBUTES and key.isidentifier()
            named = given.spelling[key][:60] if is_safe else "pollingType" if attributes is not _ATTRIBUTES else None
            unknown["unknown attribute" + text.suggestion(key, [*attributes, *others]), named] = None
    for complaint in unknown:  # Those that cannot be named read the same, and are said once.
        place.complain(*complaint)
    return keys


def read_definitions(path: str) -> list[Definition]:
    documents = [one for document in read_yaml_or_json(path) for one in _listed(document) if one]
    are_mappings = all(isinstance(document, Mapping) for document in documents)
    if not are_mappings or not any(document.keys() & {*_ENVELOPE, *_OF_A_QUERY} for document in documents):
        raise ConfigError(f"{text.show(path)}: this is not a UnO definition", FORMS)
    return [_definition(path, document) for document in documents]


def _listed(document: Any) -> list[Any]:
    return document if isinstance(document, list) else [document]


def _definition(path: str, document: Mapping) -> Definition:
    head = document["def"] if isinstance(document.get("def"), Mapping) else document
    workstation, folder, name = (str(head.get(key) or "").strip() for key in ("workstation", "folder", "name"))
    full_name = f"/{workstation.strip('/')}#/{folder.strip('/')}".rstrip("/") + f"/{name}" if name else None
    place = Place(path + (f": {name}" if name else ""), lambda key, shown: f"{key} {shown}" if shown else key)
    query: Any = document
    for layer in _ENVELOPE:
        if isinstance(query, Mapping) and layer in query:
            for misplaced in query.keys() & _OF_A_QUERY:
                place.complain("belongs inside queryInfo; check its indentation", query.spelling[misplaced])
            query = query[layer]
    if query is head:
        query = Mapping((head.spelling[key], value) for key, value in head.items() if key not in _SCHEDULERS_OWN)
    is_job = str(document.get("kind") or "jobdefinition").strip().lower() == "jobdefinition"
    kind = str(head.get("type") or "filemonitor") if is_job else str(document["kind"])
    return Definition(place, name or None, full_name, kind.strip().lower(), query)


def choose(definitions: list[Definition], name: str | None, path: str) -> Definition:
    monitors = [definition for definition in definitions if definition.type == "filemonitor"]
    if not monitors:
        raise ConfigError(f"{text.show(path)}: it has no definition of the type filemonitor", FORMS)
    if len(monitors) == 1 and (name is None or monitors[0].name is None):
        monitors[0].full_name = monitors[0].full_name or name
        return monitors[0]
    wanted = (name or "").lower()
    found = [one for one in monitors if wanted in ((one.name or "?").lower(), (one.full_name or "?").lower())]
    if len(found) != 1:
        problem = f'has no definition "{name}"' if name and not found else "has several definitions"
        listed = ", ".join(one.full_name or "(no name)" for one in (found or monitors)[:20])
        raise ConfigError(text.one_line(f"{text.show(path)} {problem}; choose with --name from {listed}"))
    return found[0]
