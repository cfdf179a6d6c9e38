"""One run id means one version of a file. Most resends here are made by the job, which places them exactly."""

import pytest

from chain_tables import step, submit
from harness import names, steps, until
from version_tables import MONITOR, PAGE, READ, fates, once, summed

RESENDS = {
    "in place": "echo newer > in/a.csv",
    "another file with the same size and mtime": "echo new > b; touch -r in/a.csv b; mv b in/a.csv",
    "the same stat": "touch -r in/a.csv b; echo new > in/a.csv; touch -r b in/a.csv",
}


def run_once(site, toml=None, code=0):
    if toml:
        site.configure(toml)
    site.cli("run", "--once", code=code)
    return site.json("history")


@pytest.mark.parametrize("resend", RESENDS)
def test_a_resend_between_steps_supersedes_and_gets_its_own_run_whatever_events_says(site, resend):
    keys = "chain = 'c'\nevents = ['create']\narchive = 'done'\n" + "compare = 'content'\n" * (
        resend == "the same stat"
    )
    site.write("in/a.csv", "old\n")
    runs = run_once(
        site, PAGE + MONITOR + keys + step("one", shell=f"{READ}; {once(RESENDS[resend])}") + step("two", shell=READ)
    )
    new = site.lines("done/a.csv")[0]
    assert site.lines("ran") == ["one old", f"one {new}", f"two {new}"] and new.startswith("new")
    assert fates(runs) == ["superseded", "succeeded"] and site.lines("paged") == ["superseded"]
    assert "edits_file" in runs[0]["error"] and "filecue replay" in site.cli("retry", runs[0]["id"], code=4).stderr


def test_a_resend_before_any_step_has_finished_is_no_problem(site):
    site.write("in/a.csv", "old\n")
    job = f"shell = '''{READ}; {once('echo newer > in/a.csv; exit 1')}'''\nretries = 1\nretry_delay = 0\n"
    assert fates(run_once(site, PAGE + MONITOR + job)) == ["superseded", "succeeded"]
    assert site.lines("ran") == ["m old", "m newer"] and site.lines("paged") == []


def test_an_identical_resend_is_the_same_version_by_content_and_is_archived(site):
    site.write("in/a.csv", "old\n")
    resend = "cp in/a.csv b; mv b in/a.csv"
    runs = run_once(
        site,
        MONITOR
        + "compare = 'content'\narchive = 'done'\nchain = 'c'\n"
        + step("one", shell=resend)
        + step("two", shell=resend),
    )
    assert fates(runs) == fates(run_once(site)) == ["succeeded"] and site.files("done") == ["a.csv"]


def test_a_resend_during_the_last_step_is_not_left_lying_by_a_monitor_that_hears_only_creates(site):
    site.write("in/a.csv", "old\n")
    run_once(
        site, MONITOR + f"events = ['create']\narchive = 'done'\nshell = '''{READ}; {once('echo newer > in/a.csv')}'''"
    )
    assert site.lines("ran") == ["m old", "m newer"] and site.lines("done/a.csv") == ["newer"]


def test_in_a_batch_only_the_changed_file_leaves(site):
    site.write("in/a.csv"), site.write("in/b.csv")
    listing = step("two", "run = ['sh', '-c', 'echo $# >> ran', 'sh', '{paths}']", None)
    runs = run_once(
        site, PAGE + MONITOR + "batch = {}\nchain = 'c'\n" + step("one", shell=once("echo newer > in/a.csv")) + listing
    )
    assert [(run["status"], names(run["paths"])) for run in runs if run["monitor"]] == [
        ("succeeded", ["b.csv"]),
        ("succeeded", ["a.csv"]),
    ]
    assert site.lines("ran") == ["1", "1"] and site.lines("paged") == ["superseded"]


def test_a_short_job_in_a_backlog_gets_no_file_that_the_job_before_it_has_cut(site):
    for number in range(200):
        summed(site, f"in/{number:03}.csv", "whole\n")
    cut = "n=${FILECUE_PATH##*/}; echo $n >> names; case $n in 1?0.csv) echo cut > in/${n%0.csv}1.csv;; esac"
    run_once(site, f"[agent]\nconcurrency = 1\n{MONITOR}checksum = '{{name}}.sha256'\nshell = '''{READ}; {cut}'''")
    # Files are hashed side by side, so one that is to be cut can have had its turn by then.
    ran = site.lines("names")
    assert set(site.lines("ran")) == {"m whole"} and len(set(ran)) == len(ran)
    assert set(ran) >= {f"{number:03}.csv" for number in range(200) if number < 100 or number % 10 != 1}


