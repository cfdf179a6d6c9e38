"""Markers, checksum files and required files move with the files that they belong to."""

import hashlib

import pytest

from version_tables import fates

KEYS = "settle = 0.05\narchive = 'done'\nshell = 'echo ${FILECUE_PATH##*/} >> ran'\n"


def monitor(pattern, keys, name="m"):
    return f"[monitors.{name}]\npath = 'in/{pattern}'\n{keys}\n"


def land(site, *names):
    """Returns what is left in the watched folder."""
    for name in names:
        site.write(f"in/{name}", name)
    site.cli("run", "--once")
    return site.files("in")


def test_a_required_sibling_moves_with_its_file_and_a_fixed_one_stays(site):
    site.configure(monitor("*", KEYS + "requires = ['{stem}.json', 'OPEN']\nignore = '*.json'"))
    assert land(site, "a.bin", "a.json", "OPEN") == ["OPEN"]
    assert land(site, "a.bin") == ["OPEN", "a.bin"] and site.lines("ran") == ["a.bin"]


@pytest.mark.parametrize("arrivals", [["a.json", "a.bin"], ["a.bin", "a.json"], ["a.bin a.json"]], ids=str)
def test_one_that_its_own_monitor_matches_has_its_run_and_then_goes_with_its_file(site, arrivals):
    site.configure(monitor("*", KEYS + "requires = '{stem}.json'\nevents = ['create', 'delete']"))
    left = [land(site, *names.split()) for names in arrivals]
    assert left[-1] == land(site) == [] and sorted(site.lines("ran")) == site.files("done") == ["a.bin", "a.json"]


def test_one_that_another_monitor_matches_waits_for_its_own_run_and_releases_no_other(site):
    other = monitor(
        "*.json",
        "settle = 0.05\nexisting = true\nevents = ['create', 'delete']\nshell = 'cat $FILECUE_PATH >> json'",
        "j",
    )
    site.configure(monitor("*.bin", KEYS + "requires = '{stem}.json'") + other)
    site.cli("pause", "j")
    assert land(site, "a.bin", "a.json") == ["a.json"]
    site.write("in/a.bin", "next")
    assert "earlier version" in site.explain("in/a.bin")["reason"]
    (site / "in/a.bin").unlink(), site.cli("resume", "j")
    assert land(site) == land(site) == [] and site.files("done") == ["a.bin", "a.json"]
    assert site.lines("json") == ["a.json"] and fates(site.json("history")) == ["succeeded"] * 2


def test_files_that_require_each_other(site):
    site.configure(monitor("*", KEYS + "requires = ['{stem}.hdr', '{stem}.img']"))
    assert land(site, "a.hdr", "a.img") == [] and sorted(site.lines("ran")) == ["a.hdr", "a.img"]


@pytest.mark.parametrize(("marker", "name"), [("{stem}.ok", "a.ok"), ("READY", "READY")])
def test_a_shared_marker_is_there_for_every_job_and_moves_with_the_last(site, marker, name):
    job = KEYS.replace("echo", f"[ -e in/{name} ] && echo")
    site.configure(monitor("*.c*", f"{job}marker = '{marker}'") + monitor("*.x*", f"{job}marker = '{marker}'", "x"))
    files = [f"a.{kind}{number}" for kind in "cx" for number in range(8)]
    assert land(site, *files, name) == [] and site.files("done") == sorted([*files, name])
    assert set(fates(site.json("history"))) == {"succeeded"}


def test_retry_brings_back_a_sibling_that_went_with_another_file(site):
    job = "shell = '[ -e in/a.hdr ] && { [ -e mended ] || [ $FILECUE_PATH = $PWD/in/a.d2 ]; }'"
    site.configure(
        monitor(
            "*.d?",
            "settle = 0.05\nconcurrency = 1\nrequires = '{stem}.hdr'\narchive = 'done'\nquarantine = 'failed'\n" + job,
        )
    )
    site.write("in/a.hdr"), site.write("in/a.d1"), site.write("in/a.d2"), site.cli("run", "--once", code=1)
    site.write("mended"), site.cli("retry", "--failed")
    assert land(site) == [] and site.files("done") == ["a.d1", "a.d2", "a.hdr"]


