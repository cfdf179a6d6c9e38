"""Act on files when they land."""

from typing import TYPE_CHECKING, Any

from filecue.api.wait import wait
from filecue.api.watch import Watch, watch
from filecue.model.errors import ConfigError, FilecueError, PathMissingError, StateError
from filecue.model.job import Job
from filecue.model.records import Change, Held, WaitResult

if TYPE_CHECKING:
    from filecue.api.agent import Agent

__all__ = [
    "Agent",
    "Change",
    "ConfigError",
    "FilecueError",
    "Held",
    "Job",
    "PathMissingError",
    "StateError",
    "WaitResult",
    "Watch",
    "wait",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name == "Agent":  # Whatever `wait` does not need is imported late.
        from filecue.api.agent import Agent

        return Agent
    raise AttributeError(f"module 'filecue' has no attribute {name!r}")
