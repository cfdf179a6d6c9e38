"""URLs and `[remotes]` as they are typed. No server is asked."""

import subprocess
import sys
import tomllib

import pytest

from filecue.config.load import from_tables
from filecue.model import patterns
from filecue.model.errors import ConfigError
from filecue.model.remotes import remote_for

BANK = "[monitors.m]\npath = 'sftp://pay@bank/out/*'\n"


def load(toml):
    return from_tables(tomllib.loads(toml), "/etc/agent.toml")


@pytest.mark.parametrize(
    ("typed", "fixed", "segments"),
    [
        ("SFTP://Pay@Bank.Example:22/Out//./a%20b/*.csv", "sftp://Pay@bank.example:22/Out/a%20b", ("*.csv",)),
        ("sftp://[::1]/../../in/a?#", "sftp://[::1]/in", ("a?#",)),
        ("sftp://pay@corp@bank:22/a@b:c", "sftp://pay@corp@bank:22/a@b:c", ()),
        ("s3://lake", "s3://lake", ("*",)),
        ("s3://lake/**", "s3://lake", ("**", "*")),
    ],
)
def test_after_the_host_a_url_is_an_ordinary_pattern(typed, fixed, segments):
    assert patterns.parse(patterns.located(typed), "/base") == (fixed, segments)


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "x@hunter2"])
def test_a_password_in_a_url_is_refused_and_not_shown(site, password):
    url = f"sftp://pay:{password}@bank/out"
    site.configure(f"[remotes.r]\nurl = '{url}'\n[monitors.m]\npath = '{url}/*'\nsend = '{url}'\narchive = '{url}'")
    for said in (
        site.cli("check", code=2).stderr,
        site.cli("wait", url, code=2).stderr,
        site.cli("explain", url, code=2).stderr,
    ):
        assert "must not hold a password" in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        (BANK + "trigger = 't'", "use send"),
        (BANK + "run = ['x']\nedits_file = true", "an edit of a copy would be lost"),
        (BANK + "run = ['x']\narchive = 's3://lake/done'", "on the server that has the files"),
        (BANK + "unit = 'folder'", "does not go with a URL"),
        (BANK + "user = 'bank'", "a URL has its own"),
        (BANK + "run = ['x']\noverwrite = true", "overwrite goes with send"),
        (BANK + "send = 'sftp://pay@bank/out'", "own output folder"),
        ("[monitors.m]\npath = 'in'\nrun = ['x']\nquarantine = 's3://lake'", "use send"),
        ("[monitors.m]\npath = 'in'\nuser = 'bank'\nsend = 'out'", "as the agent's user"),
        ("[monitors.m]\npath = 'ftp://bank/*'", "write sftp://user@host/folder"),
        ("[monitors.m]\npath = 'pay@bank:/out/*'", "write sftp://user@host/folder"),
        ("[monitors.m]\npath = 'sftp://-oProxyCommand=x/*'", "not a server"),
        ("[monitors.m]\npath = 's3://127.0.0.1:9000/lake/*'", "goes in endpoint"),
        ("[agent]\nstate = 's3://lake/state.db'", "a URL or another host's path"),
        ("[remotes.r]\nurl = 's3://lake'\nkey_file = 'k'", "key_file is for sftp://"),
        ("[remotes.r]\nurl = 's3://lake'\nendpoint = 'https://a:b@c'", "must not hold credentials"),
        ("[remotes.r]\nurl = 's3://lake/'\n[remotes.s]\nurl = 'S3://lake'", "the same url as r"),
    ],
)
def test_mistakes(toml, said):
    with pytest.raises(ConfigError, match=said):
        load(toml)


def test_the_longest_url_applies_and_a_near_miss_is_pointed_out():
    tables = "[remotes.all]\nurl = 'sftp://pay@bank:22'\nkey_file = 'k'\npassword_env = 'P'\n"
    config = load(BANK + tables + "[remotes.out]\nurl = 'sftp://pay@bank:22/out'")
    asked = ("sftp://pay@bank:22/out/a", "sftp://pay@bank:22/outer", "sftp://pay@bank:2222/out")
    assert [remote_for(url, config.settings.remotes) for url in asked] == [*reversed(config.remotes.values()), None]
    assert config.remotes["all"].key_file == "/etc/k" and "P" in config.secret_variables
    assert "does not apply to sftp://pay@bank/" in config.warnings[0]


def test_a_scripts_own_variable_named_url_stays_its_own():
    assert load("[monitors.m]\npath = 'in'\nrun = ['sh', '-c', 'url=x; echo ${url}']").warnings == []


def test_local_files_load_nothing_that_is_for_servers_and_a_missing_extra_is_named(site):
    site.write("in/a"), site.configure("[monitors.m]\npath = 'in/a'\nsettle = 0\nrun = ['true']")
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); sys.modules['asyncssh'] = None"
    command = [sys.executable, "-c", f"{report}; import filecue_command; filecue_command.main()"]
    options = {"cwd": site.root, "env": site.env, "capture_output": True, "text": True}
    loaded = subprocess.run([*command, "run", "--once"], **options).stdout.split()
    assert "filecue_backends.routing" in loaded
    assert not [
        name for name in loaded if name.startswith(("filecue_backends.remote", "botocore")) or "endpoint" in name
    ]
    done = subprocess.run([*command, "wait", "sftp://127.0.0.1:1/a"], **options)
    assert done.returncode == 2 and 'pip install ".[sftp]"' in done.stderr
