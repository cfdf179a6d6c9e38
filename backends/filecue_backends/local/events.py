"""The event backend: watchfiles, shared by all who want hints about folders.

A watcher cannot take new paths, holds the GIL while it arms, and is one of 128 inotify instances that a user may
have. So folders are watched singly, never recursively, by a few watchers of bounded size, and a new watcher absorbs
the small ones before it. watchfiles loses events without a word: whoever listens here must also sweep.
"""

import asyncio
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable

from filecue_backends.blocking import threads
from filecue_backends.filesystem import Listener
from filecue_backends.paths import split

_A_CROWD, _TIME_TO_GATHER = 10, 0.3
_MAX_WATCHERS = 32
_MAX_REPLACED = 4
_RETRY_AFTER = 30.0
_DEBOUNCE_MS = 50
_SLOWEST_STEPS = 5
# A replaced watcher's last steps. Together they outlast the debounce, and on a busy machine they stretch with it.
_LAST_STEPS, _LAST_STEP_MS = 16, 4


class _Watcher:
    """One `watchfiles.watch` in a thread. It is its own stop event: the first `is_set` proves that it is armed.

    watchfiles hands events on when two checks in a row find the same number, and asks `is_set` before each check. So
    the pause is made there, before every other check: an event then waits for the end of one step, and not of two.
    """

    def __init__(self, folders: set[str], step_ms: int, hint: Callable[[str], None], tell: "_Tell") -> None:
        self.folders = folders
        self.armed: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self.last_check = math.inf
        self.skipped: set[str] = set()
        self._step_ms, self._hint, self._tell = step_ms, hint, tell
        self._checks = 0
        self._rest = threading.Lock()  # A sleep that can be cut short, for less than an Event costs.
        self._rest.acquire()
        self._wanted = tuple(folders)
        self.thread = threads.start(self._run, "events")

    def is_set(self) -> bool:
        self._checks += 1
        if self._checks == 1:
            self._tell((self, None))
        elif self._checks % 2 == 0:
            self._rest.acquire(timeout=self._step_ms / 1000)
        return self._checks >= self.last_check

    def stop(self, *, hands_on: bool = False) -> None:
        """Stopping discards what it has collected, unless it first `hands_on` that."""
        self._step_ms = _LAST_STEP_MS
        self.last_check = min(self.last_check, self._checks + 2 * _LAST_STEPS if hands_on else 0)
        if self._rest.locked():
            self._rest.release()

    def _collect(self, _verb: object, path: str) -> bool:
        self._hint(path)
        return False  # watchfiles logs every batch that it yields, at INFO, into the host application's log.

    def _run(self) -> None:
        import watchfiles

        try:
            # One folder that is gone or unreadable would fail them all.
            self.skipped = {folder for folder in self._wanted if not os.access(folder, os.R_OK, effective_ids=True)}
            # Each argument is passed, or a WATCHFILES_* variable would decide it. A rust_timeout erases events.
            for _ in watchfiles.watch(
                *(folder for folder in self._wanted if folder not in self.skipped),
                watch_filter=self._collect,
                debounce=_DEBOUNCE_MS,
                step=0,
                stop_event=self,
                rust_timeout=0,
                debug=False,
                force_polling=False,
                recursive=False,
                ignore_permission_denied=False,
            ):
                pass
        except Exception as error:
            self._tell((self, error))


_Tell = Callable[[tuple[_Watcher, Exception | None]], None]


