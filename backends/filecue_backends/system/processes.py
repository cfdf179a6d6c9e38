"""Running a command in its own process group, and ending all of that group."""

import asyncio
import contextlib
import functools
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import anyio

from filecue_backends.blocking.threads import Threads
from filecue_backends.executor import Forkable, Output
from filecue_backends.system import linux, spawn
from filecue_backends.system.accounts import Account
from filecue_backends.system.forks import Fork, Forks

T = TypeVar("T")

KILL_AFTER = 3.0
_SHORT_MS = 5


class Process:
    """One command. `run` blocks, and `stop` may be called from any thread."""

    def __init__(self, on_start: Callable[[int, float], None] = lambda *_: None) -> None:
        """`on_start` gets the pid and the time, in the thread that runs the command."""
        self._on_start = on_start
        self.pid: int | None = None
        self.began: float | None = None
        self.seconds = 0.0
        self.timed_out = False
        self._stopping = False

    @property
    def was_stopped(self) -> bool:
        return self._stopping

    def stop(self) -> None:
        self._stopping = True

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[bytes, bytes] | None = None,
        timeout: float | None = None,
        output: Output | None = None,
        stdout: int | None = None,
        pass_fds: Sequence[int] = (),
        forks: Forks | None = None,
        account: Account | None = None,
    ) -> int:
        """The exit code, negative for a signal. Without `output`, the command keeps our standard streams."""
        if self._stopping:
            return -signal.SIGTERM
        began = time.monotonic()
        program = _locate(argv[0], env.get(b"PATH"), int(time.monotonic())) if env else None
        pipe, its_end = os.pipe() if output else (None, None)
        stdin, stdout, stderr = (_no_input(), its_end, its_end) if output else (None, stdout, None)
        linux.keep_cap_lease_to_ourselves()
        child: Fork | spawn.Child | None = None
        try:
            if forks and not account and isinstance(argv, Forkable) and cwd and env and its_end is not None:
                child = forks.start(argv, cwd, env, [its_end, *pass_fds])
            if not (child or pass_fds or account) and program and cwd and env and its_end is not None:
                child = spawn.start(program, argv, cwd, env, _no_input(), its_end)
            if child is None:
                how: dict[str, Any] = {"cwd": cwd, "env": env, "start_new_session": True, "pass_fds": pass_fds}
                how |= {"user": account.uid, "group": account.gid, "extra_groups": account.groups} if account else {}
                started = subprocess.Popen(argv, 0, program, stdin, stdout, stderr, **how)
                child, started.returncode = spawn.Child(started.pid), 0  # So that `Popen` does not wait for it too.
        except BaseException:
            _close(pipe)
            raise
        finally:
            _close(its_end)
        self.pid, self.began = child.pid, time.time()
        self._on_start(self.pid, self.began)
        give_up = time.monotonic() + timeout if timeout else None
        exit_fd = child.exit_fd if isinstance(child, Fork) else linux.exit_fd(child.pid)
        poll, watched = select.poll(), {fd for fd in (pipe, exit_fd) if fd is not None}
        if exit_fd is not None:  # A short command would wake us twice, since its pipe closes just before it ends.
            poll.register(exit_fd, select.POLLIN)
            poll.poll(_SHORT_MS)
        if pipe is not None:
            poll.register(pipe, select.POLLIN)

        def pause(milliseconds: int) -> bool:
            """Wait for output or for the exit, and say whether there was output."""
            for fd, news in poll.poll(milliseconds):
                if output and fd == pipe and news & select.POLLIN and (data := os.read(fd, 1 << 16)):
                    output.add(data)
                    return True
                poll.unregister(fd)
                watched.remove(fd)
            return False

        try:
            while child.returncode is None and (exit_fd in watched or child.poll() is None):
                self.timed_out = give_up is not None and time.monotonic() >= give_up
                if self._stopping or self.timed_out:
                    end_groups([child.pid], lambda: (pause(10), child.poll()))
                    child.wait()
                else:
                    pause(10 if exit_fd is None else 100)
            # Not until the pipe closes: something that the command left running may keep it open.
            for _ in range(32 if pipe in watched else 0):
                if not pause(0):
                    break
        finally:
            self.seconds = time.monotonic() - began
            _close(exit_fd)
            _close(pipe)
        if output and isinstance(child, spawn.Child) and child.is_status_lost:
            output.add(b"filecue: the exit code is lost, since the agent's process ignores SIGCHLD or reaps children\n")
        assert child.returncode is not None
        return child.returncode


async def outcome_of(process: Process, future: "asyncio.Future[T]") -> T:
    """`future` is that of the thread which runs `process`. Cancelling ends the process group, and waits for that."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        process.stop()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([future])
        future.exception()
        raise


async def run_attached(threads: Threads, argv: Sequence[str], cwd: str | None = None, stdout: int | None = None) -> int:
    """Run a command with our own environment and streams."""
    process = Process()
    return await outcome_of(process, threads.submit(lambda: process.run(argv, cwd=cwd, stdout=stdout), lasting=True))


@functools.lru_cache(maxsize=64)
def _locate(program: str, search_path: bytes | None, _second: int) -> str | None:
    """Remembered for a second, so that a burst does not search for each job. None leaves the search to Popen."""
    if "/" in program:
        return program
    if not search_path or not all(map(os.path.isabs, search_path.split(b":"))):
        return None
    return shutil.which(program, path=os.fsdecode(search_path))


def _close(fd: int | None) -> None:
    if fd is not None:
        spawn.close_pipe(fd)


@functools.cache
def _no_input() -> int:
    return os.open(os.devnull, os.O_RDONLY)


def end_groups(groups: Collection[int], pause: Callable[[], object] = lambda: time.sleep(0.01)) -> None:
    """Ask the process groups to end, then kill what is left, and wait for that."""
    for sign in (signal.SIGTERM, signal.SIGKILL):
        for group in groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, sign)
        give_up = time.monotonic() + KILL_AFTER
        while time.monotonic() < give_up:
            pause()
            if not living_groups(groups):
                return


def living_groups(groups: Collection[int]) -> set[int]:
    """Those with a member that is no zombie: in a container, nobody may ever reap an orphan."""
    import psutil

    living = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if (group := os.getpgid(pid)) in groups and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                living.add(group)
    return living


def groups_left_by(variable: str, values: Collection[str], leaders: Mapping[int, float]) -> set[int]:
    """The groups of processes that have one of `values` in their environment, or are one of `leaders`.

    `leaders` gives the time by which each had started, since a pid alone may by now be someone else's.
    """
    import psutil

    groups = set()
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            started = leaders.get(process.pid)
            is_leader = started is not None and abs(process.create_time() - started) < 2
            if is_leader or process.environ().get(variable) in values:
                groups.add(os.getpgid(process.pid))
    return groups - {os.getpgrp()}
