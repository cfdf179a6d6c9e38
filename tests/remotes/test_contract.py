"""What `FileSystem` and `Endpoint` promise, asked of this host, of OpenSSH and of MinIO alike."""

import asyncio
import contextlib
import hashlib
import itertools
import os
import random

import pytest

from filecue.api import keywords
from filecue.model.options import MonitorOptions
from filecue.runtime.engine import Engine
from filecue_backends.endpoint import Changed, blocks_of, digest_of
from filecue_backends.filesystem import Confined, Move, Target, Unreachable, Version
from filecue_backends.listing import Listed, Missing, Names, Page, Unavailable, Visit
from filecue_backends.paths import Excluded, split

ODD = ["a b", "new\nline", "tab\t", "100%20", "a+b?#&=", "é", "-rf", "back\\slash", "*", "~"]


@contextlib.asynccontextmanager
async def files_of(place):
    _, settings = keywords.read(MonitorOptions, (place.url,), {"remotes": place.remotes}, keywords.MonitorKeywords)
    async with Engine.open(settings, remembers=False) as engine:
        yield engine.files()


async def survey(fs, folder, regex=""):
    listing, found = fs.survey([Visit(folder, Names(regex), True, None)], Excluded(), None), []
    while not listing.finished:
        found += await listing.next()
    return found


def stats_in(findings):
    pages = [page.columns() for page in findings if isinstance(page, Page)]
    return {os.fsdecode(name): tuple(stat) for page in pages for name, *stat in zip(*page, strict=True)}


async def look(fs, *paths):
    folder = split(paths[0])[0]
    looked = await fs.look([Target(folder, [split(path)[1] for path in paths], (folder,))], Excluded(), probe=True)
    return [looked[path] for path in paths]


async def stat(fs, path):
    return (await look(fs, path))[0].stat


async def move_of(fs, source, target, **more):
    ends = (Confined(path, split(path)[0]) for path in (source, target))
    return Move(*ends, Version(await stat(fs, source)), "tag", **more)


async def test_a_listing_has_the_wanted_files_as_a_look_sees_them(place):
    paths = [place.put(f"in/{name}.csv", name) for name in ODD]
    place.put("in/other.txt"), place.put("in/sub/deep.csv"), place.put("inn/beside.csv")
    async with files_of(place) as fs:
        found = await survey(fs, f"{place.url}/in", r"(?s).*\.csv")
        assert isinstance(found[0], Listed) and (found[0].files, found[0].subfolders) == (len(ODD), {"sub": False})
        assert stats_in(found) == {split(path)[1]: (await stat(fs, path)).as_tuple() for path in paths}
        assert [(await fs.read(path, await stat(fs, path), 99)).data.decode() for path in paths] == ODD
        assert sorted(await fs.names(f"{place.url}/in", None)) == sorted([*stats_in(found), "other.txt"])


async def test_a_listing_of_many_is_whole_and_differs_only_when_a_file_does(place):
    names = place.fill("in", 1100)
    async with files_of(place) as fs:
        before = await survey(fs, f"{place.url}/in")
        assert stats_in(before).keys() == names and before[1:] == (await survey(fs, f"{place.url}/in"))[1:]
        place.put("in/7", "y"), place.remove("in/8")
        *looked, absent = await look(fs, *(f"{place.url}/in/{name}" for name in [*names - {"8"}, "8"]))
        after = stats_in(await survey(fs, f"{place.url}/in"))
    assert {name for name, its in stats_in(before).items() if after.get(name) != its} == {"7", "8"}
    assert sorted(seen.stat.as_tuple() for seen in looked) == sorted(after.values()) and absent.kind == "absent"


async def test_what_is_not_there_is_told_from_what_is(place):
    file, folder = place.put("in/ab"), f"{place.url}/in"
    async with files_of(place) as fs:
        assert await survey(fs, f"{place.url}/i") == [Missing(f"{place.url}/i")]
        assert [seen.kind for seen in await look(fs, file, file[:-1])] == ["file", "absent"]
        assert [seen.kind for seen in await fs.look_up([file, f"{place.url}/no/such"])] == ["file", "absent"]
        resolved = [await fs.resolve(path, path) for path in (folder, file, file + "c")]
        assert [one[1:3] for one in resolved] == [(True, True), (False, True), (False, False)]


