"""What a watch has handed on, and what its consumer has acknowledged."""

import contextlib
import time

import anyio

from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry
from filecue.runtime.tasks import Pulse
from filecue.store import deliveries, location, snapshots
from filecue.store.database import Db
from filecue.store.deliveries import Attempt
from filecue_backends.system import journal

_LINGER = 0.02
_TOUCH_EVERY = 3600.0


class Ledger:
    """A note goes into the journal at once, where it survives a kill, and into the state with others a moment later.

    Whoever next takes the snapshot's turn replays what a crash has left in the journal. A note for which that has no
    room is safe only once it is committed, so after making one, wait for `commit` unless the ledger `is_safe`.
    An acknowledged change stays taken until its commit, so that nothing else writes its row meanwhile.
    """

    def __init__(self, monitor: Monitor, name: str, attempts: dict[str, Attempt]) -> None:
        self._monitor, self._context = monitor, monitor.context
        self._path = location.journal(self._context.db.path, name)
        self._journal: journal.Journal | None = None  # A watch that gets no change needs none.
        self._attempts = attempts
        self._stored = set(attempts)  # The paths that have an attempt in the state.
        self._unsaved: dict[str, Attempt | None] = {}
        self._acknowledged: list[Entry] = []
        self._has_notes = self._has_ended = False
        self._begun = self._committed = self._needed = 0  # Commits, by number.
        self._pulse = Pulse()
        self.is_open = True

    @classmethod
    async def load(cls, monitor: Monitor, name: str) -> "Ledger":
        context = monitor.context
        if attempts := await context.db.read(deliveries.attempts, context.snapshot):
            long_ago = time.time() - context.engine.settings.retention
            await context.db.write(deliveries.drop_attempts, context.snapshot, long_ago)
        return cls(monitor, name, attempts)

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
        self._note_attempts([(path, one._replace(number=one.number - 1)) for path, one in counted])

    def put_off(self, entry: Entry, delay: float) -> None:
        if delay:
            self._note_attempts([(entry.path, self._attempts[entry.path]._replace(not_before=time.time() + delay))])

    def acknowledge(self, entries: list[Entry]) -> None:
        """All of them, or after a crash in this very moment, none."""
        self._note(deliveries.note_of_acknowledgements([entry.update() for entry in entries]))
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
        if not (self._journal and self._journal.append(note)):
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
                        if self._committed == 1:
                            await self._open_journal()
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
        self._begun += 1
        if self._journal:
            self._journal.turn()

        def save(db: Db, _: object) -> None:
            deliveries.save_attempts(db, snapshot, unsaved)
            snapshots.touch(db, [snapshot])

        is_worth_a_sync = bool(entries) or any(attempt and attempt.not_before for attempt in unsaved.values())
        await self._monitor.acknowledge(entries, save, synced=is_worth_a_sync)
        if self._journal:
            self._journal.forget_earlier()
        self._committed += 1
        self._pulse.fire()

    async def _open_journal(self) -> None:
        with contextlib.suppress(OSError):  # Without one, each note waits for its commit.
            self._journal = await self._context.engine.threads.submit(lambda: journal.Journal(self._path))

    async def _close(self) -> None:
        engine = self._context.engine
        if engine.is_inherited:
            return
        try:
            if self._has_notes and self._committed == self._begun:
                await self._commit()
        finally:
            if self._journal:
                await engine.threads.submit(self._journal.close)
        if self._journal and self._committed == self._begun:
            await engine.threads.submit(lambda: journal.remove(self._path))
