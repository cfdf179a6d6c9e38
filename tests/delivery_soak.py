"""Sets, manifests, folders, order and duplicates under kills, resends, failures, pauses and reloads.

As in the mixed soak, a file is sent again only while the agent is down, or by the job that has just read it.
"""

import contextlib
import hashlib
import random
import signal
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from mixed_soak import sync, wait_for_orphans
from oracle import DeliveryOracle

# The files of a delivery have its name up to the first dot. It logs what they hold together, and lets a resend land.
_JOB = """
name=${1##*/}; name=${name%%.*}; top=${1%/*}
if [ -d "$1" ]; then top=$1; set -- $(find "$1" -name '*.dat' | sort); fi
seen=$(cat "$@" | md5sum)
echo "$FILECUE_RUN_ID $FILECUE_STEP ${seen%% *} /$name" >> handled
for resent in in/outbox/$name.*; do [ ! -e $resent ] || { mv $resent "$top"; sync "$top" in/outbox; }; done
[ ! -e fails/$name.$FILECUE_STEP.once ] || { rm fails/$name.$FILECUE_STEP.once; exit 1; }
[ ! -e fails/$name.$FILECUE_STEP ]
"""
_KEYS = {
    "set": "set = { members = ['{id}.0.dat', '{id}.1.dat', '{id}.2.dat'] }",
    "listed": "set = { manifest = '*.md5' }",
    "folder": "unit = 'folder'\nmarker = 'done'",
    "numbered": "sequence = '(\\d+)'\nduplicates = 'content'",
    "arriving": "order = 'arrival'",
}
_STEPS = ("first", "last")


def _configuration(far, variant):
    """Each `variant` has another `settle`, so that a reload starts the monitors anew."""
    tables = [
        f"[monitors.{kind}]\npath = 'in/{kind}/*'\nsettle = {0.05 + variant / 1000}\n{keys}\nchain = 'steps'\n"
        f"archive = '{'in' if kind == 'listed' else far}/done/{{date:%Y}}'\nquarantine = '{far}/failed'"
        for kind, keys in _KEYS.items()
    ]
    job = "run = ['sh', 'job.sh', '{paths}']\nretries = 1\nretry_delay = 0.05"
    return "\n".join([*tables, *(f"[[chains.steps.steps]]\nname = '{name}'\n{job}" for name in _STEPS)])


