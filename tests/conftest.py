import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import Site
from namespaces import INSIDE

os.environ["PATH"] += ":/usr/sbin:/sbin"
if not os.environ.get(INSIDE):  # Each private test starts pytest anew, and none of them needs this.
    import hypothesis

    hypothesis.settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): skipped without them, except in CI")
    config.addinivalue_line("markers", "private: runs as root, in a mount namespace of its own")


def pytest_runtest_setup(item):
    missing = [name for mark in item.iter_markers("needs") for name in mark.args if not shutil.which(name)]
    if item.get_closest_marker("private") and not _can_unshare():
        missing.append("root, with mount namespaces")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{item.name} needs {', '.join(missing)}")


def _can_unshare():
    return shutil.which("unshare") and not subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("private") or os.environ.get(INSIDE):
        return None
    inner = pyfuncitem.funcargs["tmp_path"] / "inner"
    argv = [
        "unshare",
        "-m",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--timeout=100",
        f"--basetemp={inner}",
        pyfuncitem.nodeid,
    ]
    argv += ("-pno:cacheprovider", "-ppytest_asyncio.plugin", "-ppytest_timeout")
    env = os.environ | {INSIDE: "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # The others only take time to load.
    done = subprocess.run(argv, cwd=pyfuncitem.config.rootpath, env=env, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    return True


def _site_that_shows_its_logs(folder):
    with contextlib.closing(Site(folder)) as made:
        yield made
        print(*(ascii(log[-4000:]).replace("\\n", "\n") for log in made.logs()[-6:]), sep="\n")


@pytest.fixture
def site(tmp_path):
    yield from _site_that_shows_its_logs(tmp_path)


@pytest.fixture
def far():
    """A folder on another file system."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def other_site(tmp_path):
    """Another host, with a state of its own."""
    yield from _site_that_shows_its_logs(tmp_path / "other")
