"""Files that are fetched, run, sent and archived, while the agent and the server are killed and the line is cut.

The verdict goes by the jobs' own log, by what a receiver has taken, and by what lies in the archives.
"""

import contextlib
import hashlib
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict

from harness import until
from places import AWS, Bucket, Folder, Minio, SftpFolder, Sshd
from relay import Relay

_CONFIG = """
[defaults]
poll = 0.2
chain = "c"
[monitors.plain]
path = "{url}/plain/*"
settle = 0.1
archive = "{url}/done"
[monitors.summed]
path = "{url}/summed/**/*.dat"
settle = 0.1
checksum = "{{name}}.sha256"
archive = "done"
[[chains.c.steps]]
name = "read"
retries = 1
retry_delay = 0.1
shell = '''
sum=$(sha256sum < "$FILECUE_PATH") || exit
echo "$FILECUE_RUN_ID ${{FILECUE_PATH##*/}} $sum" >> handled
case $FILECUE_ATTEMPT$FILECUE_PATH in 1*7.dat) exit 1; esac
'''
[[chains.c.steps]]
name = "send"
send = "{url}/out"
send_marker = "{{name}}.ok"
"""


def _digest(data):
    return hashlib.sha256(os.fsencode(data)).hexdigest()


class _Receiver(threading.Thread):
    """It takes each file as soon as it has its name, so that a second delivery would find the name free."""

    def __init__(self, place):
        super().__init__(daemon=True)
        self._place, self.taken, self.may_work, self.must_stop = place, [], threading.Lock(), threading.Event()

    def run(self):
        while not self.must_stop.wait(0.03):
            with self.may_work:
                self.take()

    def take(self):
        for name in (name for name in self._place.files("out") if ".filecue-" not in name):
            self.taken.append((name.rpartition("/")[2], _digest(self._place.get(f"out/{name}"))))
            self._place.remove(f"out/{name}")


def soak(kind, site, files, kills, seed):
    site.env |= AWS
    with contextlib.ExitStack() as stack:
        server = line = None
        if kind == "local":
            place = Folder(site / "top")
        else:
            server = (Sshd if kind == "sftp" else Minio)(site / "server").start()
            stack.callback(server.kill)
            line = stack.enter_context(contextlib.closing(Relay(server.port)))
            place = SftpFolder(site / "top", server, line.port) if kind == "sftp" else Bucket(server, line.port)
        return _Soak(site, place, server, line, random.Random(seed)).run(files, kills)


class _Soak:
    def __init__(self, site, place, server, line, chance):
        self._site, self._place, self._server, self._line, self._chance = site, place, server, line, chance
        self._sent, self._unfinished, self._receiver = {}, [], _Receiver(place)

    def run(self, files, kills):
        site, chance = self._site, self._chance
        agent, blows = site.agent(self._place.toml + _CONFIG.format(url=self._place.url)), Counter()
        self._receiver.start()
        for kill in range(kills):
            blow = ("agent", "line", "server")[kill % 3] if self._server else "agent"
            blows[blow] += 1
            if blow == "line":  # Most bytes belong to transfers, so that is where it falls.
                self._line.cut(after=chance.randrange(200_000, 900_000))
            self._send(files * (kill + 1) // kills), agent.signal(signal.SIGHUP)
            time.sleep(chance.uniform(0.3, 2.5))
            if blow == "agent":
                agent.kill()
                agent = site.agent()
            elif blow == "server":
                with self._receiver.may_work:
                    self._server.kill(), self._server.start()
        self._send(files)
        until(lambda: site.query("SELECT count(finished) FROM runs") >= files, 150 + files / 2)
        agent.stop(), site.cli("run", "--once")
        self._receiver.must_stop.set(), self._receiver.join(), self._receiver.take()
        return self._judge(blows["line"] + blows["server"]) | dict(blows)

    def _send(self, total):
        """An upload that is aborted leaves half a file beside its checksum, and is sent again in the next round."""
        place, chance = self._place, self._chance
        while self._unfinished:
            place.put(*self._unfinished.pop(), age=0)
        for number in range(len(self._sent), total):
            name, data = f"{number}.dat", chance.randbytes(chance.choice([2, 20_000, 600_000]))
            self._sent[name] = _digest(data)
            if number % 2:
                place.put(f"plain/{name}", data, age=0)
                continue
            is_aborted = number % 6 == 0
            place.put(path := f"summed/{number % 4}/{name}", data[: len(data) // 2] if is_aborted else data, age=0)
            place.put(f"{path}.sha256", _digest(data), age=0)
            self._unfinished += [(path, data)] * is_aborted

    def _judge(self, outages):
        site, place, sent, runs = self._site, self._place, self._sent, defaultdict(set)
        for run, name, digest, _ in map(str.split, site.lines("handled")):
            assert digest == sent[name], f"{name} was not whole"
            runs[name].add(run)
        assert {name: len(ids) for name, ids in runs.items()} == dict.fromkeys(sent, 1), "lost, or run under two ids"
        due = Counter([*sent.items(), *((f"{name}.ok", _digest("")) for name in sent)])
        taken = Counter(self._receiver.taken)
        assert taken.keys() == due.keys(), f"not delivered: {[*due - taken]}; delivered in part: {[*taken - due]}"
        # S3 cannot say whether an upload has arrived whose answer is lost. Four runs can be at that point at once.
        twice = (taken - due).total()
        assert twice <= (4 * outages if place.kind == "s3" else 0), f"delivered twice: {[*taken - due]}"
        archived = Counter(
            (name.rpartition("/")[2], _digest(archive.get(f"done/{name}")))
            for archive in (place, Folder(site.root))
            for name in archive.files("done")
            if not name.endswith(".sha256")
        )
        assert archived == Counter(sent.items()), f"archived otherwise: {[*archived.keys() ^ sent.items()]}"
        assert place.files("plain") + place.files("summed") + place.files("out") == []
        return {
            "handled": len(sent),
            "delivered twice": twice,
            "steps repeated": len(site.lines("handled")) - len(sent),
        }
