"""What a watch has handed on, and what its consumer has acknowledged."""

import asyncio
import time

import anyio

from filecue.detect.context import Context
from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry, with_others
from filecue.runtime.tasks import Pulse
from filecue.store import deliveries, location, snapshots
from filecue.store.database import Db
from filecue.store.deliveries import Attempt
from filecue_backends.system import notebook
from filecue_backends.system.notebook import Notebook

_LINGER = 0.02
_TOUCH_EVERY = 3600.0


class Ledger:
    """A note goes into the notebook at once, where it survives a kill, and into the state with others a moment later.

    Whoever next takes the snapshot's turn replays what a crash has left in the notebook. A note for which that has no
    room is safe only once it is committed, so after making one, wait for `commit` unless the ledger `is_safe`.
    An acknowledged change stays taken until its commit, so that nothing else writes its row meanwhile.
    """

    def __init__(self, monitor: Monitor, name: str, attempts: dict[str, Attempt], last_round: int) -> None:
        self._monitor, self._context = monitor, monitor.context
        self._path = location.notebook(self._context.db.path, name)
        self._making: asyncio.Future[Notebook | None] | None = None
        self._notebook: Notebook | None = None
        self._attempts = attempts
        self._stored = set(attempts)  # The paths that have an attempt in the state.
        self._unsaved: dict[str, Attempt | None] = {}
        self._acknowledged: list[Entry] = []
        self._has_notes = self._has_ended = False
        self._begun = self._committed = self._needed = last_round  # Each round of notes is one commit.
        self._pulse = Pulse()
        self.is_open = True

    @classmethod
    async def load(cls, monitor: Monitor, name: str) -> "Ledger":
        context = monitor.context
        last_round = await context.db.read(deliveries.last_round, context.snapshot)
        return cls(monitor, name, await attempts_so_far(context), last_round)

    async def get_ready(self) -> None:
        """Call before taking changes. A watch that never gets one then costs no room on the disk."""
        if self._making is None:
            self._making = self._context.engine.threads.submit(lambda: Notebook.make(self._path))
        if not self._making.done():
            await asyncio.wait([self._making])
        self._notebook = self._making.result()

    # Making notes

    def delay_of(self, entry: Entry) -> float:
        """What is left of the delay that was asked for, which after a restart the monitor knows nothing of."""
        last = self._attempts.get(entry.path)
        if last and last.not_before and last.version == deliveries.version_of(entry.update()):
            return max(last.not_before - time.time(), 0)
        return 0

    def count(self, entries: list[Entry]) -> list[int]:
        """The number of this attempt at each. It counts from before the consumer has them, since they may kill it."""
        known, newer = self._attempts, []
        for entry in entries:
            version = entry.stat or deliveries.version_of(entry.update())
            newer.append((entry.path, deliveries.next_attempt(known.get(entry.path), version)))
        self._note_attempts(newer)
        return [attempt.number for _, attempt in newer]

    def uncount(self, entries: list[Entry]) -> None:
        """They have not reached the consumer after all."""
        counted = ((entry.path, self._attempts[entry.path]) for entry in entries)
        self._note_attempts([(path, one.replace(number=one.number - 1)) for path, one in counted])

    def put_off(self, entry: Entry, delay: float) -> None:
        if delay:
            self._note_attempts([(entry.path, self._attempts[entry.path].replace(not_before=time.time() + delay))])

    def acknowledge(self, entries: list[Entry]) -> None:
        """All of them, or after a crash in this very moment, none."""
        self._note(deliveries.note_of_acknowledgements([entry.update() for entry in with_others(entries)]))
        self._acknowledged += entries
        for entry in entries:
            del self._attempts[entry.path]
            if entry.path in self._stored:
                self._unsaved[entry.path] = None
            else:
                del self._unsaved[entry.path]

    def _note_attempts(self, newer: list[tuple[str, Attempt]]) -> None:
        self._note(deliveries.note_of_attempts(newer))
        self._attempts.update(newer)
        self._unsaved.update(newer)

    def _note(self, note: bytes) -> None:
        assert self.is_open
        if not (self._notebook and self._notebook.append(self._begun + 1, note)):
            self._needed = self._begun + 1
        elif self._has_notes:
            return
        self._has_notes = True
        self._pulse.fire()

    # Committing them

    @property
    def is_safe(self) -> bool:
        return self._committed >= self._needed

    async def commit(self) -> bool:
        """Wait until the notes made so far are safe. False if the ledger has ended without that."""
        needed = self._needed
        await self._pulse.wait_for(lambda: self._committed >= needed or self._has_ended)
        return self._committed >= needed

    async def run(self) -> None:
        """Until it is cancelled, or a commit fails."""
        db, snapshot = self._context.db, self._context.snapshot
        try:
            while True:
                if await self._pulse.wait_for(lambda: self._has_notes, time.monotonic() + _TOUCH_EVERY):
                    await self._pulse.wait_for(lambda: not self.is_safe, time.monotonic() + _LINGER)
                    with anyio.CancelScope(shield=True):
                        await self._commit()
                else:  # Or its snapshot would count as unused.
                    await db.write(snapshots.touch, [snapshot])
        finally:
            self.is_open = False
            try:
                with anyio.CancelScope(shield=True):
                    await self._close()
            finally:
                self._has_ended = True
                self._pulse.fire()

    async def _commit(self) -> None:
        entries, unsaved, snapshot = self._acknowledged, self._unsaved, self._context.snapshot
        self._acknowledged, self._unsaved, self._has_notes = [], {}, False
        self._stored.difference_update(unsaved)
        self._stored.update(path for path, attempt in unsaved.items() if attempt)
        self._begun = round_ = self._begun + 1

        def save(db: Db, _: object) -> None:
            deliveries.save_attempts(db, snapshot, unsaved)
            deliveries.end_round(db, snapshot, round_)

        is_worth_a_sync = bool(entries) or any(attempt and attempt.not_before for attempt in unsaved.values())
        await self._monitor.acknowledge(entries, save, synced=is_worth_a_sync)
        self._committed += 1
        self._pulse.fire()

    async def _close(self) -> None:
        engine = self._context.engine
        if engine.is_inherited:
            return
        try:
            if self._has_notes and self._committed == self._begun:
                await self._commit()
        finally:
            if self._making and (made := await asyncio.shield(self._making)):
                await engine.threads.submit(made.close)
                if self._committed == self._begun:
                    await engine.threads.submit(lambda: notebook.remove(self._path))


async def attempts_so_far(context: Context) -> dict[str, Attempt]:
    db, snapshot, long_ago = context.db, context.snapshot, time.time() - context.engine.settings.retention
    if attempts := await db.read(deliveries.attempts, snapshot):
        await db.write(deliveries.drop_attempts, snapshot, long_ago)
    return attempts
