"""Very short jobs that share one slot.

For a job of a few milliseconds, the trips to the disk and between threads cost more than the job. So a backlog of
them goes in convoys: one last look and one commit for all, their commands one after another, and one commit for their
ends. Each is still a run of its own, and takes the usual way through the runner.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

from filecue.model.runs import RunFile
from filecue.runs.queue import Seen
from filecue.runs.receipts import Receipts
from filecue.runs.rules.progress import Postponed
from filecue.runs.site import Feed
from filecue_backends.blocking.threads import Threads
from filecue_backends.system.processes import Process

_LONGEST = 16
# No command starts later than this after its convoy set out, so its last look is never much older.
_BREAKS_UP_AFTER = 0.2


class LeftBehind(Postponed):
    """A job ahead was slow or failed. The run goes back to the head of the queue."""


def size_for(seconds_each: float) -> int:
    return max(1, min(_LONGEST, int(0.5 * _BREAKS_UP_AFTER / max(seconds_each, 1e-6))))


class Convoy:
    def __init__(self, threads: Threads, receipts: Receipts, feed: Feed, members: int, files: list[RunFile]) -> None:
        """`files` are those of all members that need a last look."""
        self._threads, self._receipts, self._feed, self._files = threads, receipts, feed, files
        self.members = members  # That still need the slot.
        self._looked = asyncio.Event()
        self._seen: dict[str, Seen] | None = None
        self._waiting: deque[tuple[str, Process, Callable[[], int], asyncio.Future[int]]] = deque()
        self._finished: deque[tuple[asyncio.Future[int], int | Exception]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._has_left = False

    async def look(self) -> dict[str, Seen]:
        if self._seen is None:
            self._seen = {}
            try:
                self._seen = await self._feed.look(self._files)
            finally:
                self._looked.set()
        await self._looked.wait()
        return self._seen

    def submit(self, stem: str, process: Process, command: Callable[[], int]) -> "asyncio.Future[int]":
        """Those that come in one turn of the loop go together, as members do whose starts shared a commit."""
        loop = asyncio.get_running_loop()
        if self._has_left:
            raise LeftBehind
        if not self._waiting:
            loop.call_soon(self._set_out)
        self._waiting.append((stem, process, command, future := loop.create_future()))
        return future

    def _set_out(self) -> None:
        self._has_left = True
        self._timer = asyncio.get_running_loop().call_later(_BREAKS_UP_AFTER, self._break_up)
        self._threads.submit(self._run_commands, lasting=True).add_done_callback(self._break_up)

    def _run_commands(self) -> None:
        with self._receipts.writer() as write_receipt, contextlib.suppress(IndexError):
            while True:
                stem, process, command, future = self._waiting.popleft()
                try:
                    outcome: int | Exception = command()
                except Exception as error:
                    outcome = error
                if outcome == 0 and not process.was_cut_short:
                    write_receipt(stem)
                self._finished.append((future, outcome))
                if outcome != 0:  # A failure has no receipt, so it is recorded before anything else starts.
                    return

    def _break_up(self, _: object = None) -> None:
        """It races with the thread for what still waits, and each command is popped by only one of them."""
        assert self._timer
        self._timer.cancel()
        with contextlib.suppress(IndexError):
            while True:
                self._finished.append((self._waiting.pop()[-1], LeftBehind()))
        while self._finished:
            future, outcome = self._finished.popleft()
            future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)
