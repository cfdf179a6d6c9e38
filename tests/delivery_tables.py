"""Shorthand for tests of sets, folders, order and duplicates."""

import hashlib

from harness import until

# It logs the names and contents that it is given, and fails for as long as a flag is there for its first file.
JOB = """run = ["sh", "-c", '''line=; for path; do line="$line ${path##*/}=$(cat "$path")"; done; echo $line >> ran
[ ! -e "fails/${1##*/}" ]''', "job", "{paths}"]
"""
ALARM = """[agent]
on_problem = 'page'
[[chains.page.steps]]
name = 'page'
shell = 'echo "$FILECUE_PARAM_PROBLEM ${FILECUE_PARAM_PATH##*/}: $FILECUE_PARAM_DETAIL" >> paged'
"""


def monitor(keys, path="in/*.csv", job=JOB):
    return f"[monitors.m]\npath = '{path}'\nsettle = 0.05\n{keys}\n{job}"


def land(site, **files):
    """Writes in/NAME.csv for each, runs the agent once, and returns what the jobs have logged meanwhile."""
    before = len(site.lines("ran"))
    for name, data in files.items():
        site.write(f"in/{name}.csv", data)
    site.cli("run", "--once", code=None)
    return [line.replace(".csv", "") for line in site.lines("ran")[before:]]


def listing(**files):
    return "".join(f"{hashlib.md5(data.encode()).hexdigest()}  {name}.csv\n" for name, data in files.items())


def held(site, name):
    """The reason that `status` gives, once it is no longer that the file settles."""

    def reason():
        found = [one for one in site.json("status")["monitors"][0]["held"] if one["path"].endswith(f"/{name}")]
        return found and found[0]["kind"] not in ("settling", "unread") and found[0]["reason"]

    return until(reason, pause=0.3)


def runs(site, **wanted):
    return [run for run in site.json("history", "--monitor", "m") if wanted.items() <= run.items()]


def fates(site):
    return [run["status"] for run in runs(site)]
