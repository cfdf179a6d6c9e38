"""Taking one run from the queue as far as it can go: to its end, or back into the queue."""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable

import anyio

from filecue.actions import handoff
from filecue.actions.commands import run_command
from filecue.actions.hooks import run_with_hooks
from filecue.actions.waits import run_wait
from filecue.config.routes import Routes
from filecue.config.schema import END, Chain, Step
from filecue.model.errors import StateError
from filecue.model.runs import Run, RunFile
from filecue.model.text import duration, one_line
from filecue.runs import admission, archive, queue
from filecue.runs.attempt import Trial, first_record
from filecue.runs.convoy import Convoy, LeftBehind
from filecue.runs.journal import Journal, ended, report_failure
from filecue.runs.rules import critical, progress
from filecue.runs.rules.progress import SUCCESS, Postponed, Result, failure
from filecue.runs.site import Site
from filecue.store import controls, history, runs
from filecue.store.database import Db

log = logging.getLogger("filecue")


async def _switch_skipping(trial: Trial) -> Result:
    step = trial.step
    chains = trial.config.chains_named(step.skip or step.unskip, step.exclude)
    if step.skip:
        await trial.site.db.write(controls.skip, chains, step.only_critical)
    else:
        await trial.site.db.write(controls.unskip, chains)
    return SUCCESS


def _run_own_command(trial: Trial) -> Awaitable[Result]:
    return run_command(trial, trial.step)


ACTIONS: dict[str, Callable[[Trial], Awaitable[Result]]] = {
    "run": _run_own_command,
    "shell": _run_own_command,
    "call": _run_own_command,
    "wait": run_wait,
    "skip": _switch_skipping,
    "unskip": _switch_skipping,
    "trigger": handoff.write_triggers,
    "publish": handoff.publish,
}


def _count_attempt(run: Run, step: str) -> None:
    run.cursor.step, run.cursor.interrupted = step, False
    run.cursor.attempt += 1


