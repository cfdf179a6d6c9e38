"""Polling and fetching on OpenSSH and MinIO, over loopback. The servers are those of the tests."""

import asyncio
import contextlib
import importlib.util
import os
import shutil
import time
from pathlib import Path

import filecue

from harness import FILECUE, MB, Agent, Figure, fill, fresh, medians, memory_of, seconds, until

_MANY, _SMALL = 20_000, 1000


def _places():
    """Loaded by its path, since the tests have a `harness` of their own."""
    spec = importlib.util.spec_from_file_location("places", Path(__file__).parent.parent / "tests/places.py")
    spec.loader.exec_module(places := importlib.util.module_from_spec(spec))
    os.environ.update(places.AWS)
    return places


@contextlib.contextmanager
def _running(server):
    server.start()
    try:
        yield server
    finally:
        server.kill()


def _command(work, place, pattern, *flags):
    (config := work / "remotes.toml").write_text(place.toml)
    return [FILECUE, "wait", f"{place.url}/{pattern}", "--config", config, "--settle", "0", "--timeout", "0", *flags]


def _in_the_library(place, pattern, **options):
    """With its own login, as the peer has, but in a process that has started."""
    began = time.perf_counter()
    wait = filecue.wait(f"{place.url}/{pattern}", remotes=place.remotes, settle=0, timeout=0, batch=True, **options)
    result = asyncio.run(wait)
    assert bool(result) == ("fetch" in options) and not result.unavailable, result
    return time.perf_counter() - began


def _polls(work, place, peer_name, peer, limit):
    state = fresh(work / "remote-state") / "state.db"
    command = _command(work, place, "many/*", "--state", state)
    seconds([*command, "--existing", "--batch"]), _in_the_library(place, "many/*", state=state)
    poll, whole, theirs = medians(
        5, lambda: _in_the_library(place, "many/*", state=state), lambda: seconds(command, expect=1), peer
    )
    yield Figure(f"An unchanged poll of {_MANY:,} files on {place.kind}", poll, "s", peer_name, theirs, limit)
    yield Figure("The same as a command", whole, "s", peer_name, theirs)


def _fetches(work, place, peer_name, peer, limits):
    got = work / "got"
    for folder, about, limit in zip(("big", "small"), ("200 MB", f"{_SMALL:,} small files"), limits, strict=True):
        command = _command(work, place, f"{folder}/*", "--no-remember", "--existing", "--batch", "--fetch", got)
        options = {"remember": False, "existing": True}
        ours, whole, theirs = medians(
            5,
            lambda: _in_the_library(place, f"{folder}/*", fetch=fresh(got), **options),  # noqa: B023
            lambda: fresh(got) and seconds(command),  # noqa: B023
            lambda: peer(folder, fresh(got)),  # noqa: B023
        )
        yield Figure(f"Fetching {about} from {place.kind}", ours, "s", peer_name, theirs, limit)
        yield Figure("The same as a command", whole, "s", peer_name, theirs)
    big, less = (
        memory_of(_command(work, place, name, "--no-remember", "--fetch", fresh(got))).largest
        for name in ("big/a", "less/a")
    )
    yield Figure(f"Memory for 200 MB from {place.kind}", big, "MB", "for 20 MB", less, 1.2)
    toml = f"{place.toml}[monitors.m]\npath = '{place.url}/small/*'\nsettle = 0\nexisting = true\nrun = ['true']"
    with Agent(fresh(work / "remote-agent"), toml) as agent:
        until(lambda: agent.query("SELECT count(finished) FROM runs") == _SMALL, pause=0.2)
        took = agent.query("SELECT max(finished) - min(started) FROM runs")
    yield Figure(f"{_SMALL:,} files on {place.kind}, a command each", _SMALL / took, "/s")


def _put_files(place):
    place.put("big/a", os.urandom(200 * MB)), place.put("less/a", os.urandom(20 * MB))
    for number in range(_SMALL):
        place.put(f"small/{number}.csv", os.urandom(1000))


def sftp(work):
    if not shutil.which("sshd"):
        yield Figure("SFTP", 0, "s", "sshd")
        return
    places = _places()
    with _running(places.Sshd(fresh(work / "sshd"))) as server:
        place = places.SftpFolder(fresh(work / "sftp"), server)
        _put_files(place), fill(place.top / "many", _MANY)
        client = ["sftp", "-F", "none", "-b", "-", "-i", server.key_file, "-P", str(server.port)]
        client += [f"-oUserKnownHostsFile={place.known_hosts}", f"{server.user}@127.0.0.1"]

        def peer(line):
            return seconds(client, input=line.encode())

        yield from _polls(work, place, "sftp's ls -l", lambda: peer(f"ls -l {place.top}/many"), 2)
        yield from _fetches(work, place, "sftp", lambda name, to: peer(f"get {place.top}/{name}/* {to}"), (1.5, 3))


def s3(work):
    if not (shutil.which("minio") and shutil.which("rclone")):
        yield Figure("S3", 0, "s", "minio and rclone")
        return
    places = _places()
    with _running(places.Minio(fresh(work / "minio"))) as server:
        place = places.Bucket(server)
        _put_files(place), place.fill("many", _MANY)
        client = ["rclone", "--config", os.devnull, "--s3-provider", "Minio", "--s3-env-auth", "--use-server-modtime"]
        client += ["--s3-endpoint", place.remotes["there"]["endpoint"]]
        env = {name: value for name, value in os.environ.items() if name != "AWS_CA_BUNDLE"}

        def peer(verb, name, *more):
            return seconds([*client, verb, f":s3:{place.name}/{name}", *more], env=env)

        yield from _polls(work, place, "rclone lsjson", lambda: peer("lsjson", "many", "--no-mimetype"), 3)
        yield from _fetches(work, place, "rclone copy", lambda name, to: peer("copy", name, to), (None, None))
