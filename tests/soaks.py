"""Killing things at random moments. The suite runs these small; `make soak` runs them at full size."""

import argparse
import contextlib
import functools
import hashlib
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import delivery_soak
import mixed_soak
import remote_soak
import timed_soak
from harness import Site, until
from servers import NatsServer

_JOB = 'echo "$FILECUE_RUN_ID $(md5sum "$FILECUE_PATH")" >> {}'


class _Sender:
    """Writes each file in two halves, and leaves the last of a round half-written until the next round."""

    def __init__(self, folder, count, chance):
        self._folder, self._count, self._chance = folder, count, chance
        self.digests, self._unfinished = {}, None

    def send(self, share):
        while len(self.digests) < share * self._count:
            self.finish()
            name, data = f"{len(self.digests)}.dat", self._chance.randbytes(self._chance.randrange(2, 20_000))
            self.digests[name] = hashlib.md5(data).hexdigest()
            file = (self._folder / name).open("wb", buffering=0)
            file.write(data[: len(data) // 2])
            self._unfinished = file, data[len(data) // 2 :]

    def finish(self):
        if self._unfinished:
            file, rest = self._unfinished
            with file:
                file.write(rest)
        self._unfinished = None


def _audit(lines, digests):
    """Every file was handled whole, under one run id. Returns how many jobs were repeats."""
    handled = defaultdict(set)
    for run_id, digest, path in map(str.split, lines):
        assert digest == digests[Path(path).name], f"{path} was not whole"
        handled[Path(path).name].add(run_id)
    assert handled.keys() == digests.keys(), f"lost: {digests.keys() - handled.keys()}"
    assert not [name for name, ids in handled.items() if len(ids) > 1], "files ran under several ids"
    return len(lines) - len(handled)


def crash_the_cluster(site, files, kills, seed):
    chance, server = random.Random(seed), NatsServer(site)
    sender = _Sender(site / "in", files, chance)
    nats = f"[nats]\nurl = '{server.url}'\nack_wait = 2\n"
    inbox = f"[inboxes.w]\nsubject = 'files'\nroots = ['in']\nshell = 'sleep 0.05; {_JOB.format('handled')}'"
    tables = {"sender": "[monitors.m]\npath = 'in/*'\nsettle = 0.05\nexisting = true\npublish = 'files'"}
    tables |= {f"worker{number}": inbox for number in range(3)}
    for name, table in tables.items():
        site.write(f"{name}.toml", f"[agent]\nstate = '{name}.db'\n{nats}{table}")

    def start(name):
        return server.start() if name == "server" else site.start("run", "--config", f"{name}.toml").logged("ready: ")

    running = {name: start(name) for name in ("server", *tables)}
    victims = [list(running)[kill % len(running)] for kill in range(kills)]
    chance.shuffle(victims)
    for kill, name in enumerate(victims, 1):
        sender.send(kill / kills)
        time.sleep(chance.uniform(0, 1.5))
        running[name].kill()
        running[name] = start(name)
    sender.finish()
    until(lambda: len({line.split()[-1] for line in site.lines("handled")}) == files, 600)
    # Until no more repeats come. The server's own counts of what is outstanding are wrong after it has crashed.
    site.cli("steady", "handled", "--interval", "5", "--timeout", "1m")
    return {"handled": files, "kills": kills, "repeats": _audit(site.lines("handled"), sender.digests)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--files", type=int, default=10_000)
    args = parser.parse_args()
    for name, soak, fewer, between_kills in (
        ("mixed", mixed_soak.soak, 1, 100),
        ("deliveries", delivery_soak.soak, 2, 50),
        ("timed", timed_soak.soak, 5, 40),
        ("cluster", crash_the_cluster, 5, 40),
        *((kind, functools.partial(remote_soak.soak, kind), 10, 16) for kind in ("local", "sftp", "s3")),
    ):
        if args.names and name not in args.names:
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(Site(Path(folder))) as site:
            files = args.files // fewer
            print(name, soak(site, files, max(files // between_kills, 5), args.seed), flush=True)
