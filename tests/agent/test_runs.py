"""From a ready change to a finished run."""

import json
import os

import pytest

from harness import is_alive, names, until

MONITOR = "[monitors.m]\npath = 'in/**/*'\nsettle = 0.05\n"
HELD_UNTIL_GO = 'echo "$FILECUE_MONITOR $(cat "$FILECUE_PATH")" >> began; until [ -e go ]; do sleep 0.02; done'


def test_placeholders_and_environment(site):
    agent = site.agent(f"""{MONITOR}
        run = ["sh", "job.sh", "{{path}}", "{{name}}", "{{stem}}", "{{dir}}", "{{event}}", "{{size}}", "{{run_id}}",
               "{{params.region}}", "{{{{path}}}}"]
        params = {{ region = "eu" }}
        env = {{ OWN = "{{stem}}!" }}
    """)
    site.write("job.sh", 'printf "%s\\n" "$@" > args; env > env; cp "$FILECUE_RUN_FILE" run.json')
    path = str(site.write("in/a.csv", "12345"))
    (run,) = site.ended(1)
    assert site.lines("args") == [path, "a.csv", "a", str(site / "in"), "create", "5", run["id"], "eu", "{path}"]
    ours = {"PATH": path, "EVENT": "create", "MONITOR": "m", "RUN_ID": run["id"], "ATTEMPT": 1, "PARAM_REGION": "eu"}
    assert {"OWN=a!", *(f"FILECUE_{name}={value}" for name, value in ours.items())} <= set(site.lines("env"))
    assert json.loads((site / "run.json").read_text())["paths"] == [path]
    agent.logged(f"run={run['id']} status=succeeded monitor=m job=m file={path} pid={run['steps'][0]['pid']} duration=")


@pytest.mark.parametrize("action", ["run = ['cp', '{path}', 'out']", "shell = 'cp \"$FILECUE_PATH\" out'"])
def test_names_are_data_and_forge_no_log_line(site, action):
    odd = ["$(touch x).csv", "-rf", "a\nerror forged", "\x1b[2J", "{run_id}", 'a" pid=1', os.fsdecode(b"caf\xe9")]
    (site / "out").mkdir()
    agent = site.agent(f"[agent]\npoll_interval = 0.2\n{MONITOR}{action}")
    for name in odd:
        site.write(f"in/{name}")
    assert {run["status"] for run in site.ended(len(odd))} == {"succeeded"}
    assert site.files("out") == sorted(odd) and not (site / "x").exists()
    shown = agent.log + site.cli("history").stdout + site.cli("explain", f"in/{odd[2]}").stdout
    assert "\nerror forged" not in shown and "\x1b" not in shown


@pytest.mark.parametrize("prefix", ["", "async "])
def test_call_gets_the_job_and_its_timeout_holds(site, prefix):
    site.write(
        "tasks.py",
        f"{prefix}def load(job):\n    while job.path.name == 'stuck': pass\n    return {{'rows': job.files[0].size}}",
    )
    site.agent(f"{MONITOR}call = 'tasks:load'\ntimeout = 4")
    site.write("in/a", "123")
    assert site.ended(1)[0]["params"] == {"rows": "3"}
    site.write("in/stuck")
    assert site.ended(2)[1]["error"] == "m: timed out after 4s"


def test_a_timeout_ends_the_whole_group_even_if_it_ignores_sigterm(site):
    site.agent(f"{MONITOR}shell = '(trap \"\" TERM; sleep 60) & echo $! > pid; wait'\ntimeout = 0.5")
    site.write("in/a")
    assert site.ended(1)[0]["status"] == "failed"
    assert not is_alive(site.lines("pid")[0])


def test_retries_keep_the_id_and_each_attempts_output(site):
    site.agent(
        f"{MONITOR}shell = 'echo try $FILECUE_ATTEMPT; [ $FILECUE_ATTEMPT = 3 ]'\nretries = 5\nretry_delay = 0.05"
    )
    site.write("in/a")
    (run,) = site.ended(1)
    logs = [(one["status"], one["output"]) for one in site.json("logs", run["id"][:6])]
    assert logs == [("failed", "try 1\n"), ("failed", "try 2\n"), ("succeeded", "try 3\n")]


def test_output_is_bounded_and_keeps_both_ends(site):
    site.agent(f"{MONITOR}shell = 'echo first; yes | head -c 20000000; echo last >&2'")
    site.write("in/a")
    output = site.json("logs", site.ended(1)[0]["id"])[0]["output"]
    assert output.startswith("first\n") and output.endswith("last\n") and "left out" in output
    assert len(output) < 300_000


def test_a_program_that_cannot_start_fails_the_run_with_the_cause(site):
    site.write("job.sh", "#!/bin/sh\r\ntrue\r\n").chmod(0o755)
    site.agent(f"{MONITOR}run = ['./job.sh']")
    site.write("in/a")
    assert "CRLF" in site.ended(1)[0]["error"]


def test_the_first_matching_route_wins_and_a_file_with_none_is_logged(site):
    route = "[[monitors.m.routes]]\nmatch = '{}'\nshell = 'echo {} >> ran'\n"
    agent = site.agent(MONITOR + route.format("pay_*", "pay") + route.format("*.csv", "other"))
    site.write("in/pay_1.csv"), site.write("in/b.csv"), site.write("in/c.txt")
    site.wait_for_ends(2)
    agent.logged(f"no route matches {site / 'in/c.txt'}")
    assert sorted(site.lines("ran")) == ["other", "pay"]
    assert site.explain("in/c.txt")["state"] == "no route"


