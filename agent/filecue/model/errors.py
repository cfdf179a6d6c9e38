"""The errors that a user can meet, each with its exit code."""


class FilecueError(Exception):
    """The base of filecue's errors. The message is meant for people."""

    exit_code = 4


class ConfigError(FilecueError, ValueError):
    """Wrong options or configuration. `problems` has one line for each."""

    exit_code = 2

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class PathMissingError(FilecueError):
    """A path that was required is not there."""

    exit_code = 3


class StateError(FilecueError):
    """The state file cannot be used."""


class WriteRefusedError(StateError):
    """The state refused one write, and is sound otherwise."""


class RefusedError(FilecueError):
    """What an operator has asked for cannot be done to that run or file as it is."""


class LoginError(FilecueError):
    """Files cannot be looked at as the user that was asked for."""
