"""UnO file monitor tasks: their scenarios, their rules on values, and their spellings."""

import json
import time

import pytest
import yaml

from filecue.importers import uno
from filecue.importers.convert import convert
from filecue.model.errors import ConfigError

from harness import names

DEFINITION = """\
kind: JobDefinition
def:
  workstation: /WS1
  folder: /
  name: PAY
  type: filemonitor
  task:
    filemonitor:
      Action:
        queryInfo:
          event: create
          filePath: /données/fol*/abc.txt
          minFileSize: "2"
          timeOut: "60"
          modificationCompletedTime: "5"
          exitOnPathToMonitorNotFound: ""
          outputFile: /data/out.txt
          batch: ""
          pollingType:
            eventdriven: {}
  recovery: {action: STOP}
"""
KEYS = {"events": "create", "path": "/données/fol*/abc.txt", "min_size": 2, "timeout": 60, "settle": 5, "batch": True}
KEYS |= {"require_path": True, "output_file": "/data/out.txt", "existing": False}
KEYS |= {"settle_past_timeout": True, "batch_only_backlog": True}
ATTRIBUTES = yaml.safe_load(DEFINITION)["def"]["task"]["filemonitor"]["Action"]["queryInfo"]
OF_PERIODIC = ("username", "polling", "password")
POLLING = {"eventDriven": {"eventDriven": None}, "periodic": {"periodic": {"polling": "0.2"}}}


def task(site, polling="eventDriven", **attributes):
    given = {"event": "create", "filePath": f"{site.root}/in/*", "timeOut": "30", "modificationCompletedTime": "0.2"}
    given |= {"name": "T", "pollingType": POLLING[polling]} | attributes
    site.write("task.json", json.dumps({key: value for key, value in given.items() if value is not None}))
    return "--task", "task.json"


def land(site, *files):
    for name in files:
        site.write(f"in/{name}")


def read(site, text, name="task.yaml"):
    return uno.read_definitions(str(site.write(name, text)))[0].keys()


@pytest.mark.parametrize("batch", [None, ""])
@pytest.mark.parametrize("run", ["first", "rerun"])
def test_event_driven_reports_one_file_as_soon_as_it_comes(site, batch, run):
    land(site, "already-there")
    time.sleep(0.25)
    if run == "rerun":
        site.cli("wait", *task(site, batch=batch), "--timeout", "0", code=1)
    waiting = site.waiting(*task(site, batch=batch, timeOut="3600"))
    time.sleep(0.5)  # A rerun takes what its first scan finds for a change from before it.
    land(site, "b", "a", "c")
    assert waiting.end() == 0 and names(waiting.out.splitlines()) in (["a"], ["b"], ["c"])


@pytest.mark.parametrize("polling", POLLING)
@pytest.mark.parametrize(("batch", "expected"), [(None, ["a"]), ("", ["a", "b", "c"])])
def test_changes_from_before_a_rerun_are_reported_at_once(site, polling, batch, expected):
    wait = ("wait", *task(site, polling, batch=batch, timeOut="3600", outputFile="out.txt"))
    site.cli(*wait, "--timeout", "0", code=1)
    land(site, "b", "a", "c")
    assert names(site.cli(*wait).stdout.splitlines()) == names(site.lines("out.txt")) == expected


@pytest.mark.parametrize(("batch", "expected"), [(None, ["a"]), ("", ["a", "b"])])
def test_periodic_monitors_through_the_timeout_and_chooses_alphabetically(site, batch, expected):
    began = time.monotonic()
    waiting = site.waiting(*task(site, "periodic", batch=batch, timeOut="3"))
    land(site, "b")
    time.sleep(0.6)  # Several polls apart.
    land(site, "a")
    assert waiting.end() == 0 and time.monotonic() - began >= 3
    assert names(waiting.out.splitlines()) == expected


