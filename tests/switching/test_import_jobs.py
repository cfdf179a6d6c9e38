"""What imported jobs see when they run: variables, parameters, includes and locks."""

import socket

from live_folder import converted, imported, job, job_chain, order, params, run_in_sh, run_once

import filecue

from harness import eventually

CONFIGURATION_MONITOR = (
    '<monitor name="configuration_monitor" ordering="0"><script language="java" java_class_path=""'
    ' java_class="sos.scheduler.managed.configuration.ConfigurationOrderMonitor"/></monitor>'
)


def printing(*names):
    return "printf '%s\\n' " + " ".join(f'"${name}"' for name in names) + " >> ran"


def test_variables_are_filled_and_no_value_becomes_code(site):
    trap = "a  b'\"}$(touch hit)`touch hit`*"
    own = params(
        braces="${BASE}/in", bare="$BASE.x", sign=r"\$BASE ${} 5$", text="${BASE}'}\"`touch hit`", given="$BASE"
    )
    values = [("A", "$BASE"), ("A", "$A:1"), ("LIBS", "$LIBS:/opt"), ("B", "{path} \\${path}")]
    own += "<environment>" + "".join(f'<variable name="{n}" value="{v}"/>' for n, v in values) + "</environment>"
    names = [f"SCHEDULER_PARAM_{name}" for name in ("BRACES", "BARE", "SIGN", "TEXT", "GIVEN")]
    job(site, "task", printing(*names, "A", "LIBS", "B"), own)
    site.env["BASE"] = trap
    assert "it uses $BASE; set that" in run_once(site, "task --param given=mine")
    of_params = [f"{trap}/in", f"{trap}.x", "$BASE $ 5$", trap + "'}\"`touch hit`", "mine"]
    assert site.lines("ran") == [*of_params, f"{trap}:1", ":/opt", "{path} ${path}"]
    assert not (site / "hit").exists()


def test_a_variable_that_is_not_set_fails_the_step(site):
    job(site, "task", inside=params(folder="$NOT_SET_ANYWHERE/in"))
    assert run_in_sh(site, converted(site)[0]["chains"]["task"]["steps"][0]["shell"]).returncode
    assert site.lines("ran") == []


def test_the_schedulers_own_variables(site):
    names = ("JOB_NAME", "JOB_CHAIN", "ORDER_ID", "HOST", "JOB_CONFIGURATION_DIRECTORY", "PARAM_ROWS")
    job(site, "count", "#!/usr/bin/env bash\n[[ -n $BASH ]] && echo rows=12 >> $SCHEDULER_RETURN_VALUES")
    job(site, "sub/report", printing(*(f"SCHEDULER_{name}" for name in names)))
    job_chain(site, "one count two", "two sub/report ok", "ok")
    site.write("live/c,daily.order.xml", '<order state="one"/>')
    assert run_once(site, "c") == ""
    host = socket.gethostname().partition(".")[0]
    assert site.lines("ran") == ["report", "c", "daily", host, str(site / "live/sub"), "12"]


def test_each_layer_of_parameters_beats_the_one_before(site):
    def layer(name, keys):
        return params(**dict.fromkeys(keys, name))

    script = "echo " + " ".join(f"$SCHEDULER_PARAM_{key}" for key in "ABCDEFG") + " >> ran"
    site.write("live/scheduler.xml", f"<spooler><config>{layer('global', 'abcdef')}</config></spooler>")
    job(site, "task", script, layer("job", "BCDEF") + params(g=r"\${e}+\${a}") + CONFIGURATION_MONITOR)
    job_chain(site, "one task two", "two task ok", "ok")
    site.write("live/c,daily.order.xml", f"<order>{layer('order', 'cdef')}{layer('state', ['one/f'])}</order>")
    nodes = f'{layer("chain", "def")}<process state="one">{layer("node", "ef")}</process>'
    site.write("live/c.config.xml", f'<settings><job_chain name="c"><order>{nodes}</order></job_chain></settings>')
    assert run_once(site, "c") == ""
    assert site.lines("ran") == [
        "global job order chain node state node+global",
        "global job order chain chain chain chain+global",
    ]


async def test_the_latest_value_of_a_parameter_wins_in_any_letter_case(site, monkeypatch):
    shown = "echo $SCHEDULER_PARAM_DIR $SCHEDULER_PARAM_TO $SCHEDULER_PARAM_AT >> ran"
    for name, returned in (("a", "dir=first"), ("b", "DIR=second to=b At=b"), ("c", "dir=third"), ("d", "")):
        script = f"{shown}; printf '%s\\n' {returned} >> $SCHEDULER_RETURN_VALUES"
        job(site, name, script, params(dir="job") + CONFIGURATION_MONITOR)
    job_chain(site, "a a", "b b", "c c", "d d", "ok")
    order(site, to="order", at="order", **{"b/TO": "node", "c/TO": "node", "a/at": "${to}!", "c/at": "${to}!"})
    imported(site)
    monkeypatch.setenv("FILECUE_STATE", str(site.state))
    async with filecue.Agent.from_file(site / "agent.toml") as agent:
        await agent.submit("c", {"Dir": "given"})
        await eventually(lambda: len(site.lines("ran")) == 4)
    assert site.lines("ran") == ["given order order!", "first node order", "second b b", "third b b"]


