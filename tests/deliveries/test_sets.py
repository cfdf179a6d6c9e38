"""Files that belong together get one run."""

import signal

import pytest

from delivery_tables import ALARM, JOB, fates, held, land, listing, monitor, runs
from harness import names, until

REGIONS = "set = { members = ['US_{day}.csv', 'EU_{day}.csv'] }\n"
FIXED = "set = { members = ['b.csv', 'a.csv'] }\n"
MANIFEST = "set = { manifest = '*.md5' }\narchive = 'done'\n"


def test_a_set_gets_one_run_with_its_words_and_is_archived_whole(site):
    site.configure(monitor(REGIONS + "archive = 'done'"))
    assert land(site, EU_1="e", US_2="v", other="o") == []
    assert site.explain("in/EU_1.csv")["state"] == "set" and "US_1.csv" in site.explain("in/EU_1.csv")["reason"]
    assert "fits no member" in site.explain("in/other.csv")["reason"]
    assert land(site, US_1="u") == ["US_1=u EU_1=e"] and land(site) == []
    (run,) = runs(site)
    assert run["params"] == {"day": "1"} and [path[-8:] for path in run["paths"]] == ["US_1.csv", "EU_1.csv"]
    assert site.files("done") == ["EU_1.csv", "US_1.csv"] and site.files("in") == ["US_2.csv", "other.csv"]
    assert land(site, US_1="again", EU_1="again") and len({name.split(".")[1] for name in site.files("done")}) == 2


def test_members_lie_in_one_folder(site):
    site.configure(monitor(REGIONS, "in/**/*.csv"))
    assert land(site, **{"x/EU_1": "e", "y/US_1": "u"}) == []


def test_a_version_serves_one_set(site):
    site.configure(monitor(FIXED))
    assert land(site, a="1", b="1") == ["b=1 a=1"]
    assert land(site, a="22") == [] and "b.csv (the one that is there has served" in site.explain("in/a.csv")["reason"]
    assert land(site, b="22") == ["b=22 a=22"]


def test_a_member_without_the_word_serves_the_oldest_set_and_no_other(site):
    site.configure(monitor("set = { members = ['rates.csv', '{id}.csv', '{id}_meta.csv'] }"))
    assert land(site, z="z", z_meta="m") == [] and land(site, y="y", y_meta="m") == []
    assert land(site, rates="1") == ["rates=1 z=z z_meta=m"] and land(site) == []
    assert land(site, rates="22") == ["rates=22 y=y y_meta=m"]


def test_each_member_has_to_be_ready_by_itself(site):
    site.agent(monitor(REGIONS + "marker = '{name}.ok'\narchive = 'done'"))
    with (site / "in/US_1.csv").open("w") as writer:
        site.write("in/EU_1.csv", "e"), site.write("in/EU_1.csv.ok"), site.write("in/US_1.csv.ok")
        until(lambda: "US_1.csv (open for writing)" in held(site, "EU_1.csv"))
        assert "open for writing" in site.cli("release", "in/EU_1.csv", code=4).stderr
        writer.write("u")
    assert site.has_lines("ran", 1) == ["US_1.csv=u EU_1.csv=e"]
    until(lambda: len(site.files("done")) == 4)


def test_the_unchanged_members_of_a_superseded_set_serve_its_successor(site):
    resend = "chain = 'c'\n[[chains.c.steps]]\nname = 'first'\nshell = '[ -e did ] || { : > did; echo 22 > in/a.csv; }'"
    site.configure(monitor(FIXED + "archive = 'done'", job=f"{resend}\n[[chains.c.steps]]\nname = 'two'\n{JOB}"))
    assert land(site, a="1", b="1") == ["b=1 a=22"]
    assert fates(site) == ["superseded", "succeeded"] and site.files("in") == []


def test_a_set_with_a_member_that_is_resent_during_its_last_step_stays_together(site):
    site.configure(monitor(FIXED + "archive = 'done'", job="shell = '[ -e did ] || { : > did; echo 22 > in/a.csv; }'"))
    land(site, a="1", b="1"), land(site)
    assert fates(site) == ["succeeded"] and site.files("in") == ["a.csv", "b.csv"] and site.files("done") == []
    site.cli("replay", "in/a.csv"), land(site)
    assert fates(site)[-1] == "succeeded" and site.lines("done/a.csv") + site.lines("done/b.csv") == ["22", "1"]


