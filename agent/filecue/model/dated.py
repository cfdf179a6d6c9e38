"""Names with a date in them, such as `PAY_{date:%Y%m%d}.csv`."""

import re
from datetime import date


def fill(template: str, day: date) -> str:
    filled = re.sub(r"\{date(?::([^{}]*))?\}", lambda found: day.strftime(found[1] or "%Y-%m-%d"), template)
    if unknown := re.search(r"\{\w+(:[^{}]*)?\}", filled):
        raise ValueError(f"{unknown[0]} is not known; write a date as in {{date:%Y%m%d}}")
    if "/" in filled:
        raise ValueError("is matched against the file's name, so it cannot have a /")
    return filled
