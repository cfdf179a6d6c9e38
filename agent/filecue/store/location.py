"""Where the state file is, and the files that go with it."""

import glob
import hashlib
import os

from filecue.model import values

OWNER_NOTE = ".owner"
IN_MEMORY = ":memory:"  # SQLite's name for a state with no file. The path of a file is always absolute here.


def find(given: str | None) -> str:
    if chosen := given or os.environ.get("FILECUE_STATE"):
        return values.absolute(chosen, "." if os.path.isabs(chosen) else os.getcwd())
    import platformdirs

    return os.path.join(platformdirs.user_state_dir("filecue"), "state.db")


def is_named(given: str | None) -> bool:
    return bool(given or os.environ.get("FILECUE_STATE"))


def identity(state: str) -> tuple[int, int] | None:
    """It differs once the file has been deleted or replaced. Blocks."""
    try:
        found = os.stat(state)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def own_files(state: str) -> tuple[str, ...]:
    return tuple(state + ending for ending in ("", "-wal", "-shm", "-journal", OWNER_NOTE))


def scratch(state: str) -> str:
    """The folder for locks, and for the files of running steps."""
    return state + ".d"


def copies(state: str) -> str:
    """The folder for what the agent fetches for its jobs."""
    return os.path.join(scratch(state), "copies")


def agent_lock(state: str) -> str:
    return os.path.join(scratch(state), "agent.lock")


def locks(state: str) -> list[str]:
    """Those of the agent and of waits, held or not. Blocks."""
    return glob.glob(os.path.join(glob.escape(scratch(state)), "*.lock"))


def bell(state: str) -> str:
    return os.path.join(scratch(state), "bell")


def turn_lock(state: str, snapshot: str) -> str:
    return _stem(state, snapshot) + ".lock"


def notebook(state: str, snapshot: str) -> str:
    """Where a watch notes what it has yet to commit."""
    return _stem(state, snapshot) + ".notes"


def _stem(state: str, snapshot: str) -> str:
    return os.path.join(scratch(state), hashlib.sha256(os.fsencode(snapshot)).hexdigest()[:32])
