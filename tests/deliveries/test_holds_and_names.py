"""`unless`, `release`, dated folders, parameters from names, and what `check` refuses."""

import time
import tomllib

import pytest

from filecue.config.load import from_tables
from filecue.model.errors import ConfigError

from delivery_tables import JOB, held, land, monitor, runs

SET = "set = { members = ['a_{n}.csv', 'b_{n}.csv'] }\n"


def test_unless_holds_a_file_while_its_sibling_exists(site):
    lock = site.write("in/a.csv.aria2")
    site.write("in/a.csv", "a"), site.agent(monitor("unless = ['{name}.aria2']", "in/*"))
    assert held(site, "a.csv") == "waiting for a.csv.aria2 to go" and site.explain("in/a.csv")["state"] == "gate"
    lock.unlink()
    assert [run["paths"] for run in site.ended(1)] == [[str(site / "in/a.csv")]]


def test_a_release_is_for_one_version(site):
    site.configure(monitor("checksum = '{name}.md5'\narchive = 'done'")), site.write("in/a.csv.md5", "0" * 32)
    assert land(site, a="1") == [] and site.json("release", "in/a.csv")["queued"]
    assert land(site, a="22") == []
    assert "not held" not in site.cli("release", "in/a.csv").stderr
    assert land(site) == ["a=22"] and site.files("done") == ["a.csv", "a.csv.md5"]
    assert "does not match" in site.cli("history", runs(site)[0]["id"]).stdout
    assert land(site, a="333") == []


def test_what_release_refuses(site):
    site.configure("[agent]\ndeny = ['in/secret']\n" + monitor("marker = '{name}.ok'\nmin_size = 1"))
    site.write("outside"), (site / "in/out.csv").symlink_to("../outside"), site.write("in/done.csv.ok")
    site.write("in/secret/a"), (site / "in/denied.csv").symlink_to("secret/a"), land(site, done="x", empty="")
    reasons = {"open": "open for", "out": "leads out", "denied": "denied", "done": "not held", "empty": "min_size"}
    with site.write("in/open.csv").open("a"):
        for name, why in reasons.items():
            assert why in site.cli("release", f"in/{name}.csv", code=4).stderr
    site.cli("release", "in/none.csv", code=3), site.cli("release", "outside", code=2)
    assert land(site) == []


def test_a_member_with_a_gate_of_its_own_has_to_be_named(site):
    site.configure(monitor(SET + "marker = '{name}.ok'")), land(site, a_1="a", b_1="b")
    assert "b_1.csv is held: waiting for the marker" in site.cli("release", "in/a_1.csv", code=4).stderr
    site.cli("release", "in/a_1.csv", "in/b_1.csv")
    assert land(site) == ["a_1=a b_1=b"]


@pytest.mark.parametrize(
    "archive", ["in/done/{date:%Y/%m}", "in/{date:%Y/%m}", "in/done-{date}", "{date:%Y}/x", "in/{date:%b}"]
)
def test_a_dated_archive_of_any_day_is_never_seen(site, archive):
    def on(day):
        return time.strftime(archive.replace("{date}", "%Y-%m-%d").replace("{date:", "").replace("}", ""), day)

    site.configure(monitor(f"archive = '{archive}'", "in/**/*.csv")), site.write(f"{on(time.gmtime(0))}/old.csv")
    days = [time.localtime()]
    assert land(site, **{"sub/a": "a"}) == ["a=a"] and land(site) == []
    assert any((site / on(day) / "sub/a.csv").exists() for day in (*days, time.localtime()))
    site.cli("replay", runs(site)[0]["files"][0]["moved_to"])
    assert land(site) == ["a=a"]


def test_named_groups_become_parameters_and_stay_text(site):
    job = "run = ['sh', '-c', 'echo \"$0|$FILECUE_PARAM_DAY\" >> ran', '{params.bank}']"
    site.configure(monitor(r"regex = '(?P<bank>.+)_(?P<day>\d+)?\.'" + "\nexisting = true", job=job))
    assert sorted(land(site, **{"$(id) {path}_12": "", "b_": ""})) == ["$(id) {path}|12", "b|"]
    site.cli("replay", "in/b_.csv")
    assert land(site) == ["b|"]


