"""Looking at another user's files, with real accounts on a private copy of /etc."""

import json
import os
from pathlib import Path

import psutil
import pytest

from harness import names
from namespaces import add_accounts, let_others_in, run_as

pytestmark = [pytest.mark.private, pytest.mark.needs("su", "useradd", "setpriv")]

PASSWORD = "0123 s3cret'$x"


def set_up(site, runs_as):
    """The folder in/ can be entered by the user `bank` alone. Returns a way to deliver files there."""
    let_others_in(site)
    uids = add_accounts(site, {"bank": PASSWORD, "service": "unused"})
    os.chown(site / "in", uids["bank"], uids["bank"])
    (site / "in").chmod(0o700)
    if runs_as != "root":
        run_as(site, uids[runs_as])
    return lambda name: os.chown(site.write(f"in/{name}"), uids["bank"], uids["bank"])


def task(site, password):
    periodic = {"polling": 0.2, "username": "bank", "password": password}
    attributes = {"event": "create", "filePath": f"{site.root}/in/**", "modificationCompletedTime": 0, "batch": ""}
    site.write("task.json", json.dumps(attributes | {"timeOut": 1, "pollingType": {"periodic": periodic}}))
    return "wait", "--task", "task.json"


@pytest.mark.parametrize("runs_as", ["root", "service"])
def test_a_task_sees_what_that_user_sees_less_what_is_denied(site, runs_as):
    deliver = set_up(site, runs_as)
    wait = (*task(site, PASSWORD), "-bld", "in/denied")
    site.cli(*wait, code=1)
    deliver("a"), deliver("denied/b"), site.write("in/roots-own/c").parent.chmod(0o700)
    result = site.json(*wait)
    assert names(change["path"] for change in result["changes"]) == ["a"]
    assert names(folder["path"] for folder in result["unavailable"]) == ["roots-own"]


def test_a_wrong_password_is_an_error_and_no_empty_folder(site):
    set_up(site, "service")
    said = site.cli(*task(site, "wrong-password"), code=4).stderr
    assert "cannot look at files as bank" in said and "Authentication failure" in said and "wrong-password" not in said


@pytest.mark.parametrize("source", ["password_env = 'BANK'", "password_file = 'password'"])
def test_a_monitors_password_reaches_no_argv_log_state_or_job(site, source):
    deliver = set_up(site, "service")
    site.write("password", PASSWORD + "\r\n")
    site.env |= {"BANK": PASSWORD} if "env" in source else {}
    agent = site.agent(f"[monitors.m]\npath = 'in/*'\nuser = 'bank'\n{source}\nsettle = 0.1\npoll = 0.1\nshell = 'env'")
    deliver("a")
    (run,) = site.ended(1)
    helpers = psutil.Process(agent.pid).children(recursive=True)
    assert run["status"] == "succeeded" and 23_000 in {helper.uids().real for helper in helpers}
    traces = [agent.log, site.cli("logs", run["id"]).stdout, *(f"{one.cmdline()}{one.environ()}" for one in helpers)]
    traces += (os.fsdecode(path.read_bytes()) for path in site.state.parent.glob("state.db*") if path.is_file())
    assert not any("s3cret" in trace for trace in traces)
    agent.stop()
    assert not psutil.wait_procs(helpers, 10, None)[1] or all(h.status() == "zombie" for h in helpers if h.is_running())


def test_an_su_that_asks_for_no_password(site):
    set_up(site, "service")("a")
    Path("/etc/pam.d/su").write_text(
        "".join(f"{part} required pam_permit.so\n" for part in ("auth", "account", "session"))
    )
    site.write("password", PASSWORD)
    site.cli("wait", "in/a", "--user", "bank", "--password-file", "password", "--settle", "0", "--timeout", "0")
