"""Folders that are taken whole."""

import itertools
import os
import shutil

import pytest

from crashes import Crash, crashing_before
from filecue.model.options import MonitorOptions
from filecue.model.selection import whole_for
from filecue_backends.filesystem import Confined, Move, Version
from filecue_backends.local import look, moves, tree_looks
from filecue_backends.paths import Excluded

from delivery_tables import fates, held, land, monitor
from harness import until

LIST = """shell = '''echo $FILECUE_EVENT ${FILECUE_PATH##*/} $(cd "$FILECUE_PATH" && find . -type f | sort) >> ran
[ ! -e fails ]'''"""
WHOLE = whole_for(MonitorOptions(path=("*",), unit="folder"))


def folders(keys="", path="in/*"):
    return monitor(f"unit = 'folder'\nexisting = true\n{keys}", path, LIST)


def waited(site, *flags, code=0):
    result = site.json(
        "wait", "in/*", "--unit", "folder", "--existing", "--settle", 0, "--timeout", 0, *flags, code=code
    )
    return [(one["event"], one["size"]) for one in result["changes"]] or [one["reason"] for one in result["pending"]]


def test_a_folder_waits_for_its_marker_and_its_writers_and_is_archived_whole(site):
    site.agent(folders("marker = 'Done.txt'\narchive = 'in/done'"))
    site.write("in/plain.txt"), site.write("in/run/deep/a"), site.write("in/run/b.part")
    assert held(site, "run") == "waiting for the marker Done.txt in it"
    with (site / "in/run/deep/a").open("a"):
        site.write("in/run/Done.txt")
        until(lambda: held(site, "run") == "deep/a in it is open for writing")
        assert "deep/a in it is open" in site.explain("in/run/b.part")["reason"]
        site.cli("release", "in/run", code=4)
    until(lambda: held(site, "run") == "b.part in it has an in-flight name")
    (site / "in/run/b.part").rename(site / "in/run/b")
    assert site.has_lines("ran", 1) == ["create run ./Done.txt ./b ./deep/a"]
    assert site.ended(1)[0]["files"][0]["moved_to"] == str(site / "in/done/run")
    assert site.files("in") == ["done/run/Done.txt", "done/run/b", "done/run/deep/a", "plain.txt"]


@pytest.mark.parametrize("keys", ["", "poll = 0.2"])
def test_a_later_change_is_a_modify_and_its_going_a_delete(site, keys):
    site.write("in/run/deep/a"), site.write("in/run/ok")
    site.agent(folders(f"marker = 'ok'\nevents = ['create', 'modify', 'delete']\n{keys}"))
    site.has_lines("ran", 1), site.write("in/run/deep/a", "longer"), site.has_lines("ran", 2)
    shutil.rmtree(site / "in/run")
    assert [line.split()[0] for line in site.has_lines("ran", 3)] == ["create", "modify", "delete"]


def replace_with_its_like(top):
    shutil.copy2(top / "sub/a", top / "sub/new")
    (top / "sub/new").rename(top / "sub/a")


@pytest.mark.parametrize(
    ("change", "is_one"),
    [
        (lambda top: (top / "sub/a").rename(top / "sub/b"), True),
        (lambda top: (top / "sub/a").rename(top / "a"), True),
        (lambda top: os.utime(top / "sub/a", (1, 1)), True),
        (lambda top: (top / "empty").mkdir(), True),
        (lambda top: (top / "link").symlink_to("z"), True),
        (replace_with_its_like, True),
        (lambda top: (top / "sub/a").chmod(0o600), False),
        (lambda top: (top / "sub/Thumbs.db").touch(), False),
        (lambda top: (top / "sub/run.log").touch(), False),
    ],
)
def test_what_counts_as_a_change(site, change, is_one):
    site.write("in/run/sub/a", "a"), site.write("in/run/z", "zz")
    assert waited(site, "--ignore", "*.log") == [("create", 3)]
    change(site / "in/run")
    assert waited(site, "--ignore", "*.log", code=0 if is_one else 1) == [("modify", 3)] * is_one


def test_what_holds_a_folder(site):
    (site / "in/run").mkdir()
    assert waited(site, code=1) == ["it has no file in it yet"]
    site.write("in/run/a")
    assert waited(site, "--marker", "a", code=1) == ["it has no file in it yet, but for its marker"]
    (site / "in/run/link").symlink_to("/etc/passwd")
    assert "link in it is a link that leads out" in waited(site, code=1)[0]
    (site / "in/run/link").unlink(), site.write("in/run.aria2")
    assert waited(site, "--unless", "{name}.aria2", code=1) == ["waiting for run.aria2 to go"]
    site.write("in/run/" + "d/" * 101 + "a")
    assert "deeper than the limit" in waited(site, code=1)[0]


