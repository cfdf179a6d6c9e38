import os
import tomllib

import pytest

from filecue.config.load import from_tables
from filecue.model import patterns
from filecue.model.errors import ConfigError

VARIABLES = {"BASE": "/data", "ODD": "{today} [1]", "EMPTY": ""}


def read(keys):
    tables = tomllib.loads(f"[monitors.m]\nrun = ['true']\n{keys}" + "\npath = 'in/*'" * ("path =" not in keys))
    return from_tables(tables, "/etc/agent.toml", value_of=VARIABLES.get).monitors["m"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("path = '${UNSET}/*.csv'", "UNSET is not set"),
        ("path = '${EMPTY}/in/*.csv'", "EMPTY is empty"),
        ("path = '$BASE/in/*.csv'", r"as \$\{NAME\}"),
        ("path = 'in/report_$DATE.csv'", r"as \$\{NAME\}"),
        ("archive = 'done/$today'", r"as \$\{NAME\}"),
        ("path = 'in/{{ ds }}/*'", "no placeholders"),
        ("archive = 'done/%m'", "only a date is filled"),
        ("marker = '${name}.done'", "only {name}"),
        ("marker = '{name}.[oO][kK]'", "no wildcards"),
        ("archive = 'done/{yyyy-MM-dd}'", "only a date is filled"),
        ("archive = 'done/<date>'", "only a date is filled"),
        ("path = 'in/*.csv;*.xml'", "as a list"),
        ("path = ['in/*', '!in/*.bak']", "under ignore"),
        ("path = 'in/*.(csv|xml)'", "no regular expression"),
        ("path = 'in/*.csv '", "leave it out"),
        ("path = '//server/share/*'", "mount the share"),
        ("path = '~nobody-at-all/in'", "no user"),
        ("path = '%D%/in'", r"as \$\{NAME\}"),
        ("path = '%BASE%/in/*.csv'", r"as \$\{NAME\}"),
        ("path = '${BASE:-/tmp}/*.csv'", "no shell"),
        ("path = 'in/$(date +%F)/*.csv'", "no shell"),
        ("path = 'in/PAY_{date:%Y%m%d}.csv'", "no placeholders"),
        ("path = 'in/PAY_%Y%m%d.csv'", "no placeholders"),
        (r"path = 'in\*.csv'", "backslash"),
        ("path = 'ftp://127.0.0.1/out/*.csv'", "URL"),
        ("path = 'pay@bank:out/*.csv'", "another host"),
        ("archive = 's3://lake/done'", "URL"),
        ("archive = 'done/{today}'", "only a date is filled"),
        ("quarantine = 'failed/{params.day}'", "only a date is filled"),
        ("archive = 'done/*'", "no wildcards"),
        ("requires = ['US_*.csv']", "no wildcards"),
        ("marker = '{stem}.{ok,done}'", "no wildcards"),
        ("marker = 'READY_{today}'", "not known"),
        ("checksum = '${BASE}.md5'", "only {name}"),
    ],
)
def test_what_would_be_taken_literally_is_refused(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        read(keys)


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("${BASE}/in/*.csv", "/data/in/*.csv"),
        ("in/${ODD}/*", "in/{today} [1]/*"),
        ("in/$${BASE}/*", "in/${BASE}/*"),
        *(
            (same, same)
            for same in (
                "in/{a,b}{1..3}/*",
                "/c$/$RECYCLE.BIN/~$*",
                "100%/My%20Caf%C3%A9_a%20b/~$a*",
                "{A1B2C3D4-E5F6}/*.{a,b}",
                "{*.a,*.b.{c,d}}",
                "*$py.class",
                "*_$folder$",
                "*.c,v",
                "{a..c}",
            )
        ),
    ],
)
def test_variables_are_filled_and_odd_names_are_kept(typed, path):
    (filled,) = read(f"path = '{typed}'").options.path
    assert str(pattern := patterns.parse(filled, "/")) == os.path.join("/", path)
    assert "ODD" not in typed or pattern.segments == ("*",)


def test_an_operator_without_the_variable_gets_the_agents_last_value(site):
    site.write("in/a.csv")
    site.configure(
        "[monitors.m]\npath = '${DROP}/*.csv'\nsettle = 0\narchive = '${DROP}/done'\n"
        "routes = [{ match = '*.${KIND}', run = ['true'] }]"
    )
    for command in ("check", "run", "status"):
        assert "DROP is not set" in site.cli(command, code=2).stderr
    site.cli("run", "--once", env=site.env | {"DROP": str(site / "in"), "KIND": "csv"})
    assert site.files("in") == ["done/a.csv"]
    site.write("in/b.csv")
    assert site.explain("in/b.csv")["state"] == "pending"
    site.cli("check", code=2)
