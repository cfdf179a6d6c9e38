"""Deep and long paths, damaged state, costly TOML, and text as it is pasted."""

import contextlib
import itertools
import json
import os
import random
import sqlite3
import subprocess
import tracemalloc

import pytest
from click.testing import CliRunner

from filecue.cli.main import cli
from filecue.config.load import load
from filecue.model.errors import ConfigError
from filecue.model.runs import Run
from filecue.store import opening, runs

NO_BREAK = "\xa0"


@contextlib.contextmanager
def nested(site, names, file):
    """Through descriptors, since the whole path may be too long. Python could not delete it again."""
    fd = os.open(site / "in", os.O_RDONLY)
    for name in names:
        os.mkdir(name, dir_fd=fd)
        fd, above = os.open(name, os.O_RDONLY, dir_fd=fd), fd
        os.close(above)
    os.close(os.open(file, os.O_CREAT | os.O_WRONLY, dir_fd=fd))
    os.close(fd)
    try:
        yield
    finally:
        subprocess.run(["rm", "-rf", site / "in", site / "done"], check=True)


def test_an_upload_that_is_deeper_than_python_recurses(site):
    site.configure("[monitors.m]\npath = 'in/**'\nsettle = 0\nrun = ['true']\narchive = 'done'")
    below = "/d" * 1100 + "/a"
    with nested(site, ["d"] * 1100, "a"):
        assert site.explain("in" + below)["state"] == "pending"
        site.cli("run", "--once")
        assert (site / f"done{below}").exists() and not (site / f"in{below}").exists()