def test_a_writer_of_an_old_file_is_seen_in_a_large_folder(site, monkeypatch):
    monkeypatch.setattr(tree_looks, "MOST_PROBED", 3)
    with site.write("in/run/old").open("a"):
        for number in range(9):
            site.write(f"in/run/{number}")
        target = look.Target(str(site / "in"), ["run"], (str(site / "in"),), whole=WHOLE)
        (seen,) = list(look.look([target], Excluded(), True))[-1]
    assert seen.inside.open == "old" and not seen.writers_visible


def test_no_pattern_goes_on_inside_a_folder_and_a_plain_path_names_one(site):
    site.write("in/2027/run_1/run_2/a"), site.configure(folders(path="in/**/run_*/"))
    assert land(site) == ["create run_1 ./run_2/a"]
    assert site.cli("wait", "in/2027", "--unit", "folder", "--settle", 0).stdout == f"create\t{site / 'in/2027'}\n"


def test_quarantine_on_another_disk_then_retry_replay_and_a_duplicate(site, far):
    site.configure(folders(f"archive = 'done'\nquarantine = '{far}'\nduplicates = 'content'")), site.write("fails")
    site.write("in/run/sub/a", "a"), (site / "in/run/link").symlink_to("sub/a")
    assert land(site) and os.listdir(site / "in") == [] and os.readlink(far / "run/link") == "sub/a"
    (site / "fails").unlink(), site.cli("retry", "--failed")
    assert land(site) == ["create run ./sub/a"] and os.listdir(far) == []
    site.cli("replay", "done/run")
    assert land(site) == ["create run ./sub/a"] and site.files("done") == ["run/link", "run/sub/a"]
    site.write("in/again/sub/a", "a")
    assert land(site) == [] and fates(site) == ["succeeded", "succeeded", "duplicate"] and os.listdir(far) == ["again"]


def test_a_job_that_writes_into_its_folder_says_so(site):
    job = """shell = 'echo x > "$FILECUE_PATH/result"'\nedits_file = true"""
    site.configure(monitor("unit = 'folder'\narchive = 'done'", "in/*", job)), site.write("in/run/a")
    land(site), land(site)
    assert site.files("done") == ["run/a", "run/result"] and fates(site) == ["succeeded"]


@pytest.mark.parametrize("is_far", [False, True])
def test_a_crash_at_any_call_of_a_move_leaves_the_folder_whole_in_one_place(site, far, is_far):
    content, base = ["a", "sub/b", "sub/c"], far if is_far else site / "done"
    for fatal in itertools.count():
        for name in content:
            site.write(f"in/run/{name}", name)
        (seen,) = list(look.look_up([str(site / "in/run")], WHOLE))[-1]
        ends = Confined(str(site / "in/run"), str(site / "in")), Confined(f"{base}/{fatal}/run", str(base))
        move, has_crashed = Move(*ends, Version(seen.stat), "tag", whole=WHOLE), False
        try:
            with crashing_before(fatal, "rename", "unlink", "fsync", "mkdir", "rmdir"):
                list(moves.move([move], Excluded()))
        except Crash:
            has_crashed = True
        assert list(moves.move([move], Excluded()))[-1][0].target == ends[1].path
        assert os.listdir(site / "in") == [] and os.listdir(base / str(fatal)) == ["run"]
        assert [(base / f"{fatal}/run" / name).read_text() for name in content] == content
        if not has_crashed:
            break
    assert fatal >= (15 if is_far else 4)


@pytest.mark.private
@pytest.mark.needs("setpriv")
@pytest.mark.parametrize("is_far", [False, True])
def test_a_read_only_folder_is_archived_as_it_is(site, far, is_far):
    archive = far if is_far else site / "done"
    site.configure(folders(f"archive = '{archive}'")), site.write("in/run/sub/a")
    (site / "in/run/sub").chmod(0o555), (site / "in/run").chmod(0o555)
    site.wrapper = ["setpriv", "--bounding-set=-dac_override"]
    assert land(site) and os.listdir(site / "in") == [] and (archive / "run").stat().st_mode & 0o777 == 0o555
