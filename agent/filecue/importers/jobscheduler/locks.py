"""All that limits how many jobs run at once, as locks: `tasks`, `<lock.use>` and process classes."""

import os
from collections import defaultdict
from collections.abc import Hashable

from filecue.importers.draft import Draft
from filecue.importers.jobscheduler.live import Item, Live
from filecue.importers.jobscheduler.tags import Tag, Unfit

_UNLIMITED = 1000  # No agent runs more than this at once.

_Lock = Item | str
"""Its definition, or only its name if that is not among the files."""
_Wanted = tuple[Hashable, str, int]
"""What a lock of ours stands for, a name for it, and its size."""


class Locks:
    """A lock of filecue's counts its holders, and has no shared mode.

    So where one job takes a lock exclusively and others share it, each of the others gets a further lock to itself,
    and the exclusive job takes all of those. They then overlap with each other, but never with it.
    """

    def __init__(self, live: Live, draft: Draft) -> None:
        self._live, self._draft = live, draft
        self._names: dict[Hashable, str] = {}
        self._sharers: dict[_Lock, list[Item]] = defaultdict(list)
        self._exclusive: set[_Lock] = set()
        for job in live.of_kind("job"):
            for use in job.tag.peek("lock.use"):
                try:
                    if use.switch("exclusive", True):
                        self._exclusive.add(self._lock_of(use, job))
                    else:
                        self._sharers[self._lock_of(use, job)].append(job)
                except Unfit:
                    continue  # `of_job` meets it again, and refuses the job.

    def of_job(self, job: Item) -> list[str]:
        if (tasks := job.tag.number("tasks")) == 0:
            raise Unfit("its tasks is 0, so it never starts")
        wanted: list[_Wanted] = [(job, f"job {job.path}", tasks or 1), *self._of_process_class(job)]
        wanted += [one for use in job.tag.children("lock.use") for one in self._of_use(use, job)]
        return list(dict.fromkeys(self._declare(*one) for one in wanted))

    def _lock_of(self, use: Tag, job: Item) -> _Lock:
        if not (name := os.path.basename(use.get("lock"))):
            raise Unfit("its <lock.use> names no lock")
        return self._live.find("lock", use.get("lock"), job) or name

    def _of_use(self, use: Tag, job: Item) -> list[_Wanted]:
        lock, is_exclusive = self._lock_of(use, job), use.switch("exclusive", True)
        if isinstance(lock, str):
            if self._sharers[lock]:
                said = "it is not among the files, so its non-exclusive users run one at a time"
                self._draft.note(f"lock {lock}", said)
            return [(lock, lock, 1)]
        if not self._sharers[lock]:
            return [(lock, lock.path, 1)]
        return [self._shared(lock, is_exclusive), *self._against_exclusive_users(lock, job, is_exclusive)]

    def _shared(self, lock: Item, is_exclusive: bool) -> _Wanted:
        """The lock that counts all users of one that has non-exclusive users."""
        if (limit := lock.tag.number("max_non_exclusive")) == 0 and not is_exclusive:
            raise Unfit(f"the lock {lock.path} has max_non_exclusive 0, so it never starts")
        return lock, lock.path, _UNLIMITED if limit is None else max(limit, 1)

    def _against_exclusive_users(self, lock: Item, job: Item, is_exclusive: bool) -> list[_Wanted]:
        """The further locks: a non-exclusive user's own, or all of them for an exclusive user."""
        if lock not in self._exclusive:
            said = "all its users here are non-exclusive, so a step that is added later cannot have it alone"
            self._draft.note(f"lock {lock.path}", said)
            return []
        said = "a non-exclusive user does not overlap with itself, and an exclusive one has no precedence"
        self._draft.note(f"lock {lock.path}", said)
        sharers = self._sharers[lock] if is_exclusive else [job]
        return [((lock, sharer), f"{lock.path} for {sharer.path}", 1) for sharer in sharers]

    def _of_process_class(self, job: Item) -> list[_Wanted]:
        """One that only limits the number of processes is a lock. Any other runs the job on another host."""
        if not (reference := job.tag.get("process_class")):
            return []
        if (found := self._live.find("process_class", reference, job)) is None:
            raise Unfit(f"its process class, {reference}, is not among the files")
        limit = found.tag.number("max_processes")
        if obstacle := "max_processes 0" if limit == 0 else ", ".join(found.tag.unread()):
            raise Unfit(f"its process class, {reference}, has {obstacle}")
        return [(found, f"process class {found.path}", limit)] if limit else []

    def _declare(self, identity: Hashable, wanted_name: str, size: int) -> str:
        if identity not in self._names:
            self._names[identity] = self._draft.free_name("locks", wanted_name)
            self._draft.tables["locks"][self._names[identity]] = min(size, _UNLIMITED)
        return self._names[identity]
