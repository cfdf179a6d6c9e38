import collections
import contextlib
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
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
    config.addinivalue_line("markers", "early: waits for half a minute, so at the end it would leave the cores idle")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected stays, so the garbage collector need not walk it, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("early"))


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


_FAILED = pytest.StashKey[bool]()
_spent_folders = collections.deque()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Empties the folders of tests that have passed. Left to pytest, that holds up a later run for half a minute."""
    report = yield
    item.stash[_FAILED] = report.failed or item.stash.get(_FAILED, False)
    has_mounts = os.environ.get(INSIDE) or os.environ.get("FILECUE_TEST_GUEST")
    if report.when == "teardown" and not (item.stash[_FAILED] or has_mounts) and "tmp_path" in item.funcargs:
        _spent_folders.append((time.monotonic(), item.funcargs["tmp_path"]))
        # A killed agent's job may have yet to see the file that lets it end.
        while _spent_folders and _spent_folders[0][0] < time.monotonic() - 3:
            shutil.rmtree(folder := _spent_folders.popleft()[1], ignore_errors=True)
            folder.mkdir(exist_ok=True)  # Or pytest would give its name to another test.
    return report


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
