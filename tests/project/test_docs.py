"""The manual's examples run, and its references are whole.

The code blocks of a page run in order, in one folder that the page calls /data. A block with a title is written to that
file, TOML must load, Python must run, and a console block must print what it shows, where ... stands for anything.
"""

import doctest
import re
import subprocess
import sys
import tomllib

import pytest

from filecue.cli import main, wait
from filecue.config.load import from_tables
from filecue.config.schema import Document
from filecue.config.tables import key_names
from filecue.model.options import MonitorOptions, Nested, keys

from harness import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)


def blocks(page):
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page.read_text(), re.MULTILINE | re.DOTALL)


def run_console(site, block):
    shown = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
    script = "".join(f"{command}\nprintf '\\0'\n" for command, _ in shown)
    options = {"cwd": site.root, "env": site.env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    printed = subprocess.run(["bash", "-c", script], **options).stdout.replace(str(site.root), "/data").split("\0")
    for (command, expected), output in zip(shown, printed[:-1], strict=True):
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(expected, output, flags), f"$ {command}\n{output}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples(site, page):
    (site / "in").rmdir()
    for language, title, text in blocks(page):
        if title:
            site.write(title, text.replace("/data", str(site.root)))
        elif language == "toml":
            assert from_tables(tomllib.loads(text), "agent.toml").warnings == []
        elif language == "python":
            subprocess.run([sys.executable, "-c", text], cwd=site.root, env=site.env, check=True)
        elif language == "console":
            run_console(site, text)


def every_key(table):
    yield from key_names(table)
    for key in keys(table).values():
        yield from every_key(key.read.table) if isinstance(key.read, Nested) else ()


def test_every_key_flag_and_command_is_in_the_manual():
    flags = {parameter.opts[-1] for parameter in wait.wait.params if parameter.name not in keys(MonitorOptions)}
    names = {key.replace("_", "[_-]") for key in every_key(Document)} | flags - {"patterns"} | set(main._MODULES)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))
    assert [name for name in names if not re.search(rf"(?<!\w){name}\b", code)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert target.exists(), path
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
