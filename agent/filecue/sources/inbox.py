"""What trigger folders and NATS subjects have in common: from a message to a run, and the check of its file."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from filecue.config.config import Config
from filecue.config.schema import Inbox
from filecue.detect.context import inspector_for
from filecue.detect.settle.inspector import Comparison, Inspector
from filecue.model import values
from filecue.model.holds import Hold, HoldKind
from filecue.model.messages import Message
from filecue.model.options import MonitorOptions
from filecue.model.runs import Run, RunFile, Transfer
from filecue.model.text import show
from filecue.runs import shares
from filecue.runs.observer import StatusChange
from filecue.runs.rules.cursor import MOST_ROUNDS
from filecue.runs.rules.versions import Finding, finding_of
from filecue.runs.source import Home
from filecue.runtime.tasks import Pulse
from filecue.sources import loops
from filecue.sources.base import SupervisedSource, Surroundings, log
from filecue.sources.homes import BaseHome
from filecue.sources.monitor_runs import taken_by
from filecue.sources.snapshot import is_same
from filecue.store import run_files, runs
from filecue.store.database import Db
from filecue.store.run_files import Holder
from filecue_backends.filesystem import Confined, Observation, Stat, Unreachable, Version
from filecue_backends.paths import split, within

_FOR_THE_SENDER = Hold(HoldKind.GATE, "another version has come, which has yet to pass the sender's gate")
_LOOP = (
    "its own job has written it again and again, in a loop; set edits_file = true if the job is meant to rewrite it, "
    "and `filecue retry` lets it go"
)


class Accepted(NamedTuple):
    run: Run
    file: RunFile

    def store(self, db: Db) -> tuple[Run, bool]:
        """The run, and whether it is new. A message that the state has seen starts no second one."""
        if seen := runs.with_ids(db, [self.run.id]):
            return seen[0], False
        self.run.seq = runs.insert(db, self.run)
        run_files.add(db, self.run, self.file, None)
        return self.run, True


class InboxSource(SupervisedSource):
    """A message has at most one run, and so has a version of a file, unless a message names it again on purpose.

    No monitor follows these files. So a version that no message has named has to settle here, and if it supersedes a
    run, its own run is queued here.
    """

    def __init__(self, around: Surroundings, name: str) -> None:
        super().__init__(around, name)
        self._first_table = around.config.current.inboxes[name]
        self._runs_ended = Pulse()
        self._inspector: tuple[Config, Inspector] | None = None

    @property
    def _table(self) -> Inbox:
        return self._around.config.current.inboxes.get(self.name, self._first_table)

    @property
    def _roots(self) -> list[str]:
        return [self._around.config.current.absolute(root) for root in self._table.roots]

    def _accept(self, message: Message, *, leased: bool) -> Accepted:
        """The run for a message. Raises ValueError if no route takes its file."""
        config, path = self._around.config.current, values.absolute(message.file, "/")
        for theirs in sorted(self._table.path_map, key=len, reverse=True):
            if within(path, theirs):
                path = os.path.normpath(f"{config.absolute(self._table.path_map[theirs])}/{path[len(theirs) :]}")
                break
        if (way := config.route_for(self.name, split(path)[1])) is None:
            raise ValueError(f"no route matches {show(path)}")
        origin = message.origin
        run = Run(
            id=message.key,
            source=self.name,
            chain=way[0],
            route=way[1],
            cause="nats" if leased else "trigger",
            created=time.time(),
            params=origin.params,
            origin=origin,
        )
        run.cursor.leased = leased
        stat = None if message.event == "delete" else Stat(message.size or 0, message.mtime_ns or 0, 0, 0)
        return Accepted(run, RunFile(path, message.event, stat))

    def _announce(self, accepted: Accepted, run: Run, is_new: bool) -> None:
        if is_new:
            self._around.counters.count_changes(self.name, [accepted.file.event])
        elif run.status != "queued":
            log.info("%s: dropped a repeat of the message for run %s, %s", self.name, run.id, show(accepted.file.path))
        self._around.queue.queued(self.name, run.chain)
        self._runs_ended.fire()

    # For its runs

    async def inspector(self) -> Inspector:
        config = self._around.config.current
        if self._inspector is None or self._inspector[0] is not config:
            options = MonitorOptions(path=(), is_archived=bool(self._table.archive))
            self._inspector = config, await inspector_for(self._around.engine, options, config.base, self._roots)
        return self._inspector[1]

    async def home(self) -> Home:
        return _InboxHome((await self.inspector()).excluded.folders, self._confine)

    def _confine(self, path: str) -> Confined:
        base = min((root for root in self._roots if within(path, root)), key=len, default=split(path)[0])
        return Confined(path, base, (base,))

    async def check(self, run: Run, files: list[RunFile]) -> dict[str, Finding]:
        findings = {}
        for file in files:
            try:
                findings[file.path] = await self._check(run, file)
            except Unreachable as error:
                findings[file.path] = _unavailable(file, str(error))
        return findings

    async def _check(self, run: Run, file: RunFile) -> Finding:
        inspector, is_bound = await self.inspector(), run.cursor.is_bound

        async def real(path: str) -> str:
            return (await inspector.fs.resolve(path, self._confine(path).base)).real

        roots, resolved = {await real(root): root for root in self._roots}, await real(file.path)
        root = next((configured for place, configured in roots.items() if within(resolved, place)), None)
        if (is_denied := inspector.excluded.excludes(resolved)) or root is None:
            kind, where = (
                (HoldKind.DENIED, "into a denied folder") if is_denied else (HoldKind.LINK, "outside the inbox's roots")
            )
            return Finding("refused", file, hold=Hold(kind, f"refused {show(file.path)}: it leads {where}"))
        if file.event == "delete":
            return Finding("go", file)
        if file.rounds >= MOST_ROUNDS:
            return Finding("refused", file, hold=Hold(HoldKind.LOOP, f"{show(file.path)}: {_LOOP}"))
        # An absent share leaves an empty folder behind. It may go just before a look, or come back just after one.
        for _ in range(2):
            seen = (await inspector.look([file.path]))[file.path]
            if outage := await shares.why_unavailable(self._around.engine, root, split(file.path)[0]):
                return _unavailable(file, outage)
            if seen.kind != "absent":
                break
        known = file.version
        if _is_only_named(file) and file.stat and seen.stat and seen.stat.has_size_and_mtime_of(file.stat):
            known = Version(seen.stat)
        finding = finding_of(
            file, await inspector.compare_seen(file.path, known, seen, patient=False), is_bound=is_bound
        )
        return await self._let_settle(run, file, inspector) if finding.kind == "other" and not is_bound else finding

    async def _let_settle(self, run: Run, file: RunFile, inspector: Inspector) -> Finding:
        """It is not the version that settled on the sender."""
        seen, hold, version, delay, _ = await inspector.judge(file.path, must_rest=True)
        if hold and hold.kind is HoldKind.SETTLING:
            hold = Hold(hold.kind, "it has changed since it was handed on")
        if not hold and run.origin and run.origin.gated and version and file.stat:
            # The times are not asked, since a share or a copy may not keep the sender's.
            is_the_same = version.stat.size == file.stat.size
            if is_the_same and run.origin.sha256:
                if isinstance(found := await inspector.hash_of(file.path, version.stat), Hold):
                    return Finding("wait", file, version, seen, found)
                is_the_same = found.hex() == run.origin.sha256.lower()
            if not is_the_same:
                return Finding("taken", file, version, seen, _FOR_THE_SENDER)
        return Finding("wait" if hold else "go", file, version, seen, hold, delay)

    def weigh(self, db: Db, run: Run, finding: Finding) -> Finding:
        file, version, cursor = finding.checked, finding.version, run.cursor
        if finding.hold and finding.hold.kind is HoldKind.LOOP:  # So that `retry` lets it go.
            run_files.update(db, run.seq, file.replace(rounds=0))
        is_missing = finding.kind == "gone" and not cursor.has_finished_a_step
        birth = finding.birth
        if finding.kind == "other" and version:
            _queue_successor(db, run, file, version, birth)
        if not (is_missing or (finding.kind == "go" and version and not cursor.is_bound)):
            return finding
        others = [one for one in run_files.holders(db, run.source, file.path) if one.run.seq != run.seq]
        if is_missing:
            if not cursor.is_bound and (taker := _who_took_it_away(run, file, others)):
                return finding.replace(kind="taken", hold=taken_by(taker))
            return finding.replace(kind="refused", hold=Hold(HoldKind.ABSENT, f"{show(file.path)} is missing"))
        same = [one for one in others if version and is_same(one.file.version, version, birth)]
        if not _is_sent_again(run, same) and (first := next((one.run for one in same if _has_worked(one.run)), None)):
            run_files.update(db, run.seq, file.at(version))  # A further message for this version is then on purpose.
            return finding.replace(kind="taken", hold=taken_by(first))
        return finding

    def record_edits(self, db: Db, run: Run, files: list[RunFile], looked: Mapping[str, Observation]) -> None:
        """The run's own record of them is all that it takes."""

    def look_again(self, paths: Iterable[str]) -> None:
        """The files that are handed on are not ours to watch."""

    def on_status(self, change: StatusChange) -> None:
        if change.run.finished is not None:
            self._runs_ended.fire()
        if self._inspector and change.run.status != "queued":
            self._inspector[1].forget(file.path for file in change.files)


