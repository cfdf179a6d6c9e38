"""The connection to the state file.

A transaction is a plain function that runs from BEGIN to COMMIT in aiosqlite's thread. So it costs one trip to that
thread, and no cancellation can cut it in half. Writes that wait together share one commit and one sync.
"""

import asyncio
import contextlib
import functools
import itertools
import operator
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import aiosqlite

from filecue.model.errors import StateError, WriteRefusedError
from filecue.store import opening
from filecue_backends.system import inheritance

T = TypeVar("T")
Item = TypeVar("Item")
P = ParamSpec("P")
Db = sqlite3.Connection
_Write = tuple[Callable[[Db, list[Any]], Sequence[Any]], Any, "asyncio.Future[Any]"]  # A function, and an item for it.


class _Connection(aiosqlite.Connection):
    def call(self, function: Callable[[Db], T]) -> "asyncio.Future[T]":
        """As aiosqlite's `_execute`, but it needs no task to await it."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._running and (db := self._connection):
            self._tx.put_nowait((future, lambda: function(db)))
        else:
            future.set_exception(ValueError("Connection closed"))
        return future

    def has_thread(self) -> bool:
        thread: Any = getattr(self, "_thread", self)  # Before aiosqlite 0.22, the connection was the thread.
        return bool(thread.is_alive())


class _Failure(Exception):
    def __init__(self, error: StateError, may_pass: bool) -> None:
        self.error, self.may_pass = error, may_pass


class Database:
    """One connection. Writes are committed in the order in which they were made, each whole or not at all.

    One that fails is tried again alone, so that those which shared its commit do not fail with it. Callbacks drive the
    commits: a task could be cancelled, as `asyncio.run` does to all, just when others need their last writes.
    """

    def __init__(
        self,
        path: str,
        on_trouble: Callable[[StateError | None], None] | None = None,
        on_commit: Callable[[str], None] = lambda _: None,
    ) -> None:
        """With `on_trouble`, a write that meets a full disk waits for room. It hears the error, and None at its end."""
        self.path = path
        self.trouble: StateError | None = None
        self._on_trouble, self._on_commit = on_trouble, on_commit
        self._closing = False
        self._waiting: list[_Write] = []
        self._is_due = self._needs_sync = False
        self._synchronous: str | None = None  # As the connection has it now.
        self._lingering: asyncio.TimerHandle | None = None
        self._linger = 0.0  # What that was set for.
        self._again: deque[tuple[list[_Write], str]] = deque()  # These go first, each with its `synchronous`.
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._connection = _Connection(self._connect, iter_chunk_size=64)

    async def open(self) -> None:
        await self._connection

    async def close(self) -> None:
        self._closing = True
        self._flush()
        while not self._is_idle.is_set():
            await self._is_idle.wait()
        await self._connection.close()
        while self._connection.has_thread():
            await asyncio.sleep(0.001)

    def stop_waiting(self) -> None:
        """Make whatever waits for a lock or for room fail now."""
        self._closing = True

    async def read(self, function: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await self._run(lambda db: function(db, *args, **kwargs), None)
        except _Failure as failure:
            raise failure.error from None

    def write(
        self, function: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Future[T]":
        """Done once it is on disk. It happens even if nobody waits, and `function` may be called more than once."""
        self._needs_sync = True
        return self.write_unsynced(lambda db: function(db, *args, **kwargs))

    def write_unsynced(self, function: Callable[[Db], T]) -> "asyncio.Future[T]":
        """As `write`, but a power cut can undo it, whole, until the next `write` that changes something is done."""
        return self._add(_each, function, 0)

    def write_alike(
        self, function: Callable[[Db, list[Item]], Sequence[T]], item: Item, *, linger: float = 0
    ) -> "asyncio.Future[T]":
        """As `write`. Items that follow each other go to `function` in one call, which returns a result for each.

        For up to `linger` seconds, it waits for another write whose commit it can share.
        """
        self._needs_sync = True
        return self._add(function, item, linger)

    def _add(self, function: Callable[[Db, list[Item]], Sequence[T]], item: Item, linger: float) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._waiting.append((function, item, future))
        if not linger:
            self._flush()
        elif not self._is_due and (self._lingering is None or linger < self._linger):
            if self._lingering:
                self._lingering.cancel()
            self._lingering, self._linger = loop.call_later(linger, self._flush), linger
        return future

    def _flush(self) -> None:
        self._is_due = bool(self._waiting)
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
        if self._is_due and self._is_idle.is_set():
            self._is_idle.clear()
            asyncio.get_running_loop().call_soon(self._commit_next)  # With all that this turn of the loop writes.

    def _commit_next(self) -> None:
        if self._again:
            group, synchronous = self._again.popleft()
        elif self._is_due:
            group, self._waiting, self._is_due = self._waiting, [], False
            synchronous, self._needs_sync = "FULL" if self._needs_sync else "NORMAL", False
        else:
            self._is_idle.set()
            return
        committing = self._run(lambda db: _carry_out(db, group), synchronous)
        committing.add_done_callback(functools.partial(self._after_commit, group, synchronous))

    def _after_commit(self, group: list[_Write], synchronous: str, done: "asyncio.Future[list[Any]]") -> None:
        error = done.exception()
        if isinstance(error, _Failure) and error.may_pass and self._on_trouble and not self._closing:
            self._again.appendleft((group, synchronous))
            asyncio.get_running_loop().call_later(0.5, self._commit_next)
            self._note_trouble(error.error)
            return
        error = error.error if isinstance(error, _Failure) else error
        concerns_all = isinstance(error, StateError) and not isinstance(error, WriteRefusedError)
        if error and len(group) > 1 and not concerns_all:
            self._again.extendleft(([write], synchronous) for write in reversed(group))
        else:
            for at, (_, _, future) in enumerate(group):
                if future.done():
                    continue
                if error:
                    future.set_exception(error)
                else:
                    future.set_result(done.result()[at])
        self._commit_next()
        if not error:
            self._note_trouble(None)
            self._on_commit(self.path)

    def _note_trouble(self, error: StateError | None) -> None:
        earlier, self.trouble = self.trouble, error
        if self._on_trouble and (earlier is None) != (error is None):
            self._on_trouble(error)

    def _run(self, work: Callable[[Db], T], synchronous: str | None) -> "asyncio.Future[T]":
        """Without `synchronous`, it only reads."""

        def attempt(db: Db) -> T:
            if synchronous and synchronous != self._synchronous:
                db.execute(f"PRAGMA synchronous = {synchronous}")
                self._synchronous = synchronous
            with db:
                db.execute("BEGIN IMMEDIATE" if synchronous else "BEGIN")
                return work(db)

        def transaction(db: Db) -> T:
            try:
                return opening.when_unlocked(lambda: attempt(db), lambda: self._closing)
            except opening.ERRORS as error:
                if opening.may_pass(error):
                    # A log that is written back can be used again.
                    with inheritance.no_fork, contextlib.suppress(sqlite3.Error):
                        db.execute("PRAGMA wal_checkpoint")
                raise _Failure(opening.explain(error, self.path), opening.may_pass(error)) from error

        return self._connection.call(transaction)

    def _connect(self) -> Db:
        try:
            return opening.connect(self.path, lambda: self._closing)
        except opening.ERRORS as error:
            raise opening.explain(error, self.path) from error


def _carry_out(db: Db, writes: list[_Write]) -> list[Any]:
    results: list[Any] = []
    for function, alike in itertools.groupby(writes, operator.itemgetter(0)):
        results += function(db, [item for _, item, _ in alike])
    return results


def _each(db: Db, functions: list[Callable[[Db], T]]) -> list[T]:
    return [function(db) for function in functions]
