import signal

from chain_tables import HELD, chain, step
from harness import until

# Notes how many are inside, itself included.
COUNTED = "touch inside/$FILECUE_RUN_ID; ls inside | wc -l >> together; sleep 0.1; rm inside/$FILECUE_RUN_ID"


def monitor(name, keys, shell):
    return f"[monitors.{name}]\npath = 'in/{name}*'\nsettle = 0.05\nexisting = true\n{keys}\nshell = '''{shell}'''\n"


def waiting_for_locks(site, count):
    until(lambda: site.query("SELECT count(*) FROM runs WHERE locks != ''") == count)


def test_actions_that_share_a_lock_never_overlap_whatever_else_they_name(site):
    (site / "inside").mkdir()
    for name in ("a1", "a2", "a3", "b1", "b2", "b3"):
        site.write(f"in/{name}")
    site.configure(monitor("a", "locks = ['db', 'x']", COUNTED) + monitor("b", "locks = ['x', 'db', 'y']", COUNTED))
    site.cli("run", "--once")
    assert site.lines("together") == ["1"] * 6


def test_a_waiting_run_takes_no_slot_says_why_and_follows_a_reload(site):
    def configuration(size):
        routes = f"routes = [{{ match = 'slow*', locks = 'db', shell = '{HELD}' }}, {{ match = '*', run = ['true'] }}]"
        return f"[agent]\nconcurrency = 4\n[locks]\ndb = {size}\n[monitors.m]\npath = 'in/*'\nsettle = 0.05\n{routes}"

    agent = site.agent(configuration(2))
    for number in range(8):
        site.write(f"in/slow{number}")
    waiting_for_locks(site, 6)
    site.write("in/quick")
    waiting = [run for run in site.ended(1) if run["status"] == "queued"]
    assert {(run["waiting"], run["started"]) for run in waiting} == {("for the lock db", None)}
    assert len(waiting) == 6 and len(site.has_lines("held", 2)) == 2
    site.configure(configuration(3))
    agent.signal(signal.SIGHUP)
    site.has_lines("held", 3)
    site.cli("cancel", waiting[-1]["id"])
    site.write("go")
    assert sorted(run["status"] for run in site.ended(9)) == ["cancelled", *["succeeded"] * 8]


def test_a_lock_is_held_for_one_attempt_and_outlives_no_crash(site):
    steps = step("free") + step("locked", "locks = ['db']", HELD) + step("last")
    flaky = step("flaky", "locks = ['db']\nretries = 1\nretry_delay = '1h'", "exit 1", of="other")
    agent = site.agent(chain("") + steps + flaky)
    site.cli("submit", "other")
    for _ in range(3):
        site.cli("submit", "c")
    waiting_for_locks(site, 2)
    assert site.lines("ran") == ["free"] * 3 and len(site.has_lines("held", 1)) == 1
    agent.kill()
    site.agent()
    site.has_lines("held", 2)
    waiting_for_locks(site, 2)
    site.write("go")
    assert [run["status"] for run in site.ended(3)] == ["queued", *["succeeded"] * 3]


def test_a_run_that_waits_for_a_lock_takes_the_newest_version_once(site):
    site.agent(monitor("m", "locks = ['db']", f'{HELD}; cat "$FILECUE_PATH" >> ran'))
    site.write("in/m1", "first\n")
    site.has_lines("held", 1)
    site.write("in/m2", "old\n")
    waiting_for_locks(site, 1)
    site.write("in/m2", "newer\n")
    until(lambda: site.query("SELECT count(*) FROM run_files WHERE size = 6") == 2)
    site.write("go")
    until(lambda: site.query("SELECT count(*) = count(finished) FROM runs"))
    assert site.lines("ran") == ["first", "newer"]
    assert [run["status"] for run in site.json("history")] == ["succeeded"] * 2


def test_a_skipped_step_waits_for_no_lock(site):
    site.agent(step("one", "locks = ['db']\ncritical = false") + step("hold", "locks = ['db']", HELD, of="other"))
    site.cli("submit", "other")
    site.has_lines("held", 1)
    site.cli("skip", "c")
    assert site.json("submit", "c", "--wait")["steps"][0]["status"] == "skipped"


def test_monitors_take_turns_and_a_run_keeps_a_lock_that_its_next_step_needs(site):
    noted = "echo $FILECUE_STEP${FILECUE_PATH##*/} >> ran"
    steps = step("x", "", f"{HELD}; {noted}") + step("y", "", noted)
    monitors = "".join(f"[monitors.{m}]\npath = 'in/{m}*'\nsettle = 0\nlocks = 'db'\nchain = 'c'\n" for m in "ab")
    site.agent(monitors + steps)
    site.write("in/a0"), site.has_lines("held", 1)
    for count, name in enumerate(("a1", "a2", "b1"), 1):
        site.write(f"in/{name}"), waiting_for_locks(site, count)
    site.write("go")
    assert site.has_lines("ran", 8) == [f"{part}{name}" for name in ("a0", "b1", "a1", "a2") for part in "xy"]


def test_runs_that_wait_for_a_lock_follow_their_chain_to_a_new_name(site):
    def configuration(name):
        keys = f"[agent]\ngrace = 0\n[monitors.m]\npath = 'in/*'\nsettle = 0\nchain = '{name}'\n"
        return keys + step("one", "locks = ['db']", HELD, of=name)

    agent = site.agent(configuration("c"))
    site.write("in/a"), site.has_lines("held", 1), site.write("in/b")
    waiting_for_locks(site, 1)
    agent.stop(), site.write("go"), site.configure(configuration("d"))
    site.cli("run", "--once", code=None)
    assert site.json("history", "--path", "in/b")[0]["status"] == "succeeded"
