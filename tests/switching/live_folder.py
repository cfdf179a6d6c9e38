"""Writing a JobScheduler live folder, and importing it."""

import subprocess
import tomllib
from xml.sax.saxutils import quoteattr

from filecue.importers.convert import convert

RECORD = "echo $FILECUE_STEP >> ran"


def job(site, name, script=RECORD, inside="", attributes=""):
    xml = f'{inside}<script language="shell"><![CDATA[\n  {script}\n]]></script><run_time/>'
    site.write(f"live/{name}.job.xml", f'<job order="yes" {attributes}>{xml}</job>')


def job_chain(site, *nodes, inside="", name="c"):
    """Each node is "state job next_state error_state"."""
    attributes = (zip(("state", "job", "next_state", "error_state"), node.split(), strict=False) for node in nodes)
    xml = "".join("<job_chain_node {}/>".format(" ".join(f'{k}="{v}"' for k, v in pairs)) for pairs in attributes)
    site.write(f"live/{name}.job_chain.xml", f'<job_chain max_orders="3">{inside}{xml}</job_chain>')


def params(**given):
    xml = "".join(f'<param name="{name}" value={quoteattr(str(value))}/>' for name, value in given.items())
    return f"<params>{xml}</params>"


def order(site, **given):
    site.write("live/c,daily.order.xml", f"<order>{params(**given)}<run_time/></order>")


def imported(site, source="live"):
    """Import into agent.toml, without starting a process. Returns its text and the notes."""
    text, notes = convert([str(site / source)])
    site.write("agent.toml", text)
    return text, "\n".join(notes)


def imported_by_the_command(site):
    done = site.cli("import", "live")
    site.configure(done.stdout)
    assert site.json("check")["errors"] == []
    return done


def converted(site, folder="live"):
    """The tables and the notes, without starting a process."""
    text, notes = convert([str(site / folder)])
    return tomllib.loads(text), "\n".join(notes)


def run_once(site, *submissions, code=0):
    """Import, queue a run for each submission, and let an agent work until nothing is left. Returns the notes."""
    _, notes = imported(site)
    for submission in submissions:
        site.cli("submit", *submission.split())
    site.cli("run", "--once", code=code)
    return notes


def run_in_sh(site, script, **env):
    return subprocess.run(["sh", "-c", script], cwd=site.root, env=site.env | env, capture_output=True, text=True)


def fails(tables, chain):
    return tables["chains"][chain]["steps"][0].get("shell", "").startswith("echo 'not imported")
