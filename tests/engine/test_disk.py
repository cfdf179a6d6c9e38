"""Calls to a disk that may never answer."""

import asyncio
import threading

import pytest

from filecue_backends.blocking.disk import Disk, Traffic
from filecue_backends.blocking.threads import Threads
from filecue_backends.filesystem import Stalled


@pytest.fixture
async def disk():
    threads = Threads()
    yield Disk(Traffic(threads))
    await threads.close()


def answer(value):
    yield value


async def test_a_crowd_of_calls_shares_its_timers(disk, monkeypatch):
    loop, timers = asyncio.get_running_loop(), []
    call_at = loop.call_at
    monkeypatch.setattr(loop, "call_at", lambda *args, **kwargs: timers.append(args) or call_at(*args, **kwargs))
    assert await asyncio.gather(*(disk.call(answer, number) for number in range(2000))) == list(range(2000))
    assert len(timers) < 1000


async def test_each_call_that_hangs_is_given_up_and_others_go_on(disk):
    released = threading.Event()

    def hang(folder):
        yield folder
        released.wait()

    disk.patience = 0.5
    try:
        for folder in ("/first", "/second"):
            with pytest.raises(Stalled):
                await disk.call(hang, folder)
            assert disk.is_stuck(folder)
            assert await Disk(disk.traffic).call(answer, 1) == 1
    finally:
        released.set()
