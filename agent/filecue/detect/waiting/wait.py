"""One wait: take a turn, run a monitor until it has something or time is up, and choose what to report."""

import asyncio
import contextlib
import functools
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from operator import attrgetter

import anyio
import msgspec

from filecue.detect.monitor import Monitor
from filecue.detect.settle.entries import Entry, with_others
from filecue.detect.spec import Spec
from filecue.detect.waiting import turns
from filecue.detect.waiting.backlog import Backlog
from filecue.detect.waiting.ledger import attempts_so_far
from filecue.detect.waiting.misses import near_misses, tell_of_outages
from filecue.model import values
from filecue.model.errors import ConfigError, PathMissingError
from filecue.model.holds import HoldKind
from filecue.model.options import WaitOptions
from filecue.model.records import WaitResult
from filecue.model.selection import Selection
from filecue.model.settings import Settings
from filecue.model.text import duration, show
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import task_group
from filecue.store import deliveries, files, snapshots
from filecue.store.database import Db

_PATIENCE_PAST_TIMEOUT = 2.0
_TIME_FOR_A_POLL = 0.25
_Aside = Callable[[Monitor], Coroutine[None, None, None]]
_BYTES_FOR_ARGUMENTS = os.sysconf("SC_ARG_MAX") // 2


def effective_timeout(options: WaitOptions, settings: Settings) -> float | None:
    timeout = settings.timeout if options.timeout is None else options.timeout
    problems = list(msgspec.structs.replace(options, timeout=timeout).conflicts())
    if options.periodic and timeout is None:
        problems.append("periodic needs a timeout")
    if problems:
        raise ConfigError(*problems)
    return timeout


