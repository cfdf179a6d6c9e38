"""The judge of a soak. It knows what was sent, and trusts only the jobs' own log and the disk."""

import hashlib
import itertools
from collections import Counter, defaultdict
from typing import NamedTuple


class Sent(NamedTuple):
    """One version of a file."""

    name: str
    number: int


def digest(data):
    return hashlib.md5(data).hexdigest()


class Oracle:
    def __init__(self):
        self._versions = {}  # By the digest of each form in which it is whole.
        self._steps = {}
        self.latest = {}
        self.replays = set()  # The ids of runs that an operator asked for.

    def sent(self, name, number, forms, steps):
        """`steps` must all see the version, unless a newer one takes its place."""
        self._versions |= dict.fromkeys(map(digest, forms), Sent(name, number))
        self._steps[name] = set(steps)
        self.latest[name] = Sent(name, number)

    def judge(self, log, archived):
        """A line of `log` has a run's id, a step, a digest and a path. `archived` has the content of each file."""
        ids, steps, of_run, lines = defaultdict(set), defaultdict(set), defaultdict(set), Counter(log)
        for run, step, seen, path in map(str.split, lines):
            assert seen in self._versions, f"half-written: {path} in {step} of {run}"
            version = self._versions[seen]
            assert path.endswith(f"/{version.name}"), f"{version} was handed on as {path}"
            ids[version] |= {run} - self.replays
            steps[version, run].add(step)
            of_run[run, version.name].add(version.number)
        complete = {version for (version, _), ran in steps.items() if ran >= self._steps[version.name]}
        kept = Counter(self._versions.get(digest(data)) for data in archived)
        assert not (lost := set(self.latest.values()) - complete), f"lost: {lost}"
        assert not (twice := {one: runs for one, runs in ids.items() if len(runs) > 1}), f"under two ids: {twice}"
        assert not (mixed := [run for run, numbers in of_run.items() if len(numbers) > 1]), f"two versions: {mixed}"
        assert not (unread := kept.keys() - complete), f"archived unread or half-written: {unread}"
        assert not (missing := set(self.latest.values()) - kept.keys()), f"not archived: {missing}"
        assert not (doubled := [one for one, count in kept.items() if count > 1]), f"archived twice: {doubled}"
        return {
            "files": len(self.latest),
            "resent": sum(version.number > 1 for version in self.latest.values()),
            "overtaken in mid-run": len(ids.keys() - complete),
            "steps repeated under their own id": lines.total() - len(lines),
        }


class DeliveryOracle(Oracle):
    """A version is the contents of all its files in their order, so one that lacks a file counts as half-written."""

    def __init__(self):
        super().__init__()
        self.lines = defaultdict(list)  # For each monitor with an order, the names in that order.
        self.duplicates = Counter()  # Their contents.

    def judge_deliveries(self, log, archived, quarantined):
        """`archived` has the contents of each delivery, as far as its files are there."""
        result = self.judge(log, archived)
        for names in self.lines.values():
            places = {name: at for at, name in enumerate(names)}
            ran = [places[name] for line in log if (name := line.rpartition("/")[2]) in places]
            assert ran == sorted(ran), f"out of order: {[names[a] for a, b in itertools.pairwise(ran) if a > b]}"
        assert Counter(quarantined) == self.duplicates, "the quarantine does not have just the duplicates"
        return {"deliveries": result.pop("files"), "duplicates": self.duplicates.total(), **result}
