"""From a set of files to the text of a configuration."""

import os
from collections.abc import Iterable, Iterator

import tomli_w

from filecue.importers import uno
from filecue.importers.documents import FORMS
from filecue.importers.draft import Draft, checked, literal, variable_name
from filecue.importers.jobscheduler.conversion import Conversion
from filecue.importers.jobscheduler.live import Live
from filecue.model.errors import ConfigError


def convert(paths: Iterable[str]) -> tuple[str, list[str]]:
    """The TOML, which has passed the checks, and a line for each thing that did not carry over."""
    draft = Draft()
    live = Live(draft)
    for path in paths:
        if os.path.isdir(path):
            for file in _xml_files(path, draft):
                live.read(file, given_folder=path)
        elif path.lower().endswith(".xml"):
            live.read(path, given_folder=None)
        else:
            for definition in uno.read_definitions(path):
                _import_task(definition, path, draft)
    Conversion(live, draft).run()
    if not (tables := draft.finished()):
        raise ConfigError("there is no job chain, job or task in these files", *draft.notes, FORMS)
    warnings = checked(tables).warnings
    return tomli_w.dumps(tables, multiline_strings=True), [*draft.notes, *warnings]


def _xml_files(top: str, draft: Draft) -> Iterator[str]:
    def unreadable(error: OSError) -> None:
        draft.note(error.filename, f"this folder is left out: {error.strerror}")

    for folder, subfolders, names in sorted(os.walk(top, onerror=unreadable)):
        for path in (os.path.join(folder, name) for name in sorted((*subfolders, *names))):
            if os.path.isdir(path):
                if os.path.islink(path):
                    draft.note(path, "a link to a folder is not followed; give it by name")
            elif path.lower().endswith((".yaml", ".yml", ".json")):
                draft.note(path, "only XML is taken from a folder; give a UnO definition by name")
            elif path.lower().endswith(".xml") and os.path.isfile(path):
                yield path
            elif path.lower().endswith(".xml"):
                draft.note(path, "it is left out, as it is no regular file")


def _import_task(definition: uno.Definition, path: str, draft: Draft) -> None:
    file_stem = os.path.splitext(os.path.basename(path))[0]
    name = draft.chain_name(definition.name or file_stem, f"{definition.full_name or 'the task'} in {path}")
    if definition.type != "filemonitor":
        step = {"name": "not-imported", **draft.failing(name, f"its type is {definition.type}, not filemonitor")}
    else:
        keys = definition.keys()
        keys |= {key: literal(keys[key]) for key in ("path", "output_file") if key in keys}
        if definition.password is not None:
            keys["password_env"] = f"{variable_name(name)}_PASSWORD"
            draft.note(name, f"a password was not copied; set {keys['password_env']} in the agent's environment")
        step = {"name": "wait", "wait": keys | {"name": definition.full_name and literal(definition.full_name)}}
    draft.tables["chains"][name] = {"steps": [step]}