class Events:
    """`EventSource` for any number of listeners.

    A folder that has listeners is owned by one watcher, waits to be armed, or has failed and has a time for its next
    try. A watcher that loses its last folder goes on for a moment, so that no hint falls between it and its successor.
    Idle CPU is traded against latency by `step_ms`, and against the stall of arming by `folders_per_watcher`.
    """

    def __init__(self, step_ms: int, folders_per_watcher: int) -> None:
        self._step_ms, self._folders_per_watcher = step_ms, folders_per_watcher
        self._listeners: dict[str, dict[Hashable, Listener]] = {}
        self._owner: dict[str, _Watcher] = {}
        self._unarmed: set[str] = set()
        self._failed: dict[str, tuple[str, float]] = {}
        self._watchers: list[_Watcher] = []
        self._deaths: deque[float] = deque(maxlen=4)
        self._round: asyncio.Event | None = None  # While one arms. It is set at its end.
        self._rounds_begun = self._last_whole_round = self._callers = 0
        self._hints = threads.Mailbox(self._dispatch)
        self._news = threads.Mailbox(self._on_news)

    def subscribe(self, folder: str, token: Hashable, listener: Listener, *, renew: bool = False) -> None:
        self._listeners.setdefault(folder, {})[token] = listener
        if (renew or folder not in self._owner) and time.monotonic() >= self._failed.get(folder, ("", 0.0))[1]:
            self._unarmed.add(folder)

    def unsubscribe(self, folder: str, token: Hashable) -> None:
        listeners = self._listeners.get(folder, {})
        listeners.pop(token, None)
        if not listeners:
            self._listeners.pop(folder, None)
            self._failed.pop(folder, None)
            self._unarmed.discard(folder)
            self._disown(folder)

    def problem(self, folder: str) -> str | None:
        return None if folder in self._owner else self._failed.get(folder, ("events are not armed yet", 0.0))[0]

    async def arm(self) -> None:
        """Those who call during one round of arming share the next."""
        needed = self._rounds_begun + 1
        self._callers += 1
        try:
            while self._last_whole_round < needed:
                await (self._round.wait() if self._round else self._lead_a_round())
        finally:
            self._callers -= 1

    async def _lead_a_round(self) -> None:
        self._round = asyncio.Event()
        try:
            if self._callers >= _A_CROWD and self._unarmed:  # More will follow, and each round arms some folders again.
                await asyncio.sleep(_TIME_TO_GATHER)
            await self._let_replaced_watchers_end()
            self._rounds_begun += 1
            size, waiting = max(self._folders_per_watcher, len(self._listeners) // _MAX_WATCHERS), list(self._unarmed)
            for first in range(0, len(waiting), size):
                fresh = self._unarmed.intersection(waiting[first : first + size])
                self._unarmed -= fresh
                try:
                    await self._arm(fresh, size)
                except asyncio.CancelledError:
                    self._unarmed |= fresh & self._listeners.keys()  # Others wait for some of these.
                    raise
            self._last_whole_round = self._rounds_begun
        finally:
            self._round.set()
            self._round = None

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.stop()
        await threads.join((watcher.thread for watcher in self._watchers), patience=2)

    async def _let_replaced_watchers_end(self) -> None:
        """Each keeps its instance for a moment, and folders that come one by one would have us take all 128."""
        ending = [watcher.thread for watcher in self._watchers if watcher.last_check < math.inf]
        if self._unarmed:
            await threads.join(ending[: 1 - _MAX_REPLACED], patience=1)

    async def _arm(self, fresh: set[str], size: int) -> None:
        self._watchers = [watcher for watcher in self._watchers if watcher.thread.is_alive()]
        merged = set(fresh)
        for watcher in sorted(self._watchers, key=lambda watcher: len(watcher.folders)):
            if len(watcher.folders) <= max(2 * len(merged), 200) and len(merged) + len(watcher.folders) <= size:
                merged |= watcher.folders
        # Absorbing holds watches twice for a moment, which can be what reaches the limit.
        error = fresh and await self._start(merged) and await self._start(fresh)
        for folder in fresh & self._listeners.keys():
            if error:
                self._disown(folder)
                pause = 0 if isinstance(error, FileNotFoundError) else _RETRY_AFTER
                self._failed[folder] = (_explain(error), time.monotonic() + pause)

    async def _start(self, folders: set[str]) -> Exception | None:
        # Every watcher wakes once a step. Where there are many, and a long settle hides it, each wakes less often.
        needed = math.ceil(len(self._listeners) / self._folders_per_watcher)
        steps = min(max(needed, 1), _SLOWEST_STEPS) if self._step_ms >= 100 else 1
        watcher = _Watcher(set(folders), self._step_ms * steps, self._hints.post, self._news.post)
        self._watchers.append(watcher)
        try:
            await asyncio.wait([watcher.armed], timeout=10)
            error = watcher.armed.result() if watcher.armed.done() else TimeoutError("arming took too long")
        except asyncio.CancelledError:
            watcher.stop()
            raise
        finally:
            watcher.folders = set()
        if error is None:
            for folder in folders & self._listeners.keys():
                self._disown(folder)
                if folder in watcher.skipped:
                    self._deafen(folder, "it could not be watched", pause=1)
                else:
                    self._owner[folder] = watcher
                    watcher.folders.add(folder)
                    self._failed.pop(folder, None)
        if not watcher.folders:
            watcher.stop()
        return error

    def _disown(self, folder: str) -> None:
        if watcher := self._owner.pop(folder, None):
            watcher.folders.discard(folder)
            if not watcher.folders:
                watcher.stop(hands_on=True)

    def _deafen(self, folder: str, reason: str, pause: float) -> None:
        self._disown(folder)
        self._failed[folder] = (reason, time.monotonic() + pause)
        for token, listener in list(self._listeners.get(folder, {}).items()):
            listener.on_deaf(token)

    def _on_news(self, news: tuple[_Watcher, Exception | None]) -> None:
        watcher, error = news
        if not watcher.armed.done():
            watcher.armed.set_result(error)
        elif error is not None:
            # `_start` may not have taken note of the arming yet.
            asyncio.get_running_loop().call_later(0.01, self._on_death, watcher, error)

    def _on_death(self, watcher: _Watcher, error: Exception) -> None:
        self._deaths.append(now := time.monotonic())
        keeps_dying = len(self._deaths) == self._deaths.maxlen and now - self._deaths[0] < _RETRY_AFTER
        for folder in list(watcher.folders):
            self._deafen(folder, _explain(error), _RETRY_AFTER if keeps_dying else 0)

    def _dispatch(self, path: str) -> None:
        parent, name = split(path)
        for folder, subject in ((parent, name), (path, None)):
            if listeners := self._listeners.get(folder):
                for token, listener in listeners.items():
                    listener.on_hint(token, subject)


def _explain(error: Exception) -> str:
    text = str(error)
    if "MaxFilesWatch" in text or "watch limit" in text:
        return "the inotify watch limit is reached (fs.inotify.max_user_watches)"
    if "Too many open files" in text:
        return "the limit of inotify instances (fs.inotify.max_user_instances) or of open files is reached"
    if "Unable to decode path" in text:
        return "a name that is not UTF-8 stopped the watcher"
    return f"the watcher failed: {text}"
