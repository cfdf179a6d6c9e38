"""A configuration in several files."""

import pytest

from filecue.config.load import load
from filecue.model.errors import ConfigError

MONITOR = "[monitors.m]\npath = 'in/*'\nrun = ['true']\n"


def loaded(site, first, **others):
    for name, text in others.items():
        site.write(f"conf.d/{name}.toml", text)
    return load(str(site.write("agent.toml", f"include = ['conf.d/*.toml']\n{first}")))


def test_paths_commands_and_waits_start_at_the_file_that_has_them(site):
    site.configure("include = 'teams/*/filecue.toml'\n[[chains.shared.steps]]\nname = 's'\nshell = 'pwd >> ran'")
    site.write("teams/[a]/in/x"), site.write("teams/[a]/ok"), site.write("teams/b/in/y")
    site.write("teams/[a]/job.py", "def main():\n    open('ran', 'a').write('called\\n')")
    monitor = "\ufeff[defaults]\r\nsettle = 0\r\narchive = 'done'\r\n[monitors.{}]\r\npath = 'in/*'\r\nchain = '{}'\r\n"
    steps = "[[chains.own.steps]]\nname = 'w'\nwait = { path = 'ok', settle = 0, output_file = 'found' }\n"
    steps += "[[chains.own.steps]]\nname = 'c'\ncall = 'job:main'"
    site.write("teams/[a]/filecue.toml", monitor.format("a", "own") + steps)
    site.write("teams/b/filecue.toml", monitor.format("b", "shared"))
    site.cli("run", "--once")
    assert (site.lines("ran"), site.lines("teams/[a]/ran")) == ([str(site.root)], ["called"])
    assert (site.files("teams/[a]/done"), site.files("teams/b/done")) == (["x"], ["y"])
    assert site.lines("teams/[a]/found") == [str(site / "teams/[a]/ok")]


def test_defaults_are_for_the_monitors_of_their_own_file(site):
    defaults = """
        [defaults]
        shell = 'usual'
        retries = 3
        archive = 'done'
        default_ignores = true
        modificationCompletedTime = 7
        env = { A = '1', B = '2' }
        expect = { timezone = 'UTC', chain = 'c' }
        [monitors.plain]
        path = 'in/*'
        [monitors.own]
        path = 'in/*'
        run = ['own']
        archive = false
        default_ignores = false
        settle = 1
        env = { B = '3' }
        expect = { by = '05:00' }
    """
    config = loaded(
        site, "[defaults]\ntimeout = 9\n[[chains.c.steps]]\nname = 's'\nshell = ':'\n" + MONITOR, a=defaults
    )
    first, plain, own = (config.monitors[name] for name in ("m", "plain", "own"))
    assert (first.timeout, first.retries, plain.timeout, plain.retries, own.retries) == (9, None, None, 3, 3)
    assert (plain.shell, plain.archive, plain.options.settle, plain.expect) == (
        "usual",
        f"{site / 'conf.d/done'}",
        7,
        None,
    )
    assert (own.actions(), own.archive, own.options.settle, own.options.default_ignores) == (["run"], None, 1, False)
    assert (own.env, own.expect.timezone) == ({"A": "1", "B": "3"}, "UTC")


def test_a_default_user_is_also_that_of_the_files_chains_unless_a_monitor_has_another(site):
    team = "[defaults]\nrun_as = 'team'\n[[chains.c.steps]]\nname = 's'\nshell = ':'"
    config = loaded(site, "[monitors.m]\npath = 'in'\nchain = 'c'\nrun_as = 'other'", a=team)
    assert [config.job(source, None, "c").steps[0].run_as for source in ("", "m")] == ["team", "other"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("match = 'P_{date-1:YYYYMMDD}.csv'", "gives P_YYYYMMDD.csv; write a date"),
        ("match = 'P_%Y%m%d.csv'", "write a date"),
        ("match = 'P_{date:%Y%M%d}.csv'", "write a date"),
        ("match = 'P_{date}.xml'", "which path does not match"),
        ("match = 'P_{date}.csv', count = 2", "names one file"),
        ("match = 'P_{date}_*.csv', count = 2", None),
    ],
)
def test_a_name_that_can_never_come_is_warned_of(site, keys, said):
    monitor = f"[monitors.m]\npath = 'in/*.csv'\nexpect = {{ by = '05:00', chain = 'c', {keys} }}"
    config = loaded(site, monitor, a="[[chains.c.steps]]\nname = 's'\nshell = ':'")
    assert [said in warning for warning in config.warnings] == [True] * bool(said)


