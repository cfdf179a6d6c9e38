import pytest
from hypothesis import given
from hypothesis import strategies as st

from filecue.detect.settle.diff import diff
from filecue.model.options import MonitorOptions
from filecue.model.records import EVENTS, Mark, Row
from filecue_backends.filesystem import Stat

KNOWN = Stat(size=5, mtime=100, ctime=100, inode=1)
STATS = st.builds(Stat, *[st.integers(0, 3)] * 4)
OPTIONS = st.builds(
    MonitorOptions,
    path=st.just(("*",)),
    events=st.sets(st.sampled_from(EVENTS), min_size=1).map(tuple),
    min_size=st.integers(0, 3),
    existing=st.booleans(),
)


@pytest.mark.parametrize(
    ("now", "birth", "heard_by_all", "heard_by_create_only"),
    [
        (KNOWN.replace(size=6, ctime=200), 50, "modify", None),
        (KNOWN.replace(mtime=99, ctime=200), 50, "modify", None),
        (KNOWN.replace(ctime=200), 50, None, None),
        (KNOWN.replace(inode=2), 50, None, None),
        (KNOWN.replace(inode=2, ctime=200), 50, "modify", "create"),
        (KNOWN.replace(ctime=200), 150, "modify", "create"),
        (KNOWN.replace(size=6, ctime=200), None, "modify", "create"),
        (KNOWN.replace(ctime=200), None, None, None),
        (None, None, "delete", None),
    ],
    ids=["write", "older", "chmod", "remount", "replaced", "inode reused", "no birth time", "chmod, no birth", "gone"],
)
def test_the_table(now, birth, heard_by_all, heard_by_create_only):
    listeners = (MonitorOptions(path=("*",), events=events) for events in (EVENTS, ("create",)))
    heard = [diff(Row(KNOWN, Mark.KNOWN), now, birth, options).event for options in listeners]
    assert heard == [heard_by_all, heard_by_create_only]


@given(
    st.none() | st.builds(Row, STATS, st.sampled_from(Mark)), st.none() | STATS, st.none() | st.integers(0, 3), OPTIONS
)
def test_a_verdict_is_listened_for_and_once_recorded_does_not_come_again(row, now, birth, options):
    if verdict := diff(row, now, birth, options):
        assert verdict.event in (None, *options.events)
        assert not (verdict.event and now and now.size < options.min_size)
        assert diff(now and Row(now, verdict.mark), now, birth, options) is None
