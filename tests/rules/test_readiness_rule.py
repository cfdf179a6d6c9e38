"""The one rule for whether a file may be handed on."""

import math
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filecue.detect.settle.readiness import Candidate, Reading, Role, Sibling, why_held
from filecue.model.holds import HoldKind
from filecue.model.options import MonitorOptions
from filecue.model.records import Mark
from filecue_backends.filesystem import Observation, Stat, Version

FILE = Observation("file", Stat(10, 1, 1, 1), writers_visible=True)
PLAIN = MonitorOptions(path=("in",))
MATCHES = Reading(listed=b"1", actual=b"1")


def marker(seen=FILE, **facts):
    return [Sibling("marker", "a.ok", seen, **facts)]


CHECKSUM = [Sibling("checksum file", "a.md5", FILE)]
OBSERVATIONS = st.sampled_from([Observation(kind) for kind in ("absent", "other", "excluded", "unknown")]) | st.builds(
    FILE.replace, outside=st.booleans(), open_for_writing=st.booleans()
)
SECONDS = st.sampled_from([0, 1, 2, math.inf])
CANDIDATES = st.builds(
    Candidate,
    OBSERVATIONS,
    st.booleans(),
    st.sampled_from([0, 1]),
    SECONDS,
    st.lists(
        st.builds(Sibling, st.sampled_from(get_args(Role)), st.just("s"), OBSERVATIONS, SECONDS, st.booleans()),
        max_size=2,
    ),
    st.sampled_from([Reading(), MATCHES, Reading(listed=b"1", actual=b"2"), Reading(is_due=True)]),
    st.none() | st.sampled_from(Mark),
)
OPTIONS = st.builds(
    MonitorOptions,
    path=st.just(("in",)),
    events=st.sampled_from([("create",), ("create", "modify")]),
    min_size=st.sampled_from([0, 11]),
    max_settle=st.sampled_from([None, 1]),
    allow_open=st.booleans(),
    outside_links=st.booleans(),
)


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        (Candidate(FILE), None),
        (Candidate(Observation("unknown")), HoldKind.UNAVAILABLE),
        (Candidate(Observation("excluded")), HoldKind.DENIED),
        (Candidate(Observation("absent")), HoldKind.ABSENT),
        (Candidate(FILE.replace(outside=True)), HoldKind.LINK),
        (Candidate(FILE.replace(open_for_writing=True)), HoldKind.OPEN),
        (Candidate(FILE, settle=2, quiet_for=1), HoldKind.SETTLING),
        (Candidate(FILE, mark=Mark.LOOPING), HoldKind.LOOP),
        (Candidate(FILE, mark=Mark.RETURNING), HoldKind.RETURNING),
        (Candidate(FILE, siblings=marker()), None),
        (Candidate(FILE, siblings=marker(Observation("absent"))), HoldKind.GATE),
        (Candidate(FILE, siblings=marker(is_spent=True)), HoldKind.GATE),
        (Candidate(FILE, siblings=marker(FILE.replace(outside=True))), HoldKind.GATE),
        (Candidate(FILE, siblings=marker(quiet_for=0), settle=1), HoldKind.SIBLING_BUSY),
        (Candidate(FILE, siblings=CHECKSUM, reading=Reading(is_due=True)), HoldKind.UNREAD),
        (Candidate(FILE, siblings=CHECKSUM, reading=Reading(unusable="it is empty")), HoldKind.CHECKSUM),
        (Candidate(FILE, siblings=CHECKSUM, reading=Reading(listed=b"1", actual=b"2")), HoldKind.CHECKSUM),
        (Candidate(FILE, siblings=CHECKSUM, reading=MATCHES), None),
    ],
)
def test_each_hold_has_its_kind_and_a_reason(file, kind):
    hold = why_held(file, PLAIN)
    assert (hold and hold.kind) == kind and (hold is None or hold.detail)


@given(CANDIDATES, OPTIONS)
def test_whatever_is_ready_has_got_round_nothing(file, options):
    if why_held(file, options) is None:
        assert file.seen.kind == "file" and (options.outside_links or not file.seen.outside)
        assert options.allow_open or not file.seen.open_for_writing
        assert file.has_passed or (file.quiet_for >= file.settle and options.min_size == 0)
        for sibling in () if file.has_passed else file.siblings:
            assert sibling.seen.stat and not sibling.is_spent and sibling.quiet_for >= file.settle
            assert sibling.role != "checksum file" or file.reading == MATCHES


@given(CANDIDATES, OPTIONS)
def test_a_gate_that_a_version_has_passed_stays_passed(file, options):
    passed = Candidate(FILE, True, file.settle, file.quiet_for, file.siblings)
    assert why_held(passed, options) is None


def test_nothing_is_hashed_while_anything_else_holds_it():
    due = Reading(is_due=True)
    assert why_held(Candidate(FILE, settle=1, quiet_for=0, reading=due), PLAIN).kind is HoldKind.SETTLING


@pytest.mark.parametrize(
    ("now", "birth", "digest", "is_same"),
    [
        (Stat(10, 1, 5, 7), 2, None, True),
        (Stat(10, 1, 9, 7), 2, None, True),
        (Stat(10, 1, 9, 8), 8, None, False),
        (Stat(10, 1, 9, 7), 8, None, False),
        (Stat(10, 2, 9, 7), 2, None, False),
        (Stat(10, 2, 9, 8), 8, b"hash", None),
        (Stat(11, 1, 9, 7), 2, b"hash", False),
    ],
    ids=["untouched", "renamed", "replaced", "replaced, with the inode", "rewritten", "by content", "another size"],
)
def test_what_is_the_same_version(now, birth, digest, is_same):
    assert Version(Stat(10, 1, 5, 7), digest).matches(now, birth) is is_same


@pytest.mark.parametrize(
    ("keys", "size", "writers_visible", "seconds"),
    [
        ({}, 0, True, 1),
        ({"is_archived": True}, 1, True, 5),
        ({"is_archived": True}, 0, True, 10),
        ({"is_archived": True}, 1, False, 10),
        ({"is_archived": True, "settle": 0.5}, 0, True, 0.5),
    ],
)
def test_the_default_settle(keys, size, writers_visible, seconds):
    assert MonitorOptions(path=("in",), **keys).settle_for(writers_visible, size) == seconds
