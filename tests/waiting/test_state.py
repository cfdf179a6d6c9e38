"""The state file: private, migrated, shared, and left alone when it cannot be used."""

import asyncio
import contextlib
import os
import shutil
import sys

import pytest

from filecue.store import opening
from filecue.store.database import Database

from harness import names, until
from namespaces import Share, tmpfs

ONCE = ("wait", "in/*", "--settle", "0", "--timeout", "0")


def test_it_is_private_to_its_user(site):
    site.waiting("in/*")
    assert {path.stat().st_mode & 0o077 for path in (site.state.parent, *site.state.parent.iterdir())} == {0}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda site: site.state.write_text("not a database\n" * 100), "is damaged"),
        (lambda site: os.truncate(site.state, 6000), "is damaged"),
        (lambda site: site.execute("PRAGMA user_version = 99"), "from a newer filecue"),
        (lambda site: (site.state.unlink(), site.execute("CREATE TABLE mine (a)")), "another program's"),
    ],
    ids=["overwritten", "cut short", "newer", "foreign"],
)
def test_one_that_cannot_be_used_is_named_and_left_as_it_was(site, spoil, cause):
    site.cli(*ONCE, code=1)
    spoil(site)
    before = site.state.read_bytes()
    assert cause in site.cli(*ONCE, code=4).stderr
    assert site.state.read_bytes() == before


@pytest.mark.private
@pytest.mark.needs("bindfs")
def test_a_network_mount_is_refused(site):
    Share(site)
    assert "network or FUSE mount" in site.cli(*ONCE, "--state", "share/state.db", code=4).stderr
    assert site.files("server") == []


@pytest.mark.private
def test_a_full_disk_is_named_and_loses_nothing(site):
    disk = tmpfs(site.state.parent, "1m")
    site.cli(*ONCE, code=1)
    site.write("in/a")
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(1 << 20))
    assert "its disk is full" in site.cli(*ONCE, code=4).stderr
    (disk / "filler").unlink()
    assert names(site.cli(*ONCE).stdout.splitlines()) == ["a"]


def test_every_earlier_format_migrates_to_the_same_schema_with_its_rows(tmp_path, monkeypatch):
    scripts, real = sorted(os.listdir(opening.MIGRATIONS)), opening.MIGRATIONS
    schemas = []
    for number, script in enumerate(scripts):
        shutil.copy(f"{real}/{script}", tmp_path)
        monkeypatch.setattr(opening, "MIGRATIONS", str(tmp_path))
        with contextlib.closing(opening.connect(f"{tmp_path}/{number}.db", bool)) as db:
            db.execute("INSERT INTO snapshots (owner, name, criteria, min_size, used) VALUES ('wait', 'n', '', 0, 0)")
        monkeypatch.undo()
        with contextlib.closing(opening.connect(f"{tmp_path}/{number}.db", bool)) as db:
            assert db.execute("SELECT name, user_version FROM snapshots, pragma_user_version").fetchall() == [
                ("n", len(scripts))
            ]
            schemas.append(db.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall())
    assert all(schema == schemas[-1] for schema in schemas)


def test_a_long_baseline_locks_nobody_out_and_its_start_survives_a_crash(site):
    for number in range(40):
        site.write(f"big/{number}/old")
    stops_half_way = """
import time, filecue.cli.main, filecue_backends.local.scan as scan
real, opened = scan.open_folder, []
scan.open_folder = lambda path: opened.append(path) or time.sleep(1000 * (len(opened) > 25)) or real(path)
filecue.cli.main.main()
"""
    big = ("wait", "big/**", "--settle", "0", "--timeout", "0", "--batch")
    scanning = site.spawn(sys.executable, "-c", stops_half_way, *big[:4])
    until(lambda: site.query("SELECT count(*) FROM files"))
    site.write("in/a")
    site.cli(*ONCE, "--existing")
    scanning.kill()
    for number in range(40):
        site.write(f"big/{number}/new")
    assert names(site.cli(*big).stdout.splitlines()) == ["new"] * 40


def test_retention_drops_a_snapshot_that_nothing_uses(site):
    site.cli(*ONCE, "--name", "old", code=1)
    site.execute("UPDATE snapshots SET used = used - 3 * 86400")
    site.cli(*ONCE, "-fmr", "4", code=1)
    assert site.query("SELECT count(*) FROM snapshots") == 2
    site.cli(*ONCE, "-fmr", "2", code=1)
    assert site.json(*ONCE, "--name", "old", code=1)["first_run"]


def test_reset_forgets_the_snapshot_of_a_wait(site):
    site.cli(*ONCE, "--name", "mine", code=1)
    site.cli("reset", "mine")
    assert site.json(*ONCE, "--name", "mine", code=1)["first_run"]


async def test_a_commit_is_synced_unless_no_write_in_it_needs_that(tmp_path):
    def is_synced(db):
        return db.execute("PRAGMA synchronous").fetchone()[0] == 2

    db = Database(str(tmp_path / "state.db"))
    await db.open()

    def lingering(function):
        return db.write_alike(lambda connection, items: [function(connection)] * len(items), None, linger=0.003)

    for write in (db.write, lingering):
        assert [await db.write_unsynced(is_synced), await write(is_synced)] == [False, True]
        assert await asyncio.gather(write(is_synced), db.write_unsynced(is_synced)) == [True, True]
    await db.close()


async def test_a_write_lingers_no_longer_for_one_before_it_that_may(tmp_path):
    def write(linger):
        return db.write_alike(lambda _, items: items, linger, linger=linger)

    db = Database(str(tmp_path / "state.db"))
    await db.open()
    try:
        assert await asyncio.gather(write(3600), write(0.001), write(3600)) == [3600, 0.001, 3600]
    finally:
        await db.close()
