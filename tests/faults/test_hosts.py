"""Hosts that are set up otherwise: containers, service units, old libraries, time zones and small limits."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import psutil
import pytest

import filecue
from filecue.model import clock

from chain_tables import HELD
from harness import until
from mapped_writer import mapping
from namespaces import Share, add_accounts, let_others_in, mount, run_as, tmpfs


def held_for(site, path):
    """The reason, as a monitor with the default settle first gives it."""
    site.agent(f"[monitors.m]\npath = '{path}'")
    return site.monitor("m", lambda m: m["held"])["held"][0]["reason"]


@pytest.mark.private
def test_root_of_a_rootless_container_does_not_trust_what_it_cannot_see(site):
    os.chown(site.write("in/a"), 4321, 4321)
    site.wrapper = ["unshare", "--map-root-user"]
    assert held_for(site, "in/a") == "settling for 10s, since its writers cannot be seen"


@pytest.mark.private
def test_a_mapped_file_on_overlayfs_is_held(site):
    layers = tmpfs(site / "layers")
    for name in ("lower", "upper", "work"):
        (layers / name).mkdir()
    mount(
        "-t",
        "overlay",
        "-o",
        f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work",
        "o",
        site / "in",
    )
    wait = ("wait", site.write("in/a"), "--settle", "0", "--timeout", "0")
    with mapping(site, site / "in/a"):
        assert "open for writing" in site.cli(*wait, code=1).stderr
    site.cli(*wait)


@pytest.mark.private
@pytest.mark.needs("bindfs", "useradd")
def test_a_plain_mtab_does_not_hide_a_lost_share(site):
    share = Share(site)
    site.write("server/in/a")
    add_accounts(site, {})
    Path("/etc/mtab").unlink(missing_ok=True)
    Path("/etc/mtab").write_bytes(Path("/proc/mounts").read_bytes())
    wait = ("wait", "share/in/*", "--event", "delete", "--settle", "0", "--timeout", "0")
    site.cli(*wait, code=1)
    share.unmount()
    assert "is gone" in site.cli(*wait, code=4).stderr


@pytest.mark.private
@pytest.mark.needs("setpriv")
def test_jobs_do_not_inherit_cap_lease_and_the_agent_keeps_it(site):
    let_others_in(site)
    run_as(site, 23_000)
    site.wrapper += ["--inh-caps=+lease", "--ambient-caps=+lease"]
    site.agent("[monitors.m]\npath = 'in/*'\nsettle = 0\nshell = 'grep -E \"^Cap(Eff|Amb)\" /proc/self/status >> caps'")
    site.write("in/a")
    assert [int(line.split()[1], 16) for line in site.has_lines("caps", 2)] == [0, 0]
    with (site / "in/b").open("w"):
        site.monitor("m", lambda m: [held["reason"] for held in m["held"]] == ["open for writing"])


def test_a_move_waits_while_descriptors_have_run_out(site):
    agent = site.agent(f"[monitors.m]\npath = 'in/*'\nsettle = 0\nshell = '{HELD}'\narchive = 'done'")
    site.write("in/a"), site.has_lines("held", 1)
    process = psutil.Process(agent.pid)
    usual = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
    site.write("go")
    until(lambda: site.query("SELECT count(*) FROM runs WHERE waiting LIKE '%too many open files' OR finished"))
    process.rlimit(resource.RLIMIT_NOFILE, usual)
    assert [run["status"] for run in site.ended(1)] == ["succeeded"] and site.files("done") == ["a"]


@pytest.mark.parametrize(
    "spelling", ["Europe/Berlin", ":/usr/share/zoneinfo/Europe/Berlin", "CET-1CEST,M3.5.0,M10.5.0/3"]
)
def test_the_hosts_zone_has_its_summer_time_however_tz_is_spelt(spelling):
    check = f"import sys; sys.path[:] = {sys.path}; import {__name__} as tests; tests.compare_with_berlin()"
    subprocess.run([sys.executable, "-c", check], env=os.environ | {"TZ": spelling}, check=True)


def compare_with_berlin():
    ours, berlin = clock.zone(None), ZoneInfo("Europe/Berlin")
    for moment in (
        datetime(2027, month, day) + timedelta(minutes=30 * n) for month, day in ((3, 28), (10, 31)) for n in range(9)
    ):
        for fold in (0, 1):
            assert (
                moment.replace(tzinfo=ours, fold=fold).utcoffset()
                == moment.replace(tzinfo=berlin, fold=fold).utcoffset()
            )
        instant = moment.replace(tzinfo=UTC)
        assert instant.astimezone(ours).isoformat() == instant.astimezone(berlin).isoformat()


async def test_an_sqlite_that_is_too_old_is_named(site, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 25, 3))
    with pytest.raises(filecue.StateError, match=r"needs SQLite 3\.26"):
        await filecue.wait(site / "in", state=site.state, timeout=0)


def test_ctrl_c_during_the_imports_gives_no_traceback(site):
    site.write("slow/msgspec.py", "import signal, sys\nprint('importing', file=sys.stderr)\nsignal.pause()")
    site.env["PYTHONPATH"] = str(site / "slow")
    started = site.start("wait", "in", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert started.logged("importing").end(signal.SIGINT) == 130 and started.log == "importing\n"
