"""One attempt at a step: what its action is given, and what it leaves in the history."""

import asyncio
import functools
import json
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from filecue.config import placeholders
from filecue.config.config import Config
from filecue.config.schema import Chain, Command, Step, check_size
from filecue.model.errors import FilecueError
from filecue.model.job import Job
from filecue.model.records import Change, change_json
from filecue.model.runs import Attempt, Run, RunFile, without_manifest
from filecue.model.text import show
from filecue.runs.convoy import Convoy
from filecue.runs.copies import Copies
from filecue.runs.custody import Custody
from filecue.runs.journal import Journal
from filecue.runs.rules.cursor import Postponed, Result
from filecue.runtime.engine import Engine
from filecue.store import history
from filecue_backends.executor import CannotStartNow, Executor, Exit, Launch, Output
from filecue_backends.paths import split
from filecue_backends.system import accounts
from filecue_backends.urls import is_url

_FIRST_SAVE_AFTER = 0.3  # Later than the last command of a convoy can start, so that those save nothing.
_SAVE_EVERY = 1.0

Action = Callable[["StepContext"], Awaitable[Result]]
"""It raises `StepError` to fail, or `Postponed` to wait in the queue without spending an attempt."""


class StepError(FilecueError):
    """The step fails, for the reason given."""


def attempt_name(run: Run) -> str:
    """No other attempt has it. What is left of the attempt after a crash is known by it."""
    return f"{run.id}.{len(run.cursor.passed)}.{run.cursor.attempt}"


def new_record(run: Run) -> Attempt:
    return Attempt(step=run.cursor.step or "", attempt=run.cursor.attempt, started=time.time())


class RunContext(NamedTuple):
    """What is the same for all attempts of a run while it is out of the queue."""

    journal: Journal
    custody: Custody
    config: Config
    chain: Chain
    engine: Engine
    executor: Executor
    copies: Copies
    give_up_slot: Callable[[], None]