class _Partner:
    """Its files come mixed up, each in two halves. Between two calls one is open, and many deliveries lack some."""

    def __init__(self, site, far, chance, oracle):
        self._site, self._far, self._chance, self._oracle = site, far, chance, oracle
        self._files, self._counts, self._unsent, self._staged = {}, defaultdict(int), [], set()
        self._writing, self._markers = None, {}
        for folder in (*_KEYS, "outbox"):
            (site / "in" / folder).mkdir()
        sync(site / "in")

    def send(self, total):
        chance = self._chance
        while sum(self._counts.values()) < total:
            self._begin(chance.choice(list(_KEYS)))
            while len(self._unsent) > 12:
                self._write(*self._unsent.pop(chance.randrange(len(self._unsent))))

    def finish(self, *, all_of_it=False):
        while all_of_it and self._unsent:
            self._write(*self._unsent.pop())
        if self._writing:
            path, file, rest = self._writing
            with file:
                file.write(rest)
                sync(path), sync(path.parent), sync(path.parent.parent)
        self._writing = None
        for folder, name in list(self._markers.items()):
            if not any(path in self._files[name] for path, _ in self._unsent):
                del self._markers[folder]
                self._put(folder / "done", b"")

    def resend_some(self):
        """Call while the agent and its jobs are down."""
        busy = {path for path, _ in self._unsent} | {self._writing and self._writing[0]}
        for name, files in list(self._files.items())[-30:]:
            kind, is_first = name.rstrip("0123456789"), self._oracle.latest[name].number == 1
            if self._chance.random() > 0.2 or name in self._staged or busy & files.keys() or not is_first:
                continue
            if kind in ("set", "folder") and all(path.exists() for path in files):
                self._tell(name, 2, {path: self._data() for path in files})
                for path, data in self._files[name].items():
                    self._put(path, data)
            elif kind == "numbered" and any(self._far.glob(f"done/*/{name}.*")):
                ((path, data),) = files.items()
                self._staged.add(name), self._oracle.duplicates.update([data]), self._put(path, data)

    def _begin(self, kind):
        chance, name, folder = self._chance, f"{kind}{self._counts[kind]}", self._site / "in" / kind
        self._counts[kind] += 1
        if kind == "numbered" and chance.random() < 0.15 and (done := sorted(self._far.glob("done/*/numbered*"))):
            self._oracle.duplicates.update([data := chance.choice(done).read_bytes()])
            self._unsent.append((folder / f"{name}.0.dat", data))
            return
        places = [folder / name, folder / name / "sub"] if kind == "folder" else [folder] * 3
        places = places[:1] if kind in ("numbered", "arriving") else places
        self._tell(name, 1, files := {place / f"{name}.{at}.dat": self._data() for at, place in enumerate(places)})
        if (luck := chance.random()) < 0.12:
            self._site.write(f"fails/{name}.{chance.choice(_STEPS)}" + ".once" * (luck < 0.1))
        if kind != "listed" and chance.random() < 0.15:
            self._stage(name)
        if kind in ("numbered", "arriving"):
            self._oracle.lines[kind].append(name)
        unsent = list(files.items())
        if kind == "listed":
            listing = "".join(f"{hashlib.md5(data).hexdigest()}  {path.name}\n" for path, data in files.items())
            unsent.append((folder / f"{name}.md5", listing.encode()))
        if kind == "arriving" or name == "numbered0":  # A sequence starts at the first number that it finds.
            self._write(*unsent.pop())
            time.sleep(0.005)  # A file's times go in ticks.
        self._unsent += unsent
        self._markers |= {folder / name: name} if kind == "folder" else {}

    def _stage(self, name):
        """Its own job lets another version of its first file land."""
        files = dict(self._files[name])
        files[first := next(iter(files))] = self._data()
        self._put(self._site / "in/outbox" / first.name, files[first])
        self._tell(name, 2, files), self._staged.add(name)

    def _tell(self, name, number, files):
        self._files[name] = files
        self._oracle.sent(name, number, [b"".join(files.values())], _STEPS)

    def _data(self):
        return self._chance.randbytes(self._chance.randrange(20, 20_000))

    def _write(self, path, data):
        self.finish()
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("wb", buffering=0)
        file.write(data[: len(data) // 2])
        self._writing = path, file, data[len(data) // 2 :]

    def _put(self, path, data):
        (draft := self._site / "in/draft").write_bytes(data)
        sync(draft), draft.rename(path)
        with contextlib.suppress(FileNotFoundError):  # A folder can be archived as soon as it has its marker.
            sync(path.parent)


def _meddle(site, far, agent, chance):
    if (luck := chance.random()) < 0.3:
        site.write("next.toml", _configuration(far, chance.randrange(5))).rename(site / "agent.toml")
        agent.signal(signal.SIGHUP)
    elif luck < 0.45:
        site.cli("pause", chance.choice(list(_KEYS)))
    else:
        _mend(site)


def _mend(site):
    for flag in (site / "fails").glob("*[!e]"):
        flag.unlink()
    for monitor in site.json("status")["monitors"]:
        monitor["paused"] and site.cli("resume", monitor["name"])
    site.cli("retry", "--failed", code=None)


def _archived(folders):
    """The files of one delivery lie side by side, or in one folder. If a name was taken, they all have a run's id."""
    deliveries = defaultdict(list)
    for top in folders:
        for path in sorted(top.rglob("*.dat"), key=lambda path: path.name):
            name, _, *tag = path.name.split(".")
            deliveries[top, path.relative_to(top).parts[0] if name.startswith("folder") else name, *tag].append(path)
    return [b"".join(path.read_bytes() for path in paths) for paths in deliveries.values()]


def soak(site, deliveries, kills, seed, *, far=None, cut_power=None):
    """`far` is a folder on another file system. `cut_power` is called after each kill."""
    with contextlib.nullcontext(far) if far else tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        return _soak(site, Path(folder), deliveries, kills, random.Random(seed), cut_power)


def _soak(site, far, deliveries, kills, chance, cut_power):
    oracle = DeliveryOracle()
    partner = _Partner(site, far, chance, oracle)
    site.write("job.sh", _JOB), (site / "fails").mkdir(), site.configure(_configuration(far, 0))
    for kill in range(1, kills + 1):
        agent = site.start("run")
        if is_ready := chance.random() < 0.8:  # The other kills fall into start-up and recovery.
            agent.logged("ready: ")
        partner.send(deliveries * (2 * kill - 1) // (2 * kills))
        if is_ready:
            _meddle(site, far, agent, chance)
        partner.send(deliveries * kill // kills)
        time.sleep(chance.uniform(0, 0.5))
        agent.kill(), wait_for_orphans(site)
        if cut_power:
            partner.finish(), cut_power()
        partner.resend_some()
    partner.finish(all_of_it=True)
    for _ in range(30):  # Each round frees a line of the failure that holds it up.
        _mend(site), site.cli("run", "--once", code=None, timeout=600)
        if not (left := [path for kind in _KEYS for path in (site / "in" / kind).iterdir()]):
            break
    assert left == [] and [*far.rglob(".filecue-*"), *(site / "in").rglob(".filecue-*")] == []
    archived = _archived([*far.glob("done/*"), *(site / "in").glob("done/*")])
    return oracle.judge_deliveries(site.lines("handled"), archived, _archived([far / "failed"])) | {"kills": kills}
