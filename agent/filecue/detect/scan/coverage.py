"""Which of a monitor's folders are watched by events, which are polled, and why."""

from collections import Counter

from filecue.detect.context import Context
from filecue.detect.tree import Folder
from filecue.model.reports import Mode
from filecue.model.text import count
from filecue_backends.filesystem import Listener


class Coverage:
    """Each folder that has been visited is watched, waits to be armed, or is in `polled` with the reason."""

    __slots__ = ("_events", "_listener", "_polling_because", "_to_arm", "polled")

    def __init__(self, context: Context, listener: Listener, polling_because: str | None) -> None:
        self._listener, self._polling_because = listener, polling_because
        self._events = context.fs.events(context.options.settle_for(writers_visible=True))
        self.polled: dict[Folder, str] = {}
        self._to_arm: dict[Folder, bool] = {}  # folder: whether its watch must be made anew

    @property
    def has_work(self) -> bool:
        return bool(self._to_arm)

    def consider(self, folder: Folder, *, renew: bool) -> None:
        if reason := self._why_not(folder):
            self.forget(folder)
            self.polled[folder] = reason
        elif renew or folder.watched_as != folder.real or folder in self.polled:
            self._to_arm[folder] = renew or self._to_arm.get(folder, False)

    def forget(self, folder: Folder) -> None:
        self.polled.pop(folder, None)
        self._to_arm.pop(folder, None)
        self._unsubscribe(folder)

    def deafened(self, folder: Folder) -> None:
        self.polled[folder] = self._events.problem(folder.watched_as or "") or ""

    async def arm(self) -> list[Folder]:
        """Arm what waits for it, and return the folders that are now watched and may not have been before."""
        folders, self._to_arm = self._to_arm, {}
        for folder, renew in folders.items():
            assert folder.real
            if folder.watched_as != folder.real:
                self._unsubscribe(folder)
            folder.watched_as = folder.real
            self._events.subscribe(folder.real, folder, self._listener, renew=renew)
        await self._events.arm()
        for folder in folders:
            if problem := self._events.problem(folder.real or ""):
                self.polled[folder] = problem
            else:
                self.polled.pop(folder, None)
        return [folder for folder in folders if folder not in self.polled]

    def describe(self, total: int) -> tuple[Mode, str]:
        """The mode of detection, and the reason if it is not events."""
        reasons = Counter(why for folder, why in self.polled.items() if not (folder.missing or folder.problem))
        total -= len(self.polled) - reasons.total()
        if self._polling_because:
            return "polling", self._polling_because
        if not reasons and not total:
            problem = next((folder.problem for folder in self.polled if folder.problem), None)
            return "polling", f"its folder is unavailable: {problem}" if problem else "no folder is there to watch"
        if not reasons:
            return "events", ""
        why = reasons.most_common(1)[0][0]
        if reasons.total() == total:
            return "polling", why
        return "events and polling", f"{count(reasons.total(), 'folder')} polled: {why}"

    def _unsubscribe(self, folder: Folder) -> None:
        if folder.watched_as:
            self._events.unsubscribe(folder.watched_as, folder)
            folder.watched_as = None

    def _why_not(self, folder: Folder) -> str | None:
        if folder.missing or folder.problem:
            return "it is missing or unavailable"
        if self._polling_because:
            return self._polling_because
        if folder.remote:
            return "a network or FUSE mount gives no events"
        # watchfiles can neither be given such a name nor survive an event on one.
        if not folder.all_utf8:
            return "a name that is not UTF-8 would stop the watcher"
        return None
