"""The agent's jobs, on files that are on a server."""

import hashlib
import json
import signal
from pathlib import Path

import pytest

import filecue

from chain_tables import step
from harness import eventually, steps, until
from namespaces import add_accounts, let_others_in, tmpfs


def monitor(place, keys, pattern="in/**/*.csv"):
    return (
        f"{place.toml}[monitors.m]\npath = '{place.url}/{pattern}'\nsettle = 0\npoll = 0.1\nexisting = true\n{keys}\n"
    )


def copies(site):
    return [path for path in Path(f"{site.state}.d/copies").rglob("*") if path.is_file()]


def test_a_job_gets_a_private_copy_with_its_siblings_and_then_both_are_archived(site, remote):
    url = remote.put("in/sub/a b.csv", "data")
    remote.put("in/sub/a b.csv.sha256", hashlib.sha256(b"data").hexdigest()), remote.put("in/sub/a b.meta", "meta")
    site.write(
        "job.sh", 'printf "%s\\n" "$@" "$FILECUE_URL" > told; cat "$1" "$3"/*.meta > got; cp $FILECUE_RUN_FILE run'
    )
    keys = "checksum = '{name}.sha256'\nrequires = '{stem}.meta'\nrun = ['sh', 'job.sh', '{path}', '{url}', '{dir}']\n"
    site.configure(monitor(remote, keys + f"archive = '{remote.url}/in/done'"))
    site.cli("run", "--once"), site.cli("run", "--once")
    (run,), (path, *told) = site.json("history"), site.lines("told")
    assert told == [url, str(Path(path).parent), url] and Path(path).name == "a b.csv" and not Path(path).exists()
    assert site.lines("got") == ["datameta"] and Path(f"{site.state}.d") in Path(path).parents
    assert [(file["path"], file["url"]) for file in json.loads((site / "run").read_text())["files"]] == [(path, url)]
    assert remote.files("in") == [f"done/sub/a b.{end}" for end in ("csv", "csv.sha256", "meta")]
    assert (run["files"][0]["path"], run["files"][0]["moved_to"]) == (url, f"{remote.url}/in/done/sub/a b.csv")
    assert [one["id"] for one in site.json("explain", run["files"][0]["moved_to"])["runs"]] == [run["id"]]
    assert len(site.json("history", "--path", f"{remote.url}/in/*/*.csv")) == 1
    assert site.explain(url)["state"] == "absent"


def test_each_step_gets_the_version_that_settled_whatever_the_last_has_done(site, remote):
    remote.put("in/a.csv", "x" * 500_000)
    chain = step("keeps", "", 'wc -c < "$FILECUE_PATH" >> sizes') + step("spoils", "", 'echo y > "$FILECUE_PATH"')
    chain += step("takes", "", 'wc -c < "$FILECUE_PATH" >> sizes; rm "$FILECUE_PATH"')
    site.write("job.py", "def main(job):\n    return {'size': len(job.path.read_text()), 'url': job.url}")
    site.agent(monitor(remote, "chain = 'c'") + chain + step("calls", "call = 'job:main'", None))
    (run,) = site.ended(1)
    assert site.lines("sizes") == ["500000"] * 2 and run["params"] == {"size": "500000", "url": run["paths"][0]}
    assert 3 * 500_000 < remote.line.carried < 4 * 500_000 and copies(site) == []


def test_a_file_that_is_sent_again_while_it_is_fetched_has_one_job_on_one_version(site, remote):
    remote.put("in/a.csv", "o" * (20 << 20))
    remote.line.silence(after=1 << 20)
    site.agent(monitor(remote, """shell = 'md5sum < "$FILECUE_PATH" >> sums'"""))
    until(lambda: remote.line.is_silent)
    remote.line.cut(), remote.put("in/a.csv", "new"), remote.line.resume()
    assert [run["status"] for run in site.ended(2)] == ["superseded", "succeeded"]
    assert site.lines("sums") == [f"{hashlib.md5(b'new').hexdigest()}  -"]


@pytest.mark.parametrize("is_here", [False, True], ids=["there", "here"])
def test_retry_and_replay_bring_a_file_back(site, remote, place_of, is_here):
    url, away = remote.put("in/a.csv", "data"), place_of("local", "away") if is_here else remote
    remote.put("in/a.csv.ok", "")
    keys = f"marker = '{{name}}.ok'\narchive = '{away.url}/done'\nquarantine = '{away.url}/bad'\n"
    site.agent(monitor(remote, keys + """shell = 'test -e fixed && cat "$FILECUE_PATH" >> got'"""))
    (run,) = site.ended(1)
    assert (run["status"], away.files("bad"), remote.files("in")) == ("failed", ["a.csv", "a.csv.ok"], [])
    site.write("fixed"), site.cli("retry", run["id"])
    until(lambda: site.query("SELECT status = 'succeeded' FROM runs"))
    site.cli("replay", url)
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2 and site.lines("got") == ["datadata"]
    assert (away.files("done"), away.files("bad"), remote.files("in")) == (["a.csv", "a.csv.ok"], [], [])