def test_each_error_names_its_own_file_once(site):
    with pytest.raises(ConfigError) as raised:
        loaded(
            site,
            MONITOR + "include = 'x'",
            a="[defaults]\nretrys = 1\n[monitors.a]\npath = 'x'\nchain = 'nope'\n[monitors.a2]\npath = 'y'",
            b=MONITOR + "[agent]\nconcurrency = 1\n[inboxes.a2]\ntriggers = 't'\nroots = 'r'\nrun = ['true']",
            c="[monitors",
        )
    assert [problem.replace(f"{site.root}/", "").partition(";")[0][:78] for problem in raised.value.problems] == [
        "agent.toml: [monitors.m] include: must stand at the top of the file, above eve",
        "conf.d/a.toml: [defaults] retrys = 1: unknown key",
        "conf.d/b.toml: agent: is for the whole agent, so it belongs in agent.toml",
        "conf.d/b.toml: [monitors.m]: is defined in agent.toml too",
        "conf.d/c.toml: not valid TOML: Expected ']' at the end of a table declaration ",
        "conf.d/b.toml: [inboxes.a2]: a monitor has the same name",
        'conf.d/a.toml: [monitors.a] chain = "nope": there is no such chain',
    ]


def test_a_folder_may_be_empty_but_not_missing_and_no_file_is_read_twice(site):
    with pytest.raises(ConfigError, match=r"cannot read .*conf.d: No such file"):
        loaded(site, "")
    site.write("conf.d/.#a.toml", "an editor's lock"), site.write("conf.d/a.toml~", "its backup")
    assert loaded(site, "").monitors == {}
    site.write("conf.d/deep/er/A.TOML", MONITOR)
    assert [*load(str(site.write("agent.toml", "include = ['**/*.toml', 'conf.d/deep/er/A.TOML']"))).monitors] == ["m"]


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        (
            "[[chains.c.steps]]\nname = 's'\nrun = ['x', '{path}']\n[chains.c]\nschedule = '02:00'",
            "this run has no file",
        ),
        (
            "[[chains.c.steps]]\nname = 's'\nshell = ':'\n[chains.c]\nschedule = '02:00'\ncalendar = 'x'",
            "no such calendar",
        ),
        (MONITOR + "expect = { by = '05:00', match = 'a{date - 1}' }", "{date - 1} is not known"),
        (MONITOR + "message = 'x'", "message goes with notify"),
        ("[monitors.m]\npath = 'x'\nnotify = 'slack://s3cret/b'", "notify: there is no such notifier"),
        ("[notifiers.n]\nurl_env = 'slack://s3cret/b'", "url_env: must be the name of an environment variable"),
        ("[notifiers.n]\nurl_env = 'my s3cret'", "url_env: must be the name of an environment variable"),
        ("[notifiers.n]\nurl = 'slack://s3cret/b'", "url: unknown key"),
    ],
)
def test_mistakes_are_named_and_no_url_is_shown(site, toml, said):
    with pytest.raises(ConfigError) as raised:
        load(str(site.write("agent.toml", toml)))
    assert said in str(raised.value) and "s3cret" not in str(raised.value)


@pytest.mark.parametrize("typed", ["hunter2", "xoxbSECRET123", "AKIA7Q2W9E4R"])
def test_a_secret_in_the_place_of_its_variable_is_not_shown(site, typed):
    site.configure(f"[notifiers.n]\nurl_env = '{typed}'\n{MONITOR}")
    said = site.cli("check").stderr
    assert "the notifier n: the environment variable that it names is not set" in said and typed not in said
