"""Shorthand for tests in which a file changes under its run."""

import hashlib

from chain_tables import step

MONITOR = "[monitors.m]\npath = 'in/*.csv'\nsettle = 0.05\nexisting = true\n"
READ = 'echo "$FILECUE_STEP $(cat "$FILECUE_PATH")" >> ran'
PAGE = "[agent]\non_problem = 'page'\n" + step("page", shell="echo $FILECUE_PARAM_PROBLEM >> paged", of="page")


def once(script):
    return f"[ -e did ] || {{ : > did; {script}; }}"


def summed(site, name, data):
    site.write(name, data), site.write(f"{name}.sha256", hashlib.sha256(data.encode()).hexdigest())


def fates(runs):
    return [run["status"] for run in runs if run["monitor"]]