def test_scripts_and_parameters_are_included(site):
    site.write("live/lib/first.sh", "\ufeffgreet() {\r\n  echo $1 $SCHEDULER_PARAM_SITE >> ran\r\n}")
    site.write("live/sub/last.sh", "export PGPASSWORD=hunter1\ngreet $PGPASSWORD$SCHEDULER_PARAM_DB_PW\n")
    site.write("live/common.xml", params(site="north", db_pw="hunter2"))
    script = '<include live_file="/lib/first.sh"/>\n  greet inline\n  <include live_file="last.sh"/>'
    own = '<params><param name="site" value="south"/><include live_file="../common.xml"/></params>'
    site.write("live/sub/task.job.xml", f'<job>{own}<script language="shell">\n  {script}\n</script></job>')
    site.env |= {"IMPORTED_PGPASSWORD": "1", "SCHEDULER_PARAM_DB_PW": "2"}
    notes = run_once(site, "task")
    assert site.lines("ran") == ["inline north", "12 north"]
    assert "common.xml" not in notes and "hunter" not in notes + (site / "agent.toml").read_text()


def test_a_job_that_watches_a_folder_gets_its_trigger_file(site):
    watch = '<start_when_directory_changed directory="$DROP/in" regex="csv$"/>'
    job(site, "task", printing("SCHEDULER_TASK_TRIGGER_FILES"), watch)
    site.write("in/a b.csv"), site.write("in/x;agent.toml;.csv"), site.write("in/c.txt")
    site.env["DROP"] = str(site.root)
    run_once(site, code=1)
    assert site.lines("ran") == [str(site / "in/a b.csv")]


def test_sinks_let_be_a_file_that_the_job_has_moved(site):
    job(site, "take", 'mv "$SCHEDULER_PARAM_SCHEDULER_FILE_PATH" taken/ || true', attributes='tasks="2"')
    for name, sink in (("a", 'remove="1"'), ("b", 'move_to="${DROP}/done"')):
        source = f'<file_order_source directory="in/{name}" check_steady_state_interval="0"/>'
        nodes = f'<job_chain_node state="one" job="take"/><file_order_sink state="ok" {sink}/>'
        site.write(f"live/{name}.job_chain.xml", f"<job_chain>{source}{nodes}</job_chain>")
        site.write(f"in/{name}/{name}.csv")
    (site / "taken").mkdir()
    site.env["DROP"] = str(site.root)
    run_once(site)
    assert site.files("taken") == ["a.csv", "b.csv"]
    assert [run["status"] for run in site.json("history")] == ["succeeded"] * 2


def test_a_job_does_not_overlap_itself_in_two_chains(site):
    job(site, "load", "mkdir busy || exit 1; sleep 0.2; rmdir busy; echo >> ran")
    job_chain(site, "one load ok", "ok", name="a"), job_chain(site, "one load ok", "ok", name="b")
    run_once(site, "a", "b")
    assert len(site.lines("ran")) == 2


def at_once(tables, *jobs):
    """Whether the locks let these jobs run together."""
    held = [lock for name in jobs for lock in tables["chains"][name]["steps"][0]["locks"]]
    return all(held.count(lock) <= tables.get("locks", {}).get(lock, 1) for lock in held)


def test_tasks_and_a_local_process_class_limit_a_job(site):
    job(site, "three", attributes='tasks="3"'), job(site, "many", attributes='tasks="5000"')
    job(site, "a/twin"), job(site, "b/twin")
    job(site, "pooled", attributes='tasks="9" process_class="pool"')
    site.write("live/pool.process_class.xml", '<process_class max_processes="2"/>')
    tables, notes = converted(site)
    assert notes == "b/twin: it has become the chain twin-2, as the chain twin is a/twin"
    assert at_once(tables, *["three"] * 3, *["many"] * 1000, "twin", "twin-2", "pooled", "pooled")
    assert not any(at_once(tables, *jobs) for jobs in (["three"] * 4, ["twin"] * 2, ["pooled"] * 3))


def test_an_exclusive_user_of_a_lock_runs_alone_and_the_others_together(site):
    site.write("live/db.lock.xml", '<lock max_non_exclusive="2"/>')
    job(site, "w1", inside='<lock.use lock="db"/>'), job(site, "sub/w2", inside='<lock.use lock="/db" exclusive="1"/>')
    for reader in ("r1", "r2", "r3"):
        job(site, reader, inside='<lock.use lock="db" exclusive="0"/>')
    tables, notes = converted(site)
    assert at_once(tables, "r1", "r2") and "lock db: a non-exclusive user" in notes
    assert not any(at_once(tables, *jobs.split()) for jobs in ("r1 r2 r3", "w1 w2", "w1 r1", "w2 r3"))


def test_locks_of_one_name_in_two_folders_and_a_lock_that_is_not_there(site):
    for folder in "ab":
        site.write(f"live/{folder}/db.lock.xml", "<lock/>")
        job(site, f"{folder}/{folder}", inside='<lock.use lock="db"/>')
        job(site, f"{folder}/{folder}2", inside='<lock.use lock="/elsewhere/files" exclusive="no"/>')
    tables, notes = converted(site)
    assert at_once(tables, "a", "b") and not at_once(tables, "a2", "b2") and "one at a time" in notes
