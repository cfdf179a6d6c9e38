"""The action `send`, to a folder here and to one on a server."""

import hashlib
import itertools
import re

import pytest

import filecue

from chain_tables import step
from harness import eventually, free_port, until


def sending(place, keys="", path="in/**/*"):
    monitor = f"[monitors.m]\npath = '{path}'\nsettle = 0\npoll = 0.1\nexisting = true\n"
    return f"{place.toml}{monitor}send = '{place.url}/out'\n{keys}\n"


def test_files_arrive_whole_with_their_subfolders_and_then_their_markers(site, place):
    site.write("in/a", big := "a" * (9 << 20)), site.write("in/sub/empty", "")
    (
        site.agent(sending(place, "send_marker = '{name}.ok'\nbatch.max_files = 2\narchive = 'done'")),
        site.wait_for_ends(1),
    )
    assert place.files("out") == ["a", "a.ok", "sub/empty", "sub/empty.ok"] and place.get("out/a") == big
    sent = re.findall(r"sent .*/out/(.*)", site.cli("logs", site.json("history")[0]["id"]).stdout)
    assert [name.endswith(".ok") for name in sent] == [False, False, True, True] and site.files("in") == []


def test_another_file_is_overwritten_only_if_that_is_asked_for(site, place):
    site.write("in/a", "ours"), site.write("in/b", "free"), site.write("in/c", "same")
    place.put("out/a", "them"), place.put("out/c", "same")
    agent = site.agent(sending(place, "batch.max_files = 3\nsend_marker = 'ALL'"))
    (run,) = site.ended(1)
    agent.stop()
    assert f"another file is at {place.url}/out/a" in run["error"] and place.get("out/a") == "them"
    assert place.files("out") == ["a", "c"]
    place.remove("out/a"), site.cli("retry", run["id"]), site.cli("run", "--once")
    assert (place.files("out"), place.get("out/a")) == (["ALL", "a", "b", "c"], "ours")
    site.write("in/a", "newer"), site.configure(sending(place, "overwrite = true")), site.cli("run", "--once")
    assert (place.files("out"), place.get("out/a")) == (["ALL", "a", "b", "c"], "newer")


def test_from_one_server_to_a_dated_folder_on_another(site, remote, bucket):
    remote.put("in/a", "data")
    tables = remote.toml + bucket.toml.replace("there", "other")
    chain = step("send", f"send = '{bucket.url}/out/{{date:%Y}}'", None)
    site.configure(f"{tables}[monitors.m]\npath = '{remote.url}/in/a'\nsettle = 0\nchain = 'c'\n{chain}")
    site.cli("run", "--once")
    (name,) = bucket.files("out")
    assert re.fullmatch(r"20\d\d/a", name) and bucket.get(f"out/{name}") == "data"


def test_what_it_sends_into_its_own_tree_is_no_new_file(site):
    site.write("in/a")
    site.configure("[monitors.m]\npath = 'in/**'\nsettle = 0\nexisting = true\nsend = 'in/sent'")
    site.cli("run", "--once"), site.cli("run", "--once")
    assert site.files("in") == ["a", "sent/a"]


def test_a_send_that_cannot_log_in_has_one_alarm_and_mends_itself(site, sftp):
    site.write("in/a"), site.write("in/b"), sftp.known_hosts.rename(site / "hosts")
    page = step("page", "", "echo $FILECUE_PARAM_PROBLEM $FILECUE_PARAM_MONITOR >> paged")
    site.configure(f"[agent]\nheld_alarm = 1\non_problem = 'c'\n{sending(sftp)}{page}")
    assert "host key is not known" in site.cli("run", "--once", code=4).stderr
    site.agent(), site.has_lines("paged", 1), (site / "hosts").rename(sftp.known_hosts)
    until(lambda: sftp.files("out") == ["a", "b"] and not site.query("SELECT count(*) FROM problems"))
    assert site.lines("paged") == ["stuck m"]


def test_a_send_that_runs_out_of_time_leaves_no_draft(site, sftp):
    site.write("in/a"), site.write("in/b", "x" * (9 << 20)), sftp.line.silence(after=3 << 20)
    site.agent(sending(sftp, "timeout = 5\nbatch.max_files = 2"))
    until(lambda: sftp.line.is_silent)
    assert "timed out after 5s" in site.ended(1)[0]["error"]
    sftp.line.resume(), until(lambda: sftp.files("out") == [])


async def test_an_earlier_marker_never_stands_beside_half_a_batch(site, sftp, monkeypatch):
    from filecue_backends.remote.sftp_session import Session

    site.write("in/a"), site.write("in/b"), sftp.put("out/ALL", "")
    site.configure(sending(sftp, "batch.max_files = 2\nsend_marker = 'ALL'"))
    ask, seen = Session.ask, set()

    async def asked(session, request):
        seen.add(tuple(name for name in sftp.files("out") if ".filecue-" not in name))
        return await ask(session, request)

    monkeypatch.setattr(Session, "ask", asked), monkeypatch.setenv("FILECUE_STATE", str(site.state))
    async with filecue.Agent.from_file(site / "agent.toml"):
        await eventually(lambda: site.query("SELECT finished FROM runs"))
    assert {names for names in seen if "ALL" in names} == {("ALL",)} and sftp.files("out") == ["ALL", "a", "b"]


@pytest.fixture(params=["sftp", "s3", "drop box"])
def receiver(request, place_of, own_server):
    if request.param == "drop box":
        return place_of("sftp", server=own_server("sftp", "-P stat,lstat"))
    return place_of(request.param)


