"""Nothing that changes behaviour is dropped without a word, and one odd file does not refuse a folder."""

import os

import pytest
from live_folder import converted, fails, job, job_chain, order, params

from filecue.model import patterns
from filecue.model.errors import ConfigError

SCRIPT = '<script language="shell">true</script>'
NODE = '<job_chain_node state="s" job="task"'


@pytest.mark.parametrize(
    ("file", "xml", "named"),
    [
        (
            "task.job",
            f'<job priority="idle" stop_on_error="1" novel="x">{SCRIPT}</job>',
            "priority, stop_on_error, novel",
        ),
        ("task.job", f"<job>{SCRIPT}<commands><order job_chain='c'/></commands></job>", "not imported: <commands>"),
        ("task.job", f"<job><settings><mail_on_error>yes</mail_on_error></settings>{SCRIPT}</job>", "<mail_on_error>"),
        ("task.job", f"<job>{SCRIPT}<run_time><period repeat='5'/></run_time></job>", "<run_time> is not imported"),
        ("task.job", f"<job>{SCRIPT}<start_when_directory_changed directory='in'/></job>", "<start_when_directory"),
        ("task.job", f"<job><params><copy_params from='order'/></params>{SCRIPT}</job>", "<copy_params>"),
        ("task.job", '<job><script language="shell">cd $SCHEDULER_DATA</script></job>', "$SCHEDULER_DATA; set that"),
        ("c.job_chain", f'<job_chain distributed="yes">{NODE}/></job_chain>', "not imported: distributed"),
        ("c.job_chain", f'<job_chain>{NODE} delay="5"/></job_chain>', 'delay of <job_chain_node state="s">'),
        ("c.job_chain", f'<job_chain><file_order_source directory="in" max="1"/>{NODE}/></job_chain>', "max of"),
        ("c.job_chain", f'<job_chain>{NODE}/><file_order_sink state="e" move_to="a"/></job_chain>', "move_to"),
        (
            "scheduler",
            '<config><process_class max_processes="9"/></config>',
            "default process class: it runs at most 9",
        ),
        ("c,a.order", '<order suspended="yes" at="now+60"/>', "not imported: suspended, at"),
        ("c,a.order", f"<order>{params(to='${HOME}/out')}</order>", "the $ in its parameter to stays text"),
        ("c,a.order", f"<order>{params(**{'typo/to': 'x'})}</order>", "the state typo, which is not in the chain"),
        ("other.config", "<settings><job_chain name='other'/></settings>", "these node parameters are not imported"),
        ("scheduler", '<spooler><config port="4444"><security/></config></spooler>', "port of <config>, <security>"),
        ("days", "<holidays><holiday date='2027-01-01'/></holidays>", "days.xml: it is left out"),
        ("common", params(a="b"), "common.xml: it is left out"),
        ("notes", "<unclosed>", "notes.xml: it is left out"),
    ],
)
def test_it_is_named_and_the_rest_runs(site, file, xml, named):
    job(site, "task"), job_chain(site, "s task")
    site.write(f"live/{file}.xml", xml)
    tables, notes = converted(site)
    assert named in notes and list(tables["chains"]) == ["c"] and not fails(tables, "c")


def test_what_makes_no_difference_is_not_named(site):
    schema = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="scheduler.xsd"'
    inside = "<settings><log_level>info</log_level></settings><description><include file='a'/></description><params/>"
    job(site, "task", inside=inside, attributes=f'{schema} title="T" stop_on_error="no" enabled="1" java_options=""')
    site.write("live/c.job_chain.xml", f'<job_chain orders_recoverable="yes">{NODE} suspend="0"/></job_chain>')
    site.write("live/c,a.order.xml", '<order id="a" job_chain="c" title="T"><run_time let_run="no"/></order>')
    assert converted(site)[1] == ""


@pytest.mark.parametrize(
    ("attributes", "inside", "cause"),
    [
        *((f'enabled="{no}"', "", "it is disabled") for no in ("0", "no", "false", " NO ")),
        ('enabled="nein"', "", "neither yes nor no"),
        ('tasks="0"', "", "never starts"),
        ('tasks="two"', "", "no whole number"),
        ('process_class="far"', "", "has remote_scheduler"),
        ("", '<login user="bank"><password.plain password="hunter2"/></login>', "another user"),
        ("", params(a="${b.c}"), "no shell would take"),
        ("", params(a="x" * 70_000), "limit of 64 KiB"),
        ("", '<lock.use lock=""/>', "names no lock"),
    ],
    ids=lambda value: value[:20],
)
def test_a_job_that_must_not_run_fails(site, attributes, inside, cause):
    job(site, "task", inside=inside, attributes=attributes)
    site.write("live/far.process_class.xml", '<process_class remote_scheduler="far:4444"/>')
    tables, notes = converted(site)
    assert cause in notes and fails(tables, "task") and "hunter2" not in f"{tables}{notes}"


