"""Running a command to its end in a fork of an interpreter that has already imported it.

The tests run many short commands, which would spend most of their time on imports. It is still a process of its own.
Whatever runs in the background, and the manual's examples, start in the usual way.
"""

import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile

COMMANDS = {"audit", "due", "explain", "history", "logs", "run", "status", "wait"}
COMMANDS |= {"cancel", "pause", "release", "replay", "reset", "resume", "retry", "skip", "submit", "unskip"}
_MODULES = ["warm", "psutil", "watchfiles"]
_MODULES += [
    f"filecue.cli.{name}" for name in ("main", "chains", "history", "inspect", "oversight", "repair", "run", "wait")
]


@functools.cache
def _forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_MODULES)
    return context


def _command(argv, cwd, env, outputs):
    from filecue.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for fd, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), fd)
    sys.argv = argv
    main()


def run(argv, cwd, env, timeout):
    with (
        tempfile.NamedTemporaryFile("r", errors="surrogateescape") as out,
        tempfile.NamedTemporaryFile("r", errors="surrogateescape") as err,
    ):
        process = _forks().Process(target=_command, args=(argv, str(cwd), env, (out.name, err.name)))
        process.start()
        process.join(timeout)
        if (code := process.exitcode) is None:
            process.kill()
            raise subprocess.TimeoutExpired(argv, timeout)
        process.close()
        return subprocess.CompletedProcess(argv, code, out.read(), err.read())
