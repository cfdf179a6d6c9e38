"""What a watch keeps through `kill -9`, a full disk and a fork."""

import contextlib
import os
import random
import signal

import pytest

import filecue
from filecue_backends.system import notebook

from harness import is_alive, until
from namespaces import tmpfs

# All that it notes is in its notebook alone.
NEVER_COMMITS = "from filecue.detect.waiting import ledger; ledger._LINGER = 3600"
ACKNOWLEDGES_THREE = """
async with watch(auto_ack=False, **dict(one.split("=") for one in sys.argv[1:])) as changes:
    for _ in range(3):
        await changes.ack(await anext(changes))
    os.kill(os.getpid(), signal.SIGKILL)
"""


def notebooks(site):
    return list(site.state.parent.glob("*.d/*.notes"))


def test_a_notebook_ends_at_a_torn_record_and_at_an_earlier_rounds(tmp_path):
    path = tmp_path / "notebook"
    notes = notebook.Notebook.make(str(path))
    for round_, note in ((1, b"old 1"), (1, b"old 2"), (1, b"old 3"), (2, b"first"), (3, b"new 1"), (3, b"new 2")):
        notes.append(round_, note)
    assert not notes.append(3, bytes(1 << 20))
    notes.close()
    assert notebook.read(str(path)) == [(2, b"first"), (3, b"new 1"), (3, b"new 2")]
    path.write_bytes(path.read_bytes().replace(b"new 2", b"ne\0\0\0"))
    assert notebook.read(str(path)) == [(2, b"first"), (3, b"new 1")]


async def test_old_notes_that_a_power_cut_brings_back_undo_nothing(site, options, left):
    options["events"] = ["create", "delete"]
    path = site.write("in/a")
    async with filecue.watch(site / "in", **options) as changes:
        await changes.ack(await anext(changes))
        (file,) = notebooks(site)
        old = file.read_bytes()
        path.unlink()
        assert (await anext(changes)).event == "delete"
    file.write_bytes(old)
    assert await left() == []


@pytest.mark.parametrize("then", ["a wait", "a reset", "a new state"])
async def test_the_next_to_take_the_turn_replays_the_notebook(site, program, left, then):
    for name in ("a", "b", "caf\udce9"):
        site.write(f"in/{name}"), site.write(f"in/{name}.done")
    assert program(ACKNOWLEDGES_THREE, "marker={name}.done", before=NEVER_COMMITS).end() == -signal.SIGKILL
    assert site.query("SELECT count(*) FROM markers") == 0 and notebooks(site)
    if then == "a reset":  # A marker that has been used stays used.
        site.cli("reset", "consumer")
        for name in ("a", "b", "caf\udce9"):
            site.write(f"in/{name}", "half of the next")
    if then == "a new state":
        for path in site.state.parent.glob("state.db*"):
            path.is_dir() or path.unlink()
    assert len(await left(marker="{name}.done")) == (3 if then == "a new state" else 0)
    assert not notebooks(site)


async def test_a_file_that_kills_its_consumer_is_counted(site, program, options):
    poisoned = """
    async with watch() as changes:
        async for change in changes:
            if change.path.name == "poison":
                os.kill(os.getpid(), signal.SIGKILL)
            open("in/poison", "w").close()
    """
    site.write("in/a")
    assert [program(poisoned, before=NEVER_COMMITS).end() for _ in range(2)] == [-signal.SIGKILL] * 2
    async with filecue.watch(site / "in", **options) as changes:
        change = await anext(changes)
    assert (change.path.name, change.attempt) == ("poison", 3)


async def test_killed_at_any_moment_it_loses_nothing_and_repeats_nothing_that_was_acknowledged(site, program, left):
    consumer = """
    count, delay, size = map(float, sys.argv[1:])
    async with watch(auto_ack=False) as changes:
        async for batch in changes.batches(max_files=int(size), max_wait=0):
            os.write(1, "".join(f"got {change.path.name}\\n" for change in batch).encode())
            await changes.ack(*batch)
            os.write(1, "".join(f"acked {change.path.name}\\n" for change in batch).encode())
            if count > 0 >= (count := count - len(batch)):
                signal.setitimer(signal.ITIMER_REAL, delay)  # Its signal kills as SIGKILL does.
    """
    chance, names, lines = random.Random(12), set(), []
    for round_ in range(4):
        for number in range(500):
            names.add(site.write(f"in/{round_}-{number}").name)
        started = program(consumer, chance.randint(1, 300), chance.uniform(1e-5, 0.02), chance.choice((1, 1, 40)))
        assert started.end() == -signal.SIGALRM
        lines += map(str.split, started.out.split("\n")[:-1])
    lines += [("got", name) for name in await left()]
    acknowledged = set()
    for word, name in lines:
        assert name not in acknowledged
        if word == "acked":
            acknowledged.add(name)
    assert {name for _, name in lines} == names


