"""One attempt at a step: the values that its commands see, and what it leaves in the history."""

import asyncio
import copy
import os
import time
from collections.abc import Callable

from filecue.config.config import Config
from filecue.config.schema import Chain, Step
from filecue.model.errors import FilecueError
from filecue.model.job import Job
from filecue.model.runs import Attempt, Run
from filecue.runs.convoy import Convoy
from filecue.runs.journal import Journal
from filecue.runs.rules.progress import Result
from filecue.store import history, location
from filecue_backends.paths import split
from filecue_backends.system.processes import Output, Process

_SAVE_EVERY = 1.0


class StepError(FilecueError):
    """The step fails, for the reason given."""


def scratch_stem(state: str, run: Run) -> str:
    """The start of the names of an attempt's files. Its processes are known by it after a crash."""
    return os.path.join(location.scratch(state), f"{run.id}.{len(run.cursor.passed)}.{run.cursor.attempt}")


def first_record(run: Run) -> Attempt:
    return Attempt(step=run.cursor.step or "", attempt=run.cursor.attempt, started=time.time())


class Trial:
    def __init__(
        self,
        journal: Journal,
        config: Config,
        chain: Chain,
        step: Step,
        give_up_slot: Callable[[], None],
        convoy: Convoy | None,
    ) -> None:
        self.journal, self.config, self.step, self.give_up_slot = journal, config, step, give_up_slot
        self.site, self.run, self.convoy = journal.site, journal.run, convoy
        self._defaults = chain.params | step.params
        self.record = first_record(self.run)
        self.output = Output()
        self.process: Process | None = None
        self.result: Result | None = None  # The action's, for `after` hooks.
        self.seconds = 0.0
        self.is_waiting = False  # For files, so that a stop need not wait for it.
        self._saved: tuple[int | None, int] = (None, 0)
        self._timer: asyncio.TimerHandle | None = None

    @property
    def params(self) -> dict[str, str]:
        return self._defaults | self.run.params

    def say(self, line: str) -> None:
        self.output.add(f"filecue: {line}\n".encode(errors="replace"))

    def value_of(self, placeholder: str) -> str:
        if placeholder == "run_id":
            return self.run.id
        if placeholder.startswith("params."):
            if (value := self.params.get(placeholder.removeprefix("params."))) is None:
                raise StepError(f"{{{placeholder}}} has no value")
            return value
        if len(self.journal.files) != 1:
            raise StepError(f"{{{placeholder}}} needs a run with one file, and this has {len(self.journal.files)}")
        path, event, stat = self.journal.files[0]
        if placeholder == "path":
            return path
        folder, name = split(path)
        size = str(stat.size if stat else 0)
        known = {"name": name, "stem": os.path.splitext(name)[0], "dir": folder, "size": size}
        return known.get(placeholder, event)

    def job(self) -> Job:
        """Without its files, which only the run file has."""
        run, result = self.run, self.result
        return Job(
            id=run.id,
            monitor=run.source or None,
            chain=run.chain,
            step=self.step.name,
            attempt=self.record.attempt,
            params=self.params,
            files=[],
            step_status=result and result.status,
            exit_code=result and result.exit_code,
            duration=result and round(self.seconds, 3),
        )

    async def begin(self, *, is_recorded: bool) -> None:
        if not is_recorded:
            self._note()
            await self.journal.commit()
        self._timer = asyncio.get_running_loop().call_later(0.3 if self.convoy else 0.1, self._save_progress)

    def end(self, result: Result) -> None:
        self.stop_saving()
        record = self.record
        record.status, record.note, record.exit_code = result.status, result.note, result.exit_code
        record.finished = time.time()
        if self.convoy and self.process and self.process.began:  # It has waited for the others, before and after.
            record.started, record.finished = self.process.began, self.process.began + self.process.seconds
        self.journal.last_attempt = record if record.pid or not self.journal.last_attempt else self.journal.last_attempt
        self._note()

    def withdraw(self) -> None:
        """Leave no trace of an attempt that could not be made."""
        self.stop_saving()
        self.run.cursor.attempt -= 1
        self.journal.note(lambda db: history.drop_attempt(db, self.run.seq, self.record))

    def _note(self) -> None:
        record, output = copy.copy(self.record), bytes(self.output)
        self.journal.note(lambda db: history.save_attempt(db, self.run.seq, record, output))

    def stop_saving(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _save_progress(self) -> None:
        """So that `logs` shows a step that still runs, and a crash does not take all its output."""
        pid, began = (self.process.pid, self.process.began) if self.process else (None, None)
        if (pid, self.output.size) != self._saved and not self.site.db.trouble:
            self._saved = (pid, self.output.size)
            record = copy.copy(self.record)
            record.pid = pid or record.pid
            written = self.site.db.write(history.save_attempt, self.run.seq, record, bytes(self.output), began)
            written.add_done_callback(lambda done: done.exception())
        self._timer = asyncio.get_running_loop().call_later(_SAVE_EVERY, self._save_progress)
