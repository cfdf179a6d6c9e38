"""Imported definitions pass `check`, and then really run."""

import json
import tomllib

import pytest
from live_folder import converted, imported, imported_by_the_command, job, job_chain, order, params, run_in_sh

from chain_tables import submit
from harness import steps, until


def marked_chain(site, *first):
    job(site, "task")
    job_chain(
        site,
        f"Start /sos/jitl/JobChainStart {'activate' if first else '-100'} End_Err",
        *first,
        *(
            "-100 task +200 End_Err",
            "+200 task 300 End_Err",
            f"300 task {'deactivate' if first else 'End_Suc'} End_Err",
        ),
        *(
            "End_Suc /sos/jitl/JobChainEnd Success Error",
            "End_Err /sos/jitl/JobChainEnd Error Error",
            "Error",
            "Success",
        ),
    )


def test_planned_critical_path(site):
    marked_chain(site)
    done = imported_by_the_command(site)
    assert done.stderr == "" and tomllib.loads(done.stdout)["chains"]["c"]["max_runs"] == 3
    site.agent()
    for command in ("skip", "skip --only-critical", "unskip"):
        site.cli(*command.split())
        submit(site)
    assert site.lines("ran") == ["+200", "300", "+200", "-100", "+200", "300"]


def test_dynamic_critical_path(site):
    marked_chain(
        site,
        "activate /sos/operations/activate_critical_path -100 End_Err",
        "deactivate /sos/operations/deactivate_critical_path End_Suc End_Err",
    )
    imported(site)
    site.agent()
    assert [status for _, status in steps(submit(site))] == ["succeeded", "skipped", *["succeeded"] * 3]
    assert site.lines("ran") == ["+200", "300"] and site.json("status")["skipping"] == {}


def test_the_file_size_monitor(site):
    job(site, "job1", inside='<monitor.use ordering="0" monitor="monitor_file_change"/>'), job(site, "task")
    job_chain(
        site, "first job1 second failed", "second task success failed", "error task failed failed", "success", "failed"
    )
    given = {"location": site.write("log"), "timeout": 1, "error_state": "error"}
    order(site, **{f"monitor_file_change_{name}": value for name, value in given.items()})
    imported(site)
    site.agent()
    submit(site)
    site.spawn("sh", "-c", "while :; do echo >> log; sleep 0.01; done")
    submit(site, code=1)
    assert site.lines("ran") == ["first", "second", "error"]


def test_a_file_order_source_with_its_sinks(site):
    job(site, "load", 'grep good "$SCHEDULER_PARAM_SCHEDULER_FILE_PATH"')
    source = f'<file_order_source directory="{site / "in"}" regex="\\.csv$" check_steady_state_interval="0"/>'
    job_chain(site, "load load ok bad", inside=source)
    sinks = '<file_order_sink state="ok" move_to="done"/><file_order_sink state="bad" move_to="failed"/></job_chain>'
    path = site / "live/c.job_chain.xml"
    path.write_text(path.read_text().replace("</job_chain>", sinks))
    imported(site)
    site.write("in/a.csv", "good"), site.write("in/b.csv", "bad"), site.write("in/c.txt", "good")
    site.cli("run", "--once", code=1)
    assert [site.files(folder) for folder in ("done", "failed", "in")] == [["a.csv"], ["b.csv"], ["c.txt"]]