@pytest.mark.private
@pytest.mark.parametrize("room", [0, 300_000], ids=["none", "too little for a notebook"])
async def test_a_full_disk_ends_a_watch_with_its_cause_or_slows_it(site, options, left, room):
    disk, got = tmpfs(site.state.parent, "3m"), []
    site.write("in/0")
    with contextlib.nullcontext() if room else pytest.raises(filecue.StateError, match="its disk is full"):
        async with filecue.watch(site / "in", auto_ack=False, **options) as changes:
            if not room:
                await changes.ack(await anext(changes))
                got.append("0")
            free = os.statvfs(disk)
            with contextlib.suppress(OSError):  # A commit may take some of that meanwhile.
                (disk / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - room))
            async for change in changes if room else fed(site, changes):
                await changes.ack(change)
                got.append(change.path.name)
                if room:
                    assert not notebooks(site)
                    break
    (disk / "filler").unlink()
    assert sorted(got + await left()) == site.files("in")


async def fed(site, changes):
    for number in range(1, 5000):
        site.write(f"in/{number}")
        yield await anext(changes)


@pytest.mark.parametrize("holder", ["watch()", "filecue.Agent(state=os.environ['FILECUE_STATE'])"])
def test_a_process_pool_does_not_keep_its_killed_parents_turn(site, program, holder):
    parent = program(f"""
    import concurrent.futures, multiprocessing
    async with {holder}:
        pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        print(pool.submit(os.getpid).result())
        await asyncio.Future()
    """)
    child = int(until(lambda: parent.out))
    try:
        heir = program(f"""
        async with {holder} as heir:
            print(heir.active, file=sys.stderr)
            while not heir.active:
                await asyncio.sleep(0.01)
        """).logged("False")
        parent.kill()
        assert heir.end() == 0 and is_alive(child)
    finally:
        os.kill(child, signal.SIGKILL)


async def test_a_child_keeps_what_it_acknowledges_after_its_parent_has_closed_the_state(site, program, left):
    child = """
    import multiprocessing
    context = multiprocessing.get_context("fork")
    is_open, is_closed = context.Event(), context.Event()

    async def consume():
        async with filecue.watch("in", name="child", settle=0, existing=True) as changes:
            is_open.set()
            is_closed.wait()
            await changes.ack(await anext(changes))
            await filecue.wait("in", name="consumer", settle=0, existing=True)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    site.write("in/a")
    parent = """
    async with filecue.watch("other", name="parent"):
        child = context.Process(target=lambda: asyncio.run(consume()))
        child.start()
        is_open.wait()
    is_closed.set()
    child.join()
    """
    assert program(parent, before=child).end() == 0
    assert (await left(), await left(name="child")) == ([], [])


async def test_a_child_cannot_use_its_parents_watch_and_leaves_it_as_it_is(site, program, left):
    site.write("in/a"), site.write("in/b")
    body = """
    try:
        async with watch(auto_ack=False) as changes, filecue.claim("other", timeout=0):
            await changes.ack(await anext(changes))
            change = await anext(changes)
            if not (pid := os.fork()):
                try:
                    await changes.ack(change)
                except filecue.FilecueError as error:
                    print(changes.active, error)
                sys.exit(7)
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            print(bool(await filecue.wait("in", name="consumer", settle=0, timeout=0)))
    except SystemExit as stop:
        os._exit(stop.code)  # The child leaves filecue's blocks, but asyncio cannot end a task of its parent's loop.
    """
    started = program(body)
    assert started.end() == 0
    assert started.out.startswith("False this watch belongs to the process") and started.out.endswith("\n7\nFalse\n")
    assert len(await left()) == 1


def test_a_fork_in_the_middle_of_a_transaction_gets_an_error_and_spoils_nothing(site, program):
    before = """
    import threading
    from filecue.model.settings import Settings
    from filecue.runtime.engine import Engine
    from filecue.store import snapshots
    from filecue_backends.system import inheritance
    inheritance._PATIENCE, has_begun, may_end = 0.01, threading.Event(), threading.Event()

    def write(db):
        snapshots.create(db, "wait", "kept", "", 0)
        has_begun.set()
        may_end.wait()

    def child():
        try:
            asyncio.run(filecue.wait("in", timeout=0))
        except filecue.StateError as error:
            print(error)
    """
    body = """
    import multiprocessing
    async with Engine.open(Settings()) as engine:
        written = engine.db.write(write)
        await asyncio.to_thread(has_begun.wait)
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join()
        may_end.set()
        await written
    """
    started = program(body, before=before)
    assert started.end() == 0 and "forkserver" in started.out
    assert site.query("SELECT count(*) FROM snapshots") == 1
