"""What the benchmarks share: the installed command, test trees, and measuring processes."""

import contextlib
import os
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

FILECUE = str(Path(sys.executable).with_name("filecue"))
FIND = ["-type", "f", "-printf", r"%s %T@ %C@ %i %p\n"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
MB = 10**6


class Figure(NamedTuple):
    """`limit` bounds the ratio to the peer if there is one, and otherwise the value."""

    work: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float | None = None
    limit: float | None = None
    higher_is_better: bool = False

    @property
    def ratio(self):
        return self.value / self.peer_value if self.peer_value else None

    @property
    def holds(self):
        if self.limit is None or (self.peer and self.peer_value is None):
            return None
        measured = self.ratio or self.value
        return measured >= self.limit if self.higher_is_better else measured <= self.limit


def until(condition, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"not true within {seconds} s")
        time.sleep(pause)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def fill(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        os.close(os.open(f"{folder}/file{number:06}.csv", os.O_CREAT | os.O_WRONLY, 0o644))


def send(folder, count):
    """Fill the folder from another process, as a sender does. Returns the time at which that began."""
    return float(subprocess.check_output([sys.executable, __file__, folder, str(count)]))


def tree(work, folders, files_each):
    """A tree of empty files, made once and then kept in `work`."""
    root = work / f"tree-{folders}x{files_each}"
    made = root.with_suffix(".made")
    if not made.exists():
        fresh(root)
        for number in range(folders):
            fill(root / f"d{number // 100:02}" / f"d{number:04}" if folders > 1 else root, files_each)
        os.sync()
        time.sleep(1.5)  # Or the last files would count as still being written, and so as new.
        made.touch()
    return root


def seconds(argv, expect=0, **options):
    began = time.perf_counter()
    code = subprocess.run(argv, **QUIET | options).returncode
    if code != expect:
        raise RuntimeError(f"{argv} exited with {code}")
    return time.perf_counter() - began


def medians(rounds, *measures):
    """The measures take turns, so that a slow moment of the machine falls on all of them."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


class Memory:
    """The peak resident size of any one process of filecue's, and the peak proportional size of all together."""

    def __init__(self, pid):
        self._root = psutil.Process(pid)
        self.largest = self.together = 0.0

    def sample(self):
        together = 0
        with contextlib.suppress(psutil.Error):
            for process in (self._root, *self._root.children(recursive=True)):
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    self.largest = max(self.largest, int(peak) * 1024 / MB)
                    together += process.memory_full_info().pss / MB
        self.together = max(self.together, together)


def memory_of(argv):
    process = subprocess.Popen(argv, **QUIET)
    memory = Memory(process.pid)
    while process.poll() is None:
        memory.sample()
        time.sleep(0.03)
    return memory


class Agent:
    def __init__(self, folder, config=None, wrapper=()):
        self.folder = folder
        if config is not None:
            (folder / "agent.toml").write_text(config)
        self._log = folder / "agent.log"
        with self._log.open("wb") as log:
            env = os.environ | {"FILECUE_STATE": str(folder / "state.db")}
            self.process = subprocess.Popen([*wrapper, FILECUE, "run"], cwd=folder, env=env, stdout=log, stderr=log)
        self.memory = Memory(self.process.pid)

    def __enter__(self):
        def is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(self._log.read_text())
            self.memory.sample()
            return b" ready: " in self._log.read_bytes()

        until(is_ready)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def query(self, sql):
        """Straight from the state, because starting a command again and again would disturb what is measured."""
        with contextlib.closing(sqlite3.connect(self.folder / "state.db", timeout=30)) as db:
            return db.execute(sql).fetchone()[0]

    def cpu_seconds(self):
        process = psutil.Process(self.process.pid)
        return sum(sum(one.cpu_times()[:4]) for one in (process, *process.children(recursive=True)))


@contextlib.contextmanager
def watchman(folder):
    """A Watchman server of our own. Yields its process and the start of a client's command line."""
    own = [f"--sockname={folder}/sock", f"--logfile={folder}/log", f"--pidfile={folder}/pid", "--no-save-state"]
    server = subprocess.Popen(["watchman", "--foreground", *own], **QUIET)
    try:
        until((folder / "sock").exists, 20)
        yield server, ["watchman", "--no-spawn", "--no-local", own[0]]
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":  # The other process of `send`.
    print(time.time())
    fill(Path(sys.argv[1]), int(sys.argv[2]))
