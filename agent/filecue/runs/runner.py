"""Taking one run from the queue as far as it can go: to its end, or back into the queue."""

import contextlib
import enum
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import anyio

from filecue.config.config import LiveConfig
from filecue.config.routes import Routes
from filecue.config.schema import END, Step
from filecue.model.errors import StateError, WriteRefusedError
from filecue.model.runs import Run, RunFile, lock_key
from filecue.model.text import duration, one_line
from filecue.runs import admission, found, queue, revision
from filecue.runs.admission import Admission, Look
from filecue.runs.archive import Archive
from filecue.runs.context import Action, RunContext, StepContext, new_record
from filecue.runs.custody import Custody
from filecue.runs.journal import Journal
from filecue.runs.observer import StatusChange
from filecue.runs.queue import RunQueue
from filecue.runs.rules import critical
from filecue.runs.rules import cursor as rules
from filecue.runs.rules.cursor import SUCCESS, Postponed, Result, failure
from filecue.runs.source import Sources
from filecue.runtime.engine import Engine
from filecue.store import controls, history, runs
from filecue.store.database import Db
from filecue_backends.executor import Executor, MissedItsTurn

log = logging.getLogger("filecue")

_POSTPONEMENTS_WORTH_A_LINE = 5  # They come to about eight seconds.


class Services(NamedTuple):
    """What every runner is given."""

    engine: Engine
    config: LiveConfig
    queue: RunQueue
    sources: Sources
    executor: Executor
    actions: Mapping[str, Action]  # By the key of a step. Each runs the step's hooks too.


class Outcome(enum.Enum):
    DONE = enum.auto()  # It has ended, or waits for a delay or for locks.
    AGAIN = enum.auto()  # It is still first in line, or was not as it had been read. Its lane must be read again.
    OUTAGE = enum.auto()  # It waits, and what stopped it is likely to stop the next as well.


class Slot(NamedTuple):
    executor: Executor
    is_shared: bool
    # Call at most once. It is told how long the run's latest command took, which is infinite if that failed.
    give_up: Callable[[float | None], None]
    locks: str  # Those that were taken for the run,
    unlock: Callable[[], None]  # which it keeps for as long as its steps need just these.


class _NeedsLocks(Exception):
    """Only the dispatcher hands out locks, so the run must stand in line for them."""


