"""Which queued run starts next: the oldest of the monitor that has had the least."""

import asyncio
import itertools
import math
import time
from collections import Counter, OrderedDict, deque

from anyio.abc import TaskGroup

from filecue.model.runs import Run, RunFile
from filecue.runs import convoy
from filecue.runs.receipts import Receipts
from filecue.runs.runner import Runner
from filecue.runs.site import Site
from filecue.runtime.tasks import Pulse, task_group
from filecue.store import runs
from filecue.store.database import Db

_READ_AHEAD = 256  # Runs, shared among the lanes.
_MOST_LANES = 32  # Further ones wait in line, so that choosing costs the same with any number of monitors.
_FILES_AHEAD = 10_000
# Runs in a `wait` step take no slot, but each has a monitor and a lock file.
_MOST_WAITING = 500
# Without a rest, a long queue would be tried run by run, at full speed, against a server or share that is down.
_REST_AFTER_OUTAGE = 0.5

_Lane = tuple[str, str]  # source and chain
_Head = tuple[Run, list[RunFile]]


class Dispatcher:
    def __init__(self, site: Site, *, closes_batches: bool = False) -> None:
        self._site, self._closes_batches = site, closes_batches
        self.paused: set[str] = set()
        self.runners: dict[int, Runner] = {}
        self.changed = Pulse()  # A run has let go, or there is nothing more to start.
        self._wake = Pulse()
        self._has_news = True
        self._heads: dict[_Lane, deque[_Head]] = {}  # Read ahead; admission checks each again.
        self._unread: OrderedDict[_Lane, None] = OrderedDict()  # These may hold more that could start.
        self._lanes_of: dict[str, set[_Lane]] = {}
        self._paces: dict[tuple[str, str | None], float] = {}  # Seconds for a command, by source and route.
        self._receipts = Receipts(site.db.path)
        self._capped: set[_Lane] = set()
        self._resting: set[_Lane] = set()
        self._slots: Counter[str] = Counter()
        self._turns = itertools.count(1)
        self._last_turn: dict[str, int] = {}
        self._next_due = 0.0
        self._rereads_all = True
        self._group: TaskGroup

    @property
    def is_idle(self) -> bool:
        return not (self.runners or self._has_news)

    def queued(self, source: str, chain: str, due: float) -> None:
        """A run has been queued, or may now be able to start. `due` is not later than its time."""
        self._lanes_of.setdefault(source, set()).add((source, chain))
        self._unread[source, chain] = None
        if due:
            self._next_due = min(self._next_due, 0 if self._closes_batches else due)
        self._nudge()

    def opened(self) -> None:
        """A monitor or inbox has become able to look at its files."""
        self._nudge()

    def reread(self) -> None:
        """Anything may have changed: the configuration, or the queue through another process."""
        self._rereads_all = True
        self._nudge()

    def _nudge(self) -> None:
        self._has_news = True
        self._wake.fire()

    async def run(self) -> None:
        async with task_group() as self._group:
            while True:
                seen = self._wake.fired
                await self._read()
                self._start_runs()
                if self._wake.fired == seen and not self._lanes_to_read():
                    self._has_news = False
                    self.changed.fire()
                    # Bounded, since the wall clock can be set while we sleep.
                    await self._wake.wait(time.monotonic() + min(self._next_due - time.time(), 10))

    def _start_runs(self) -> None:
        while head := self._pick():
            for runner in self._with_followers(head):
                self.runners[runner.run.seq] = runner
                self._group.start_soon(self._attend, runner)

    def _with_followers(self, head: _Head) -> list[Runner]:
        """The runners for one slot: a convoy if its jobs are short and many wait, and otherwise one."""
        site, run = self._site, head[0]
        runners, waiting = [Runner(site, *head, self._on_slot_free)], self._heads.get((run.source, run.chain), deque())
        size = min(convoy.size_for(self._paces.get((run.source, run.route), math.inf)), len(waiting) // 2)
        if size < 2 or not runners[0].can_join_convoy():
            return runners
        while len(runners) < size and waiting[0][0].route == run.route:
            if not (follower := Runner(site, *waiting[0], self._on_slot_free)).can_join_convoy():
                break
            runners.append(follower)
            waiting.popleft()
        if runners[1:]:
            files = [file for runner in runners for file in runner.present]
            shared = convoy.Convoy(site.engine.threads, self._receipts, site.feeds[run.source], len(runners), files)
            for runner in runners:
                runner.convoy = shared
        return runners

    async def _read(self) -> None:
        db = self._site.db
        if self._rereads_all:
            self._rereads_all, self._next_due = False, 0
            self._heads.clear()
            for source, chain in await db.read(runs.lanes):
                self._lanes_of.setdefault(source, set()).add((source, chain))
                self._unread[source, chain] = None
        if self._next_due <= time.time():
            self._next_due = math.inf
            due = await db.read(runs.next_due)
            if due and (due <= time.time() or self._closes_batches):
                for lane in await db.write(runs.wake, time.time(), batches_too=self._closes_batches):
                    self._heads.pop(lane, None)
                    self._unread[lane] = None
                due = await db.read(runs.next_due)
            self._next_due = min(self._next_due, due or math.inf)
        if lanes := self._lanes_to_read():
            ahead = max(_READ_AHEAD // len(self._unread), 1)
            for lane in lanes:
                del self._unread[lane]
            taken = {seq: runner.run.chain for seq, runner in self.runners.items()}
            limits = [self._max_runs(lane[1]) for lane in lanes]
            # Before the read: a run that ends during it must have these lanes read again.
            self._capped.update(lane for lane, limit in zip(lanes, limits, strict=True) if limit)
            for lane, heads in zip(lanes, await db.read(_read_heads, lanes, limits, taken, ahead), strict=True):
                if heads:
                    self._heads[lane] = deque(heads)
                    self._unread[lane] = None

    def _max_runs(self, name: str) -> int | None:
        chain = self._site.config.chains.get(name)
        return chain.max_runs if chain else None

    def _lanes_to_read(self) -> list[_Lane]:
        if not self._has_free_slot():
            return []
        unread = (lane for lane in self._unread if lane not in self._heads and self._may_start(lane[0]))
        return list(itertools.islice(unread, max(_MOST_LANES - len(self._startable()), 0)))

    def _startable(self) -> list[_Lane]:
        return [lane for lane in self._heads if self._may_start(lane[0]) and not self._is_held_up(lane)]

    def _has_free_slot(self) -> bool:
        slots, limit = self._slots.total(), self._site.config.settings.concurrency
        return slots < limit and not self._site.is_stopping

    def _may_start(self, source: str) -> bool:
        if not source:
            return True
        table, feed = self._site.config.sources.get(source), self._site.feeds.get(source)
        if table is None or feed is None or not feed.is_open or source in self.paused:
            return False
        return self._slots[source] < (table.concurrency or math.inf)

    def _pick(self) -> _Head | None:
        if not self._has_free_slot():
            return None
        if not (lanes := self._startable()):
            return None
        lane = min(lanes, key=lambda at: (self._slots[at[0]], self._last_turn.get(at[0], 0), self._heads[at][0][0].seq))
        head = self._heads[lane].popleft()
        if not self._heads[lane]:
            del self._heads[lane]
        self._slots[lane[0]] += 1
        self._last_turn[lane[0]] = next(self._turns)
        return head

    def _end_rest(self, lane: _Lane) -> None:
        self._resting.discard(lane)
        self._nudge()

    def _is_held_up(self, lane: _Lane) -> bool:
        if lane in self._resting or len(self.runners) - self._slots.total() < _MOST_WAITING:
            return lane in self._resting
        return any(runner.run.chain == lane[1] and not runner.has_slot for runner in self.runners.values())

    def _free_slot(self, runner: Runner) -> None:
        if runner.seconds is not None:
            key, seconds = (runner.run.source, runner.run.route), min(runner.seconds, 1)
            self._paces[key] = 0.9 * self._paces.get(key, seconds) + 0.1 * seconds
        if runner.convoy:
            runner.convoy.members -= 1
            if runner.convoy.members:
                return
        self._slots[runner.run.source] -= 1
        if not self._slots[runner.run.source]:
            del self._slots[runner.run.source]

    def _on_slot_free(self, runner: Runner) -> None:
        self._free_slot(runner)
        if self._rereads_all or self._lanes_to_read():  # An older run, or another monitor's, may be waiting unseen.
            self._nudge()
        else:
            self._start_runs()

    async def _attend(self, runner: Runner) -> None:
        run = runner.run
        try:
            await runner.go()
        finally:
            del self.runners[run.seq]
            if runner.has_slot:
                self._free_slot(runner)
            if runner.met_outage:
                self._resting.add((run.source, run.chain))
                asyncio.get_running_loop().call_later(_REST_AFTER_OUTAGE, self._end_rest, (run.source, run.chain))
            if runner.was_refused or (runner.run.started and runner.run.status == "queued" and not runner.run.due):
                self._heads.pop((run.source, run.chain), None)  # What was read ahead is stale, or out of order.
            self._unread |= dict.fromkeys((*self._lanes_of.get(run.source, ()), *self._capped))
            self._capped.clear()
            self._nudge()
            self.changed.fire()


def _read_heads(
    db: Db, lanes: list[_Lane], limits: list[int | None], taken: dict[int, str], ahead: int
) -> list[list[_Head]]:
    found = []
    for (source, chain), max_runs in zip(lanes, limits, strict=True):
        room = ahead
        if max_runs is not None:
            room = min(room, max_runs - len(runs.under_way(db, chain) | {s for s in taken if taken[s] == chain}))
        heads = runs.heads(db, source, chain, ahead + len(taken), only_begun=room <= 0)
        heads = [run for run in heads if run.seq not in taken][: room if room > 0 else ahead]
        found.append(_with_files(db, heads))
    return found


def _with_files(db: Db, heads: list[Run]) -> list[_Head]:
    """Of batches, only as many as keep the memory small."""
    heads = heads[: _FILES_AHEAD // max(len(runs.files(db, heads[0].seq)), 1) + 1] if heads else []
    files = runs.files_of(db, [run.seq for run in heads])
    return [(run, files[run.seq]) for run in heads]
