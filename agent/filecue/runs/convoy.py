"""Very short runs that share one slot.

For a job of a few milliseconds, the look, the sync and the trips between threads cost more than the job. So a backlog
of them goes in convoys: their looks share a trip, their starts share a commit, and their actions then take turns.
"""

import asyncio
from collections import deque

from filecue.config.schema import Step
from filecue_backends.executor import MissedItsTurn, Receipts

MOST_IN_A_CONVOY = 16
LONGEST = 0.2


def lasts(step: Step) -> float:
    """No action starts later than this after the first of its convoy.

    A command's thread checks its file once more. A handler starts on the loop, so its look must still be fresh.
    """
    return 0.04 if step.handler else LONGEST


class Convoy:
    """One action has the turn at a time. Those that cannot have theirs go back into the queue, as `MissedItsTurn`.

    A receipt keeps a crash from repeating one that has succeeded. A failure has none, so the convoy ends there.
    """

    def __init__(self, receipts: Receipts, lasts: float) -> None:
        self._receipts, self._lasts = receipts, lasts
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._is_taken = self._has_ended = False
        self._until = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self.turns = 0

    async def take_turn(self, attempt: str) -> int:
        """Returns what `pass_on` must be given."""
        loop, receipt = asyncio.get_running_loop(), self._receipts.waits(attempt)
        try:
            if self._is_taken and not self._has_ended:
                await self._wait(loop)
            self._is_taken = True
            self._until = self._until or loop.time() + self._lasts
            if self._has_ended or loop.time() > self._until:  # A busy loop runs the timer late.
                self._end()
                raise MissedItsTurn
        finally:
            self._receipts.waits_no_more(receipt)
        self.turns += 1
        return receipt

    def pass_on(self, receipt: int, *, has_succeeded: bool) -> None:
        if not has_succeeded:
            self._end()
            return
        self._receipts.has_succeeded(receipt)
        if not self._waiting:
            self._is_taken = False
            self._stop_timer()
        elif (waiter := self._waiting.popleft()).cancelled():
            self._end()
        else:
            waiter.set_result(None)

    async def _wait(self, loop: asyncio.AbstractEventLoop) -> None:
        self._waiting.append(waiter := loop.create_future())
        self._timer = self._timer or loop.call_at(self._until, self._end)
        try:
            await waiter
        except asyncio.CancelledError:
            self._end()
            raise

    def _end(self) -> None:
        self._has_ended = True
        self._stop_timer()
        while self._waiting:
            if not (waiter := self._waiting.popleft()).cancelled():
                waiter.set_result(None)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