def test_a_checksum_list_stays_until_every_file_in_it_has_come(site):
    site.configure(monitor("*.dat", KEYS + "checksum = 'all.md5'"))
    site.write(
        "in/all.md5",
        "".join(f"{hashlib.md5(name.encode()).hexdigest()}  {name}\n" for name in ("a.dat", "b.dat", "README")),
    )
    assert [land(site, name) for name in ("a.dat", "b.dat")] == [["all.md5"], []]


@pytest.mark.parametrize("name", ["a.csv", "a"])
@pytest.mark.parametrize("taken", ["{}", "{}.ok", "a.hdr"])
def test_when_a_name_is_taken_a_file_and_its_siblings_still_pair(site, name, taken):
    site.configure(monitor(name, KEYS + "marker = '{name}.ok'\nrequires = '{stem}.hdr'"))
    site.write(f"done/{taken.format(name)}", "older")
    assert land(site, name, f"{name}.ok", "a.hdr") == []
    stem = f"a.{site.json('history')[0]['id']}"
    moved = name.replace("a", stem, 1)
    assert set(site.files("done")) == {taken.format(name), moved, f"{moved}.ok", f"{stem}.hdr"}


@pytest.mark.parametrize("repair", ["retry --failed", "replay in/a.d1"])
def test_a_failed_file_that_stayed_in_place_gets_back_the_sibling_that_left_with_another(site, repair):
    job = "shell = '[ -e in/a.hdr ] && { [ -e mended ] || [ $FILECUE_PATH = $PWD/in/a.d2 ]; }'"
    site.configure(monitor("*.d?", "settle = 0.05\nrequires = '{stem}.hdr'\narchive = 'done'\n" + job))
    site.write("in/a.hdr"), site.write("in/a.d1"), site.write("in/a.d2"), site.cli("run", "--once", code=1)
    site.write("mended"), site.cli(*repair.split())
    assert land(site) == [] and site.files("done") == ["a.d1", "a.d2", "a.hdr"]


def test_retry_brings_back_a_sibling_whose_own_run_had_failed(site):
    own = monitor("*.hdr", "settle = 0.05\nexisting = true\nquarantine = 'failed'\nshell = '[ -e mended ]'", "hdr")
    site.configure(monitor("*.csv", KEYS + "requires = '{stem}.hdr'") + own)
    site.write("in/a.csv"), site.write("in/a.hdr"), site.cli("run", "--once", code=1)
    site.write("mended"), site.cli("retry", "--failed"), land(site)
    assert fates(site.json("history")) == ["succeeded"] * 2


def test_files_that_share_a_sibling_all_pair_with_it_when_their_names_are_taken(site):
    site.configure(monitor("*.d?", KEYS + "requires = '{stem}.hdr'"))
    assert land(site, "a.d1", "a.d2", "a.hdr") == land(site, "a.d1", "a.d2", "a.hdr") == []
    assert len({name.rpartition(".")[0] for name in site.files("done")}) == 2


def test_a_sibling_does_not_stay_for_the_next_file_of_a_name_that_it_has_served(site):
    held = "until [ -e go ]; do sleep 0.02; done"
    own = monitor("*.hdr", f"settle = 0.05\nexisting = true\nshell = '{held}'", "hdr")
    site.configure(monitor("*.csv", KEYS + "requires = '{stem}.hdr'") + own)
    site.write("in/a.csv"), site.write("in/a.hdr")
    agent = site.start("run", "--once").logged("ready: ")
    site.wait_for_ends(1)  # Until its move is committed, the next file could as well have overwritten it.
    site.write("in/a.csv", "next"), site.write("go")
    assert agent.end() == 0
    assert site.files("in") == ["a.csv"] and site.files("done") == ["a.csv", "a.hdr"]
