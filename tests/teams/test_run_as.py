"""Commands as other users, with real accounts on a private copy of /etc."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from chain_tables import step
from harness import is_alive
from namespaces import add_accounts, let_others_in

WHO = "echo $FILECUE_STEP $(id -un) >> $FILECUE_STEP.who"


@pytest.mark.private
@pytest.mark.needs("useradd", "usermod")
def test_commands_run_as_their_user_with_nothing_of_the_agents_also_after_a_crash(site):
    let_others_in(site)
    uids = add_accounts(site, {"bank": "unused", "audit": "unused"})
    subprocess.run(["usermod", "-aG", "audit", "bank"], check=True)
    site.state.parent.mkdir(0o700)
    site.env["AGENTS_OWN"] = "secret"
    site.write("job.py", "import os\ndef main(job):\n    return {'uid': os.getuid(), 'seen': job.params['groups']}")
    first = 'env > env; echo groups=$(id -Gn) >> "$FILECUE_OUTPUT"; cp "$FILECUE_RUN_FILE" run.json; ' + WHO
    first += '; ln -sf /etc/shadow "$FILECUE_OUTPUT"; [ $FILECUE_ATTEMPT = 2 ] || { echo $$ > pid; exec sleep 100; }'
    toml = "[monitors.m]\npath = 'in/*'\nuser = 'bank'\nsettle = 0\npoll = 0.1\nexisting = true\nchain = 'c'\n"
    toml += step("first", "env = { GIVEN = '{name}' }\nhooks = ['h']", first) + step("call", "call = 'job:main'", None)
    toml += step("other", "run_as = 'audit'", WHO) + step("own", "run_as = 'root'", f"test $AGENTS_OWN && {WHO}")
    site.write("in/a")
    agent = site.agent(toml + "[hooks.h]\nafter = { shell = 'id -un > hook.who' }")
    (pid,) = site.has_lines("pid", 1)
    agent.kill()
    env = dict(line.split("=", 1) for line in site.lines("env"))
    assert is_alive(pid) and (lent := Path(env["FILECUE_OUTPUT"]).parent).exists()
    site.cli("run", "--once")
    assert not is_alive(pid) and not lent.exists()
    assert not Path(dict(line.split("=", 1) for line in site.lines("env"))["FILECUE_OUTPUT"]).parent.exists()
    assert [site.lines(f"{name}.who")[-1].split()[-1] for name in ("first", "hook", "other", "own")] == [
        *("bank", "bank", "audit", "root")
    ]
    assert (env["HOME"], env["USER"], env["GIVEN"]) == ("/home/bank", "bank", "a")
    assert not {"AGENTS_OWN", "FILECUE_STATE"} & env.keys()
    assert json.loads((site / "run.json").read_text())["paths"] == [str(site / "in/a")]
    assert site.json("history")[0]["params"] == {"groups": "bank audit", "uid": str(uids["bank"]), "seen": "bank audit"}


def test_an_unknown_user_runs_nothing(site):
    site.configure("[monitors.m]\npath = 'in/*'\nsettle = 0\nexisting = true\nshell = ': > ran'\nrun_as = 'nobdy'")
    site.write("in/a")
    assert 'agent.toml: [monitors.m] run_as = "nobdy": there is no such user' in site.cli("check", code=2).stderr
    said = "needs an agent that runs as root" if os.geteuid() else "as nobdy: there is no such user"
    assert said in site.cli("run", "--once", code=2 if os.geteuid() else 1).stderr and not (site / "ran").exists()
