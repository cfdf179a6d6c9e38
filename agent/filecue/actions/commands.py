"""The actions `run`, `shell` and `call`."""

import contextlib
import errno
import json
import os
import re
import sys

import msgspec

from filecue.actions import outputs
from filecue.config import placeholders
from filecue.config.schema import Command
from filecue.detect.waiting.output import describe_exit, exit_code_of
from filecue.model.job import Job
from filecue.model.records import change_json
from filecue.model.runs import RunFile
from filecue.model.text import duration, show
from filecue.runs.attempt import StepError, Trial, scratch_stem
from filecue.runs.rules.progress import SUCCESS, Postponed, Result, failure
from filecue_backends.local.stats import describe
from filecue_backends.system.processes import Process

# Every process of an attempt inherits this variable, with a value that no other attempt has.
MARK_VARIABLE = "FILECUE_OUTPUT"


def mark(stem: str) -> str:
    return stem + ".out"


async def run_command(trial: Trial, command: Command) -> Result:
    """Run a step's own command or a hook's. A result of `skipped` means that it asked for the step to be skipped."""
    stem = scratch_stem(trial.site.db.path, trial.run)
    # Making and deleting a file would be a large part of the cost of a short job, so these are used again.
    spares = trial.site.spare_run_files
    job, argv = trial.job(), arguments(trial, command)
    env = environment(trial, command, job)
    run_file = spares.pop() if spares else stem + ".json"
    env |= {MARK_VARIABLE.encode(): os.fsencode(mark(stem)), b"FILECUE_RUN_FILE": os.fsencode(run_file)}
    timeout = command.timeout or trial.step.timeout
    process = trial.process = Process()
    written = bytearray()

    def run() -> int:
        try:
            _write_run_file(run_file, job, trial.journal.files)
            return process.run(argv, cwd=trial.config.base, env=env, timeout=timeout, output=trial.output)
        finally:
            written.extend(_take_output(mark(stem)))

    try:
        threads, convoy = trial.site.engine.threads, trial.convoy
        running = convoy.submit(stem, process, run) if convoy else threads.submit(run, lasting=True)
        code = await exit_code_of(process, running)
    except OSError as error:
        return _not_started(error, argv[0])
    finally:
        spares.append(run_file)
        if command is trial.step:
            trial.record.pid = process.pid
    if process.timed_out:
        return failure(f"timed out after {duration(timeout or 0)}", code)
    try:
        params = outputs.parse(bytes(written)) if written else {}
        asks_skip = params.pop(outputs.SKIP, "").strip().lower() == "true"
        outputs.check_size(trial.params | params)
    except ValueError as error:
        return failure(describe_exit(code) if code else str(error), code)
    trial.run.params |= params
    if code:
        return failure(describe_exit(code), code)
    return Result("skipped") if asks_skip and command is not trial.step else SUCCESS


def _take_output(path: str) -> bytes:
    if os.access(path, os.F_OK):  # Most jobs write none.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.unlink(path)
            return file.read(outputs.LIMIT + 1)
    return b""


def _write_run_file(path: str, job: Job, run_files: list[RunFile]) -> None:
    files = [change_json(event, path, stat) for path, event, stat in run_files]
    data = json.dumps(
        msgspec.structs.asdict(job) | {"files": files, "paths": [file["path"] for file in files]}
    ).encode()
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
        raise Postponed(f"cannot write to {show(os.path.dirname(path))}: {describe(error)}") from None


def _not_started(error: OSError, program: str) -> Result:
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM):
        raise Postponed(f"cannot start a process now: {describe(error)}")
    advice = {
        errno.E2BIG: "; lower max_files, or read the paths from FILECUE_RUN_FILE",
        errno.ENOEXEC: "; a script needs a #! line",
        errno.ENOENT: " (or its #! line names no program, as happens with CRLF line ends)",
    }.get(error.errno or 0, "")
    return failure(
        f"cannot start {show(program)}: {describe(error)}{advice}", 127 if error.errno == errno.ENOENT else 126
    )


def arguments(trial: Trial, command: Command) -> list[str]:
    if command.shell:
        return ["/bin/sh", "-c", command.shell]
    if command.call:
        # A process of its own is the only place where a timeout can stop any Python function.
        search = [trial.config.base, *(os.path.abspath(path) for path in sys.path)]
        boot = "import sys; sys.path[:] = sys.argv[2:]; from filecue.actions.call import main; main(sys.argv[1])"
        return [sys.executable, "-u", "-c", boot, command.call, *search]
    argv: list[str] = []
    for argument in command.run:
        if argument == "{paths}":
            argv += (file.path for file in trial.journal.files)
        else:
            argv.append(placeholders.fill(argument, trial.value_of))
    if not argv:
        raise StepError("the command is empty")
    return argv


def environment(trial: Trial, command: Command, job: Job) -> dict[bytes, bytes]:
    ours = {"RUN_ID": job.id, "ATTEMPT": job.attempt, "MONITOR": job.monitor, "CHAIN": job.chain, "STEP": job.step}
    ours |= {"STEP_STATUS": job.step_status, "EXIT_CODE": job.exit_code}
    ours["DURATION"] = None if job.duration is None else f"{job.duration:.3f}"
    is_batch = getattr(trial.config.sources.get(trial.run.source), "batch", None)
    if len(trial.journal.files) == 1 and not is_batch:
        ours |= {"PATH": trial.journal.files[0].path, "EVENT": trial.journal.files[0].event}
    ours |= {"PARAM_" + re.sub(r"\W", "_", name).upper(): value for name, value in job.params.items()}
    added = {f"FILECUE_{name}": str(value) for name, value in ours.items() if value is not None}
    added |= {name: placeholders.fill(value, trial.value_of) for name, value in command.env.items()}
    return trial.site.environment | {name.encode(): os.fsencode(value) for name, value in added.items()}
