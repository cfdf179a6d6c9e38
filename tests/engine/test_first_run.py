"""The baseline, and edits to a named monitor."""

import asyncio

import pytest


async def test_existing_reports_the_baseline_on_any_later_run_and_once(site, probe):
    site.write("in/old")
    await probe.baseline()
    assert probe.result.first_run
    assert await probe.look(existing=True) == ["create old"]
    assert not probe.result.first_run
    assert await probe.look(existing=True) == []


async def test_one_named_file_is_expected(site, probe):
    probe.use("in/PAY.csv")
    site.write("in/PAY.csv")
    await asyncio.sleep(0.15)
    assert await probe.look() == ["create PAY.csv"]


async def test_a_file_that_changed_just_before_the_first_run_is_new(site, probe):
    probe.use("in/*", settle=1)
    site.write("in/a")
    assert await probe.look() == ["create a"]


async def test_a_file_that_is_open_at_the_first_run_is_new(site, probe):
    with (site / "in/a").open("w") as writer:
        await probe.baseline()
        writer.write("late")
    assert await probe.look() == ["create a" if probe.sees_writers else "modify a"]


async def test_an_edit_keeps_history_and_invents_nothing(site, probe):
    for name in ("kept.csv", "dropped.txt", "joins.xml"):
        site.write(f"in/{name}")
    probe.use("in/*.csv", "in/*.txt", name="edited")
    await probe.baseline()
    site.write("in/new.csv"), site.write("in/kept.csv", "edited")
    await asyncio.sleep(0.15)
    probe.use("in/*.csv", "in/*.xml", name="edited")
    assert await probe.look() == ["create new.csv", "modify kept.csv"]
    assert await probe.look(existing=True) == ["create joins.xml"]


@pytest.mark.parametrize("names", [("one", "two"), (None, "two")])
async def test_each_name_has_its_own_snapshot(site, probe, names):
    for name in names:
        await probe.look(name=name)
    site.write("in/a")
    assert [await probe.look(name=name) for name in names * 2] == [["create a"], ["create a"], [], []]


async def test_a_plain_folder_that_is_away_at_the_start_is_not_taken_for_an_expected_file(site, probe):
    probe.use("in", events=["create"])
    site.write("in/old")
    await probe.baseline()
    (site / "in").rename(site / "away")
    probe.use("in", events=["create"], settle=1)
    async with probe.watching():
        (site / "away").rename(site / "in")
        site.write("in/z")
        assert await probe.take() == ["create z"]
