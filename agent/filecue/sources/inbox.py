"""What trigger folders and NATS subjects have in common: from a message to a run, and the check of its file."""

import os
import time
from typing import NamedTuple

from filecue.config.schema import Inbox
from filecue.detect.settle import gates
from filecue.model import values
from filecue.model.messages import Message
from filecue.model.options import SETTLE_WHERE_THEY_DO_NOT, SETTLE_WHERE_WRITERS_SHOW
from filecue.model.runs import Run, RunFile
from filecue.model.text import show
from filecue.runs import shares
from filecue.runs.queue import Seen
from filecue.runs.site import Site
from filecue.runtime.tasks import Pulse
from filecue.sources.base import Feed, log
from filecue.store import runs
from filecue.store.database import Db
from filecue_backends.blocking.disk import Stalled
from filecue_backends.local import look
from filecue_backends.local.stats import Stat
from filecue_backends.paths import Excluded, split, within


class Accepted(NamedTuple):
    run: Run
    file: RunFile

    def store(self, db: Db) -> tuple[Run, bool]:
        """The run, and whether it is new. A message that the state has seen starts no second one."""
        if seen := runs.with_ids(db, [self.run.id]):
            return seen[0], False
        self.run.seq = runs.insert(db, self.run)
        runs.add_file(db, self.run.seq, self.run.source, self.file, None)
        return self.run, True


class InboxFeed(Feed):
    def __init__(self, site: Site, name: str, changed: Pulse) -> None:
        super().__init__(site, name, changed)
        self._first_table = site.config.inboxes[name]
        self.runs_ended = Pulse()

    @property
    def table(self) -> Inbox:
        return self.site.config.inboxes.get(self.name, self._first_table)

    def on_run_end(self, run: Run, files: list[RunFile]) -> None:
        self.runs_ended.fire()

    def hint(self, path: str) -> None:
        """The files that are handed on are not ours to watch."""

    def accept(self, message: Message, *, leased: bool) -> Accepted:
        """The run for a message. Raises ValueError if no route takes its file."""
        config, path = self.site.config, values.absolute(message.file, "/")
        for theirs in sorted(self.table.path_map, key=len, reverse=True):
            if within(path, theirs):
                path = os.path.normpath(f"{config.absolute(self.table.path_map[theirs])}/{path[len(theirs) :]}")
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
            params={"sender_host": origin.host, "sender_run": origin.run_id},
            origin=origin,
        )
        run.cursor.leased = leased
        stat = None if message.event == "delete" else Stat(message.size or 0, message.mtime_ns or 0, 0, 0)
        return Accepted(run, RunFile(path, message.event, stat))

    def announce(self, accepted: Accepted, run: Run, is_new: bool) -> None:
        if is_new:
            self.site.counters.count_changes(self.name, [accepted.file.event])
        elif run.status != "queued":
            log.info("%s: dropped a repeat of the message for run %s, %s", self.name, run.id, show(accepted.file.path))
        self.site.on_queued(self.name, run.chain, 0)
        self.runs_ended.fire()

    def base_of(self, path: str) -> str:
        roots = map(self.site.config.absolute, self.table.roots)
        return min((root for root in roots if within(path, root)), key=len, default=split(path)[0])

    async def look(self, files: list[RunFile]) -> dict[str, Seen]:
        try:
            return {file.path: await self._look(file) for file in files}
        except Stalled as error:
            return {file.path: Seen("wait", reason=f"unavailable: {error}", is_outage=True) for file in files}

    async def _real(self, path: str) -> str:
        if self.disk.is_stuck(folder := self.base_of(path)):
            raise Stalled(folder)
        return (await self.disk.call(look.resolve, path, folder))[0]

    async def _look(self, file: RunFile) -> Seen:
        config = self.site.config
        roots = {await self._real(root): root for root in map(config.absolute, self.table.roots)}
        excluded = Excluded(tuple([await self._real(folder) for folder in config.settings.deny]))
        real, shown = await self._real(file.path), show(file.path)
        root = next((configured for resolved, configured in roots.items() if within(real, resolved)), None)
        if excluded.excludes(real) or root is None:
            where = "into a denied folder" if excluded.excludes(real) else "outside the inbox's roots"
            return Seen("refuse", reason=f"refused {shown}: it leads {where}")
        if file.stat is None:
            return Seen("go")
        folder, name = split(file.path)
        target = look.Target(folder, [name], None, tuple(roots))
        seen = (await self.disk.call(look.look, [target], excluded, True))[file.path]
        # After the look: a share that went meanwhile has left an empty folder behind.
        if outage := seen.reason or await shares.why_lost(self.site.db, self.disk, root, folder):
            return Seen("wait", reason=f"unavailable: {outage}", is_outage=True)
        if seen.stat is None or seen.outside:
            return Seen("refuse", reason=f"{shown} is missing")
        if seen.open_for_writing:
            return Seen("wait", reason=gates.OPEN)
        if seen.stat[:2] == file.stat[:2]:
            return Seen("go", seen.stat)
        # Not the version that settled on the sender, so it has to settle here.
        settle = SETTLE_WHERE_WRITERS_SHOW if seen.writers_visible else SETTLE_WHERE_THEY_DO_NOT
        return Seen("wait", seen.stat, "it has changed since it was handed on", settle)
