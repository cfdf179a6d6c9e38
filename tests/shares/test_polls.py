"""What a poll asks of the server."""

import os
import time

import pytest

from filecue.detect.monitor import Monitor
from filecue.detect.spec import Spec
from filecue.model.options import MonitorOptions
from filecue.model.settings import Settings
from filecue.runtime.engine import Engine

from harness import eventually


def plain_listing(share):
    """The requests that it takes while the folder is not cached."""
    before = share.requests()
    assert len([entry.stat() for entry in os.scandir(share.ours)]) >= 30
    return share.requests() - before


async def poll(share, monitor):
    """The requests of one poll, and of all that follows from it. SMB's cache of stats has run out by then."""
    before, began = share.requests(), time.monotonic()
    await eventually(lambda: time.monotonic() - began > 3.5)
    await monitor.sweeper.look_at_all()
    await monitor.pending.all_hints_served()
    return share.requests() - before


@pytest.mark.parametrize(("count", "marker"), [(500, None), (30, "{name}.done")], ids=["seen", "held"])
async def test_an_unchanged_poll_costs_about_a_listing_and_a_change_is_found(site, share, count, marker):
    for number in range(count):
        (share.server / f"{number}.csv").write_text("x")
    listing = plain_listing(share)
    options = MonitorOptions(path=(f"{share.ours}/*.csv",), settle=0, poll=3600, marker=marker)
    async with (
        Engine.open(Settings(state=str(site.state))) as engine,
        Monitor.running(engine, Spec(options=options, base="/")) as monitor,
    ):
        await monitor.armed()
        await poll(share, monitor), await poll(share, monitor)
        costs = [await poll(share, monitor) for _ in range(2)]
        print(f"{share.kind}: a listing takes {listing} requests, and polls {costs}")
        assert max(costs) <= 3 * listing and not monitor.has_ready
        (share.server / ("7.csv.done" if marker else "7.csv")).write_text("longer")
        await poll(share, monitor)
        await eventually(lambda: monitor.has_ready)
        assert [entry.name for entry in await monitor.take(10)] == ["7.csv"]
