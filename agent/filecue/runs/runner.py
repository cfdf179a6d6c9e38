"""Taking one run from the queue as far as it can go: to its end, or back into the queue."""

import contextlib
import enum
import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from filecue.config.config import LiveConfig
from filecue.config.schema import END, Step
from filecue.model import dated
from filecue.model.errors import StateError, WriteRefusedError
from filecue.model.runs import Cursor, Run, RunFile, lock_key
from filecue.model.text import one_line
from filecue.runs import admission, found, queue, revision
from filecue.runs.admission import Look, Request
from filecue.runs.archive import Archive
from filecue.runs.context import Action, RunContext, attempt_name
from filecue.runs.copies import Copies
from filecue.runs.custody import Custody
from filecue.runs.journal import Journal
from filecue.runs.observer import StatusChange
from filecue.runs.queue import RunQueue
from filecue.runs.rules import cursor as rules
from filecue.runs.rules.cursor import Postponed
from filecue.runs.slots import Slot
from filecue.runs.source import Sources
from filecue.runs.steps import Steps, fail_for_lack_of, must_not_repeat
from filecue.runtime.engine import Engine
from filecue.store import runs
from filecue.store.database import Db
from filecue_backends.executor import Executor, MissedItsTurn, Receipts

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
    copies: Copies


class Outcome(enum.Enum):
    DONE = enum.auto()  # It has ended, or waits for a delay or for locks.
    AGAIN = enum.auto()  # It is still first in line, or was not as it had been read. Its lane must be read again.
    OUTAGE = enum.auto()  # It waits, and what stopped it is likely to stop the next as well.


