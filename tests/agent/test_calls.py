"""A `call` is a fork of a warm interpreter, and must not be able to tell."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import zipfile

import psutil

import filecue

from harness import eventually, is_alive, until

MONITOR = "[monitors.m]\npath = 'in/*'\nsettle = 0\n"
# Each file names the function that is to be called for it.
BY_NAME = f"{MONITOR}call = 'tasks:by_name'\n"


def write_tasks(site, code):
    by_name = "def by_name(job): return globals()[job.path.stem]()\n"
    site.write("tasks.py", "import os, sys, time\n" + by_name + textwrap.dedent(code))


def call(site, name):
    """The run for a new file, once it has ended."""
    before = site.query("SELECT count(finished) FROM runs")
    site.write(f"in/{name}.{before}")
    return site.ended(before + 1)[-1]


def output(site, run):
    return site.json("logs", run["id"])[-1]["output"]


def test_a_fork_looks_like_a_new_interpreter(site):
    site.write(
        "tasks.py",
        textwrap.dedent("""
        import json, os, signal, sys, time

        def look():
            sys.stdout.reconfigure(line_buffering=False)
            seen = {
                "descriptors": sorted(os.listdir("/dev/fd")),
                "leads": os.getpid() == os.getpgrp() == os.getsid(0),
                "handlers": [str(signal.getsignal(number)) for number in range(1, 32)],
                "signals": [list(signal.pthread_sigmask(signal.SIG_BLOCK, [])), signal.set_wakeup_fd(-1)],
                "streams": [sys.stdin.read(), sys.stdout.write_through, sys.stdout.seekable(), sys.stderr.encoding],
                "places": [os.getcwd(), sys.path, sys.argv],
                "zone": time.strftime("%Z"),
                "env": {name: value for name, value in os.environ.items() if not name.startswith("FILECUE_")},
                "parent": os.getppid(),
                "optimized": sys.flags.optimize,
            }
            with open("seen", "a") as file:
                print(json.dumps(seen), file=file)
        """),
    )
    step = "[[chains.c.steps]]\nname = '{}'\ncall = 'tasks:look'\nenv = {{ TZ = 'ABC-3'{} }}\n".format
    steps = step("first", ", OWN = 'x'") + step("fork", "") + step("new", ", PYTHONOPTIMIZE = '1'")
    agent = site.agent(f"{MONITOR}chain = 'c'\n{steps}")
    assert not psutil.Process(agent.pid).children()
    assert call(site, "a")["status"] == "succeeded"
    first, fork, new = map(json.loads, site.lines("seen"))
    assert first["parent"] == fork.pop("parent") != new.pop("parent") == agent.pid
    assert (first["env"]["OWN"], new["env"].pop("PYTHONOPTIMIZE")) == ("x", "1")
    assert (fork.pop("optimized"), new.pop("optimized")) == (0, 1)
    assert fork == new and fork["zone"] == "ABC" and fork["leads"]
    agent.stop()
    assert not is_alive(first["parent"])


def test_each_call_imports_afresh_and_sees_an_edit_within_the_second(site):
    site.env.pop("PYTHONDONTWRITEBYTECODE", None)
    code = """
        VERSION = 0
        import random
        calls = []
        async def work():
            calls.append(1)
            with open("seen", "a") as file:
                print(VERSION, len(calls), random.random(), file=file)
            source = open(__file__).read()
            with open(__file__, "w") as file:
                file.write(source.replace(str(VERSION), str(VERSION + 1), 1))
        """
    site.agent(f"[agent]\nconcurrency = 1\n{MONITOR}call = 'tasks:work'")
    site.write("tasks.py", textwrap.dedent(code))
    for name in "abc":
        site.write(f"in/{name}")
    site.wait_for_ends(3)
    seen = [line.split() for line in site.lines("seen")]
    assert [one[:2] for one in seen] == [["0", "1"], ["1", "1"], ["2", "1"]]
    assert len({one[2] for one in seen}) == 3


def test_a_module_beside_the_configuration_shadows_one_that_is_preloaded(site):
    site.agent(f"{MONITOR}call = 'mmap:work'")
    assert call(site, "a")["status"] == "failed"
    site.write("mmap.py", "def work(): return {'by': 'ours'}")
    assert call(site, "a")["params"] == {"by": "ours"}


def test_a_call_ends_as_a_program_does(site):
    write_tasks(
        site,
        """
        def exits(): sys.exit(7)
        def raises(): raise ValueError("no good")
        def dies(): os.kill(os.getpid(), 15)
        def unflushed():
            global file
            file = open("unflushed", "w")
            file.write("kept")
        def at_exit():
            import atexit
            atexit.register(print, "at exit")
        def thread():
            import threading
            threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
        def children():
            import multiprocessing, subprocess
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(abs, [-2]), subprocess.run(["sh", "-c", "exit 3"]).returncode)
        """,
    )
    site.agent(BY_NAME)
    names = ["exits", "raises", "dies", "unflushed", "at_exit", "thread", "children"]
    for name in names:
        site.write(f"in/{name}")
    runs = {os.path.basename(run["files"][0]["path"]): run for run in site.ended(len(names))}
    assert [runs[name]["steps"][0]["exit_code"] for name in names] == [7, 1, -15, 0, 0, 0, 0]
    assert output(site, runs["raises"]).endswith("ValueError: no good\n")
    assert site.lines("unflushed") == ["kept"]
    assert [output(site, runs[name]) for name in names[-3:]] == ["at exit\n", "thread\n", "2 3\n"]


_STAYS = """
    def parent(): return {"pid": os.getppid()}
    def stays():
        if os.environ["FILECUE_ATTEMPT"] == "1" and not os.path.exists("pids"):
            if not os.fork():
                os.setsid()  # So that only its mark tells whose it is.
            with open("pids", "a") as file:
                print(os.getpid(), file=file)
            time.sleep(60)
    """


def test_after_a_crash_the_warm_interpreter_goes_and_the_next_agent_ends_the_forks(site):
    write_tasks(site, _STAYS)
    agent = site.agent(f"{BY_NAME}edits_file = true")
    warm = call(site, "parent")["params"]["pid"]
    site.write("in/stays")
    pids = site.has_lines("pids", 2)
    agent.kill()
    until(lambda: not is_alive(warm))
    assert all(map(is_alive, pids))
    site.agent()
    assert not any(map(is_alive, pids))
    assert site.ended(2)[1]["status"] == "succeeded"


def test_a_warm_interpreter_that_dies_takes_its_calls_along_and_is_replaced(site):
    write_tasks(site, _STAYS.replace("os.setsid()", "pass"))
    site.agent(BY_NAME)
    warm = call(site, "parent")["params"]["pid"]
    site.write("in/stays")
    pids = site.has_lines("pids", 2)
    os.kill(int(warm), signal.SIGKILL)
    assert site.ended(2)[1]["steps"][0]["exit_code"] == -signal.SIGKILL
    until(lambda: not any(map(is_alive, pids)))
    assert call(site, "parent")["status"] == "succeeded"
    assert call(site, "parent")["params"]["pid"] == call(site, "parent")["params"]["pid"] != warm


def test_the_warm_interpreter_ends_with_an_app_whose_fork_holds_its_socket(site):
    write_tasks(site, "def parent(): open('warm', 'w').write(f'{os.getppid()}\\n')")
    site.configure(BY_NAME)
    app = """
        import asyncio, os, filecue
        async def main():
            async with filecue.Agent.from_file("agent.toml"):
                open("in/parent", "w").close()
                while not os.path.exists("warm") or not os.path.getsize("warm"):
                    await asyncio.sleep(0.01)
                if not os.fork():
                    os.read(0, 1)
                os._exit(0)
        asyncio.run(main())
        """
    with site.spawn(sys.executable, "-Wignore", "-c", textwrap.dedent(app), stdin=subprocess.PIPE).process:
        (warm,) = site.has_lines("warm", 1)
        until(lambda: not is_alive(warm))


async def test_an_embedded_agent_leaves_no_process_behind(site, monkeypatch):
    monkeypatch.setenv("FILECUE_STATE", str(site.state))
    write_tasks(site, "def parent(): open('warm', 'w').write(f'{os.getppid()}\\n')")
    site.configure(BY_NAME)
    async with filecue.Agent.from_file(site / "agent.toml"):
        site.write("in/parent")
        (warm,) = await eventually(lambda: site.lines("warm"))
    assert not psutil.pid_exists(int(warm))


def test_a_reload_withholds_a_new_secret_and_lets_a_call_finish(site):
    write_tasks(
        site,
        """
        def looks(): return {"seen": os.environ.get("WORD", "nothing")}
        def waits():
            print(os.getppid(), file=open("warm", "w"), flush=True)
            while not os.path.exists("go"):
                time.sleep(0.01)
        """,
    )
    site.env["WORD"] = "hush"
    agent = site.agent(BY_NAME)
    site.write("in/waits")
    (warm,) = site.has_lines("warm", 1)
    os.kill(int(warm), signal.SIGTERM)  # As from a service manager that signals every process.
    unused = "name = 's'\nwait = { path = 'x', user = 'nobody', password_env = 'WORD' }"
    site.configure(f"{BY_NAME}[[chains.unused.steps]]\n{unused}")
    agent.signal(signal.SIGHUP)
    agent.logged("reloaded")
    assert call(site, "looks")["params"] == {"seen": "nothing"}
    site.write("go")
    assert [run["status"] for run in site.ended(2)] == ["succeeded"] * 2
    until(lambda: not is_alive(warm))


def test_output_in_the_c_librarys_buffer_is_kept_and_a_replaced_zip_is_read_anew(site):
    def pack(text):
        with zipfile.ZipFile(site / "next.zip", "w") as packed:
            packed.writestr("packed.py", f"TEXT = {text!r}")
        (site / "next.zip").rename(site / "lib.zip")

    write_tasks(site, "def say():\n    import ctypes, packed\n    ctypes.CDLL(None).puts(packed.TEXT.encode())")
    site.env["PYTHONPATH"] = str(site / "lib.zip")
    pack("first")
    site.agent(BY_NAME)
    assert output(site, call(site, "say")) == "first\n"
    pack("the second")
    assert output(site, call(site, "say")) == "the second\n"
