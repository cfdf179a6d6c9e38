"""Templates such as `{name}.done` that name a file's sibling."""

import os
import re

from filecue.model import lookalikes, patterns, values
from filecue.model.text import suggestion
from filecue_backends.filesystem import Observation

_FIELD = re.compile(r"\{(\w*)\}")
_TAKEN_LITERALLY = (lookalikes.WILDCARD, lookalikes.BRACKETS, lookalikes.VARIABLE, *lookalikes.UNFILLED)
_ADVICE = {form.kind: "only {name} and {stem} are filled here" for form in _TAKEN_LITERALLY}
_ADVICE["wildcard"] = "this names one file, so it takes no wildcards"


def checked(value: object) -> str:
    template = values.text(value)
    if "/" in template or template in (".", ".."):
        raise ValueError("must name a file in the same folder")
    lookalikes.refuse(template, _TAKEN_LITERALLY, _ADVICE)
    for field in re.findall(r"\{([^{}]*)\}", template):
        if field not in ("name", "stem"):
            raise ValueError(f"{{{field}}} is not known" + suggestion(field, ("name", "stem")))
    if _FIELD.search(template) and not _FIELD.sub("", template):
        raise ValueError('needs text of its own, as in "{name}.done"')
    return template


def name_for(template: str, name: str, stem: str | None = None) -> str:
    if "{stem}" not in template:
        return template.replace("{name}", name)
    stem = os.path.splitext(name)[0] if stem is None else stem
    return _FIELD.sub(lambda field: name if field[1] == "name" else stem, template)


def is_fixed(template: str) -> bool:
    """Whether it names the same sibling for every file."""
    return _FIELD.search(template) is None


def may_be_shared(template: str) -> bool:
    return "{name}" not in template


def start_of_owner(template: str, sibling: str) -> str | None:
    """How the name of a file with this sibling begins. None if the template cannot give that sibling."""
    found = re.fullmatch("(.*)".join(map(re.escape, _FIELD.split(template)[::2])), sibling, re.DOTALL)
    return found and (found[1] if len(found.groups()) == 1 else "")


def version_of(sibling: Observation) -> str:
    """Without the ctime, since a chmod makes no new marker."""
    return f"{sibling.stat.size}:{sibling.stat.mtime}:{sibling.birth}" if sibling.stat else "-"


def has_grown(earlier: str, sibling: Observation) -> bool:
    """Whether the sibling is the one that had the `earlier` version, with more written to it."""
    size, _, birth = earlier.split(":") if earlier.count(":") == 2 else ("0", "", "")
    return (
        sibling.stat is not None
        and bool(sibling.birth)
        and birth == str(sibling.birth)
        and sibling.stat.size > int(size)
    )


def regex(template: str) -> str:
    """Matches every name that the template can give."""
    return patterns.glob_regex("*".join(map(patterns.quote, _FIELD.split(template)[::2])), dot_names=True)
