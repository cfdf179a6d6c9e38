"""The operating commands, given only the state."""

import asyncio
import json

import filecue

from harness import eventually, names


async def test_an_applications_agent(site, monkeypatch, command):
    monkeypatch.chdir(site.root)
    agent, jobs = filecue.Agent(state=site.state, deny=["in/secret"]), asyncio.Queue()
    agent.on("in/**/*.csv", name="load", settle=0, min_size=1, archive="done", params={"key": "hunter2"})(jobs.put)

    async def explained(path):
        return json.loads((await command("explain", path, "--json")).stdout)["monitors"][0]["state"]

    async with agent:
        await command("pause", "load")
        await eventually(lambda: agent._life.daemon.queue.paused)
        for name, content in (("a.csv", "x"), ("empty.csv", ""), ("secret/b.csv", "x")):
            site.write(f"in/{name}", content)
        await eventually(lambda: site.query("SELECT count(*) FROM runs"))
        status = json.loads((await command("status", "--json")).stdout)
        assert [(one["name"], one["paused"], one["queued"]) for one in status["monitors"]] == [("load", True, 1)]
        assert [await explained(f"in/{name}") for name in ("empty.csv", "secret/b.csv")] == ["too small", "denied"]
        await command("resume", "load")
        first = await jobs.get()
        await eventually(lambda: site.query("SELECT count(finished) FROM runs"))
        await command("replay", "done/a.csv")
        second = await jobs.get()
        assert first.id != second.id and first.path == second.path
    assert "Forgot" in (await command("reset", "load")).stdout
    assert 'did you mean "load"' in (await command("pause", "lode", code=2)).stderr
    assert [names(run["paths"]) for run in site.json("history", "--monitor", "load")] == [["a.csv"]] * 2
    assert b"hunter2" not in site.state.read_bytes()


async def test_a_named_watch(site, command):
    def has_reported(held):
        return site.query("SELECT json_extract(report, '$.held_count') FROM watches") == held

    async def explained(name):
        (answer,) = json.loads((await command("explain", f"in/{name}", "--json")).stdout)["monitors"]
        return f"{answer['state']}: {answer['reason']}"

    for name in ("a", "a.ok", "b", "b.ok", "c", "c.ok", "held", "secret/d"):
        site.write(f"in/{name}")
    options = {"name": "ingest", "state": site.state, "marker": "{name}.ok", "settle": 0, "deny": [site / "in/secret"]}
    async with filecue.watch(site / "in/**", auto_ack=False, **options) as changes:
        taken = {change.path.name: change for change in [await anext(changes) for _ in "abc"]}
        await changes.ack(taken["a"])
        await changes.retry(taken["b"], after="1h")
        await eventually(lambda: has_reported(2))
        (watch,) = json.loads((await command("status", "--json")).stdout)["watches"]
        assert (watch["name"], watch["active"]) == ("ingest", True)
        assert {names([one["path"]])[0]: one["kind"] for one in watch["held"]} == {"b": "consumer", "held": "gate"}
        assert (await explained("a")).startswith("seen")
        assert "retry" in await explained("b") and "not yet acknowledged" in await explained("c")
        assert (await explained("held")).startswith("gate") and (await explained("secret/d")).startswith("denied")
        for refused in (("history",), ("pause", "ingest"), ("replay", "in/a")):
            assert "only status, explain and reset" in (await command(*refused, code=4)).stderr
    assert "retry, which is due in " in await explained("b")
    assert "retry, which is due in " in (await command("status")).stdout
    async with filecue.watch(site / "in/**", auto_ack=False, **options):
        assert "is active" in (await command("reset", "ingest")).stdout
    shown = site.cli("status").stdout  # FILECUE_STATE names it.
    assert "ingest  no " in shown and "forgotten when it is next started" in shown and "agent" not in shown.lower()


def test_the_state_of_a_file_leads_to_that_file_and_does_without_it(site):
    site.configure("[monitors.m]\npath = '${INBOX}/*'\nrun = ['true']\nsettle = 0\nexisting = true")
    site.write("in/a")
    site.cli("run", "--once", env=site.env | {"INBOX": "in"})
    site.cli("wait", "in/a", "--name", "nightly", "--settle", "0", "--exec", "true hunter2")
    answers = site.json("explain", "in/a", "--state", site.state)["monitors"]
    assert [(one["monitor"], one["state"]) for one in answers] == [("m", "seen"), ("nightly", "seen")]
    assert "nightly is no monitor" in site.cli("pause", "nightly", code=4).stderr
    assert "hunter2" not in site.query("SELECT definition FROM watches")
    (site / "agent.toml").unlink()
    done = site.cli("history", "--state", site.state)
    assert "going on without the agent's file" in done.stderr and "succeeded" in done.stdout


def test_a_state_that_is_not_there_is_not_made(site):
    assert "there is no state file" in site.cli("pause", "m", "--state", "typo.db", code=2).stderr
    assert "give --config or --state" in site.cli("status", code=2).stderr
    assert site.files(".") == [] and not site.state.exists()


async def test_a_state_with_only_unnamed_waits_says_what_is_missing(site, command):
    await filecue.wait(site / "in", timeout=0, state=site.state)
    for args in (("status",), ("explain", "in/a")):
        assert "only if it has a name" in (await command(*args)).stdout
