"""Very short jobs in a backlog, which share a slot."""

import asyncio
import contextlib
import fcntl
import re
import sys
from pathlib import Path

import pytest

from filecue.model.runs import RunFile
from filecue.runs import convoy
from filecue_backends.blocking.threads import Threads
from filecue_backends.executor import Exit, MissedItsTurn
from filecue_backends.local.stats import stat_of
from filecue_backends.system import linux, mapping, receipts

from harness import names

MONITOR = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\n"
APP = """
import asyncio, logging, os, pathlib, signal, sqlite3, filecue

logging.disable()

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
        state = sqlite3.connect(os.environ["FILECUE_STATE"])
        await done.wait()
        while state.execute("SELECT count(*) - count(finished) FROM runs").fetchall() != [(0,)]:
            await asyncio.sleep(0.02)

asyncio.run(main())
"""


@pytest.fixture
def mapped(tmp_path):
    if (memory := mapping.map_anew(str(tmp_path / "probe"), b"x")) is None:
        pytest.skip("this file system does not write in place")
    memory.close()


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
        "if name == '200': raise SystemExit(3)",
    )
    assert run() == 0
    assert site.lines("ran") == sorted(expected * 2)
    assert site.query("SELECT group_concat(run) FROM attempts WHERE status != 'succeeded' OR attempt > 1") == "201"


@pytest.mark.usefixtures("mapped")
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
    site.write(f"in/{int(killed) + 1:03}", "sent again")  # Its run has not begun, so it takes the newer version.
    assert run() == 0
    assert sorted(site.lines("ran")) == sorted([*expected, killed])
    assert site.query("SELECT count(*) FROM runs") == len(expected)
    attempts = "SELECT group_concat(attempt || attempts.status) FROM attempts JOIN runs ON seq = run WHERE id = '{}'"
    assert {site.query(attempts.format(run_id)) for run_id in waiting} == {"1succeeded"}


@pytest.mark.usefixtures("mapped")
def test_that_an_attempt_never_began_is_told_only_once_and_only_in_the_same_boot(tmp_path):
    def crash():
        ring = receipts.Ring(str(path))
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


@contextlib.asynccontextmanager
async def convoy_of(tmp_path, monkeypatch, count):
    """With a file for each member, and all the time that it needs."""
    monkeypatch.setattr(convoy, "LASTS", 3600)
    threads, ring, files = Threads(), receipts.Ring(str(tmp_path / "receipts")), []
    for number in range(count):
        (path := tmp_path / str(number)).write_text("whole")
        files.append([RunFile(str(path), "create", stat_of(path.stat()))])
    try:
        yield convoy.Convoy(threads, ring, range(count)), files
    finally:
        await threads.close()
        ring.close()


async def take_turn(shared, number, files, is_local=True):
    await shared.line_up(number, f"a{number}", files[number], is_local=is_local)
    await shared.begin_turn(number)


@pytest.mark.parametrize("is_granted", [False, True])
async def test_nobody_waits_on_behind_a_member_that_is_cancelled(tmp_path, monkeypatch, is_granted):
    async with convoy_of(tmp_path, monkeypatch, 3) as (shared, files):
        first, second, third = (asyncio.create_task(take_turn(shared, n, files)) for n in range(3))
        await first
        if is_granted:
            shared.end_turn(has_receipt=True)
        second.cancel()
        with pytest.raises(MissedItsTurn):
            await third


async def test_nobody_waits_on_behind_a_member_that_leaves_with_the_turn(tmp_path, monkeypatch):
    async with convoy_of(tmp_path, monkeypatch, 2) as (shared, files):
        second = asyncio.create_task(take_turn(shared, 1, files))
        await shared.line_up(0, "a0", files[0], is_local=True)
        shared.leave(0)
        with pytest.raises(MissedItsTurn):
            await second


