"""An agent with all its features, and an application, under kills, resends, reloads and an operator's commands.

A job is handed a path, so a file that is replaced between filecue's look and the job's own read is beyond any agent.
Files are therefore sent again only while the agent is down, or by the job that has just read them.
"""

import contextlib
import hashlib
import json
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness import until
from oracle import Oracle

# It logs what it reads, lets a resend land if one is waiting, and fails if the test has asked for that.
_JOB = """
for path; do
    seen=$(md5sum "$path") || exit 9
    echo "$FILECUE_RUN_ID $FILECUE_STEP $seen" >> handled
done
for path; do
    name=${path##*/}
    [ ! -e in/outbox/$name ] || { mv in/outbox/$name "$path"; sync "${path%/*}" in/outbox; }
    [ ! -e fails/$name.$FILECUE_STEP.once ] || { rm fails/$name.$FILECUE_STEP.once; exit 1; }
    [ ! -e fails/$name.$FILECUE_STEP ] || exit 1
done
"""
_CALLED = """
import subprocess, sys
def job(job):
    sys.exit(subprocess.call(["sh", "job.sh", *job.paths]))
"""
_APPLICATION = """
import asyncio, logging, os, sys, filecue
logging.getLogger("filecue.handlers").disabled = True  # The failures that are asked for.
agent = filecue.Agent(state=sys.argv[1])

@agent.on("in/awaited/*.dat", settle=0.05, archive="in/done", retries=1, retry_delay=0.1)
async def awaited(job):
    env = os.environ | {"FILECUE_RUN_ID": job.id, "FILECUE_STEP": job.step}
    if await (await asyncio.create_subprocess_exec("sh", "job.sh", job.path, env=env)).wait():
        raise RuntimeError

async def main():
    async with agent:
        while sys.argv[2:] != ["once"] or os.listdir("in/awaited"):
            await asyncio.sleep(0.1)
asyncio.run(main())
"""
_STAMP = b"edited\n"
_EDIT = '[ "$(tail -c 7 "$1")" = edited ] || echo edited >> "$1"'
_RUN = 'run = ["sh", "job.sh", "{paths}"]\nretries = 1\nretry_delay = 0.1\n'
_KEYS = {
    "plain": _RUN + 'locks = ["two"]',
    "summed": 'checksum = "{name}.sha256"\nevents = ["create"]\nchain = "steps"\nquarantine = "in/failed"',
    "marked": 'marker = "{name}.ok"\nrequires = ["{stem}.hdr"]\nbatch = { max_files = 5, max_wait = 0.2 }\n' + _RUN,
    "hashed": 'compare = "content"\nchain = "steps"\nquarantine = "FAR/failed"',
    "edited": 'chain = "edit"',
    "handed": 'trigger = "in/triggers"',
    "called": 'call = "called:job"\nretries = 1\nretry_delay = 0.1',
}
_GATED = ("summed", "marked")
_STEPS = {kind: [kind] for kind in ("plain", "marked", "called", "awaited")}


def _configuration(far, kinds, variant):
    """Each `variant` has another `settle`, so that a reload starts the monitors anew."""
    tables = [
        "[locks]\ntwo = 2",
        f'[inboxes.taken]\ntriggers = "in/triggers"\nroots = ["in/handed"]\nchain = "steps"\narchive = "{far}/done"',
    ]
    for kind in kinds:
        archive = {"handed": "", "plain": 'archive = "in/done"', "marked": 'archive = "in/done"'}
        tables.append(
            f'[monitors.{kind}]\npath = "in/{kind}/*.dat"\nsettle = {0.05 + variant / 1000}\nexisting = true\n'
            + archive.get(kind, f'archive = "{far}/done"')
            + f"\n{_KEYS[kind].replace('FAR', str(far))}"
        )
    edit = '[[chains.edit.steps]]\nname = "edit"\nrun = ["sh", "edit.sh", "{path}"]\nedits_file = true'
    for chain, middle in (
        ("steps", f'[[chains.steps.steps]]\nname = "extra"\ncritical = false\n{_RUN}'),
        ("edit", edit),
    ):
        first, last = (f'[[chains.{chain}.steps]]\nname = "{name}"\n{_RUN}' for name in ("first", "last"))
        tables += [first, middle, last + 'locks = ["one", "two"]']
    return "\n".join(tables)