class Wait:
    """Enter `outcome()`, pass on what was `found`, and only then `acknowledge`.

    It holds the snapshot's turn until `outcome` is left. `updates` are what acknowledging would write.
    """

    def __init__(
        self,
        engine: Engine,
        options: WaitOptions,
        base: str,
        *,
        name: str | None = None,
        password: str | None = None,
        tell: Callable[[str], None] = lambda _: None,
        existing_as: str = "existing=True",
        again_as: str = "",
        counts: bool = False,
    ) -> None:
        """`existing_as` and `again_as` spell options for its user. One that `counts` is an attempt at its changes."""
        self._engine, self._options, self._tell = engine, options, tell
        self._existing_as, self._again_as, self._counts = existing_as, again_as, counts
        self._is_a_step = name is not None
        self._attempts: dict[str, deliveries.Attempt] = {}  # As they were before this wait.
        self._timeout = effective_timeout(options, engine.settings)
        self._deadline = math.inf if self._timeout is None else time.monotonic() + self._timeout
        self.output_file = values.absolute(options.output_file, base) if options.output_file else None
        own_files = (self.output_file,) if self.output_file else ()
        self._spec = Spec(options=options, base=base, name=options.name or name, own_files=own_files, password=password)
        self._fetches_to = values.absolute(options.fetch, base) if options.fetch and options.urls else None
        self._only_polls = "it is periodic" if options.periodic else "it looks once" if self._timeout == 0 else None
        self.snapshot = 0  # Its id, once it has been opened.
        self._chosen: list[Entry] = []
        self.found: list[Entry] = []  # Those, and the other members of their sets.
        self._summary = WaitResult("timeout", False, [], [], [])
        # A pattern's own folder, or a file to be fetched, was unavailable. A timeout then proves nothing.
        self.is_blind = False
        self.updates: list[files.Update] = []
        self._deferred: dict[str, int] = {}

    @contextlib.asynccontextmanager
    async def outcome(self, *, explain: bool = False, during: _Aside | None = None) -> AsyncIterator[WaitResult]:
        """Yields the result without its changes, which take long to make for a huge batch. `result` has them.

        `explain` also tells what came close, after a timeout. `during` runs beside the monitor.
        """
        engine, name = self._engine, self._spec.snapshot_name()
        await engine.drop_unused_snapshots(keep=lambda owner, _: owner == "agent")
        busy = f"another wait has the snapshot {show(name)}, and they take turns; give each consumer a name"
        async with turns.taking(engine, self._spec, self._deadline, lambda: self._tell(busy)) as spec:
            if spec:
                await self._watch(spec, explain, during)
            else:
                self._summary.notes.append(busy)
            yield self._summary

    def result(self) -> WaitResult:
        if not (self._attempts or self._options.set):
            return msgspec.structs.replace(self._summary, changes=[entry.change() for entry in self.found])
        numbered = ((entry, self._attempt_at(entry.update()).number) for entry in self._chosen)
        changes = [one.change(number) for entry, number in numbered for one in entry.reported()]
        return msgspec.structs.replace(self._summary, changes=changes)

    async def acknowledge(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._engine.db.write(self.record_delivery)

    def record_delivery(self, db: Db) -> None:
        if self.updates:
            snapshot = self.snapshot
            files.advance(db, snapshot, self.updates)
            delivered = {update.path for update in self.updates}
            files.set_deferred(db, snapshot, {p: turn for p, turn in self._deferred.items() if p not in delivered})
            counted = delivered if self._counts else delivered & self._attempts.keys()
            deliveries.save_attempts(db, snapshot, dict.fromkeys(counted))
            snapshots.touch(db, [snapshot])

    async def send_to_back(self) -> None:
        turn = max(self._deferred.values(), default=0) + 1
        line = self._deferred | {update.path: turn for update in self.updates}
        await self._engine.db.write(files.set_deferred, self.snapshot, line)

    async def _watch(self, spec: Spec, explain: bool, during: _Aside | None) -> None:
        fs, began = self._engine.files(), time.monotonic()
        left = min(self._deadline - began, 1e9)
        hurry = asyncio.get_running_loop().call_later(left, setattr, fs, "patience", _PATIENCE_PAST_TIMEOUT)
        try:
            running = Monitor.running(self._engine, spec, fs, polling_because=self._only_polls, bounded=False)
            async with running as monitor, task_group(cancel_on_exit=True) as group:
                self.snapshot = monitor.context.snapshot
                if during:
                    group.start_soon(during, monitor)
                if not self._is_a_step:
                    group.start_soon(turns.record_if_named, self._engine, self._spec, monitor)
                group.start_soon(self._poll_in_time, monitor)
                if self._options.urls and self._timeout != 0:
                    group.start_soon(tell_of_outages, monitor, self._tell)
                self._attempts = await attempts_so_far(monitor.context)
                chosen = self._chosen = await self._find(monitor)
                self.found = [one for entry in chosen for one in entry.reported()] if self._options.set else chosen
                self.updates = [entry.update() for entry in with_others(chosen)]
                pending, unavailable = monitor.held(), monitor.unavailable()
                self.is_blind = _is_blind(monitor) or (not chosen and _could_not_fetch(monitor))
                if not (chosen or unavailable):  # It has then seen all that is left to deliver.
                    await self._save_attempts({path: None for path in self._attempts if path not in monitor.pending})
                notes = await near_misses(monitor, self._again_as) if explain and not chosen else []
                self._summary = WaitResult(
                    "found" if chosen else "timeout", monitor.context.first_run, [], pending, unavailable, notes
                )
                for note in notes:
                    self._tell(note)
        finally:
            hurry.cancel()
        if time.monotonic() - began > 1:  # Its retention counts from now.
            # Nothing waits for this, or a busy state would let the last look go stale.
            touched = self._engine.db.write(snapshots.touch, [self.snapshot])
            touched.add_done_callback(lambda done: done.exception())

    def _attempt_at(self, update: files.Update) -> deliveries.Attempt:
        return deliveries.next_attempt(self._attempts.get(update.path), deliveries.version_of(update))

    async def _save_attempts(self, newer: Mapping[str, deliveries.Attempt | None]) -> None:
        if newer:
            await self._engine.db.write_unsynced(lambda db: deliveries.save_attempts(db, self.snapshot, newer))

    async def _first_that_stands(self, monitor: Monitor, choices: Iterable[list[Entry]]) -> list[Entry]:
        """Of the first choice in which a last look leaves any, those that it leaves."""
        for choice in choices:
            taken = [entry for entry in choice if entry.stage == "ready"]
            for entry in taken:
                monitor.pending.move(entry, "taken")
            if self._counts:  # Before the last look, since a write can have to wait for long.
                await self._save_attempts({entry.path: self._attempt_at(entry.update()) for entry in taken})
            chosen = await monitor.confirm(taken)
            while self._counts and (fallen := set(taken).difference(chosen)):
                await self._save_attempts({entry.path: self._attempts.get(entry.path) for entry in fallen})
                taken, chosen = chosen, await monitor.confirm(chosen)
            if chosen and self._fetches_to:
                from filecue.detect.waiting.fetching import Fetcher

                chosen = await Fetcher(monitor, self._fetches_to).fetch(chosen)
            if chosen:
                return chosen
        return []

    async def _find(self, monitor: Monitor) -> list[Entry]:
        pending, options = monitor.pending, self._options
        one_settle = functools.partial(self._one_settle, monitor)
        # A baseline that is compared by content is whole only with its hashes, so the scan has to wait for them all.
        needs_hashes = options.compare == "content" and monitor.context.first_run
        backlog, began = None if needs_hashes else Backlog(pending), time.monotonic()
        await monitor.scanned()
        scanned = time.monotonic()
        if notice := monitor.baseline_notice(self._existing_as):
            self._tell(notice)
        if options.require_path:
            _require_paths(monitor)
        if backlog and (chosen := await self._from_the_head(monitor, backlog, began)):
            return chosen
        held = monitor.held() if options.batch_only_backlog else []
        from_before = {*pending.entries, *(str(one.path) for one in held)} if options.batch_only_backlog else set()
        await self._settle_what_was_found(monitor, began)
        if chosen := await self._choose(monitor, from_before):
            return chosen
        if not self._only_polls and time.monotonic() < self._deadline:
            await self._say_if_polling(monitor)
        while await pending.progress.wait_for(lambda: pending.ready and not options.periodic, self._deadline):
            if options.batch and not options.batch_only_backlog:
                await one_settle()
            if chosen := await self._choose(monitor, from_before):
                return chosen
        if scanned < self._deadline:
            await monitor.sweeper.look_at_all()
            await pending.all_hints_served()
            await one_settle(math.inf if options.settle_past_timeout else time.monotonic())
        return await self._choose(monitor, from_before)

    async def _from_the_head(self, monitor: Monitor, backlog: Backlog, began: float) -> list[Entry]:
        """The first change of a long backlog, if that is among its first names. Otherwise all of it is let in."""
        if backlog.is_long and _head_will_do(self._options):
            self._deferred = await monitor.context.db.read(files.deferred, self.snapshot)
            last = backlog.let_in_the_first(but_for=self._deferred)
            await self._settle_what_was_found(monitor, began)
            line = [entry for entry in self._in_line(monitor) if entry.path not in self._deferred]
            if chosen := await self._first_that_stands(
                monitor, ([one] for one in line if os.fsencode(one.path) <= last)
            ):
                return chosen
        backlog.let_in_all()
        await monitor.pending.all_hints_served()
        return []

    async def _settle_what_was_found(self, monitor: Monitor, scan_began: float) -> None:
        pending = monitor.pending
        await pending.all_hints_served()
        took = time.monotonic() - scan_began
        pending.owe_settle()
        await pending.progress.wait_for(lambda: pending.ready or not pending.owes_settle)
        if pending.ready:
            # What one scan found settles within that scan's duration, and should be chosen from as a whole.
            await self._one_settle(monitor, math.inf if self._options.batch else time.monotonic() + took)

    async def _one_settle(self, monitor: Monitor, due_by: float = math.inf) -> None:
        await monitor.pending.one_settle(due_by, hashing_for=1 + self._options.settle_for(writers_visible=True))

    async def _poll_in_time(self, monitor: Monitor) -> None:
        """What the last look finds cannot settle any more, so there is a poll one settle before it."""
        await monitor.scanned()
        for settle in sorted({self._options.settle_for(visible) for visible in (True, False)}, reverse=True):
            if 0 < (pause := self._deadline - settle - _TIME_FOR_A_POLL - time.monotonic()) < math.inf:
                await anyio.sleep(pause)
                if monitor.sweeper.coverage.polled:
                    monitor.sweeper.poll_now()

    async def _say_if_polling(self, monitor: Monitor) -> None:
        await monitor.pending.progress.wait_for(lambda: monitor.is_armed or monitor.pending.ready, self._deadline)
        mode, why = monitor.sweeper.coverage.describe(len(monitor.context.tree))
        for root in monitor.context.tree.roots:
            if root.missing:
                self._tell(f"waiting for {show(root.path)} to be made")
                return
        if mode != "events" and not self._options.poll:
            self._tell(f"polling every {duration(self._engine.settings.poll_interval)}: {why}")

    async def _choose(self, monitor: Monitor, from_before: set[str]) -> list[Entry]:
        pending, options, context = monitor.pending, self._options, monitor.context
        while pending.ready:
            deferred = await context.db.read(files.deferred, context.snapshot)
            self._deferred = {path: turn for path, turn in deferred.items() if path in pending}
            line = self._in_line(monitor)
            if options.batch and options.batch_only_backlog:
                line = [entry for entry in line if entry.path in from_before and not context.first_run] or line[:1]
            choices = [_as_many_as_fit(line) if options.exec else line] if options.batch else ([one] for one in line)
            if chosen := await self._first_that_stands(monitor, choices):
                return _by_path(chosen) if self._deferred else chosen
        return []

    def _in_line(self, monitor: Monitor) -> list[Entry]:
        """The ready changes by path, with those whose command has failed at the back."""
        line = _by_path(monitor.pending.ready)
        return sorted(line, key=lambda entry: self._deferred.get(entry.path, 0)) if self._deferred else line


def _head_will_do(options: WaitOptions) -> bool:
    """Whether the rest of a backlog can be left for the next wait. Not if the snapshot has to take note of it now.

    A file must be known for its later change to be told, and a marker is spent by a version that is never reported.
    """
    return "create" in options.events and not (options.batch or options.marker or options.set)


def _by_path(entries: Iterable[Entry]) -> list[Entry]:
    line = sorted(entries, key=attrgetter("path"))
    is_ascii = all(map(str.isascii, map(attrgetter("path"), line)))  # Otherwise the order of the bytes can be another.
    return line if is_ascii else sorted(line, key=lambda entry: os.fsencode(entry.path))


def _require_paths(monitor: Monitor) -> None:
    context = monitor.context
    criteria = context.selection.criteria
    for pattern, root in context.selection.roots.items():
        if context.tree[root].missing:
            raise PathMissingError(f"{show(root)} does not exist")
        alone = Selection(criteria._replace(patterns=(pattern,)))
        scopes = ((f, alone.scope(f.path)) for f in context.tree[root].subtree() if not f.missing)
        if not any(folder.problem or (scope and scope.bases) for folder, scope in scopes):
            raise PathMissingError(f"no folder matches {show(str(pattern).rpartition('/')[0])}")


def _is_blind(monitor: Monitor) -> bool:
    context = monitor.context
    own = {*context.selection.roots.values(), *(pattern.fixed for pattern in context.selection.roots)}
    return any(folder.path in own for folder in monitor.sweeper.unavailable)


def _could_not_fetch(monitor: Monitor) -> bool:
    entries = monitor.pending.entries.values()
    return any(entry.copy and entry.hold and entry.hold.kind is HoldKind.UNAVAILABLE for entry in entries)


def _as_many_as_fit(line: list[Entry]) -> list[Entry]:
    """The kernel bounds the arguments of one command. The rest waits for the next run."""
    used = 0
    for index, entry in enumerate(line):
        used += sum(len(os.fsencode(one.path)) + 9 for one in entry.reported())
        if index and used > min(_BYTES_FOR_ARGUMENTS, 1 << 20):
            return line[:index]
    return line