class StepContext:
    """The attempt is on record from `begin` on, and `end` or `withdraw` closes it. Its output is saved as it grows."""

    def __init__(self, shared: RunContext, step: Step, withheld: set[str], convoy: Convoy | None) -> None:
        """The step is not told of the `withheld` files."""
        self.journal, self.custody, self.config = shared.journal, shared.custody, shared.config
        self.run, self.step, self.give_up_slot = shared.journal.run, step, shared.give_up_slot
        self.engine, self.copies = shared.engine, shared.copies
        self.fetched: list[str] | None = None  # The URLs of the files that have been fetched for this attempt,
        self.local: Mapping[str, str] = {}  # and their copies, while a command or a handler has them.
        self.record = new_record(self.run)
        self.output = Output()
        self.result: Result | None = None  # The action's, for `after` hooks,
        self.seconds = 0.0  # and how long it took.
        self.ran: tuple[float, float] | None = None  # When its latest command or turn began, and its seconds.
        self.has_set_params = False
        self.is_waiting = False  # For files, so that a stop need not wait for it.
        self._executor, self._withheld, self._convoy = shared.executor, withheld, convoy
        self._defaults = shared.chain.params | step.params
        self._process: tuple[int, float] | None = None  # The pid of the latest command, and when it began.
        self._saved: tuple[object, int] = (None, 0)
        self._timer: asyncio.TimerHandle | None = None

    @property
    def all_files(self) -> list[RunFile]:
        """With the manifest of a set."""
        files = self.journal.files
        return [file for file in files if file.path not in self._withheld] if self._withheld else files

    @property
    def files(self) -> list[RunFile]:
        return without_manifest(self.all_files)

    @property
    def needs_copies(self) -> bool:
        monitor = self.config.monitors.get(self.run.source)
        if monitor and not monitor.fetch:
            return False
        return any(file.stat and is_url(file.path) for file in self.journal.files)

    @property
    def files_may_change(self) -> bool:
        monitor = self.config.monitors.get(self.run.source)
        return monitor is not None and monitor.options.takes_changing_files

    def path_of(self, file: RunFile) -> str:
        return self.local.get(file.path, file.path)

    @property
    def params(self) -> dict[str, str]:
        params = self._defaults | self.run.params
        if self.local and (manifest := self.local.get(params.get("manifest", ""))):
            params["manifest"] = manifest
        return params

    def say(self, line: str) -> None:
        self.output.add(f"filecue: {line}\n".encode(errors="replace"))
        self._keep_saving()

    def add_params(self, params: dict[str, str]) -> None:
        """Raises ValueError if there would be too many."""
        check_size(self.params | params)
        self.has_set_params |= bool(params)
        # They go to the end, so that the order of a run's parameters is that in which they were last set.
        self.run.params = {name: value for name, value in self.run.params.items() if name not in params} | params

    def value_of(self, placeholder: str) -> str:
        if placeholder == "run_id":
            return self.run.id
        if placeholder.startswith("params."):
            if (value := self.params.get(placeholder.removeprefix("params."))) is None:
                raise StepError(f"{{{placeholder}}} has no value")
            return value
        if len(files := self.files) != 1:
            raise StepError(f"{{{placeholder}}} needs a run with one file, and this has {len(files)}")
        file = files[0]
        if placeholder in ("path", "url"):
            return self.path_of(file) if placeholder == "path" else file.path
        folder, name = split(self.path_of(file))
        size = str(file.stat.size if file.stat else 0)
        known = {"name": name, "stem": os.path.splitext(name)[0], "dir": folder, "size": size}
        return known.get(placeholder, file.event)

    def refuse_to_climb(self, path: str) -> None:
        """For a text with placeholders that may be a path. A file's name can make a word or a group be two dots."""
        for part in path.split("/") if "/" in path and "{" in path else ():
            if placeholders.names_in(part) and placeholders.fill(part, self.value_of) == "..":
                files = (*self.journal.files, *(one.file for one in self.journal.found))
                if any(".." in split(file.path)[1] for file in files):
                    raise StepError(f"{show(path)} would lead to another folder, since {show(part)} is two dots")

    def job(self, files: list[Change]) -> Job:
        run, result = self.run, self.result
        return Job(
            id=run.id,
            monitor=run.source or None,
            chain=run.chain,
            step=self.step.name,
            attempt=self.record.attempt,
            params=self.params,
            files=files,
            step_status=result and result.status,
            exit_code=result and result.exit_code,
            duration=result and round(self.seconds, 3),
        )

    def user_of(self, command: Command) -> str | None:
        """None for the agent's own. A hook gets the step's files, so it is the step's user unless it says otherwise."""
        user = command.run_as or self.step.run_as
        return None if user is None or accounts.is_ours(user) else user

    async def launch(
        self, command: Command, argv: Sequence[str], env: Mapping[bytes, bytes], timeout: float | None, *, edits: bool
    ) -> Exit:
        """Run the step's own command, or a hook's. Raises OSError if it cannot be started."""
        # The run file has the files in a form that is quicker to make.
        job, files, local = self.job([]), self.files, self.local

        def on_start(pid: int, began: float) -> None:
            self._process = (pid, began)
            self.record.pid = pid if command is self.step else self.record.pid

        name, base, user = attempt_name(self.run), self.config.base_of(command), self.user_of(command)
        launch = Launch(
            name, argv, base, env, timeout, self.output, lambda: _run_file(job, files, local), on_start, edits, user
        )
        submit = functools.partial(self._convoy.submit, self.run.seq, name, files) if self._convoy else None
        self._keep_saving()
        try:
            ended = await self._executor.run(launch, submit)
        except CannotStartNow as reason:
            raise Postponed(str(reason)) from None
        self.ran = (ended.began, ended.seconds) if ended.began else None
        return ended

    async def begin_turn(self) -> None:
        """For a handler, with nothing between this and its start. Raises `MissedItsTurn`, or `end_turn` must follow."""
        if self._convoy:
            await self._convoy.begin_turn(self.run.seq)

    def end_turn(self, *, has_succeeded: bool) -> None:
        if self._convoy:
            self.ran = self._convoy.end_turn(has_receipt=has_succeeded and not self.has_set_params)

    async def bind(self) -> None:
        """Call before the action starts. From then on the run keeps to the versions that it has."""
        if not self.run.cursor.is_bound:
            self.run.cursor.is_bound = True
            await self.journal.commit()

    async def begin(self) -> None:
        """Needless if admission has put the attempt on record."""
        self._note()
        await self.journal.commit()

    def end(self, result: Result) -> None:
        self.stop_saving()
        record = self.record
        record.status, record.note, record.exit_code = result.status, result.note, result.exit_code
        record.finished = max(time.time(), record.started)
        if self._convoy and self.ran:  # Without its wait for the others.
            record.started, record.finished = self.ran[0], sum(self.ran)
        self.journal.pid = record.pid or self.journal.pid
        self._note()

    def withdraw(self) -> None:
        """Leave no trace of an attempt that could not be made."""
        self.stop_saving()
        self.run.cursor.attempt -= 1
        self.journal.note(lambda db: history.drop_attempt(db, self.run.seq, self.record))

    def stop_saving(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _keep_saving(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_FIRST_SAVE_AFTER, self._save_progress)

    def _note(self) -> None:
        record, output = msgspec.structs.replace(self.record), bytes(self.output) if self.output.size else b""
        self.journal.note_attempt(history.Record(self.run.seq, record, output))

    def _save_progress(self) -> None:
        """So that `logs` shows a step that still runs, and a crash does not take all its output."""
        db, process = self.journal.db, self._process
        if (process, self.output.size) != self._saved and not db.trouble:
            self._saved = (process, self.output.size)
            record = msgspec.structs.replace(self.record)
            record.pid, began = process or (None, None)
            written = db.write(history.save_attempts, history.Record(self.run.seq, record, bytes(self.output), began))
            written.add_done_callback(lambda done: done.exception())
        self._timer = asyncio.get_running_loop().call_later(_SAVE_EVERY, self._save_progress)


def _run_file(job: Job, run_files: list[RunFile], local: Mapping[str, str]) -> bytes:
    files = [change_json(file.event, file.path, file.stat, local.get(file.path)) for file in run_files]
    return json.dumps(
        msgspec.structs.asdict(job) | {"files": files, "paths": [file["path"] for file in files]}
    ).encode()