def sync(path):
    fd = os.open(path, os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


class _Partner:
    """Sends files in two halves, and sends some of them again. It syncs what it has sent."""

    def __init__(self, site, kinds, chance, oracle):
        self._site, self._kinds, self._chance, self._oracle = site, kinds, chance, oracle
        self._first, self._staged, self._aborted, self._writing = {}, {}, {}, None
        for folder in (*kinds, "outbox"):
            (site / "in" / folder).mkdir()
        sync(site / "in")

    def send(self, total):
        """The last file stays half-written, and open, until the next call."""
        chance = self._chance
        while len(self._first) < total:
            self.finish()
            kind = chance.choice(self._kinds)
            path = self._site / f"in/{kind}/{len(self._first)}.dat"
            data = self._first[path] = chance.randbytes(chance.randrange(20, 20_000))
            self._tell(path, 1, data)
            step = chance.choice(_STEPS.get(kind, ["first", "last"]))
            if (luck := chance.random()) < 0.15:
                self._site.write(
                    f"fails/{path.name}.{step}" + ".once" * (luck < 0.11 or kind not in ("summed", "hashed"))
                )
            file = path.open("wb", buffering=0)
            file.write(data[: len(data) // 2])
            if kind != "edited" and chance.random() < 0.2:
                self._stage(path)
            self._writing = path, file, data

    def finish(self):
        if self._writing:
            path, file, data = self._writing
            with file:
                file.write(data[len(data) // 2 :])
                os.utime(path, ns=(10**18, 10**18))  # So that a resend can have the same mtime.
                os.fsync(file.fileno())
            self._vouch_for(path, data)
        self._writing = None

    def complete_resends(self):
        """Call while the agent and its jobs are down, as `resend_some` too."""
        for path, data in self._aborted.items():
            self._write(path, data)
            self._vouch_for(path, data)
        self._aborted = {}
        for path, (data, is_whole) in list(self._staged.items()):
            if not (self._site / "in/outbox" / path.name).exists():
                del self._staged[path]
                self._tell(path, 2, data)
                self._vouch_for(path, data) if is_whole else self._aborted.update({path: data})

    def resend_some(self):
        self.complete_resends()
        writing = self._writing and self._writing[0]
        for path in list(self._first)[-40:]:
            is_free = self._oracle.latest[path.name].number == 1 and path not in self._staged and path != writing
            if is_free and path.parent.name != "edited" and self._chance.random() < 0.1:
                self._tell(path, 2, data := self._second_version(path))
                self._write(path, data)
                self._vouch_for(path, data)

    @property
    def is_done(self):
        landed = [path for path in self._staged if not (self._site / "in/outbox" / path.name).exists()]
        return not (landed or self._aborted)

    def _second_version(self, path):
        same_size = self._chance.random() < 0.5
        return self._chance.randbytes(len(self._first[path]) if same_size else self._chance.randrange(20, 20_000))

    def _stage(self, path):
        """Its own job lets it land. Where there is a gate, it may be an upload that broke off."""
        data, is_whole = self._second_version(path), path.parent.name not in _GATED or self._chance.random() < 0.5
        staged = self._site.write(f"in/outbox/{path.name}", data if is_whole else data[:10])
        os.utime(staged, ns=(10**18, 10**18))
        sync(staged), sync(staged.parent)
        self._staged[path] = data, is_whole

    def _write(self, path, data):
        """In place or by a rename. Only content can tell a rewrite in place that keeps the size and the mtime."""
        in_place = self._chance.random() < 0.5
        # A monitor that hears only creates is not meant to hear of a rewrite after its run has ended or failed.
        in_place &= path.parent.name != "summed" or path in self._aborted
        draft = path if in_place else path.with_name(".draft")
        draft.write_bytes(data)
        if not in_place or path.parent.name == "hashed":
            os.utime(draft, ns=(10**18, 10**18))
        sync(draft)
        draft.rename(path)

    def _vouch_for(self, path, data):
        siblings = {
            "summed": {f"{path.name}.sha256": hashlib.sha256(data).hexdigest()},
            "marked": {f"{path.stem}.hdr": "header", f"{path.name}.ok": ""},
        }
        for name, text in siblings.get(path.parent.name, {}).items():
            (draft := path.with_name(".draft")).write_text(text)
            sync(draft)
            draft.rename(path.with_name(name))
        sync(path.parent)

    def _tell(self, path, number, data):
        forms = [data, data + _STAMP] if path.parent.name == "edited" else [data]
        self._oracle.sent(path.name, number, forms, _STEPS.get(path.parent.name, ["first", "last"]))


class _Operator:
    def __init__(self, site, kinds, far, chance, oracle):
        self._site, self._kinds, self._far, self._chance, self._oracle = site, kinds, far, chance, oracle
        self._paused, self._cancelled, self._reloads = set(), [], 0

    def meddle(self, agent):
        self._chance.choice([self._reload, self._pause, self._skip, self._cancel, self._replay, self.mend])(agent)

    def mend(self, _=None):
        site = self._site
        for flag in (site / "fails").glob("*[!e]"):
            flag.unlink()
        while self._paused:
            site.cli("resume", self._paused.pop())
        while self._cancelled:
            site.cli("retry", self._cancelled.pop(), code=None)
        site.cli("retry", "--failed", code=None)

    def _reload(self, agent):
        self._reloads += 1
        self._site.write("next.toml", _configuration(self._far, self._kinds, self._reloads % 2))
        (self._site / "next.toml").rename(self._site / "agent.toml")
        agent.signal(signal.SIGHUP)

    def _pause(self, _):
        self._paused.add(name := self._chance.choice([*self._kinds, "taken"]))
        self._site.cli("pause", name)

    def _skip(self, _):
        self._site.cli(self._chance.choice(["skip", "unskip"]))

    def _cancel(self, _):
        runs = self._site.json("history", "--monitor", "hashed", "--status", "queued", "--limit", 1)
        if runs and json.loads(self._site.cli("cancel", runs[0]["id"], "--json", code=None).stdout or "{}"):
            self._cancelled.append(runs[0]["id"])

    def _replay(self, _):
        """Of a file that is not sent again, since a replay that finds its name taken fails."""
        if archived := [path for path in sorted(self._far.glob("done/*.dat")) if path.read_bytes().endswith(_STAMP)]:
            done = self._site.cli("replay", self._chance.choice(archived), "--json", code=None)
            self._oracle.replays.update(json.loads(done.stdout or "{}").get("queued", []))


def _application(site):
    return [sys.executable, "application.py", site.state.with_name("application.db")]


def wait_for_orphans(site):
    def is_ours(process):
        with contextlib.suppress(psutil.Error, OSError):  # Older psutil raises the latter for one that just ends.
            return process.name().startswith(("sh", "python", "filecue")) and process.cwd() == str(site.root)

    until(lambda: not any(map(is_ours, psutil.process_iter())))


def soak(site, files, kills, seed, *, far=None, cut_power=None):
    """`far` is a folder on another file system. `cut_power` is called after each kill."""
    with contextlib.nullcontext(far) if far else tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        # A step that edits its file does not sync it, so what a power cut leaves of that file is anybody's guess.
        kinds = [kind for kind in _KEYS if not (cut_power and kind == "edited")]
        return _soak(site, Path(folder), kinds, files, kills, random.Random(seed), cut_power)


def _soak(site, far, kinds, files, kills, chance, cut_power):
    oracle = Oracle()
    partner, operator = _Partner(site, [*kinds, "awaited"], chance, oracle), _Operator(site, kinds, far, chance, oracle)
    site.write("called.py", _CALLED), site.write("application.py", _APPLICATION)
    site.write("job.sh", _JOB), site.write("edit.sh", _EDIT), (site / "fails").mkdir()
    site.configure(_configuration(far, kinds, 0))
    for kill in range(1, kills + 1):
        agent, application = site.start("run"), site.spawn(*_application(site))
        if is_ready := chance.random() < 0.8:  # The other kills fall into start-up and recovery.
            agent.logged("ready: ")
        partner.send(files * (2 * kill - 1) // (2 * kills))
        if is_ready:
            operator.meddle(agent)
        partner.send(files * kill // kills)
        time.sleep(chance.uniform(0, 0.6))
        assert application.process.poll() is None, application.log
        agent.kill(), application.kill()
        wait_for_orphans(site)
        if cut_power:
            partner.finish()
            cut_power()
        partner.resend_some()
    partner.finish()
    _drain(site, far, kinds, partner, operator)
    archived = [path.read_bytes() for folder in (far, site / "in") for path in folder.glob("done/*.dat")]
    return oracle.judge(site.lines("handled"), archived) | {"kills": kills}


def _drain(site, far, kinds, partner, operator):
    """Until all that was sent has left the watched folders and the quarantines, with its siblings."""
    folders = [*(site / "in" / name for name in (*kinds, "awaited", "failed")), far / "failed"]

    def left():
        return [path for folder in folders for path in folder.glob("*")]

    for _ in range(12):
        operator.mend()
        site.cli("run", "--once", code=None, timeout=600)
        assert site.spawn(*_application(site), "once").process.wait(600) == 0
        was_done = partner.is_done
        partner.complete_resends()
        if was_done and not left() and not site.json("history", "--status", "queued"):
            break
    assert left() == []
    assert [
        path for folder in (far, site / "in") for path in folder.rglob(".filecue-*") if "triggers" not in path.parts
    ] == []