def test_an_orders_parameters_beat_a_jobs_and_passwords_are_not_copied(site):
    own = '<params><param name="a" value="job"/><param name="b" value="job"/></params>'
    job(site, "task", "echo $SCHEDULER_PARAM_A $SCHEDULER_PARAM_B $SCHEDULER_PARAM_DB_PASSWORD >> ran", own)
    job_chain(site, "one task ok", "ok")
    order(site, b="order", db_password="hunter2")
    text, notes = imported(site)
    assert "hunter2" not in text + notes and "set SCHEDULER_PARAM_DB_PASSWORD" in notes
    site.env["SCHEDULER_PARAM_DB_PASSWORD"] = "supplied"
    site.agent()
    submit(site)
    assert site.lines("ran") == ["job order supplied"]


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ('<job><script language="java" java_class="com.example.Transfer"/></job>', "java job com.example.Transfer"),
        ('<job><script language="shell">true</script><monitor.use monitor="own"/></job>', "uses the monitor own"),
        ('<job><script language="shell">@echo off</script></job>', "for Windows"),
        ("<job><script><![CDATA[cat > cnf <<'E'\npassword=hunter2\nE]]></script></job>", "has a password in it"),
        (None, "not among the files"),
    ],
)
def test_what_cannot_carry_over_is_named_and_fails(site, xml, cause):
    if xml:
        site.write("live/task.job.xml", xml)
    job_chain(site, "one task ok", "ok")
    tables, notes = converted(site)
    done = run_in_sh(site, tables["chains"]["c"]["steps"][0]["shell"])
    assert cause in notes and cause in done.stderr and done.returncode == 1


def test_xml_is_read_in_the_encoding_that_it_declares(site):
    xml = '<?xml version="1.0" encoding="{}"?>\n<job><script language="shell">echo größe\necho b</script></job>\n'
    saved = {"utf-8": "utf-8", "ISO-8859-1": "latin-1", "UTF-8": "utf-8-sig", "UTF-16": "utf-16"}
    results = {
        imported(site, site.write("a.job.xml", xml.format(name).replace("\n", ending).encode(codec)))[0]
        for (name, codec), ending in zip(saved.items(), ("\n", "\r\n", "\r\n", "\n"), strict=True)
    }
    assert len(results) == 1 and "größe" in results.pop()


def test_a_uno_task_becomes_a_chain_that_waits(site):
    task = {"name": "PAY", "event": "create", "filePath": str(site / "in/*"), "modificationCompletedTime": "0.1"}
    as_user = task | {"name": "TAX", "pollingType": {"periodic": {"username": "bank", "password": "hunter2"}}}
    text, notes = imported(site, site.write("tasks.json", json.dumps([task, as_user | {"timeOut": 60}])))
    assert "hunter2" not in text + notes and 'password_env = "TAX_PASSWORD"' in text
    site.agent()
    site.cli("submit", "PAY")
    until(lambda: site.query("SELECT count(*) FROM snapshots"))
    path = site.write("in/a")
    assert site.ended(1)[0]["paths"] == [str(path)]


def test_secrets_in_scripts_and_under_other_names_stay_out_and_apart(site):
    job(site, "a", "export PGPASSWORD=hunter0; echo $PGPASSWORD $SCHEDULER_PARAM_DB_PW >> ran", params(db_pw="hunter1"))
    job(site, "b", "echo $SCHEDULER_PARAM_DB_PW >> ran", params(db_pw="hunter2"))
    job(site, "unused", inside=params(dbpass="hunter3", dsn="UID=a;PWD=hunter4", login="scott/hunter5@orcl"))
    job_chain(site, "one a two", "two b ok", "ok")
    assert "hunter" not in "".join(imported(site))
    site.env |= {"IMPORTED_PGPASSWORD": "0", "SCHEDULER_PARAM_DB_PW": "1", "SCHEDULER_PARAM_DB_PW_2": "2"}
    site.agent()
    submit(site)
    assert site.lines("ran") == ["0 1", "2"]


@pytest.mark.parametrize(
    ("xml", "note"),
    [
        ('<job_chain process_class="remote">{node}/></job_chain>', "process class"),
        ('<job_chain max_orders="²">{node}/></job_chain>', "max_orders"),
        ('\n  <?xml version="1.0"?><job_chain>{node} error_state="typo"/></job_chain>', "typo, is not in the chain"),
        ('<job_chain><file_order_source directory="C:\\in"/>{node}/></job_chain>', "step that fails"),
        ('<job_chain><job_chain_node state="s" job="/prod/task"/></job_chain>', "check that"),
    ],
)
def test_no_doubt_about_a_chain_goes_unsaid(site, xml, note):
    job(site, "task")
    site.write("live/c.job_chain.xml", xml.format(node='<job_chain_node state="s" job="task"'))
    assert note in imported(site)[1]
