"""A fault stays with the monitor or the caller that it belongs to."""

import asyncio
import json
import re

import pytest

from filecue.model.errors import WriteRefusedError
from filecue.store.database import Database

from harness import FILECUE
from namespaces import add_accounts, let_others_in

MONITORS = "".join(f"[monitors.{name}]\npath = '{name}/*'\nsettle = 0\nrun = ['true']\n" for name in ("well", "m"))


def the_other_goes_on(site, agent):
    site.write("well/a")
    agent.logged("status=succeeded monitor=well")


async def test_a_write_that_fails_takes_none_with_it_that_shared_its_commit(tmp_path):
    def pause(db, name):
        db.execute("INSERT INTO paused (source) VALUES (?)", (name,))

    db = Database(str(tmp_path / "state.db"))
    await db.open()
    writes = [db.write(pause, "a"), db.write(pause, "a"), db.write(lambda _: 1 / 0), db.write(pause, "b")]
    writes.append(db.write(lambda db: db.execute("SELECT json('{')")))
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    stored = await db.read(lambda db: db.execute("SELECT source FROM paused").fetchall())
    await db.close()
    assert list(map(type, outcomes)) == [
        type(None),
        WriteRefusedError,
        ZeroDivisionError,
        type(None),
        WriteRefusedError,
    ]
    assert stored == [("a",), ("b",)]


@pytest.mark.parametrize("refused", ["INSERT", "UPDATE"])
def test_a_write_that_the_state_refuses_shows_in_status_and_loses_nothing(site, refused):
    agent = site.agent(MONITORS)
    site.execute(
        f"CREATE TRIGGER no BEFORE {refused} ON runs WHEN NEW.source = 'm' BEGIN SELECT raise(ABORT, 'no'); END"
    )
    site.write("m/a")
    site.monitor("m", lambda m: "refused a statement" in (m["failure"] or ""))
    the_other_goes_on(site, agent)
    site.execute("DROP TRIGGER no")
    # If that comes just after a refused start, the run's failure is the first write to go through.
    site.wait_for_ends(2), site.cli("retry", "--failed")
    agent.logged("status=succeeded monitor=m")
    site.monitor("m", lambda m: not m["failure"])


def test_an_error_in_the_shared_sweep_fails_one_monitor_and_the_sweep_goes_on(site):
    faulty = """
import filecue.cli.main, filecue.runtime.shared_sweep as sweep, filecue_backends.local.events as events
from filecue.detect.scan.sweeper import Sweeper
sweep.TICK, events.Events._dispatch, real = 0.2, lambda *_: None, Sweeper.on_tick
def on_tick(self):
    if any(path.endswith("/m") for path in self._tree):
        raise OSError(5, "a fault")
    return real(self)
Sweeper.on_tick = on_tick
filecue.cli.main.main()
"""
    site.configure(MONITORS), site.write("well/.keep"), site.write("m/.keep")
    agent = site.spawn("python", "-c", faulty, "run").logged("m has failed")
    site.monitor("m", lambda m: m["failure"])
    the_other_goes_on(site, agent)


@pytest.mark.private
@pytest.mark.needs("useradd")
def test_helpers_that_keep_dying_hold_up_only_their_monitor(site):
    add_accounts(site, {"fcowner": "pw"}), let_others_in(site)
    dying = """
import os, filecue.cli.main
from filecue_backends.blocking import helpers
real = helpers.Helpers._take
def take(self):
    process = real(self)
    if os.path.exists("dies"):
        process.kill(), process.wait()
    return process
helpers.Helpers._take = take
filecue.cli.main.main()
"""
    site.configure(MONITORS + "user = 'fcowner'\npoll = 2\nexisting = true"), site.write("m/a"), site.cli("pause", "m")
    agent = site.spawn("python", "-c", dying, "run").logged("ready: ")
    site.monitor("m", lambda m: m["queued"])
    site.write("dies"), site.cli("resume", "m")
    site.monitor("m", lambda m: "helper process" in f"{m['failure']} {m['waiting']}")
    the_other_goes_on(site, agent)
    (site / "dies").unlink()
    agent.logged("status=succeeded monitor=m")


@pytest.mark.needs("prlimit")
def test_a_change_that_was_printed_only_in_part_comes_again(site):
    site.env["PYTHONUNBUFFERED"], limit = "1", 50 << 20
    site.configure("[monitors.m]\npath = 'in/*'\nsettle = 0\nexisting = true")
    for number in range(50):
        site.write(f"in/{number}")
    with (site / "out").open("ab") as out:
        out.truncate(limit - 500)
        site.spawn("prlimit", f"--fsize={limit}", FILECUE, "run", "--once", stdout=out).end()
    whole = (
        re.findall(r"\{.*\}", (site / "out").read_text()[limit - 500 :]) + site.cli("run", "--once").stdout.splitlines()
    )
    assert len({json.loads(line)["path"] for line in whole}) == 50
