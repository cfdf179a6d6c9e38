"""agent.toml as people save it, and as they get it wrong."""

import pytest

from filecue.config.load import load
from filecue.model.errors import ConfigError

CLEAN = '[agent]\nconcurrency = 2\n[monitors.m]\npath = "entrée/*"\nexisting = true\nshell = """\necho ok > ran\n"""\n'
MONITOR = "[monitors.m]\npath = 'in/*'\n"
STEP = "[[chains.c.steps]]\nname = 'a'\nrun = ['true']\n"


def test_as_saved_on_windows_it_runs_like_a_clean_one(site):
    site.write("agent.toml", "\ufeff" + CLEAN.replace("= 2", '= "2"').replace("true", '"True"').replace("\n", "\r\n"))
    site.write("entrée/a")
    site.cli("run", "--once")
    assert (site / "ran").read_bytes() == b"ok\n"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(site, encoding):
    site.write("agent.toml", CLEAN.encode(encoding))
    assert "save the file in the UTF-8 encoding" in site.cli("check", code=2).stderr


def test_every_mistake_is_named_at_once_with_its_place(site):
    site.configure("[agent]\nconcurency = 2\n" + MONITOR + "settle = 'soon'\nevents = ['creat']\nchain = 'd'\n" + STEP)
    assert site.json("check", code=2)["errors"] == [
        'agent.toml: [agent] concurency = 2: unknown key; did you mean "concurrency"?',
        'agent.toml: [monitors.m] settle = "soon": not a duration; '
        "write seconds (30, 0.5) or use units (500ms, 10m, 1h30m, 400d)",
        'agent.toml: [monitors.m] events = ["creat"]: not known; did you mean "create"?',
        'agent.toml: [monitors.m] chain = "d": there is no such chain; choose from c',
    ]


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (MONITOR + "run = './load.sh {path}'", "must be a list"),
        (MONITOR + "run = ['x', '{pth}']", 'did you mean "path"'),
        (MONITOR + "run = ['sh', '-c', 'cat {path}']", "run as code"),
        (MONITOR + "run = ['sudo', 'bash', '-euo', 'pipefail', '-c', 'cat {name}']", "run as code"),
        (MONITOR + "run = ['x', '--in={paths}']", "whole argument"),
        (MONITOR + "run = ['x']\nshell = 'y'", "has both run and shell"),
        (MONITOR + "batch = {}\nrun = ['x', '{path}']", "a batch has many files"),
        (MONITOR + "batch = {}\nshell = 'cat $FILECUE_PATH'", "uses FILECUE_PATH"),
        (MONITOR + "archive = 'done'", "need an action"),
        (MONITOR + "archive = 'in'\nrun = ['x']", "own output folder"),
        (MONITOR + "trigger = 't'\narchive = 'done'", "only been handed on"),
        (MONITOR + "publish = 'files'", "needs a [nats] table"),
        (MONITOR + "expect = { by = '0 5 * *', chain = 'c' }\n" + STEP, "not a cron line"),
        ("[agent]\ndeny = ['in']\n" + MONITOR, "denied folder"),
        ('[monitors.m]\npath = "C:\\data\\*"', "backslash"),
        ("[inboxes.i]\ntriggers = 't'\nrun = ['x']", "roots: is required"),
        ("".join(f"[inboxes.{n}]\ntriggers = 't'\nroots = ['r']\nrun = ['x']\n" for n in "ab"), "takes these already"),
        (MONITOR + "max_settle = 5\ncompare = 'content'", "cannot be hashed"),
        (MONITOR + "regex = '[a-z&&[^x]]'", "not a regular expression"),
        (STEP + "next = 'b'", "no such step"),
        (STEP + "hooks = ['stedy']", 'did you mean "steady"'),
        (STEP + STEP, "two steps have this name"),
        (STEP + STEP.replace("'a'", "'b'") + "next = 'a'", "never ends: a -> b -> a"),
        ("[chains.c]\ntimezone = 'Europe/Berlim'\n" + STEP, 'did you mean "Europe/Berlin"'),
        ("[agent]\non_problem = 'c'\n" + STEP.replace("'true'", "'x', '{path}'"), "use {params.path}"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("#" * (9 << 20), "limit of 8 MiB", id="large"),
    ],
)
def test_refused(site, toml, cause):
    with pytest.raises(ConfigError) as error:
        load(str(site.write("agent.toml", toml)))
    assert cause in str(error.value)


@pytest.mark.parametrize(
    "toml",
    [
        MONITOR + "user = 'u'\npassword = 'hunter2'",
        "[nats]\nurl = 'nats://u:hunter2@host'",
        MONITOR + "run = ['x']\nenvv = { KEY = 'hunter2' }",
    ],
)
def test_an_error_quotes_no_secret(site, toml):
    with pytest.raises(ConfigError) as error:
        load(str(site.write("agent.toml", toml)))
    assert "hunter2" not in str(error.value)


def test_check_warns_of_what_is_probably_a_mistake(site):
    site.configure(
        MONITOR + "shell = 'cat {path}'\n" + STEP + "next = 'end'\n[[chains.c.steps]]\nname = 'b'\nrun = ['./x']"
    )
    warnings = "\n".join(site.json("check")["warnings"])
    assert all(text in warnings for text in ('leads to the step "b"', "does not fill {path}", "./x is not found"))
