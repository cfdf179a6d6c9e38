"""`filecue wait` against the programs that really deliver files."""

import os
import subprocess

import pytest

SIZE = 300_000
SENDERS = {
    "cp": ["cp", "a.csv", "in/"],
    "mv": ["mv", "a.csv", "in/"],
    "rsync": ["rsync", "--bwlimit=150", "a.csv", "in/"],
    "rsync --inplace": ["rsync", "--inplace", "--bwlimit=150", "a.csv", "in/"],
}


@pytest.mark.needs("rsync")
@pytest.mark.parametrize("sender", SENDERS)
@pytest.mark.parametrize("mode", ["events", "polling", "between runs"])
def test_each_file_comes_once_and_whole(site, sender, mode):
    site.write("a.csv", data := os.urandom(SIZE))
    site.write("expected", data)
    wait = ["in/*", "--settle", "0.1", "--exec", "cmp expected", *(["--poll", "0.05"] if mode == "polling" else [])]
    if mode == "between runs":
        site.cli("wait", *wait, "--timeout", "0", code=1)
        subprocess.run(SENDERS[sender], cwd=site.root, check=True)
    waiting = site.waiting(*wait)
    if mode != "between runs":
        subprocess.run(SENDERS[sender], cwd=site.root, check=True)
    assert (waiting.end(), waiting.out) == (0, f"create\t{site / 'in/a.csv'}\n")
    assert site.cli("wait", *wait, "--timeout", "0", code=1).stdout == ""
