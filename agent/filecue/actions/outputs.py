"""Reading the parameters that a step or hook wrote to FILECUE_OUTPUT."""

import json
import os

from filecue.config.schema import read_params

LIMIT = 1 << 20
SKIP = "filecue.skip"
# Linux refuses to start a program with one variable over 128 KiB, or with all of them over 2 MiB.
_LONGEST_VALUE = 64 << 10
_ALL_VALUES = 512 << 10


def parse(data: bytes) -> dict[str, str]:
    """Raises ValueError, which names the line and never quotes it."""
    if len(data) > LIMIT:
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


def check_size(params: dict[str, str]) -> None:
    sizes = {name: len(name) + len(os.fsencode(value)) + 24 for name, value in params.items()}
    for name, size in sizes.items():
        if size > _LONGEST_VALUE:
            raise ValueError(f"the parameter {name} is longer than the limit of 64 KiB")
    if sum(sizes.values()) > _ALL_VALUES:
        raise ValueError("the parameters together are larger than the limit of 512 KiB")
