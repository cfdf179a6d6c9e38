"""Running the command in a fork of an interpreter that has already imported it.

The tests run many short commands, which would spend most of their time on imports. It is still a process of its own.
Run as a script, this is the server that forks.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile

COMMANDS = {"audit", "check", "due", "explain", "history", "import", "logs", "run", "show", "status", "wait"}
COMMANDS |= {"cancel", "pause", "release", "replay", "reset", "resume", "retry", "skip", "submit", "unskip"}
# The libraries here are those that a command imports only once it runs.
_MODULES = ["filecue_command", "psutil", "watchfiles", "anyio._backends._asyncio", "anyio.to_thread", "tomllib"]
_MODULES += [
    f"filecue.cli.{name}" for name in ("main", "chains", "history", "inspect", "oversight", "repair", "run", "wait")
]
_NUMBER = struct.Struct("i")
_ENVIRONMENT = dict(os.environ)


def _read_at_start(env):
    return {key: value for key, value in env.items() if key.startswith(("PYTHON", "LANG", "LC_", "LD_", "TZ"))}


def can_run(argv, env, background=False):
    """Whatever decides how an interpreter starts needs a new one. In the guest, forks save little."""
    if {"FILECUE_BIN", "FILECUE_TEST_GUEST"} & os.environ.keys():
        return False
    if background and "FILECUE_TEST_NAMESPACE" in os.environ:  # A private test would start a server for one fork.
        return False
    return bool(COMMANDS & {*argv[1:2]}) and _read_at_start(env) == _read_at_start(_ENVIRONMENT)


@functools.cache
def _server(background):
    """There are two, so that an agent and the commands that look at it have different hash seeds."""
    ours, its = socket.socketpair()
    with its:
        argv = [sys.executable, "-P", __file__, str(its.fileno())]
        nothing = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        process = subprocess.Popen(argv, cwd="/", env=_ENVIRONMENT, pass_fds=[its.fileno()], **nothing)
    atexit.register(lambda: (ours.close(), process.kill(), process.wait()))
    return ours


class Fork:
    """As much of `Popen` as the tests use."""

    def __init__(self, argv, cwd, env, stdout, stderr, background=False):
        self.args, self.returncode = argv, None
        self._line, its = socket.socketpair()
        with its:
            socket.send_fds(_server(background), [b"!"], [its.fileno(), stdout.fileno(), stderr.fileno()])
        self._line.sendall(pickle.dumps((argv, str(cwd), dict(env), background)))
        self.pid = self._receive()

    def _receive(self):
        return _NUMBER.unpack(self._line.recv(_NUMBER.size))[0]

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            self._line.settimeout(timeout)
            try:
                self.returncode = self._receive()
            except (BlockingIOError, TimeoutError):
                raise subprocess.TimeoutExpired(self.args, timeout) from None
            self._line.close()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(argv, cwd, env, timeout):
    with (
        tempfile.NamedTemporaryFile("r", errors="surrogateescape") as out,
        tempfile.NamedTemporaryFile("r", errors="surrogateescape") as err,
    ):
        with open(out.name, "wb") as stdout, open(err.name, "wb") as stderr:
            process = Fork(argv, cwd, env, stdout, stderr)
        try:
            return subprocess.CompletedProcess(argv, process.wait(timeout), out.read(), err.read())
        finally:
            process.kill()


def _serve(requests):
    """Tells each fork's id and then its exit code. Returns only in a fork, with its line, stdout and stderr."""
    lines, (woken, waking) = {}, socket.socketpair()
    waking.setblocking(False)
    signal.set_wakeup_fd(waking.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    def tell(line, number):
        with contextlib.suppress(OSError):  # Its test may have given up.
            os.write(line, _NUMBER.pack(number))

    while True:
        ready, _, _ = select.select([requests, woken], [], [])
        if woken in ready:
            woken.recv(4096)
            while lines and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                tell(line := lines.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
                os.close(line)
        if requests in ready:
            _, fds, _, _ = socket.recv_fds(requests, 1, 3)
            if not fds:
                sys.exit()
            if not (pid := os.fork()):
                break
            lines[pid], stdout, stderr = fds
            tell(lines[pid], pid), os.close(stdout), os.close(stderr)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for end in (requests, woken, waking):
        end.close()
    for line in lines.values():
        os.close(line)
    return fds


def _warm_up():
    gc.disable()
    for name in _MODULES:
        importlib.import_module(name)
    # The first configuration that a process reads compiles dozens of regular expressions, which `re` then keeps.
    monitor = {"path": "/in/*.csv", "settle": "1s", "archive": "/done", "run": ["true", "{path}"]}
    tables = {"monitors": {"m": monitor}, "chains": {"c": {"steps": [{"name": "s", "shell": "true"}]}}}
    sys.modules["filecue.config.load"].from_tables(tables, "/agent.toml")
    gc.freeze()
    gc.enable()


def _leave(code):
    sys.stdout.flush(), sys.stderr.flush()
    os._exit(code)


def _main():
    _warm_up()
    line, *outputs = _serve(socket.socket(fileno=int(sys.argv[1])))
    for fd, output in enumerate(outputs, 1):
        os.dup2(output, fd), os.close(output)
    with open(line, "rb") as request:
        sys.argv, cwd, env, background = pickle.load(request)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    try:
        sys.modules["filecue_command"].main()
    except SystemExit as end:
        if not background:  # Tearing the interpreter down would take as long as the command did.
            atexit.register(_leave, end.code or 0)
        raise


if __name__ == "__main__":
    _main()
