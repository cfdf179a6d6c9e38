"""Very short runs that share one slot.

For a job of a few milliseconds, the look, the sync and the trips between threads cost more than the job. So a backlog
of them goes in convoys: their looks share a trip, their starts share a commit, and their actions then take turns.
"""

import asyncio
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from filecue.model.runs import RunFile
from filecue_backends.blocking.threads import Threads
from filecue_backends.executor import Exit, MissedItsTurn, Receipts
from filecue_backends.local.stats import stat_of
from filecue_backends.system import linux

LASTS = 0.2  # No action starts later than this after the first member has joined.


@dataclass(slots=True)
class _Member:
    seq: int
    attempt: str
    files: list[RunFile]
    receipt: int
    future: "asyncio.Future[Any]"
    command: Callable[[], Exit] | None
    is_local: bool


def _is_untouched(files: list[RunFile]) -> bool:
    """Other actions come between a member's look and its turn. Blocks."""
    try:
        return all(stat_of(os.stat(file.path)) == file.stat for file in files if file.stat)
    except OSError:
        return False


def _is_untouched_in_memory(files: list[RunFile]) -> bool:
    """For files on a local disk. It never blocks, and is also false if the kernel cannot tell at once."""
    return all(linux.stat_from_memory(file.path) == file.stat for file in files if file.stat)


class Convoy:
    """One action has the turn at a time, oldest first, and starts only if its file has just been found untouched.

    One that cannot goes back into the queue, as `MissedItsTurn`. A receipt keeps a crash from repeating one that has
    succeeded. Any other outcome has to be committed before more is started, so the convoy ends there.

    Each member is popped exactly once: by `_next`, perhaps in a thread, or by `_end`.
    """

    def __init__(self, threads: Threads, receipts: Receipts, seqs: Iterable[int]) -> None:
        """It sets out once each of those runs has joined or left."""
        self._threads, self._receipts, self._awaited = threads, receipts, set(seqs)
        self._waiting: deque[_Member] = deque()
        self._finished: deque[tuple[asyncio.Future[Any], Exit | Exception]] = deque()
        self._handler: _Member | None = None  # The one that has the turn,
        self._turn_began = 0.0  # and since when.
        self._timer: asyncio.TimerHandle | None = None
        self._until = math.inf
        self._has_ended = False

    def leave(self, seq: int) -> None:
        """That run is no longer to be waited for."""
        if self._handler and self._handler.seq == seq:  # It was stopped before its handler could begin.
            self._end()
        if seq not in self._awaited:
            return
        self._awaited.remove(seq)
        if self._waiting and not self._awaited:
            self._waiting = deque(sorted(self._waiting, key=lambda member: member.seq))
            if self._waiting[0].command:
                self._threads.submit(self._run_commands, lasting=True).add_done_callback(self._end)
            else:
                self._give_turn()

    def _join(
        self,
        seq: int,
        attempt: str,
        files: list[RunFile],
        command: Callable[[], Exit] | None,
        *,
        is_local: bool = False,
    ) -> _Member:
        if self._has_ended:
            raise MissedItsTurn
        loop = asyncio.get_running_loop()
        member = _Member(seq, attempt, files, self._receipts.waits(attempt), loop.create_future(), command, is_local)
        self._waiting.append(member)
        if self._timer is None:
            self._timer, self._until = loop.call_later(LASTS, self._end), time.monotonic() + LASTS
        self.leave(seq)
        return member

    def _is_late(self) -> bool:
        return time.monotonic() > self._until  # A busy loop runs the timer late.

    def _next(self) -> _Member | None:
        return None if self._is_late() else self._pop()

    def _pop(self) -> _Member | None:
        try:
            member = self._waiting.popleft()
        except IndexError:
            return None
        self._receipts.waits_no_more(member.receipt)
        return member

    def _end(self, _: object = None) -> None:
        assert self._timer
        self._timer.cancel()
        self._has_ended = True
        while member := self._pop():
            self._finished.append((member.future, MissedItsTurn()))
        while self._finished:
            future, outcome = self._finished.popleft()
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    # Commands follow each other in one thread, and the loop hears of them together.

    def submit(
        self, seq: int, attempt: str, files: list[RunFile], command: Callable[[], Exit]
    ) -> "asyncio.Future[Exit]":
        return self._join(seq, attempt, files, command).future

    def _run_commands(self) -> None:
        while (member := self._next()) and member.command:
            if not _is_untouched(member.files):
                self._finished.append((member.future, MissedItsTurn()))
                continue
            try:
                outcome = member.command()
            except Exception as error:
                self._finished.append((member.future, error))
                return
            if outcome.is_plain_success:
                self._receipts.has_succeeded(member.attempt)
            self._finished.append((member.future, outcome))
            if not outcome.is_plain_success:
                return

    # Handlers pass the turn on in the loop. They wait for it before anything is made for their attempts, since all that
    # is alive for so long costs the garbage collector dearly.

    async def line_up(self, seq: int, attempt: str, files: list[RunFile], *, is_local: bool) -> None:
        """Returns when the run has the turn, or has missed it. `begin_turn` tells which."""
        try:
            await self._join(seq, attempt, files, None, is_local=is_local).future
        except MissedItsTurn:
            pass
        except asyncio.CancelledError:
            self._end()
            raise

    async def begin_turn(self, seq: int) -> None:
        """Call with nothing between this and the handler. Raises `MissedItsTurn`, or `end_turn` must follow."""
        if (member := self._handler) is None or member.seq != seq:
            raise MissedItsTurn
        is_known = member.is_local and _is_untouched_in_memory(member.files)
        if not (is_known or await self._is_untouched_in_time(member.files)) or self._is_late():
            self._give_turn()
            raise MissedItsTurn
        self._turn_began = time.time()

    async def _is_untouched_in_time(self, files: list[RunFile]) -> bool:
        checking = self._threads.submit(lambda: _is_untouched(files))
        await asyncio.wait([checking], timeout=LASTS)  # Its share may hang.
        return checking.done() and checking.result()

    def end_turn(self, *, has_receipt: bool) -> tuple[float, float]:
        """Returns when the turn began, and how many seconds it took."""
        assert self._handler
        span = self._turn_began, max(time.time() - self._turn_began, 0)
        if has_receipt:
            self._receipts.has_succeeded(self._handler.attempt)
            self._give_turn()
        else:
            self._end()
        return span

    def _give_turn(self) -> None:
        self._handler = member = self._next()
        if member and not member.future.cancelled():
            member.future.set_result(None)
        else:
            self._end()
