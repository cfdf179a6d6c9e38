"""What counts as a change, over every backend."""

import os
import shutil

import pytest


def overwrite_in_place(path, data):
    before = path.stat()
    with path.open("r+") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


async def test_create_modify_delete(site, probe):
    async with probe.watching():
        path = site.write("in/a", "one")
        assert await probe.take() == ["create a"]
        assert (probe.taken[0].path, probe.taken[0].size) == (path, 3)
        with path.open("a") as file:
            file.write("two")
        assert await probe.take() == ["modify a"]
        path.unlink()
        assert await probe.take() == ["delete a"]


async def test_changes_between_runs(site, probe):
    site.write("in/kept"), site.write("in/edited"), site.write("in/deep/gone")
    await probe.baseline()
    site.write("in/edited", "more"), site.write("in/deep/er/new")
    (site / "in/deep/gone").unlink()
    async with probe.watching():
        assert await probe.take(3) == ["create deep/er/new", "delete deep/gone", "modify edited"]


async def test_old_mtime_is_still_a_create_and_an_older_one_a_modify(site, probe):
    os.utime(site.write("a"), (2000, 2000))
    async with probe.watching():
        (site / "a").rename(site / "in/a")
        assert await probe.take() == ["create a"]
        os.utime(site / "in/a", (1000, 1000))
        assert await probe.take() == ["modify a"]


async def test_chmod_and_a_new_link_are_no_change(site, probe):
    async with probe.watching():
        path = site.write("in/a")
        await probe.take()
        path.chmod(0o600)
        os.link(path, site / "link")
        site.write("in/z")
        assert await probe.take() == ["create z"]


@pytest.mark.parametrize("event", ["create", "modify"])
async def test_a_replacement_is_reported_once(site, probe, event):
    probe.use("in/*", events=[event])
    site.write("in/daily.csv", "monday")
    await probe.baseline()
    (site / "in/daily.csv").unlink()  # The next file is likely to get this inode.
    site.write("in/daily.csv", "tuesday")
    async with probe.watching():
        assert await probe.take() == [f"{event} daily.csv"]


async def test_a_rename_is_a_delete_and_a_create(site, probe):
    site.write("in/a")
    await probe.baseline()
    async with probe.watching():
        (site / "in/a").rename(site / "in/b")
        assert await probe.take(2) == ["create b", "delete a"]


async def test_a_folder_moved_in_and_out_gives_a_change_for_each_file(site, probe):
    site.write("batch/a"), site.write("batch/deep/b")
    async with probe.watching():
        (site / "batch").rename(site / "in/batch")
        assert await probe.take(2) == ["create batch/a", "create batch/deep/b"]
        (site / "in/batch").rename(site / "batch")
        assert await probe.take(2) == ["delete batch/a", "delete batch/deep/b"]


async def test_files_written_straight_into_new_folders(site, probe):
    async with probe.watching():
        for number in range(100):
            site.write(f"in/{number}/deep/a")
        assert await probe.take(100) == sorted(f"create {number}/deep/a" for number in range(100))


async def test_an_editors_save_is_no_delete(site, probe):
    probe.use("in/*", settle=0.5)
    async with probe.watching():
        site.write("in/a")
        await probe.take()
        (site / "in/a").rename(site / "in/a~")
        site.write("in/a", "saved")
        assert await probe.take() == ["modify a"]


async def test_a_write_before_the_acknowledgement_is_the_next_change(site, probe):
    async with probe.watching() as changes:
        site.write("in/a", "1")
        first = await anext(changes)
        site.write("in/a", "22")
        await changes.ack(first)
        assert await probe.take() == ["modify a"]
        assert (first.size, probe.taken[0].size) == (1, 2)


async def test_a_change_that_is_not_listened_for_advances_the_snapshot(site, probe):
    probe.use("in/*", events=["delete"])
    await probe.baseline()
    site.write("in/a")
    assert await probe.look() == []
    (site / "in/a").unlink()
    assert await probe.look() == ["delete a"]


async def test_content_decides_when_asked(site, probe):
    probe.use("in/*", compare="content")
    path = site.write("in/a", "same")
    await probe.baseline()
    path.touch()
    assert await probe.look() == []
    site.write("resent", "same").rename(path)
    assert await probe.look() == []
    async with probe.watching():
        overwrite_in_place(path, "SAME")
        assert await probe.take() == ["modify a"]


async def test_min_size(site, probe):
    probe.use("in/*", min_size=3)
    await probe.baseline()
    for content, expected in (("12", []), ("123", ["create a"]), ("1", []), ("1234", ["modify a"]), ("", [])):
        site.write("in/a", content)
        assert await probe.look() == expected
    (site / "in/a").unlink()
    assert await probe.look() == ["delete a"]


async def test_growing_to_min_size_is_a_modify_for_one_that_hears_only_that(site, probe):
    probe.use("in/*", min_size=3, events=["modify"])
    site.write("in/a", "1")
    await probe.baseline()
    async with probe.watching():
        site.write("in/a", "123")
        assert await probe.take() == ["modify a"]


async def test_a_folder_that_does_not_exist_yet_is_waited_for(site, probe):
    probe.use("in/later/*")
    site.write("made/old")
    await probe.baseline()
    async with probe.watching():
        (site / "made").rename(site / "in/later")
        assert await probe.take() == ["create later/old"]


async def test_a_root_that_is_deleted_and_made_again(site, probe):
    async with probe.watching():
        site.write("in/a")
        await probe.take()
        shutil.rmtree(site / "in")
        assert await probe.take() == ["delete a"]
        site.write("in/b")
        assert await probe.take() == ["create b"]


@pytest.mark.parametrize("name", ["two words", "line\nbreak", "-rf", "'\"$(x)", "é.csv", os.fsdecode(b"caf\xe9")])
async def test_odd_names(site, probe, name):
    async with probe.watching():
        site.write(f"in/{name}")
        assert await probe.take() == [f"create {name}"]


async def test_one_write_in_a_folder_of_many_pages(site, probe):
    for number in range(5000):
        site.write(f"in/{number}")
    await probe.baseline()
    site.write("in/2500", "changed")
    (site / "in/77").unlink()
    assert await probe.look() == ["delete 77", "modify 2500"]
    assert await probe.look() == []
