"""Reading other tools' YAML, JSON and XML, within limits. No error quotes the text, which may hold a password."""

import io
import json
import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

import yaml
from defusedxml import DefusedXmlException, ElementTree

from filecue.config.files import read_bytes, read_text
from filecue.model.errors import ConfigError
from filecue.model.text import one_line, show

SIZE_LIMIT = 1 << 20
DEPTH_LIMIT = 32
NODE_LIMIT = 50_000
_TOO_DEEP = f"nested deeper than the limit of {DEPTH_LIMIT} levels"
_TOO_MANY = f"more than the limit of {NODE_LIMIT:,} values, with its aliases expanded"
FORMS = (
    "the forms that are read are a UnO definition of the type filemonitor in YAML or JSON, whole or only its"
    " attributes (event, filePath, ...), and, by `filecue import`, JobScheduler 1.x XML in files named *.xml"
)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_YAML_TAG = "tag:yaml.org,2002:"


class Mapping(dict[str, Any]):
    """Keys are in lower case, and `spelling` has them as they were written."""

    def __init__(self, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        self.spelling: dict[str, str] = {}
        for key, value in pairs:
            if key.lower() in self:
                raise ValueError(f"the key {key[:60]} is there twice")
            self[key.lower()], self.spelling[key.lower()] = value, key


def read_yaml_or_json(path: str) -> list[Any]:
    """The documents in a file. YAML scalars stay text, so that 010 is not octal and a password is not a number."""
    text, advice = read_text(path, SIZE_LIMIT), []
    try:
        if path.lower().endswith(".json"):
            return [_checked(json.loads(text, object_pairs_hook=Mapping), 0)]
        _check_events(text)
        budget = [NODE_LIMIT]
        return [_checked(_plain(node, 0, budget), 0) for node in yaml.compose_all(text, _LOADER)]
    except RecursionError:
        problem = _TOO_DEEP
    except json.JSONDecodeError as error:
        problem = f"not valid JSON: {error.msg}" + _at_line(text, error.lineno)
        advice = [FORMS]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "not valid YAML: " + re.sub(r" '.*", "", error.problem or "") + _at_line(text, line)
        advice = [FORMS]
    except yaml.YAMLError:
        problem = "not valid YAML: it has control characters in it; save the file in the UTF-8 encoding"
    except ValueError as error:
        problem = str(error)
    raise ConfigError(one_line(f"{show(path)}: {problem}"), *advice)


def _at_line(text: str, number: int) -> str:
    line = "".join(text.split("\n")[number - 1 : number])
    if re.search(r"""["'][A-Za-z]:\\|"\\\\""", line):
        return f", on line {number}, which has a Windows path; write the path by which this host reaches it"
    return f", on line {number}" + ("; indent with spaces, not tabs" if line.lstrip(" ").startswith("\t") else "")


def _checked(value: Any, depth: int) -> Any:
    if depth > DEPTH_LIMIT:
        raise ValueError(_TOO_DEEP)
    # An escape can spell half of a surrogate pair, which can be neither printed nor stored.
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise ValueError("it has an escape between \\ud800 and \\udfff without its pair, which is no character")
    for item in (*value, *value.values()) if isinstance(value, dict) else value if isinstance(value, list) else ():
        _checked(item, depth + 1)
    return value


def _check_events(text: str) -> None:
    """Before composing, which recurses in C."""
    depth = 0
    for number, event in enumerate(yaml.parse(text, _LOADER)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEPTH_LIMIT or number > 2 * NODE_LIMIT:
            raise ValueError(_TOO_DEEP if depth > DEPTH_LIMIT else _TOO_MANY)


def _plain(node: yaml.Node, depth: int, budget: list[int]) -> Any:
    budget[0] -= 1
    if budget[0] < 0 or depth > DEPTH_LIMIT:
        raise ValueError(_TOO_MANY if budget[0] < 0 else _TOO_DEEP)
    if not node.tag.startswith(_YAML_TAG):
        raise ValueError(f"a value on line {node.start_mark.line + 1} begins with !; put it in quotes")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag == _YAML_TAG + "null" and node.value else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, depth + 1, budget) for item in node.value]
    pairs = [(_plain(key, depth + 1, budget), _plain(value, depth + 1, budget)) for key, value in node.value]
    mapping = Mapping((str(key), value) for key, value in pairs)
    merged = mapping.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        for key in other.keys() - mapping.keys() if isinstance(other, Mapping) else ():
            mapping[key], mapping.spelling[key] = other[key], other.spelling[key]
    return mapping


def read_xml(path: str) -> Element:
    """The parser is given bytes, so that it goes by the encoding that the file declares."""
    depth, root = 0, None
    try:
        events = ElementTree.iterparse(io.BytesIO(read_bytes(path, SIZE_LIMIT).lstrip()), ("start", "end"))
        for number, (event, element) in enumerate(events):
            depth += 1 if event == "start" else -1
            if depth > DEPTH_LIMIT or number > 2 * NODE_LIMIT:
                raise ValueError(
                    _TOO_DEEP if depth > DEPTH_LIMIT else f"more than the limit of {NODE_LIMIT:,} elements"
                )
            element.tag, root = element.tag.rpartition("}")[2].lower(), element
            element.attrib = {name.lower(): value for name, value in element.attrib.items()}
    except ConfigError:
        raise
    except DefusedXmlException:
        raise ConfigError(f"{show(path)}: it declares XML entities, which are refused") from None
    except ElementTree.ParseError as error:
        raise ConfigError(f"{show(path)}: not valid XML, or not in the encoding that it declares: {error}") from None
    except (ValueError, LookupError) as error:
        raise ConfigError(one_line(f"{show(path)}: {error}")) from None
    assert isinstance(root, Element)
    return root
