"""Opening the state file: refusing what is not ours, and bringing its format up to date. All of this blocks."""

import contextlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from filecue.model.errors import StateError, WriteRefusedError
from filecue.model.text import show
from filecue.store import location
from filecue_backends.local import mounts
from filecue_backends.system import inheritance
from filecue_backends.system.locks import Lock

T = TypeVar("T")

APPLICATION_ID = 0x46435545  # "FCUE"
MIGRATIONS = os.path.join(os.path.dirname(__file__), "migrations")
OLDEST_SQLITE = (3, 26)  # That of RHEL 8.
# SQLite notices only damage to its own structure. Damage to a value shows when that is decoded.
ERRORS = (sqlite3.Error, UnicodeDecodeError, json.JSONDecodeError, msgspec.DecodeError)
_LOCKED_FOR_AT_MOST = 60.0
# The disk of a rootless container, and two that are polled because they can be shared, but mostly are not.
_LOCAL_AFTER_ALL = ("fuse.fuse-overlayfs", "vxfs", "acfs")
# Closing any descriptor of a file drops the locks that other connections in this process hold on it.
_creating = threading.Lock()


class _Connection(sqlite3.Connection):
    """One that a forked child closes at once.

    A child has none of its parent's POSIX locks. While an inherited connection is open, SQLite believes that it has,
    and takes none for a new connection either. The parent then deletes the log that the child is writing to.
    """

    was_forked_in_use = False

    def close(self) -> None:
        with inheritance.no_fork:
            super().close()

    def drop_in_child(self, *, was_at_rest: bool) -> None:
        if was_at_rest:
            self.close()
            return
        import ctypes

        # Closing, as the end of the interpreter would, rolls the parent's transaction back in memory that both share.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        _Connection.was_forked_in_use = True


def refuse_unsafe_fork() -> None:
    """Does not block."""
    if _Connection.was_forked_in_use:
        raise StateError(
            "this process was forked while its parent was in the middle of a long use of a state file, so SQLite is "
            'not safe in it; start it by "spawn" or "forkserver"'
        )


def prepare(path: str) -> Iterator[str | tuple[str]]:
    """Make the file, private to its user, and yield its real path. A disk operation."""
    yield os.path.dirname(path)
    try:
        _refuse_share(path, path)  # By name first, which works on a share that hangs.
        real = os.path.realpath(path)
        _refuse_share(path, real)
        os.makedirs(os.path.dirname(real), 0o700, exist_ok=True)
        if os.path.isdir(real):
            raise StateError(f"the state file {show(path)} is a folder")
        with inheritance.no_fork, _creating, contextlib.suppress(FileExistsError):
            os.close(os.open(real, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        os.makedirs(location.scratch(real), 0o700, exist_ok=True)
    except OSError as error:
        raise StateError(f"cannot make the state file {show(path)}: {error.strerror}") from error
    yield (real,)


def _refuse_share(path: str, real: str) -> None:
    mount, kind = mounts.place_of(real)
    if mount.remote and kind not in _LOCAL_AFTER_ALL:
        raise StateError(
            f"the state file {show(path)} is on a network or FUSE mount ({kind}), where SQLite is not safe; "
            "put it on a local disk"
        )


def connect(path: str, given_up: Callable[[], bool]) -> sqlite3.Connection:
    with inheritance.no_fork, _creating:
        db = _Connection(path, timeout=0, isolation_level=None, cached_statements=256, check_same_thread=False)
        inheritance.withheld.add(db)
    try:
        when_unlocked(lambda: _set_up(db, path), given_up)
    except BaseException:
        db.close()
        raise
    return db


def when_unlocked(attempt: Callable[[], T], given_up: Callable[[], bool]) -> T:
    """SQLite's own wait cannot be interrupted, and backs off so far that a busy writer would starve the others."""
    give_up = time.monotonic() + _LOCKED_FOR_AT_MOST
    while True:
        try:
            with inheritance.no_fork:
                return attempt()
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or given_up() or time.monotonic() > give_up:
                raise
        time.sleep(0.002)


def _set_up(db: sqlite3.Connection, path: str) -> None:
    scripts = sorted(name for name in os.listdir(MIGRATIONS) if name.endswith(".sql"))
    _require_sqlite(db)
    version = _version(db, path, len(scripts))
    if version == 0:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 8388608"):
        db.execute(f"PRAGMA {pragma}")
    if version < len(scripts):
        with db:
            db.execute("BEGIN IMMEDIATE")
            version = _version(db, path, len(scripts))  # Another process may have been quicker.
            if 0 < version < len(scripts) and any(Lock(lock).is_held() for lock in location.locks(path)):
                raise StateError(
                    f"an agent, wait or watch of an older filecue is running on {show(path)}; stop it first"
                )
            for script in scripts[version:]:
                for statement in _statements(os.path.join(MIGRATIONS, script)):
                    db.execute(statement)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {len(scripts)}")
    db.execute("PRAGMA foreign_keys = ON")  # Only now, or a table that is made anew would take its children along.


def _require_sqlite(db: sqlite3.Connection) -> None:
    needs = f"filecue needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later, with its JSON functions"
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StateError(f"{needs}; this Python uses {sqlite3.sqlite_version}")
    try:
        db.execute("SELECT json_array()")
    except sqlite3.OperationalError as error:
        if _code(error) != sqlite3.SQLITE_ERROR:
            raise
        raise StateError(f"{needs}; this Python's was built without them") from None


def _version(db: sqlite3.Connection, path: str, newest: int) -> int:
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or tables):
        raise StateError(f"{show(path)} is another program's database, not a filecue state file")
    if version > newest:
        raise StateError(
            f"the state file {show(path)} is from a newer filecue (format {version}; this one knows {newest}); upgrade"
        )
    return int(version)


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit the transaction that makes a migration all or nothing."""
    statement = ""
    with open(script, encoding="utf-8") as lines:
        for line in lines:
            statement += line
            if sqlite3.complete_statement(statement):
                yield statement
                statement = ""


def out_of_order() -> sqlite3.Error:
    """For a query that has given a row whose key it did not ask for.

    SQLite trusts that a table is sorted, so it does that if damage has changed a key. A reader that goes on from the
    last key would get the same row for ever.
    """
    error = sqlite3.DatabaseError("its rows are out of order")
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def may_pass(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)


def explain(error: Exception, path: str) -> StateError:
    """For one of `ERRORS`."""
    code, file = _code(error), f"the state file {show(path)}"
    is_no_text = str(error).startswith("Could not decode")  # That message quotes the query and the row.
    if is_no_text or not isinstance(error, sqlite3.Error) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        cause = "a value is not UTF-8" if is_no_text else error
        return StateError(f"{file} is damaged ({cause}); restore it, or move it away to start from a new baseline")
    if code == sqlite3.SQLITE_FULL or (code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) and _has_no_room(path)):
        return StateError(f"cannot write {file}: its disk is full")
    if code == sqlite3.SQLITE_BUSY:
        return StateError(f"{file} is kept locked by another process")
    if code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_ERROR, 0):
        return WriteRefusedError(f"{file} refused a statement: {error}")
    return StateError(f"cannot use {file}: {error}")


def _has_no_room(path: str) -> bool:
    with contextlib.suppress(OSError):
        room = os.statvfs(os.path.dirname(path))
        return room.f_bavail * room.f_frsize < 1 << 16
    return False