class Runner:
    """One run, from the queue to the queue or its end. It keeps its configuration, whatever is reloaded meanwhile.

    The cursor is committed before each command and each move. No action starts but after a look at the run's files
    that nothing has come between. A fault ends only this run, unless the state itself cannot be used.
    """

    def __init__(self, services: Services, run: Run, files: list[RunFile]) -> None:
        self.run, self._files, self._services, self._db = run, files, services, services.engine.db
        self._config = config = services.config.current
        self._chain = config.job(run.source, run.route, run.chain)
        self._table, self._is_bare = config.sources.get(run.source), config.is_bare(run.source, run.route, run.chain)
        self._source = services.sources.find(run.source) if run.source else None
        self._scope = anyio.CancelScope()
        self._context: StepContext | None = None
        self._slot: Slot | None = None
        self._locks = ""
        self._seconds: float | None = None
        self._is_cancelled = False
        self._has_just_looked = self._has_begun = False  # What admission has done for the first attempt.

    def can_share_a_slot(self) -> bool:
        """Whether the run is one command on one of a monitor's files, which a crash may cut short without harm."""
        step = self._sure_first_step()
        if not (step and self._source and self._source.is_direct) or self.run.origin or len(self._files) != 1:
            return False
        is_plain = step.on_interrupt != "fail" and not step.edits and not self._config.hooks_for(self.run.chain, step)
        return is_plain and bool(step.run or step.shell)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._scope.cancel()

    def stop_waiting(self) -> None:
        if self._context and self._context.is_waiting:
            self._scope.cancel()

    async def go(self, slot: Slot) -> Outcome:
        self._slot, self._locks = slot, slot.locks
        try:
            admitted = await self._admit()
            outcome = await self._work(admitted, slot) if isinstance(admitted, Journal) else admitted
        except Exception as error:  # Or one odd run would stop the agent, and again at every start.
            if isinstance(error, StateError) and not isinstance(error, WriteRefusedError):
                raise
            outcome = await self._give_up(error)
        if self._config is not self._services.config.current:  # Its monitor may have another name by now.
            self._services.queue.reread()
        return outcome

    async def _give_up(self, error: Exception) -> Outcome:
        run, run_queue, is_refusal = self.run, self._services.queue, isinstance(error, WriteRefusedError)
        reason = one_line(str(error) if is_refusal else f"a fault in filecue: {error!r}")
        if run_queue.faults.get(run.source) != reason:
            log.error("run %s: %s", run.id, reason, exc_info=not is_refusal)

        def fail(db: Db) -> StatusChange | None:
            stored, on_problem = runs.get(db, run.seq), self._config.settings.on_problem
            return queue.end(db, stored, "failed", on_problem, reason) if stored and not stored.finished else None

        with contextlib.suppress(WriteRefusedError):
            if change := await self._db.write(fail):
                run_queue.announce(change.run, change.files)
        run_queue.faults[run.source] = reason
        return Outcome.OUTAGE

    def _give_up_slot(self) -> None:
        if slot := self._slot:
            self._slot = None
            slot.give_up(self._seconds)
        if self._services.queue.is_closing:
            self._scope.cancel()

    def _look_again(self, paths: Iterable[str]) -> None:
        if source := self._services.sources.find(self.run.source):  # A reload may have replaced the one that we have.
            source.look_again(paths)

    # From the queue

    async def _admit(self) -> Journal | Outcome:
        run, run_queue, live = self.run, self._services.queue, self._services.config
        if revise := revision.needed_by(self._config, run, self._files):
            run_queue.queued(run.source, await self._db.write(revise))
            return Outcome.AGAIN
        look, sure_step = await self._look(), self._sure_first_step()
        max_runs, on_problem = self._chain.max_runs if self._chain else None, live.current.settings.on_problem

        def admit(db: Db) -> Admission | None:
            result = admission.admit(db, run.seq, look, max_runs, on_problem)
            if result and result.run.status == "running":
                if sure_step:  # Its attempt begins in this commit, which saves a trip to the disk for each run.
                    is_new = result.run.cursor.step is None
                    made = 0 if is_new else history.last_attempt_number(db, run.seq, sure_step.name)
                    rules.count_attempt(result.run.cursor, sure_step.name, made, binds=True)
                    history.save_attempt(db, run.seq, new_record(result.run))
                runs.save(db, result.run)
            return result

        if (result := await self._db.write(admit)) is None:
            return Outcome.AGAIN
        self._look_again(result.doubted)
        for why in result.left:
            log.warning("run %s goes on without one of its files: %s", run.id, why)
        if result.doubted:  # That may have queued the rest of a batch, a newer version's run, or an alarm.
            run_queue.queued(run.source, run.chain, queue.queue_time())
            run_queue.problem_raised()
        run_queue.announce(result.run, result.files)
        if result.run.status != "running":
            return Outcome.OUTAGE if look and any(one.is_outage for one in look.findings.values()) else Outcome.DONE
        self.run, self._has_just_looked, self._has_begun = result.run, look is not None, sure_step is not None
        return Journal(self._db, run_queue, live, result.run, result.files)

    async def _look(self) -> Look | None:
        """None if no action is about to be given the run's files, or if its own edits have to be taken first."""
        run, cursor, source = self.run, self.run.cursor, self._source
        is_at_a_step = cursor.phase == "steps" and cursor.step != END and not cursor.failed_step
        if source is None or not is_at_a_step or cursor.edited_until or self._must_not_repeat():
            return None
        findings = await source.check(run, self._files)
        if not cursor.passed and all(finding.kind == "go" for finding in findings.values()):
            findings = {path: await source.claim(run, finding) for path, finding in findings.items()}
        return Look(source, findings)

    def _sure_first_step(self) -> Step | None:
        """The step of a new run whose one action nothing can skip or come before."""
        cursor = self.run.cursor
        is_new = cursor.phase == "steps" and not (cursor.is_bound or cursor.passed or cursor.attempt)
        if not (self._chain and self._is_bare and is_new):
            return None
        step = self._chain.steps[0]
        return None if step.locks or self._config.has_before_hooks(self.run.chain, step) else step

    def _must_not_repeat(self) -> bool:
        cursor = self.run.cursor
        steps = self._chain.steps if self._chain and cursor.interrupted else ()
        return any(step.name == cursor.step and step.on_interrupt == "fail" for step in steps)

    # Through its steps

    async def _work(self, journal: Journal, slot: Slot) -> Outcome:
        cursor, folders = journal.run.cursor, self._config.move_folders
        archive = Archive(self._services.engine, journal, self._source, folders) if self._source else None
        try:
            if archive and cursor.phase == "restore":
                cursor.error = await archive.bring_back()
                cursor.phase = "steps"
                await (journal.end("failed") if cursor.error else journal.park())
            elif cursor.phase == "moves" or await self._take_steps(journal, slot):
                slot.unlock()
                await self._conclude(journal, archive)
        except MissedItsTurn:
            await journal.unstart()
        except Postponed as reason:
            delay = rules.postponement(cursor)
            cursor.postponed += 1
            if cursor.postponed == _POSTPONEMENTS_WORTH_A_LINE:
                log.warning("run %s waits: %s", self.run.id, reason)
            await journal.park(delay, str(reason))
            return Outcome.OUTAGE
        finally:
            self._look_again(archive.touched if archive else ())
        is_next = journal.run.status == "queued" and not (journal.run.due or journal.run.locks)
        return Outcome.AGAIN if is_next else Outcome.DONE

    async def _take_steps(self, journal: Journal, slot: Slot) -> bool:
        """Returns whether the steps are over, and the run has yet to be concluded."""
        run, cursor, chain, config = journal.run, journal.run.cursor, self._chain, self._config
        if chain is None:
            return cursor.step == END or await self._fail_for_lack_of(journal, f'the job "{run.chain}"')
        if cursor.step and any(step.wait for step in chain.steps):
            journal.found = await self._db.read(found.load, run.seq, chain)
        custody = Custody(self._services.engine, journal, self._source, chain, config.base, self._look_again)
        shared = RunContext(journal, custody, config, chain, slot.executor, self._give_up_slot)
        while True:
            await custody.take_edits()
            if cursor.step == END:
                return True
            routes = config.routes(chain, run.params)
            if (step := routes.steps.get(cursor.step or routes.first)) is None:
                return await self._fail_for_lack_of(journal, f'the step "{cursor.step}"')
            # Another worker would take a leased run from its first step, so that gets the grace to finish.
            gives_way = self._services.queue.is_closing and not (cursor.leased and cursor.passed)
            if (gives_way or self._slot is None) and not self._has_begun:
                await journal.park()
                return False
            cursor.step = step.name
            if self._locks != lock_key(step.locks):
                self._locks = ""
                slot.unlock()
            try:
                result = await self._attempt(shared, routes, step, is_in_shared_slot=slot.is_shared)
            except _NeedsLocks:
                await journal.park_for(lock_key(step.locks))
                return False
            if result is None and self._is_cancelled:
                with contextlib.suppress(Postponed):
                    await custody.take_edits()
                await journal.end("cancelled")
                return False
            if result is None:
                await journal.park()
                return False
            if (delay := rules.retry_delay(cursor, step, result)) is not None:
                cursor.failures, cursor.postponed = cursor.failures + 1, 0
                log.warning("run %s: %s %s; trying again in %s", run.id, step.name, result.note, duration(delay))
                await journal.park(delay, f"to try {step.name} again, which {result.note}")
                return False
            rules.advance(cursor, config.routes(chain, run.params), step, result)

    async def _fail_for_lack_of(self, journal: Journal, missing: str) -> bool:
        cursor = journal.run.cursor
        cursor.error = cursor.error or f"{missing} is not in the agent's configuration; add it, reload and retry"
        await journal.end("failed")
        return False

    async def _attempt(
        self, shared: RunContext, routes: Routes, step: Step, *, is_in_shared_slot: bool
    ) -> Result | None:
        """None if the step is still to be done: it was cancelled, gave way to a stop, or its files need admission."""
        journal, run, cursor, custody = shared.journal, self.run, self.run.cursor, shared.custody
        if self._must_not_repeat():
            cursor.interrupted = False
            return failure("was cut short, and on_interrupt forbids a repeat")._replace(is_final=True)
        has_begun, has_looked = self._has_begun, self._has_just_looked
        self._has_begun = self._has_just_looked = False
        if self._scope.cancel_called and not has_begun:
            return None
        result, made = (None, 0) if has_begun else await self._db.read(self._preview, shared, routes, step)
        if result is None and step.locks and not self._locks:
            raise _NeedsLocks
        withheld: set[str] = set()
        if result is None and cursor.failed_step:
            withheld = await custody.forbidden()
        elif result is None:
            if not (has_looked or await custody.files_stand()):
                return None
            result = await custody.trouble_with_found_files() if journal.found else None
        if not has_begun:
            binds = result is None and not self._config.has_before_hooks(run.chain, step)
            rules.count_attempt(cursor, step.name, made, binds=binds)
        context = self._context = StepContext(shared, step, withheld)
        if result is None:
            result = await self._act(context, is_recorded=has_begun)
        if result is None and not self._is_cancelled:
            context.withdraw()
            return None
        result = result and rules.limit_restarts(cursor, result)
        context.end(result or failure("was cancelled"), by_its_command=is_in_shared_slot)
        if context.last_exit:
            self._seconds = context.last_exit.seconds if result == SUCCESS else math.inf
        if result and result.status == "succeeded" and run.chain in self._config.chains:
            seconds = max(time.time() - context.record.started, 0)
            journal.note(lambda db: history.add_duration(db, run.chain, step.name, seconds))
        return None if result is None or result.starts_over else result

    async def _act(self, context: StepContext, *, is_recorded: bool) -> Result | None:
        """None if it was cancelled."""
        result = None
        await context.begin(is_recorded=is_recorded)
        try:
            with self._scope:
                result = await self._services.actions[context.step.actions()[0]](context)
        except (Postponed, MissedItsTurn):
            context.withdraw()
            raise
        finally:
            context.stop_saving()
        self._scope = anyio.CancelScope()
        if self._is_cancelled:
            self._scope.cancel()
        return result

    def _preview(self, db: Db, shared: RunContext, routes: Routes, step: Step) -> tuple[Result | None, int]:
        """The result if the step is to be skipped, and the number of its latest attempt, before a `retry` too."""
        run, now = self.run, time.time()
        made = history.last_attempt_number(db, run.seq, step.name)
        if self._is_bare or run.cursor.delivered or not critical.may_give_way(step, routes):
            return None, made
        only_critical = controls.skips(db).get(run.chain)
        if only_critical and run.cause in (
            "problem",
            "expect",
        ):  # Unmarked, it must still go out on a night of skipping.
            only_critical = False
        durations = history.durations(db, run.chain)
        reason = critical.why_skip(
            step,
            shared.chain,
            routes,
            only_critical=only_critical,
            durations=durations,
            started=run.started or now,
            now=now,
        )
        return Result("skipped", reason) if reason else None, made

    async def _conclude(self, journal: Journal, archive: Archive | None) -> None:
        cursor, table = journal.run.cursor, self._table
        folder = (table.quarantine if cursor.failed_step else table.archive) if table else None
        if archive and (problem := await archive.put_away(folder and self._config.absolute(folder))):
            cursor.error = f"{cursor.error}; {problem}" if cursor.error else problem
        self._give_up_slot()  # The next run's start is committed after this end, or together with it.
        await journal.end("failed" if cursor.error else "succeeded")
