"""What the project ships beside the code."""

import re
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from harness import FILECUE, PROJECT, steps
from receivers import Webhook


def copy(site, example):
    shutil.copytree(PROJECT / "examples" / example, site.root, dirs_exist_ok=True)


def output(site, *argv):
    started = site.spawn(*argv)
    assert started.end() == 0, started.out + started.log
    return started.out


def test_the_demo(site):
    shown = output(site, "sh", PROJECT / "examples/demo.sh")
    assert "held: open for writing" in shown and shown.count(" succeeded ") == 3


def test_two_hosts(site):
    shown = output(site, "sh", PROJECT / "examples/two-hosts/run.sh")
    sender_run = re.search(r" run=(\w+)", shown)[1]
    assert f"sender_run={sender_run}" in shown and shown.endswith("id,salary\n1,***\n")


def test_the_embedded_agent(site):
    copy(site, "embedded")
    assert sorted(output(site, sys.executable, "app.py").splitlines()) == [f"receipt for order {n}" for n in range(3)]


@pytest.fixture
def hook():
    with Webhook() as made:
        yield made


def billing(site, hook, hour):
    """The example as it stands, in a time zone where it is that hour now."""
    copy(site, "billing")
    site.write("ops.url", hook.url)
    site.state = site / "var/state.db"
    zones = (f"Etc/GMT{offset:+}" for offset in range(-12, 12))
    zone = next(zone for zone in zones if datetime.now(ZoneInfo(zone)).hour == hour)
    site.configure((site / "agent.toml").read_text().replace("Europe/Berlin", zone))
    return datetime.now(ZoneInfo(zone))


@pytest.mark.parametrize(("hour", "statistics"), [(2, "succeeded"), (7, "skipped")], ids=["on time", "late"])
def test_billing(site, hook, hour, statistics):
    billing(site, hook, hour)
    site.write("inbox/PAY_1.csv", (site / "sample.csv").read_text())
    site.cli("run", "--once")
    assert steps(site.json("history")[0]) == [("load", "succeeded"), ("statistics", statistics), ("bill", "succeeded")]
    assert (site.lines("bills.txt"), site.files("done")) == (["billed 42.50 EUR"], ["PAY_1.csv"])


def test_billing_a_bad_file(site, hook):
    billing(site, hook, 2)
    site.write("inbox/PAY_1.csv", "account,amount\n1001,forty\n")
    site.cli("run", "--once", code=1)
    assert steps(site.json("history")[0]) == [("load", "failed")]
    assert [("PAY_1.csv" in body, "decimal.InvalidOperation" in body) for body in hook.bodies] == [(True, True)]
    assert (site.lines("bills.txt"), site.files("failed")) == ([], ["PAY_1.csv"])


def test_billing_with_no_file_while_the_agent_was_down(site, hook):
    today = billing(site, hook, 12).date()
    site.cli("run", "--once")
    site.execute("UPDATE deadlines SET judged = judged - 7 * 86400")
    site.cli("run", "--once"), site.cli("run", "--once")
    *_, before, last = site.json("due", "--from", today - timedelta(14))
    assert last["expected"] == f"PAY_{before['deadline'][:10].replace('-', '')}.csv"
    assert sorted(body.partition("\n")[0] for body in hook.bodies) == [
        f"bank: no file {last['expected']} was ready by {last['deadline']}, when the agent was down",
        f"bank: not done by {last['done_by']}: no file {last['expected']} is ready",
    ]


def test_init_writes_the_projects_agent_toml(site):
    site.cli("init")
    assert (site / "agent.toml").read_text() == (PROJECT / "agent.toml").read_text()


@pytest.mark.needs("systemd-analyze")
def test_the_systemd_unit(site):
    unit = (PROJECT / "packaging/filecue.service").read_text().replace("/opt/filecue/bin/filecue", FILECUE)
    done = subprocess.run(["systemd-analyze", "verify", site.write("filecue.service", unit)], capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
