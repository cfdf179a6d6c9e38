"""Passing on what a wait has found: to a command, and to an output file."""

import os
from collections.abc import Awaitable, Callable

from filecue.detect.waiting.wait import Wait
from filecue.model.errors import FilecueError
from filecue.model.options import WaitOptions
from filecue.model.text import describe_exit, show
from filecue_backends.filesystem import FileSystem, Unreachable, describe


async def deliver(fs: FileSystem, wait: Wait, options: WaitOptions, run: Callable[[list[str]], Awaitable[int]]) -> None:
    """`run` runs the `exec` command in the way that the consumer wants, and returns its exit code."""
    if failure := await pass_on(fs, [entry.handed_on_as for entry in wait.found], options, wait.output_file, run):
        await wait.send_to_back()
        raise FilecueError(f"{failure}; the changes will be reported again")


async def pass_on(
    fs: FileSystem,
    paths: list[str],
    options: WaitOptions,
    output_file: str | None,
    run: Callable[[list[str]], Awaitable[int]],
) -> str | None:
    """Returns how the command has failed, if it has."""
    if options.exec:
        if output_file:  # Found out afterwards, it would have the command repeated at every run.
            await _replace(fs, output_file, None)
        try:
            code = await run([*options.exec, *paths])
            failure = code and describe_exit(code)
        except OSError as error:
            failure = f"could not be started: {describe(error)}"
        if failure:
            return f"{show(options.exec[0])} {failure}"
    if output_file:
        lines = (os.fsencode(path) + b"\0" if options.null else os.fsencode(show(path)) + b"\n" for path in paths)
        await _replace(fs, output_file, b"".join(lines))
    return None


async def _replace(fs: FileSystem, path: str, data: bytes | None) -> None:
    try:
        await fs.replace(path, data)
    except (OSError, Unreachable) as error:
        raise FilecueError(f"cannot write {show(path)}: {describe(error)}") from None