@pytest.mark.parametrize("polling", POLLING)
def test_modification_completed_time_is_waited_out(site, polling):
    wait = ("wait", *task(site, polling, modificationCompletedTime="2"))
    site.cli(*wait, "--timeout", "0", code=1)
    land(site, "a")
    began = time.monotonic()
    site.cli(*wait)
    assert time.monotonic() - began >= 2


@pytest.mark.parametrize("event", ["modify", "delete"])
def test_the_other_events(site, event):
    land(site, "modify", "delete")
    wait = ("wait", *task(site, event=event, modificationCompletedTime=None, batch=""))
    site.cli(*wait, "--timeout", "0", code=1)
    site.write("in/modify", "more"), site.write("in/created"), (site / "in/delete").unlink()
    assert site.cli(*wait).stdout == f"{event}\t{site / 'in' / event}\n"


def test_a_first_run_is_a_baseline_even_for_one_named_file(site):
    land(site, "PAY.csv")
    wait = task(site, filePath=str(site / "in/PAY.csv"), timeOut=None, modificationCompletedTime="0")
    assert "baseline" in site.cli("wait", *wait, "--fileMonitorTimeout", "0.2", code=1).stderr


def test_an_invalid_path_and_the_agents_options(site):
    site.cli("wait", *task(site, filePath="/no/such/*", exitOnPathToMonitorNotFound=""), code=3)
    assert "denied" in site.cli("wait", *task(site), "--blacklistedDir", f"/etc, {site / 'in'}", code=2).stderr
    site.configure("[monitors.m]\npath = 'in/*'")
    assert "denied" in site.cli("run", "-bld", "in", "-fmt", "60", "-fmp", "1", "-fmr", "30", code=2).stderr
    waiting = site.waiting(*task(site, pollingType={"periodic": {}}, timeOut="1"), "-fmp", "0.1")
    assert waiting.end() == 1


