"""The process in which a `call` action runs: a fork of a warm interpreter, or failing that a new one."""

import inspect
import json
import mmap
import os
import sys
import time
import zipimport
from collections.abc import Awaitable, Callable, Mapping
from importlib import machinery
from types import FunctionType
from typing import Any

import msgspec

from filecue.model.job import Job
from filecue.model.records import as_path, path_from_json
from filecue_backends.system import warm

_FIRST_ARGUMENT = 4  # After `python -u -c SCRIPT`.
_EDITS_SETTLE_IN = 2.0
_SAMPLE_RUN = b"""{"id": "", "monitor": "", "chain": "", "step": "", "attempt": 1, "params": {},
    "files": [{"event": "create", "path": "/a", "size": 0, "mtime": "2000-01-01T00:00:00Z"}]}"""


def main(name: str) -> None:
    """Be one call."""
    _notice_quick_edits()
    _call(name)


def serve(agent: str) -> None:
    """Be the warm interpreter, and in each of its forks one call."""
    _notice_quick_edits()
    _rehearse()
    server, preloaded = warm.Server(int(agent)), _Preloaded()
    argv = server.serve(preloaded.catch_up)
    name, *search = argv[_FIRST_ARGUMENT:]
    if preloaded.is_shadowed_in(search[0]):
        os.execv(argv[0], argv)
    sys.argv[1:], sys.path[:] = argv[_FIRST_ARGUMENT:], search
    _call(name)
    preloaded.report()
    server.exit_if_tidy()


def _call(name: str) -> None:
    function = _find(name)
    if _takes_job(function):
        with open(os.environ["FILECUE_RUN_FILE"], "rb", buffering=0) as run_file:
            job = _job(run_file.read())
        result = function(job)
    else:
        result = function()
    if result is not None and inspect.isawaitable(result):
        import asyncio

        result = asyncio.run(_await(result))
    if result is not None and isinstance(result, Mapping):
        with open(os.environ["FILECUE_OUTPUT"], "a") as output:
            print("\n" + json.dumps(dict(result), default=str), file=output)


def _find(name: str) -> Any:
    module, _, attributes = name.partition(":")
    __import__(module)
    found = sys.modules[module]
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found


def _takes_job(function: Callable[..., Any]) -> bool:
    is_plain = isinstance(function, FunctionType) and not vars(function)  # A decorator leaves its mark there.
    return bool((is_plain and function.__code__.co_argcount) or inspect.signature(function).parameters)


async def _await(result: Awaitable[Any]) -> Any:
    return await result


def _job(run_file: bytes) -> Job:
    fields = json.loads(run_file)
    for file in fields["files"]:
        file["path"] = as_path(path_from_json(file))
    return msgspec.convert(fields, Job, dec_hook=lambda _, path: path)


def _rehearse() -> None:
    """Do once what Python and msgspec put off until its first use, so that no fork has to."""
    for _ in range(10):
        _takes_job(_find(f"{__name__}:_job"))
        _job(_SAMPLE_RUN)
        compile("def function(job): pass", "", "exec")


def _rehearse_asyncio() -> None:
    import asyncio

    for _ in range(10):
        # With a factory, it leaves no trace in asyncio's idea of the current loop.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(_await(asyncio.sleep(0)))


class _Preloaded:
    """The modules that the warm interpreter has imported."""

    def __init__(self) -> None:
        self._wants_asyncio = mmap.mmap(-1, 1)  # The forks share it.
        self._take_stock()

    def report(self) -> None:
        """In a fork."""
        if "asyncio" in sys.modules and "asyncio" not in self._names:
            self._wants_asyncio[0] = 1

    def catch_up(self) -> bool:
        """asyncio is slow to import, but makes every fork dearer, so it is left out until a call has used it."""
        if "asyncio" in self._names or not self._wants_asyncio[0]:
            return False
        _rehearse_asyncio()
        self._take_stock()
        return True

    def is_shadowed_in(self, folder: str) -> bool:
        """Whether a new interpreter would find one of them in this folder, which comes first on its path."""
        sys.path_importer_cache.pop(folder, None)
        try:
            entries = os.listdir(folder)
        except OSError:
            return False
        for name in self._names.intersection([entry.partition(".")[0] for entry in entries]):
            if (spec := machinery.PathFinder.find_spec(name, [folder])) and spec.origin:
                return True
        return False

    def _take_stock(self) -> None:
        self._names = frozenset(sys.modules) - {"__main__"}
        for folder, finder in list(sys.path_importer_cache.items()):
            # By the time of a call, a missing folder may have been made, and a zip file replaced.
            if not isinstance(finder, machinery.FileFinder):
                del sys.path_importer_cache[folder]
        zipimport._zip_directory_cache.clear()  # type: ignore[attr-defined]


class _SourceLoader(machinery.SourceFileLoader):
    def path_stats(self, path: str) -> Mapping[str, Any]:
        stats = super().path_stats(path)
        if abs(time.time() - stats["mtime"]) < _EDITS_SETTLE_IN:
            raise OSError  # Python then neither reads nor writes bytecode for it.
        return stats


def _notice_quick_edits() -> None:
    """Cached bytecode goes by the source's size and whole second, so it would hide a second edit in that second."""
    hook = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_SourceLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.clear()
