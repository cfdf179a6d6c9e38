"""Very short jobs in a backlog, which share a slot."""

import asyncio
import re
import sys

import pytest

from filecue.runs.convoy import Convoy
from filecue_backends.executor import MissedItsTurn
from filecue_backends.system import receipts

from harness import names

MONITOR = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\n"
APP = """
import asyncio, os, pathlib, signal, filecue

async def main():
    agent, done = filecue.Agent(state=os.environ["FILECUE_STATE"], concurrency=1), asyncio.Event()

    @agent.on("in/*", settle=0.05, existing=True)
    async def handle(job):
        name = job.path.name
        with open("ran", "a") as ran:
            print(name, file=ran)
        {body}
        if name == "299":
            done.set()

    async with agent:
        await done.wait()

asyncio.run(main())
"""


def backlog(site, count, script, keys=""):
    """Enough short jobs, queued at once, for them to go in convoys."""
    site.configure(f"[agent]\nconcurrency = 1\n{MONITOR}existing = true\nshell = '{script}'\n{keys}")
    expected = [f"{number:03}" for number in range(count)]
    for name in expected:
        site.write(f"in/{name}")
    return expected


def test_short_jobs_keep_their_order_and_limit_past_a_slow_one_and_a_failure(site):
    script = "n=${FILECUE_PATH##*/}; echo $n >> ran; [ $n != 050 ] || sleep 0.5; echo $n >> ran; [ $n != 100 ]"
    expected = backlog(site, 200, script)
    site.cli("run", "--once", code=1)
    runs = site.json("history")
    assert site.lines("ran") == sorted(expected * 2)
    assert [names(run["paths"]) for run in runs if run["status"] != "succeeded"] == [["100"]]
    assert {attempt["attempt"] for run in runs for attempt in run["steps"][0]["attempts"]} == {1}


def test_a_crash_among_short_jobs_repeats_only_the_one_that_was_running(site):
    crash_once = "[ -e $n ] || { : > $n; kill -9 $PPID; sleep 9; }"
    expected = backlog(site, 300, f"n=${{FILECUE_PATH##*/}}; echo $n >> ran; case $n in ?77|?78) {crash_once};; esac")
    while site.cli("run", "--once", code=None).returncode:
        pass
    assert sorted(site.lines("ran")) == sorted(expected + [name for name in expected if name[1:] in ("77", "78")])
    assert {run["status"] for run in site.json("history")} == {"succeeded"}


def test_a_short_job_does_not_get_a_file_that_the_one_before_it_took_away(site):
    script = "n=${FILECUE_PATH##*/}; [ -e in/$n ] && case $n in *0) rm in/${n%0}1;; esac"
    expected = backlog(site, 100, script)
    site.cli("run", "--once")
    statuses = {names(run["paths"])[0]: run["status"] for run in site.json("history")}
    assert statuses == {name: "vanished" if name.endswith("1") else "succeeded" for name in expected}


def application(site, body):
    site.write("app.py", APP.format(body=body.replace("\n", "\n        ")))
    expected = backlog(site, 300, "true")
    return expected, lambda: site.spawn(sys.executable, "app.py").end()


def test_short_handlers_keep_their_order_and_limit_past_a_slow_one_and_a_failure(site):
    expected, run = application(
        site,
        "await asyncio.sleep(0.2 if name == '100' else 0)\n"
        "with open('ran', 'a') as ran: print(name, file=ran)\n"
        "if name == '200': return {'a parameter': ['cannot be', 'a list']}",
    )
    assert run() == 0
    assert site.lines("ran") == sorted(expected * 2)
    assert site.query("SELECT group_concat(run) FROM attempts WHERE status != 'succeeded' OR attempt > 1") == "201"


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the id of the boot")
def test_a_kill_among_short_handlers_costs_only_the_running_one_an_attempt(site):
    expected, run = application(
        site,
        "ring = pathlib.Path(os.environ['FILECUE_STATE'] + '.d/receipts')\n"
        "if name > '100' and not os.path.exists('ring') and ring.exists() and b'?' in (noted := ring.read_bytes()):\n"
        "    pathlib.Path('ring').write_bytes(noted)\n"
        "    os.kill(os.getpid(), signal.SIGKILL)",
    )
    assert run() == -9
    killed, waiting = site.lines("ran")[-1], re.findall(r"\?(\w+)", (site / "ring").read_text())
    assert run() == 0
    assert sorted(site.lines("ran")) == sorted([*expected, killed])
    attempts = "SELECT group_concat(attempt || attempts.status) FROM attempts JOIN runs ON seq = run WHERE id = '{}'"
    assert {site.query(attempts.format(run_id)) for run_id in waiting} == {"1succeeded"}


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the id of the boot")
def test_that_an_attempt_never_began_is_told_only_once_and_only_in_the_same_boot(tmp_path):
    def crash():
        ring = receipts.MappedReceipts(str(path))
        ring.has_succeeded("done"), ring.waits_no_more(ring.waits("begun")), ring.waits("waiting")
        ring.close()

    def take():
        return [found & {"done", "begun", "waiting"} for found in receipts.take(str(path))]

    path = tmp_path / "receipts"
    crash()
    assert [take(), take()] == [[{"done"}, {"waiting"}], [{"done"}, set()]]
    crash()
    path.write_bytes(b"x" + path.read_bytes()[1:])
    assert take() == [{"done"}, set()]


@pytest.mark.parametrize("is_granted", [False, True])
async def test_nobody_waits_on_behind_a_member_that_is_cancelled(tmp_path, is_granted):
    ring = receipts.MappedReceipts(str(tmp_path / "receipts"))
    convoy = Convoy(None, ring, lasts=3600)
    first, second, third = (asyncio.create_task(convoy.take_turn(name)) for name in ("first", "second", "third"))
    await first
    if is_granted:
        convoy.pass_on("first", has_succeeded=True)
    second.cancel()
    with pytest.raises(MissedItsTurn):
        await third
    ring.close()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the id of the boot")
def test_a_slow_success_is_not_credited_to_the_attempt_that_has_its_place_by_then(tmp_path):
    ring = receipts.MappedReceipts(str(tmp_path / "receipts"))
    ring.waits_no_more(place := ring.waits("slow"))
    while ring.waits("later") != place:
        pass
    ring.has_succeeded("slow")
    ring.close()
    assert [found & {"slow", "later"} for found in receipts.take(str(tmp_path / "receipts"))] == [{"slow"}, {"later"}]
