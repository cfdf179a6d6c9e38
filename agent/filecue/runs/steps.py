"""Taking a run that has been admitted through its steps, one attempt at a time."""

import contextlib
import logging
import time
from collections.abc import Mapping

import anyio

from filecue.config.routes import Routes
from filecue.config.schema import END, Chain, Step
from filecue.model.runs import Cursor, lock_key
from filecue.model.text import duration
from filecue.runs.context import Action, RunContext, StepContext
from filecue.runs.journal import Journal
from filecue.runs.queue import RunQueue
from filecue.runs.rules import critical
from filecue.runs.rules import cursor as rules
from filecue.runs.rules.cursor import SUCCESS, Postponed, Result, failure
from filecue.runs.slots import Slot
from filecue.store import controls, history
from filecue.store.database import Db
from filecue_backends.executor import MissedItsTurn

log = logging.getLogger("filecue")


class _NeedsLocks(Exception):
    """Only the dispatcher hands out locks, so the run must stand in line for them."""


def must_not_repeat(cursor: Cursor, chain: Chain | None) -> bool:
    if not (chain and cursor.interrupted):
        return False
    return any(step.name == cursor.step and step.on_interrupt == "fail" for step in chain.steps)


async def fail_for_lack_of(journal: Journal, missing: str) -> bool:
    cursor = journal.run.cursor
    cursor.error = cursor.error or f"{missing} is not in the agent's configuration; add it, reload and retry"
    await journal.end("failed")
    return False


def _is_plain_success(context: StepContext, result: Result) -> bool:
    """Whether a receipt can stand for it."""
    return result == SUCCESS and not context.has_set_params


class Steps:
    """The cursor is committed before each action. None starts but after a look that nothing has come between."""

    def __init__(self, run_queue: RunQueue, actions: Mapping[str, Action], slot: Slot, *, is_bare: bool) -> None:
        self._queue, self._actions, self._slot, self._is_bare = run_queue, actions, slot, is_bare
        self.has_just_looked = self.has_begun = False  # What admission has done for the first attempt.
        self._context: StepContext | None = None
        self._scope: anyio.CancelScope | None = None  # That of the action under way.
        self._is_cancelled = self._must_stop = False

    def cancel(self) -> None:
        self._is_cancelled = True
        self._stop()

    def stop_waiting(self) -> None:
        if self._context and self._context.is_waiting:
            self._stop()

    def give_up_slot(self) -> None:
        self._slot.give_up()
        if self._queue.is_closing:
            self._stop()

    def _stop(self) -> None:
        self._must_stop = True
        if self._scope:
            self._scope.cancel()

    async def take(self, shared: RunContext) -> bool:
        """Returns whether the steps are over, and the run has yet to be concluded."""
        journal, custody, config, chain, slot = shared.journal, shared.custody, shared.config, shared.chain, self._slot
        run, cursor = journal.run, journal.run.cursor
        while True:
            await custody.take_edits()
            if cursor.step == END:
                return True
            routes = config.routes(chain, run.params)
            if (step := routes.steps.get(cursor.step or routes.first)) is None:
                return await fail_for_lack_of(journal, f'the step "{cursor.step}"')
            # Another worker would take a leased run from its first step, so that gets the grace to finish.
            gives_way = self._queue.is_closing and not (cursor.leased and cursor.passed)
            if (gives_way or not slot.is_held) and not self.has_begun:
                await journal.park()
                return False
            cursor.step = step.name
            if slot.locks and slot.locks != lock_key(step.locks):
                slot.unlock()
            try:
                result = await self._attempt(shared, routes, step)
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

    async def _attempt(self, shared: RunContext, routes: Routes, step: Step) -> Result | None:
        """None if the step is still to be done: it was cancelled, gave way to a stop, or its files need admission."""
        journal, custody, config, run = shared.journal, shared.custody, shared.config, shared.journal.run
        cursor = run.cursor
        if must_not_repeat(cursor, shared.chain):
            cursor.interrupted = False
            return failure("was cut short, and on_interrupt forbids a repeat")._replace(is_final=True)
        has_begun, has_looked = self.has_begun, self.has_just_looked
        self.has_begun = self.has_just_looked = False
        if self._must_stop and not has_begun:
            return None
        result, made = (None, 0) if has_begun else await journal.db.read(self._preview, shared, routes, step)
        if result is None and step.locks and not self._slot.locks:
            raise _NeedsLocks
        withheld: set[str] = set()
        if result is None and cursor.failed_step:
            withheld = await custody.forbidden()
        elif result is None:
            if not (has_looked or await custody.files_stand()):
                return None
            result = await custody.trouble_with_found_files() if journal.found else None
        if not has_begun:
            binds = result is None and not config.has_before_hooks(run.chain, step)
            rules.count_attempt(cursor, step.name, made, binds=binds)
        context = self._context = StepContext(shared, step, withheld, self._slot.convoy)
        if result is None:
            result = await self._act(context, is_recorded=has_begun)
        self._context = None  # It refers to us, and only the garbage collector could free the two.
        if result is None and not self._is_cancelled:
            context.withdraw()
            return None
        result = result and rules.limit_restarts(cursor, result)
        context.end(result or failure("was cancelled"))
        if result and _is_plain_success(context, result):
            self._slot.pace.took(context.ran[1] if context.ran else context.seconds)
        elif result:
            self._slot.pace.would_end_a_convoy()
        if result and result.status == "succeeded" and run.chain in config.chains:
            seconds = max(time.time() - context.record.started, 0)
            journal.note(lambda db: history.add_duration(db, run.chain, step.name, seconds))
        return None if result is None or result.starts_over else result

    async def _act(self, context: StepContext, *, is_recorded: bool) -> Result | None:
        """None if it was cancelled."""
        result, action = None, self._actions[context.step.actions()[0]]
        if not is_recorded:
            await context.begin()
        try:
            with anyio.CancelScope() as self._scope:
                if not self._must_stop:
                    result = await action(context)
        except (Postponed, MissedItsTurn):
            context.withdraw()
            raise
        finally:
            context.stop_saving()
        self._scope, self._must_stop = None, self._is_cancelled
        return result

    def _preview(self, db: Db, shared: RunContext, routes: Routes, step: Step) -> tuple[Result | None, int]:
        """The result if the step is to be skipped, and the number of its latest attempt, before a `retry` too."""
        run, now = shared.journal.run, time.time()
        made = history.last_attempt_number(db, run.seq, step.name)
        if self._is_bare or run.cursor.delivered or not critical.may_give_way(step, routes):
            return None, made
        only_critical = skip.only_critical if (skip := controls.skips(db).get(run.chain)) else None
        # An alarm must still go out on a night of skipping, although it marks no step as critical.
        if only_critical and run.cause in ("problem", "expect"):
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
