"""The objects in the files that were given, and how they refer to each other."""

import os
from collections import defaultdict
from typing import NamedTuple

from filecue.importers.documents import read_xml
from filecue.importers.draft import Draft
from filecue.importers.jobscheduler.tags import Tag
from filecue.model.errors import ConfigError
from filecue_backends.paths import within

_OBJECTS = ("job", "job_chain", "order", "add_order", "lock", "process_class", "monitor", "schedule")
_LISTS = ("jobs", "add_jobs", "job_chains", "locks", "process_classes", "schedules", "commands")
_CONTAINERS = ("config", "command", *_LISTS)
# A schedule that cannot be read only leaves its users without one.
_ENDINGS = tuple(f".{kind}.xml" for kind in (*_OBJECTS, "config") if kind != "schedule")
NODE_PARAMS = "node parameters"
CONTAINER = "container"


class Item(NamedTuple):
    """`root` is the folder that was given, or that of a file which was given by name."""

    kind: str
    name: str
    tag: Tag
    file: str
    root: str

    @property
    def folder(self) -> str:
        return os.path.dirname(os.path.abspath(self.file))

    @property
    def path(self) -> str:
        """Its name, with its folders below the root."""
        return os.path.normpath(os.path.join(os.path.relpath(self.folder, self.root), self.name))

    def is_meant_by(self, reference: str, folder: str) -> bool:
        """The root may lie above or below JobScheduler's own, so of an absolute path only the end is compared."""
        above = os.path.dirname(reference)
        if above == "/":
            return within(folder, self.folder)
        return self.folder.endswith(os.path.normpath(os.path.join(folder, above)))


class Live:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.items: list[Item] = []
        self.passed_over: dict[str, str] = {}  # The files that hold no object, each with the reason.
        self._by_name: dict[tuple[str, str], list[Item]] = defaultdict(list)
        self._files: set[str] = set()

    def read(self, path: str, given_folder: str | None) -> None:
        """In a live folder an object has its file's name. A configuration file holds many, with name attributes."""
        if os.path.abspath(path) in self._files:
            return
        self._files.add(os.path.abspath(path))
        root, base = os.path.abspath(given_folder or os.path.dirname(path)), os.path.basename(path)
        try:
            top = Tag(read_xml(path))
        except ConfigError as error:
            # Without one of its objects, such as an order, a chain would run, but not as it did.
            if given_folder is None or base.lower().endswith(_ENDINGS):
                raise
            self.passed_over[path] = f"it is left out, as it cannot be read ({error})"
            return
        stem, count = base.rpartition(".")[0], len(self.items)
        if top.name == "settings" or (top.name == "job_chain" and stem.lower().endswith(".config")):
            self._add(Item(NODE_PARAMS, _without(stem, ".config"), top, path, root))
        elif top.name in _OBJECTS:
            name = _without(stem, "." + top.name)
            self._add(Item(top.name, name if name != stem else top.get("name") or stem, top, path, root))
        else:
            self._unpack(top, path, root)
            if top.name in ("spooler", "config") or len(self.items) > count:
                self._add(Item(CONTAINER, base, top, path, root))
            else:
                self.passed_over[path] = f"it is left out, as <{top.name}> holds no job chain, job or order"

    def _unpack(self, container: Tag, path: str, root: str) -> None:
        for tag in container.take(*_OBJECTS):
            self._add(Item(tag.name, tag.get("name") or tag.get("id"), tag, path, root))
        for inner in container.children(*_CONTAINERS):
            self._unpack(inner, path, root)

    def _add(self, item: Item) -> None:
        self.items.append(item)
        self._by_name[item.kind, item.name].append(item)

    def of_kind(self, *kinds: str) -> list[Item]:
        return [item for item in self.items if item.kind in kinds]

    def find(self, kind: str, reference: str, asking: Item) -> Item | None:
        """By the last part of its path, and among several by the folder."""
        named = self._by_name.get((kind, os.path.basename(reference)), [])
        if meant := [item for item in named if item.is_meant_by(reference, asking.folder)]:
            found = min(meant, key=lambda item: len(item.folder))
            if reference.startswith("/") and found.path.endswith(os.path.normpath(reference)):
                self._draft.note(reference, f"the {kind} {found.path}, in a subfolder, was taken for it; check that")
            return found
        if len(named) == 1:
            self._draft.note(reference, f"the only {kind} of that name is {named[0].file}, and was taken; check that")
            return named[0]
        if named:
            self._draft.note(reference, f"each {kind} of that name is in another folder, so none was taken")
        return None

    def beside(self, kind: str, name: str, other: Item) -> Item | None:
        return next((item for item in self._by_name.get((kind, name), []) if item.folder == other.folder), None)


def _without(stem: str, ending: str) -> str:
    return stem[: -len(ending)] if stem.lower().endswith(ending) else stem
