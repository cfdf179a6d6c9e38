import sys
import textwrap

import pytest

import filecue


@pytest.fixture
def options(site):
    return {"state": site.state, "settle": 0, "name": "consumer", "existing": True}


@pytest.fixture
def left(site, options):
    """The names of the files that a wait of the same name still gets."""

    async def look(**other):
        result = await filecue.wait(site / "in", timeout=0, batch=True, **options | other)
        return [change.path.name for change in result.changes]

    return look


@pytest.fixture
def program(site):
    """Starts the body of an `async def main()`, in which `watch()` has the same options."""

    def start(body, *args, before=""):
        head = "import asyncio, functools, os, signal, sys, time, filecue\n"
        head += "watch = functools.partial(filecue.watch, 'in', name='consumer', settle=0, existing=True)\n"
        main = textwrap.indent(textwrap.dedent(body), "    ")
        script = f"{head}{textwrap.dedent(before)}\nasync def main():\n{main}\nasyncio.run(main())"
        return site.spawn(sys.executable, "-u", "-Wignore::DeprecationWarning", "-c", script, *args)

    return start