@pytest.mark.parametrize("too_long", ["folder", "file"])
def test_a_file_below_a_path_that_is_too_long_is_named(site, too_long):
    room = 4000 - len(str(site / "in")) + 500 * (too_long == "folder")
    with nested(site, ["d" * 49] * (room // 50), "pay" + "y" * 200):
        site.write("in/fine")
        wait = ("wait", "in/**", "--existing", "--settle", "0", "--timeout", "0")
        assert site.cli(*wait).stdout.endswith("in/fine\n")
        said = site.cli(*wait, code=1).stderr
    assert "too long" in said and "pay" + "y" * 200 in said


@pytest.fixture
def sound(site, monkeypatch):
    """The bytes of a state with two runs. They are the same each time, so that a seed always does the same damage."""
    site.write("in/a"), site.write("in/b")
    site.configure("[monitors.m]\npath = 'in/*'\nsettle = 0\nrun = ['echo', 'x']\narchive = 'done'")
    site.cli("run", "--once")
    monkeypatch.chdir(site.root), monkeypatch.setenv("FILECUE_STATE", str(site.state))
    with contextlib.closing(sqlite3.connect(site.state)) as db:
        db.executescript("""
            UPDATE runs SET id = 'a9bc3526712e3a0' || seq, created = 1.8e9 + .25, started = 1.8e9 + .5,
                finished = 1.8e9 + .75;
            DELETE FROM attempts;
            INSERT INTO attempts (run, step, attempt, status, pid, exit_code, started, finished, output)
                SELECT seq, 'm', 1, status, 4000 + seq, 0, started, finished, x'780a' FROM runs ORDER BY seq;
            VACUUM""")
    return site.state.read_bytes()


def test_a_damaged_state_never_gives_a_traceback(site, sound):
    chance, codes = random.Random(1), set()
    pages = [[at for at in range(start + 100, start + 4096) if sound[at]] for start in range(0, len(sound), 4096)]
    of_runs = [page for page in pages if b"succeeded" in bytes(sound[at] for at in page)]
    for _ in range(60):
        damaged = bytearray(sound)
        for index in chance.sample(chance.choice(of_runs), 2):
            damaged[index] = chance.randrange(256)
        site.state.write_bytes(damaged)
        result = CliRunner().invoke(cli, ["history"], catch_exceptions=False)
        codes.add(result.exit_code)
    assert codes == {0, 4}


@pytest.mark.parametrize(("seq", "damaged_to"), [(1, 2), (1, 127), (2, 1)])
def test_runs_that_damage_has_put_out_of_order_are_not_listed_for_ever(site, sound, seq, damaged_to):
    with contextlib.closing(sqlite3.connect(site.state)) as db:
        (root,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'").fetchone()
    # A leaf has 8 bytes of header, and then 2 for each row's offset. A row begins with its length and its key.
    page, damaged = (root - 1) * 4096, bytearray(sound)
    row = page + int.from_bytes(sound[page + 6 + 2 * seq :][:2])
    key = row + (2 if sound[row] & 0x80 else 1)
    assert sound[key] == seq
    damaged[key] = damaged_to
    site.state.write_bytes(damaged)
    assert "is damaged (its rows are out of order)" in site.cli("history", code=4).stderr


def test_a_file_that_damage_has_given_to_no_run_is_reported(site, sound):
    path = os.fsencode(site / "in/b")
    # A row of the table begins with its key: the number of its run, and then its path.
    site.state.write_bytes(sound.replace(b"\x02" + path + b"m", b"\xc7" + path + b"m"))
    assert "is damaged" in site.cli("history", code=4).stderr


def test_a_run_whose_column_has_lost_its_type_is_read_or_reported_as_damaged(site):
    site.write("in/a")
    site.configure("[monitors.m]\npath = 'in/*'\nsettle = 0\nrun = ['true']\narchive = 'done'")
    site.cli("run", "--once")
    with contextlib.closing(sqlite3.connect(site.state)) as db:
        sound = json.loads(db.execute(f"SELECT {runs.COLUMNS} FROM runs").fetchone()[0])
    refused = set()
    for (column, name), value in itertools.product(enumerate(Run.__struct_fields__), (None, 7, 0.5, "", "x")):
        try:
            runs.decode(json.dumps([*sound[:column], value, *sound[column + 1 :]]))
        except opening.ERRORS:
            refused.add((name, value))
    assert refused >= {("cursor", None), ("cursor", 7), ("params", None), ("origin", 7), ("status", None)}


@pytest.mark.parametrize(
    "text",
    [
        "a." * 30_000 + "a = 1",
        "[" + '"a" . ' * 30_000 + "a]",
        "# it's\nx = { " + "'a'." * 30_000,
        "".join(f"k{number}{'.a' * 50} = 1\n" for number in range(6000)),
    ],
    ids=["key", "table", "unfinished", "many"],
)
def test_toml_keys_that_would_take_gigabytes_are_refused(site, text):
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match="the limit of"):
            load(str(site.write("agent.toml", text)))
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("line", ["path_= 'in/*'", "path = 'in/*_'", "path = 'in'\nsettle = '1_s'", "'path_' = 'in'"])
def test_a_no_break_space_in_the_configuration_is_named(site, line):
    with pytest.raises(ConfigError, match="no-break space"):
        load(str(site.write("agent.toml", "[monitors.m]\n" + line.replace("_", NO_BREAK))))


def test_a_no_break_space_in_a_script_a_flag_or_a_pattern_is_named(site):
    site.configure(f"[monitors.m]\npath = 'in'\nshell = 'wc{NO_BREAK}-l'")
    site.write("in/a b.csv")
    for code, *arguments in (
        (0, "check"),
        (2, "wait", "in", f"--timeout{NO_BREAK}0"),
        (2, "wait", f"in/*{NO_BREAK}--batch"),
        (1, "wait", f"in/a{NO_BREAK}b*", "--timeout", "0"),
    ):
        assert "no-break space" in site.cli(*arguments, code=code).stderr


def test_plain_paths_with_accents_or_brackets(site):
    site.write("in/Zu\u0308rich/a"), site.write("in/acme [EU]/b"), site.write("in/report [1].csv")
    for pattern, found, *flags in (
        ("in/Z\xfcrich/*", "in/Zu\u0308rich/a", "--existing"),
        ("in/acme [EU]", "in/acme [EU]/b", "--existing"),
        ("in/report [1].csv", "in/report [1].csv"),
    ):
        assert (
            site.cli("wait", pattern, "--settle", "0", "--timeout", "0", *flags).stdout == f"create\t{site / found}\n"
        )
