"""Steps, routes and parameters."""

import signal

from chain_tables import HELD, chain, step, submit
from harness import names, steps, until


def test_parameters_by_precedence_and_set_by_a_step(site):
    show = "echo $FILECUE_PARAM_A $FILECUE_PARAM_B $FILECUE_PARAM_C $FILECUE_PARAM_D >> ran"
    site.agent(
        chain("params = { a = 'chain', b = 'chain', c = 'chain' }")
        + step("one", "params = { b = 'step', c = 'step' }", f'{show}; echo d=set >> "$FILECUE_OUTPUT"')
        + step("two", shell=show)
    )
    submit(site, "-p", "c=run")
    assert site.lines("ran") == ["chain step run", "chain chain run set"]


def test_history_shows_no_secret_parameter(site):
    site.agent(step("one"))
    run = submit(site, *(f"--param={name}=hunter2" for name in ("db_password", "db_pwd", "passphrase", "DB_PASS")))
    assert "hunter2" not in site.cli("history", run["id"]).stdout + site.cli("history", "--json").stdout


def test_an_error_route_ends_as_failed_and_retry_goes_on_at_the_failed_step(site):
    site.agent(step("one") + step("two", "on_error = 'alert'", "[ -e mended ]") + step("alert") + step("three"))
    run = submit(site, code=1)
    assert steps(run) == [("one", "succeeded"), ("two", "failed"), ("alert", "succeeded")]
    site.write("mended")
    site.cli("retry", run["id"])
    assert site.ended(1)[0]["status"] == "succeeded"
    assert site.lines("ran") == ["one", "alert", "three"]
    rows = [line.split()[:3] for line in site.cli("history", run["id"]).stdout.splitlines()]
    assert ["two", "1", "failed"] in rows and ["two", "2", "succeeded"] in rows


def test_a_kill_in_each_step_repeats_only_that_step_and_keeps_parameters(site):
    script = (
        'echo $FILECUE_STEP$FILECUE_PARAM_N >> ran; [ $FILECUE_ATTEMPT = 2 ] || sleep 60; echo n=+ > "$FILECUE_OUTPUT"'
    )
    agent = site.agent("".join(step(name, shell=script) for name in "abc"))
    site.cli("submit", "c")
    for lines in (1, 3, 5):
        site.has_lines("ran", lines)
        agent.kill()
        agent = site.agent()
    assert site.ended(1)[0]["status"] == "succeeded"
    assert site.lines("ran") == ["a", "a", "b+", "b+", "c+", "c+"]


def test_max_runs(site):
    site.configure(chain("max_runs = 2") + step("one") + step("two", shell=HELD))
    for _ in range(4):
        site.cli("submit", "c")
    site.agent()
    site.has_lines("held", 2)
    assert [run["status"] for run in site.json("history")] == ["running", "running", "queued", "queued"]
    assert "the chain c, which has max_runs = 2" in site.cli("status").stdout
    site.write("go")
    assert len(site.ended(4)) == 4


def test_a_run_under_way_keeps_its_definition_through_a_reload(site):
    agent = site.agent(step("one", shell=HELD) + step("two"))
    site.cli("submit", "c")
    site.has_lines("held", 1)
    site.configure(step("other"))
    agent.signal(signal.SIGHUP)
    agent.logged("reloaded")
    site.write("go")
    assert steps(site.ended(1)[0]) == [("one", "succeeded"), ("two", "succeeded")]


def test_a_run_whose_step_was_removed_fails_and_can_be_retried(site):
    toml = step("one", shell=HELD) + step("two")
    agent = site.agent(toml)
    site.cli("submit", "c")
    site.has_lines("held", 1)
    agent.kill()
    site.configure(step("two"))
    site.cli("run", "--once", code=1)
    assert 'the step "one" is not in the agent' in site.json("history")[0]["error"]
    site.configure(toml), site.write("go")
    site.cli("retry", "--failed")
    site.cli("run", "--once")
    assert site.lines("ran") == ["two"]


def test_a_wait_step_takes_no_slot_survives_a_restart_and_hands_its_file_on(site):
    wait = step("wait", "wait = { path = 'in/{params.day}.csv', settle = 0.05 }", None)
    load = step("load", "run = ['cp', '{path}', 'loaded']", None)
    agent = site.agent("[agent]\nconcurrency = 1\n" + wait + load + step("free", of="other"))
    site.cli("submit", "c", "-p", "day=[1]*")
    site.cli("submit", "other", "--wait")
    agent.stop()
    site.write("in/1.csv", "not this one"), site.write("in/[1]*.csv", "data")
    site.agent()
    assert names(site.ended(2)[0]["paths"]) == ["[1]*.csv"] and site.lines("loaded") == ["data"]


