"""A folder in which tests run the real command, and ways to wait for what it does."""

import asyncio
import contextlib
import functools
import json
import os
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

import warm

PROJECT = Path(__file__).parent.parent
FILECUE = os.environ.get("FILECUE_BIN") or str(Path(sys.executable).with_name("filecue"))
PATIENCE = 45
_COLD_START = 0.35


def until(condition, seconds=PATIENCE, pause=0.03):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {seconds} s"
        time.sleep(pause)
    return value


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def free_port():
    """Below those that the kernel gives to clients, or any connection could take it while its server is down."""
    while True:
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", 10_000 + secrets.randbelow(22_000))) as one,
        ):
            return one.getsockname()[1]


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def names(paths):
    return sorted(Path(path).name for path in paths)


def steps(run):
    return [(step["name"], step["status"]) for step in run["steps"]]


class Started:
    """A process in the background, with its output in files."""

    def __init__(self, argv, stem, popen=subprocess.Popen, **options):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = popen(argv, **{"stdout": out, "stderr": err} | options)
        self.pid = self.process.pid

    @property
    def out(self):
        return self._out.read_text(errors="surrogateescape")

    @property
    def log(self):
        return self._err.read_text(errors="surrogateescape")

    def logged(self, text, times=1):
        until(lambda: self.process.poll() is not None or self.log.count(text) >= times)
        assert self.log.count(text) >= times, self.log
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def end(self, number=None):
        if number:
            self.signal(number)
        return self.process.wait(PATIENCE)

    def stop(self):
        assert self.end(signal.SIGTERM) == 0, self.log

    def kill(self):
        """As a crash would: its jobs live on."""
        self.end(signal.SIGKILL)


class Site:
    def __init__(self, folder):
        self.root, self._logs = folder / "site", folder / "logs"
        self.state = folder / "state" / "state.db"
        (self.root / "in").mkdir(parents=True)
        self._logs.mkdir()
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("FILECUE_")}
        self.env |= {"FILECUE_STATE": str(self.state), "PATH": f"{Path(FILECUE).parent}:{os.environ['PATH']}"}
        self.wrapper = []
        self._started, self._has_forked = [], False

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, data="x"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(data))
        return path

    def lines(self, name):
        path = self.root / name
        return os.fsdecode(path.read_bytes()).splitlines() if path.exists() else []

    def has_lines(self, name, count):
        until(lambda: len(self.lines(name)) >= count)
        return self.lines(name)

    def files(self, folder):
        top = self.root / folder
        return sorted(str(path.relative_to(top)) for path in top.rglob("*") if not path.is_dir())

    def configure(self, toml):
        self.write("agent.toml", textwrap.dedent(toml))

    def cli(self, *args, code=0, **options):
        argv = [*self.wrapper, FILECUE, *map(str, args)]
        options = {"cwd": self.root, "env": self.env, "timeout": 2 * PATIENCE} | options
        if options.keys() == {"cwd", "env", "timeout"} and not self.wrapper and warm.can_run(argv, options["env"]):
            done = warm.run(argv, **options)
        else:
            done = subprocess.run(argv, **{"capture_output": True, "errors": "surrogateescape"} | options)
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in (done.stderr or ""), done.stderr
        return done

    def json(self, *args, code=0):
        return json.loads(self.cli(*args, "--json", code=code).stdout)

    def spawn(self, *argv, **options):
        options = {"cwd": self.root, "env": self.env} | options
        self._started.append(Started(list(map(str, argv)), self._logs / str(len(self._started)), **options))
        return self._started[-1]

    def start(self, *args, **options):
        return self.spawn(*self.wrapper, FILECUE, *args, **options)

    def _start_quickly(self, *args):
        """For a test that only waits out the start. Only the first is a fork, so a restart has a new hash seed."""
        if self._has_forked or self.wrapper or not warm.can_run([FILECUE, *args], self.env, background=True):
            return self.start(*args)
        self._has_forked = True
        # A first run takes what has changed within one settle for new. Files that a test has laid out are to be as
        # old as a new interpreter would find them.
        newest = max(self._times_of_change(), default=0)
        until(lambda: time.time() - newest > _COLD_START)
        return self.start(*args, popen=functools.partial(warm.Fork, background=True))

    def _times_of_change(self):
        for top, _, files in os.walk(self.root):
            for name in {*files} - {"agent.toml"}:
                with contextlib.suppress(OSError):
                    yield os.lstat(f"{top}/{name}").st_ctime

    def agent(self, toml=None, *args):
        if toml is not None:
            self.configure(toml)
        return self._start_quickly("run", *args).logged("ready: ")

    def waiting(self, *args):
        """Start `filecue wait`, and return once a file that lands is news to it."""
        began = time.time()
        started = self._start_quickly("wait", *args)
        is_past_baseline = (
            f"SELECT count(*) FROM snapshots WHERE used > {began} AND id IN "
            "(SELECT snapshot FROM folders GROUP BY snapshot HAVING count(baselines) = 0)"
        )
        until(lambda: started.process.poll() is not None or self.query(is_past_baseline))
        return started

    def query(self, sql):
        """For polling, where starting a command each time would take the machine from what is being tested."""
        uri = f"file:{self.state}?mode=ro"
        with contextlib.suppress(sqlite3.OperationalError), contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            return db.execute(sql).fetchone()[0]
        return 0

    def execute(self, script):
        with contextlib.closing(sqlite3.connect(self.state)) as db:
            db.executescript(script)

    def ended(self, count):
        """The whole history, once that many runs have ended."""
        self.wait_for_ends(count)
        return self.json("history")

    def wait_for_ends(self, count):
        until(lambda: self.query("SELECT count(finished) FROM runs") >= count)

    def monitor(self, name, condition=bool):
        """A monitor's part of `status`, once it meets the condition."""

        def met():
            return next((m for m in self.json("status")["monitors"] if m["name"] == name and condition(m)), None)

        return until(met, pause=0.6)  # The agent reports twice a second.

    def explain(self, path):
        return self.json("explain", path)["monitors"][0]

    def close(self):
        for started in self._started:
            with contextlib.suppress(psutil.Error):
                if started.process.poll() is None:
                    for process in (*psutil.Process(started.pid).children(recursive=True), started.process):
                        with contextlib.suppress(psutil.Error):
                            process.kill()
            started.process.wait()
        for log in self.logs():
            assert "Traceback" not in log, log

    def logs(self):
        return [started.log for started in self._started]
