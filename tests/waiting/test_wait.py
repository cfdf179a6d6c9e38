"""The flags, output and exit codes of `filecue wait`."""

import asyncio
import base64
import contextlib
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from filecue.detect.waiting.steady import still_changing
from filecue_backends.blocking.threads import Threads
from filecue_backends.local.filesystem import LocalHost

from harness import FILECUE, is_alive, names, until

WAIT = ("wait", "in/*", "--settle", "0.05", "--existing")
ONCE = (*WAIT, "--timeout", "0")


def reported(done):
    return names(line.split("\t")[1] for line in done.stdout.splitlines())


def test_one_file_a_run_by_path_then_a_timeout(site):
    site.write("in/b"), site.write("in/a")
    assert [reported(site.cli(*ONCE)) for _ in range(2)] == [["a"], ["b"]]
    assert "timed out" in site.cli(*ONCE, "--exit-code", "7", code=7).stderr


def test_the_first_run_says_what_it_took_as_the_baseline(site):
    site.write("in/a"), site.write("in/b")
    done = site.cli("wait", "in/*", "--settle", "0", "--timeout", "0", code=1)
    assert "2 files taken as the baseline; --existing" in done.stderr


def test_json_has_changes_and_what_is_held(site):
    os.utime(site.write("in/a", "twelve bytes"), ns=(0, 1_798_707_600_123_456_000))
    with site.write("in/b").open("a"):
        result = site.json(*ONCE, "--batch")
    change = {"event": "create", "path": str(site / "in/a"), "size": 12, "mtime": "2026-12-31T09:00:00.123456Z"}
    pending = [{"path": str(site / "in/b"), "reason": "open for writing"}]
    assert result == {"status": "found", "first_run": True, "changes": [change], "pending": pending, "unavailable": []}


def test_odd_names_in_each_form_of_output(site):
    raw = os.fsencode(site.write(os.fsdecode(b"in/a\n\x1b\xe9")))
    escaped = f"{site / 'in'}/a\\n\\x1b\\xe9\n"
    assert site.cli(*ONCE, "--name", "1", "--output-file", "list").stdout == f"create\t{escaped}"
    assert (site / "list").read_text() == escaped
    assert os.fsencode(site.cli(*ONCE, "--name", "2", "--null", "--output-file", "list").stdout) == raw + b"\0"
    assert (site / "list").read_bytes() == raw + b"\0"
    assert base64.b64decode(site.json(*ONCE, "--name", "3")["changes"][0]["path_base64"]) == raw


def test_the_output_file_and_state_are_not_seen_and_a_timeout_leaves_the_file(site):
    site.write("in/a")
    own = ("--batch", "--output-file", "in/list", "--state", "in/state.db")
    assert reported(site.cli(*ONCE, *own)) == ["a"]
    site.cli(*ONCE, *own, code=1)
    assert names(site.lines("in/list")) == ["a"]


def test_an_output_file_that_cannot_be_written_loses_nothing(site):
    site.write("in/a")
    assert "cannot write" in site.cli(*ONCE, "--output-file", "missing/list", code=4).stderr
    for unfit in ("missing/list", "."):
        assert "cannot write" in site.cli(*ONCE, "--output-file", unfit, "--exec", "touch ran", code=4).stderr
    assert not (site / "ran").exists()
    assert reported(site.cli(*ONCE)) == ["a"]


def test_a_failed_exec_sends_the_file_to_the_back_of_the_line(site):
    site.write("in/a", "bad"), site.write("in/b", "good")
    command = ("--exec", "grep -q good")
    assert "will be reported again" in site.cli(*ONCE, *command, code=4).stderr
    assert reported(site.cli(*ONCE, *command)) == ["b"]
    assert reported(site.cli(*ONCE)) == ["a"]