def test_a_batch_closes_when_full_or_after_its_wait(site):
    site.agent(f"""{MONITOR}
        batch = {{ max_files = 3, max_wait = 2 }}
        run = ["sh", "-c", 'echo $# $(env | grep -c "_PATH=.*/in/") >> sizes', "sh", "{{paths}}"]
    """)
    for number in range(7):
        site.write(f"in/{number}")
    assert names(path for run in site.ended(3) for path in run["paths"]) == list("0123456")
    assert site.lines("sizes") == ["3 0", "3 0", "1 0"]


def test_changes_during_a_run_queue_one_more_with_the_newest_version(site):
    site.agent(f"{MONITOR}shell = '{HELD_UNTIL_GO}'")
    site.write("in/a", "1")
    site.has_lines("began", 1)
    for content in ("22", "333"):
        site.write("in/a", content)
        until(lambda new=content: site.query(f"SELECT count(*) FROM run_files WHERE size = {len(new)}"))
    assert [run["status"] for run in site.json("history")] == ["running", "queued"]
    site.write("go")
    assert len(site.ended(2)) == 2 and site.lines("began") == ["m 1", "m 333"]


def test_a_queued_file_is_looked_at_again(site):
    site.agent(f"{MONITOR}shell = 'cat \"$FILECUE_PATH\" >> seen'")
    site.cli("pause", "m")
    site.write("in/gone"), site.write("in/reopened", "first half, ")
    site.monitor("m", lambda m: m["queued"] == 2 and m["paused"])
    (site / "in/gone").unlink()
    with (site / "in/reopened").open("a") as writer:
        site.cli("resume", "m")
        site.monitor("m", lambda m: "open for writing" in (m["waiting"] or ""))
        writer.write("second half")
    assert sorted(run["status"] for run in site.ended(2)) == ["succeeded", "vanished"]
    assert site.lines("seen") == ["first half, second half"]


def test_limits_hold_and_a_backlog_starves_nobody(site):
    monitors = {"busy": "", "capped": "concurrency = 1", "quiet": ""}
    site.agent(
        "[agent]\nconcurrency = 3\n"
        + "".join(
            f"[monitors.{m}]\npath = '{m}/*'\nsettle = 0\nshell = '{HELD_UNTIL_GO}'\n{k}\n" for m, k in monitors.items()
        )
    )
    for name, count in (("capped", 3), ("busy", 30), ("quiet", 1)):
        for number in range(count):
            site.write("draft", "").rename(site.write(f"{name}/.keep").with_name(str(number)))
        site.monitor(name, lambda m, count=count: m["queued"] + m["running"] == count)
    assert sorted(site.has_lines("began", 3)) == ["busy ", "busy ", "capped "]
    site.write("go")
    site.wait_for_ends(34)
    assert site.lines("began").index("quiet ") < 9


def test_a_monitor_with_no_action_prints_json_lines(site):
    agent = site.agent(MONITOR)
    path = site.write("in/a")
    line = json.loads(until(lambda: agent.out))
    assert (line["monitor"], line["event"], line["path"]) == ("m", "create", str(path))


def test_a_delete_gets_its_run(site):
    site.write("in/a")
    site.agent(f"{MONITOR}events = ['delete']\nshell = 'echo $FILECUE_EVENT > ran'")
    (site / "in/a").unlink()
    assert site.has_lines("ran", 1) == ["delete"]


@pytest.mark.parametrize("script", ['echo >> "$FILECUE_PATH"', 'cp "$FILECUE_PATH" "$FILECUE_PATH.x"'])
def test_a_job_that_triggers_its_own_monitor_is_named(site, script):
    agent = site.agent(f"{MONITOR}shell = '{script}'")
    site.write("in/a")
    agent.logged("m: its job seems to trigger it")
    assert "in a loop" in site.monitor("m", lambda m: m["loop"])["loop"]


def test_a_job_that_fails_and_takes_its_file_away_is_a_warning(site):
    site.configure(f"{MONITOR}existing = true\nshell = 'mv in/a .; false'\nretries = 1\nretry_delay = 0")
    site.write("in/a")
    (audit,) = [line for line in site.cli("run", "--once").stderr.splitlines() if "status=vanished" in line]
    assert " warning " in audit and "failed, and its file has gone" in audit


def test_one_file_does_not_hold_up_the_retry_of_its_batch(site):
    script = "[ -e did ] || { : > did; : > in/a; false; }"
    site.write("in/a"), site.write("in/b")
    site.agent(
        f"{MONITOR}existing = true\nmin_size = 1\nbatch = {{ max_files = 2 }}\n"
        f"shell = '{script}'\nretries = 1\nretry_delay = 0"
    )
    assert [(run["status"], names(run["paths"])) for run in site.ended(1)] == [("succeeded", ["b"])]
    site.write("in/a", "whole again"), site.write("in/c")
    assert names(site.ended(2)[1]["paths"]) == ["a", "c"]


def test_a_batch_that_a_crash_cut_short_keeps_its_files(site):
    script = "[ $FILECUE_ATTEMPT = 2 ] || kill -9 $PPID"
    site.write("in/a"), site.write("in/b")
    site.configure(f"{MONITOR}existing = true\nbatch = {{ max_files = 2 }}\nshell = '{script}'")
    site.start("run").end()
    with (site / "in/b").open("a"):
        site.agent()
        site.monitor("m", lambda m: m["waiting"])
    assert [names(run["paths"]) for run in site.ended(1)] == [["a", "b"]]