@pytest.mark.parametrize(("resent", "ran"), [({"a": "22"}, "b=1 a=22"), ({"a": "22", "b": "22"}, "b=22 a=22")])
def test_a_resend_while_its_set_is_queued_gives_one_run(site, resent, ran):
    site.configure(monitor(FIXED)), site.cli("pause", "m")
    assert land(site, a="1", b="1") == land(site, **resent) == []
    site.cli("resume", "m")
    assert land(site) == [ran] and fates(site) == ["superseded", "succeeded"]


def test_a_set_that_loses_a_member_runs_in_no_part_and_waits_for_it_again(site):
    site.configure(monitor(FIXED)), site.cli("pause", "m")
    land(site, a="1", b="1"), (site / "in/a.csv").unlink(), site.cli("resume", "m")
    assert land(site) == [] and fates(site) == ["vanished"] and "a.csv has gone" in runs(site)[0]["error"]
    assert land(site, a="22") == ["b=1 a=22"]


def test_retry_and_replay_take_the_whole_set(site):
    site.configure(monitor(REGIONS + "archive = 'done'\nquarantine = 'failed'")), site.write("fails/US_1.csv")
    assert land(site, EU_1="e", US_1="u") and site.files("failed") == ["EU_1.csv", "US_1.csv"]
    (site / "fails/US_1.csv").unlink(), site.write("failed/EU_1.csv", "mended"), site.cli("retry", "--failed")
    assert land(site) == ["US_1=u EU_1=mended"] and site.files("failed") == site.files("in") == []
    site.cli("replay", "done/EU_1.csv")
    assert land(site) == ["US_1=u EU_1=mended"] and runs(site)[-1]["params"] == {"day": "1"}
    assert site.files("done") == ["EU_1.csv", "US_1.csv"]


def test_retry_takes_a_corrected_member_and_leaves_a_set_that_was_replayed(site):
    site.configure(monitor(REGIONS + "quarantine = 'failed'\nduplicates = 'name'")), site.write("fails/US_1.csv")
    assert land(site, EU_1="bad", US_1="u") and land(site, EU_1="good") == []
    (site / "fails/US_1.csv").unlink(), site.cli("retry", "--failed")
    assert land(site) == ["US_1=u EU_1=good"]
    site.write("in/EU_1.csv", "mended"), site.cli("replay", "in/EU_1.csv")
    assert land(site) == ["US_1=u EU_1=mended"]
    site.configure(monitor(REGIONS)), site.write("fails/US_2.csv"), land(site, EU_2="e", US_2="u")
    (site / "fails/US_2.csv").unlink(), site.cli("replay", "in/US_2.csv")
    assert land(site) and site.json("retry", "--failed")["queued"] == []


def test_one_file_is_never_two_members(site):
    site.configure(monitor(MANIFEST)), site.write("in/x.md5", listing(a="same", A="same"))
    assert land(site, a="same") == [] and site.explain("in/a.csv")["state"] == "set"
    assert land(site, A="same") == ["a=same A=same"]


def test_an_incomplete_set_is_one_problem_and_goes_on_waiting(site):
    toml = ALARM + monitor("set = { members = ['A_{n}.csv', 'B_{n}.csv', 'C_{n}.csv'], within = 0.3 }")
    site.write("in/B_1.csv", "b"), site.write("in/C_1.csv", "c")
    agent = site.agent(toml)
    assert site.has_lines("paged", 1) == ["incomplete B_1.csv: its set is waiting for A_1.csv"]
    assert held(site, "C_1.csv") == "its set is waiting for A_1.csv"
    agent.end(signal.SIGKILL), site.agent(), site.write("in/C_2.csv")
    assert site.has_lines("paged", 2)[1].startswith("incomplete C_2.csv")
    site.write("in/A_1.csv", "a")
    assert site.has_lines("ran", 1) == ["A_1.csv=a B_1.csv=b C_1.csv=c"] and len(site.lines("paged")) == 2


def test_release_runs_what_is_there_of_a_set(site):
    site.agent(monitor(REGIONS)), site.write("in/EU_1.csv", "e"), held(site, "EU_1.csv")
    assert "has served no set" in site.cli("replay", "in/EU_1.csv", code=4).stderr
    site.cli("release", "in/EU_1.csv")
    (run,) = site.ended(1)
    assert (run["cause"], run["released"], run["params"]) == (
        "release",
        "its set is waiting for US_1.csv",
        {"day": "1"},
    )
    site.write("in/US_1.csv")
    assert held(site, "US_1.csv") == "its set is waiting for EU_1.csv" and site.lines("ran") == ["EU_1.csv=e"]


