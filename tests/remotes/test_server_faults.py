"""Servers that die, hang, or give odd answers."""

import contextlib
import http.server
import threading
import time
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

import filecue

from harness import until

JOB = "settle = 0\npoll = 0.1\nexisting = true\nevents = ['create', 'delete']\nshell = 'echo $FILECUE_EVENT >> log'"


def comes_through(site, remote, begin, end, reason):
    remote.put("in/a"), remote.put("in/sub/b")
    site.agent(f"{remote.toml}[monitors.m]\npath = '{remote.url}/in/**'\n{JOB}"), site.wait_for_ends(2)
    begin()
    lost = site.monitor("m", lambda monitor: any(reason in one["reason"] for one in monitor["unavailable"]))
    assert lost["unavailable"][0]["path"].startswith(f"{remote.url}/in")
    end(), remote.put("in/c"), site.wait_for_ends(3), site.monitor("m", lambda monitor: not monitor["unavailable"])
    assert site.lines("log") == ["create"] * 3


def test_a_server_that_hangs(site, remote):
    remote.remotes["there"]["timeout"] = 2
    comes_through(site, remote, remote.line.silence, remote.line.resume, "it does not answer")


@pytest.mark.parametrize(
    "kind",
    [pytest.param("sftp", marks=pytest.mark.needs("sshd")), pytest.param("s3", marks=pytest.mark.needs("minio"))],
)
def test_a_server_that_is_killed(site, place_of, own_server, kind):
    server = own_server(kind)
    comes_through(site, place_of(kind, server=server), server.kill, server.start, "connect")


@pytest.mark.parametrize("mode", [0o000, 0o400])
def test_a_folder_that_is_closed_to_us_has_lost_no_file(site, sftp, mode):
    (top := sftp.top / "in").mkdir()
    for number in range(20):
        sftp.put(f"in/{number}")
    wait = ("wait", f"{sftp.url}/in/*", "--config", site.write("agent.toml", sftp.toml), "--event", "delete")
    wait += ("--settle", 0, "--timeout", 0)
    site.cli(*wait, code=1), top.chmod(mode)
    try:
        done = site.cli(*wait, code=None)
    finally:
        top.chmod(0o700)
    assert done.stdout == "" and "Permission denied" in done.stderr


async def test_a_listing_that_breaks_off_gives_no_delete(site, remote):
    remote.fill("in", 1100)
    options = {"state": site.state, "remotes": remote.remotes, "settle": 0, "timeout": 0, "events": "delete"}
    assert not await filecue.wait(f"{remote.url}/in/*", **options)
    remote.line.cut(after=remote.line.carried // 4 if remote.kind == "sftp" else 100_000)
    result = await filecue.wait(f"{remote.url}/in/*", **options)
    assert not (result or result.pending) and (result.unavailable or remote.kind == "s3")  # botocore tries again.


def test_a_slow_line_is_no_hang_and_a_wait_ends_on_one_that_is(site, sftp):
    sftp.put("a", "x" * (3 << 20))
    wait = ("wait", f"{sftp.url}/a", "--config", "agent.toml", "--settle", 0, "--timeout", 0, "--no-remember")
    site.configure(sftp.toml + "timeout = 3"), sftp.line.silence(after=600_000)
    slow = site.start(*wait, "--fetch", "got")
    for _ in range(4):  # Longer than the timeout in all, with progress in between.
        until(lambda: sftp.line.is_silent), time.sleep(1)
        sftp.line.resume(), sftp.line.silence(after=600_000)
    sftp.line.resume()
    assert slow.end() == 0 and site.files("got") == ["a"]
    site.configure(sftp.toml), sftp.line.silence()
    assert "it does not answer" in site.cli(*wait, code=4, timeout=28).stderr


async def test_a_bucket_that_has_gone_is_no_empty_bucket(site, bucket):
    bucket.put("a")
    options = {
        "state": site.state,
        "remotes": bucket.remotes,
        "settle": 0,
        "timeout": 0,
        "events": ["create", "delete"],
    }
    assert await filecue.wait(f"{bucket.url}/a", **options)
    bucket.remove("a"), bucket.client.delete_bucket(Bucket=bucket.name)
    result = await filecue.wait(f"{bucket.url}/a", **options)
    assert not result and "NoSuchBucket" in result.unavailable[0].reason


@contextlib.contextmanager
def stand_in(keys, listing=None):
    """For keys that Amazon takes and MinIO does not. Each has itself for its content."""

    def listed(prefix):
        below = {key[len(prefix) :].partition("/")[:2] for key in keys if key.startswith(prefix)}
        facts = "<LastModified>2020-01-01T00:00:00.000Z</LastModified><ETag>e</ETag>"
        file = "<Contents><Key>{0}</Key><Size>{1}</Size>" + facts + "</Contents>"
        folder = "<CommonPrefixes><Prefix>{0}/</Prefix></CommonPrefixes>"
        rows = ((folder if slash else file).format(prefix + name, len(prefix + name)) for name, slash in below)
        return f"<ListBucketResult><IsTruncated>false</IsTruncated>{''.join(rows)}</ListBucketResult>"

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            key, query = unquote(url.path).removeprefix("/lake/"), parse_qs(url.query, keep_blank_values=True)
            body = (listing or listed(query["prefix"][0]) if query else key).encode()
            self.send_response(200 if query or key in keys else 404), self.send_header("Content-Length", len(body))
            self.send_header("Last-Modified", "Wed, 01 Jan 2020 00:00:00 GMT"), self.send_header("ETag", "e")
            self.end_headers(), self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"lake": {"url": "s3://lake", "endpoint": f"http://127.0.0.1:{server.server_port}"}}
        server.shutdown()


async def test_no_key_leads_out_of_the_fetch_folder_or_blinds_the_wait(site):
    good = ["in//twice", "in/twice", "in/plain", "in/" + "n" * 300]
    with stand_in([*good, "in/../../out", "in/./dot", "in/.."]) as remotes:
        options = {"remember": False, "remotes": remotes, "settle": 0, "batch": True, "fetch": site / "deep/got"}
        result = await filecue.wait("s3://lake/in/**", "s3://lake/in/.*/**", "s3://lake/in/.*", **options)
    assert {one.url: one.path.read_text() for one in result.changes} == {f"s3://lake/{key}": key for key in good}
    assert len(site.files("")) == len(site.files("deep/got")) == len(good)


@pytest.mark.parametrize("page", ["<html>Please log in</html>", "no XML", "<a><IsTruncated>true</IsTruncated></a>"])
async def test_another_servers_page_is_no_empty_bucket(page):
    with stand_in([], page) as remotes:
        assert (await filecue.wait("s3://lake/*", remember=False, remotes=remotes, timeout=0)).unavailable
