"""`<include>`: the files of scripts, parameters and holidays. None is read from outside the folder that was given."""

import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from xml.etree.ElementTree import Element

from filecue.config.files import read_text
from filecue.importers.documents import SIZE_LIMIT, read_xml
from filecue.importers.draft import Draft
from filecue.importers.jobscheduler.live import Item
from filecue.importers.jobscheduler.tags import Tag, Unfit
from filecue.model.errors import ConfigError
from filecue_backends.paths import within

_INSTALLATION = re.compile(r"^\$(?:SCHEDULER_(?:DATA|HOME)|\{SCHEDULER_(?:DATA|HOME)\})/")


class Includes:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.used: set[str] = set()  # Real paths.
        self._documents: dict[str, Tag | str] = {}  # Or why it cannot be read.

    def text(self, include: Tag, owner: Item) -> str:
        try:
            return read_text(self._locate(include, owner), SIZE_LIMIT).replace("\r\n", "\n")
        except ConfigError as error:
            raise Unfit(f"its <include>: {error}") from None

    def params(self, include: Tag, owner: Item) -> list[Tag]:
        """As in JobScheduler, an included file cannot include another. So there can be no cycle."""
        path, node = self._locate(include, owner), include.get("node") or "/params/*"
        document = Element("document")
        try:
            document.append(read_xml(path))
            # Each further // would multiply the work.
            found = document.findall("./" + node.removeprefix("/")) if node.count("//") < 2 else []
        except ConfigError as error:
            raise Unfit(f"its <include>: {error}") from None
        except (SyntaxError, KeyError, TypeError):  # How ElementTree refuses the XPath that it does not know.
            found = []
        if not found and (include.get("node") or document[0].tag != "params"):
            raise Unfit(f"its <include> finds no {node} in {os.path.basename(path)}")
        if other := next((element.tag for element in found if element.tag != "param"), None):
            raise Unfit(f"{os.path.basename(path)}, which it includes, has <{other}> where only <param> can be")
        return [Tag(element) for element in found]

    def document(self, include: Tag, owner: Item) -> Tag:
        """The same object for each include of one file."""
        if (path := self._locate(include, owner)) not in self._documents:
            try:
                self._documents[path] = Tag(read_xml(path))
            except ConfigError as error:
                self._documents[path] = f"its <include>: {error}"
        if isinstance(found := self._documents[path], str):
            raise Unfit(found)
        return found

    def _locate(self, include: Tag, owner: Item) -> str:
        live_file, file = include.get("live_file"), include.get("file")
        root = os.path.realpath(owner.root)
        for path in _candidates(live_file, file, owner):
            if within(candidate := os.path.realpath(path), root) and os.path.isfile(candidate):
                taken = os.path.relpath(path, owner.root)
                is_in_a_subfolder = live_file.startswith("/") and taken.endswith(os.path.normpath(live_file))
                if is_in_a_subfolder or not (live_file or file.startswith("/")):
                    said = f"{taken} was taken for the file {live_file or file} that it includes; check that"
                    self._draft.note(owner.path, said)
                self.used.add(candidate)
                return candidate
        raise Unfit(f"it includes {live_file or file}, which is no file inside the folder that was given")


def _candidates(live_file: str, file: str, owner: Item) -> Iterator[str]:
    """An absolute `live_file` starts at JobScheduler's live folder, and a relative `file` at its installation.

    Neither place is known, but they can only be folders above the object.
    """
    if file.startswith("/") or not (file or live_file.startswith("/")):
        yield os.path.join(owner.folder, live_file or file)
    else:
        below = live_file.lstrip("/") or _INSTALLATION.sub("", file)
        above = [PurePath(owner.root), *PurePath(owner.root).parents, *PurePath(owner.folder, "x").parents]
        yield from (os.path.join(folder, below) for folder in above)