@pytest.mark.parametrize("path", ["in/*", "in/*.csv", "in/*.md5"])
def test_a_manifest_names_the_members_and_each_must_match(site, path):
    site.configure(monitor(MANIFEST, path)), site.write("in/day.md5", listing(z="z", a="whole"))
    assert land(site, z="z") == [] and "a.csv" in site.explain("in/z.csv")["reason"]
    assert land(site, a="half", stray="s") == []
    assert "a.csv (does not match the manifest day.md5)" in site.explain("in/day.md5")["reason"]
    assert "waiting for a manifest" in site.explain("in/stray.csv")["reason"]
    assert land(site, a="whole") == ["z=z a=whole"] and site.files("done") == ["a.csv", "day.md5", "z.csv"]
    assert names(runs(site)[0]["paths"]) == ["a.csv", "z.csv"]
    assert runs(site)[0]["params"] == {"manifest": str(site / "in/day.md5")}


@pytest.mark.parametrize("keys", ["", "poll = 0.1"])
def test_a_manifest_may_come_last_and_a_member_be_mended(site, keys):
    site.agent(monitor(MANIFEST + keys)), site.write("in/a.csv", "a"), site.write("in/b.csv", "half")
    assert held(site, "a.csv") == "waiting for a manifest that names it"
    site.write("in/x.md5", "\ufeff" + listing(A="a", b="b").replace("\n", "\r\n").replace("  ", " *C:\\out\\"))
    until(lambda: "b.csv (does not match" in held(site, "a.csv"))
    site.write("in/b.csv", "b")
    assert site.has_lines("ran", 1) == ["a.csv=a b.csv=b"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "no MD5"),
        (listing(a="a") + "d41d8cd98f", "line 2 is damaged"),
        (listing(b="b")[1:] + listing(a="a"), "line 1 is damaged"),
        (listing(b="b").replace("9", "x", 1) + listing(a="a"), "line 1 is damaged"),
        (listing(a="a") + "MD5 (b.csv) = 92eb", "line 2 is damaged"),
        (listing(a="a") + "0" * 32, "has no file's name"),
        (listing(a="a", **{"M\udcfcller": "m"}), "is the list not in UTF-8?"),
        (listing(a="a") + listing(a="b"), "twice"),
        (listing(a="a") + listing(**{"../secret": "s"}), "waiting for secret.csv"),
        (listing(a="a") + listing(b="b").replace(".csv", ".xml"), "the pattern does not match it"),
    ],
)
def test_a_manifest_that_cannot_be_followed_holds_with_a_reason(site, text, why):
    (
        site.write("in/x.md5", text),
        site.write("in/a.csv", "a"),
        site.write("secret.csv", "s"),
        site.write("in/b.xml", "b"),
    )
    result = site.json("wait", "in/*.csv", "--manifest", "*.md5", "--settle", 0, "--timeout", 0, code=1)
    assert why in result["pending"][-1]["reason"]


def test_wait_reports_one_set_at_a_time_or_all_of_them(site):
    flags = ("wait", "in", "--member", "US_{day}.csv", "--member", "EU_{day}.csv", "--settle", 0.05, "--timeout", 0)
    for name in ("EU_1", "US_1", "EU_2", "US_2", "EU_3", "US_3", "EU_4"):
        site.write(f"in/{name}.csv")

    def reported(*more, code=0):
        return [change["path"][-8:-4] for change in site.json(*flags, *more, code=code)["changes"]]

    site.cli(*flags, "--exec", "false", code=4)
    assert reported() == ["US_2", "EU_2"] and reported("--batch") == ["US_1", "EU_1", "US_3", "EU_3"]
    assert "EU_4.csv is held: its set is waiting for US_4.csv" in site.cli(*flags, code=1).stderr


def test_a_wait_step_takes_a_set_and_its_words(site):
    wait = "wait = { path = 'in', settle = 0, set = { members = ['US_{day}.csv', 'EU_{day}.csv'] } }"
    site.configure(f"[[chains.c.steps]]\nname = 'w'\n{wait}\n[[chains.c.steps]]\nname = 'job'\n{JOB}")
    site.cli("submit", "c")
    assert land(site, EU_7="e", US_7="u") == ["US_7=u EU_7=e"] and site.json("history")[0]["params"]["day"] == "7"
