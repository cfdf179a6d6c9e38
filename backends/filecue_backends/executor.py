"""What filecue needs in order to run the commands of steps, and the records that cross that line."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

WRITTEN_LIMIT = 1 << 20
_HEAD, _TAIL = 64 * 1024, 192 * 1024


class Output:
    """The beginning and the end of what commands print."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        room = _HEAD - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-_TAIL]
        self.size += len(data)

    def __bytes__(self) -> bytes:
        return bytes(self._head + _gap(self.size - _HEAD - _TAIL) + self._tail)

    @staticmethod
    def since(kept: bytes, seen: int) -> tuple[bytes, int]:
        """From the bytes of an `Output`: what was printed after the first `seen`, and how much was in all."""
        gap = re.match(rb"\n\[([\d,]+) bytes left out\]\n\Z", kept[_HEAD:-_TAIL])
        if gap is None:
            return kept[seen:], len(kept)
        tail_begins = _HEAD + int(gap[1].replace(b",", b""))
        missed = _gap(tail_begins - max(seen, _HEAD))
        return kept[seen:_HEAD] + missed + kept[-_TAIL:][max(seen - tail_begins, 0) :], tail_begins + _TAIL


def _gap(dropped: int) -> bytes:
    return f"\n[{dropped:,} bytes left out]\n".encode() if dropped > 0 else b""


class Forkable(list[str]):
    """The argv of a Python program, for which a fork of a warm interpreter may stand in."""

    def __init__(self, argv: Sequence[str], warm_argv: Sequence[str], warm_env: Mapping[bytes, bytes]) -> None:
        """`warm_argv` runs a `warm.Server`. A command's environment must have all the names of `warm_env`."""
        super().__init__(argv)
        self.warm_argv, self.warm_env = warm_argv, warm_env


class Launch(NamedTuple):
    """One command. Both callables are called in another thread."""

    attempt: str  # A short name that no other attempt has. After a crash, what is left of it is known by this.
    argv: Sequence[str]
    cwd: str
    env: Mapping[bytes, bytes]
    timeout: float | None
    output: Output
    run_file: Callable[[], bytes]  # The content of FILECUE_RUN_FILE.
    on_start: Callable[[int, float], None]  # Gets the pid and the time.
    notes_its_end: bool = False  # So that `recover` can tell when it ended.
    user: str | None = None  # Another user to run it as. `env` is then laid over what a login would set.


class Exit(NamedTuple):
    code: int  # Negative for a signal.
    began: float | None
    seconds: float
    timed_out: bool
    written: bytes  # To FILECUE_OUTPUT, up to one byte past WRITTEN_LIMIT.
    was_stopped: bool

    @property
    def is_plain_success(self) -> bool:
        """What it has written may yet fail it, and would be lost with all but a commit."""
        return not (self.code or self.timed_out or self.was_stopped or self.written)


Submit = Callable[[Callable[[], Exit]], "asyncio.Future[Exit]"]
"""Has a thread call the function, which blocks."""


class CannotStartNow(Exception):
    """The host is short of something. Nothing has run, and a later try may work."""


class MissedItsTurn(Exception):
    """Its turn in a shared slot did not come in time, or its file has changed meanwhile. Nothing has run."""


class Remains(NamedTuple):
    """What became of the attempts that a crash cut short, as far as that can still be told."""

    succeeded: set[str]
    never_begun: set[str]
    ended_at: dict[str, int]  # In ns, for those that noted their end.


class Receipts(Protocol):
    """Notes on attempts that `recover` goes by, since the state hears of them only later. Any thread may make them."""

    may_block: bool  # Then `has_succeeded` is not for the loop.

    def waits(self, attempt: str) -> int:
        """It is on record as running, but has not begun. Returns what `waits_no_more` is given."""

    def waits_no_more(self, place: int) -> None: ...

    def has_succeeded(self, attempt: str) -> None: ...


class Executor(Protocol):
    async def run(self, launch: Launch, submit: Submit | None = None) -> Exit:
        """Raises OSError if the program cannot be started, and `CannotStartNow` or `MissedItsTurn`.

        A timeout or a cancellation ends all the processes of the command, and waits for that. Without `submit`, the
        command has a thread to itself.
        """

    async def receipts(self) -> Receipts | None:
        """None if they cannot be kept now."""

    async def recover(
        self, attempts: set[str], leaders: Mapping[int, float], on_survivors: Callable[[set[int]], None]
    ) -> Remains:
        """End what is left of these attempts. `leaders` has the pids that are on record, with their starting times."""
