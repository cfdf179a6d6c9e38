"""Very short commands that share one slot.

For a job of a few milliseconds, the trips to the disk and between threads cost more than the job. So a backlog of them
goes in convoys: their starts share one commit, one thread runs them in turn, and their ends share another commit.
"""

import asyncio
import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from filecue_backends.blocking.threads import Threads
from filecue_backends.executor import SHARED_SLOT_LASTS, Executor, Exit, Launch, MissedItsTurn, Remains
from filecue_backends.local.stats import stat_of, status_of
from filecue_backends.system.processes import Process, outcome_of

_RECEIPT_WIDTH = 32
_RECEIPTS_KEPT = 16_384  # More than can await their commit at the highest concurrency.


class Receipts:
    """A note of each command in a convoy that has succeeded, so that a crash before the commit does not repeat it.

    It is a ring in one file, and is never synced: a receipt that is lost only lets its job repeat. Every method blocks.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._places = itertools.count()

    @contextlib.contextmanager
    def writer(self) -> Iterator[Callable[[str], None]]:
        fd = -1

        def write(attempt: str) -> None:
            offset = next(self._places) % _RECEIPTS_KEPT * _RECEIPT_WIDTH
            with contextlib.suppress(OSError):
                os.pwrite(fd, attempt.encode().ljust(_RECEIPT_WIDTH), offset)

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.callback(os.close, fd := os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))
            yield write

    def read(self) -> set[str]:
        with contextlib.suppress(FileNotFoundError), open(self._path, encoding="latin-1") as file:
            return set(file.read().replace("\0", " ").split())
        return set()


class Convoy:
    """`Executor` for the commands that come in one turn of the loop, as those do whose starts shared a commit.

    Each waiting command is popped exactly once: by the thread, which runs it, or by `_break_up`, which leaves it
    behind. A failure has no receipt, so the convoy ends there, and the failure is recorded before more is started.
    """

    def __init__(
        self, parent: Executor, threads: Threads, receipts: Receipts, run: Callable[[Launch, Process], Exit]
    ) -> None:
        self._parent, self._threads, self._receipts, self._run = parent, threads, receipts, run
        self._waiting: deque[tuple[Launch, Process, asyncio.Future[Exit]]] = deque()
        self._finished: deque[tuple[asyncio.Future[Exit], Exit | Exception]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, launch: Launch) -> Exit:
        loop = asyncio.get_running_loop()
        if self._timer:
            raise MissedItsTurn
        if not self._waiting:
            loop.call_soon(self._set_out)
        process, future = Process(launch.on_start), loop.create_future()
        self._waiting.append((launch, process, future))
        outcome: Exit = await outcome_of(process, future)
        return outcome

    def shared_slot(self) -> Executor:
        return self._parent.shared_slot()

    async def recover(
        self, attempts: set[str], leaders: Mapping[int, float], on_survivors: Callable[[set[int]], None]
    ) -> Remains:
        return await self._parent.recover(attempts, leaders, on_survivors)

    def _set_out(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(SHARED_SLOT_LASTS, self._break_up)
        self._threads.submit(self._run_in_turn, lasting=True).add_done_callback(self._break_up)

    def _run_in_turn(self) -> None:
        with self._receipts.writer() as write_receipt, contextlib.suppress(IndexError):
            for turn in itertools.count():
                launch, process, future = self._waiting.popleft()
                try:
                    if turn and not _is_untouched(launch):
                        raise MissedItsTurn
                    outcome = self._run(launch, process)
                except Exception as error:
                    self._finished.append((future, error))
                    return
                if outcome.code == 0 and not process.was_cut_short:
                    write_receipt(launch.attempt)
                self._finished.append((future, outcome))
                if outcome.code:
                    return

    def _break_up(self, _: object = None) -> None:
        assert self._timer
        self._timer.cancel()
        with contextlib.suppress(IndexError):
            while True:
                self._finished.append((self._waiting.pop()[-1], MissedItsTurn()))
        while self._finished:
            future, outcome = self._finished.popleft()
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)


def _is_untouched(launch: Launch) -> bool:
    """The last look came before the commands ahead ran. If anything has moved since, the run needs a new one."""
    try:
        return all(stat_of(status_of(os.stat(path))) == stat for path, stat in launch.inputs)
    except OSError:
        return False