class Runner:
    """It keeps the configuration that it began with, whatever is reloaded meanwhile."""

    def __init__(self, site: Site, run: Run, files: list[RunFile], on_slot_free: Callable[["Runner"], None]) -> None:
        self.run, self._files, self._site, self._on_slot_free = run, files, site, on_slot_free
        self.present = [file for file in files if file.event != "delete" or run.origin]
        self._config = site.config
        self._chain = self._config.job(run.source, run.route, run.chain)
        self._feed = site.feeds.get(run.source)
        self._scope = anyio.CancelScope()
        self._trial: Trial | None = None
        self._is_cancelled = self._has_begun = False
        self.convoy: Convoy | None = None
        self.seconds: float | None = None  # What its latest command took; infinite if that failed.
        self.has_slot = True
        self.was_refused = False
        self.met_outage = False  # What stopped this run is likely to stop the next as well.

    def can_join_convoy(self) -> bool:
        """Whether the run is one command on one of a monitor's files, which a crash may cut short without harm."""
        if not (self._chain and self._sure_first_step()) or self.run.origin or len(self._files) != 1:
            return False
        step = self._chain.steps[0]
        is_plain = step.on_interrupt != "fail" and not self._config.hooks_for(self.run.chain, step)
        return is_plain and bool(step.run or step.shell)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._scope.cancel()

    def stop_waiting(self) -> None:
        if self._trial and self._trial.is_waiting:
            self._scope.cancel()

    def _give_up_slot(self) -> None:
        if self.has_slot:
            self.has_slot = False
            self._on_slot_free(self)
        if self._site.is_stopping:
            self._scope.cancel()

    async def go(self) -> None:
        if (journal := await self._admit()) is None:
            return
        cursor = journal.run.cursor
        try:
            if cursor.phase == "restore":
                await self._restore(journal)
            elif cursor.phase == "moves" or await self._take_steps(journal):
                await self._conclude(journal)
        except LeftBehind:
            journal.run.started, cursor.retried, self.was_refused = None, True, True
            await journal.park()
        except Postponed as reason:
            delay = progress.postponement(cursor)
            cursor.postponed += 1
            self.met_outage = True
            await journal.park(delay, str(reason))
        except StateError:
            raise
        except Exception as error:  # Or one odd run would stop the agent, and again at every start.
            log.exception("run %s has met a fault in filecue", journal.run.id)
            cursor.error = one_line(f"a fault in filecue: {error!r}")
            await journal.end("failed")

    async def _admit(self) -> Journal | None:
        site, run, feed = self._site, self.run, self._feed
        if revise := admission.revision(self._config, run, self._files):
            self.was_refused = True
            site.on_queued(run.source, await site.db.write(revise), 0)
            return None
        stands_at_start = run.cursor.phase == "steps" and not run.cursor.passed and not self._must_not_repeat()
        seen = None
        if feed and stands_at_start:
            seen = await (self.convoy.look() if self.convoy else feed.look(self.present))
            if all(found.verdict == "go" for found in seen.values()) and (obstacle := await feed.claim(run)):
                seen = dict.fromkeys(seen, obstacle)
        is_mid_chain = run.cursor.phase == "steps" and run.cursor.passed and run.cursor.step != END
        if feed and is_mid_chain and not run.cursor.failed_step:  # An error route waits for no writer.
            seen = admission.being_written(self.present, await feed.look(self.present))
        self.met_outage = any(found.is_outage for found in (seen or {}).values())
        max_runs, on_problem = self._chain.max_runs if self._chain else None, site.config.settings.on_problem
        sure_step = self._sure_first_step()

        def admit(db: Db) -> queue.Admission:
            outcome = queue.admit(db, run.seq, seen, max_runs, time.time())
            if (stored := outcome.run) and stored.status == "running":
                if sure_step:  # Its attempt begins in this commit, which saves a trip to the disk for each run.
                    _count_attempt(stored, sure_step)
                    history.save_attempt(db, run.seq, first_record(stored))
                runs.save(db, stored)
            elif stored:
                report_failure(db, stored, outcome.files, on_problem)
            return outcome

        admitted, files, changing = await site.db.write(admit)
        self._hint(changing)
        if changing:
            site.on_queued(run.source, run.chain, time.time())
        if admitted is None:
            self.was_refused = True
        elif admitted.status == "running":
            self.run, self._has_begun = admitted, sure_step is not None
            if feed and stands_at_start:
                feed.on_run_begin(files)
            return Journal(site, admitted, files)
        elif admitted.finished:
            ended(site, admitted, files)
        return None

    def _sure_first_step(self) -> str | None:
        """The step of a new run whose one action nothing can skip."""
        is_new = self.run.cursor.phase == "steps" and self.run.cursor.step is None and not self.run.cursor.retried
        return self.run.source if is_new and self._is_bare() else None

    def _is_bare(self) -> bool:
        return self._config.is_bare(self.run.source, self.run.route, self.run.chain)

    def _must_not_repeat(self) -> bool:
        cursor = self.run.cursor
        steps = self._chain.steps if self._chain and cursor.interrupted else ()
        return any(step.name == cursor.step and step.on_interrupt == "fail" for step in steps)

    async def _restore(self, journal: Journal) -> None:
        assert self._feed
        cursor = journal.run.cursor
        cursor.error = await archive.bring_back(journal, self._feed)
        cursor.phase = "steps"
        await (journal.end("failed") if cursor.error else journal.park())
        self._hint(file.path for file in journal.files)

    def _hint(self, paths: Iterable[str]) -> None:
        if feed := self._site.feeds.get(self.run.source):  # A reload may have replaced the one that we began with.
            for path in paths:
                feed.hint(path)

    async def _take_steps(self, journal: Journal) -> bool:
        """Returns whether the steps are over, and the run has yet to be concluded."""
        run, cursor, chain = journal.run, journal.run.cursor, self._chain
        while cursor.step != END:
            routes = self._config.routes(chain, run.params) if chain else None
            step = routes.steps.get(cursor.step or routes.first) if routes else None
            if not (chain and routes and step):
                missing = f'the step "{cursor.step}"' if chain else f'the job "{run.chain}"'
                cursor.error = (
                    cursor.error or f"{missing} is not in the agent's configuration; add it, reload and retry"
                )
                await journal.end("failed")
                return False
            # Another worker would take a leased run from its first step, so that gets the grace to finish.
            gives_way = self._site.is_stopping and not (cursor.leased and cursor.passed)
            if (gives_way or not self.has_slot) and not self._has_begun:
                await journal.park()
                return False
            cursor.step = step.name
            result = await self._attempt(journal, chain, routes, step)
            if result is None:
                await (journal.end("cancelled") if self._is_cancelled else journal.park())
                return False
            if (delay := progress.retry_delay(cursor, step, result)) is not None:
                cursor.failures, cursor.postponed = cursor.failures + 1, 0
                log.warning("run %s: %s %s; trying again in %s", run.id, step.name, result.note, duration(delay))
                await journal.park(delay, f"to try {step.name} again, which {result.note}")
                return False
            progress.advance(cursor, self._config.routes(chain, run.params), step, result)
        return True

    async def _attempt(self, journal: Journal, chain: Chain, routes: Routes, step: Step) -> Result | None:
        """None if it was cancelled, or is a wait that gave way to a stop."""
        run, cursor = journal.run, journal.run.cursor
        if self._must_not_repeat():
            cursor.interrupted = False
            return failure("was cut short, and on_interrupt forbids a repeat")._replace(is_final=True)
        has_begun, self._has_begun = self._has_begun, False
        if self._scope.cancel_called and not has_begun:
            return None
        skip_reason = None if cursor.delivered else await self._why_skip(chain, routes, step)
        if cursor.retried and not cursor.attempt:
            cursor.attempt = await self._site.db.read(history.last_attempt_number, run.seq, step.name)
        if not has_begun:
            _count_attempt(run, step.name)
        trial = self._trial = Trial(journal, self._config, chain, step, self._give_up_slot, self.convoy)
        result = Result("skipped", skip_reason) if skip_reason else None
        if result is None:
            await trial.begin(is_recorded=has_begun)
            try:
                with self._scope:
                    result = await run_with_hooks(trial, ACTIONS[step.actions()[0]])
            except Postponed:
                trial.withdraw()
                raise
            finally:
                trial.stop_saving()
        if result is None and not self._is_cancelled:
            trial.withdraw()
            return None
        self._scope = anyio.CancelScope()
        if self._is_cancelled:
            self._scope.cancel()
        trial.end(result or failure("was cancelled"))
        if trial.process:
            self.seconds = trial.process.seconds if result == SUCCESS else math.inf
        if result and result.status == "succeeded" and run.chain in self._config.chains:
            seconds = time.time() - trial.record.started
            journal.note(lambda db: history.add_duration(db, run.chain, step.name, seconds))
        return result

    async def _why_skip(self, chain: Chain, routes: Routes, step: Step) -> str | None:
        name = self.run.chain
        if self._is_bare() or not critical.may_give_way(step, routes):
            return None
        skips, durations = await self._site.db.read(lambda db: (controls.skips(db), history.durations(db, name)))
        is_alarm = self.run.cause in ("problem", "expect")  # Unmarked, it must still go out on a night of skipping.
        now = time.time()
        return critical.why_skip(
            step,
            chain,
            routes,
            only_critical=skips.get(name) and not is_alarm,
            durations=durations,
            started=self.run.started or now,
            now=now,
        )

    async def _conclude(self, journal: Journal) -> None:
        cursor, table, feed = journal.run.cursor, self._config.sources.get(self.run.source), self._feed
        folder = (table.quarantine if cursor.failed_step else table.archive) if table else None
        folder = folder and self._config.absolute(folder)
        if feed and folder and cursor.phase != "moves":
            await archive.intend(journal, feed, folder)
        if feed and cursor.phase == "moves" and (problem := await archive.carry_out(journal, feed, folder)):
            cursor.error = f"{cursor.error}; {problem}" if cursor.error else problem
        self._give_up_slot()  # The next run's start is committed after this end, or together with it.
        await journal.end("failed" if cursor.error else "succeeded")
        if cursor.phase == "moves":
            self._hint(file.path for file in journal.files)
