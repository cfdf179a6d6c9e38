"""Which queued run starts next: the oldest of the monitor that has had the least."""

import asyncio
import functools
import itertools
import math
import time
from collections import Counter, OrderedDict, defaultdict, deque

from filecue.model.runs import Lane, Run, RunFile
from filecue.runs.convoy import Convoy
from filecue.runs.locks import Locks
from filecue.runs.pace import Pace
from filecue.runs.queue import queue_time
from filecue.runs.runner import Outcome, Runner, Services
from filecue.runs.slots import Slot
from filecue.runs.workers import Workers
from filecue.runtime.tasks import Pulse, task_group
from filecue.store import run_files, runs
from filecue.store.database import Db
from filecue_backends.executor import Receipts

_READ_AHEAD = 256  # Runs, shared among the lanes.
_MOST_LANES = 32  # Further ones wait in line, so that choosing costs the same with any number of monitors.
_FILES_AHEAD = 10_000
# Runs in a `wait` step take no slot, but each has a monitor and a lock file.
_MOST_WAITING = 500
# Without a rest, a long queue would be tried run by run, at full speed, against a server or share that is down.
_REST_AFTER_OUTAGE = 0.5

_Head = tuple[Run, list[RunFile]]


class Dispatcher:
    """It reads the queue ahead and hands out slots. What it has read may be stale, since admission checks again.

    A lane with a run that could start is in `_heads` or `_unread`. A run has at most one runner. A slot is taken for
    as long as any of the runs that share it needs it. A lane whose locks have no room is passed over.

    Each chain that raises alarms has one spare slot beyond `concurrency`, so that it never waits behind long jobs.
    """

    def __init__(self, services: Services, *, closes_batches: bool = False) -> None:
        self._services, self._queue, self._db = services, services.queue, services.engine.db
        self._closes_batches = closes_batches
        self.runners: dict[int, Runner] = {}
        self.changed = Pulse()  # A run has let go, or there is nothing more to start.
        self._looked_at = -1  # How often the queue had been stirred when there was last nothing more to start.
        self._heads: dict[Lane, deque[_Head]] = {}
        self._unread: OrderedDict[Lane, None] = OrderedDict()
        self._lanes_of: dict[str, tuple[Lane, ...]] = {}
        self._long: set[Lane] = set()  # These had more runs than were read.
        self._paces: defaultdict[tuple[str, str | None], Pace] = defaultdict(Pace)  # By source and route.
        self._receipts: Receipts | None = None  # They are made only for an agent that has a use for them.
        self._wants_receipts = False
        self._capped: set[Lane] = set()
        self._resting: set[Lane] = set()
        self._locks = Locks(services.config)
        self._slots: Counter[str] = Counter()
        self._slot_of: dict[int, set[int]] = {}  # For each run that has a slot, all the runs that still share it.
        self._spare_slots: dict[str, int] = {}  # The run that has each, by chain.
        self._turns = itertools.count(1)
        self._last_turn: dict[str, int] = {}
        self._next_due = 0.0
        self._rereads_all = False

    @property
    def is_idle(self) -> bool:
        return not self.runners and self._looked_at == self._queue.stirred.fired

    @property
    def busy(self) -> int:
        """The runs that have a slot."""
        return len(self._slot_of)

    async def run(self) -> None:
        stirred = self._queue.stirred
        async with task_group() as group:
            workers = Workers(group)
            while True:
                seen, self._looked_at = stirred.fired, -1  # Also when only a delay has run out, it is idle no longer.
                if self._wants_receipts:
                    self._receipts, self._wants_receipts = await self._services.executor.receipts(), False
                await self._read()
                while picked := self._pick():
                    self._fill_slot(workers, *picked)
                if stirred.fired == seen and not self._lanes_to_read():
                    if not self.runners:
                        workers.dismiss_idle()
                    self._looked_at = seen
                    self.changed.fire()
                    await stirred.wait(time.monotonic() + self._next_due - queue_time())

    def _fill_slot(self, workers: Workers, lane: Lane, head: _Head) -> None:
        runners = self._with_followers(lane, head)
        sharers = {runner.run.seq for runner in runners}
        for runner in runners:
            self.runners[runner.run.seq], self._slot_of[runner.run.seq] = runner, sharers
            workers.start_soon(functools.partial(self._attend, runner, lane))

    def _runner(self, lane: Lane, head: _Head) -> Runner:
        run, files = head
        return Runner(self._services, run, files, Slot(self, run, self._paces[run.source, run.route], lane.locks))

    def on_unlocked(self, run: Run) -> None:
        if self._locks.release(run.seq):
            self._queue.stirred.fire()

    def _with_followers(self, lane: Lane, head: _Head) -> list[Runner]:
        """The runners for one slot: several if their jobs are very short and many wait, and otherwise one."""
        run, runners = head[0], [self._runner(lane, head)]
        if lane.locks or not (waiting := self._heads.get(lane)):
            return runners
        # Near the end of the queue, some are left for the other slots.
        size = min(runners[0].slot.pace.convoy_size(), len(waiting) + 1 if lane in self._long else len(waiting) // 2)
        if size < 2 or not runners[0].can_share_a_slot(self._receipts):
            return runners
        if (receipts := self._receipts) is None:
            self._wants_receipts = True
            return runners
        while len(runners) < size and waiting[0][0].route == run.route:
            if not (follower := self._runner(lane, waiting[0])).is_one_action:
                break
            runners.append(follower)
            waiting.popleft()
        if not waiting:
            del self._heads[lane]
        if len(runners) > 1:
            convoy = Convoy(self._services.engine.threads, receipts, (runner.run.seq for runner in runners))
            for runner in runners:
                runner.slot.convoy = convoy
        return runners

    def _take_news(self) -> None:
        news = self._queue.take_news()
        self._note_lanes(news.lanes)
        self._rereads_all |= news.is_sweeping
        if news.due < math.inf:
            self._next_due = min(self._next_due, 0 if self._closes_batches else news.due)

    def _note_lanes(self, lanes: list[Lane]) -> None:
        for lane in lanes:
            if lane not in (known := self._lanes_of.get(lane.source, ())):
                self._lanes_of[lane.source] = (*known, lane)
            self._unread[lane] = None

    async def _read(self) -> None:
        db = self._db
        self._take_news()
        if self._rereads_all:
            self._rereads_all, self._next_due = False, 0
            self._heads.clear()
            self._note_lanes(await db.read(runs.lanes))
        if self._next_due <= queue_time():
            self._next_due = math.inf
            due = await db.read(runs.next_due)
            if due and (due <= queue_time() or self._closes_batches):
                for lane in await db.write(runs.wake, queue_time(), batches_too=self._closes_batches):
                    self._heads.pop(lane, None)
                    self._unread[lane] = None
                due = await db.read(runs.next_due)
            self._next_due = min(self._next_due, due or math.inf)
        if lanes := self._lanes_to_read():
            ahead = max(_READ_AHEAD // len(self._unread), 1)
            for lane in lanes:
                del self._unread[lane]
            taken = {seq: runner.run.chain for seq, runner in self.runners.items()}
            limits = [self._max_runs(lane.chain) for lane in lanes]
            # Before the read: a run that ends during it must have these lanes read again.
            self._capped.update(lane for lane, limit in zip(lanes, limits, strict=True) if limit)
            for lane, heads in zip(lanes, await db.read(_read_heads, lanes, limits, taken, ahead), strict=True):
                if heads:
                    self._heads[lane] = deque(heads)
                    self._unread[lane] = None
                (self._long.add if len(heads) == ahead else self._long.discard)(lane)

    def _max_runs(self, name: str) -> int | None:
        chain = self._services.config.current.chains.get(name)
        return chain.max_runs if chain else None

    def _lanes_to_read(self) -> list[Lane]:
        alarms = [lane for lane in self._with_spare_slots() if lane in self._unread and lane not in self._heads]
        if alarms or not self._has_free_slot():
            return alarms
        unread = (lane for lane in self._unread if lane not in self._heads and self._may_start(lane))
        return list(itertools.islice(unread, max(_MOST_LANES - len(self._startable()), 0)))

    def _with_spare_slots(self) -> list[Lane]:
        """The lanes that could start a run in one."""
        if self._queue.is_closing or not (lanes := self._lanes_of.get("")):
            return []
        chains = self._services.config.current.alarm_chains
        return [at for at in lanes if at.chain in chains and at.chain not in self._spare_slots and self._may_start(at)]

    def _startable(self) -> list[Lane]:
        return [lane for lane in self._heads if self._may_start(lane) and not self._is_held_up(lane)]

    def _has_free_slot(self) -> bool:
        return self._slots.total() < self._services.config.current.settings.concurrency and not self._queue.is_closing

    def _may_start(self, lane: Lane) -> bool:
        if lane.locks and not self._locks.have_room(lane.locks):
            return False
        if not (name := lane.source):
            config = self._services.config.current
            is_paused = lane.chain in self._queue.paused and lane.chain in config.schedules
            return not is_paused or lane.chain in config.alarm_chains
        table, source = self._services.config.current.sources.get(name), self._services.sources.find(name)
        if table is None or source is None or not source.is_open or name in self._queue.paused:
            return False
        return self._slots[name] < (table.concurrency or math.inf)

    def _pick(self) -> tuple[Lane, _Head] | None:
        alarms = [lane for lane in self._with_spare_slots() if lane in self._heads and not self._is_held_up(lane)]
        if not (lanes := alarms or (self._startable() if self._has_free_slot() else [])):
            return None
        lane = min(lanes, key=self._rank) if len(lanes) > 1 else lanes[0]
        if lane.locks:
            lane = self._locks.next_in_turn(lane, sorted(lanes, key=lambda at: self._heads[at][0][0].seq))
        head = self._heads[lane].popleft()
        if not self._heads[lane]:
            del self._heads[lane]
        if alarms:
            self._spare_slots[lane.chain] = head[0].seq
        else:
            self._slots[lane.source] += 1
        self._last_turn[lane.source] = next(self._turns)
        if lane.locks:
            self._locks.take(head[0].seq, lane)
        return lane, head

    def _rank(self, lane: Lane) -> tuple[int, int, int]:
        return self._slots[lane.source], self._last_turn.get(lane.source, 0), self._heads[lane][0][0].seq

    def _end_rest(self, lane: Lane) -> None:
        self._resting.discard(lane)
        self._queue.stirred.fire()

    def _is_held_up(self, lane: Lane) -> bool:
        if lane in self._resting or len(self.runners) - self.busy < _MOST_WAITING:
            return lane in self._resting
        return any(runner.run.chain == lane.chain and seq not in self._slot_of for seq, runner in self.runners.items())

    def _leave_slot(self, run: Run) -> None:
        if (sharers := self._slot_of.pop(run.seq, None)) is None:
            return
        sharers.discard(run.seq)
        if self._spare_slots.get(run.chain) == run.seq:
            del self._spare_slots[run.chain]
            self._queue.stirred.fire()
        elif not sharers:
            self._slots[run.source] -= 1
            if not self._slots[run.source]:
                del self._slots[run.source]

    def on_slot_given_up(self, run: Run) -> None:
        self._leave_slot(run)
        if self._has_free_slot():  # Others of its convoy may still have this one.
            self._queue.stirred.fire()

    async def _attend(self, runner: Runner, lane: Lane) -> None:
        run = runner.run
        try:
            outcome = await runner.go()
        finally:
            del self.runners[run.seq]
            self._leave_slot(run)
            if lane.locks:
                self._locks.release(run.seq)
            if runner.slot.convoy:
                runner.slot.convoy.leave(run.seq)
            self.changed.fire()
        if outcome is Outcome.OUTAGE:
            self._resting.add(lane)
            asyncio.get_running_loop().call_later(_REST_AFTER_OUTAGE, self._end_rest, lane)
        elif outcome is Outcome.AGAIN:
            self._heads.pop(lane, None)
        if runner.run.locks:
            joined = lane._replace(locks=runner.run.locks)
            if joined in self._heads and run.seq < self._heads[joined][-1][0].seq:
                del self._heads[joined]  # It belongs ahead of some that have been read.
        # Its end may have freed a path, or a place under `max_runs`.
        self._unread |= dict.fromkeys((*self._lanes_of.get(run.source, ()), *self._capped))
        self._capped.clear()
        # Otherwise nothing can start, and whoever frees a slot stirs the queue.
        if self._has_free_slot() or not run.source:
            self._queue.stirred.fire()


def _read_heads(
    db: Db, lanes: list[Lane], limits: list[int | None], taken: dict[int, str], ahead: int
) -> list[list[_Head]]:
    found = []
    for lane, max_runs in zip(lanes, limits, strict=True):
        room, chain = ahead, lane.chain
        if max_runs is not None:
            room = min(room, max_runs - len(runs.under_way(db, chain) | {s for s in taken if taken[s] == chain}))
        heads = runs.heads(db, lane, room if room > 0 else ahead, but=taken, only_begun=room <= 0)
        found.append(_with_files(db, heads))
    return found


def _with_files(db: Db, heads: list[Run]) -> list[_Head]:
    """Of batches, only as many as keep the memory small."""
    heads = heads[: _FILES_AHEAD // max(len(run_files.of_run(db, heads[0].seq)), 1) + 1] if heads else []
    files = run_files.of_runs(db, [run.seq for run in heads])
    return [(run, files[run.seq]) for run in heads]
