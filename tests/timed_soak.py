"""Schedules, deadlines, messages and the audit trail, under kills, reloads, pauses and outages of the webhook."""

import itertools
import random
import signal
import time
from collections import Counter
from datetime import datetime

from receivers import Webhook

_FIRST = """
include = "conf.d/*.toml"
[agent]
on_problem = "page"
[notifiers.ops]
url_env = "OPS"
[[chains.page.steps]]
name = "page"
notify = "ops"
"""
_TEAM = """
[defaults]
settle = {}
existing = true
[monitors.m]
path = "../in/*"
run = ["grep", "good", "{{path}}"]
expect = {{ by = "* * * * * *", done_by = "*/2 * * * * *", count = 2 }}
[chains.tick]
schedule = "* * * * * *"
[[chains.tick.steps]]
name = "tick"
run = ["true"]
"""


def soak(site, files, kills, seed):
    chance, commands = random.Random(seed), 0
    site.configure(_FIRST), site.write("conf.d/team.toml", _TEAM.format(0.05))
    with Webhook() as hook:
        site.env["OPS"] = hook.url
        for kill in range(kills):
            agent, hook.status = site.agent(), chance.choice([200, 200, 503])
            for number in range(files * kill // kills, files * (kill + 1) // kills):
                site.write(f"in/{number}", chance.choice(["good", "bad"]))
            if chance.random() < 0.5:
                site.cli("pause", "--all", "--until", f"{chance.uniform(0.5, 1):.2f}s")
                commands += 1
            else:
                site.write("conf.d/.next", _TEAM.format(chance.uniform(0.04, 0.06))).rename(site / "conf.d/team.toml")
                agent.signal(signal.SIGHUP)
            time.sleep(chance.uniform(0, 1.5))
            agent.kill()
        hook.status = 200
        site.cli("resume", "--all")
        site.cli("run", "--once", code=None)
    return _judge(site, hook, files, commands) | {"kills": kills}


def _judge(site, hook, files, commands):
    runs = site.json("history")
    ticks = [run["params"] for run in runs if run["chain"] == "tick"]
    seconds = [datetime.fromisoformat(tick["scheduled"]).timestamp() for tick in ticks]
    gaps = [later - earlier for earlier, later in itertools.pairwise(seconds)]
    assert gaps == [int(tick["times"]) for tick in ticks[1:]], "a time was lost, or came twice"
    alarms, counted = [run["params"] for run in runs if run["chain"] == "page"], Counter()
    for alarm in alarms:
        counted[alarm["problem"]] += int(alarm.get("missed", 1))
    assert counted == Counter(
        failed=sum(run["status"] == "failed" for run in runs),
        late=site.query("SELECT count(*) FROM verdicts WHERE NOT (files = wanted AND ready <= deadline)"),
        overdue=site.query("SELECT count(*) FROM verdicts WHERE is_overdue"),
    )
    assert site.query("SELECT max(deadline) - min(deadline) + 1 - count(*) FROM verdicts") == 0
    assert (
        site.query("SELECT count(*) FROM arrivals") == len({run["paths"][0] for run in runs if run["paths"]}) == files
    )
    # An alarm that came as the last agent stopped is still queued.
    told = sum(run["chain"] == "page" and run["status"] == "succeeded" for run in runs)
    assert site.query("SELECT seq FROM sqlite_sequence WHERE name = 'outbox'") == told <= hook.told
    assert len(alarms) - told == site.query("SELECT count(*) FROM runs WHERE chain = 'page' AND status = 'queued'") < 20
    assert site.query("SELECT count(*) FROM outbox") == 0
    assert sum(entry["action"] == "pause" for entry in site.json("audit")) == commands
    return {
        "times": sum(gaps) + 1,
        "alarms": len(alarms),
        "messages": len(hook.messages),
        "told twice": hook.told - told,
    }
