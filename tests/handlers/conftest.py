import asyncio

import pytest

import filecue


@pytest.fixture
def agent(site, monkeypatch):
    monkeypatch.chdir(site.root)
    return filecue.Agent(state=site.state)


@pytest.fixture
def command(site):
    """Runs an operating command on the state alone, while the test's own loop goes on."""

    def run(*args, **options):
        return asyncio.to_thread(site.cli, *args, "--state", site.state, **options)

    return run