@pytest.mark.parametrize("is_local", [True, False])
async def test_a_file_touched_between_the_turn_and_the_handler_is_not_handed_on(tmp_path, monkeypatch, is_local):
    async with convoy_of(tmp_path, monkeypatch, 2) as (shared, files):
        second = asyncio.create_task(take_turn(shared, 1, files))
        await shared.line_up(0, "a0", files[0], is_local=is_local)
        (tmp_path / "0").write_text("ha")
        with pytest.raises(MissedItsTurn):
            await shared.begin_turn(0)
        await second


@pytest.mark.parametrize("place", ["local", "share", "old kernel"])
async def test_members_go_oldest_first_and_one_whose_file_was_touched_is_passed_over(tmp_path, monkeypatch, place):
    async def handler(number):
        with contextlib.suppress(MissedItsTurn):
            await take_turn(shared, number, files, is_local=place != "share")
            ran.append(number)
            if number == 1:
                (tmp_path / "2").write_text("ha")
            shared.end_turn(has_receipt=True)

    if place == "old kernel":
        monkeypatch.setattr(linux, "_resolves_from_memory", lambda: False)
    async with convoy_of(tmp_path, monkeypatch, 5) as (shared, files):
        ran, tasks = [], []
        for number in (3, 2, 0, 1):
            tasks.append(asyncio.create_task(handler(number)))
            await asyncio.sleep(0)
        shared.leave(4)
        await asyncio.gather(*tasks)
    assert ran == [0, 1, 3]


@pytest.mark.skipif(not linux._resolves_from_memory(), reason="needs Linux 5.12")
def test_a_stat_from_memory_is_that_of_the_file_and_keeps_our_locks_on_it(tmp_path):
    (path := tmp_path / "a\udcff").write_text("whole")
    with path.open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert linux.stat_from_memory(str(path)) == stat_of(path.stat())
        assert "POSIX" in Path(f"/proc/self/fdinfo/{file.fileno()}").read_text()
    path.unlink()
    assert linux.stat_from_memory(str(path)) is None


async def test_a_command_that_has_written_output_gets_no_receipt_and_ends_its_convoy(tmp_path, monkeypatch):
    async with convoy_of(tmp_path, monkeypatch, 3) as (shared, files):
        exits = [Exit(0, 1, 0, False, written, False) for written in (b"", b"no equals sign", b"")]
        futures = [shared.submit(n, f"a{n}", files[n], lambda n=n: exits[n]) for n in range(3)]
        outcomes = await asyncio.gather(*futures, return_exceptions=True)
    assert outcomes[:2] == exits[:2] and isinstance(outcomes[2], MissedItsTurn)
    assert receipts.take(str(tmp_path / "receipts"))[0] & {"a0", "a1", "a2"} == {"a0"}


def test_a_short_handler_does_not_get_a_file_that_one_before_it_took_away(site):
    body = "job.path.stat()\nif name[1:] == '50': job.path.with_name(name[0] + '51').unlink()"
    expected, run = application(site, body)
    assert run() == 0
    assert site.lines("ran") == [name for name in expected if name[1:] != "51"]
    assert site.query("SELECT count(*) FROM runs WHERE status = 'vanished'") == 3


@pytest.mark.usefixtures("mapped")
def test_a_slow_success_is_not_credited_to_the_attempt_that_has_its_place_by_then(tmp_path):
    ring = receipts.Ring(str(tmp_path / "receipts"))
    ring.waits_no_more(place := ring.waits("slow"))
    while ring.waits("later") != place:
        pass
    ring.has_succeeded("slow")
    ring.close()
    assert [found & {"slow", "later"} for found in receipts.take(str(tmp_path / "receipts"))] == [{"slow"}, {"later"}]


def test_where_nothing_is_written_in_place_successes_are_still_noted(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "_WRITE_IN_PLACE", ())
    ring = receipts.Ring(str(tmp_path / "receipts"))
    ring.waits_no_more(ring.waits("done")), ring.has_succeeded("done"), ring.waits("waiting"), ring.close()
    assert ring.may_block
    assert [found & {"done", "waiting"} for found in receipts.take(str(tmp_path / "receipts"))] == [{"done"}, set()]
