"""Schedules, messages, other users and the board."""

import contextlib
import http.server
import json
import os
import queue
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
from datetime import date, timedelta
from pathlib import Path

from harness import FILECUE, Agent, Figure, fill, fresh, medians, seconds, until

_PAGE = '[notifiers.ops]\nurl_file = "ops.url"\n[[chains.page.steps]]\nname = "page"\nnotify = "ops"\n'
_MONITOR = '[monitors.m]\npath = "in/*"\nsettle = 0\nexisting = true\n'


@contextlib.contextmanager
def _webhook():
    """Yields its URL, and a queue of each message's time and content."""
    heard = queue.Queue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            heard.put((time.monotonic(), json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200), self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/", heard
        server.shutdown()


def messages(work):
    with _webhook() as (url, heard):

        def failing(count):
            (fresh(folder := work / "messages") / "in").mkdir()
            (folder / "ops.url").write_text(url)
            with Agent(folder, f'[agent]\non_problem = "page"\n{_MONITOR}run = ["false"]\n{_PAGE}') as agent:
                began = time.monotonic()
                fill(folder / "in", count)
                until(lambda: agent.query("SELECT count(finished) FROM runs") == 2 * count)
                until(lambda: not agent.query("SELECT count(*) FROM outbox"))
            return [heard.get()[0] - began for _ in range(heard.qsize())]

        def by_hand():
            began = time.monotonic()
            seconds([Path(sys.executable).with_name("apprise"), "-b", "failed", url])
            return heard.get()[0] - began

        ours, theirs = medians(5, lambda: failing(1)[0], by_hand)
        yield Figure("From a file whose job fails to its message", ours, "s", "the apprise command", theirs, 1.5)
        yield Figure("1,000 failures: messages", len(failing(1000)), "", limit=10)


def schedules(work):
    config = '[chains.c]\nschedule = "* * * * * *"\n[[chains.c.steps]]\nname = "s"\nshell = "date +%N >> began"'
    with Agent(folder := fresh(work / "schedules"), config) as agent:
        until(lambda: agent.query("SELECT count(finished) FROM runs") > 20, pause=1)
    late = statistics.median(map(int, (folder / "began").read_text().split())) / 1e6
    yield Figure("From a schedule's time to its job", late, "ms", limit=50)


def other_users(work, count=2000):
    """Needs root."""

    def ours():
        fill(fresh(folder := work / "other-users") / "in", count)
        (folder / "agent.toml").write_text(f'[agent]\nstate = "s.db"\n{_MONITOR}run = ["true"]\nrun_as = "nobody"')
        return count / seconds([FILECUE, "run", "--once"], cwd=folder)

    def runuser():
        return count / seconds(["xargs", "-n1", "-P4", "runuser", "-u", "nobody", "--", "true"], input=b"x\n" * count)

    if os.geteuid() == 0:
        rate, theirs = medians(3, ours, runuser)
        yield Figure(f"{count:,} jobs with run_as", rate, "/s", "xargs -P4 runuser", theirs, 0.4, higher_is_better=True)


def board(work, count=200):
    """A file for each monitor, with a year of deliveries on record."""
    folder, expect = fresh(work / "board"), 'by = "05:00", calendar = "bank", match = "{date-1:%Y%m%d}", chain = "c"'
    (folder / "conf.d").mkdir(), (folder / "in").mkdir()
    for n in range(count):
        (folder / f"conf.d/{n}.toml").write_text(f'[monitors.m{n}]\npath = "../in/*"\nexpect = {{ {expect} }}')
    config = 'include = "conf.d/*"\n[calendars.bank]\nholidays = "ECB"\n[[chains.c.steps]]\nname = "s"\nrun = ["true"]'
    with Agent(folder, config):
        pass
    where = {"cwd": folder, "env": {"FILECUE_STATE": str(folder / "state.db")}}
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as db, db:
        db.execute("UPDATE deadlines SET judged = judged - 365 * 86400")
        db.commit()
        subprocess.run([FILECUE, "run", "--once"], capture_output=True, check=True, **where)
        db.execute("UPDATE verdicts SET files = 1, size = 1000, ready = deadline - 600")
    year = ["due", "--json", "--from", str(date.today() - timedelta(365))]
    commands = (["check"], ["due"], ["status"], year)
    check, today, status, whole = medians(
        3, *(lambda args=args: seconds([FILECUE, *args], **where) for args in commands)
    )
    yield Figure(f"due, status: {count} monitors with deadlines", max(today, status), "s", "filecue check", check, 2)
    yield Figure("due: a year of them", whole, "s")
