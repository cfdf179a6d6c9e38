import contextlib
import os

import pytest

import file_servers
from guest import INSIDE


@pytest.fixture(scope="session", autouse=True)
def servers():
    if not os.environ.get(INSIDE):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs the guest: make test-shares")
    file_servers.start_all()


@pytest.fixture(params=file_servers.KINDS)
def share(request, site):
    made = file_servers.Share(request.param, site)
    yield made
    made.unmount(), made.unmount(is_ours=False)


@pytest.fixture
def automount(site):
    with contextlib.closing(file_servers.Automount(site, "auto")) as made:
        yield made