def test_several_definitions_need_a_name_and_each_has_its_snapshot(site):
    one = DEFINITION.replace("/données/fol*/abc.txt", str(site / "in/*")).replace("/data/", "")
    site.write("two.yaml", f"{one}---\n{one.replace('PAY', 'TAX')}")
    assert "choose with --name from /WS1#/PAY, /WS1#/TAX" in site.cli("wait", "--task", "two.yaml", code=2).stderr
    once = ("wait", "--task", "two.yaml", "--timeout", "0", "--name")
    assert [site.json(*once, name, code=1)["first_run"] for name in ("PAY", "TAX", "/WS1#/PAY")] == [True, True, False]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.yaml", DEFINITION),
        ("windows.yaml", "\ufeff" + DEFINITION.replace("\n", "\r\n")),
        ("lower.yaml", DEFINITION.lower()),
        ("unquoted.yaml", DEFINITION.replace(' ""', " true").replace('"', "").replace(" {}", "")),
        ("event.yaml", DEFINITION.replace("event: create", "EVENT: Create")),
        ("template.yaml", DEFINITION.replace(" {}", "".join(f"\n{' ' * 14}{key}:" for key in OF_PERIODIC))),
        ("quoted.yaml", DEFINITION.replace("{}", json.dumps(dict.fromkeys(OF_PERIODIC, "")))),
        ("null.yaml", DEFINITION.replace("{}", json.dumps(dict.fromkeys(OF_PERIODIC)))),
        ("bare.yaml", yaml.safe_dump(ATTRIBUTES)),
        ("windows.json", "\ufeff" + json.dumps(yaml.safe_load(DEFINITION), indent=1).replace("\n", "\r\n")),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_every_ordinary_spelling_reads_the_same(site, name, text):
    assert read(site, text, name) == KEYS


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("event: create", "event: [create, modify]", "monitors one event"),
        ("event: create", "event: create,modify", "monitors one event"),
        ("eventdriven: {}", "periodic: {polling: 60}", "must be below the timeout"),
        ('Time: "5"', 'Time: "61"', "must not be above the timeout"),
        ("/données/fol*/abc.txt", "D:\\Trial\\fol*\\abc.txt", "Windows path"),
        ("/données/fol*/abc.txt", '"D:\\Trial\\*"', "Windows path"),
        ('"60"', '"3.600"', "thousands"),
        ("minFileSize", "minimumFileSize", 'did you mean "minFileSize"'),
        (
            '          batch: ""\n          pollingType:\n            eventdriven: {}',
            '        batch: ""',
            "indentation",
        ),
        ("eventdriven: {}", "eventdriven: {username: , password: hunter2}", "go with periodic"),
        ("eventdriven: {}", "{eventdriven: , password: hunter2}", "password: belongs inside periodic"),
        ("eventdriven: {}", "periodic: {password: hunter2}", "needs a username"),
        ("eventdriven: {}", "periodic: {username: u, password:hunter2}", "unknown attribute"),
        ("eventdriven: {}", "periodic: {username: u, password: a,hunter2}", "unknown attribute"),
        ("eventdriven: {}", "periodic: {username: u, password: a,hunter2,hunter3}", "unknown attribute"),
        ("eventdriven: {}", "periodic: {password: 'hunter2}", "not valid YAML"),
    ],
)
def test_refused_values(site, old, new, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        read(site, DEFINITION.replace(old, new))
    assert "hunter2" not in str(error.value) and len(set(error.value.problems)) == len(error.value.problems)


@pytest.mark.parametrize(
    "polling", ['eventdriven: {username: " ", polling: ""}', "{eventdriven: , username: , polling: , password: ' '}"]
)
def test_blanks_say_nothing_inside_or_beside_event_driven(site, polling):
    assert read(site, DEFINITION.replace("eventdriven: {}", polling)) == KEYS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("composer.txt", "$JOBS\nWS1#/PAY\n TASK\n <a b='c'>d: e</a>\n RECOVERY STOP\n"),
        ("jsdl.xml", '<jsdl:jobDefinition xmlns:jsdl="urn:x"><jsdl:application name="a"/></jsdl:jobDefinition>'),
        ("workflow.json", '{"TYPE": "Workflow", "instructions": []}'),
        ("cron.yaml", "kind: CronJob\nspec: {schedule: daily}"),
        ("other.yaml", "def: {name: PAY, task: {executable: {script: ls}}}"),
        ("empty.yaml", ""),
    ],
)
def test_another_form_is_told_which_forms_are_read(site, name, text):
    path = str(site.write(name, text))
    with pytest.raises(ConfigError, match="the forms that are read"):
        uno.choose(uno.read_definitions(path), None, path).keys()
    with pytest.raises(ConfigError, match="the forms that are read"):
        convert([path])


@pytest.mark.parametrize("word", ["PAY", "WS1", "abc", "out", "create", "minFileSize", "recovery", "STOP"])
@pytest.mark.parametrize("name", ["task.json", "task.yaml"])
def test_half_of_a_surrogate_pair_is_refused_wherever_it_is(site, name, word):
    with pytest.raises(ConfigError, match="escape"):
        read(site, json.dumps(yaml.safe_load(DEFINITION)).replace(word, word + "\\ud83d"), name)


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
ENTITIES = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><job_chain title="&b;"/>'
HOSTILE = {
    "large.yaml": ("#" * (2 << 20), "limit of 1 MiB"),
    "deep.yaml": ("a:\n" + " - " * 100_000, "nested deeper"),
    "deep.json": ("[" * 200_000, "nested deeper"),
    "aliases.yaml": (LAUGHS, "aliases expanded"),
    "cycle.yaml": ("&a [*a]", "nested deeper"),
    "deep.xml": ("<a>" * 100_000, "nested deeper"),
    "entities.xml": (ENTITIES, "XML entities"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_input_past_the_limits_is_refused(site, name):
    assert HOSTILE[name][1] in site.cli("import", site.write(name, HOSTILE[name][0]), code=2).stderr