class Runner:
    """One run, from the queue to the queue or its end. It keeps its configuration, whatever is reloaded meanwhile.

    A fault ends only this run, unless the state itself cannot be used.
    """

    def __init__(self, services: Services, run: Run, files: list[RunFile], slot: Slot) -> None:
        self.run, self.slot, self._files, self._services, self._db = run, slot, files, services, services.engine.db
        self._config = config = services.config.current
        self._chain = config.job(run.source, run.route, run.chain)
        self._table, self._is_bare = config.sources.get(run.source), config.is_bare(run.source, run.route, run.chain)
        self._monitor = config.monitors.get(run.source)
        self._is_ordered = self._monitor is not None and self._monitor.is_ordered
        self._source = services.sources.find(run.source) if run.source else None
        self._steps = Steps(services.queue, services.actions, slot, is_bare=self._is_bare)
        self._sure_step = self._sure_first_step()
        self._is_local = False  # Whether its look has found its files on a local disk.

    @property
    def is_one_action(self) -> bool:
        """On one of a monitor's files."""
        return self._sure_step is not None and not self.run.origin and len(self._files) == 1

    def can_share_a_slot(self, receipts: Receipts | None) -> bool:
        """Whether a crash may cut it short without harm. Then so it is for each run of its job that `is_one_action`."""
        step = self._sure_step
        if not (step and self.is_one_action and self._source and self._source.is_direct):
            return False
        if self._monitor and self._monitor.options.unit == "folder":  # Only a survey tells that one is untouched.
            return False
        is_plain = step.on_interrupt != "fail" and not step.edits and not self._config.hooks_for(self.run.chain, step)
        if step.handler:  # Its receipt is written on the loop.
            return is_plain and not (receipts and receipts.may_block)
        return is_plain and bool(step.run or step.shell or step.call)

    def cancel(self) -> None:
        self._steps.cancel()

    def stop_waiting(self) -> None:
        self._steps.stop_waiting()

    async def go(self) -> Outcome:
        try:
            admitted = await self._admit()
            outcome = await self._work(admitted) if isinstance(admitted, Journal) else admitted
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

    def _look_again(self, paths: Iterable[str]) -> None:
        if source := self._services.sources.find(self.run.source):  # A reload may have replaced the one that we have.
            source.look_again(paths)

    # From the queue

    async def _admit(self) -> Journal | Outcome:
        run, run_queue, live = self.run, self._services.queue, self._services.config
        if revise := revision.needed_by(self._config, run, self._files):
            run_queue.queued(run.source, await self._db.write(revise))
            return Outcome.AGAIN
        look, sure_step = await self._look(), self._sure_step
        max_runs, on_problem = self._chain.max_runs if self._chain else None, live.current.settings.on_problem
        needs_a_turn = self._is_ordered and not run.cursor.duplicate_of
        request = Request(run.seq, look, max_runs, on_problem, sure_step.name if sure_step else None, needs_a_turn)
        if (result := await self._db.write_alike(admission.admit, request)) is None:
            return Outcome.AGAIN
        for why in result.left:
            log.warning("run %s goes on without one of its files: %s", run.id, why)
        if result.doubted:  # That may have queued the rest of a batch, a newer version's run, or an alarm.
            self._look_again(result.doubted)
            run_queue.queued(run.source, run.chain, queue.queue_time())
            run_queue.problem_raised()
        run_queue.announce(result.run, result.files)
        if result.run.status != "running":
            return Outcome.OUTAGE if look and any(one.is_outage for one in look.findings.values()) else Outcome.DONE
        self.run = result.run
        self._steps.has_just_looked, self._steps.has_begun = look is not None, sure_step is not None
        return Journal(self._db, run_queue, live, result.run, result.files)

    async def _look(self) -> Look | None:
        """None if no action is about to be given the run's files, or if its own edits have to be taken first."""
        run, cursor, source = self.run, self.run.cursor, self._source
        is_at_a_step = cursor.phase == "steps" and cursor.step != END and not cursor.failed_step
        if source is None or not is_at_a_step or cursor.edited_until or must_not_repeat(cursor, self._chain):
            return None
        findings = await source.check(run, self._files)
        if cursor.leased and not cursor.passed and all(finding.kind == "go" for finding in findings.values()):
            findings = {path: await source.claim(run, finding) for path, finding in findings.items()}
        self._is_local = all(finding.seen and finding.seen.is_local for finding in findings.values())
        return Look(source, findings)

    def _sure_first_step(self) -> Step | None:
        """The step of a new run whose one action nothing can skip or come before."""
        cursor = self.run.cursor
        is_new = cursor.phase == "steps" and not (cursor.is_bound or cursor.passed or cursor.attempt)
        if not (self._chain and self._is_bare and is_new):
            return None
        step = self._chain.steps[0]
        lacks_locks = step.locks and lock_key(step.locks) != self.slot.locks
        return None if lacks_locks or self._config.has_before_hooks(self.run.chain, step) else step

    # Through its steps

    async def _work(self, journal: Journal) -> Outcome:
        run, convoy = journal.run, self.slot.convoy
        journal.is_in_a_convoy, journal.is_awaited = convoy is not None, self._is_ordered
        if convoy and self._sure_step and self._sure_step.handler:
            await convoy.line_up(run.seq, attempt_name(run), journal.files, is_local=self._is_local)
        cursor, archive = run.cursor, None
        try:
            if cursor.phase == "restore" and (archive := self._archive(journal)):
                cursor.error = await archive.bring_back()
                cursor.phase = "steps"
                await (journal.end("failed") if cursor.error else journal.park())
            elif cursor.phase == "moves" or await self._take_steps(journal):
                self.slot.unlock()
                await self._services.copies.drop(run)
                folder = self._folder_for(cursor)
                archive = self._archive(journal) if folder or self._may_move_anyway(cursor) else None
                await self._conclude(journal, archive, folder)
        except MissedItsTurn:
            self.slot.pace.missed_its_turn()
            await journal.unstart()
        except Postponed as reason:
            delay = rules.postponement(cursor)
            cursor.postponed += 1
            if cursor.postponed == _POSTPONEMENTS_WORTH_A_LINE:
                log.warning("run %s waits: %s", self.run.id, reason)
            await journal.park(delay, str(reason))
            if not reason.is_outage:
                return Outcome.DONE
            self._services.queue.stopped_by_outages.add(run.seq)
            return Outcome.OUTAGE
        finally:
            if archive and archive.touched:
                self._look_again(archive.touched)
        is_next = journal.run.status == "queued" and not (journal.run.due or journal.run.locks)
        return Outcome.AGAIN if is_next else Outcome.DONE

    def _archive(self, journal: Journal) -> Archive | None:
        source = self._source
        return Archive(self._services.engine, journal, source, self._config.move_folders) if source else None

    async def _take_steps(self, journal: Journal) -> bool:
        """Returns whether the steps are over, and the run has yet to be concluded."""
        run, chain, config = journal.run, self._chain, self._config
        if chain is None:
            return run.cursor.step == END or await fail_for_lack_of(journal, f'the job "{run.chain}"')
        if run.cursor.step and not self._is_bare and any(step.wait for step in chain.steps):
            journal.found = await self._db.read(found.load, run.seq, chain)
        custody = Custody(self._services.engine, journal, self._source, chain, config.base, self._look_again)
        steps, services = self._steps, self._services
        return await steps.take(
            RunContext(
                journal, custody, config, chain, services.engine, services.executor, services.copies, steps.give_up_slot
            )
        )

    def _may_move_anyway(self, cursor: Cursor) -> bool:
        """Without a folder of its own, it may still have to take along what another's gate has left behind."""
        return cursor.phase == "moves" or self._services.config.current.has_gates

    def _folder_for(self, cursor: Cursor) -> str | None:
        table, is_unwanted = self._table, cursor.failed_step or cursor.duplicate_of
        return (table.quarantine if is_unwanted else table.archive) if table else None

    async def _conclude(self, journal: Journal, archive: Archive | None, folder: str | None) -> None:
        cursor = journal.run.cursor
        folder = folder and self._config.absolute(dated.fill(folder, datetime.now()))
        if problem := archive and await archive.put_away(folder):
            cursor.error = f"{cursor.error}; {problem}" if cursor.error else problem
        self.slot.give_up()  # The next run's start is committed after this end, or together with it.
        if cursor.duplicate_of and not problem:
            cursor.error = cursor.error or f"a duplicate of what run {cursor.duplicate_of} has had"
            await journal.end("duplicate")
        else:
            await journal.end("failed" if cursor.error else "succeeded")