@pytest.mark.parametrize("is_here", [False, True], ids=["there", "here"])
def test_an_archive_is_no_more_open_than_its_source(site, sftp, place_of, is_here):
    away = place_of("local", "away") if is_here else sftp
    sftp.put("in/own/deep/a.csv"), sftp.put("in/open/b.csv"), (away.top / "done").mkdir()
    for path, mode in {"": 0o755, "own": 0o700, "own/deep/a.csv": 0o600, "open": 0o755, "open/b.csv": 0o644}.items():
        (sftp.top / "in" / path).chmod(mode)
    site.configure(monitor(sftp, f"run = ['true']\narchive = '{away.url}/done'")), site.cli("run", "--once")
    paths = ("own", "own/deep/a.csv", "open", "open/b.csv")
    assert [(away.top / "done" / path).stat().st_mode & 0o077 for path in paths] == [0, 0, 0o055, 0o044]


def test_batches_order_duplicates_and_manifests(site, remote):
    for name, data in (
        ("seq/2.csv", "b"),
        ("seq/1.csv", "a"),
        ("seq/3.csv", "a"),
        ("in/x/a.csv", "1"),
        ("in/y/a.csv", "2"),
    ):
        remote.put(name, data)
    remote.put("set/m", "member"), remote.put("set/list.md5", f"{hashlib.md5(b'member').hexdigest()}  m\n")
    others = {"seq/*": r"""sequence = '(\d)'%duplicates = 'content'%shell = 'cat "$FILECUE_PATH" >> line'"""}
    others["set/*.md5"] = """set.manifest = '*.md5'%shell = 'cd "${FILECUE_PARAM_MANIFEST%/*}" && md5sum -c list.md5'"""
    toml = monitor(remote, "batch.max_files = 2\nrun = ['sh', '-c', 'cat \"$@\" > batch', '-', '{paths}']")
    for pattern, keys in others.items():
        keys = keys.replace("'%", "'\n")
        toml += f"[monitors.{pattern[:3]}]\npath = '{remote.url}/{pattern}'\nsettle = 0\nexisting = true\n{keys}\n"
    site.agent(toml)
    assert sorted(run["status"] for run in site.ended(5)) == ["duplicate", *["succeeded"] * 4]
    assert site.lines("line") == ["ab"] and site.lines("batch") in (["12"], ["21"])


def test_without_fetch_and_for_a_delete_a_job_has_only_the_url(site, remote):
    url = remote.put("in/a.csv", "x" * 500_000)
    keys = (
        "fetch = false\nevents = ['create', 'delete']\nshell = 'echo $FILECUE_EVENT $FILECUE_PATH $FILECUE_URL >> told'"
    )
    site.agent(monitor(remote, keys)), site.wait_for_ends(1), remote.remove("in/a.csv")
    assert site.has_lines("told", 2) == [f"create {url} {url}", f"delete {url} {url}"] and remote.line.carried < 400_000


def test_a_wait_step_finds_a_file_on_a_server_for_the_next_step(site, remote):
    remote.put("in/a.csv", "data")
    wait = step("find", f"wait = {{ path = '{remote.url}/in/{{params.name}}', settle = 0 }}", None)
    site.configure(remote.toml + wait + step("use", "", 'cp "$FILECUE_PATH" got'))
    site.cli("submit", "c", "--param", "name=a.csv"), site.cli("run", "--once")
    assert site.lines("got") == ["data"]


def test_a_password_that_a_parameter_puts_into_a_url_is_refused_and_not_shown(site):
    site.configure(step("find", "wait = { path = '{params.u}', timeout = 0 }", None))
    site.cli("submit", "c", "--param", "u=sftp://pay:hunter2@127.0.0.1:1/a")
    said = site.cli("run", "--once", code=1).stderr + site.cli("history", "--json").stdout
    assert "must not hold a password" in said and "hunter2" not in said


def test_an_error_route_gets_sound_copies_of_all_that_are_still_there(site, sftp):
    sftp.fill("in", 30)
    fails = f"rm {sftp.top}/in/0; for file; do echo spoilt > $file; done; false"
    chain = step("fails", f"on_error = 'route'\nrun = ['sh', '-c', '{fails}', '-', '{{paths}}']", None)
    chain += step("route", """run = ['sh', '-c', 'cat "$@" > seen', '-', '{paths}']""", None)
    site.agent(monitor(sftp, "batch.max_files = 30\nchain = 'c'", "in/*") + chain), site.wait_for_ends(1)
    assert site.lines("seen") == ["x" * 29]


