import pytest

from filecue.config.tables import Place
from filecue.detect.spec import Spec
from filecue.model.errors import ConfigError
from filecue.model.options import MonitorOptions
from filecue.model.selection import Selection


def selection(pattern, **options):
    read = Place().require(MonitorOptions, {"path": pattern, **options})
    return Selection(Spec(options=read, base="/in").criteria())


@pytest.mark.parametrize(
    ("pattern", "options", "selected", "left_out"),
    [
        ("*.csv", {}, "a.csv", "a.CSV .a.csv x/a.csv a.csv.part ~$a.csv"),
        ("**/*.csv", {}, "a.csv x/y/a.csv", ".git/a.csv"),
        ("fol*/a?.[ct]sv", {}, "folder/a1.csv fol/ab.tsv", "folder/a.csv other/a1.csv"),
        ("{x,y}/*.{csv,xml}", {}, "x/a.csv y/a.xml {x,y}/a.csv", "z/a.csv x/a.txt"),
        ("report[1].csv", {}, "report1.csv report[1].csv", "report2.csv"),
        ("*", {}, "a", "a.part a.partial a.filepart a.crdownload a.tmp a~ ~$a"),
        ("**", {}, "a Thumbs.dbf", "A.TMP a.Part Thumbs.db x/DESKTOP.INI @eaDir/a x/@eaDir/a/b"),
        (["Thumbs.db", "*/@eaDir/*", "*.TMP"], {}, "Thumbs.db x/@eaDir/a a.TMP", "a.tmp"),
        ("**", {"default_ignores": False}, "Thumbs.db @eaDir/a", ".a"),
        ("\xe9*/?[\xfc]", {"regex": "u\u0308$"}, "\xe9/\xe9\xfc e\u0301/e\u0301u\u0308", "e/a\xfc \xe9/au"),
        ("u\u0308*", {"ignore": "*\xe9"}, "\xfc u\u0308", "u \xfce\u0301"),
        ("acme[EU]", {}, "acme[EU] acme[EU]/a acmeE", "acmeE/a acme[EU]/x/a"),
        ("{a,b}/x", {}, "a/x {a,b}/x/y", "a/x/y"),
        ("*.tmp", {}, "a.tmp", "a.part"),
        (".*", {}, ".a", "a .filecue-1"),
        ("drop", {}, "drop drop/a", "drop/x/a dropped"),
        ("*", {"default_ignores": False}, "a.part a~", ".a"),
        ("x/**/*.csv", {"ignore_case": True}, "x/Y/A.CSV", "x/a.CSV.TMP"),
        ("**", {"ignore": ["*.log", "cache", "x/y"]}, "a x/a y/a", "a.log x/a.log z/cache/a x/y/a"),
        (["**", "cache/wanted/*"], {"ignore": "cache"}, "cache/wanted/a", "cache/a"),
        ("*", {"regex": r"_\d{8}\."}, "PAY_20261231.csv", "PAY_1.csv"),
        ("*", {"marker": "{name}.done", "checksum": "{stem}.md5"}, "a.csv", "a.csv.done a.md5"),
    ],
)
def test_which_files(pattern, options, selected, left_out):
    chosen = selection(pattern, **options)
    assert [name for name in f"{selected} {left_out}".split() if chosen.matches(f"/in/{name}")] == selected.split()


def test_only_folders_that_can_match_are_listed():
    chosen = selection("a*/b/*.csv")
    folders = ["/", "/in", "/in/ax", "/in/ax/b", "/in/ax/c", "/in/x", "/in/ax/b/c"]
    assert [folder for folder in folders if chosen.scope(folder)] == ["/in", "/in/ax", "/in/ax/b"]


def test_a_leading_tilde_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/user")
    assert selection("~/in/*").matches("/home/user/in/a")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{a,b}" * 40, "limit of 1,000"),
        ("*/../a", '".."'),
        ("{,sub}/*", "no name"),
        ("[[:digit:]]", "range"),
        ("D:\\Trial\\*", "Windows"),
        ("{a/b,c}/*", "span folders"),
    ],
)
def test_refused_patterns(pattern, cause):
    with pytest.raises(ConfigError, match=cause):
        selection(pattern)
