"""`retry`, `replay` and `reset` go by the same rule as everything else."""

import hashlib

import pytest

from filecue.config.load import load
from filecue.model.errors import RefusedError
from filecue.ops.retry import Retry
from filecue.runtime.engine import Engine
from filecue.store import runs
from filecue.store.audit import NOBODY

from chain_tables import step
from version_tables import MONITOR, READ, fates, summed

JOB = f"shell = '''{READ}; grep -q good \"$FILECUE_PATH\" || [ -e mended ]'''\n"


def failed(site, toml):
    site.configure(toml)
    site.cli("run", "--once", code=1)
    return site.json("history")[-1]["id"]


def go_on(site):
    site.cli("run", "--once")
    return fates(site.json("history"))


@pytest.mark.parametrize("place", ["in", "failed"])
def test_retry_of_a_mended_file_starts_one_new_run(site, place):
    site.write("in/a.csv", "bad")
    run = failed(site, MONITOR + JOB + "quarantine = 'failed'" * (place == "failed"))
    site.write(f"{place}/a.csv", "good")
    assert site.json("retry", run)["queued"] != [run]
    assert go_on(site) == ["failed", "succeeded"] and site.lines("ran") == ["m bad", "m good"]
    assert site.json("retry", "--failed") == {"queued": []}
    assert "filecue replay" in site.cli("retry", run, code=4).stderr


def test_retry_refuses_a_mended_file_once_a_step_has_finished_and_replay_takes_it(site):
    site.write("in/a.csv", "bad")
    run = failed(site, MONITOR + "quarantine = 'failed'\nchain = 'c'\n" + step("one") + step("two", JOB, None))
    site.write("failed/a.csv", "good")
    assert "filecue replay" in site.cli("retry", run, code=4).stderr
    site.cli("replay", "failed/a.csv")
    assert go_on(site) == ["failed", "succeeded"] and site.lines("ran") == ["one", "two bad", "one", "two good"]


def test_a_mended_file_leaves_its_batch_on_retry(site):
    site.write("in/a.csv", "bad"), site.write("in/b.csv", "b")
    job = "batch = {}\nquarantine = 'failed'\nrun = ['sh', '-c', '[ -e mended ] && cat \"$@\" >> ran', 'sh', '{paths}']"
    run = failed(site, MONITOR + job)
    site.write("failed/a.csv", "good"), site.write("mended")
    assert site.json("retry", run) == {"queued": [run]}
    assert go_on(site) == ["succeeded"] * 2 and site.lines("ran") == ["bgood"]


@pytest.mark.parametrize("gate", ["marker = '{name}.sha256'", "checksum = '{name}.sha256'"])
@pytest.mark.parametrize("command", ["retry --failed", "replay in/a.csv"])
def test_a_mended_file_has_to_pass_its_gate_anew(site, gate, command):
    summed(site, "in/a.csv", "bad")
    failed(site, f"{MONITOR}{JOB}{gate}\nevents = ['create']\nquarantine = 'failed'")
    site.write("failed/a.csv", "good")
    site.cli(*command.split())
    agent = site.agent()
    site.monitor("m", lambda m: m["held"] and m["held"][0]["kind"] in ("gate", "checksum"))
    assert "is held" in site.cli("replay", "in/a.csv", code=4).stderr
    summed(site, "in/a.csv", "good")
    agent.logged("status=succeeded")
    assert site.lines("ran") == ["m bad", "m good"]


@pytest.mark.parametrize("command", ["retry --failed", "replay in/a.csv"])
def test_a_gate_stays_passed_for_its_version(site, command):
    site.write("in/a.csv", "bad"), site.write("in/a.csv.ok")
    failed(site, MONITOR + JOB + "marker = '{name}.ok'")
    (site / "in/a.csv.ok").unlink(), site.write("mended"), site.cli(*command.split())
    assert go_on(site)[-1] == "succeeded" and len(site.lines("ran")) == 2


def test_replay_follows_no_link_that_leads_out(site):
    site.configure(MONITOR + JOB)
    (site / "in/a.csv").symlink_to(site.write("secret", "good"))
    assert "leads out" in site.cli("replay", "in/a.csv", code=4).stderr


def test_after_a_reset_a_stale_marker_releases_nothing_but_its_own_version(site):
    for name in "ab":
        site.write(f"in/{name}.csv", "good"), site.write(f"in/{name}.csv.ok")
    site.configure(MONITOR + JOB + "marker = '{name}.ok'")
    go_on(site), site.write("in/a.csv", "goo"), site.cli("reset", "m"), go_on(site)
    assert site.lines("ran") == ["m good"] * 3 and "earlier version" in site.explain("in/a.csv")["reason"]