@pytest.mark.parametrize("keys", ["max_settle = 1", "allow_open = true"])
def test_a_log_goes_on_as_it_is_but_not_round_its_gate(site, keys):
    site.write("in/a.csv", "1")
    chain = step("one", shell=once("printf 2 >> in/a.csv")) + step("two", shell=READ)
    assert fates(run_once(site, f"{MONITOR}{keys}\nevents = ['create']\nchain = 'c'\n{chain}")) == ["succeeded"]
    (site / "did").unlink(), (site / "in/a.csv").unlink(), summed(site, "in/b.csv", "1")
    site.agent(f"{MONITOR}{keys}\nchecksum = '{{name}}.sha256'\nchain = 'c'\n{chain.replace('a.csv', 'b.csv')}")
    site.monitor("m", lambda m: "does not match" in (m["waiting"] or ""))
    assert site.lines("ran") == ["two 12"]


def test_a_step_may_take_its_file_away_and_its_marker_too(site):
    site.write("in/a.csv"), site.write("in/a.csv.ok")
    chain = step("one", shell="rm in/a.csv.ok") + step("two", shell="mv in/a.csv .") + step("three")
    assert fates(run_once(site, MONITOR + "marker = '{name}.ok'\nchain = 'c'\n" + chain)) == ["succeeded"]


@pytest.mark.parametrize(("change", "told"), [("echo newer > in/a.csv", "newer"), ("ln -sf ../secret in/a.csv", "")])
def test_an_error_route_still_runs_but_is_sent_through_no_link(site, change, told):
    site.write("in/a.csv"), site.write("secret", "secret")
    chain = step("one", "on_error = 'alert'", f"{change}; false") + step("alert", shell=READ)
    run_once(site, MONITOR + "events = ['create']\nchain = 'c'\n" + chain, code=1)
    assert site.lines("ran") == [f"alert {told}"]


def test_a_later_step_is_not_sent_into_a_folder_that_has_become_a_link(site):
    site.write("in/sub/a.csv"), site.write("private/a.csv", "secret")
    chain = step("one", shell="rm -r in/sub; ln -s ../private in/sub") + step("two", shell=READ)
    assert fates(run_once(site, MONITOR.replace("in/*", "in/**/*") + "chain = 'c'\n" + chain)) == ["superseded"]
    assert site.lines("ran") == []


def test_a_file_that_grows_while_before_hooks_run_is_taken_whole_by_the_same_run(site):
    site.write("in/a.csv", "1")
    grow = once("printf 2 >> in/a.csv")
    hook = f"[hooks.h]\nbefore = {{ shell = '{grow}' }}\nafter = {{ shell = 'echo after >> ran' }}\n"
    site.agent(hook + MONITOR + f"events = ['create']\nhooks = ['h']\nshell = '{READ}'")
    assert fates(site.ended(1)) == ["succeeded"] and site.lines("ran") == ["after", "m 12", "after"]


def test_a_file_that_has_vanished_starts_on_problem_and_a_queued_cancel_is_logged(site):
    site.configure(PAGE + MONITOR + "run = ['true']")
    site.write("in/a.csv"), site.write("in/b.csv"), site.cli("pause", "m")
    queued = {names(run["paths"])[0]: run["id"] for run in run_once(site)}
    site.cli("cancel", queued["b.csv"]), (site / "in/a.csv").unlink(), site.cli("resume", "m")
    log = site.cli("run", "--once").stderr
    assert log.count(f"run={queued['b.csv']} status=cancelled") == 1 and site.lines("paged") == ["vanished"]
    assert "cancelled" not in site.cli("run", "--once").stderr


EDIT = "printf + >> in/a.csv"


@pytest.mark.parametrize(
    "editor",
    [
        step("one", "edits_file = true", f"{EDIT}; sleep 0.3"),
        step("one", "hooks = ['h']", "true") + f"[hooks.h]\nedits_file = true\nbefore = {{ shell = '{EDIT}' }}\n",
        step("one", "hooks = ['h']", "true") + f"[hooks.h]\nafter = {{ shell = '{EDIT}', edits_file = true }}\n",
    ],
    ids=["step", "before hook", "after hook"],
)
def test_what_an_edit_leaves_has_passed_the_gates_is_archived_and_triggers_nothing(site, editor):
    summed(site, "in/a.csv", "1")
    site.agent(
        MONITOR + "checksum = '{name}.sha256'\narchive = 'done'\nchain = 'c'\n" + editor + step("two", shell=READ)
    ).logged("status=")
    assert site.lines("ran") == ["two 1+"] and site.files("done") == ["a.csv", "a.csv.sha256"]
    assert fates(site.json("history")) == ["succeeded"]