def test_periodic_reports_at_the_end_but_a_backlog_at_once(site):
    periodic = (*WAIT[1:], "--periodic", "--batch", "--poll", "0.1")
    began = time.monotonic()
    waiting = site.waiting(*periodic, "--timeout", "3")
    site.write("in/a"), site.write("in/b")
    assert waiting.end() == 0 and time.monotonic() - began >= 3
    assert names(waiting.out.splitlines()) == ["a", "b"]
    site.write("in/c")
    assert reported(site.cli("wait", *periodic, "--timeout", "1h")) == ["c"]


def test_there_is_a_last_look_at_the_timeout(site):
    waiting = site.waiting("in/*", "--settle", "0", "--poll", "3", "--timeout", "5.9")
    time.sleep(3.2)  # Past the only poll.
    site.write("in/a")
    assert waiting.end() == 0


def test_a_restless_file_does_not_keep_a_batch_or_a_timeout_waiting(site):
    site.spawn("sh", "-c", "while :; do echo >> in/log; sleep 0.01; done")
    site.write("in/a")
    until((site / "in/log").exists)
    wait = ("wait", "in/*", "--existing", "--batch", "--timeout", "1")
    assert reported(site.cli(*wait)) == ["a"]
    assert "log is held: settling" in site.cli(*wait, code=1).stderr


def test_a_timeout_says_what_came_close(site):
    for name in ("1.csv", "2.csv", "3.csv", "a.CSV"):
        site.write(f"in/{name}")
    said = site.cli("wait", "in/*.csv", "--min-size", "1KB", "--settle", "0", "--timeout", "0", code=1).stderr
    assert "3 files matched but are below 1 KB" in said and "a.CSV differs only in case" in said


@pytest.mark.parametrize("pattern", ["missing/*", "in/fol*/abc.txt", "missing/a.csv"])
def test_require_path(site, pattern):
    assert site.cli("wait", pattern, "--require-path", code=3).stdout == ""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--timeout soon", "not a duration"),
        ("--timeout 1 --settle 2", "below settle"),
        ("--timeout 2 --poll 2", "not above poll"),
        ("--periodic", "needs a timeout"),
        ("--event creat", 'did you mean "create"'),
        ("--regex (", "not a regular expression"),
        ("--marker {nam}.done", 'did you mean "name"'),
        ("--json --null", "not both"),
        ("-bld in", "denied"),
    ],
)
def test_wrong_usage_is_named(site, flags, cause):
    assert cause in site.cli("wait", "in/*", *flags.split(), code=2).stderr


def test_settings_come_from_a_configuration(site):
    site.write("etc/agent.toml", '[agent]\ntimeout = 0\nstate = "own.db"')
    site.cli("wait", "in/*", "--config", "etc/agent.toml", code=1)
    assert (site / "etc/own.db").exists() and not site.state.exists()