@pytest.mark.parametrize(
    "action", ["wait = { path = 'in/{params.to}/agent.toml', timeout = 0 }", "run = ['ls', 'in/{params.to}/']"]
)
def test_a_value_from_a_name_chooses_no_folder(site, action):
    job = f"chain = 'c'\n[[chains.c.steps]]\nname = 's'\n{action}"
    site.configure(monitor("regex = 'a(?P<to>.*).csv'\nexisting = true", job=job))
    land(site, **{"a..": ""})
    assert "would lead to another folder" in runs(site, status="failed")[0]["error"]


@pytest.mark.parametrize("path", ["ref/{stem}.hdr", "ref/*.hdr"])
def test_a_replay_passes_a_wait_step_whose_file_is_still_there(site, path):
    wait = f"wait = {{ path = '{path}', existing = true, settle = 0, timeout = 0 }}"
    steps = f"chain = 'c'\n[[chains.c.steps]]\nname = 'w'\n{wait}\n[[chains.c.steps]]\nname = 'job'\n{JOB}"
    site.configure(monitor("archive = 'done'", job=steps)), site.write("ref/a.hdr")
    assert land(site, a="a") and site.cli("replay", "done/a.csv") and land(site) == ["a=a"]
    assert runs(site)[1]["params"]["wait_path"] == str(site / "ref/a.hdr")
    assert land(site, a="new") == []
    (site / "in/a.csv").unlink(), (site / "ref/a.hdr").unlink(), site.cli("replay", "done/a.csv")
    assert land(site) == []


def test_files_that_are_too_small_or_have_no_route_are_counted(site):
    site.configure(monitor("min_size = 1\nexisting = true", job=f"[[monitors.m.routes]]\nmatch = 'a*'\n{JOB}"))
    land(site, a="x", empty="", b="x", c="x")
    for counted in (site.json("status")["monitors"][0], site.explain("in/b.csv"), site.explain("in")):
        assert (counted["too_small"], counted["no_route"]) == (1, 2)
    assert "m: 1 file is too small\nm: 2 files have no route" in site.cli("status").stdout


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ("set = {}", "either members or manifest"),
        ("set = { members = ['a.csv'], manifest = '*.md5' }", "either members or manifest"),
        ("set = { members = ['a_*.csv'] }", "write what varies as a {word}"),
        ("set = { members = ['x/a.csv'] }", "one folder"),
        ("set = { members = ['{a}{b}.csv'] }", "text between"),
        ("set = { members = ['a_{x}.csv', 'a_{y}.csv'] }", "no name could tell"),
        ("set = { members = ['a_{x}.csv', 'b_{y}.csv'] }", "every {word}"),
        ("set = { members = ['{x}.csv', '{x}.xml'] }", "can never match the member {x}.xml"),
        ("set = { manifest = '*.md5' }\nchecksum = '{name}.md5'", "leave out checksum"),
        (SET + "batch = {}", "leave out batch"),
        (SET + "unit = 'folder'", "does not go with set"),
        (SET + "events = ['delete']", "no delete"),
        (SET + "env = { P = '{path}' }", "a set has many files"),
        ("unit = 'folder'\nchecksum = 'SUMS'", "does not go with checksum"),
        ("unless = 'ok'\nmarker = 'ok'", "another gate waits for"),
        ("order = 'name'\nsequence = '(1)'", "leave out order"),
        ("order = 'name'\nconcurrency = 2", "one at a time"),
        ("order = 'name'\nbatch = {}", "one at a time"),
        (r"sequence = 'P\d+'", "exactly one group"),
        ("duplicates = 'name'\nmax_settle = 9", "again and again"),
        ("archive = 'done/{params.day}'", "chooses a folder"),
        ("archive = 'done/{date:%Q}'", "takes no other %"),
        ("archive = 'done/{date}/../..'", "cannot follow a date"),
    ],
)
def test_what_makes_no_sense_is_refused(keys, why):
    with pytest.raises(ConfigError) as refusal:
        from_tables(tomllib.loads(monitor(keys)), "/data/agent.toml")
    assert why in str(refusal.value)
