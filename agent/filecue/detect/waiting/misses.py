"""Why a file is not selected, and what came close when a wait times out."""

import contextlib
import itertools

from filecue.detect.monitor import Monitor
from filecue.model import text
from filecue.model.records import Mark
from filecue.model.selection import Criteria, Selection
from filecue.store import files
from filecue_backends.blocking.disk import Stalled
from filecue_backends.local import scan
from filecue_backends.paths import PRIVATE_PREFIX, join

_FOLDERS, _NAMES, _SHOWN = 20, 200, 3


class Misses:
    """Relaxes one filter after another, and names the one whose lifting lets a file in."""

    def __init__(self, criteria: Criteria) -> None:
        steps = {
            "is ignored as an in-flight name (see default_ignores)": {"default_ignores": False},
            "is ignored (see ignore)": {"ignore_names": (), "ignore_paths": ()},
            "does not match the regex": {"regex": None},
            "is a marker or checksum file, which is not reported itself": {"sibling_templates": ()},
            "differs only in case (see ignore_case)": {"ignore_case": True},
        }
        self._relaxed = []
        for reason, lifted in steps.items():
            criteria = criteria._replace(**lifted)  # type: ignore[arg-type]
            self._relaxed.append((reason, Selection(criteria)))

    def why(self, path: str) -> str | None:
        """For a file that is not selected; None if it is not even close."""
        reason = next((reason for reason, selection in self._relaxed if selection.matches(path)), None)
        if reason is None and "/." in path and PRIVATE_PREFIX not in path:
            folder, _, rest = path.rpartition("/.")
            if self._relaxed[-1][1].matches(f"{folder}/{rest}"):
                return "has a dot name, which wildcards skip"
        return reason


async def near_misses(monitor: Monitor) -> list[str]:
    context = monitor.context
    notes = [f"{text.show(root.path)} does not exist" for root in context.tree.roots if root.missing]
    marks = await context.db.read(files.count_by_mark, context.snapshot) if context.options.min_size else {}
    if small := marks.get(Mark.SMALL, 0) + marks.get(Mark.SMALL_REPLACEMENT, 0):
        limit = text.size(context.options.min_size)
        notes.append(f"{text.count(small, 'file')} matched but {'is' if small == 1 else 'are'} below {limit}")
    misses = Misses(context.selection.criteria)
    present = (f for f in context.tree.values() if f.scope.bases and not (f.missing or f.problem))
    close: list[str] = []
    for folder in list(itertools.islice(present, _FOLDERS)):
        with contextlib.suppress(Stalled):
            names = await monitor.disk.call(scan.sample, folder.path, _NAMES, share=folder.share)
            for name in sorted(set(names).difference(folder.scope.names.filter(names))):
                path = join(folder.path, name)
                if len(close) < _SHOWN and not context.excluded.excludes(path) and (reason := misses.why(path)):
                    close.append(f"{text.show(path)} {reason}")
    return notes + close
