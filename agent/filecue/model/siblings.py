"""Templates such as `{name}.done` that name a file's sibling."""

import os
import re

from filecue.model import patterns, values
from filecue.model.text import suggestion

_FIELD = re.compile(r"\{(\w*)\}")


def checked(value: object) -> str:
    template = values.text(value)
    if "/" in template or template in (".", ".."):
        raise ValueError("must name a file in the same folder")
    for field in _FIELD.findall(template):
        if field not in ("name", "stem"):
            raise ValueError(f"{{{field}}} is not known" + suggestion(field, ("name", "stem")))
    if _FIELD.search(template) and not _FIELD.sub("", template):
        raise ValueError('needs text of its own, as in "{name}.done"')
    return template


def name_for(template: str, name: str) -> str:
    return _FIELD.sub(lambda field: name if field[1] == "name" else os.path.splitext(name)[0], template)


def regex(template: str) -> str:
    """Matches every name that the template can give."""
    return patterns.glob_regex("*".join(map(patterns.quote, _FIELD.split(template)[::2])), dot_names=True)