@pytest.mark.needs("sshd", "minio")
async def test_a_receiver_that_takes_files_at_once_gets_each_once_wherever_the_line_dies(
    site, receiver, requests, monkeypatch
):
    site.configure(sending(receiver, "send_marker = '{name}.ok'")), receiver.put("out/.keep")
    taken, repeats = [], 0

    def receive():
        for name in (name for name in receiver.files("out") if not name.startswith(".")):
            taken.append((name, receiver.get(f"out/{name}"))), receiver.remove(f"out/{name}")

    monkeypatch.setenv("FILECUE_STATE", str(site.state))
    async with filecue.Agent.from_file(site / "agent.toml"):
        for last in itertools.count(1):
            requests.fail_after(last, then=receive), site.write(f"in/{last}", str(last))
            await eventually(lambda: site.query("SELECT count(*) FROM runs WHERE finished OR waiting NOT NULL") == last)  # noqa: B023
            has_failed = requests.has_failed
            requests.mend()
            await eventually(lambda: site.query("SELECT count(*) FROM runs WHERE status = 'succeeded'") == last)  # noqa: B023
            receive()
            assert [*dict.fromkeys(taken)] == [(f"{last}", f"{last}"), (f"{last}.ok", "")]
            assert receiver.files("out") == [".keep"]
            repeats += len(taken) - 2
            taken.clear()
            if not has_failed:
                break
    assert last > 6
    assert repeats == (2 if receiver.kind == "s3" else 0)  # There, only where the answer to a completion is lost.


@pytest.mark.parametrize("is_completed", [False, True])
@pytest.mark.parametrize(
    ("keys", "names"), [("", ["a"]), ("overwrite = true", ["a"]), ("send_marker = 'OK'", ["a", "OK"])]
)
async def test_a_bucket_that_dies_as_it_completes_an_upload_gets_the_file_once(
    site, bucket, monkeypatch, is_completed, keys, names
):
    from filecue_backends.filesystem import Unreachable
    from filecue_backends.remote.s3 import S3Server

    publish, arrived, lives = S3Server.publish, [], [1]

    async def dying(server, target, ticket, **options):
        dies = target.endswith(names[-1]) and lives and lives.pop()
        if dies and not is_completed:
            await server.abandon(target, ticket)
        elif await publish(server, target, ticket, **options):
            arrived.append(target.rpartition("/")[2])
        if dies:
            raise Unreachable("the connection was cut")
        return True

    monkeypatch.setattr(S3Server, "publish", dying), monkeypatch.setenv("FILECUE_STATE", str(site.state))
    site.write("in/a", "data"), site.configure(sending(bucket, keys))
    if "overwrite" in keys:
        bucket.put("out/a", "them")
    async with filecue.Agent.from_file(site / "agent.toml"):
        await eventually(lambda: site.query("SELECT status = 'succeeded' FROM runs"))
    assert (bucket.get("out/a"), arrived) == ("data", names)


def as_after_a_kill(site, place, ticket=None, ago=0):
    """The state as a kill leaves it once the draft of `a` is on record. That draft has gone."""
    site.write("in/a", "data"), site.configure(sending(place)), site.cli("run", "--once"), place.remove("out/a")
    (run,) = site.json("history")
    tag = hashlib.sha256(f"{run['id']}/m/{place.url}/out/a".encode()).hexdigest()[:16]
    cursor = f"""json_object('step', 'm', 'is_bound', json('true'), 'sent_at', started - {ago},
        'sent', json_object('{tag}', '{ticket or f".filecue-{tag}.part"}'))"""
    site.execute(f"UPDATE runs SET status = 'queued', finished = NULL, cursor = {cursor}")
    return run


def test_a_bucket_that_is_away_after_a_crash_casts_no_doubt_on_what_it_has_had(site, bucket):
    as_after_a_kill(site, bucket, '["completed", "etag"]')
    site.configure(sending(bucket).replace(f":{bucket.line.port}", f":{free_port()}"))
    site.cli("run", "--once", code=4)
    site.configure(sending(bucket)), site.agent(), until(lambda: site.query("SELECT finished FROM runs"))
    assert (site.json("history")[0]["status"], bucket.files("out")) == ("succeeded", [])


@pytest.mark.parametrize("kind", ["local", "sftp"])
@pytest.mark.needs("sshd")
def test_a_draft_that_is_gone_with_the_whole_folder_does_not_count_as_delivered(site, place_of, kind):
    run = as_after_a_kill(site, place := place_of(kind))
    (place.top / "out").rmdir()
    site.agent(), until(lambda: site.query("SELECT finished FROM runs"))
    assert "may not have been delivered" in site.json("history")[0]["error"]
    site.cli("retry", run["id"]), until(lambda: place.files("out") == ["a"])


@pytest.mark.parametrize("is_long_ago", [False, True])
def test_a_draft_that_is_gone_counts_as_delivered_only_for_a_while(site, sftp, is_long_ago):
    run = as_after_a_kill(site, sftp, ago=7200 * is_long_ago)
    site.agent(), until(lambda: site.query("SELECT finished FROM runs"))
    assert sftp.files("out") == [] and ("may not have been" in (site.json("history")[0]["error"] or "")) == is_long_ago
    if is_long_ago:
        site.cli("retry", run["id"]), until(lambda: sftp.files("out") == ["a"])