def test_a_run_that_the_monitor_has_queued_for_an_edit_is_taken_back(site):
    site.write("in/a.csv", "1")
    agent = site.agent(MONITOR + f"edits_file = true\nshell = '{EDIT}; until [ -e go ]; do sleep 0.02; done'")
    until(lambda: site.query("SELECT count(*) FROM runs") == 2)
    site.write("go"), site.wait_for_ends(1), agent.stop()
    assert fates(run_once(site)) == ["succeeded"]


def test_an_after_hook_does_not_make_a_resend_its_own_edit(site):
    site.write("in/a.csv", "old")
    hook = f"[hooks.h]\nedits_file = true\nafter = {{ shell = '{EDIT}' }}\n"
    run_once(
        site,
        hook + MONITOR + f"archive = 'done'\nhooks = ['h']\nshell = '''{READ}; {once('printf newer > in/a.csv')}'''",
    )
    assert site.lines("ran") == ["m old", "m newer+"]


@pytest.mark.parametrize(("resent", "expected"), [(False, ["succeeded"]), (True, ["superseded", "succeeded"])])
def test_after_a_crash_an_edit_is_told_from_a_resend(site, resent, expected):
    site.write("in/a.csv", "1")
    site.configure(
        MONITOR
        + "chain = 'c'\n"
        + step("one", "edits_file = true", once(f"{EDIT}; kill -9 $PPID"))
        + step("two", shell=READ)
    )
    site.start("run").end()
    (note,) = site.state.parent.glob("*.d/*.end")
    until(lambda: note.stat().st_size)
    while resent and (site / "in/a.csv").stat().st_ctime_ns <= note.stat().st_mtime_ns:
        site.write("in/a.csv", "newer")
    assert fates(run_once(site)) == expected and site.lines("ran") == ["two newer" if resent else "two 1+"]


@pytest.mark.parametrize("release", ["replay", "change"])
def test_a_job_that_keeps_triggering_itself_is_stopped_after_ten_rounds(site, release):
    site.write("in/a.csv", "")
    agent = site.agent(MONITOR.replace("0.05", "0") + f"shell = 'echo >> ran; [ -e mended ] || {EDIT}'")
    site.monitor("m", lambda m: m["held"] and "in a loop" in m["held"][0]["reason"])
    agent.stop()
    assert "in a loop" in site.cli("run", "--once").stderr and site.explain("in/a.csv")["state"] == "loop"
    assert len(site.lines("ran")) == 10
    site.write("mended")
    site.cli("replay", "in/a.csv") if release == "replay" else site.write("in/a.csv", "newer")
    assert fates(run_once(site)) == ["succeeded"] * 11 and site.explain("in/a.csv")["state"] == "seen"


def test_a_job_that_keeps_writing_longer_names_is_stopped_too(site):
    site.write("in/a.csv")
    site.agent(MONITOR + """shell = 'cp "$FILECUE_PATH" "$FILECUE_PATH.csv"'""")
    site.monitor("m", lambda m: m["held"] and "in a loop" in m["held"][0]["reason"])
    assert len(site.files("in")) == 11


def test_a_file_that_a_wait_step_found_must_not_change_and_retry_repeats_the_wait(site):
    site.write("in/a.csv", "old\n"), site.write("in/b.csv", "b\n")
    wait = step("wait", "wait = { path = 'in/*', settle = 0, batch = true, existing = true, events = 'create' }", None)
    load = step("load", "run = ['sh', '-c', 'cat \"$@\" >> ran', 'sh', '{paths}']", None)
    site.agent(wait + step("one", shell=once("echo newer > in/a.csv")) + load)
    run = submit(site, code=1)
    assert "has changed since wait found it" in run["error"] and site.lines("ran") == []
    site.cli("retry", run["id"])
    assert steps(site.ended(1)[0])[-1] == ("load", "succeeded") and site.lines("ran") == ["newer", "b"]


def test_only_critical_leaves_an_unmarked_chain_alone_and_skips_are_named(site):
    marked = step("must", "critical = true") + step("extra")
    site.configure(MONITOR + "chain = 'c'\n" + marked + step("load", of="unmarked"))
    assert site.json("skip", "--only-critical")["left_alone"] == ["unmarked"]
    site.write("in/a.csv"), site.cli("submit", "unmarked")
    assert " skipped=extra" in site.cli("run", "--once").stderr and sorted(site.lines("ran")) == ["load", "must"]
    assert "skipped extra: only critical steps run" in site.cli("explain", "in/a.csv").stdout


@pytest.mark.parametrize("comes", ["echo cut > in/a.csv", "ln -s ../agent.toml in/a.csv"])
def test_a_name_that_an_edit_has_emptied_is_still_looked_at(site, comes):
    summed(site, "in/a.csv", "whole")
    chain = step("zip", "edits_file = true", "gzip in/a.csv") + step("wait", shell=comes) + step("load", shell=READ)
    assert fates(run_once(site, MONITOR + "checksum = '{name}.sha256'\nchain = 'c'\n" + chain)) == ["superseded"]
    assert site.lines("ran") == []


