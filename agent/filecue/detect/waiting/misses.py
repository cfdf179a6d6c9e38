"""Why a file is not selected, what came close when a wait times out, and what keeps one from looking."""

import contextlib
import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import anyio

from filecue.detect.monitor import Monitor
from filecue.model import text
from filecue.model.holds import HoldKind
from filecue.model.patterns import Pattern
from filecue.model.selection import Criteria, Selection
from filecue.store import deliveries, files
from filecue_backends.filesystem import Unreachable
from filecue_backends.paths import PRIVATE_PREFIX, join, split

_FOLDERS, _NAMES, _SHOWN = 20, 200, 3
_BETWEEN_TELLINGS = 1.0
_ROWS = 2000  # Reading every row would double the time of a look at a big tree in which nothing has changed.


class Miss(NamedTuple):
    reason: str
    is_ignored: bool = False  # The pattern matches it, and a rule for what to leave out has won.


# Each filter, and the criteria that lift it.
_FILTERS: dict[Miss, dict[str, Any]] = {
    Miss("is ignored as in-flight or as clutter (see default_ignores)", is_ignored=True): {"default_ignores": False},
    Miss("is ignored (see ignore)", is_ignored=True): {"ignore_names": (), "ignore_paths": ()},
    Miss("does not match the regex"): {"regex": None},
    Miss("fits no member of the set"): {"members": ()},
    Miss("is a marker or checksum file, or one of `unless`, which is not reported itself"): {"sibling_templates": ()},
    Miss("differs only in case (see ignore_case)"): {"ignore_case": True},
}


class Misses:
    """Relaxes one filter after another, and names the one whose lifting lets a file in."""

    def __init__(self, criteria: Criteria) -> None:
        self._relaxed, given = [], criteria
        for miss, lifted in _FILTERS.items():
            criteria = criteria._replace(**lifted)
            self._relaxed.append((miss, Selection(criteria)))
        self._in_any_case = Selection(given._replace(ignore_case=True)) if given.members else None
        self._typed = "".join(map(str, criteria.patterns))
        plain = (Pattern(_spaced(p.fixed), (*map(_spaced, p.segments),)) for p in criteria.patterns)
        self._spaced = Selection(criteria._replace(patterns=tuple(plain)))

    def why(self, path: str) -> Miss | None:
        """For a file that is not selected; None if it is not even close."""
        if self._in_any_case and self._in_any_case.matches(path):
            return self._relaxed[-1][0]
        miss = next((miss for miss, selection in self._relaxed if selection.matches(path)), None)
        unseen = text.unseen_in(path + self._typed)
        if miss is None and unseen and self._spaced.matches(_spaced(path)):
            return Miss(f"differs only by {unseen} in {'its name' if text.unseen_in(path) else 'the pattern'}")
        if miss is None and "/." in path and PRIVATE_PREFIX not in path:
            folder, _, rest = path.rpartition("/.")
            if self._relaxed[-1][1].matches(f"{folder}/{rest}"):
                return Miss("has a dot name, which wildcards skip")
        return miss


def _spaced(typed: str) -> str:
    """With a plain space for each character that passes for one."""
    return re.sub(text.UNSEEN, " ", typed)


async def near_misses(monitor: Monitor, again_as: str) -> list[str]:
    """`again_as` is how its user asks for a file that has been delivered, if there is a way."""
    context = monitor.context
    missing = (root.path for root in context.tree.roots if root.missing)
    notes = [text.with_cause(f"{text.show(path)} does not exist", path, "its name") for path in missing]
    if small := await context.db.read(files.count_small, context.snapshot, context.options.min_size):
        limit = text.size(context.options.min_size)
        notes.append(f"{text.count(small, 'file')} matched but {'is' if small == 1 else 'are'} below {limit}")
    notes += await _delivered_earlier(monitor, again_as)
    misses = Misses(context.selection.criteria)
    present = (f for f in context.tree.values() if f.scope.bases and not (f.missing or f.problem))
    close: list[str] = []
    for folder in list(itertools.islice(present, _FOLDERS)):
        with contextlib.suppress(Unreachable):
            names = await context.fs.names(folder.path, folder.share, _NAMES)
            for name in sorted(set(names).difference(folder.scope.names.filter(names))):
                path = join(folder.path, name)
                if len(close) < _SHOWN and not context.excluded.excludes(path) and (miss := misses.why(path)):
                    close.append(f"{text.show(path)} {miss.reason}")
    return notes + close


async def _delivered_earlier(monitor: Monitor, again_as: str) -> list[str]:
    context = monitor.context
    if "create" not in context.options.events:  # Then the snapshot also knows files that were never reported.
        return []

    def is_left_out(path: str) -> bool:
        folder = context.tree.get(split(path)[0])
        return bool(folder and not (folder.missing or folder.problem)) and path not in monitor.pending

    known = await context.db.read(deliveries.delivered, context.snapshot, _ROWS)
    paths = list(itertools.islice(filter(is_left_out, known), 2))
    if not paths:
        return []
    subject = f"{text.show(paths[0])} {'and others were' if paths[1:] else 'was'}"
    return [f"{subject} already delivered by an earlier run" + (again_as and f" (see {again_as})")]


async def tell_of_outages(monitor: Monitor, tell: Callable[[str], None]) -> NoReturn:
    """Each reason once, as it comes. A refused login needs a person, who should not have to wait for the timeout."""
    told: set[str] = set()
    while True:
        seen = monitor.progress.fired
        troubles = [(held.reason, f"{text.show(held.path)} is unavailable") for held in monitor.unavailable()]
        for entry in monitor.pending.entries.values():
            if entry.hold and entry.hold.kind is HoldKind.UNAVAILABLE:
                troubles.append((entry.hold.detail, f"{text.show(entry.path)} is held"))
        for reason, subject in troubles:
            if reason not in told:
                told.add(reason)
                tell(f"{subject}: {reason}")
        await anyio.sleep(_BETWEEN_TELLINGS)
        await monitor.progress.wait_since(seen)
