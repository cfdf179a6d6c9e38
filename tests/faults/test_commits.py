"""Writes to the state are committed in order and settled, whatever happens around them."""

import asyncio

import pytest

from filecue.model.errors import WriteRefusedError
from filecue.store.database import Database


def pause(db, source):
    return db.execute("INSERT INTO paused (source) VALUES (?)", (source,)).rowcount


@pytest.mark.parametrize("turns", range(3))
async def test_cancelling_every_task_loses_no_write_and_stalls_none(tmp_path, turns):
    db = Database(str(tmp_path / "state.db"))
    await db.open()
    others, first = asyncio.all_tasks(), db.write(pause, "first")
    for _ in range(turns):
        await asyncio.sleep(0)
    for task in asyncio.all_tasks() - others:
        task.cancel()
    try:
        assert await asyncio.wait_for(asyncio.gather(first, db.write(pause, "second")), 20) == [1, 1]
    finally:
        await db.close()


async def test_a_refused_write_fails_alone_and_the_others_keep_their_order(tmp_path):
    def pause_each(connection, sources):
        return [pause(connection, source) for source in sources]

    db = Database(str(tmp_path / "state.db"))
    await db.open()
    written = [db.write_alike(pause_each, source) for source in "abac"]
    await db.close()
    assert [type(one.exception() or one.result()) for one in written] == [int, int, WriteRefusedError, int]
