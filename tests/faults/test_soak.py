"""The soak in its quick form, with kills and with power cuts."""

import contextlib
import itertools
import os
import subprocess

import pytest

from crashes import Crash, crashing_before
from filecue_backends.filesystem import Confined, Move, Version
from filecue_backends.local import moves
from filecue_backends.local.stats import stat_of
from filecue_backends.paths import Excluded

import delivery_soak
import mixed_soak
import timed_soak
from namespaces import LoopDisk, cut_power
from oracle import DeliveryOracle, Oracle, digest


def test_all_features_at_once_under_kills(site):
    result = mixed_soak.soak(site, files=150, kills=6, seed=1)
    assert result["files"] == 150 and result["resent"] > 10


@pytest.mark.private
@pytest.mark.needs("mkfs.ext4")
def test_all_features_at_once_under_power_cuts(site):
    """The state, the watched folders and the archive each lose their own last moments."""
    disks = [LoopDisk(site, point) for point in (site.state.parent, site / "in", site / "far")]
    result = mixed_soak.soak(site, files=100, kills=5, seed=2, far=site / "far", cut_power=lambda: cut_power(*disks))
    assert result["files"] == 100


def test_schedules_deadlines_and_messages_under_kills(site):
    assert timed_soak.soak(site, files=30, kills=3, seed=1)["alarms"] > 5


def test_deliveries_under_kills(site):
    result = delivery_soak.soak(site, deliveries=150, kills=6, seed=1)
    assert result["resent"] > 10 and result["overtaken in mid-run"] > 5


@pytest.mark.private
@pytest.mark.needs("mkfs.ext4")
def test_deliveries_under_power_cuts(site):
    disks = [LoopDisk(site, point) for point in (site.state.parent, site / "in", site / "far")]
    result = delivery_soak.soak(site, 80, kills=5, seed=2, far=site / "far", cut_power=lambda: cut_power(*disks))
    assert result["deliveries"] > 70


@pytest.mark.private
@pytest.mark.needs("mkfs.ext4")
@pytest.mark.parametrize("archive", ["in/done", "far/done"])
def test_a_power_cut_at_any_call_of_a_move_leaves_the_file_in_one_place(site, archive):
    disks = [LoopDisk(site, site / name) for name in ("in", "far")]
    for fatal in itertools.count():
        source, target = site.write("in/a", "data"), site / archive / str(fatal) / "a"
        subprocess.run(["sync", "--file-system", source], check=True)
        ends = Confined(str(source), str(site / "in")), Confined(str(target), str(site / archive))
        move = Move(*ends, Version(stat_of(source.stat())), "tag")
        with crashing_before(fatal, "rename", "unlink", "fsync", "mkdir"):
            try:
                (result,) = list(moves.move([move], Excluded()))[-1]
            except Crash:
                result = None
        cut_power(*disks)
        if result is None:
            (repeated,) = list(moves.move([move], Excluded()))[-1]
            assert repeated.target == str(target)
        assert [name for name in os.listdir(site / "in") if name != "done"] == []
        assert {path.name: path.read_text() for path in target.parent.iterdir()} == {"a": "data"}
        if result:
            break
    assert fatal >= 4


@pytest.mark.parametrize(
    ("log", "archived", "verdict"),
    [
        (["1 s OLD /a", "2 s NEW /a"], [b"old", b"new"], None),
        (["1 s OLD /a"], [b"old"], "lost"),
        (["1 s NEW /a", "1 s 0 /a"], [b"new"], "half-written"),
        (["1 s NEW /a", "2 s NEW /a"], [b"new"], "under two ids"),
        (["1 s OLD /a", "1 s NEW /a"], [b"new"], "two versions"),
        (["1 s NEW /a"], [b"old", b"new"], "archived unread"),
        (["1 s NEW /a"], [b"new", b"new"], "archived twice"),
    ],
)
def test_the_oracle_sees_each_broken_promise(log, archived, verdict):
    oracle = Oracle()
    oracle.sent("a", 1, [b"old"], ["s"]), oracle.sent("a", 2, [b"new"], ["s"])
    log = [line.replace("OLD", digest(b"old")).replace("NEW", digest(b"new")) for line in log]
    with pytest.raises(AssertionError, match=verdict) if verdict else contextlib.nullcontext():
        assert oracle.judge(log, archived)["resent"] == 1


@pytest.mark.parametrize(
    ("ran", "archived", "quarantined", "verdict"),
    [
        ("a b", [b"a1a2", b"b"], [b"b"], None),
        ("b a", [b"a1a2", b"b"], [b"b"], "out of order"),
        ("a b", [b"a1", b"b"], [b"b"], "archived unread or half"),
        ("a b", [b"a1a2", b"b"], [], "just the duplicates"),
    ],
)
def test_the_oracle_sees_what_is_wrong_with_deliveries(ran, archived, quarantined, verdict):
    oracle, sent = DeliveryOracle(), {"a": b"a1a2", "b": b"b"}
    for name, data in sent.items():
        oracle.sent(name, 1, [data], ["s"]), oracle.lines["m"].append(name)
    oracle.duplicates.update([b"b"])
    log = [f"{name} s {digest(sent[name])} /{name}" for name in ran.split()]
    with pytest.raises(AssertionError, match=verdict) if verdict else contextlib.nullcontext():
        assert oracle.judge_deliveries(log, archived, quarantined)["duplicates"] == 1
