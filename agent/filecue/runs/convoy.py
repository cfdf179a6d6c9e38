"""Very short runs that share one slot.

For a job of a few milliseconds, the look, the sync and the trips between threads cost more than the job. So a backlog
of them goes in convoys: their looks share a trip, their starts share a commit, and their actions then take turns.
"""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from filecue.config.schema import Step
from filecue.model.runs import Run
from filecue_backends.blocking.threads import Threads
from filecue_backends.executor import Executor, Exit, MissedItsTurn, Receipts

_MOST_IN_A_CONVOY = 16
_LONGEST = 0.2


def lasts(step: Step) -> float:
    """No action starts later than this after the first of its convoy.

    A command's thread checks its file once more. A handler starts on the loop, so its look must still be fresh.
    """
    return 0.04 if step.handler else _LONGEST


class _Member(NamedTuple):
    attempt: str
    receipt: int
    future: "asyncio.Future[Any]"
    command: Callable[[], Exit] | None = None


class Convoy:
    """One action has the turn at a time. Those that cannot have theirs go back into the queue, as `MissedItsTurn`.

    A receipt keeps a crash from repeating one that has succeeded. A failure has none, so the convoy ends there.
    Each member is popped exactly once: by `_next`, perhaps in a thread, or by `_end`.
    """

    def __init__(self, threads: Threads, receipts: Receipts, lasts: float) -> None:
        self._threads, self._receipts, self.lasts = threads, receipts, lasts
        self._waiting: deque[_Member] = deque()
        self._finished: deque[tuple[asyncio.Future[Any], Exit | Exception]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._until = 0.0
        self._has_ended = False

    @property
    def is_empty(self) -> bool:
        return self._timer is None

    def _join(self, attempt: str, command: Callable[[], Exit] | None, set_out: Callable[[], None]) -> _Member:
        if self._has_ended:
            raise MissedItsTurn
        loop = asyncio.get_running_loop()
        self._waiting.append(member := _Member(attempt, self._receipts.waits(attempt), loop.create_future(), command))
        if self._timer is None:
            self._timer, self._until = loop.call_later(self.lasts, self._end), time.monotonic() + self.lasts
            loop.call_soon(set_out)  # By then, those whose starts shared its commit have joined.
        return member

    def _next(self, *, is_first: bool = False) -> _Member | None:
        with contextlib.suppress(IndexError):
            if is_first or time.monotonic() < self._until:  # A busy loop runs the timer late.
                member = self._waiting.popleft()
                self._receipts.waits_no_more(member.receipt)
                return member
        return None

    def _end(self, _: object = None) -> None:
        assert self._timer
        self._timer.cancel()
        self._has_ended = True
        while member := self._next(is_first=True):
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

    def submit(self, attempt: str, command: Callable[[], Exit]) -> "asyncio.Future[Exit]":
        return self._join(attempt, command, self._start_thread).future

    def _start_thread(self) -> None:
        self._threads.submit(self._run_commands, lasting=True).add_done_callback(self._end)

    def _run_commands(self) -> None:
        member = self._next(is_first=True)
        while member and member.command:
            outcome: Exit | Exception
            try:
                outcome = member.command()
            except Exception as error:
                outcome = error
            if has_succeeded := isinstance(outcome, Exit) and outcome.is_success:
                self._receipts.has_succeeded(member.attempt)
            self._finished.append((member.future, outcome))
            member = self._next() if has_succeeded else None

    # Handlers pass the turn on in the loop.

    async def take_turn(self, attempt: str) -> None:
        """If it returns, `pass_on` must follow."""
        member = self._join(attempt, None, lambda: self._give_turn(self._next(is_first=True)))
        try:
            await member.future
        except asyncio.CancelledError:
            self._end()
            raise

    def pass_on(self, attempt: str, *, has_succeeded: bool) -> None:
        if has_succeeded:
            self._receipts.has_succeeded(attempt)
        self._give_turn(self._next() if has_succeeded else None)

    def _give_turn(self, member: _Member | None) -> None:
        if member and not member.future.cancelled():
            member.future.set_result(None)
        else:
            self._end()


class Convoys:
    """How many runs of a job may share a slot, by how long its latest ones took."""

    def __init__(self, threads: Threads, executor: Executor) -> None:
        self._threads, self._executor = threads, executor
        self._paces: dict[tuple[str, str | None], float] = {}  # Seconds for an action, by source and route.
        self._receipts: Receipts | None = None
        self._wants_receipts = False

    def note_pace(self, run: Run, seconds: float) -> None:
        key, seconds = (run.source, run.route), min(max(seconds, 1e-6), 1)
        self._paces[key] = 0.9 * self._paces.get(key, seconds) + 0.1 * seconds

    def may_pay(self, run: Run) -> bool:
        return 4 * self._paces.get((run.source, run.route), math.inf) <= _LONGEST

    def size(self, run: Run, lasts: float, available: int) -> int:
        """As many as take half the time that the convoy `lasts`."""
        size = min(int(0.5 * lasts / self._paces[run.source, run.route]), _MOST_IN_A_CONVOY, available)
        self._wants_receipts |= size > 1 and not self._receipts
        return size if self._receipts else 1

    async def prepare(self) -> None:
        """The file of receipts is made only for an agent that has a use for it."""
        if self._wants_receipts:
            self._receipts, self._wants_receipts = await self._executor.receipts(), False

    def new(self, lasts: float) -> Convoy:
        assert self._receipts
        return Convoy(self._threads, self._receipts, lasts)