async def test_a_server_that_is_away_is_never_taken_for_an_empty_one(remote):
    file = remote.put("in/a")
    async with files_of(remote) as fs:
        move = await move_of(fs, file, f"{remote.url}/done/a")
        remote.line.close()
        assert [type(one) for one in await survey(fs, f"{remote.url}/in")] == [Unavailable]
        assert [seen.kind for seen in await look(fs, file)] == ["unknown"]
        for call in (fs.move([move], Excluded()), fs.read(file, move.version.stat, 9), fs.look_up([file])):
            with pytest.raises(Unreachable):
                await call


@pytest.mark.parametrize("size", [0, 1, 1 << 20, (9 << 20) + 1])
async def test_content_is_that_of_exactly_one_version(place, size):
    path = place.put("a", data := random.Random(size).randbytes(size))
    async with files_of(place) as fs:
        first = await stat(fs, path)
        assert (await fs.digest(path, first, "md5")).data == hashlib.md5(data).digest()
        assert (await fs.read(path, first, size)).data == data
        assert "larger than the limit" in (await fs.read(path, first, size - 1)).problem
        place.put("a", b"y" * (size or 1))
        assert await fs.digest(path, first, "md5") == await fs.read(path, first, size) == (None, "")
        place.remove("a")
        with pytest.raises(Changed):
            await digest_of((await fs.endpoint(path)).blocks(path, first))


async def test_a_file_that_is_written_while_it_is_read_gives_no_mixture(place):
    path, old = place.put("a", "o" * (20 << 20)), hashlib.sha256(b"o" * (20 << 20)).digest()
    async with files_of(place) as fs:
        content, so_far = (await fs.endpoint(path)).blocks(path, await stat(fs, path)), hashlib.sha256()
        so_far.update(await anext(content))
        if place.kind == "s3":  # MinIO lets the writer wait for the reader.
            writing = asyncio.create_task(asyncio.to_thread(place.put, "a", "n" * (20 << 20)))
        else:
            with (place.top / "a").open("r+b") as file:
                file.write(b"n" * (20 << 20))
        with contextlib.suppress(Changed, Unreachable):
            async for block in content:
                so_far.update(block)
            assert (place.kind, so_far.digest()) == ("s3", old)
        if place.kind == "s3":
            await writing


@pytest.mark.parametrize("size", [0, 3, (9 << 20) + 1])
async def test_a_draft_shows_only_once_it_is_published_and_overwrites_only_if_it_may(place, size):
    target, data = f"{place.url}/new/folder/a", random.Random(size).randbytes(size)
    async with files_of(place) as fs:
        end = await fs.endpoint(target)
        ticket = await end.stage(target, "one", blocks_of(data), size)
        assert await end.stat(target) is None and all(".filecue-" in name for name in place.files())
        assert await end.publish(target, ticket) and os.fsencode(place.get("new/folder/a")) == data
        place.remove("new/folder/a")
        assert not await end.publish(target, ticket) and place.files() == []
        place.put("new/folder/a", "theirs")
        tickets = [await end.stage(target, tag, blocks_of(b"ours"), 4) for tag in ("two", "three")]
        with pytest.raises(FileExistsError):
            await end.publish(target, tickets[0])
        await end.abandon(target, tickets[0])
        assert place.get("new/folder/a") == "theirs" and await end.publish(target, tickets[1], overwrite=True)
    assert (place.files(), place.get("new/folder/a")) == (["new/folder/a"], "ours")


@pytest.fixture(params=["within", "home", "back"])
def ends(request, place, place_of):
    """The places that a file moves from and to."""
    home = place_of("local", "home")
    return {"within": (place, place), "home": (place, home), "back": (home, place)}[request.param]