def test_one_edit_may_put_back_the_file_that_another_took_away(site):
    site.write("in/a.csv", "data")
    chain = step("zip", "edits_file = true", "gzip in/a.csv") + step("unzip", "edits_file = true", "gunzip in/a.csv")
    assert fates(run_once(site, MONITOR + "archive = 'done'\nchain = 'c'\n" + chain)) == ["succeeded"]
    assert site.files("done") == ["a.csv"]


def test_a_resend_during_a_wait_is_neither_given_to_its_command_nor_taken_for_an_edit(site):
    summed(site, "in/a.csv", "whole")
    wait = "wait = { path = 'go', settle = 0, exec = ['touch', 'executed'] }\nedits_file = true"
    site.agent(MONITOR + "checksum = '{name}.sha256'\nchain = 'c'\n" + step("w", wait, None) + step("two", shell=READ))
    until(lambda: site.query("SELECT count(*) FROM snapshots WHERE owner = 'wait'"))
    site.write("in/a.csv", "cut"), site.write("go")
    assert fates(site.ended(1)) == ["superseded"] and not (site / "executed").exists()


def test_retry_of_a_wait_finds_a_delete_again(site):
    site.write("in/lock")
    wait = "wait = { path = 'in/lock', settle = 0, events = ['delete'] }\nhooks = ['h']"
    site.agent("[hooks.h]\nafter = { shell = '[ -e mended ]' }\n" + step("w", wait, None)), site.cli("submit", "c")
    until(lambda: site.query("SELECT count(*) FROM files")), (site / "in/lock").unlink()
    site.wait_for_ends(1), site.write("mended"), site.cli("retry", "--failed")
    assert site.ended(1)[0]["status"] == "succeeded"


def test_a_newer_version_does_not_wait_out_the_old_ones_delay(site):
    site.write("in/a.csv", "bad")
    site.agent(MONITOR + "retries = 1\nretry_delay = '1h'\nshell = 'grep good in/a.csv'").logged("trying again")
    site.write("in/a.csv", "good")
    assert fates(site.ended(2)) == ["superseded", "succeeded"]


@pytest.mark.parametrize("events", ["['create']", "['create', 'delete']"])
def test_a_file_that_vanishes_from_a_batch_is_a_problem(site, events):
    site.write("in/a.csv"), site.write("in/b.csv")
    site.configure(PAGE + MONITOR + f"events = {events}\nbatch = {{ max_files = 9 }}\nrun = ['true']")
    site.cli("pause", "m"), run_once(site), (site / "in/b.csv").unlink(), run_once(site), site.cli("resume", "m")
    run_once(site)
    assert site.lines("paged") == ["vanished"]


def test_two_jobs_that_trigger_each_other_are_stopped(site):
    site.write("in/a.csv")
    one = MONITOR + "edits_file = true\nshell = 'sleep 0.02; echo >> in/a.csv'\n"
    site.agent("[agent]\nconcurrency = 1\n" + one + one.replace("monitors.m", "monitors.n")).logged("times in a row")


def test_a_file_that_never_rests_runs_once_for_the_version_that_its_run_takes(site):
    site.write("in/a.csv", "a"), site.write("in/b.csv", "b")
    keys = "settle = 1\nmax_settle = '1h'\nconcurrency = 1\narchive = 'done'\nevents = ['create', 'modify', 'delete']\n"
    run_once(site, MONITOR.replace("settle = 0.05\n", keys) + f"shell = '{READ}; {once('printf + >> in/b.csv')}'")
    assert fates(run_once(site)) == ["succeeded"] * 2 and site.lines("ran") == ["m a", "m b+"]


def test_what_a_log_gains_after_the_first_step_is_not_archived_unread(site):
    site.write("in/a.csv", "1")
    chain = step("one", shell=f"{READ}; {once('printf 2 >> in/a.csv')}") + step("two", shell="true")
    run_once(site, MONITOR + "allow_open = true\narchive = 'done'\nchain = 'c'\n" + chain)
    assert fates(run_once(site)) == ["succeeded"] * 2 and site.lines("ran") == ["one 1", "one 12"]


def test_a_log_that_grows_before_any_step_has_finished_is_archived_by_its_one_run(site):
    site.write("in/a.csv", "1")
    keys = "allow_open = true\narchive = 'done'\nretries = 1\nretry_delay = 0\n"
    run_once(site, MONITOR + keys + f"shell = '{once('printf 2 >> in/a.csv; false')}'")
    assert fates(run_once(site)) == ["succeeded"] and site.lines("done/a.csv") == ["12"]
