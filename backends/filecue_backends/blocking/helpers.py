"""Disk operations in child processes: to scan on several cores, or as another user."""

import contextlib
import io
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from filecue_backends.blocking import wire
from filecue_backends.filesystem import Unreachable
from filecue_backends.system import linux
from filecue_backends.value import Value

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from filecue_backends.blocking.serve import serve; serve(sys.argv[1])"
_STARTS_WITHIN = 20.0


class HelperError(Unreachable):
    """A helper process could not be started, or has died."""


def command(become: str = "") -> list[str]:
    return [sys.executable, "-I", "-S", "-c", _BOOT, become, *(path for path in sys.path if os.path.isabs(path))]


class Helpers:
    """Helper processes that are started when needed and kept for the next call. Every method blocks."""

    def __init__(self, argv: list[str], greeting: bytes = b"") -> None:
        self._argv, self._greeting = argv, greeting
        self._lock = threading.Lock()
        self._all: set[subprocess.Popen[bytes]] = set()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def call(self, operation: Callable[..., Iterator[Any]], args: tuple[Any, ...]) -> Iterator[Any]:
        process = self._take()
        requests, replies = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        finished = False
        try:
            wire.send(requests, (operation, args))
            while (items := _Replies(io.BytesIO(wire.receive(replies))).load()) is not None:
                yield from items
            finished = True
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise HelperError("a helper process ended unexpectedly") from error
        finally:
            if finished:
                self._idle.append(process)
            else:
                _kill(process)

    def check(self) -> None:
        """Raise HelperError now if no helper can be started."""
        self._idle.append(self._take())

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self._all:
            _kill(process)
        for process in self._all:
            _reap(process)

    def _take(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            while self._idle:
                if (process := self._idle.pop()).poll() is None:
                    return process
            if self._closed:
                raise HelperError("closed")
            for ended in [process for process in self._all if process.poll() is not None]:
                self._all.remove(ended)
                _reap(ended)
            # A bare environment, because ours may hold passwords; su's messages then come in English.
            kept = ("PATH", "LD_LIBRARY_PATH")
            env = {key: os.environ[key] for key in kept if key in os.environ}
            pipe = subprocess.PIPE
            try:
                process = subprocess.Popen(
                    self._argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", env=env, start_new_session=True
                )
            except OSError as error:
                raise HelperError(f"cannot start {self._argv[0]}: {error.strerror}") from error
            self._all.add(process)
        assert process.stdin and process.stdout and process.stderr
        linux.widen_pipe(process.stdout.fileno())
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), self._greeting)
        # su may ask for more than a password, such as a second factor. The end of its input makes it give up.
        impatience = threading.Timer(_STARTS_WITHIN, _kill, [process])
        impatience.daemon = True
        impatience.start()
        has_started = wire.HELLO in process.stdout  # Skips whatever the user's shell prints as it starts.
        impatience.cancel()
        if not has_started:
            complaint = process.stderr.read().decode(errors="replace").removeprefix("Password:").strip()
            raise HelperError(complaint.splitlines()[-1] if complaint else "the helper process did not start")
        process.stdin.write(wire.HELLO)
        return process


def _kill(process: "subprocess.Popen[bytes]") -> None:
    # Another user's process takes no signal from us; it ends when its input does.
    with contextlib.suppress(OSError):
        cast(IO[bytes], process.stdin).close()
    with contextlib.suppress(PermissionError):
        process.kill()


def _reap(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.2)
        cast(IO[bytes], process.stdout).close()
        cast(IO[bytes], process.stderr).close()


class _Replies(pickle.Unpickler):
    """A helper may run as a user whom we do not trust, so its replies can hold our plain records and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        found = vars(sys.modules[module]).get(name) if module.startswith("filecue_backends.") else None
        if isinstance(found, type) and issubclass(found, tuple | Value):
            return found
        raise pickle.UnpicklingError(f"{module}.{name}")
