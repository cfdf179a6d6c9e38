"""`Executor` for POSIX: a process group for each command, and its files in a private folder."""

import contextlib
import functools
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping

import anyio

from filecue_backends.blocking.threads import Threads
from filecue_backends.executor import (
    WRITTEN_LIMIT,
    CannotStartNow,
    Exit,
    Launch,
    Receipts,
    Remains,
    Submit,
)
from filecue_backends.filesystem import SHORTAGES, describe
from filecue_backends.system import accounts, processes, receipts
from filecue_backends.system.forks import Forks
from filecue_backends.system.processes import Process
from filecue_backends.system.warm import MARK

_END_NOTED_WITHIN = 1.0
_NOTE_KEPT_FOR = 60.0
_NO_WITNESS = contextlib.nullcontext(())


class PosixExecutor:
    """Only the holder of the agent's lock may have one for a folder, since `recover` clears that folder."""

    def __init__(self, threads: Threads, folder: str) -> None:
        self._threads, self._folder = threads, folder
        self._receipts_file = os.path.join(folder, "receipts")
        self._receipts: receipts.Ring | None = None
        # Making and deleting a file would be a large part of the cost of a short job, so these are used again.
        self._spare_run_files: list[str] = []
        self._notes: dict[str, float] = {}
        self._notes_lock = threading.Lock()
        self._forks = Forks()

    async def run(self, launch: Launch, submit: Submit | None = None) -> Exit:
        process = Process(launch.on_start)
        command = functools.partial(self._run, launch, process)
        running = submit(command) if submit else self._threads.submit(command, lasting=True)
        return await processes.outcome_of(process, running)

    async def receipts(self) -> Receipts | None:
        def make() -> None:
            with contextlib.suppress(OSError):
                self._receipts = self._receipts or receipts.Ring(self._receipts_file)

        await self._threads.finish(make)
        return self._receipts

    async def recover(
        self, attempts: set[str], leaders: Mapping[int, float], on_survivors: Callable[[set[int]], None]
    ) -> Remains:
        submit = self._threads.submit
        noted = await submit(lambda: receipts.take(self._receipts_file)) if attempts else (set(), set())
        succeeded, never_begun = (attempts & names for names in noted)
        outputs = [self._file(attempt, "out") for attempt in attempts - succeeded]
        marks = await submit(lambda: set(map(accounts.lent_through, outputs)))
        groups = await submit(lambda: processes.groups_left_by(MARK.decode(), marks, leaders)) if marks else set()
        while groups:
            on_survivors(groups)
            groups = await submit(functools.partial(_end, groups))
        ends = await submit(lambda: {attempt: end for attempt in attempts if (end := self._noted_end(attempt))})
        await submit(lambda: self._clear(keep={f"{attempt}.end" for attempt in ends}))
        return Remains(succeeded, never_begun, ends)

    async def close(self) -> None:
        """Call once no command runs."""
        if self._receipts:
            self._receipts.close()
        if self._forks.were_used:
            with anyio.CancelScope(shield=True):
                await self._threads.submit(self._forks.close)

    def _file(self, attempt: str, extension: str) -> str:
        return f"{self._folder}/{attempt}.{extension}"

    def _run(self, launch: Launch, process: Process) -> Exit:
        """Blocks."""
        output = self._file(launch.attempt, "out")
        if launch.user:
            account = accounts.find(launch.user)
            with contextlib.ExitStack() as stack:
                try:
                    output, run_file = stack.enter_context(accounts.lent_files(account, output))
                except OSError as error:
                    raise CannotStartNow(f"cannot make the files of a step in /tmp: {describe(error)}") from None
                return self._run_with(
                    launch._replace(env={**account.env, **launch.env}), process, output, run_file, account
                )
        try:
            run_file = self._spare_run_files.pop()
        except IndexError:
            run_file = self._file(os.urandom(8).hex(), "json")
        try:
            return self._run_with(launch, process, output, run_file, None)
        finally:
            self._spare_run_files.append(run_file)

    def _run_with(
        self, launch: Launch, process: Process, output: str, run_file: str, account: accounts.Account | None
    ) -> Exit:
        ours = {MARK: os.fsencode(output), b"FILECUE_RUN_FILE": os.fsencode(run_file)}
        try:
            _write_run_file(run_file, launch.run_file())
            with self._noting_end(launch.attempt) if launch.notes_its_end else _NO_WITNESS as fds:
                code = process.run(
                    launch.argv,
                    cwd=launch.cwd,
                    env={**launch.env, **ours},
                    timeout=launch.timeout,
                    output=launch.output,
                    pass_fds=fds,
                    forks=self._forks,
                    account=account,
                )
        except OSError as error:
            if error.errno in SHORTAGES:
                raise CannotStartNow(f"cannot start a process now: {describe(error)}") from None
            raise
        return Exit(code, process.began, process.seconds, process.timed_out, _take(output), process.was_stopped)

    @contextlib.contextmanager
    def _noting_end(self, attempt: str) -> Iterator[list[int]]:
        """Yield descriptors for the command to inherit. When the last copy is closed, a witness writes to a file.

        The witness outlives a crash of the agent, so the file's mtime then says when the command ended.
        """
        with self._notes_lock:
            self._notes.pop(attempt, None)  # An earlier command of this attempt has used it.
        try:
            note = open(self._file(attempt, "end"), "wb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise CannotStartNow(f"cannot write to {self._folder}: {describe(error)}") from None
        argv = ["/bin/sh", "-c", "trap '' TERM HUP; while read line; do :; done; echo"]
        with (
            note,
            subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=note, env={}, start_new_session=True) as witness,
        ):
            assert witness.stdin
            try:
                yield [witness.stdin.fileno()]
            finally:
                witness.kill()  # Something that the command left running may keep the pipe open.
                with contextlib.suppress(OSError):
                    note.write(b"\n")
                self._retire_note(attempt)

    def _retire_note(self, attempt: str) -> None:
        """A note is needed only until the end of its command is in the state, which takes far less than it is kept."""
        with self._notes_lock:
            self._notes[attempt] = now = time.monotonic()
            while now - self._notes[oldest := next(iter(self._notes))] > _NOTE_KEPT_FOR:
                del self._notes[oldest]
                with contextlib.suppress(OSError):
                    os.unlink(self._file(oldest, "end"))

    def _noted_end(self, attempt: str) -> int | None:
        """None if it noted none, or if its witness died too, as in a power cut."""
        give_up = time.monotonic() + _END_NOTED_WITHIN
        with contextlib.suppress(FileNotFoundError):
            while time.monotonic() < give_up:
                if (found := os.stat(self._file(attempt, "end"))).st_size:
                    return found.st_mtime_ns
                time.sleep(0.01)
        return None

    def _clear(self, keep: set[str]) -> None:
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.endswith((".out", ".json", ".end")) and entry.name not in keep:
                    accounts.take_back(entry.path)
                    with contextlib.suppress(OSError):
                        os.unlink(entry.path)


def _end(groups: set[int]) -> set[int]:
    processes.end_groups(groups)
    return processes.living_groups(groups)


def _take(path: str) -> bytes:
    if os.access(path, os.F_OK):  # Most jobs write none.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.unlink(path)
            return file.read(WRITTEN_LIMIT + 1)
    return b""


def _write_run_file(path: str, data: bytes) -> None:
    data += b" " * (-len(data) % 1024)  # A file that keeps its length is much cheaper to write again.
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            if os.fstat(fd).st_size > len(data):
                os.ftruncate(fd, len(data))
            while data:
                data = data[os.write(fd, data) :]
        finally:
            os.close(fd)
    except OSError as error:
        raise CannotStartNow(f"cannot write to {os.path.dirname(path)}: {describe(error)}") from None