def test_a_step_fails_if_its_file_has_gone_and_its_copy_too(site, sftp):
    sftp.put("in/a.csv")
    chain = step("takes", "", f'rm "$FILECUE_PATH" {sftp.top}/in/a.csv') + step("needs", "", ": > ran")
    site.agent(monitor(sftp, "chain = 'c'") + chain)
    assert site.ended(1)[0]["error"] == "needs: its file has changed or gone" and not (site / "ran").exists()


async def test_a_handler_gets_a_copy_and_the_commands_find_its_remote_on_record(site, remote):
    url, seen = remote.put("in/a.csv", "data"), []
    agent = filecue.Agent(state=site.state, remotes=remote.remotes)

    @agent.on(f"{remote.url}/in/*.csv", settle=0, existing=True)
    async def load(job):
        seen.append((job.url, job.path.name, job.path.read_text()))

    async with agent:
        assert await eventually(lambda: seen) == [(url, "a.csv", "data")]
    assert site.json("explain", url, "--state", site.state)["monitors"][0]["state"] == "seen"


def test_copies_outlast_neither_a_kill_nor_a_cancelled_run(site, remote):
    remote.put("in/a.csv")
    agent = site.agent(
        monitor(remote, "retries = 1\nretry_delay = '1h'\nshell = 'echo >> began; test -e go || sleep 99; false'")
    )
    site.has_lines("began", 1), agent.kill(), site.write("go")
    (left,) = copies(site)
    left.write_text("?"), site.agent(), site.has_lines("began", 2)
    assert [path.read_text() for path in copies(site)] == ["x"]
    until(lambda: site.query("SELECT status = 'queued' FROM runs"))
    site.cli("cancel", site.json("history")[0]["id"])
    until(lambda: not left.exists())


@pytest.mark.needs("sshd")
@pytest.mark.parametrize("forbidden", ["-R", "-P rename,posix-rename"])
def test_a_server_that_forbids_changes(site, place_of, own_server, forbidden):
    remote = place_of("sftp", server=own_server("sftp", forbidden))
    remote.put("in/a.csv", "data"), remote.put("plain/b.csv")
    plain = f"[monitors.plain]\npath = '{remote.url}/plain/b.csv'\nsettle = 0\nrun = ['test', '-s', '{{path}}']"
    site.configure(monitor(remote, "run = ['true']\narchive = 'done'") + plain), site.cli("run", "--once", code=None)
    runs = {run["monitor"]: run for run in site.json("history")}
    assert runs["plain"]["status"] == "succeeded" and steps(runs["m"]) == [("m", "succeeded")]
    assert (remote.files("in"), site.files("done")) == ((["a.csv"], []) if forbidden == "-R" else ([], ["a.csv"]))
    assert ("Permission denied" in (runs["m"]["error"] or "")) == (forbidden == "-R")


@pytest.mark.private
def test_a_run_waits_for_room_on_the_disk_and_leaves_some_to_the_state(site, sftp):
    tmpfs(site.state.parent), sftp.put("in/a.csv", "x" * (6 << 20))
    (filler := site.state.parent / "filler").write_bytes(bytes(10 << 20))
    site.agent(monitor(sftp, "run = ['test', '-s', '{path}']"))
    until(lambda: site.query("SELECT waiting LIKE '%cannot fetch%no space left%' FROM runs"))
    filler.unlink()
    assert [attempt["status"] for attempt in site.ended(1)[0]["steps"][0]["attempts"]] == ["succeeded"]


@pytest.mark.private
@pytest.mark.needs("useradd", "sshd")
def test_another_user_gets_a_copy_of_its_own(site, place_of, own_server):
    let_others_in(site), add_accounts(site, {"bank": "unused"}), site.state.parent.mkdir(0o700)
    (sftp := place_of("sftp", server=own_server("sftp"))).put("in/a.csv", "data")
    job = 'stat -c "%U %a" "${FILECUE_PATH%/*}" > mode; echo $FILECUE_PATH >> lent; '
    job += "test -e go || sleep 99; mv $FILECUE_PATH ."
    agent = site.agent(monitor(sftp, f"run_as = 'bank'\nshell = '{job}'"))
    site.has_lines("lent", 1), agent.end(signal.SIGKILL), site.write("go"), site.cli("run", "--once")
    assert (site.lines("a.csv"), site.lines("mode")) == (["data"], ["bank 700"])
    assert [Path(path).parents[2].exists() for path in site.lines("lent")] == [False, False]