@pytest.mark.parametrize("chain", [None, f"<job_chain>{NODE}><on_return_codes/></job_chain_node></job_chain>"])
def test_a_job_that_fails_anyway_has_one_note(site, chain):
    job(site, "task", "@echo off", '<lock.use lock="db"/>', 'tasks="2" timeout="5" process_class="pool"')
    site.write("live/pool.process_class.xml", '<process_class max_processes="2"/>')
    if chain:
        site.write("live/c.job_chain.xml", chain)
    (note,) = converted(site)[1].splitlines()
    assert note.endswith("a step that fails")


def test_an_absolute_reference_that_is_met_in_a_subfolder_is_named(site):
    job(site, "sub/load", inside='<lock.use lock="/db"/><params><include live_file="/p.xml"/></params>')
    job_chain(site, "s /load", name="sub/c"), site.write("live/sub/db.lock.xml", "<lock/>")
    site.write("live/sub/p.xml", params(a="b"))
    notes = converted(site)[1]
    assert all(taken in notes for taken in ("job sub/load, in a", "lock sub/db, in a", "sub/p.xml was taken"))
    assert converted(site, "live/sub")[1] == ""


@pytest.mark.parametrize(
    ("include", "cause"),
    [
        ('live_file="../outside.xml"', "no file inside the folder"),
        ('live_file="/outside.xml"', "no file inside the folder"),
        ('live_file="link"', "no file inside the folder"),
        ('live_file="up/outside.xml"', "no file inside the folder"),
        ('file="outside.xml"', "no file inside the folder"),
        ('file="{root}/outside.xml"', "no file inside the folder"),
        ('live_file="pipe"', "no file inside the folder"),
        ('live_file="large"', "limit of 1 MiB"),
    ],
)
@pytest.mark.parametrize("xml", ["<params>{}</params>" + SCRIPT, '<script language="shell">{}</script>'])
def test_an_include_stays_inside_the_folder(site, xml, include, cause):
    site.write("live/task.job.xml", "<job>" + xml.format(f"<include {include.format(root=site.root)}/>") + "</job>")
    (site / "live/link").symlink_to(site.write("outside.xml", params(a="private")))
    (site / "live/up").symlink_to("..")
    os.mkfifo(site / "live/pipe"), site.write("live/large", "#" * (2 << 20))
    tables, notes = converted(site)
    assert cause in notes and fails(tables, "task") and "private" not in f"{tables}{notes}"


@pytest.mark.parametrize(
    ("include", "outcome"),
    [
        ('live_file="/sub/sets.xml" node="//params[@id=\'b\']/*"', "two"),
        ('file="$SCHEDULER_DATA/live/sub/sets.xml" node="/sets/params[1]/param"', "one"),
        ('live_file="sets.xml"', "finds no /params/*"),
        ('live_file="sets.xml" node="count(]"', "finds no count(]"),
        ('live_file="itself.xml"', "has <include> where only"),
    ],
)
def test_an_include_chooses_its_parameters(site, include, outcome):
    sets = params(a="one") + params(a="two").replace("<params>", "<params id='b'>")
    site.write("live/sub/sets.xml", f"<sets>{sets}</sets>")
    site.write("live/sub/itself.xml", "<params><include live_file='itself.xml'/></params>")
    job(site, "sub/task", inside=f"<params><include {include}/></params>")
    step = converted(site, "live/sub")[0]["chains"]["task"]["steps"][0]
    assert outcome in step.get("params", {}).get("a", step["shell"])


