"""The process in which a `call` action runs."""

import asyncio
import inspect
import json
import os
import pkgutil
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from filecue.model.job import Job
from filecue.model.records import path_from_json


def main(name: str) -> None:
    function = pkgutil.resolve_name(name)
    result = function(_job()) if inspect.signature(function).parameters else function()
    if inspect.isawaitable(result):
        result = asyncio.run(_await(result))
    if isinstance(result, Mapping):
        with open(os.environ["FILECUE_OUTPUT"], "a") as output:
            print("\n" + json.dumps(dict(result), default=str), file=output)


async def _await(result: Awaitable[Any]) -> Any:
    return await result


def _job() -> Job:
    fields = json.loads(Path(os.environ["FILECUE_RUN_FILE"]).read_bytes())
    for file in fields["files"]:
        file["path"] = Path(path_from_json(file))
    return msgspec.convert(fields, Job, dec_hook=lambda _, path: path)
