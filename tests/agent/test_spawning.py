"""What a command inherits, by either way of starting it."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from filecue_backends.executor import Output
from filecue_backends.system import spawn
from filecue_backends.system.processes import Process

from harness import FILECUE

REPORT = """
import json, os, sys
is_open = os.path.exists("/dev/fd/" + sys.argv[1])
print(json.dumps([os.getcwd(), os.getsid(0) == os.getpid(), is_open, sys.stdin.read(), os.environ["A"], sys.argv[2]]))
"""


@pytest.fixture(params=["posix_spawn", "Popen"])
def run(request, monkeypatch, tmp_path):
    def run(*argv, cwd=tmp_path):
        output = Output()
        code = Process().run(argv, cwd=str(cwd), env={**os.environb, b"A": b"x=\xff"}, output=output)
        return code, bytes(output)

    if request.param == "Popen":
        monkeypatch.setattr(spawn, "_attributes", lambda: None)
    return run


def test_a_command_has_its_folder_and_session_and_none_of_our_descriptors(run, tmp_path):
    with open(os.devnull) as ours:
        os.set_inheritable(ours.fileno(), True)
        code, output = run(sys.executable, "-IS", "-c", REPORT, str(ours.fileno()), "\udcff")
    assert (code, json.loads(output)) == (0, [str(tmp_path), True, False, "", "x=\udcff", "\udcff"])


def test_signals_that_python_ignores_end_a_command(run):
    assert run("sh", "-c", "echo out; echo err >&2; kill -PIPE $$") == (-signal.SIGPIPE, b"out\nerr\n")


def test_a_program_is_found_from_its_folder_and_what_cannot_start_says_why(run, tmp_path):
    for name, text in (("good", "#!/bin/sh\nexit 3"), ("bare", "exit 3")):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    assert run("./good") == (3, b"")
    with pytest.raises(OSError, match="Exec format error"):
        run("./bare")
    with pytest.raises(FileNotFoundError):
        run("true", cwd=tmp_path / "missing")
    with pytest.raises(ValueError, match="null byte"):
        run("true", "a\0b")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_command_ignores_no_signal_that_we_do_not(run):
    def ignored(status):
        return int(re.search(rb"SigIgn:\s*(\w+)", status)[1], 16)

    assert not ignored(run("cat", "/proc/self/status")[1]) & ~ignored(Path("/proc/self/status").read_bytes())


def test_an_exit_code_that_is_lost_is_a_failure_that_says_why(run):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        code, output = run("false")
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert code == 255 and b"SIGCHLD" in output


def test_the_command_gets_exit_codes_although_its_parent_ignores_sigchld(site):
    site.write("in/a")
    site.configure("[monitors.m]\npath = 'in/*'\nsettle = 0\nexisting = true\nshell = 'exit 7'")
    ignoring = "import os, signal as s, sys; s.signal(s.SIGCHLD, s.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])"
    assert site.spawn(sys.executable, "-c", ignoring, FILECUE, "run", "--once").end() == 1
    assert site.query("SELECT exit_code FROM attempts") == 7
