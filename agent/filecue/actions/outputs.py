"""Reading the parameters that a step or hook wrote to FILECUE_OUTPUT."""

import json
import os

from filecue.config.schema import read_params
from filecue_backends.executor import WRITTEN_LIMIT

SKIP = "filecue.skip"


def parse(data: bytes) -> dict[str, str]:
    """Raises ValueError, which names the line and never quotes it."""
    if len(data) > WRITTEN_LIMIT:
        raise ValueError("FILECUE_OUTPUT is larger than the limit of 1 MiB")
    params: dict[str, str] = {}
    for number, line in enumerate(os.fsdecode(data).removeprefix("\ufeff").split("\n"), 1):
        try:
            params |= _line(line.removesuffix("\r"))
        except (ValueError, RecursionError):
            raise ValueError(f"line {number} of FILECUE_OUTPUT is neither key=value nor a flat JSON object") from None
    return params


def _line(line: str) -> dict[str, str]:
    if line.lstrip().startswith("{"):
        params = read_params({key: "" if value is None else value for key, value in json.loads(line).items()})
        os.fsencode("".join(params.values()))  # JSON can spell characters that no environment can hold.
        return params
    if not line.strip():
        return {}
    key, value = line.split("=", 1)
    return read_params({key.strip(): value})
