"""Passing on what a wait has found: to a command, and to an output file."""

import asyncio
import errno
import os
import tempfile
from collections.abc import Callable, Iterator

import anyio

from filecue.detect.waiting.wait import Wait
from filecue.model.errors import FilecueError
from filecue.model.options import WaitOptions
from filecue.model.text import show
from filecue.runtime.engine import Engine
from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import moves
from filecue_backends.local.stats import describe
from filecue_backends.paths import PRIVATE_PREFIX
from filecue_backends.system.processes import Process

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2, "/dev/fd/1": 1, "/dev/fd/2": 2}


async def exit_code_of(process: Process, future: "asyncio.Future[int]") -> int:
    """`future` is that of the thread which runs `process`. Cancelling ends the process group, and waits for that."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        process.stop()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([future])
        future.exception()
        raise


def describe_exit(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"


async def deliver(engine: Engine, wait: Wait, options: WaitOptions, run: Callable[[Process, list[str]], int]) -> None:
    """`run` blocks, and runs the `exec` command in the way that the consumer wants."""
    paths = [os.fspath(change.path) for change in wait.result.changes]
    if options.exec:
        if wait.output_file:  # Found out afterwards, it would have the command repeated at every run.
            await _on_output_file(engine, _try_writing, wait.output_file)
        process = Process()
        try:
            running = engine.threads.submit(lambda: run(process, [*options.exec, *paths]), lasting=True)
            code = await exit_code_of(process, running)
            failure = code and describe_exit(code)
        except OSError as error:
            failure = f"could not be started: {describe(error)}"
        if failure:
            await wait.send_to_back()
            raise FilecueError(f"{show(options.exec[0])} {failure}; the changes will be reported again")
    if wait.output_file:
        lines = (os.fsencode(path) + b"\0" if options.null else os.fsencode(show(path)) + b"\n" for path in paths)
        await _on_output_file(engine, _write, wait.output_file, b"".join(lines))


async def _on_output_file(
    engine: Engine, operation: Callable[..., Iterator[str | None]], path: str, *args: bytes
) -> None:
    try:
        await Disk(engine.traffic).call(operation, path, *args)
    except (OSError, Stalled) as error:
        reason = describe(error) if isinstance(error, OSError) else error
        raise FilecueError(f"cannot write {show(path)}: {reason}") from None


def _is_replaced(path: str) -> bool:
    """Neither a device nor the log that our output is redirected to must be."""
    return path not in _STREAMS and (os.path.isfile(path) or not os.path.exists(path))


def _try_writing(path: str) -> Iterator[str | None]:
    yield os.path.dirname(path)
    if _is_replaced(path):
        tempfile.TemporaryFile(prefix=PRIVATE_PREFIX, dir=os.path.dirname(os.path.realpath(path))).close()
    elif os.path.isdir(path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    yield None


def _write(path: str, data: bytes) -> Iterator[str | None]:
    yield os.path.dirname(path)
    if _is_replaced(path):
        moves.write_atomically(os.path.realpath(path), data, replace=True)
    else:
        with open(_STREAMS.get(path, path), "wb", closefd=path not in _STREAMS) as device:
            device.write(data)
    yield None
