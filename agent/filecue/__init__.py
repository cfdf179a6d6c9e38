"""Act on files when they land."""

import importlib
import sys
from typing import TYPE_CHECKING

# Names are imported on demand, so that a function which only needs `Job` does not load the engine.
_MODULES = {
    "Agent": "api.agent",
    "Change": "model.records",
    "ConfigError": "model.errors",
    "FilecueError": "model.errors",
    "Held": "model.records",
    "Job": "model.job",
    "PathMissingError": "model.errors",
    "StateError": "model.errors",
    "WaitResult": "model.records",
    "Watch": "api.watch",
    "claim": "api.wait",
    "wait": "api.wait",
    "watch": "api.watch",
}

if TYPE_CHECKING:
    from filecue.api.agent import Agent as Agent
    from filecue.api.wait import claim as claim
    from filecue.api.wait import wait as wait
    from filecue.api.watch import Watch as Watch
    from filecue.api.watch import watch as watch
    from filecue.model.errors import ConfigError as ConfigError
    from filecue.model.errors import FilecueError as FilecueError
    from filecue.model.errors import PathMissingError as PathMissingError
    from filecue.model.errors import StateError as StateError
    from filecue.model.job import Job as Job
    from filecue.model.records import Change as Change
    from filecue.model.records import Held as Held
    from filecue.model.records import WaitResult as WaitResult

    __version__: str
else:  # A type checker that saw `__getattr__` would let any misspelt name pass.
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            value = importlib.import_module("importlib.metadata").version("filecue")
        elif name in _MODULES:
            value = getattr(importlib.import_module(f"filecue.{_MODULES[name]}"), name)
        else:
            raise AttributeError(f"module 'filecue' has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES, "__version__"})

    # An application's first use would come within its loop, and stall that. The command and a `call` need less.
    if not {"filecue_command", "filecue_backends.system.warm"} & sys.modules.keys():
        for _name in ("wait", "watch"):
            __getattr__(_name)