def test_a_wait_step_that_times_out_takes_its_error_route(site):
    site.agent(step("wait", "wait = { path = 'in/*', timeout = 0.2 }\non_error = 'alert'", None) + step("alert"))
    assert steps(submit(site, code=1)) == [("wait", "failed"), ("alert", "succeeded")]


def test_on_problem_starts_once_for_a_final_failure_and_never_for_itself(site):
    page = step("page", shell="echo $FILECUE_PARAM_PROBLEM $FILECUE_PARAM_RUN >> paged; false", of="page")
    agent = site.agent("[agent]\non_problem = 'page'\n" + step("one", "retries = 2\nretry_delay = 0", "false") + page)
    run = submit(site, code=1)
    site.wait_for_ends(2)
    agent.stop()
    site.cli("run", "--once")
    assert site.lines("paged") == [f"failed {run['id']}"] and len(site.json("history")) == 2


def test_a_long_hold_is_one_problem_also_across_a_restart(site):
    page = step("page", shell="echo $FILECUE_PARAM_PROBLEM $FILECUE_PARAM_DETAIL >> paged", of="page")
    monitor = "[monitors.m]\npath = 'in/*'\nsettle = 0\nmarker = '{name}.ok'\n"
    site.configure(f"[agent]\non_problem = 'page'\nheld_alarm = 0.1\n{monitor}{page}")
    for number, name in enumerate("ab", 1):
        site.write(f"in/{name}")
        agent = site.agent()
        site.wait_for_ends(number)
        agent.stop()
    assert site.lines("paged") == [f"held waiting for the marker {name}.ok" for name in "ab"]


def test_expect_starts_its_chain_when_the_deadline_passes(site):
    expect = "expect = { by = '*/2 * * * * *', within = '1h', chain = 'c', match = 'PAY*' }"
    site.agent(f"[monitors.m]\npath = 'in/*'\nsettle = 0\n{expect}\n" + step("page"))
    assert site.ended(1)[0]["params"]["expected"] == "PAY*"
    site.write("in/PAY.csv")
    came = until(lambda: site.query("SELECT max(ready) FROM arrivals"))
    until(lambda: site.query("SELECT judged FROM deadlines") > came + 3)
    assert site.query(f"SELECT count(*) FROM runs WHERE created > {came + 2}") == 0


def test_show_draws_steps_routes_marks_and_hooks(site):
    site.configure(
        step("load", "critical = true\non_error = 'alert'\nhooks = ['steady']", "./load")
        + step("alert", shell="./page")
    )
    assert site.cli("show", "c").stdout.splitlines() == [
        *(
            "c",
            "├─ load [critical]",
            "│    shell: ./load",
            "│    before: steady",
            "│    on error → alert",
            "└─ end",
            "",
        ),
        *("error route", "├─ alert", "│    shell: ./page", "└─ end, as failed"),
    ]
    assert "    s0 -. error .-> s1" in site.cli("show", "c", "--mermaid").stdout.splitlines()


def test_a_run_that_goes_on_past_its_first_step_waits_for_a_writer(site):
    toml = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\nchain = 'c'\n"
    site.agent(toml + step("one") + step("two", shell="[ -e mended ] && cat in/a >> loaded"))
    site.write("in/a")
    (run,) = site.ended(1)
    site.write("mended")
    with (site / "in/a").open("ab"):
        site.cli("retry", run["id"])
        site.monitor("m", lambda m: "open for writing" in (m["waiting"] or ""))
        assert site.lines("loaded") == []
    assert [run["status"] for run in site.ended(1)] == ["succeeded"] and site.lines("loaded") == ["x"]


def test_a_stop_gives_the_command_of_a_wait_step_its_grace(site):
    site.write("in/a")
    agent = site.agent(step("wait", f"wait = {{ path = 'in/a', settle = 0, exec = ['sh', '-c', '{HELD}'] }}", None))
    site.cli("submit", "c")
    site.has_lines("held", 1)
    agent.signal(signal.SIGTERM)
    site.json("status"), site.write("go")
    assert agent.end() == 0 and site.json("history")[0]["status"] == "succeeded"