def test_two_waits_with_one_name_take_turns(site):
    first = site.waiting(*WAIT[1:])
    assert "another wait" in site.cli(*WAIT, "--timeout", "0.2", code=1).stderr
    second = site.start(*WAIT)
    site.write("in/a"), site.write("in/b")
    assert (first.end(), second.end()) == (0, 0)
    assert names((first.out + second.out).splitlines()) == ["a", "b"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_too_and_loses_nothing(site, number):
    site.write("in/a")
    waiting = site.start(*WAIT, "--exec", "sh -c 'echo $$ > pid; exec sleep 60'")
    (pid,) = site.has_lines("pid", 1)
    assert waiting.end(number) == 128 + number and not is_alive(pid)
    assert reported(site.cli(*ONCE)) == ["a"]


def test_a_closed_pipe_loses_nothing(site):
    site.write("in/a")
    reader, writer = os.pipe()
    os.close(reader)
    waiting = site.start(*ONCE, stdout=writer)
    os.close(writer)
    assert (waiting.end(), waiting.log) == (128 + signal.SIGPIPE, "")
    assert reported(site.cli(*ONCE)) == ["a"]


def test_a_long_scan_shows_progress_on_a_terminal(site):
    slow_disk = """
import time, filecue.cli.main, filecue_backends.local.scan as scan
real = scan.open_folder
scan.open_folder = lambda path: time.sleep(2) or real(path)
filecue.cli.main.main()
"""
    terminal, its_end = pty.openpty()
    site.spawn(sys.executable, "-c", slow_disk, *ONCE, stderr=its_end, env=site.env | {"TERM": "xterm"})
    os.close(its_end)
    shown = b""
    with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while data := screen.read(1000):
            shown += data
    assert b"scanning: " in shown


def test_completion(site):
    assert "_FILECUE_COMPLETE" in site.cli("completion", "bash").stdout
    env = {"_FILECUE_COMPLETE": "bash_complete", "COMP_WORDS": "filecue wait --event cr", "COMP_CWORD": "3"}
    assert site.cli(env=site.env | env).stdout == "plain,create\n"


def test_wait_imports_nothing_that_it_does_not_need(site):
    imports = subprocess.run(
        [FILECUE, *ONCE], cwd=site.root, env=site.env | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True
    ).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "filecue.detect.waiting.wait" in loaded
    assert not loaded & {"rich", "yaml", "nats", "aiohttp", "cronsim", "filecue.daemon", "filecue.jobs"}


def test_steady(site):
    steady = ("--timeout", "0.5", "--interval", "0.5")
    site.cli("steady", site.write("a"), *steady)
    assert "does not exist" in site.cli("steady", "missing", *steady, code=3).stderr
    site.spawn("sh", "-c", "while :; do echo >> a; sleep 0.01; done")
    assert "still changing" in site.cli("steady", "a", *steady, "--exit-code", "9", code=9).stderr
    assert not site.state.exists()


@pytest.mark.parametrize(("written_at", "verdict"), [(0.1, []), (0.8, ["a"])])
async def test_steadys_last_look_is_at_the_timeout(site, written_at, verdict):
    threads, path = Threads(), str(site.write("a"))
    asyncio.get_running_loop().call_later(written_at, site.write, "a", "more")
    assert names(await still_changing(LocalHost(threads).files(), [path], timeout=1.5, interval=1)) == verdict
    await threads.close()


def test_a_file_that_lands_between_two_polls_settles_before_the_timeout(site):
    waiting = site.waiting("in/*", "--periodic", "--timeout", "4")
    site.write("in/a")
    assert waiting.end() == 0


def test_many_ready_files_that_have_gone_again(site):
    waiting = site.waiting("in/*", "--periodic", "--poll", "4", "--settle", "0", "--timeout", "7.9")
    past_the_poll = time.monotonic() + 4.5
    paths = [site.write(f"in/{number:04}") for number in range(1500)]
    until(lambda: time.monotonic() > past_the_poll)
    for path in paths[:-1]:
        path.unlink()
    assert (waiting.end(), names(waiting.out.splitlines())) == (0, ["1499"])


def test_an_output_file_of_stdout_keeps_the_log_that_stdout_goes_to(site):
    site.write("in/a")
    with site.write("log", "precious\n").open("a") as log:
        site.start(*ONCE, "--output-file", "/dev/stdout", stdout=log).end()
    assert names(site.lines("log")) == ["a", "a", "precious"]


def test_a_pattern_that_the_shell_has_expanded_is_pointed_out(site):
    site.write("in/a.csv"), site.write("in/b.csv")
    assert "in quotes" in site.cli("wait", "in/a.csv", "in/b.csv", "--settle", "0").stderr
    assert "in quotes" not in site.cli("wait", "in/a*.csv", "in/b*.csv", "--timeout", "0", code=None).stderr


def test_a_deleted_current_folder_is_named(site):
    site.wrapper = ["sh", "-c", 'cd in && rmdir ../in && exec "$@"', "sh"]
    assert "current folder has been deleted" in site.cli(*ONCE, code=4).stderr