@pytest.mark.parametrize(
    ("directory", "move_to", "outcome"),
    [
        ("$BASE/in", "${BASE}_old", ["${BASE}/in/*", "${BASE}_old"]),
        (r"in/\${kept}", "done$", ["in/$${kept}/*", "done$"]),
        ("%BASE%/in", "done", None),
        ("${BASE}\\in", "done", None),
        ("in", "done/{today}", None),
        ("ftp://host/in", "done", None),
        ("ftp://bank:hunter2@host/in", "done", None),
    ],
)
def test_variables_in_folders(site, directory, move_to, outcome):
    job(site, "task")
    inside = f'<file_order_source directory="{directory}"/>{NODE}/><file_order_sink state="e" move_to="{move_to}"/>'
    site.write("live/c.job_chain.xml", f"<job_chain>{inside}</job_chain>")
    tables, notes = converted(site)
    monitor = tables.get("monitors", {}).get("c")
    assert (monitor and [monitor["path"], monitor["archive"]]) == outcome
    assert ("its source for" in notes) == (outcome is None) and "hunter2" not in f"{tables}{notes}"


def monitor_of(site, source='directory="in"', nodes=f"{NODE}/>"):
    job(site, "task")
    site.write("live/c.job_chain.xml", f"<job_chain><file_order_source {source}/>{nodes}</job_chain>")
    tables, notes = converted(site)
    return tables.get("monitors", {}).get("c"), notes


@pytest.mark.parametrize("folder", ["in[1]", "[in]", "in[!a]", "in*", "in?", "{today}", "in{1..2}", "in[[:alpha:]]"])
def test_a_folders_name_is_no_pattern(site, folder):
    monitor, notes = monitor_of(site, f'directory="{folder}"')
    segment = monitor["path"].removesuffix("/*")
    assert [name for name in (folder, "in1", "i", "inb", "in") if patterns.name_matches(segment, name)] == [folder]
    assert "its folder is spelt" in notes


def test_a_folder_that_no_pattern_can_spell_is_not_watched(site):
    monitor, notes = monitor_of(site, 'directory="{a,b}"')
    assert monitor is None and "comma between braces" in notes


@pytest.mark.parametrize(
    ("regex", "asks"),
    [(r"\.(tmp|part|filepart)$", True), (r"^A_\d+\.TMP", True), (r"^part_\d\.csv$", False), (r"^(?!.*\.tmp$)", False)],
)
def test_a_regex_that_asks_for_in_flight_names_gets_them(site, regex, asks):
    monitor, notes = monitor_of(site, f'directory="in" regex="{regex}"')
    assert monitor.get("default_ignores", True) != asks and ("in flight" in notes) == asks


@pytest.mark.parametrize(
    ("error_states", "quarantine", "note"),
    [
        (("bad", "bad"), "failed", ""),
        (("stay", "bad"), "failed", "whichever job fails, the file goes to failed"),
        (("", "bad"), "failed", "whichever job fails, the file goes to failed"),
        (("ok", "ok"), None, "whichever job fails, the file stays"),
        (("stay", "stay"), None, "its sink at the state bad is not imported"),
    ],
)
def test_only_a_sink_that_a_failure_leads_to_is_the_quarantine(site, error_states, quarantine, note):
    nodes = "".join(
        f'<job_chain_node state="s{number}" job="task" error_state="{state}"/>'
        for number, state in enumerate(error_states)
    )
    sinks = '<file_order_sink state="ok" move_to="done"/><file_order_sink state="bad" move_to="failed"/>'
    monitor, notes = monitor_of(site, nodes=f'{nodes}{sinks}<job_chain_node state="stay"/>')
    assert (monitor["archive"], monitor.get("quarantine")) == ("done", quarantine)
    assert note in notes and bool(notes) == bool(note)


def test_an_orders_own_file_of_node_parameters_replaces_the_chains(site):
    job(site, "task"), job_chain(site, "s task"), order(site), site.write("live/c,other.order.xml", "<order/>")
    for name in ("c", "c,daily"):
        nodes = f'<order><process state="s">{params(file=name, db_pw="hunter2")}</process></order>'
        site.write(f"live/{name}.config.xml", f'<settings><job_chain name="c">{nodes}</job_chain></settings>')
    tables, notes = converted(site)
    taken = {name: chain["steps"][0]["params"] for name, chain in tables["chains"].items()}
    assert taken == {"c": {"file": "c"}, "c.daily": {"file": "c,daily"}, "c.other": {"file": "c"}}
    assert "max_orders now applies to each" in notes and "hunter2" not in f"{tables}{notes}"


def test_a_broken_object_refuses_the_folder(site):
    job(site, "task"), job_chain(site, "s task"), site.write("live/c,a.order.xml", "<order>")
    with pytest.raises(ConfigError, match="not valid XML"):
        converted(site)