@pytest.mark.parametrize("data", ["", "data"])
async def test_a_move_overwrites_nothing_and_can_be_repeated(place, ends, data):
    source, target = ends
    async with files_of(place) as fs:
        for name in ("a.csv", "a.tag.csv"):
            move = await move_of(fs, source.put("in/a.csv", data or ""), f"{target.url}/done/deep/a.csv")
            move = move._replace(tag="tag" if "tag" in name else "first")
            if "tag" in name:
                target.put("done/deep/a.csv", "another file")
            (moved,), (again,) = await fs.move([move], Excluded()), await fs.move([move], Excluded())
            assert moved.target == again.target == f"{target.url}/done/deep/{name}"
            assert moved.landed.stat == await stat(fs, moved.target)
            assert (source.files("in"), target.get(f"done/deep/{name}")) == ([], data)
        move = await move_of(fs, source.put("in/b"), f"{target.url}/done/deep/a.csv", needs_its_name=True)
        assert (await fs.move([move], Excluded()))[0].problem == "another file has its name"
    assert (source.files("in"), target.files("done/deep")) == (["b"], ["a.csv", "a.tag.csv"])
    assert target.get("done/deep/a.csv") == "another file"


async def test_a_move_leaves_another_version_where_it_is_and_its_sibling_too(place, ends):
    source, target = ends
    async with files_of(place) as fs:
        first = await move_of(fs, source.put("in/a", "old"), f"{target.url}/done/a")
        second = await move_of(fs, source.put("in/a.ok"), f"{target.url}/done/a.ok", leader=first.source.path)
        source.put("in/a", "new")
        assert [moved.target for moved in await fs.move([first, second], Excluded())] == [None, None]
    assert (source.files("in"), source.get("in/a"), target.files("done")) == (["a", "a.ok"], "new", [])


@pytest.mark.parametrize("is_resent", [False, True], ids=["", "resent"])
@pytest.mark.parametrize("way", ["within", "home", "back"])
async def test_a_move_survives_being_cut_short_after_any_request(remote, place_of, requests, way, is_resent):
    home = place_of("local", "home")
    source, target = {"within": (remote, remote), "home": (remote, home), "back": (home, remote)}[way]
    async with files_of(remote) as fs:
        for last in itertools.count(1):
            move = await move_of(fs, source.put(f"in/{last}/a", "old"), f"{target.url}/done/{last}/a")
            requests.fail_after(last)
            with contextlib.suppress(Unreachable):
                await fs.move([move], Excluded())
            has_failed = requests.has_failed
            requests.mend()
            if is_resent:
                source.put(f"in/{last}/a", "newer")
            (moved,) = await fs.move([move], Excluded())
            assert [source.get(f"in/{last}/{name}") for name in source.files(f"in/{last}")] == ["newer"] * is_resent
            arrived = [name for name in target.files(f"done/{last}") if not (is_resent and name.endswith(".part"))]
            assert [target.get(f"done/{last}/{name}") for name in arrived] == ["old"] * bool(moved.target)
            assert moved.target == move.target.path or (is_resent and has_failed and not moved.problem)
            if not has_failed:
                break
    assert last > 3


@pytest.mark.parametrize("way", ["within", "home"])
async def test_a_file_that_is_swapped_at_any_moment_of_a_move_is_not_lost(sftp, place_of, monkeypatch, way):
    from filecue_backends.remote.sftp_session import Session

    target, ask, left = sftp if way == "within" else place_of("local", "home"), Session.ask, [0]

    async def asked(session, request):
        left[0] -= 1
        if left[0] == 0:
            sftp.put(f"in/{last}/a", "newer")
        return await ask(session, request)

    monkeypatch.setattr(Session, "ask", asked)
    async with files_of(sftp) as fs:
        for last in itertools.count(1):
            move = await move_of(fs, sftp.put(f"in/{last}/a", "old"), f"{target.url}/done/{last}/a")
            left[0] = last
            await fs.move([move], Excluded())
            if left[0] > 0:
                break
            assert [sftp.get(f"in/{last}/{name}") for name in sftp.files(f"in/{last}")] == ["newer"]
            assert [target.get(f"done/{last}/{name}") for name in target.files(f"done/{last}")] in ([], ["old"])
    assert last > 5