def test_the_marker_of_a_rewrite_that_nobody_hears_is_used_up(site):
    site.configure(MONITOR + JOB + "marker = '{name}.ok'\nevents = ['create']")
    for data in ("good", "good again"):
        site.write("in/a.csv", data), site.write("in/a.csv.ok", data), go_on(site)
    site.write("b", "goo").rename(site / "in/a.csv")
    assert go_on(site) == ["succeeded"]


def test_a_shared_marker_that_was_brought_back_releases_no_other_file(site):
    site.write("in/a.csv", "bad"), site.write("in/READY")
    failed(site, MONITOR + JOB + "marker = 'READY'\nquarantine = 'failed'")
    site.write("mended"), site.cli("retry", "--failed"), site.write("in/b.csv", "hal")
    assert go_on(site) == ["succeeded"] and "earlier version" in site.explain("in/b.csv")["reason"]


async def test_of_two_retries_that_overlap_the_slow_one_does_nothing(site, monkeypatch):
    site.write("in/a.csv", "bad")
    failed(site, MONITOR + JOB)
    monkeypatch.setenv("FILECUE_STATE", str(site.state))
    config = load(str(site / "agent.toml"))
    async with Engine.open(config.settings) as engine:
        as_it_was_read = await engine.db.read(runs.get, 1)
        site.write("mended"), site.cli("retry", "--failed"), go_on(site)
        with pytest.raises(RefusedError, match="meanwhile"):
            await Retry(engine, config, NOBODY).of(as_it_was_read, by_name=True)
    assert go_on(site) == ["succeeded"] and len(site.lines("ran")) == 2


def test_a_big_batch_that_comes_back_slowly_fires_nothing_twice(site, far):
    for number in range(300):
        site.write(f"in/{number}.csv")
    job = "run = ['sh', '-c', '[ -e mended ] && echo $# >> ran', 'sh', '{paths}']"
    agent = site.agent(MONITOR.replace("0.05", "0") + f"batch = {{ max_files = 300 }}\nquarantine = '{far}'\n{job}")
    site.wait_for_ends(1), site.write("mended"), site.cli("retry", "--failed")
    agent.logged("status=succeeded").stop()
    assert go_on(site) == ["succeeded"] and site.lines("ran") == ["300"]


@pytest.mark.parametrize("since", ["replayed", "deleted and sent again", "put back by hand"])
def test_a_quarantined_file_that_a_later_run_has_had_is_left_to_that_one(site, since):
    site.write("in/a.csv", "bad")
    first = failed(site, MONITOR + "quarantine = 'failed'\n" + JOB)
    if since == "replayed":
        site.cli("replay", "failed/a.csv")
    else:
        (site / "failed/a.csv").rename(site / "in/a.csv" if since == "put back by hand" else site / "gone")
    if since == "deleted and sent again":
        site.write("in/a.csv", "as bad")
    site.cli("run", "--once", code=1), site.write("mended")
    assert "has had its file since" in site.cli("retry", first, code=4).stderr
    site.cli("retry", "--failed")
    assert go_on(site) == ["failed", "succeeded"] and len(site.lines("ran")) == 3


def test_retry_of_a_batch_whose_only_file_was_mended_keeps_its_deletes(site):
    job = """run = ['sh', '-c', 'test -e mended && basename -a "$@" >> ran', 'sh', '{paths}']"""
    site.write("in/old.csv"), site.write("mended")
    site.configure(MONITOR + f"events = ['create', 'modify', 'delete']\nbatch = {{ max_files = 2 }}\n{job}")
    go_on(site), (site / "mended").unlink(), (site / "in/old.csv").unlink(), site.write("in/a.csv", "bad")
    site.cli("run", "--once", code=1), site.write("in/a.csv", "good"), site.write("mended")
    site.cli("retry", "--failed"), go_on(site)
    assert sorted(site.lines("ran")) == ["a.csv", "old.csv", "old.csv"]


@pytest.mark.parametrize("repair", ["replay in/a.csv", "reset m"])
def test_a_version_has_not_passed_a_gate_that_was_added_later(site, repair):
    keys = MONITOR + "requires = '{stem}.hdr'\n" + JOB
    site.write("in/a.csv", "good"), site.write("in/a.hdr"), site.configure(keys), go_on(site)
    site.write("in/a.csv.sha256", hashlib.sha256(b"good, and longer").hexdigest())
    site.configure(keys + "checksum = '{name}.sha256'"), go_on(site), site.cli(*repair.split(), code=None)
    assert go_on(site) == ["succeeded"]


def test_a_gate_stays_passed_when_another_is_removed_or_a_filter_is_added(site):
    keys = MONITOR + "marker = '{name}.ok'\n" + JOB
    summed(site, "in/a.csv", "good"), site.write("in/a.csv.ok"), site.configure(keys + "checksum = '{name}.sha256'")
    go_on(site), site.configure(keys + "ignore = '*.bak'"), go_on(site), site.cli("replay", "in/a.csv")
    assert go_on(site) == ["succeeded"] * 2