def is_dealt_with(run: Run) -> bool:
    """Whether its message is acknowledged. Otherwise it is kept for a person to see."""
    return run.status in ("succeeded", "superseded")


def _unavailable(file: RunFile, reason: str) -> Finding:
    return Finding("wait", file, hold=Hold(HoldKind.UNAVAILABLE, f"could not look: {reason}"))


def _is_only_named(file: RunFile) -> bool:
    """Whether all that is known of its version is the size and the mtime that the message gave."""
    return file.stat is not None and (file.stat.ctime, file.stat.inode) == (0, 0)


def _has_worked(run: Run) -> bool:
    return run.cursor.is_bound and run.status != "cancelled"


def _is_sent_again(run: Run, same: list[Holder]) -> bool:
    """Whether an earlier message has named the version just as this run's does, as after a `replay` on the sender."""
    if run.origin is None or run.origin.follows:
        return False
    earlier = (one.run.origin for one in same if one.run.origin and not one.run.origin.follows)
    return run.origin.named is None or any(origin.named in (None, run.origin.named) for origin in earlier)


def _who_took_it_away(run: Run, file: RunFile, others: list[Holder]) -> Run | None:
    """A run that has had the version which this one's message names, or a newer one, and may have archived it."""
    for other, its in others:
        is_as_new = other.seq > run.seq or bool(file.stat and its.stat and its.stat.mtime >= file.stat.mtime > 0)
        if _has_worked(other) and is_as_new and not _is_sent_again(run, [Holder(other, its)]):
            return other
    return None


def _queue_successor(db: Db, run: Run, file: RunFile, version: Version, birth: int | None) -> None:
    """The sender may not be listening for this change. If its message does come, that finds the version taken."""
    for other, its in run_files.holders(db, run.source, file.path):
        will_take_it = other.finished is None and not other.cursor.is_bound
        if other.seq != run.seq and (will_take_it or is_same(its.version, version, birth)):
            return
    if run.origin and not run.origin.gated:
        rounds = loops.rounds_by_rewriting(db, [run.source], file.path, version.stat.ctime)
        Accepted(run.follower(run.cause, time.time()), RunFile(file.path, file.event, None, rounds=rounds)).store(db)


class _InboxHome(BaseHome):
    def record_moved(self, db: Db, run: Run, done: list[Transfer], stayed: Mapping[str, Comparison]) -> None:
        """A version that came during the last step gets a run.

        Over NATS it is left to the sender, whose message may go to a worker that knows nothing of this one's runs.
        """
        for file in run_files.of_run(db, run.seq):
            found = stayed.get(file.path)
            if found and found.relation == "other" and found.version and run.cause != "nats":
                _queue_successor(db, run, file, found.version, found.seen.birth)
